"""The budgets beside a slow, obvious model that keeps every charge."""

import random
from decimal import Decimal

import pytest

from tests.support.desk import Desk, act

LIMIT, HOUR_MS = 100, 3_600_000
POLICY = """
grant_ttl: 30d
actions: {pay: {}}
budgets:
  - {id: b, cost: args.amount, settle: result, per: [agent], limit: 100, window: WINDOW}
"""


def charged(charges, window, now_ms, slack_ms):
    if window == "day":
        return sum(cost for at_ms, cost in charges if at_ms // (24 * HOUR_MS) == now_ms // (24 * HOUR_MS))
    return sum(cost for at_ms, cost in charges if now_ms - at_ms < HOUR_MS + slack_ms)


@pytest.mark.parametrize("window", ["1h", "day"])
@pytest.mark.parametrize("seed", range(10))
def test_the_core_approves_what_fits_and_nothing_else(seed, window):
    dice = random.Random(seed)
    desk = Desk(POLICY.replace("WINDOW", window))
    charges, holds, verdicts = {"a": [], "b": []}, [], set()
    for _ in range(300):
        roll = dice.random()
        if roll < 0.45:
            agent, cost = dice.choice("ab"), Decimal(dice.randrange(4000)) / 100
            held = sum(amount for reply, amount in holds if reply.agent == agent)
            least, most = (held + cost + charged(charges[agent], window, desk.now_ms, s) for s in (0, HOUR_MS // 60))
            reply = desk.propose(act("pay", amount=cost), agent=agent)
            verdicts.add(reply.state)
            if reply.state == "approved":
                assert least <= LIMIT
                holds.append((reply, cost))
            else:
                assert most > LIMIT
        elif roll < 0.8 and holds:
            reply, cost = holds.pop(dice.randrange(len(holds)))
            status = dice.choice(["succeeded", "succeeded", "failed", "expired", "unknown"])
            settled = dice.choice([None, Decimal(dice.randrange(5000)) / 100])
            desk.report(reply, status, result=settled)
            if status in ("succeeded", "unknown"):
                actual = settled if status == "succeeded" and settled is not None else cost
                charges[reply.agent].append((desk.now_ms, actual))
        elif roll < 0.97:
            desk.wait(milliseconds=dice.randrange(HOUR_MS // 3 if window == "1h" else 8 * HOUR_MS))
        else:
            desk.restart()
    assert verdicts == {"approved", "blocked"}
