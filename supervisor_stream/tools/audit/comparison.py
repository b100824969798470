"""One partition's recorded history beside its trial.

A whole history is compared with what it records. One that starts midway lacks runs, memories and halts, so even its
own policy may judge it differently. That policy is then run too, as a control, and a difference that both show is not
counted.
"""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

from supervisor_stream.protocol.audit import AuditRecord
from supervisor_stream.protocol.records import OPEN_STATES
from supervisor_stream.tools.audit.differences import Changes, Tally, standing
from supervisor_stream.tools.audit.log import Selection, Stored, decode
from supervisor_stream.tools.audit.recorded_policies import RecordedPolicies
from supervisor_stream.tools.audit.redaction import is_shared_with
from supervisor_stream.tools.audit.trial import Trial

_MAX_DIVERGED = 1_000_000
_MAX_NOTES = 20


@dataclass(slots=True)
class Totals:
    changes: Changes
    was: Tally = field(default_factory=Tally)
    now: Tally = field(default_factory=Tally)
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
    def __init__(self, policies: RecordedPolicies, selection: Selection, totals: Totals, *, cut: bool) -> None:
        """`cut` says that the log leaves out the beginning, whatever its first record's number."""
        self._policies, self._selection, self._totals, self._cut = policies, selection, totals, cut
        self._next_seq = 0
        self._trial: Trial | None = None
        self._control: Trial | None = None
        self._applied = 0
        self._in_force = False
        self._diverged: dict[tuple[str | None, str | None], None] = {}

    def add(self, stored: Stored) -> None:
        totals, selection = self._totals, self._selection
        totals.counts["records"] += 1
        if (record := decode(stored.value)) is None:
            totals.counts["gap"] += 1
            return
        if record.seq == 0 and record.kind == "policy" and self._trial is not None:
            self.close()  # the state was lost or replaced
        elif self._trial is not None and record.seq != self._next_seq + stored.omitted:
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
        trial = self._trial or self._open(record)
        if record.kind == "note":
            self._note(trial, record)
        self._in_force = self._in_force or self._policies.is_replaced(record.policy)
        try:
            self._apply(trial, record, self._in_force and (selection.since is None or record.at >= selection.since))
        except ValueError:  # its `input` is not what its kind has
            totals.counts["gap"] += 1

    def close(self) -> None:
        if self._trial is not None and self._trial.seeder is not None:
            self._totals.counts["seeded"] += self._trial.seeder.seeded
        self._trial = self._control = None
        self._applied, self._cut = 0, False

    def _open(self, first: AuditRecord) -> Trial:
        trial = self._trial = Trial(self._policies.in_trial, self._policies.first_in_trial(first.policy))
        if first.seq > 0 or self._cut:
            self._start_midway(trial, first)
        return trial

    def _note(self, trial: Trial, note: AuditRecord) -> None:
        self._totals.counts["note"] += 1
        if len(self._totals.notes) < _MAX_NOTES:
            self._totals.notes[note.reason] = None
        if self._applied <= 1 and trial.seeder is None:  # the chain starts on state that came from elsewhere
            self._start_midway(trial, note)

    def _start_midway(self, trial: Trial, first: AuditRecord) -> None:
        self._totals.counts["starts_midway"] += 1
        trial.start_midway()
        if (recorded := self._policies.find(first.policy)) is None:
            self._totals.counts["unknown_policy"] += 1
        elif recorded.hash == self._policies.candidate.hash and self._policies.replaced == recorded.hash:
            self._control = trial
        else:
            self._control = Trial(self._policies.recorded, recorded)
            self._control.start_midway()

    def _apply(self, trial: Trial, record: AuditRecord, counted: bool) -> None:
        totals, control = self._totals, self._control
        self._applied += 1
        happened = trial.apply(record)
        totals.now.add(happened, counted=counted)
        before = (record,) if control is None else happened if control is trial else control.apply(record)
        totals.was.add(before, counted=counted)
        if counted:
            self._count(trial, record)
        elif record.kind == "proposal" and not self._in_force:
            totals.counts["earlier"] += 1
        if trial.answer is not None and record.id is not None:
            self._compare(trial, record, trial.answer, counted)

    def _count(self, trial: Trial, record: AuditRecord) -> None:
        totals = self._totals
        if trial.assumed_steps:
            totals.counts["never_ran"] += trial.assumed_steps
        if record.kind == "proposal":
            totals.counts["proposals"] += 1
            if b'"sensitive:' in bytes(record.input):
                totals.counts["sensitive"] += 1
            if totals.first_at is None or record.at < totals.first_at:
                totals.first_at = record.at
            if totals.last_at is None or record.at > totals.last_at:
                totals.last_at = record.at
        elif record.kind == "command" and record.id is not None and record.result == "applied":
            totals.counts["same_answers"] += 1

    def _compare(self, trial: Trial, record: AuditRecord, answer: AuditRecord, counted: bool) -> None:
        totals, diverged, key = self._totals, self._diverged, (record.tenant, record.id)
        if key in diverged:
            if record.kind != "proposal":
                return
            del diverged[key]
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
        totals.changes.add(record, answer, trial.findings_behind(answer))
        totals.counts["never_seen"] += now == "escalate"
