"""The observer's own books: every hold and charge is a line of its own, and a total is a sum over them."""

from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from math import ceil

from tests.simulation.policies import DAY_MS, HOUR_MS
from tests.simulation.violation import require


def is_cost(value):
    return type(value) in (int, Decimal) and value >= 0


def cost_of(amount):
    """Costs are rounded up to 18 places."""
    return Fraction(ceil(Fraction(amount) * 10**18), 10**18)


def accounts_of(tenant, agent):
    return (tenant, "hourly", agent), (tenant, "daily")


@dataclass
class Charge:
    at_ms: int
    amount: Fraction


class Ledger:
    def __init__(self):
        self._holds = defaultdict(dict)
        """By account, then by (id, step)."""
        self._charges = defaultdict(list)
        self._adjustments = defaultdict(list)
        self._doubtful = {}

    def adjust(self, account, amount, until_ms):
        self._adjustments[account].append((until_ms, amount))

    def free(self, account, limit, now_ms, apart_from):
        """The most that the proposal `apart_from` may have."""
        extra = sum(amount for until_ms, amount in self._adjustments[account] if until_ms > now_ms)
        held = sum(cost for (id, _), cost in self._holds[account].items() if id != apart_from)
        return limit + extra - held - self._spent(account, now_ms)

    def hold(self, story, step, cost):
        for account in accounts_of(story.tenant, story.agent):
            self._holds[account][story.id, step] = cost

    def release(self, story, from_step):
        for account in accounts_of(story.tenant, story.agent):
            for step in range(from_step, len(story.plan)):
                self._holds[account].pop((story.id, step), None)

    def settle(self, story, status, result, now_ms):
        for account in accounts_of(story.tenant, story.agent):
            line = account, story.id, story.step
            earlier = self._doubtful.pop(line, None)
            cost = earlier.amount if earlier else self._holds[account].pop((story.id, story.step), None)
            if cost is None:
                continue
            amount = cost if status in ("succeeded", "unknown") else 0
            if status == "succeeded" and account[1] == "hourly" and type(result) is dict and is_cost(result["amount"]):
                amount = cost_of(result["amount"])
            if earlier:  # a refund goes back to the window that was charged, and an excess to today's
                earlier.amount, amount = min(cost, amount), max(amount - cost, 0)
            self._charges[account].append(charge := Charge(now_ms, amount))
            if status == "unknown":
                self._doubtful[line] = charge

    def forget(self, story):
        """Its id is free again, so a step that is still unknown stays charged."""
        for account in accounts_of(story.tenant, story.agent):
            self._doubtful.pop((account, story.id, story.step), None)

    def compare(self, stored_budgets, now_ms):
        entries = {(entry["tenant"], entry["budget"], *entry["key"]): entry for entry in stored_budgets}
        for account in sorted({*entries, *self._holds, *self._charges}):
            entry = entries.get(account, {})
            held = sum(self._holds[account].values())
            require(Fraction(entry.get("held", 0)) == held, "held is the open holds", account, entry, "not", held)
            charges = [(until_ms, Fraction(amount)) for until_ms, amount in entry.get("charges", [])]
            require(Fraction(entry.get("spent", 0)) == sum(a for _, a in charges), "spent is the charges", entry)
            spent = sum(amount for until_ms, amount in charges if until_ms > now_ms)
            least, most = self._spent(account, now_ms), self._spent(account, now_ms, late_ms=HOUR_MS // 60)
            require(least <= spent <= most, "spent is the charges", account, entry, "not", least, "to", most)

    def _spent(self, account, now_ms, late_ms=0):
        since_ms = now_ms // DAY_MS * DAY_MS if account[1] == "daily" else now_ms - HOUR_MS - late_ms + 1
        return sum(charge.amount for charge in self._charges[account] if charge.at_ms >= since_ms)
