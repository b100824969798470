"""Objections, and the one verdict that they add up to."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from supervisor_stream.core.masks import Secrets
from supervisor_stream.policy.cel import Expression, type_name
from supervisor_stream.policy.model import BudgetSpec, Rule
from supervisor_stream.policy.scope import ExpressionError, Scope
from supervisor_stream.protocol.audit import AuditRecord, Seen
from supervisor_stream.protocol.limits import MAX_REASON_LENGTH
from supervisor_stream.protocol.records import Finding, Verdict
from supervisor_stream.protocol.text import shorten

MAX_FINDINGS = 100
_SEEN_OF_TASK = 200
_STRICTNESS: dict[Verdict, int] = {"approve": 0, "escalate": 1, "revise": 2, "block": 3}
_ENFORCED_IN_SHADOW_MODE = frozenset({"halt", "action.risk"})
_TOO_MANY = Finding(rule="capacity", verdict="block", reason=f"The plan raises more than {MAX_FINDINGS} objections.")


def fires(source: Rule | BudgetSpec, scope: Scope) -> bool:
    """Raises `ExpressionError`."""
    if source.when is not None and (value := source.when.evaluate(scope)) is not True:
        if value is False:
            return False
        raise ExpressionError(f"`when` is {type_name(value)}, not true or false")
    if source.unless is not None and (value := source.unless.evaluate(scope)) is not False:
        if value is True:
            return False
        raise ExpressionError(f"`unless` is {type_name(value)}, not true or false")
    return True


def failure(source: Rule | BudgetSpec, error: ExpressionError | None = None) -> str:
    kind = "rule" if isinstance(source, Rule) else "budget"
    return shorten(f"The {kind} {source.id} could not be checked{f': {error}' if error else ''}.", 1_000)


def as_told(finding: Finding) -> Finding:
    """Without what would show the agent a fact."""
    return replace(finding, reason=finding.told, told=None, overspend=None, targets=[]) if finding.told else finding


def verdict_of(findings: Iterable[Finding]) -> Verdict:
    strictest: Verdict = "approve"
    for finding in findings:
        if _STRICTNESS[finding.verdict] > _STRICTNESS[strictest]:
            strictest = finding.verdict
    return strictest


def reason_of(findings: list[Finding]) -> str:
    """The reasons of the strictest findings."""
    if len(findings) == 1 and findings[0].rule == "review.rejected":  # it may hold a whole changed plan
        return findings[0].reason
    verdict = verdict_of(findings)
    reasons = dict.fromkeys(finding.reason for finding in findings if finding.verdict == verdict)
    return shorten(" ".join(reasons), MAX_REASON_LENGTH)


def overrules(shown: Iterable[Finding], finding: Finding) -> bool:
    """Whether a person who accepted `shown` has accepted this too."""
    alike = [
        earlier
        for earlier in shown
        if (earlier.rule, earlier.step, earlier.queue) == (finding.rule, finding.step, finding.queue)
        and (finding.overspend or 0) <= (earlier.overspend or 0)
    ]
    named = {target for earlier in alike for target in earlier.targets}
    return finding.verdict == "escalate" and bool(alike) and named.issuperset(finding.targets)


def unseen(findings: list[Finding], shown: list[Finding]) -> list[Finding]:
    return [finding for finding in findings if not overrules(shown, finding)]


class Findings:
    __slots__ = ("_shadow_mode", "enforced", "seen", "shadow")

    def __init__(self, shadow_mode: bool) -> None:
        self._shadow_mode = shadow_mode
        self.enforced: list[Finding] = []
        self.shadow: list[Finding] = []
        self.seen: list[Seen] = []

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.enforced) if self.enforced else "approve"

    @property
    def refuses(self) -> bool:
        """Whether this counts toward `max_refusals`. In shadow mode, what would have been a refusal does."""
        findings = self.enforced + self.shadow if self._shadow_mode else self.enforced
        return bool(findings) and verdict_of(findings) != "escalate"

    def add(self, finding: Finding, *, shadow: bool = False) -> None:
        shadow = shadow or (self._shadow_mode and finding.rule not in _ENFORCED_IN_SHADOW_MODE)
        findings = self.shadow if shadow else self.enforced
        if len(findings) < MAX_FINDINGS:
            findings.append(finding)
        elif len(findings) == MAX_FINDINGS:
            findings.append(_TOO_MANY)  # nobody can overrule what was left out

    def witness(self, source: Rule | BudgetSpec, step: int, scope: Scope) -> None:
        """Note the values behind a finding."""
        expressions: list[Expression | None] = [source.when, source.unless]
        if isinstance(source, BudgetSpec):
            expressions += [source.cost, source.limit]
        values = {}
        for expression in expressions:
            if expression is not None:
                values.update(expression.seen(scope))
        # So that a reader can tell which reasons may quote the task.
        if scope.task and source.reason and any(("task",) in part.paths for part in source.reason.expressions):
            values.setdefault("task", shorten(scope.task, _SEEN_OF_TASK))
        self.seen.append(Seen(rule=source.id, step=step, values=values))

    def mask(self, secrets: Secrets) -> None:
        texts: list[Any] = [[f.reason, f.told, f.argument, f.targets] for f in (*self.enforced, *self.shadow)]
        masked, values = secrets.mask(given := [texts, [seen.values for seen in self.seen]])
        if masked is given[0]:
            return
        findings = [
            replace(finding, reason=reason, told=told, argument=argument, targets=targets)
            for finding, (reason, told, argument, targets) in zip((*self.enforced, *self.shadow), masked, strict=True)
        ]
        self.enforced, self.shadow = findings[: len(self.enforced)], findings[len(self.enforced) :]
        self.seen = [replace(seen, values=shown) for seen, shown in zip(self.seen, values, strict=True)]

    def audit(self, record: AuditRecord) -> None:
        record.findings, record.seen = self.enforced, self.seen
        if self.shadow:
            record.shadow, record.would_be = self.shadow, verdict_of(self.enforced + self.shadow)
