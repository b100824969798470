"""The observer's own list of standing approvals."""

from dataclasses import dataclass

from tests.simulation.halts import covers
from tests.simulation.policies import STANDING_MS
from tests.simulation.violation import require


@dataclass
class Leave:
    story: object
    terms: dict
    until_ms: int
    used: int = 0


class Standing:
    def __init__(self):
        self._given = {}

    def give(self, story, approvals, now_ms):
        until_ms = now_ms + int(story.terms["for"].removesuffix("ms"))
        alone = len(story.plan) == approvals == 1 and story.asked == {"finance"}
        require(alone and until_ms <= now_ms + STANDING_MS, "standing approvals cover no more", story)
        self._given[story.tenant, story.id] = Leave(story, story.terms, until_ms)

    def use(self, story, given_on, now_ms):
        leave = self._given.get((story.tenant, given_on))
        require(leave is not None, "standing approvals end", story, given_on)
        leave.used += 1
        require(leave.used <= leave.terms["calls"] and now_ms < leave.until_ms, "standing approvals end", story, leave)
        first, lower = leave.story, leave.terms["lower"]
        names = [(each.agent, each.run, [action["name"] for action in each.plan]) for each in (story, first)]
        args, most = story.plan[0]["args"], first.plan[0]["args"]
        within = (0 <= args[name] <= most[name] if name in lower else args[name] == most[name] for name in most)
        require(names[0] == names[1] and all(within), "standing approvals cover no more", story, leave)

    def withdraw(self, tenant, given_on):
        self._given.pop((tenant, given_on), None)

    def end(self, halt=None):
        """Those that a halt covers, or else all."""
        self._given = {k: v for k, v in self._given.items() if halt and not covers(halt, v.story, v.story.plan[0])}
