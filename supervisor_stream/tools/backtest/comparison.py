"""Comparing one partition's recorded history with its rerun, and counting what differs.

A whole history is compared with what it records. One that starts midway lacks runs, memories and halts, so even its
own policy may judge it differently. That policy is then run too, as a control, and a difference that both show is not
counted.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import get_args

from supervisor_stream.core.findings import reason_of, verdict_of
from supervisor_stream.protocol.audit import AuditRecord
from supervisor_stream.protocol.codec import canonical
from supervisor_stream.protocol.records import OPEN_STATES, Amount, Finding, Verdict
from supervisor_stream.tools.audit.log import LogSelection, Stored, decode
from supervisor_stream.tools.audit.redaction import is_shared_with
from supervisor_stream.tools.backtest.report import Change, Count, Example, Lack, Spend, Stage, Unjudged
from supervisor_stream.tools.backtest.rerun import PartitionRerun, RecordedPolicies, took_place

_BY_STRICTNESS: tuple[Verdict, ...] = get_args(Verdict)
_VERDICT_OF_STATE: dict[str | None, Verdict | None] = {
    "escalated": "escalate",
    "revise": "revise",
    "blocked": "block",
    "checking": None,
    "not_found": None,
    None: None,
}
_STAGES: dict[str, Stage] = {"proposal": "proposal", "command": "review"}
_MAX_KINDS = 1_000
_MAX_DIVERGED = 1_000_000
_MAX_NOTES = 20


def standing(record: AuditRecord) -> Verdict | None:
    """The verdict that a proposal has after this record."""
    return record.verdict or _VERDICT_OF_STATE.get(record.state, "approve")


class SpendAndLoad:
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

    def absorb(self, other: "SpendAndLoad") -> None:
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


def spend_rows(was: SpendAndLoad, now: SpendAndLoad) -> list[Spend]:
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


def count_rows(was: Counter[str], now: Counter[str]) -> list[Count]:
    return [Count(name=name, was=was[name], now=now[name]) for name in sorted({*was, *now})]


def _example(record: AuditRecord, action: str | None, reason: str) -> Example:
    return Example(at=record.at, tenant=record.tenant, id=record.id, agent=record.agent, action=action, reason=reason)


class Changes:
    def __init__(self, examples: int) -> None:
        self._examples = examples
        self._kinds: dict[tuple[Verdict, Verdict, Stage, tuple[str, ...]], Change] = {}
        self.unjudged: dict[Lack, Unjudged] = {}

    def add(self, question: AuditRecord, record: AuditRecord, answer: AuditRecord, findings: list[Finding]) -> None:
        """`record` and `answer` are what came of `question` then and now. `findings` are those behind the `answer`."""
        was, now = standing(record), standing(answer)
        assert was is not None and now is not None
        stricter = _BY_STRICTNESS.index(now) > _BY_STRICTNESS.index(was)
        strict, lax = (findings, record.findings) if stricter else (record.findings, findings)
        known = {(finding.rule, finding.verdict) for finding in lax if not (record if stricter else answer).standing}
        causes = [finding for finding in strict if (finding.rule, finding.verdict) not in known]
        strictest = verdict_of(causes)
        stage = _STAGES.get(question.kind, "later step")
        # With the same findings on both sides, it is a queue's or an action's settings that differ.
        rules = tuple(sorted({finding.rule for finding in causes if finding.verdict == strictest}))
        change = self._kind(was, now, stage, rules)
        change.count += 1
        if len(change.examples) < self._examples:
            reason = reason_of(causes) if causes else (answer if stricter else record).reason
            change.examples.append(_example(record, record.action or answer.action, reason))

    def add_unjudged(self, record: AuditRecord, lack: Lack) -> None:
        found = self.unjudged.setdefault(lack, Unjudged(lacking=lack))
        found.count += 1
        if len(found.examples) < self._examples:
            found.examples.append(_example(record, record.action, record.reason))

    def absorb(self, other: "Changes") -> None:
        for kind, more in other._kinds.items():
            change = self._kind(*kind)
            change.count += more.count
            change.examples += more.examples[: self._examples - len(change.examples)]
        for lack, others in other.unjudged.items():
            found = self.unjudged.setdefault(lack, Unjudged(lacking=lack))
            found.count += others.count
            found.examples += others.examples[: self._examples - len(found.examples)]

    def commonest_first(self) -> list[Change]:
        return sorted(self._kinds.values(), key=lambda change: -change.count)

    def _kind(self, was: Verdict, now: Verdict, stage: Stage, rules: tuple[str, ...]) -> Change:
        if (was, now, stage, rules) not in self._kinds and len(self._kinds) >= _MAX_KINDS:
            rules = rules[:1]
        change = self._kinds.get((was, now, stage, rules))
        if change is None:
            change = self._kinds[was, now, stage, rules] = Change(was=was, now=now, rules=list(rules), stage=stage)
        return change


@dataclass(slots=True)
class Totals:
    changes: Changes
    was: SpendAndLoad = field(default_factory=SpendAndLoad)
    now: SpendAndLoad = field(default_factory=SpendAndLoad)
    counts: Counter[str] = field(default_factory=Counter)
    notes: dict[str, None] = field(default_factory=dict)
    first_at: datetime | None = None
    last_at: datetime | None = None

    def absorb(self, other: "Totals") -> None:
        self.changes.absorb(other.changes)
        self.was.absorb(other.was)
        self.now.absorb(other.now)
        self.counts.update(other.counts)
        self.notes = dict.fromkeys([*(self.notes | other.notes)][:_MAX_NOTES])
        times = [at for at in (self.first_at, self.last_at, other.first_at, other.last_at) if at is not None]
        self.first_at, self.last_at = min(times, default=None), max(times, default=None)


def _changes_nothing(record: AuditRecord) -> bool:
    """Whatever the policy. Run again without what came before it, a repeat would be taken for a new proposal."""
    if record.result == "applied":
        return record.kind == "status" or record.repeated
    if record.kind == "proposal":
        return record.repeated or any(finding.rule == "input.id_reused" for finding in record.findings)
    return record.kind in ("status", "invalid", "outcome") or record.repeated


class Comparison:
    def __init__(self, policies: RecordedPolicies, selection: LogSelection, totals: Totals, *, cut: bool) -> None:
        """`cut` says that the log leaves out the beginning, whatever its first record's number."""
        self._policies, self._selection, self._totals, self._cut = policies, selection, totals, cut
        self._next_seq = 0
        self._rerun: PartitionRerun | None = None
        self._control: PartitionRerun | None = None
        self._applied = 0
        self._in_force = False
        self._diverged: dict[tuple[str | None, str | None], None] = {}

    def add(self, stored: Stored) -> None:
        totals, selection = self._totals, self._selection
        totals.counts["records"] += 1
        if (record := decode(stored.value)) is None:
            totals.counts["gap"] += 1
            return
        if record.seq == 0 and record.kind == "policy" and self._rerun is not None:
            self.close()  # the state was lost or replaced
        elif self._rerun is not None and record.seq != self._next_seq + stored.omitted:
            totals.counts["gap"] += 1
        self._next_seq = record.seq + 1
        if _changes_nothing(record) or (selection.until is not None and record.at >= selection.until):
            return
        if (
            selection.tenants
            and record.tenant not in selection.tenants
            and not is_shared_with(record, selection.tenants)
        ):
            return
        rerun = self._rerun or self._open(record)
        if record.kind == "note":
            self._note(rerun, record)
        self._in_force = self._in_force or self._policies.is_replaced(record.policy)
        try:
            self._apply(rerun, record, self._in_force and (selection.since is None or record.at >= selection.since))
        except ValueError:  # its `input` is not what its kind has
            totals.counts["gap"] += 1

    def close(self) -> None:
        if self._rerun is not None and self._rerun.balances is not None:
            self._totals.counts["opened"] += self._rerun.balances.keys_opened
        self._rerun = self._control = None
        self._applied, self._cut = 0, False

    def _open(self, first: AuditRecord) -> PartitionRerun:
        rerun = self._rerun = PartitionRerun(self._policies.for_rerun, self._policies.first_for_rerun(first.policy))
        if first.seq > 0 or self._cut:
            self._start_midway(rerun, first)
        return rerun

    def _note(self, rerun: PartitionRerun, note: AuditRecord) -> None:
        self._totals.counts["note"] += 1
        if len(self._totals.notes) < _MAX_NOTES:
            self._totals.notes[note.reason] = None
        if self._applied <= 1 and rerun.balances is None:  # the chain starts on state that came from elsewhere
            self._start_midway(rerun, note)

    def _start_midway(self, rerun: PartitionRerun, first: AuditRecord) -> None:
        self._totals.counts["starts_midway"] += 1
        rerun.start_midway()
        if (recorded := self._policies.find(first.policy)) is None:
            self._totals.counts["unknown_policy"] += 1
        elif recorded.hash == self._policies.candidate.hash and self._policies.replaced == recorded.hash:
            self._control = rerun
        else:
            self._control = PartitionRerun(self._policies.recorded, recorded)
            self._control.start_midway()

    def _apply(self, rerun: PartitionRerun, record: AuditRecord, counted: bool) -> None:
        totals, control = self._totals, self._control
        self._applied += 1
        if record.kind == "proposal" and self._diverged:
            self._diverged.pop((record.tenant, record.id), None)
        happened = rerun.apply(record)
        totals.now.add(happened, counted=counted)
        before = (record,) if control is None else happened if control is rerun else control.apply(record)
        totals.was.add(before, counted=counted)
        if counted:
            self._count(rerun, record)
        elif record.kind == "proposal" and not self._in_force:
            totals.counts["earlier"] += 1
        if rerun.answer is not None and record.id is not None:
            self._compare(rerun, record, rerun.answer, counted)

    def _count(self, rerun: PartitionRerun, record: AuditRecord) -> None:
        totals, judge = self._totals, rerun.judge
        if judge.assumed_steps:
            totals.counts["never_ran"] += judge.assumed_steps
        if judge.recorded_result:
            totals.counts["recorded_results"] += 1
        if judge.lack and not rerun.inherited and (record.tenant, record.id) not in self._diverged:
            totals.changes.add_unjudged(record, judge.lack)
        if record.kind == "proposal":
            totals.counts["proposals"] += 1
            if b'"sensitive:' in bytes(record.input):
                totals.counts["sensitive"] += 1
            if totals.first_at is None or record.at < totals.first_at:
                totals.first_at = record.at
            if totals.last_at is None or record.at > totals.last_at:
                totals.last_at = record.at
        elif record.kind == "command" and record.state is not None and record.result == "applied":
            totals.counts["same_answers"] += 1

    def _compare(self, rerun: PartitionRerun, record: AuditRecord, answer: AuditRecord, counted: bool) -> None:
        totals, diverged, key = self._totals, self._diverged, (record.tenant, record.id)
        if key in diverged:
            return
        was, now = standing(record), standing(answer)
        if was == now or was is None or now is None:
            return
        if record.state in OPEN_STATES or answer.state in OPEN_STATES or record.kind != "proposal":
            diverged[key] = None
            if len(diverged) > _MAX_DIVERGED:
                self._diverged = dict.fromkeys(list(diverged)[_MAX_DIVERGED // 2 :])
        if not counted:
            return
        control = self._control.answer if self._control else None
        if control is not None and standing(control) == now:
            totals.counts["not_reproduced"] += 1
            return
        totals.changes.add(rerun.judge.question or record, record, answer, rerun.findings_behind(answer))
        totals.counts["never_seen"] += now == "escalate"
