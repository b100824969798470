"""One partition's history under other policies, with a stand-in for what the history cannot tell."""

from collections import OrderedDict
from collections.abc import Callable

from supervisor_stream.core.replay import Rerun
from supervisor_stream.policy.model import Policy
from supervisor_stream.protocol.audit import AuditRecord
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Finding
from supervisor_stream.protocol.times import to_ms
from supervisor_stream.tools.audit.seeding import Seeder

_INPUTS = frozenset({"proposal", "cancel", "command", "outcome"})
_MAX_TIMED_OUT = 100_000


class Trial:
    def __init__(self, policy_for: Callable[[str], Policy], first: Policy | None) -> None:
        self._rerun = Rerun(policy_for, first)
        self._first = first
        self._timed_out: OrderedDict[tuple[str | None, str | None], AuditRecord] = OrderedDict()
        """Escalations that timed out here alone. Their recorded review may come after the core has forgotten them."""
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
        timeout = self._timeout_of(record, records)
        if self.inherited and timeout is None:
            return [*records, record]
        if record.kind in _INPUTS:
            last = records[-1]
            self.answer = timeout or last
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

    def _timeout_of(self, record: AuditRecord, happened: list[AuditRecord]) -> AuditRecord | None:
        """The timeout that has already ended the proposal that this record is about."""
        timed_out, key = self._timed_out, (record.tenant, record.id)
        for event in happened:
            if event.kind == "timer" and event.verdict == "block":
                timed_out[event.tenant, event.id] = event
                if len(timed_out) > _MAX_TIMED_OUT:
                    timed_out.popitem(last=False)
        if record.kind == "proposal":
            timed_out.pop(key, None)
        return timed_out.pop(key, None) if record.kind == "timer" else timed_out.get(key)

    def _seed(self, seeder: Seeder, record: AuditRecord, tenant: str) -> None:
        engine = self._rerun.engine
        if engine.stored_policy is None and self._first is not None:
            engine.load(self._first, to_ms(record.at))
        if record.kind != "proposal" and record.id is not None:
            self.inherited = self._rerun.proposal(tenant, record.id) is None
        if record.budgets:
            seeder.prepare(record, inherited=self.inherited)
