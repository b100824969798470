"""The observer's own list of halts, and what each must recall."""

from fnmatch import fnmatchcase

from supervisor_stream.protocol import topics
from tests.simulation.violation import require


def is_glob(text):
    return "*" in text or "?" in text


def _selector(command):
    return tuple(command.get(name) for name in ("tenant", "agent", "run", "action"))


def covers(halt, story, action):
    return _covers(_selector(halt), story, action)


def _covers(selector, story, action):
    pairs = zip((story.tenant, story.agent, story.run, action["name"]), selector, strict=True)
    return all(pattern is None or fnmatchcase(name, pattern) for name, pattern in pairs)


class Halts:
    def __init__(self):
        self._selectors = set()

    def halt(self, command, stories, outputs, now_ms):
        self._selectors.add(selector := _selector(command))
        covered = {}
        for s in stories:
            if s.state == "approved" and _covers(selector, s, s.plan[s.step]):
                covered[s.granted_on, s.idempotency_key] = s.expires_ms
            for key, out in s.look_ups.out.items() if s.state == "checking" else ():
                if _covers(selector, s, out.action):
                    covered[out.landed_on, key] = out.expires_ms
        recalls = [out for topic, out in outputs if topic == topics.APPROVED]
        recalled = {(out["landed_on"], key) for out in recalls for key in out["recalled"]}
        must = {grant for grant, expires_ms in covered.items() if expires_ms > now_ms}
        require(must <= recalled <= covered.keys(), "halts recall their grants", command, recalled, must)

    def resume(self, command):
        self._selectors.discard(_selector(command))

    def cover(self, story, action):
        return any(_covers(selector, story, action) for selector in self._selectors)
