"""A policy, and a day's work for one agent that leaves something on every page."""

from datetime import UTC, datetime, timedelta

from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import encode
from tests.console.deployment import action
from tests.support.kafka import Record, produce_all, wait_until

POLICY = """\
version: 1
vars: {automatic: 1000, ceilings: {acme: 9000, foreign-tenant: 7771}}
tenants:
  acme: {vars: {automatic: 900}}
  foreign-tenant: {vars: {automatic: 1772}}  # foreign-tenant pays late
agents:
  "support-*": {scopes: [orders]}
  "foreign-*": {scopes: [foreign-scope]}
actions:
  refund: {args: {customer: string, amount: number}, remember: {customers: args.customer}}
  gift: {args: {shop: integer, amount: number}}
  search: {remember: {words: args.text}}
memory:
  customers: {per: [agent], ttl: 1d}
rules:
  - id: auto-refund-limit
    action: refund
    when: args.amount > vars.automatic
    then: escalate
    queue: finance
    reason: A refund of ${args.amount} USD is over the automatic limit.

  # Test accounts get no money.
  - {id: no-test-customers, action: refund, when: "args.customer.startsWith('test-')", then: block}
  - {id: small-refunds, action: refund, when: args.amount < 10, then: block, mode: shadow}
  - {id: foreign-rule, action: refund, when: "tenant == 'foreign-tenant' && args.amount > 7773", then: block}
  - {id: ceiling, action: refund, when: "tenant in vars.ceilings && args.amount > vars.ceilings[tenant]", then: block}
budgets:
  - {id: daily-refunds, action: refund, cost: args.amount, per: [agent], limit: 10000, window: 24h}
  - {id: all-refunds, action: refund, cost: args.amount, limit: 1000000, window: 24h}
  - {id: gifts, action: gift, cost: args.amount, per: [args.shop], limit: 50, window: 24h}
stop: {max_repeats: 1}
queues:
  finance: {timeout: 4h, standing: 1h}
"""


def refund(amount, customer="c-9"):
    return action("refund", customer=customer, amount=amount)


def work(deployment, tenant, agent):
    """Charges 2,905.50, of which 300 is in doubt, and holds 6,000. Each id is the agent's name and a word."""
    api, run = deployment.api, f"{agent}-run"

    def send(topic, values):
        records = [
            Record(raw, tenant, deployment.sign(topic, raw), deployment.home(tenant)) for raw in map(encode, values)
        ]
        produce_all(deployment.connection, topic, records)

    plans = {
        "paid": refund(5),
        "cents": refund(100.5),
        "failed": refund(200),
        "doubt": refund(300),
        "test": refund(50, "test-1"),
        "same": refund(2500),
        "edit": refund(2600),
        "held": refund(6000),
        "waits": refund(2700),
        "loop-1": action("search", text=agent),
        "loop-2": action("search", text=agent),
    }
    about = {"tenant": tenant, "agent": agent, "created_at": datetime.now(UTC)}
    send(
        topics.PROPOSALS,
        [
            about | {"id": f"{agent}-{word}", "actions": [plan], "run": run if "loop" in word else f"{run}-{word}"}
            for word, plan in plans.items()
        ],
    )
    same, edit, held = (api.wait_for(tenant, f"{agent}-{word}", "escalated") for word in ("same", "edit", "held"))
    until = datetime.now(UTC) + timedelta(hours=1)
    for answer in (
        api.review(same, standing={"for": "30m", "calls": 2}),
        api.review(edit, actions=[refund(800)]),
        api.review(held),
        api.command("adjust", tenant, budget="daily-refunds", key=[agent], amount=5, until=until),
        api.command("halt", tenant, agent=agent, action="gift", comment=f"{agent} gave too much"),
    ):
        assert answer.status_code == 200, answer.text
    endings = {"paid": "succeeded", "cents": "succeeded", "failed": "failed", "doubt": "unknown"}
    endings |= {"edit": "failed", "same": "succeeded"}
    send(
        topics.OUTCOMES,
        [{"id": f"{agent}-{word}", "tenant": tenant, "step": 0, "status": status} for word, status in endings.items()],
    )
    api.wait_for(tenant, f"{agent}-doubt", "unknown")
    wait_until(lambda: spent(api, tenant, agent) == [2905.5] * 2, what="the ledger to catch up")


def spent(api, tenant, agent):
    return [row["charged"] for row in api.get("/spend", tenant=tenant, agent=agent)["totals"]]
