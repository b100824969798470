"""The lists that people ask for in a terminal."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from supervisor_stream.cli.people import screen
from supervisor_stream.cli.people.api import Client
from supervisor_stream.console.shapes import Budget, HaltInForce, Page, StoppedRun, Summary
from supervisor_stream.console.wording import amount
from supervisor_stream.protocol.text import shorten
from supervisor_stream.tools.audit.wording import when

T = TypeVar("T")

_CELL_LENGTH = 70
_MAX_HALTS = 1_000


def escalations(console: Client, filters: Mapping[str, Any], limit: int, as_json: bool) -> None:
    def row(p: Summary) -> list[str]:
        queues = ", ".join(f"{q.queue} {len(q.approved_by)}/{q.approvals}" for q in p.quorums)
        plan = shorten("; ".join(map(screen.call, p.actions)), _CELL_LENGTH)
        return [p.id, p.tenant, p.agent or "", screen.time_left(p.expires_at), queues + " (halted)" * p.halted, plan]

    page = console.listing("/escalations", Summary, filters, limit)
    if as_json:
        return screen.say_json({"escalations": page.items, "total": page.total})
    return _show(page, "ID TENANT AGENT LEFT APPROVALS PLAN", row, "No escalation is waiting.")


def unknown_steps(console: Client, filters: Mapping[str, Any], limit: int, as_json: bool) -> None:
    def row(p: Summary) -> list[str]:
        action = shorten(screen.call(p.actions[p.step or 0]), _CELL_LENGTH) if p.actions else ""
        return [p.id, p.tenant, str(p.step), p.executor or "", p.idempotency_key or "", action]

    page = console.listing("/unknown-steps", Summary, filters, limit)
    if as_json:
        return screen.say_json({"unknown_steps": page.items, "total": page.total})
    return _show(page, "ID TENANT STEP EXECUTOR IDEMPOTENCY-KEY ACTION", row, "No step is unknown.")


def budgets(console: Client, filters: Mapping[str, Any], limit: int, as_json: bool) -> None:
    def row(b: Budget) -> list[str]:
        figures = ["-" if figure is None else amount(figure) for figure in (b.spent, b.held, b.free, b.limit)]
        adjusted = ", ".join(
            f"{'+' * (a.amount > 0)}{amount(a.amount)} for {screen.time_left(a.until)}" for a in b.adjustments
        )
        return [b.tenant, b.budget, " ".join(key_texts(b)), b.window or "", *figures, adjusted]

    page = console.listing("/budgets", Budget, filters, limit)
    if as_json:
        return screen.say_json({"budgets": page.items, "total": page.total})
    heads = "TENANT BUDGET KEY WINDOW SPENT HELD FREE LIMIT ADJUSTED"
    return _show(page, heads, row, "No budget has been drawn on.", left=4)


def halts(console: Client, tenant: str | None, as_json: bool) -> None:
    def halt_row(h: HaltInForce) -> list[str]:
        comment = "(on only some partitions: send it again) " * h.partial + (h.comment or "")
        return [h.tenant, h.agent or "-", h.run or "-", h.action or "-", h.by, when(h.since), comment]

    in_force = console.listing("/halts", HaltInForce, {"tenant": tenant}, _MAX_HALTS)
    stopped = console.listing("/stopped-runs", StoppedRun, {"tenant": tenant}, _MAX_HALTS)
    if as_json:
        totals = {"halts_total": in_force.total, "stopped_runs_total": stopped.total}
        return screen.say_json({"halts": in_force.items, "stopped_runs": stopped.items, **totals})
    _show(in_force, "TENANT AGENT RUN ACTION BY SINCE COMMENT", halt_row, "No halt is in force.")
    screen.say([""])
    return _show(stopped, "TENANT STOPPED-RUN WHY", lambda r: [r.tenant, r.run, r.reason], "No run is stopped.")


def key_texts(budget: Budget) -> list[str]:
    """A key's values, as `adjust --key` takes them."""
    return [part if isinstance(part, str) else screen.value(part) for part in budget.key]


def _show(page: Page[T], heads: str, row: Callable[[T], Sequence[str]], empty: str, left: int | None = None) -> None:
    if page.items:
        screen.say_table(heads.split(), map(row, page.items), left=left)
    else:
        screen.say([empty])
    if page.total > len(page.items):
        screen.say([f"These are the first {len(page.items):,} of {page.total:,}."], aside=True)
