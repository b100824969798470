"""Running one test case: its steps become inputs, and what each expects is compared with the audit records."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from supervisor_stream.core import Batch
from supervisor_stream.core.budgets import key_for
from supervisor_stream.core.entries import BudgetEntry
from supervisor_stream.core.replay import LAST_MS, Simulation
from supervisor_stream.policy import Policy
from supervisor_stream.policy.diagnostics import listing, nearest, quote
from supervisor_stream.policy.field_types import Section
from supervisor_stream.policy.scope import Number
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.audit import AuditRecord
from supervisor_stream.protocol.codec import canonical, decoder, encode
from supervisor_stream.protocol.commands import COMMAND_TYPES, ProposalCommand
from supervisor_stream.protocol.records import Action, Finding, Grant, Suggestion
from supervisor_stream.protocol.text import shorten
from supervisor_stream.protocol.times import from_ms, spell
from supervisor_stream.tools.authoring.cases import Case, CaseStep, overlaid

_CLAIMS = ("tenant", "agent", "run", "branch", "intent", "context", "task")
_read_grant = decoder(Grant).decode
_read_budget = decoder(BudgetEntry).decode

BUILT_IN_RULES = (
    *("input.invalid", "input.expired", "input.id_reused", "identity", "halt", "cancelled", "capacity", "error"),
    *("action.unknown", "action.args", "action.scopes", "action.risk", "action.target"),
    *("stop.max_steps", "stop.max_repeats", "stop.max_refusals", "stop.max_duration"),
    *("review.rejected", "review.timeout", "review.changed"),
)
# What a misspelt action, argument or agent in a case gives.
_SLIPS = frozenset({"input.invalid", "action.unknown", "action.args", "action.scopes"})
_FAILED_TO_EVALUATE = re.compile(r"The (?:rule|budget|target) .+ could not be checked: ")


class ImpossibleStep(Exception):
    """A step makes no sense where it stands."""


@dataclass(slots=True)
class Observed:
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


class CaseRunner:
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
        self._observations: dict[tuple[str | None, str | None], Observed] = {}
        self._inputs = 0
        self._settings: dict[str, dict[str, Any]] = {}
        """By proposal, its latest `facts` among them."""
        self._look_ups: list[Grant] = []

    def take_step(self, step: CaseStep) -> Observed:
        """Raises `ImpossibleStep`."""
        values = step.values
        if step.verb == "propose":
            self._latest = self._new_proposal(values)
        self.proposal = self._proposals.get(values.get("proposal", values.get("cancel", "")), self._latest)
        id = self.proposal["id"]
        earlier = self._case.defaults if step.verb == "propose" else self._settings.get(id, self._case.defaults)
        self._settings[id] = overlaid(earlier, values)
        if step.verb in ("wait", "at", "expect"):
            self._observe(self._simulation.advance(self._time_ms(values)))
            return self._observation()

        topic, value = self._input(step)
        self._inputs += 1
        batch = self._simulation.send(topic, encode(value), self._inputs)
        self._observe([batch])
        record = batch.records[-1]
        if step.verb == "propose" and record.result == "refused":
            return Observed("block", "blocked", record.result, record.reason, record.findings)
        if self._look_ups:
            self._answer_look_ups()
            return replace(self._observation(), result=record.result)
        observed = self._observation()
        findings = record.findings or observed.findings
        return replace(observed, result=record.result, reason=record.reason, findings=findings)

    def totals(self, budget: str, key: list[Any]) -> dict[str, Number]:
        stored = self._simulation.engine.state.data.get(key_for(self.proposal["tenant"], budget, key))
        if stored is None:
            return {"spent": 0, "held": 0}
        entry = _read_budget(stored)
        entry.advance(self._simulation.now_ms)
        return {"spent": entry.spent, "held": entry.held}

    def _answer_look_ups(self) -> None:
        while self._look_ups:
            grant = self._look_ups.pop(0)
            settings = self._settings[grant.id]
            facts, failed = settings["facts"], settings.get("failed_facts", [])
            known = fact_names(self.policy)
            if strange := [name for name in (*facts, *failed) if name not in known]:
                raise ImpossibleStep(_unknown("fact", strange[0], known))
            if grant.fact not in facts and grant.fact not in failed:
                fix = f"give its result as {quote(f'facts: {{{grant.fact}: …}}')}"
                raise ImpossibleStep(
                    f"the policy looks up {quote(grant.fact or '')} with {_spelt(grant.action)}: {fix}"
                )
            outcome = {name: getattr(grant, name) for name in ("id", "tenant", "step", "fact", "idempotency_key")}
            outcome |= (
                {"status": "failed"} if grant.fact in failed else {"status": "succeeded", "result": facts[grant.fact]}
            )
            self._inputs += 1
            self._observe([self._simulation.send(topics.OUTCOMES, encode(outcome), self._inputs)])

    def _observation(self) -> Observed:
        return self._observations.get((self.proposal["tenant"], self.proposal["id"]), Observed())

    def _time_ms(self, values: Mapping[str, Any]) -> int:
        now_ms = self._simulation.now_ms
        time_ms: int = values.get("at", now_ms + values.get("wait", 0))
        if time_ms < now_ms:
            raise ImpossibleStep(f"the clock is already at {spell(now_ms)} and cannot go back: set the case's `start`")
        if time_ms > LAST_MS:
            raise ImpossibleStep(f"the clock cannot pass {spell(LAST_MS)}")
        return time_ms

    def _new_proposal(self, values: Mapping[str, Any]) -> dict[str, Any]:
        plan = values["propose"]
        proposal = {name: value for name, value in {**self._case.defaults, **values}.items() if name in _CLAIMS}
        proposal["id"] = values.get("id", f"#{self._inputs + 1}")
        proposal["actions"] = [{"name": plan, "args": values.get("args", {})}] if isinstance(plan, str) else plan
        self._proposals[proposal["id"]] = proposal
        return proposal

    def _input(self, step: CaseStep) -> tuple[str, dict[str, Any]]:
        values, proposal = step.values, self.proposal
        names = {"id": proposal["id"], "tenant": proposal["tenant"]}
        number = values.get("step", self._observation().step)
        match step.verb:
            case "propose":
                return topics.PROPOSALS, proposal
            case "cancel":
                return topics.PROPOSALS, names | {"op": "cancel", "agent": proposal["agent"]}
            case "outcome":
                report = {"status": values["outcome"], "result": values.get("result"), "error": values.get("error")}
                return topics.OUTCOMES, names | report | {"step": number}
            case "review":
                fields = {"decision": values["review"], "groups": values.get("groups", [])}
                fields["actions"] = self._edited(values["edit"]) if "edit" in values else None
                if standing := values.get("standing"):
                    fields["standing"] = standing.values | {"for": f"{standing.get('for')}ms"}
            case "resolve":
                fields = {"step": number, "status": values["resolve"]}
            case "adjust":
                fields = dict(values["adjust"].values)
                fields["until"] = from_ms(self._simulation.now_ms + fields.pop("for"))
            case _:
                fields = values[step.verb].values
        if issubclass(COMMAND_TYPES[step.verb], ProposalCommand):
            fields = {"proposal": proposal["id"]} | fields
        person = {"by": values.get("by", "reviewer"), "comment": values.get("comment")}
        return topics.COMMANDS, names | {"id": f"#{self._inputs + 1}", "type": step.verb} | person | fields

    def _edited(self, edit: Any) -> Any:
        """Arguments alone change the first action."""
        if isinstance(edit, list):
            return edit
        first, *others = self.proposal["actions"]
        return [{"name": first["name"], "args": first["args"] | edit}, *others]

    def _observe(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            if batch.errors:
                raise ImpossibleStep(f"this is a bug in supervisor-stream: {batch.errors[0]!r}")
            for record in batch.records:
                self._note(record)
            for output in batch.outputs:
                if output.topic == topics.APPROVED and not output.is_for_executors_only:
                    grant = _read_grant(output.value)
                    if grant.fact is not None:
                        self._look_ups.append(grant)
                    else:
                        observed = self._observations[grant.tenant, grant.id]
                        observed.granted, observed.step = grant.action, grant.step

    def _note(self, record: AuditRecord) -> None:
        self.findings += record.findings + record.shadow
        for effect in record.budgets:
            keys = self.keys.setdefault((record.tenant or "", effect.budget), [])
            keys[:] = [*(key for key in keys if key != effect.key), effect.key]
        if record.id is None or record.result != "applied":
            return
        observed = self._observations.setdefault((record.tenant, record.id), Observed())
        observed.state, observed.reason = record.state or observed.state, record.reason
        if record.verdict is not None:
            observed.verdict, observed.suggestion = record.verdict, record.suggestion
            observed.findings, observed.shadow = record.findings, record.shadow


def fact_names(policy: Policy) -> list[str]:
    return sorted({fact.name for action in policy.action_names for fact in policy.action(action).facts})


def failed_to_evaluate(finding: Finding) -> bool:
    return finding.verdict == "block" and _FAILED_TO_EVALUATE.match(finding.reason) is not None


def mismatches(step: CaseStep, got: Observed, runner: CaseRunner, *, last: bool) -> Iterator[tuple[int, str]]:
    """Each with its line. Budgets are only compared after the `last` of a step's repeats."""
    expect = step.expect or Section(step.line)
    # A step that only prepares for later ones must work, or the steps after it would test nothing.
    if step.verb == "propose" and step.expect is None and got.verdict != "approve":
        yield step.line, f"a proposal with no `expect` must be approved, but got {got.verdict}"
    if step.verb != "propose" and got.result not in (None, "applied") and "result" not in expect.values:
        yield step.line, f"the {step.verb} was {got.result}; if it should be, expect `result: {got.result}`"
    for key, wanted in expect.items():
        if key == "budget":
            problems = [(b.line, problem) for b in wanted if last for problem in _budget(b, runner)]
        else:
            problems = [(expect.lines[key], problem) for problem in _compare(key, wanted, got, runner.policy)]
        yield from problems


def accidental_passes(step: CaseStep, got: Observed) -> Iterator[tuple[str, str]]:
    """Signs that a step met its expectation by accident, each with a fix."""
    if step.verb != "propose" or step.expect is None:
        return
    for finding in got.findings:
        if failed_to_evaluate(finding) and "reason" not in step.expect.values:
            yield finding.reason, "correct the case or the policy, or expect `reason: could not be checked`"
        elif _may_be_a_slip(finding) and finding.rule not in step.expect.get("rule", ()):
            yield finding.reason, f"correct the case, or expect `rule: {finding.rule}`"


def _may_be_a_slip(finding: Finding) -> bool:
    return finding.rule in _SLIPS or finding.rule.startswith("fact.")


def _compare(key: str, wanted: Any, got: Observed, policy: Policy) -> Iterator[str]:
    match key:
        case "verdict" | "state" | "result" if getattr(got, key) != wanted:
            yield f"expected the {key} {wanted}, but got {getattr(got, key) or 'none'}"
        case "rule" | "shadow":
            yield from _rules(wanted, got.findings if key == "rule" else got.shadow, key, policy)
        case "queue":
            queues = sorted({finding.queue for finding in got.findings if finding.queue})
            if got.verdict != "escalate" or queues != sorted(set(wanted)):
                found = listing(queues) if got.verdict == "escalate" else "no escalation"
                yield f"expected the queue {listing(wanted)}, but got {found}"
        case "reason":
            reasons = [got.reason, *(finding.reason for finding in got.findings + got.shadow)]
            for part in wanted:
                if not any(part in reason for reason in reasons):
                    yield f"expected a reason with {quote(part)} in it"
        case "suggestion":
            actions = got.suggestion.actions if got.suggestion else []
            if not _fits(wanted, actions):
                yield f"expected the suggestion {_spelt(wanted)}, but got {_spelt(actions or 'none')}"
        case "granted" if not _fits(wanted, [got.granted] if got.granted else []):
            yield f"expected a grant with {_spelt(wanted)}, but got {_spelt(got.granted or 'none')}"


def _rules(wanted: list[str], findings: list[Finding], key: str, policy: Policy) -> Iterator[str]:
    known = [*policy.rules, *policy.budgets, *BUILT_IN_RULES, *(f"memory.{name}" for name in policy.memories)]
    known += [f"fact.{name}" for name in fact_names(policy)]
    for rule in wanted:
        if any(finding.rule == rule for finding in findings):
            continue
        if rule in known:
            yield f"expected a {'shadow ' if key == 'shadow' else ''}finding from {quote(rule)}, but it made none"
        else:
            yield _unknown("rule or budget", rule, known)


def _fits(wanted: Any, actions: list[Action]) -> bool:
    if isinstance(wanted, dict):
        return any(
            all(name in action.args and canonical(action.args[name]) == canonical(wanted[name]) for name in wanted)
            for action in actions
        )
    plan = [{"name": action.name, "args": action.args} for action in actions]
    return canonical([] if wanted == "none" else wanted) == canonical(plan)


def _budget(wanted: Section, runner: CaseRunner) -> Iterator[str]:
    name = wanted.get("id")
    if name not in runner.policy.budgets:
        yield _unknown("budget", name, list(runner.policy.budgets))
        return
    keys = runner.keys.get((runner.proposal["tenant"], name), []) if runner.policy.budgets[name].per else [[]]
    if not keys and "key" not in wanted.values:
        totals = runner.totals(name, [])  # nothing has touched it under any key
    elif (key := wanted.get("key", keys[-1] if keys else None)) in keys:
        totals = runner.totals(name, key)
    else:
        # A misspelt key would have nothing spent, and so pass for one that is untouched.
        yield f"no step has used {quote(name)} with the key {_spelt(key)}; its keys are {_spelt(keys)}"
        return
    for total, amount in totals.items():
        if wanted.get(total, amount) != amount:
            yield f"expected {_spelt(wanted.get(total))} {total} of {quote(name)}, but got {_spelt(amount)}"


def _unknown(what: str, name: str, known: list[str]) -> str:
    meant = nearest(name, known)
    return f"the policy has no {what} {quote(name)}" + (f"; the nearest is {quote(meant)}" if meant else "")


def _spelt(value: Any) -> str:
    return value if isinstance(value, str) else shorten(canonical(value).decode(), 400)
