"""The policy, and the plans that are proposed under it."""

import random
from typing import Any

LIMIT = 1_000
RETENTION_S = 60
EXECUTOR = "bank"
AGENTS = ("clerk-1", "clerk-2", "clerk-3", "clerk-4")
TENANTS = tuple(f"tenant-{number}" for number in range(24))
REVIEW_ABOVE = 97
TIMEOUT_S = 3
CONCURRENCY = 64
PATIENCE_S = 30
FROZEN_AMOUNTS = (41, 42, 43)
"""Each edition of the policy blocks one of these, so a verdict shows which edition gave it."""
SLOW_AGENT, STUCK_AGENT = "slow-clerk", "stuck-clerk"
"""The executor dawdles over the payments of one, and hangs on those of the other."""

Plan = list[dict[str, Any]]


def policy(frozen: int) -> str:
    """Every timer is short, so that all of them fire many times in a run."""
    return f"""\
version: 1
grant_ttl: 15s
retention: {RETENTION_S}s
capacity: {{unknown_steps: 100000}}
actions:
  pay: {{executor: {EXECUTOR}, timeout: {TIMEOUT_S}s, args: {{account: string, amount: integer}}}}
  notify: {{executor: {EXECUTOR}, timeout: {TIMEOUT_S}s}}
  print: {{executor: {EXECUTOR}, timeout: {TIMEOUT_S}s}}
rules:
  - {{id: frozen, action: pay, when: args.amount == {frozen}, then: block}}
  - {{id: large, action: pay, when: args.amount > {REVIEW_ABOVE}, then: escalate, reason: A large payment.}}
budgets:
  - {{id: spend, action: pay, cost: args.amount, settle: result.amount, per: [args.account], limit: {LIMIT}}}
queues:
  default: {{timeout: 8s}}
"""


def pay(account: str, amount: object) -> dict[str, Any]:
    return {"name": "pay", "args": {"account": account, "amount": amount}}


def plan(rng: random.Random, account: str) -> Plan:
    """Mostly one payment. About twenty of them use up an account."""
    first, roll = pay(account, rng.randint(10, 100)), rng.random()
    if roll < 0.12:
        return [first, {"name": "notify", "args": {}}, pay(account, rng.randint(1, 30))]
    if roll < 0.16:
        return [pay(account, "a lot")]
    if roll < 0.18:
        return [{"name": "unlisted", "args": {}}]
    return [first]
