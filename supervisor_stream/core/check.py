"""Checking a plan against the policy, budgets and halts.

A check changes nothing until `accept`. The same check judges a new proposal, a reviewer's approval, a
suggestion and a step that is about to be released. Whatever fails to evaluate blocks.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from supervisor_stream.core import budgets, halts, runs, targets
from supervisor_stream.core.budgets import BudgetTable
from supervisor_stream.core.context import Context
from supervisor_stream.core.entries import Hold, ProposalEntry
from supervisor_stream.core.facts import Facts, Wanted
from supervisor_stream.core.findings import MAX_FINDINGS, Findings, failure, fires
from supervisor_stream.core.masks import masks_in
from supervisor_stream.core.memory import MemoryFull, Recollection
from supervisor_stream.core.plans import Plan
from supervisor_stream.core.vault import is_stand_in
from supervisor_stream.policy import model
from supervisor_stream.policy.cel import Expression, to_json
from supervisor_stream.policy.functions.pii import masked
from supervisor_stream.policy.scope import MAX_STEPS, ExpressionError, Number, Scope
from supervisor_stream.protocol.records import Action, BudgetEffect, Finding

_MAX_SHADOW_HOLDS = 100
"""More could make a plan's records too large, which would block it."""


def enter(scope: Scope, action: Action, spec: model.ActionSpec, hidden: Sequence[str]) -> None:
    """Move a scope to one step."""
    args = action.args
    if spec.optional:
        args = dict.fromkeys(spec.optional) | args
    if hidden or spec.sensitive:
        args = {name: value for name, value in args.items() if name not in hidden and name not in spec.sensitive}
    scope.action, scope.args, scope.risk = action.name, args, spec.risk


class Check:
    __slots__ = (
        *("_ctx", "_entry", "_holds", "_memory", "_new_keys", "_pending", "_plan", "_scope", "_shadow_steps", "_step"),
        *("_first_step", "_shadow_calls", "_shadow_holds", "_table", "effects", "findings", "repairs"),
        *("_facts", "_shown_targets", "overspent"),
    )

    def __init__(self, ctx: Context, entry: ProposalEntry, plan: Plan, *, steps: int = MAX_STEPS) -> None:
        self._ctx, self._entry, self._plan = ctx, entry, plan
        self._table = BudgetTable(ctx, entry.tenant)
        self._scope = ctx.scope(entry, self._recall)
        self._scope.steps_left = self._shadow_steps = steps
        self._shadow_calls: dict[Any, Any] = {}
        self._first_step = self._step = 0
        self._memory: Recollection | None = None
        self._facts: Facts | None = None
        self._shown_targets: list[tuple[model.Target, list[targets.Value], Scope]] = []
        self.overspent: list[tuple[bytes, BudgetEffect]] = []
        self._holds: list[tuple[bytes, Hold, Number]] = []
        self._pending: dict[bytes, Number] = {}
        self._new_keys = [0, 0]
        """Of enforced budgets, and of shadow ones."""
        self._shadow_holds = 0
        self.findings = Findings(ctx.policy.shadow)
        self.effects: list[BudgetEffect] = []
        self.repairs: list[tuple[int, model.ArgumentProblem]] = []
        """Changes to arguments that would answer `revise` findings."""

    @property
    def steps_left(self) -> int:
        return self._scope.steps_left

    @property
    def waits(self) -> bool:
        """Whether the verdict needs facts that are not there yet. One that refuses without them does not."""
        return self._facts is not None and self._facts.awaited and self.findings.verdict in ("approve", "escalate")

    @property
    def wanted(self) -> list[Wanted]:
        return self._facts.wanted if self._facts else []

    def whole_plan(self) -> "Check":
        self._run(range(len(self._plan.real)), self._plan.real)
        return self

    def next_step(self, step: int) -> "Check":
        """Check a step that already holds its costs, as it was first checked: before itself and later steps."""
        for hold in self._entry.holds:
            key = budgets.key_for(self._entry.tenant, hold.budget, hold.key)
            self._pending[key] = self._pending.get(key, 0) - hold.cost
        self._first_step = step
        self._run((step,), [self._plan.real[step]])
        return self

    def accept(self) -> None:
        """Hold the costs and remember what the steps say to."""
        for key, hold, limit in self._holds:
            self._table.hold(key, hold, limit)
            self._entry.holds.append(hold)
        for target, values, scope in self._shown_targets:
            targets.keep_approved(target, values, self._recollection(), scope, self._first_step)
        if self._memory is not None:
            self._memory.save(self._first_step)

    def _run(self, steps: Iterable[int], actions: list[Action]) -> None:
        ctx, entry = self._ctx, self._entry
        if stopped := runs.objection(ctx, entry, actions):
            self.findings.add(stopped)
        in_force = halts.in_force(ctx, entry.tenant)
        for self._step in steps:
            action = self._plan.real[self._step]
            if in_force and (halted := halts.objection(ctx.policy, in_force, entry, action.name, self._step)):
                self.findings.add(halted)
            self._action(action, ctx.policy.action(action.name))
        # The scope refers back to this check, and a cycle would leave both to the garbage collector.
        del self._scope.memory
        if ctx.secrets.any:
            self.findings.mask(ctx.secrets)

    def _action(self, action: Action, spec: model.ActionSpec) -> None:
        scope, step = self._scope, self._step
        hidden = self._plan.hidden[step] if self._plan.hidden else ()
        if not spec.listed and (default := self._ctx.policy.default) != "approve":
            reason = f"The policy does not list the action `{action.name}`."
            self._object("action.unknown", default, reason, spec.queue)
        if spec.scopes and (missing := [name for name in spec.scopes if name not in scope.scopes]):
            reason = f"`{action.name}` needs the scope {', '.join(missing)}, which {scope.agent} does not have."
            self._object("action.scopes", "block", reason)
        if spec.risk == "high":
            self._object("action.risk", "escalate", f"`{action.name}` is high-risk, so a person decides.", spec.queue)
        fit = not (spec.check_args or hidden or self._ctx.secrets.any) or self._arguments(action, spec, hidden)
        if not fit and not self._ctx.policy.shadow:
            return

        enter(scope, action, spec, hidden)
        rules, costs, aims = spec.rules, spec.budgets, spec.targets
        if spec.facts and (lacking := self._find_facts(spec.facts, fit=fit)):
            rules = tuple(rule for rule in rules if not rule.facts & lacking)
            costs = tuple(budget for budget in costs if not budget.facts & lacking)
            aims = tuple(target for target in aims if not target.facts & lacking)
        for rule in rules if fit else ():
            if rule.shadow:
                self._in_shadow(self._rule, rule)
            else:
                self._rule(rule)
        for target in aims if fit else ():
            self._target(target, spec.queue)
        for budget in costs:
            if budget.shadow:
                self._in_shadow(self._budget, budget)
            else:
                self._budget(budget)
        for memory, expression in spec.remember:
            self._remember(memory, expression)
        for memory, _ in spec.remember_result:
            self._remember(memory, None)

    def _in_shadow(self, check: Callable[[Any], None], subject: model.Rule | model.BudgetSpec | model.Fact) -> None:
        """Shadow rules have their own step limit and cache, or they could change what an enforced one may spend."""
        scope = self._scope
        enforced = scope.steps_left, scope.calls
        scope.steps_left, scope.calls = self._shadow_steps, self._shadow_calls
        check(subject)
        self._shadow_steps = scope.steps_left
        scope.steps_left, scope.calls = enforced

    def _find_facts(self, facts: Sequence[model.Fact], *, fit: bool) -> set[str]:
        """Returns those that are not known."""
        known = self._facts = self._facts or Facts(self._ctx, self._entry)
        found: dict[str, Any] = {}
        self._scope.facts = found

        def find(fact: model.Fact) -> None:
            if failure := known.find(fact, self._step, self._scope, found):
                self.findings.add(failure, shadow=fact.shadow)

        for fact in facts if fit else ():
            if fact.needs <= found.keys():
                self._in_shadow(find, fact) if fact.shadow else find(fact)
        return {fact.name for fact in facts} - found.keys()

    def _target(self, target: model.Target, queue: str) -> None:
        scope, step = self._scope, self._step
        try:
            if values := targets.not_in_task(target, scope):
                values = targets.not_remembered(target, values, self._recollection(), scope, step)
        except ExpressionError as error:
            self.findings.add(targets.failure(target, step, error))
            return
        if values:
            finding, in_full = targets.objection(target, values, step, queue)
            self.findings.add(finding)
            if step == self._first_step and not self._ctx.policy.shadow:
                shown = [value for value in in_full if self._ctx.secrets.mask(value) is value]
                self._shown_targets.append((target, shown, replace(scope, memory=_no_memory, steps_left=MAX_STEPS)))

    def _arguments(self, action: Action, spec: model.ActionSpec, hidden: Sequence[str]) -> bool:
        problems = spec.check_args(action.args) if spec.check_args else []
        stand_ins = [name for name in hidden if is_stand_in(action.args[name])]
        if self._ctx.secrets.any:
            stand_ins += [name for name, value in action.args.items() if masks_in([name, value])]
        if stand_ins:
            problems = [problem for problem in problems if problem.argument not in stand_ins]
            problems += self._ctx.vault.stand_in_problems(stand_ins, self._step)
        for problem in problems:
            self.findings.add(
                Finding(
                    rule="action.args",
                    verdict="revise",
                    step=self._step,
                    reason=problem.reason,
                    argument=problem.argument,
                )
            )
            self.repairs.append((self._step, problem))
        return not problems

    def _rule(self, rule: model.Rule) -> None:
        scope = self._scope
        try:
            if not fires(rule, scope):
                return
        except ExpressionError as error:
            self._fail(rule, error)
            return
        reason = rule.reason.render(scope) if rule.reason else f"The rule {rule.id} objects to `{scope.action}`."
        told = self._masked_for_agent(reason) if rule.facts else reason
        self._object(rule.id, rule.then, reason, rule.queue, rule, told=None if told == reason else told)
        for argument, expression in rule.suggest.items() if not rule.shadow else ():
            try:
                value = to_json(expression.evaluate(scope), scope.spend)
            except ExpressionError:
                continue  # the verdict stands, with no suggestion
            # Its name goes with it, since bare digits are found only beside a word for their kind.
            if not rule.facts or self._masked_for_agent(named := {argument: value}) is named:
                self._repair(argument, value)

    def _budget(self, budget: model.BudgetSpec) -> None:
        scope, tenant = self._scope, self._entry.tenant
        try:
            if not fires(budget, scope):
                return
            cost = budgets.amount_of(budget.cost.evaluate(scope), "its cost")
            limit = budgets.amount_of(budget.limit.evaluate(scope), "its limit")
            values = [to_json(expression.evaluate(scope), scope.spend) for expression in budget.per]
            values, key = self._ctx.key_values(values, partial(budgets.key_for, tenant, budget.id))
        except ExpressionError as error:
            self._fail(budget, error)
            return

        self._shadow_holds += budget.shadow
        if budget.shadow and self._shadow_holds > _MAX_SHADOW_HOLDS:
            self._object("capacity", "block", f"A plan may have {_MAX_SHADOW_HOLDS} shadow costs.", source=budget)
            return
        stored = self._table.find(key)
        if stored is None and key not in self._pending and not self._room_for_key(budget):
            return
        spent, held, allowed = (stored.spent, stored.held, limit + stored.extra) if stored else (0, 0, limit)
        pending = self._pending.get(key, 0)
        held += pending
        self._pending[key] = pending + cost
        self._holds.append((key, Hold(step=self._step, budget=budget.id, key=values, cost=cost), limit))
        self.effects.append(
            BudgetEffect(
                budget=budget.id,
                key=values,
                step=self._step,
                cost=cost,
                limit=allowed,
                spent_before=spent,
                held_before=held,
                spent=spent,
                held=held + cost,
            )
        )
        if cost > (free := allowed - spent - held):
            self._overspend(budget, cost, free, allowed)
            if not budget.shadow and not self._ctx.policy.shadow:
                self.overspent.append((key, self.effects[-1]))

    def _room_for_key(self, budget: model.BudgetSpec) -> bool:
        if self._new_keys[budget.shadow] < self._table.room_for_keys(shadow=budget.shadow):
            self._new_keys[budget.shadow] += 1
            return True
        most = self._ctx.policy.capacity.budget_keys
        self._object("capacity", "block", f"The tenant is at its cap of {most:,} budget keys.", source=budget)
        return False

    def _overspend(self, budget: model.BudgetSpec, cost: Number, free: Number, limit: Number) -> None:
        if budget.reason:
            reason = budget.reason.render(self._scope)
        else:
            cost_text, free_text, limit_text = map(budgets.spell, (cost, max(free, 0), limit))
            reason = f"This costs {cost_text}, and the budget {budget.id} has {free_text} of {limit_text} left."
        told = None
        if budget.facts:
            told = self._masked_for_agent(reason) if budget.reason else f"This is over the budget {budget.id}."
        self._object(budget.id, budget.then, reason, budget.queue, budget, overspend=cost - free, told=told)
        if budget.then == "revise" and not (budget.shadow or budget.facts) and budget.cost.argument and free > 0:
            self._repair(budget.cost.argument, free)

    def _masked_for_agent(self, value: Any) -> Any:
        """A reason or a suggestion may quote a fact, but not what its action's `mask` hides."""
        action = self._ctx.policy.action
        kinds = {kind for fact in action(self._scope.action).facts for kind in action(fact.action).mask}
        return masked(value, kinds) if kinds else value

    def _remember(self, memory: model.Memory, expression: Expression | None) -> None:
        """With no expression, the value will come with the result."""
        try:
            if expression is None:
                self._recollection().expect(memory, self._scope)
            else:
                self._recollection().add(memory, expression.evaluate(self._scope), self._scope, self._step)
        except ExpressionError as error:
            self._object(f"memory.{memory.name}", "block", f"Nothing could be remembered in {memory.name}: {error}.")
        except MemoryFull as full:
            self._object("capacity", "block", f"There is no room to remember this: {full}.")

    def _recollection(self) -> Recollection:
        if self._memory is None:
            self._memory = Recollection(self._ctx, self._entry)
        return self._memory

    def _recall(self, name: str) -> list[Any]:
        return self._recollection().read(name, self._scope, self._step)

    def _repair(self, argument: str, value: Any) -> None:
        self.repairs.append((self._step, model.ArgumentProblem(argument, "", "replace", value)))

    def _fail(self, source: model.Rule | model.BudgetSpec, error: ExpressionError) -> None:
        self._object(
            source.id, "block", failure(source, error), source=source, told=failure(source) if source.facts else None
        )

    def _object(
        self,
        rule: str,
        verdict: model.Objection,
        reason: str,
        queue: str | None = None,
        source: model.Rule | model.BudgetSpec | None = None,
        overspend: Number | None = None,
        told: str | None = None,
    ) -> None:
        queue = queue if verdict == "escalate" else None
        finding = Finding(
            rule=rule, verdict=verdict, step=self._step, reason=reason, queue=queue, overspend=overspend, told=told
        )
        self.findings.add(finding, shadow=source is not None and source.shadow)
        if source is not None and len(self.findings.seen) < MAX_FINDINGS:
            self.findings.witness(source, self._step, self._scope)


def _no_memory(name: str) -> list[Any]:
    raise ExpressionError(f"memory.{name} cannot be read here")
