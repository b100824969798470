"""Everything that a run left behind, cut down to what the rules look at."""

import gc
import hashlib
import json
import time
from base64 import b64decode
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from sys import intern
from typing import Any, NamedTuple, Self

from tests.soak.checker import seals
from tests.soak.checker.reading import CHANGELOG, INPUTS, Subject, ends, journal, read

Name = tuple[str, str]
"""A proposal's tenant and id."""
Step = tuple[str, str, int]
OPEN = ("checking", "approved", "escalated")
CHECKPOINT = b"runtime\0*\0checkpoint"


class Input(NamedTuple):
    place: str
    origin: str | None
    """Where it first landed, if this is the processor's copy."""
    broadcast: bool
    proposal: Name | None
    """Set for a signed proposal."""
    request: tuple[str, str] | None
    written: float
    """By the broker's clock. Like every time that is a number, in seconds."""
    decide_by: float | None
    part: bool
    """Of a result. It is audited only if it is dropped."""


class Audit(NamedTuple):
    seq: int
    prev: str
    digest: str
    signature: bytes | None
    at: str
    kind: str
    result: str
    source: str | None
    name: Name
    verdict: str | None
    step: int | None
    state: str | None
    timer: str | None
    policy: str
    """Its hash."""
    input: dict[str, Any] | None
    """Of a policy, or of a command that took effect."""
    look_ups: tuple[int, ...]
    """The step of each that it granted."""
    standing: str | None


class Verdict(NamedTuple):
    name: Name
    verdict: str
    at: str
    step: int | None
    rule: str | None
    standalone: bool


class Grant(NamedTuple):
    step: Step
    key: str
    action: dict[str, Any]
    run: str
    offset: int
    agent: str
    expires: float


class Outcome(NamedTuple):
    place: str
    step: Step
    key: str | None
    status: str
    amount: int | None
    written: float
    error: Any = None


class Answer(NamedTuple):
    """To a look-up."""

    step: Step
    key: str
    order: dict[str, Any] | None


class Delivery(NamedTuple):
    """The result of a step that succeeded, as one reply gave it."""

    step: Step
    digest: str | None
    """None if its parts do not add up."""
    in_parts: bool
    written: float


@dataclass
class Evidence:
    subject: Subject
    inputs: list[Input] = field(default_factory=list)
    asked: set[int] = field(default_factory=set)
    """The `mark` of each step that a worker proposed or a reviewer put in its place."""
    created: dict[Name, str] = field(default_factory=dict)
    plans: set[Name] = field(default_factory=set)
    """Proposals of several steps, which can be refused after a grant."""
    outcomes: list[Outcome] = field(default_factory=list)
    resolved: dict[Step, str] = field(default_factory=dict)
    """What an operator said of an `unknown` step."""
    audit: dict[int, list[Audit]] = field(default_factory=dict)
    last_audit: dict[int, bytes] = field(default_factory=dict)
    verdicts: list[Verdict] = field(default_factory=list)
    grants: list[Grant] = field(default_factory=list)
    look_ups: list[Grant] = field(default_factory=list)
    facts: dict[str, Answer] = field(default_factory=dict)
    """By the outcome's place."""
    deliveries: list[Delivery] = field(default_factory=list)
    unopened: list[str] = field(default_factory=list)
    leaks: list[str] = field(default_factory=list)
    """Where a secret lies in plain text, and should not."""
    answers: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Replies, by the request that they echo."""
    last_replies: dict[tuple[Name, int], str] = field(default_factory=dict)
    """On each partition."""
    state: dict[int, dict[bytes, bytes]] = field(default_factory=dict)
    recalled: set[str] = field(default_factory=set)
    """Idempotency keys."""
    effects: list[dict[str, Any]] = field(default_factory=list)
    looked_up: list[dict[str, Any]] = field(default_factory=list)
    overruns: list[dict[str, Any]] = field(default_factory=list)
    """Hung handlers that outlived their timeout."""
    heard: list[dict[str, Any]] = field(default_factory=list)
    editions: list[dict[str, Any]] = field(default_factory=list)
    """Each policy that the operator began to roll out, and when every file had it."""
    witnessed: dict[tuple[int, int], float] = field(default_factory=dict)
    """When a reader first saw a policy or a halt on audit, by partition and `seq`."""
    gathered: float = field(default_factory=time.time)

    @classmethod
    def gather(cls, subject: Subject) -> Self:
        evidence = cls(subject)
        gc.disable()  # millions of tuples, and no cycles
        try:
            evidence.state = _state_of(subject, evidence._searched(CHANGELOG))
            evidence._read_inputs()
            evidence._read_audit()
            evidence._read_verdicts()
            evidence._read_replies()
        finally:
            gc.enable()
        for effect in journal(subject, "effects.jsonl"):
            (evidence.looked_up if effect["fact"] else evidence.effects).append(effect)
        logs = (subject.journals / "logs").iterdir()
        evidence.leaks += [log.name for log in logs if subject.canary.encode() in log.read_bytes()]
        evidence.heard = [entry for entry in journal(subject, "worker-*.jsonl") if "heard" in entry]
        evidence.overruns = list(journal(subject, "overruns.jsonl"))
        for entry in journal(subject, "editions.jsonl"):
            if "text" in entry:
                evidence.editions.append(entry)
            else:
                evidence.editions[-1]["everywhere"] = entry["at"]
        evidence.witnessed = {(e["partition"], e["seq"]): e["at"] for e in journal(subject, "witnessed.jsonl")}
        return evidence

    def _searched(self, topic: str) -> Iterator[Any]:
        canary = self.subject.canary.encode()
        for message in read(self.subject, topic):
            if canary in (message.value() or b"") or canary in (message.key() or b""):
                self.leaks.append(_place(topic, message))
            yield message

    def _read_inputs(self) -> None:
        for topic in INPUTS:
            for message in read(self.subject, topic):
                headers, value = dict(message.headers() or ()), json.loads(message.value())
                place, origin = _place(topic, message), headers.get("supervisor-origin")
                name = _name(value, "proposal" if topic == "commands" else "id")
                plan = value.get("actions") if "supervisor-signature" in headers else None
                proposal = name if topic == "proposals" and isinstance(plan, list) else None
                request = (name[0], value["request"]) if "request" in value else None
                broadcast = topic == "commands" and not {"*", "?"}.isdisjoint(name[0])
                written = message.timestamp()[1] / 1000
                decide_by = seconds(value["decide_by"]) if "decide_by" in value else None
                part = "part" in value
                self.inputs.append(
                    Input(place, origin and origin.decode(), broadcast, proposal, request, written, decide_by, part)
                )
                if isinstance(plan, list):
                    self.asked.update(mark((*name, step), action) for step, action in enumerate(plan))
                if proposal:
                    self.created[proposal] = value["created_at"]
                    if len(plan) > 1:
                        self.plans.add(proposal)
                if value.get("type") == "resolve":
                    self.resolved.setdefault((*name, value["step"]), value["status"])
                if "fact" in value:
                    order = value["result"] if value["status"] == "succeeded" else None
                    self.facts[place] = Answer((*name, value["step"]), value["idempotency_key"], order)
                elif topic == "outcomes" and "join" not in value and not part:
                    amount, key = (value.get("result") or {}).get("amount"), value.get("idempotency_key")
                    step, error = (*name, value["step"]), value.get("error")
                    self.outcomes.append(Outcome(place, step, key, value["status"], amount, written, error))

    def _read_audit(self) -> None:
        for message in self._searched("audit"):
            value = json.loads(raw := message.value())
            self.last_audit[message.partition()] = raw
            in_effect = value["kind"] in ("policy", "command") and value["result"] == "applied"
            self.audit.setdefault(message.partition(), []).append(
                Audit(
                    value["seq"],
                    value["prev"],
                    hashlib.sha256(raw).hexdigest(),
                    dict(message.headers() or ()).get("supervisor-signature"),
                    intern(value["at"]),
                    intern(value["kind"]),
                    intern(value["result"]),
                    value.get("source"),
                    _name(value),
                    value.get("verdict"),
                    value.get("step"),
                    value.get("state"),
                    value["input"]["timer"] if value["kind"] == "timer" else None,
                    intern(value.get("policy", "")),
                    value["input"] if in_effect and not value.get("repeated") else None,
                    tuple(each["step"] for each in value.get("look_ups", ())),
                    value.get("standing"),
                )
            )

    def _read_verdicts(self) -> None:
        topics = {"approved": "approve", "revise": "revise", "blocked": "block", "escalations": "escalate"}
        for topic, verdict in topics.items():
            for message in self._searched(topic):
                value = json.loads(message.value())
                if value.get("executor") == "":  # a recall, or the echo of an executor's join
                    self.recalled.update(value.get("recalled", ()))
                    continue
                if topic == "approved" and (value := seals.open_grant(self.subject, value)) is None:
                    self.unopened.append(_place(topic, message))
                    continue
                name, step, at = _name(value), value.get("step"), intern(value["decided_at"])
                rule = intern(value["findings"][0]["rule"]) if value["findings"] else None
                if "fact" not in value:
                    self.verdicts.append(Verdict(name, verdict, at, step, rule, value.get("standalone", False)))
                if topic == "approved":
                    what = (*name, step), value["idempotency_key"], value["action"], value["run"], message.offset()
                    grant = Grant(*what, intern(value["agent"]), seconds(value["expires_at"]))
                    (self.look_ups if "fact" in value else self.grants).append(grant)

    def _read_replies(self) -> None:
        parts: dict[tuple[int, str], dict[int, bytes]] = defaultdict(dict)
        in_parts = []
        for message in self._searched("replies"):
            value, written = json.loads(message.value()), message.timestamp()[1] / 1000
            if "part_of" in value:
                parts[message.partition(), value["part_of"]][value["part"]] = b64decode(value["data"])
                continue
            if (value := seals.open_reply(self.subject, value)) is None:
                self.unopened.append(_place("replies", message))
                continue
            for result in (each for each in value["results"] if each["status"] == "succeeded"):
                step = *_name(value), result["step"]
                if "parts" in result:
                    in_parts.append((step, result["parts"], written))
                else:
                    self.deliveries.append(Delivery(step, digest(result.get("result")), False, written))
            if "request" in value:
                self.answers[intern(value["tenant"]), value["request"]] += 1
            if not value.get("standalone"):
                self.last_replies[_name(value), message.partition()] = intern(value["state"])
        for step, where, written in in_parts:
            whole = seals.join(where, parts[where["partition"], where["name"]])
            self.deliveries.append(Delivery(step, whole and digest(whole["result"]), True, written))


def digest(result: Any) -> str:
    return hashlib.sha256(json.dumps(result, sort_keys=True).encode()).hexdigest()[:16]


def mark(step: Step, action: dict[str, Any]) -> int:
    return hash((step, action["name"], *sorted(action.get("args", {}).items())))


def seconds(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def compacted(subject: Subject) -> bool:
    """Whether some partition of the changelog has lost its very first checkpoint, which counts no entry."""
    counts: dict[int, int] = {}
    for message in read(subject, CHANGELOG):
        if message.key() == CHECKPOINT and message.partition() not in counts:
            counts[message.partition()] = json.loads(message.value())["keys"]
    return any(counts.values())


def judged_all(subject: Subject) -> bool:
    return _past_every_input(subject, _read_state(subject))


def at_rest(subject: Subject) -> bool:
    """Whether every input has been judged, and no proposal is open."""
    state = _read_state(subject)
    proposals = (value for entries in state.values() for key, value in entries.items() if key.startswith(b"proposal"))
    return not any(json.loads(value)["state"] in OPEN for value in proposals) and _past_every_input(subject, state)


def stored(subject: Subject) -> Iterator[tuple[bytes, dict[str, Any]]]:
    return ((key, json.loads(value)) for entries in _read_state(subject).values() for key, value in entries.items())


def _past_every_input(subject: Subject, state: dict[int, dict[bytes, bytes]]) -> bool:
    if any(CHECKPOINT not in entries for entries in state.values()):
        return False
    offsets = {number: json.loads(entries[CHECKPOINT])["offsets"] for number, entries in state.items()}
    return all(offsets[number][topic] >= end for (topic, number), end in ends(subject, INPUTS).items())


def _read_state(subject: Subject) -> dict[int, dict[bytes, bytes]]:
    return _state_of(subject, read(subject, CHANGELOG))


def _state_of(subject: Subject, changelog: Iterator[Any]) -> dict[int, dict[bytes, bytes]]:
    state: dict[int, dict[bytes, bytes]] = {number: {} for number in range(subject.partitions)}
    for message in changelog:
        key, value, number = message.key(), message.value(), message.partition()
        if value is None:
            state[number].pop(key, None)
        else:
            state[number][key] = value
    return state


def _place(topic: str, message: Any) -> str:
    return f"{topic}/{message.partition()}/{message.offset()}"


def _name(value: dict[str, Any], field: str = "id") -> Name:
    return intern(value.get("tenant") or ""), intern(value.get(field) or "")
