"""One partition's history under other policies, with a stand-in for what the history cannot tell."""

from collections.abc import Callable

from supervisor_stream.audit.seeding import Seeder
from supervisor_stream.core.history import Rerun
from supervisor_stream.policy.model import Policy
from supervisor_stream.protocol.audit import AuditRecord
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Finding
from supervisor_stream.protocol.times import to_ms

_INPUTS = frozenset({"proposal", "cancel", "command", "outcome"})


class Trial:
    def __init__(self, policy_for: Callable[[str], Policy], first: Policy | None) -> None:
        self._rerun = Rerun(policy_for, first)
        self._first = first
        self.seeder: Seeder | None = None
        self.answer: AuditRecord | None = None
        """What came of the last record this time, if it was an input."""
        self.assumed_steps = 0
        """How many steps that record released which never ran."""
        self.inherited = False
        """That record was about a proposal from before the history, so it is taken as it is."""

    def start_midway(self) -> None:
        self.seeder = self.seeder or Seeder(self._rerun.engine)

    def apply(self, record: AuditRecord) -> list[AuditRecord]:
        """Everything that happens up to and with this record."""
        rerun = self._rerun
        self.answer, self.assumed_steps, self.inherited = None, 0, False
        if self.seeder is not None and record.tenant is not None:
            self._seed(self.seeder, record, record.tenant)
        try:
            batch = rerun.apply(record)
        except SupervisorError as error:
            if record.kind != "policy" or rerun.engine.stored_policy is None:
                raise
            raise SupervisorError(
                f"The policy cannot follow the one that was in force before {record.at:%Y-%m-%d %H:%M:%S}. "
                + error.message,
                fix=f"{error.fix}; or try it from the start with --whole-history",
            ) from None
        records = batch.records
        if self.inherited:
            return [*records, record]
        if record.kind in _INPUTS:
            self.answer = last = records[-1]
            while last.verdict == "approve" and record.verdict != "approve":
                self.assumed_steps += 1
                records += rerun.assume_success(last).records
                last = records[-1]
        return records

    def findings_behind(self, answer: AuditRecord) -> list[Finding]:
        """An input that came too late has none of its own: a timer ended its proposal."""
        if answer.findings or answer.tenant is None or answer.id is None:
            return answer.findings
        entry = self._rerun.proposal(answer.tenant, answer.id)
        return entry.findings if entry else []

    def _seed(self, seeder: Seeder, record: AuditRecord, tenant: str) -> None:
        engine = self._rerun.engine
        if engine.stored_policy is None and self._first is not None:
            engine.load(self._first, to_ms(record.at))
        if record.kind != "proposal" and record.id is not None:
            self.inherited = self._rerun.proposal(tenant, record.id) is None
        if record.budgets:
            seeder.prepare(record, inherited=self.inherited)
