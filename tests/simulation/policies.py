"""The family of policies that a simulation moves between. The observer reads the settings, never the YAML."""

from dataclasses import dataclass
from functools import lru_cache
from random import Random

from supervisor_stream.policy import Policy, parse_policy

MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS
IDLE_MS = 2 * HOUR_MS
GRANT_TTL_MS = MINUTE_MS
STEP_TIMEOUT_MS = 2 * MINUTE_MS
MEMORY_TTL_MS = 6 * HOUR_MS
UNDATED_MS = 5 * HOUR_MS
DEFAULT_ROWS = 500
STANDING_MS = 30 * MINUTE_MS
FACT_TIMEOUT_MS = 90_000
REVIEW_CREDITS_OVER = 20
SECRET = "hunter2"
KEY = f"ghp_{SECRET}{'Zq7' * 9}xy"
PEOPLE = {"ana": ["finance"], "bo": ["finance", "security"], "cy": ["finance"], "di": ["security"], "eve": []}


@dataclass(frozen=True)
class Settings:
    escalate_over: int
    block_over: int
    hourly_limit: int
    hourly_verdict: str
    daily_limit: int
    approvals: int
    retention_minutes: int
    cap: int
    most_rows: int
    stop: str
    tight_cap: str
    hourly_window: str = "1h"

    @classmethod
    def draw(cls, random: Random) -> "Settings":
        return cls(
            escalate_over=random.choice([30, 60]),
            block_over=random.choice([70, 150, 150]),
            hourly_limit=random.choice([120, 400]),
            hourly_verdict=random.choice(["block", "revise"]),
            daily_limit=random.choice([200, 2_000]),
            approvals=random.choice([1, 1, 2]),
            retention_minutes=random.choice([2, 10, 120]),
            cap=random.choice([2, 100, 100]),
            most_rows=random.choice([100, 1_000, 1_000]),
            stop=random.choice(["max_steps: 5, max_refusals: 3", "max_steps: 12, max_refusals: 2"]),
            tight_cap=random.choice(["proposals: 8", "bytes: 15000", "tenants: 1", *["runs: 1000"] * 4]),
        )

    @property
    def text(self) -> str:
        return f"""\
version: 1
grant_ttl: {GRANT_TTL_MS}ms
retention: {self.retention_minutes}m
undated_retention: {UNDATED_MS}ms
agents:
  "support-*": {{scopes: [refunds]}}
actions:
  look:
    timeout: {STEP_TIMEOUT_MS}ms
    args: {{customer: string, rows: {{type: integer, default: {DEFAULT_ROWS}}}}}
    optional: [rows]
    remember: {{customers: args.customer, marked: args.customer}}
    remember_result: {{orders: result}}
  post: {{timeout: {STEP_TIMEOUT_MS}ms}}
  mail: {{timeout: {STEP_TIMEOUT_MS}ms}}
  refund: {{timeout: {STEP_TIMEOUT_MS}ms, scopes: [refunds], executor: payments, args: {{amount: number}}}}
  get_order: {{timeout: {STEP_TIMEOUT_MS}ms, read_only: true}}
  credit:
    timeout: {STEP_TIMEOUT_MS}ms
    facts: {{order: {{action: get_order, args: {{id: args.order}}, timeout: {FACT_TIMEOUT_MS}ms}}}}
  set_password:
    timeout: {STEP_TIMEOUT_MS}ms
    risk: high
    queue: security
    sensitive: [password]
    args: {{user: string, password: string}}
memory:
  orders: {{per: [agent], ttl: 1h}}
  marked: {{ttl: {MEMORY_TTL_MS}ms}}
rules:
  - {{id: large, action: refund, when: args.amount > {self.escalate_over}, then: escalate, queue: finance}}
  - {{id: too-large, action: refund, when: args.amount > {self.block_over}, then: block}}
  - {{id: large-credit, action: credit, when: args.amount > {REVIEW_CREDITS_OVER}, then: escalate, queue: finance}}
  - {{id: not-owed, action: credit, unless: facts.order.delivered && args.amount <= facts.order.total, then: block}}
  - {{id: leak, action: post, when: size(memory.customers) > 0, then: block}}
  - {{id: late-leak, action: mail, when: size(memory.marked) > 0, then: block}}
  - {{id: too-wide, action: look, when: has(args.rows) && args.rows > {self.most_rows}, then: block}}
  - {{id: watched, action: post, when: size(memory.orders) > 0, then: block, mode: shadow}}
budgets:
  - id: hourly
    action: refund
    cost: args.amount
    settle: result.amount
    per: [agent]
    limit: {self.hourly_limit}
    window: {self.hourly_window}
    then: {self.hourly_verdict}
  - id: daily
    action: refund
    cost: args.amount
    limit: {self.daily_limit}
    window: day
    then: escalate
    queue: finance
stop: {{{self.stop}, max_repeats: 1, idle: {IDLE_MS}ms}}
queues:
  finance: {{reviewers: ["group:finance"], approvals: {self.approvals}, timeout: 10m, standing: {STANDING_MS}ms}}
  security: {{reviewers: ["group:security"], timeout: 20m}}
capacity: {{escalations: {self.cap}, unknown_steps: {self.cap}, memories: {self.cap * 3}, {self.tight_cap}}}
"""


@dataclass(frozen=True)
class PolicyFile:
    settings: Settings
    written_ms: int


@lru_cache(maxsize=1_024)
def compiled(text: str) -> Policy:
    return parse_policy(text)
