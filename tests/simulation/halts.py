"""The observer's own list of halts, and what each must recall."""

from fnmatch import fnmatchcase

from supervisor_stream.protocol import topics
from tests.simulation.violation import require


def is_glob(text):
    return "*" in text or "?" in text


def _selector(command):
    return tuple(command.get(name) for name in ("tenant", "agent", "run", "action"))


def _covers(selector, story, action):
    pairs = zip((story.tenant, story.agent, story.run, action["name"]), selector, strict=True)
    return all(pattern is None or fnmatchcase(name, pattern) for name, pattern in pairs)


class Halts:
    def __init__(self):
        self._selectors = set()

    def halt(self, command, stories, outputs, now_ms):
        self._selectors.add(selector := _selector(command))
        covered = [s for s in stories if s.state == "approved" and _covers(selector, s, s.plan[s.step])]
        recalls = [out for topic, out in outputs if topic == topics.APPROVED]
        recalled = {(out["landed_on"], key) for out in recalls for key in out["recalled"]}
        must = {(s.granted_on, s.idempotency_key) for s in covered if s.expires_ms > now_ms}
        may = {(s.granted_on, s.idempotency_key) for s in covered}
        require(must <= recalled <= may, "halts recall their grants", command, recalled, must)

    def resume(self, command):
        self._selectors.discard(_selector(command))

    def cover(self, story, action):
        return any(_covers(selector, story, action) for selector in self._selectors)
