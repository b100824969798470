"""The facts of one step: those that are known, those that must be looked up, and those that cannot be."""

from typing import Any

from supervisor_stream.core import halts
from supervisor_stream.core.context import Context
from supervisor_stream.core.entries import ProposalEntry
from supervisor_stream.core.plans import Plan, plan_of, with_defaults
from supervisor_stream.policy.cel import to_json
from supervisor_stream.policy.model import Fact
from supervisor_stream.policy.scope import ExpressionError, Scope
from supervisor_stream.protocol.audit import LookUp
from supervisor_stream.protocol.codec import canonical
from supervisor_stream.protocol.records import Action, Finding
from supervisor_stream.protocol.text import shorten
from supervisor_stream.protocol.times import from_ms

_MAX_ARGUMENTS_BYTES = 64 * 1024
_FAILED = "The fact `{}` could not be looked up"

Wanted = tuple[LookUp, Action]
"""A look-up to grant, and its action with no masks."""


class Facts:
    """For one check."""

    def __init__(self, ctx: Context, entry: ProposalEntry) -> None:
        self._ctx, self._entry = ctx, entry
        self.wanted: list[Wanted] = []
        self.awaited = False
        """Whether any is wanted, or is already out."""

    def find(self, fact: Fact, step: int, scope: Scope, found: dict[str, Any]) -> Finding | None:
        """Put the fact in `found` if it is known. Returns a finding if it never will be."""
        try:
            plan = self._plan(fact, scope)
        except ExpressionError as error:
            return _failure(fact, step, str(error))
        asked = canonical(plan.shown[0])
        earlier = (each for each in self._entry.look_ups if (each.step, each.fact) == (step, fact.name))
        look_up = next((each for each in earlier if canonical(each.action) == asked), None)
        if look_up is None:
            self.wanted.append((self._new(fact, step, plan.shown[0]), plan.real[0]))
        if look_up is None or look_up.is_out:
            self.awaited = True
        elif look_up.failure is not None:
            return _failure(fact, step, look_up.failure)
        else:
            found[fact.name] = self._ctx.secrets.restore(look_up.result)
        return None

    def _plan(self, fact: Fact, scope: Scope) -> Plan:
        """Raises `ExpressionError`."""
        ctx, entry, spec = self._ctx, self._entry, self._ctx.policy.action(fact.action)
        if halts.covering(halts.in_force(ctx, entry.tenant), entry.tenant, entry.agent, entry.run, fact.action):
            raise ExpressionError(f"`{fact.action}` is halted")
        args = {name: to_json(value.evaluate(scope), scope.spend) for name, value in fact.args.items()}
        [action] = with_defaults(ctx.policy, [Action(name=fact.action, args=args)])
        if spec.check_args and (problems := spec.check_args(action.args)):
            raise ExpressionError(problems[0].reason.rstrip("."))
        if len(canonical(action.args)) > _MAX_ARGUMENTS_BYTES:
            raise ExpressionError(f"its arguments are over the limit of {_MAX_ARGUMENTS_BYTES:,} bytes")
        return plan_of(ctx, entry.tenant, [action])

    def _new(self, fact: Fact, step: int, shown: Action) -> LookUp:
        ctx, entry = self._ctx, self._entry
        return LookUp(
            step=step,
            fact=fact.name,
            action=shown,
            executor=ctx.policy.action(fact.action).executor,
            number=entry.looked_up + len(self.wanted),
            expires_at=from_ms(ctx.now_ms + fact.timeout_ms),
        )


def _failure(fact: Fact, step: int, cause: str) -> Finding:
    start = _FAILED.format(fact.name)
    reason = shorten(f"{start}: {cause.rstrip('.')}.", 1_000)
    return Finding(rule=f"fact.{fact.name}", verdict="block", step=step, reason=reason, told=f"{start}.")
