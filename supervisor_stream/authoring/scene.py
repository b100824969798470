"""One test case being played: its steps become inputs, and audit says what came of them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from supervisor_stream.authoring.cases import Case, Step
from supervisor_stream.core import Batch
from supervisor_stream.core.budgets import key_for
from supervisor_stream.core.entries import BudgetEntry
from supervisor_stream.core.simulation import LAST_MS, Simulation, is_for_executors_only
from supervisor_stream.policy import Policy
from supervisor_stream.policy.scope import Number
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.audit import AuditRecord
from supervisor_stream.protocol.codec import decoder, encode
from supervisor_stream.protocol.records import Action, Finding, Grant, Suggestion
from supervisor_stream.protocol.times import from_ms, spell

_CLAIMS = ("tenant", "agent", "run", "branch", "intent", "context")
_read_grant = decoder(Grant).decode
_read_budget = decoder(BudgetEntry).decode


class Unplayable(Exception):
    """A step makes no sense where it stands."""


@dataclass(slots=True)
class Standing:
    """Where a proposal stands, and what came of the step in hand."""

    verdict: str | None = None
    state: str | None = None
    result: str | None = None
    reason: str = ""
    findings: list[Finding] = field(default_factory=list)
    shadow: list[Finding] = field(default_factory=list)
    suggestion: Suggestion | None = None
    granted: Action | None = None
    step: int = 0


class Scene:
    def __init__(self, policy: Policy, case: Case) -> None:
        self.policy = policy
        self.proposal: dict[str, Any] = {"id": None, "tenant": case.defaults["tenant"]}
        """The one that the step in hand is about."""
        self.findings: list[Finding] = []
        """All so far, in shadow or not."""
        self.keys: dict[tuple[str, str], list[list[Any]]] = {}
        """By tenant and budget, the keys that were checked, latest last."""
        self._case = case
        self._simulation = Simulation(policy, case.defaults["start"])
        self._latest = self.proposal
        self._proposals: dict[str, dict[str, Any]] = {}
        self._standings: dict[tuple[str | None, str | None], Standing] = {}
        self._inputs = 0

    def play(self, step: Step) -> Standing:
        """Raises `Unplayable`."""
        values = step.values
        if step.verb == "propose":
            self._latest = self._new_proposal(values)
        self.proposal = self._proposals.get(values.get("proposal", values.get("cancel", "")), self._latest)
        if step.verb in ("wait", "at", "expect"):
            self._absorb(self._simulation.advance(self._time_ms(values)))
            return self._standing()

        topic, value = self._input(step)
        self._inputs += 1
        batch = self._simulation.send(topic, encode(value), self._inputs)
        self._absorb([batch])
        record = batch.records[-1]
        if step.verb == "propose" and record.result == "refused":
            return Standing("block", "blocked", record.result, record.reason, record.findings)
        standing = self._standing()
        findings = record.findings or standing.findings
        return replace(standing, result=record.result, reason=record.reason, findings=findings)

    def totals(self, budget: str, key: list[Any]) -> dict[str, Number]:
        stored = self._simulation.engine.state.data.get(key_for(self.proposal["tenant"], budget, key))
        if stored is None:
            return {"spent": 0, "held": 0}
        entry = _read_budget(stored)
        entry.advance(self._simulation.now_ms)
        return {"spent": entry.spent, "held": entry.held}

    def _standing(self) -> Standing:
        return self._standings.get((self.proposal["tenant"], self.proposal["id"]), Standing())

    def _time_ms(self, values: Mapping[str, Any]) -> int:
        now_ms = self._simulation.now_ms
        time_ms: int = values.get("at", now_ms + values.get("wait", 0))
        if time_ms < now_ms:
            raise Unplayable(f"the clock is already at {spell(now_ms)} and cannot go back: set the case's `start`")
        if time_ms > LAST_MS:
            raise Unplayable(f"the clock cannot pass {spell(LAST_MS)}")
        return time_ms

    def _new_proposal(self, values: Mapping[str, Any]) -> dict[str, Any]:
        plan = values["propose"]
        proposal = {name: value for name, value in {**self._case.defaults, **values}.items() if name in _CLAIMS}
        proposal["id"] = values.get("id", f"#{self._inputs + 1}")
        proposal["actions"] = [{"name": plan, "args": values.get("args", {})}] if isinstance(plan, str) else plan
        self._proposals[proposal["id"]] = proposal
        return proposal

    def _input(self, step: Step) -> tuple[str, dict[str, Any]]:
        values, proposal = step.values, self.proposal
        names = {"id": proposal["id"], "tenant": proposal["tenant"]}
        number = values.get("step", self._standing().step)
        match step.verb:
            case "propose":
                return topics.PROPOSALS, proposal
            case "cancel":
                return topics.PROPOSALS, names | {"op": "cancel", "agent": proposal["agent"]}
            case "outcome":
                report = {"status": values["outcome"], "result": values.get("result"), "error": values.get("error")}
                return topics.OUTCOMES, names | report | {"step": number}
            case "review":
                fields = {"proposal": proposal["id"], "decision": values["review"], "groups": values.get("groups", [])}
                fields["actions"] = self._edited(values["edit"]) if "edit" in values else None
            case "resolve":
                fields = {"proposal": proposal["id"], "step": number, "status": values["resolve"]}
            case "adjust":
                fields = dict(values["adjust"].values)
                fields["until"] = from_ms(self._simulation.now_ms + fields.pop("for"))
            case _:
                fields = values[step.verb].values
        person = {"by": values.get("by", "reviewer"), "comment": values.get("comment")}
        return topics.COMMANDS, names | {"id": f"#{self._inputs + 1}", "type": step.verb} | person | fields

    def _edited(self, edit: Any) -> Any:
        """Arguments alone change the first action."""
        if isinstance(edit, list):
            return edit
        first, *others = self.proposal["actions"]
        return [{"name": first["name"], "args": first["args"] | edit}, *others]

    def _absorb(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            if batch.errors:
                raise Unplayable(f"this is a bug in supervisor-stream: {batch.errors[0]!r}")
            for record in batch.records:
                self._note(record)
            for output in batch.outputs:
                if output.topic == topics.APPROVED and not is_for_executors_only(output):
                    grant = _read_grant(output.value)
                    standing = self._standings[grant.tenant, grant.id]
                    standing.granted, standing.step = grant.action, grant.step

    def _note(self, record: AuditRecord) -> None:
        self.findings += record.findings + record.shadow
        for effect in record.budgets:
            keys = self.keys.setdefault((record.tenant or "", effect.budget), [])
            keys[:] = [*(key for key in keys if key != effect.key), effect.key]
        if record.id is None or record.result != "applied":
            return
        standing = self._standings.setdefault((record.tenant, record.id), Standing())
        standing.state, standing.reason = record.state or standing.state, record.reason
        if record.verdict is not None:
            standing.verdict, standing.suggestion = record.verdict, record.suggestion
            standing.findings, standing.shadow = record.findings, record.shadow
