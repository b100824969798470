"""What `review` and the operator's commands print. Everything goes through `visible`, and nothing is read as markup."""

import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NoReturn, TypeVar

import typer

from supervisor_stream.cli.output import print_json
from supervisor_stream.console.client import ApiClient
from supervisor_stream.console.responses import (
    Adjustment,
    Detail,
    EscalationGroup,
    HaltInForce,
    Page,
    Selected,
    ShownAction,
    ShownBudget,
    ShownFact,
    ShownStanding,
    StoppedRun,
    Summary,
    VoteAnswer,
)
from supervisor_stream.console.sending import Answer
from supervisor_stream.console.terminal import DirectHalts, command_id
from supervisor_stream.console.wording import amount, duration, exact_duration, key_texts, literal, masks_in_words
from supervisor_stream.protocol.records import EVERY_TENANT
from supervisor_stream.protocol.text import shorten, visible
from supervisor_stream.tools.audit.wording import table, when

_EXIT_CODES = {"applied": 0, "refused": 1, "undetermined": 3}
_OPENINGS = {"applied": "", "refused": "Refused: ", "undetermined": "Not known to be done: "}
T = TypeVar("T")

_CELL_LENGTH = 70
_MAX_HALTS = 1_000


def say(lines: Iterable[str], *, aside: bool = False) -> None:
    """An aside goes to standard error, so that what a program reads stays clean."""
    for line in lines:
        print(visible(masks_in_words(line)), file=sys.stderr if aside else sys.stdout)


def _say_table(heads: Sequence[str], rows: Iterable[Sequence[str]], *, left: int | None = None) -> None:
    cells = [[visible(masks_in_words(cell)) for cell in row] for row in (heads, *rows)]
    say(line.removeprefix("  ") for line in table(cells, left=len(heads) if left is None else left))


def send(way: ApiClient | DirectHalts, fields: dict[str, Any], chosen_id: str | None, as_json: bool) -> NoReturn:
    """Send a command, print what came of it, and exit."""
    command = fields | {"id": command_id(chosen_id)}
    finish(way.command(command), shlex.join(["--command-id", command["id"]]), as_json)


def finish(answer: Answer, retry: str, as_json: bool) -> NoReturn:
    """Print what came of a command, and exit accordingly. `retry` is the options that make it the same command."""
    if as_json:
        print_json(answer)
    else:
        say([_in_words(answer), *filter(None, [answer.still_waiting])])
        _say_live_grants(answer)
    if answer.unmatched:
        say(["warning: check the spelling. Each option takes one name or glob, not a list."], aside=True)
    if answer.result == "undetermined":
        say([f"To find out, run it again with {retry}. It cannot be applied twice."], aside=True)
    raise typer.Exit(_EXIT_CODES[answer.result])


def finish_several(answers: list[VoteAnswer], retry: str, as_json: bool) -> NoReturn:
    """Exit as the worst of them would."""
    if as_json:
        print_json({"answers": answers})
    else:
        say([f"{a.proposal}: {a.still_waiting or _in_words(a)}" for a in answers] or ["No escalation needs you."])
    if any(answer.result == "undetermined" for answer in answers):
        say([f"To find out, run it again with {retry}. None can be applied twice."], aside=True)
    raise typer.Exit(max((_EXIT_CODES[answer.result] for answer in answers), default=0))


def _in_words(answer: Answer) -> str:
    return _OPENINGS[answer.result] + answer.reason + (" (It was sent before.)" if answer.repeated else "")


def _say_live_grants(answer: Answer) -> None:
    if (live := answer.live_grants) and live.grants:
        rows = [(g.tenant, g.id, str(g.step), g.action, when(g.expires_at)) for g in live.grants]
        _say_table(("TENANT", "PROPOSAL", "STEP", "ACTION", "EXPIRES"), rows)
        say([f"... and {live.count - len(rows):,} more."] if live.count > len(rows) else [])


def _arguments(action: ShownAction) -> dict[str, str]:
    return {name: literal(given) for name, given in action.args.items()} | dict.fromkeys(action.hidden, "(sensitive)")


def _call(action: ShownAction) -> str:
    return masks_in_words(f"{action.name}({', '.join(f'{k}={text}' for k, text in _arguments(action).items())})")


def _time_left(until: datetime | None) -> str:
    return duration(int((until - datetime.now(UTC)).total_seconds() * 1000)) if until else ""


def escalations(console: ApiClient, filters: Mapping[str, Any], limit: int, as_json: bool) -> None:
    def row(p: Summary) -> list[str]:
        queues = ", ".join(f"{q.queue} {len(q.approved_by)}/{q.approvals}" for q in p.quorums)
        plan = shorten("; ".join(map(_call, p.actions)), _CELL_LENGTH)
        return [p.id, p.tenant, p.agent or "", _time_left(p.expires_at), queues + " (halted)" * p.halted, plan]

    page = console.listing("/escalations", Summary, filters, limit)
    if as_json:
        return print_json({"escalations": page.items, "total": page.total})
    return _say_page(page, "ID TENANT AGENT LEFT APPROVALS PLAN", row, "No escalation is waiting.")


def groups(console: ApiClient, filters: Mapping[str, Any], limit: int, as_json: bool) -> None:
    def row(g: EscalationGroup) -> list[str]:
        alike = [g.tenant, g.agent, ", ".join(g.actions or ()), ", ".join(g.rules or ())]
        costs = ", ".join(f"{budget} {amount(cost)}" for budget, cost in g.costs.items())
        figures = [f"{count:,}" for count in (g.count, g.needs_me, g.high_risk)]
        return [
            *(shorten(text or "-", _CELL_LENGTH) for text in alike),
            *figures,
            _time_left(g.first.expires_at),
            costs,
        ]

    page = console.listing("/escalation-groups", EscalationGroup, filters, limit)
    if as_json:
        return print_json({"groups": page.items, "total": page.total})
    heads = "TENANT AGENT ACTION RULE WAITING FOR-YOU HIGH-RISK LEFT COST"
    return _say_page(page, heads, row, "No escalation is waiting.", left=4)


def standing_approvals(console: ApiClient, filters: Mapping[str, Any], limit: int, as_json: bool) -> None:
    def row(s: ShownStanding) -> list[str]:
        leeway = [f"{name} up to {amount(most)}" for name, most in s.lower.items()] + [f"any {name}" for name in s.vary]
        names = [s.proposal, s.tenant, s.agent, s.run, s.action, s.by]
        return [*names, f"{s.used}/{s.calls}", _time_left(s.until), ", ".join(leeway) or "nothing"]

    page = console.listing("/standing-approvals", ShownStanding, filters, limit)
    if as_json:
        return print_json({"standing_approvals": page.items, "total": page.total})
    heads = "GIVEN-ON TENANT AGENT RUN ACTION BY USED LEFT MAY-DIFFER"
    return _say_page(page, heads, row, "No standing approval is in force.")


def unknown_steps(console: ApiClient, filters: Mapping[str, Any], limit: int, as_json: bool) -> None:
    def row(p: Summary) -> list[str]:
        action = shorten(_call(p.actions[p.step or 0]), _CELL_LENGTH) if p.actions else ""
        return [p.id, p.tenant, str(p.step), p.executor or "", p.idempotency_key or "", action]

    page = console.listing("/unknown-steps", Summary, filters, limit)
    if as_json:
        return print_json({"unknown_steps": page.items, "total": page.total})
    return _say_page(page, "ID TENANT STEP EXECUTOR IDEMPOTENCY-KEY ACTION", row, "No step is unknown.")


def budgets(console: ApiClient, filters: Mapping[str, Any], limit: int, as_json: bool) -> None:
    def row(b: ShownBudget) -> list[str]:
        figures = ["-" if figure is None else amount(figure) for figure in (b.spent, b.held, b.free, b.limit)]
        adjusted = ", ".join(map(adjustment, b.adjustments))
        return [b.tenant, b.budget, " ".join(key_texts(b.key)), b.window or "", *figures, adjusted]

    page = console.budgets(filters, limit)
    if as_json:
        return print_json({"budgets": page.items, "total": page.total, "declared": page.declared})
    heads = "TENANT BUDGET KEY WINDOW SPENT HELD FREE LIMIT ADJUSTED"
    _say_page(page, heads, row, "No budget has been drawn on.", left=4)
    unused = [f"{one.budget} (per {', '.join(one.per) or 'tenant'})" for one in page.declared if not one.keys]
    return say([f"Nothing is spent or held in: {'; '.join(unused)}."] if unused else [])


def adjustment(one: Adjustment) -> str:
    return f"{'+' * (one.amount > 0)}{amount(one.amount)} for {_time_left(one.until)}" + f" ({one.id})" * bool(one.id)


def halts(console: ApiClient, tenant: str | None, as_json: bool) -> None:
    tenant = None if tenant == EVERY_TENANT else tenant

    def halt_row(h: HaltInForce) -> list[str]:
        comment = "(on only some partitions: send it again) " * h.partial + (h.comment or "")
        return [h.tenant, h.agent or "-", h.run or "-", h.action or "-", h.by, when(h.since), comment]

    in_force = console.listing("/halts", HaltInForce, {"tenant": tenant}, _MAX_HALTS)
    stopped = console.listing("/stopped-runs", StoppedRun, {"tenant": tenant}, _MAX_HALTS)
    if as_json:
        totals = {"halts_total": in_force.total, "stopped_runs_total": stopped.total}
        return print_json({"halts": in_force.items, "stopped_runs": stopped.items, **totals})
    _say_page(in_force, "TENANT AGENT RUN ACTION BY SINCE COMMENT", halt_row, "No halt is in force.")
    say([""])
    return _say_page(stopped, "TENANT STOPPED-RUN WHY", lambda r: [r.tenant, r.run, r.reason], "No run is stopped.")


def _say_page(
    page: Page[T], heads: str, row: Callable[[T], Sequence[str]], empty: str, left: int | None = None
) -> None:
    if page.items:
        _say_table(heads.split(), map(row, page.items), left=left)
    else:
        say([empty])
    if page.total > len(page.items):
        say([f"These are the first {len(page.items):,} of {page.total:,}."], aside=True)


def confirm_approval(shown: Detail, changes: list[str]) -> None:
    say(describe(shown), aside=True)
    say(["", "Your changes", *(f"  {line}" for line in changes), ""] if changes else [""], aside=True)
    confirm("Approve with these changes?" if changes else "Approve?")


def confirm(question: str) -> None:
    if not typer.confirm(question, err=True):
        say(["Nothing was sent."], aside=True)
        raise typer.Exit(1)


def describe_several(found: Selected) -> Iterator[str]:
    """Every call in full, and what they cost together."""
    for p in found.items:
        yield f"{p.id}, by {p.agent} for {p.tenant}" + ": high risk, so never approved in bulk" * p.high_risk
        yield from (f"  {line}" for line in (*_request(p), *_plan(p), *(f"{f.rule}: {f.reason}" for f in p.findings)))
        yield ""
    yield from (f"{m.proposal} is left out. {m.reason}" for m in found.missing)
    yield f"{len(found.items):,} selected" + f", the first of {found.total:,}" * (found.total > len(found.items))
    yield from (f"  {_budget(b)}" for b in found.budgets)


def describe(p: Detail) -> Iterator[str]:
    """One proposal, as a reviewer needs to see it. No argument is cut short."""
    yield f"Proposal {p.id} is {p.state}" + (", and frozen by a halt" if p.halted else "")
    facts = {name: getattr(p, name) for name in ("tenant", "agent", "run", "branch", "intent")} | {
        "context": p.context and literal(p.context),
        "deadline": p.expires_at and f"{when(p.expires_at)} (in {_time_left(p.expires_at)})",
        "digest": p.digest,
        "page": p.url,
    }
    yield from (f"  {name:10}{fact}" for name, fact in facts.items() if fact)
    yield from _section("What the person asked for", _request(p))
    yield from _section("The plan" + ", changed by a reviewer" * p.edited, _plan(p))
    if p.digest:
        yield from _section("Why it was escalated", (f"{f.rule}: {f.reason}" for f in p.findings))
    else:
        yield from _section("Where it stands", filter(None, [p.reason]))
    yield from _section("Where its targets came from", _origins(p))
    yield from _section("Facts", map(_fact, p.facts))
    yield from _section("Budgets", map(_budget, p.budgets))
    yield from _section("Approvals", _approvals(p))
    others = (other for other in p.run_so_far if other.id != p.id)
    calls = (f"{o.id}  {o.state}  {shorten('; '.join(map(_call, o.actions)), 100)}" for o in others)
    yield from _section("The run so far", calls)


def _section(title: str, lines: Iterable[str]) -> list[str]:
    indented = [f"  {line}" for line in lines]
    return ["", title, *indented] if indented else []


def _request(p: Summary) -> list[str]:
    """Quoted, so that no line of it can pass for one of ours."""
    return [f"> {line}" for line in p.task.split("\n")] if p.task else []


def _origins(p: Detail) -> Iterator[str]:
    for target in p.targets:
        if origin := target.origin:
            yield f"{literal(target.value)} {'first ' * p.whole_run_searched}appeared in {origin.text}"
            yield from [f"  {literal(origin.excerpt)}"] * bool(origin.excerpt)
        else:
            yield f"{literal(target.value)} was not found earlier in the run"
    if p.targets and not p.whole_run_searched:
        yield "Part of the run may not have been searched. `supervisor-stream explain` searches all that audit has."


def _fact(f: ShownFact) -> str:
    return f"{f.name}, from {_call(f.action)}" + (f" failed: {f.failure}" if f.failure else f" = {literal(f.result)}")


def _plan(p: Summary) -> Iterator[str]:
    for step, action in enumerate(p.actions):
        yield f"{step}. {action.name}"
        yield from (f"     {name} = {text}" for name, text in _arguments(action).items())


def _budget(b: ShownBudget) -> str:
    room = "" if b.free is None or b.limit is None else f", {amount(b.free)} free of {amount(b.limit)}"
    name = " ".join([b.budget, *key_texts(b.key)])
    return f"{name}: this costs {amount(b.cost)}; {amount(b.spent)} spent, {amount(b.held)} held{room}"


def _approvals(p: Detail) -> Iterator[str]:
    for q in p.quorums:
        later = f", and in {_time_left(q.hands_over_at)} also {', '.join(q.hands_over_to)}" * bool(q.hands_over_to)
        people = ", ".join(q.reviewers) or "any reviewer"
        yield f"{q.queue}: {len(q.approved_by)} of {q.approvals}, from {people}{later}"
    if offer := p.standing_offer:
        yield f"With --standing, yours can cover calls like it for up to {exact_duration(offer.longest_ms)}."
    yield from (f"{vote.by} approved" + (f": {vote.comment}" if vote.comment else "") for vote in p.reviews)
