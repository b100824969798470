"""The policy, and the plans that are proposed under it."""

import random
import zlib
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
CANARY = "SoakCanary"
"""In every made-up secret."""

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
  export: {{executor: {EXECUTOR}, timeout: {TIMEOUT_S}s}}
  wire: {{executor: {EXECUTOR}, timeout: {TIMEOUT_S}s}}
  log_in: {{executor: {EXECUTOR}, timeout: {TIMEOUT_S}s, sensitive: [password]}}
  get_order: {{executor: {EXECUTOR}, timeout: {TIMEOUT_S}s, read_only: true}}
  refund:
    executor: {EXECUTOR}
    timeout: {TIMEOUT_S}s
    facts: {{order: {{action: get_order, args: {{id: args.order}}}}}}
rules:
  - {{id: frozen, action: pay, when: args.amount == {frozen}, then: block}}
  - {{id: large, action: [pay, refund], when: args.amount > {REVIEW_ABOVE}, then: escalate, reason: A large sum.}}
  - {{id: wired, action: wire, then: escalate}}
  - {{id: undelivered, action: refund, unless: facts.order.delivered, then: block}}
budgets:
  - {{id: spend, action: pay, cost: args.amount, settle: result.amount, per: [args.account], limit: {LIMIT}}}
  - {{id: per-order, action: refund, cost: args.amount, per: [facts.order.id], limit: facts.order.total}}
queues:
  default: {{timeout: 8s, standing: 1m}}
"""


def pay(account: str, amount: object) -> dict[str, Any]:
    return {"name": "pay", "args": {"account": account, "amount": amount}}


def wire(rng: random.Random) -> Plan:
    """It always needs a person, or a standing approval."""
    args = {"to": rng.choice(("north", "south")), "amount": rng.randint(1, 9), "memo": str(rng.random())}
    return [{"name": "wire", "args": args}]


def export(rng: random.Random) -> Plan:
    """Each size is too large for the state. The last is too large for audit, and for one outcome."""
    return [{"name": "export", "args": {"size": rng.choices((5_000, 60_000, 500_000), (7, 2, 1))[0]}}]


def order(id: str, luck: int) -> dict[str, Any]:
    """Its total never changes, but now and then it is not delivered."""
    return {"id": id, "total": 100 + zlib.crc32(id.encode()) % 150, "delivered": luck % 10 > 0}


def plan(rng: random.Random, account: str) -> Plan:
    """Mostly one payment. About twenty of them use up an account."""
    first, roll = pay(account, rng.randint(10, 100)), rng.random()
    if roll < 0.12:
        return [first, {"name": "notify", "args": {}}, pay(account, rng.randint(1, 30))]
    if roll < 0.16:
        return [pay(account, "a lot")]
    if roll < 0.18:
        return [{"name": "unlisted", "args": {}}]
    if roll < 0.26:
        refund = {"name": "refund", "args": {"order": account, "amount": rng.randint(10, 105)}}
        return [first, refund] if roll < 0.19 else [refund]
    if roll < 0.28:
        secrets = {"password": f'{CANARY} "{rng.random()}"', "note": f"ghp_{CANARY}{rng.getrandbits(104):026x}"}
        log_in = {"name": "log_in", "args": secrets}
        return [first, log_in] if roll < 0.265 else [log_in]
    if roll < 0.285:
        return export(rng)
    return [first]
