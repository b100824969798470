"""Judging a proposal again where audit lacks something that the policy needs.

Look-ups are matched by what they ask, since another policy may name, order or leave them out differently. So the two
sides are level only at a record that leaves the proposal in some state other than `checking`, and only there is an
answer given. Where a secret, a task or a fact is lacking, the proposal goes on as recorded, to its end.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from supervisor_stream.core import targets
from supervisor_stream.core.context import Batch
from supervisor_stream.core.findings import verdict_of
from supervisor_stream.core.masks import masks_in
from supervisor_stream.core.replay import Rerun, Veto
from supervisor_stream.policy.model import ActionSpec, BudgetSpec, Rule
from supervisor_stream.protocol.audit import AuditRecord, LookUp, input_of
from supervisor_stream.protocol.codec import canonical
from supervisor_stream.protocol.records import OPEN_STATES, Outcome, Proposal
from supervisor_stream.tools.backtest.report import Lack

_INPUTS = frozenset({"proposal", "cancel", "command", "outcome"})
_UNDONE = frozenset({"input.invalid", "error", "capacity"})
Question = tuple[int, bytes]
"""A look-up's step, and its action with its arguments."""


@dataclass(slots=True)
class _Case:
    """What is kept of a proposal while the history has it open."""

    first: AuditRecord | None = None
    """The record that began its look-ups, while they last."""
    latest: AuditRecord | None = None
    """What has come of it this time, since then."""
    asked: dict[tuple[int, str], Question] = field(default_factory=dict)
    answers: dict[Question, AuditRecord] = field(default_factory=dict)
    earlier_answers: dict[Question, AuditRecord] = field(default_factory=dict)
    unasked: bool = False
    """It waits for a look-up that the history has not made."""
    taskless: list[ActionSpec] = field(default_factory=list)
    """Its actions that read a task that audit lacks."""
    has_sensitive: bool = False
    lack: Lack | None = None
    as_recorded: bool = False


class Judge:
    def __init__(self, rerun: Rerun) -> None:
        self._rerun = rerun
        self._cases: dict[tuple[str | None, str | None], _Case] = {}
        self.answer: AuditRecord | None = None
        """What came of the last record this time, if the two can be compared."""
        self.question: AuditRecord | None = None
        """The record whose input that answers: the last, or the one that began its look-ups."""
        self.unjudged = False
        self.lack: Lack | None = None
        """Why that record's proposal cannot be judged. It is set once for each proposal."""
        self.recorded_result = False
        """That record's result is masked or cut, so what was charged and remembered of it was taken over."""
        self.assumed_steps = 0
        """How many steps that record released which never ran."""

    def apply(self, record: AuditRecord) -> list[AuditRecord]:
        """Everything that happens up to and with this record."""
        self.answer, self.lack, self.recorded_result, self.assumed_steps = None, None, False, 0
        self.unjudged = False
        if record.id is None:
            return self._rerun.apply(record).records
        key = record.tenant, record.id
        case = (None if record.kind == "proposal" else self._cases.get(key)) or _Case()
        lacked = case.lack
        if record.state == "checking" and case.first is None:
            case.first, case.earlier_answers, case.answers = record, case.earlier_answers | case.answers, {}
        self.question = case.first or record
        happened = self._rerun.prepare(record)
        self._judge(case, record, happened)
        if case.first is None or record.state is not None:
            self._level(case, record, happened)
        self.unjudged, self.lack = case.lack is not None, None if lacked else case.lack
        if record.state in OPEN_STATES or record.state == "unknown":
            if case.asked or case.taskless or case.lack or case.has_sensitive:
                self._cases[key] = case
        elif record.state is not None:
            self._cases.pop(key, None)
        return happened

    def _judge(self, case: _Case, record: AuditRecord, happened: list[AuditRecord]) -> None:
        rerun = self._rerun
        given = input_of(record) if record.task_left_out or (case.asked and record.kind == "outcome") else None
        if isinstance(given, Proposal):
            specs = (rerun.engine.policy.action(action.name) for action in given.actions)
            case.taskless = [spec for spec in specs if spec.reads_task]
        answered = case.asked.get((given.step, given.fact or "")) if isinstance(given, Outcome) else None
        case.asked |= {(each.step, each.fact): _question(each) for each in record.look_ups}
        for each in record.look_ups:
            case.earlier_answers.pop(_question(each), None)
        case.has_sensitive |= record.kind == "proposal" and b'"sensitive:' in bytes(record.input)
        is_result = record.kind == "outcome" and answered is None
        if record.masked and not is_result:
            wanted = answered is None or answered in map(_question, self._out(record))
            case.lack = case.lack or ("secret" if wanted else None)
        elif case.has_sensitive and not is_result and _has_masked_effects(record):
            case.lack = case.lack or "secret"
        elif is_result and any(finding.rule in _UNDONE and finding.step is None for finding in record.findings):
            case.lack = case.lack or "result"
        if case.lack and self._adopt(case, record, happened):
            return
        if answered is not None:
            case.answers[answered] = record
            return
        self.recorded_result = is_result and (record.masked or record.cut is not None)
        run = rerun.settle_as_recorded if self.recorded_result else rerun.apply
        if not self._attempt(case, record, partial(run, record), happened) and not self._adopt(case, record, happened):
            happened += run(record).records

    def _level(self, case: _Case, record: AuditRecord, happened: list[AuditRecord]) -> None:
        """Give the look-ups their recorded answers and, if the history has a verdict by now, reach one too."""
        if case.as_recorded and record.state == "checking":
            return
        self._answer_look_ups(case, record, case.answers, happened)
        if record.state == "checking":
            case.latest = _latest(record, happened) or case.latest
            return
        if case.asked:
            self._answer_look_ups(case, record, case.earlier_answers | case.answers, happened)
        latest = _latest(record, happened)
        if case.first is not None and (latest is None or latest.result != "applied"):
            latest = case.latest or latest
        is_input = record.kind in _INPUTS or case.first is not None
        case.first = case.latest = None
        if case.unasked or (latest is not None and latest.state == "checking" and self._out(record)):
            case.lack, case.unasked = case.lack or "fact", False
            self._adopt(case, record, happened, verdict_only=True)
        if case.as_recorded or latest is None or not is_input:
            return
        self.answer = None if case.lack else latest
        while latest is not None and latest.verdict == "approve" and record.verdict != "approve":
            self.assumed_steps += 1
            more = self._rerun.assume_success(latest).records
            self._answer_look_ups(case, record, case.earlier_answers | case.answers, more)
            happened += more
            latest = _latest(record, more)

    def _answer_look_ups(
        self, case: _Case, record: AuditRecord, answers: dict[Question, AuditRecord], happened: list[AuditRecord]
    ) -> None:
        while (case.asked or record.state == "checking") and not case.lack and (out := self._out(record)):
            case.unasked = not set(map(_question, out)) <= set(case.asked.values())
            look_up = next((each for each in out if _question(each) in answers), None)
            if look_up is None:
                return
            answer = answers[_question(look_up)]
            if answer.masked:
                case.lack = "secret"
            elif self._attempt(case, record, partial(self._rerun.answer, look_up, answer), happened):
                case.unasked = False

    def _out(self, record: AuditRecord) -> list[LookUp]:
        entry = self._rerun.proposal(record.tenant or "", record.id or "")
        return [each for each in entry.look_ups if each.is_out] if entry and entry.state == "checking" else []

    def _attempt(
        self, case: _Case, record: AuditRecord, run: Callable[[Veto], Batch], happened: list[AuditRecord]
    ) -> bool:
        """False if it was undone, since its verdict rests on something that audit lacks."""
        lack: Lack | None = None

        def veto(answer: AuditRecord, saw_masks: bool) -> bool:
            nonlocal lack
            if (answer.tenant, answer.id) != (record.tenant, record.id):
                return False
            if case.taskless and _rests_on_task(answer, case.taskless):
                lack = "task"
            elif saw_masks and self._differs_by_memory(answer, record):
                lack = "secret"
            return lack is not None

        happened += run(veto).records
        case.lack = case.lack or lack
        return lack is None

    def _differs_by_memory(self, answer: AuditRecord, record: AuditRecord) -> bool:
        policy = self._rerun.engine.policy
        said, recorded = (
            {(f.rule, f.verdict, f.step, tuple(f.targets)) for f in (*side.findings, *side.shadow)}
            for side in (answer, record)
        )
        readers = {targets.RULE, *_readers("memory", [*policy.rules.values(), *policy.budgets.values()])}
        return any(rule in readers or rule.startswith("memory.") for rule, *_ in said ^ recorded)

    def _adopt(
        self, case: _Case, record: AuditRecord, happened: list[AuditRecord], *, verdict_only: bool = False
    ) -> bool:
        case.as_recorded = self._rerun.engine.adopt(record, verdict_only=verdict_only)
        if case.as_recorded:
            happened.append(replace(record, budgets=self._rerun.effects_here(record)))
        return case.as_recorded


def _question(look_up: LookUp) -> Question:
    return look_up.step, canonical(look_up.action)


def _latest(record: AuditRecord, happened: list[AuditRecord]) -> AuditRecord | None:
    return next((each for each in reversed(happened) if (each.tenant, each.id) == (record.tenant, record.id)), None)


def _has_masked_effects(record: AuditRecord) -> bool:
    """A sensitive value stays plain in other arguments, so only what was made of them shows that it is one."""
    return bool(masks_in([record.budgets, record.remembered, [finding.targets for finding in record.findings]]))


def _rests_on_task(answer: AuditRecord, specs: list[ActionSpec]) -> bool:
    """A task can only vouch for more targets, but a rule may make anything of it. Another rule's block is certain."""
    if answer.verdict is None:
        return False
    judges: list[Rule | BudgetSpec] = []
    for spec in specs:
        judges += [*spec.rules, *spec.budgets]
    readers = set(_readers("task", [judge for judge in judges if not judge.shadow]))
    if verdict_of(f for f in answer.findings if f.rule not in readers) == "block":
        return False
    return bool(readers) or any(finding.targets for finding in answer.findings)


def _readers(variable: str, judges: list[Rule | BudgetSpec]) -> Iterator[str]:
    for judge in judges:
        costing = (judge.cost, judge.limit, *judge.per) if isinstance(judge, BudgetSpec) else ()
        if any(path[0] == variable for each in (judge.when, judge.unless, *costing) if each for path in each.paths):
            yield judge.id
