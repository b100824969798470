"""Counting what differs between the recorded history and a trial."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import get_args

from supervisor_stream.core.findings import reason_of, verdict_of
from supervisor_stream.protocol.audit import AuditRecord
from supervisor_stream.protocol.codec import canonical
from supervisor_stream.protocol.records import Amount, Finding, Verdict
from supervisor_stream.tools.audit.backtest_report import Change, Count, Example, Spend, Stage
from supervisor_stream.tools.audit.seeding import took_place

_BY_STRICTNESS: tuple[Verdict, ...] = get_args(Verdict)
_VERDICT_OF_STATE: dict[str | None, Verdict | None] = {
    "escalated": "escalate",
    "revise": "revise",
    "blocked": "block",
    "not_found": None,
    None: None,
}
_MAX_KINDS = 1_000


def standing(record: AuditRecord) -> Verdict | None:
    """The verdict that a proposal has after this record."""
    return record.verdict or _VERDICT_OF_STATE.get(record.state, "approve")


class Tally:
    """Spend and reviewers' load on one side."""

    def __init__(self) -> None:
        self.charged: defaultdict[str, Amount] = defaultdict(int)
        self.queues: Counter[str] = Counter()
        self.shadow: Counter[str] = Counter()
        self._held: dict[tuple[str, str | None, bytes], Amount] = {}

    def add(self, records: Iterable[AuditRecord], *, counted: bool) -> None:
        for record in records:
            for effect in record.budgets:
                if not took_place(record, effect):
                    continue
                key = effect.budget, record.tenant, canonical(effect.key)
                if effect.held:
                    self._held[key] = effect.held
                else:
                    self._held.pop(key, None)
                if counted:
                    self.charged[effect.budget] += effect.spent - effect.spent_before
            if counted and record.verdict == "escalate":
                self.queues.update({finding.queue for finding in record.findings if finding.queue})
            if counted and record.shadow:
                self.shadow.update({finding.rule for finding in record.shadow})

    def absorb(self, other: "Tally") -> None:
        for budget, amount in other.charged.items():
            self.charged[budget] += amount
        self.queues.update(other.queues)
        self.shadow.update(other.shadow)
        self._held |= other._held

    def held(self) -> dict[str, Amount]:
        sums: defaultdict[str, Amount] = defaultdict(int)
        for (budget, _, _), amount in self._held.items():
            sums[budget] += amount
        return sums


def spend(was: Tally, now: Tally) -> list[Spend]:
    held_was, held_now = was.held(), now.held()
    return [
        Spend(
            budget=name,
            charged_was=was.charged[name],
            charged_now=now.charged[name],
            held_was=held_was.get(name, 0),
            held_now=held_now.get(name, 0),
        )
        for name in sorted({*was.charged, *now.charged})
    ]


def counts(was: Counter[str], now: Counter[str]) -> list[Count]:
    return [Count(name=name, was=was[name], now=now[name]) for name in sorted({*was, *now})]


class Changes:
    def __init__(self, examples: int) -> None:
        self._examples = examples
        self._kinds: dict[tuple[Verdict, Verdict, Stage, tuple[str, ...]], Change] = {}

    def add(self, record: AuditRecord, answer: AuditRecord, findings: list[Finding]) -> None:
        """`findings` are those behind the `answer`."""
        was, now = standing(record), standing(answer)
        assert was is not None and now is not None
        stricter = _BY_STRICTNESS.index(now) > _BY_STRICTNESS.index(was)
        strict, lax = (findings, record.findings) if stricter else (record.findings, findings)
        known = {(finding.rule, finding.verdict) for finding in lax}
        causes = [finding for finding in strict if (finding.rule, finding.verdict) not in known]
        strictest = verdict_of(causes)
        stage: Stage = (
            "proposal" if record.kind == "proposal" else "review" if record.kind == "command" else "later step"
        )
        # With the same findings on both sides, it is a queue's or an action's settings that differ.
        rules = tuple(sorted({finding.rule for finding in causes if finding.verdict == strictest}))
        change = self._kind(was, now, stage, rules)
        change.count += 1
        if len(change.examples) < self._examples:
            example = Example(
                at=record.at,
                tenant=record.tenant,
                id=record.id,
                agent=record.agent,
                action=record.action or answer.action,
                reason=reason_of(causes) if causes else (answer if stricter else record).reason,
            )
            change.examples.append(example)

    def absorb(self, other: "Changes") -> None:
        for kind, more in other._kinds.items():
            change = self._kind(*kind)
            change.count += more.count
            change.examples += more.examples[: self._examples - len(change.examples)]

    def commonest_first(self) -> list[Change]:
        return sorted(self._kinds.values(), key=lambda change: -change.count)

    def _kind(self, was: Verdict, now: Verdict, stage: Stage, rules: tuple[str, ...]) -> Change:
        if (was, now, stage, rules) not in self._kinds and len(self._kinds) >= _MAX_KINDS:
            rules = rules[:1]
        change = self._kinds.get((was, now, stage, rules))
        if change is None:
            change = self._kinds[was, now, stage, rules] = Change(was=was, now=now, rules=list(rules), stage=stage)
        return change
