"""One proposal, as a reviewer needs to see it in a terminal. No argument is cut short."""

from collections.abc import Iterable, Iterator

from supervisor_stream.cli.people import screen
from supervisor_stream.cli.people.lists import key_texts
from supervisor_stream.console.shapes import Budget, Detail
from supervisor_stream.console.wording import amount
from supervisor_stream.protocol.text import shorten
from supervisor_stream.tools.audit.wording import when


def show(proposal: Detail, as_json: bool) -> None:
    if as_json:
        screen.say_json(proposal)
    else:
        screen.say(describe(proposal))


def describe(p: Detail) -> Iterator[str]:
    yield f"Proposal {p.id} is {p.state}" + (", and frozen by a halt" if p.halted else "")
    facts = {name: getattr(p, name) for name in ("tenant", "agent", "run", "branch", "intent")} | {
        "context": p.context and screen.value(p.context),
        "deadline": p.expires_at and f"{when(p.expires_at)} (in {screen.time_left(p.expires_at)})",
        "digest": p.digest,
        "page": p.url,
    }
    yield from (f"  {name:10}{fact}" for name, fact in facts.items() if fact)
    yield from _section("The plan" + ", changed by a reviewer" * p.edited, _plan(p))
    if p.digest:
        yield from _section("Why it was escalated", (f"{f.rule}: {f.reason}" for f in p.findings))
    else:
        yield from _section("Where it stands", filter(None, [p.reason]))
    yield from _section("Budgets", map(_budget, p.budgets))
    yield from _section("Approvals", _approvals(p))
    others = (other for other in p.run_so_far if other.id != p.id)
    calls = (f"{o.id}  {o.state}  {shorten('; '.join(map(screen.call, o.actions)), 100)}" for o in others)
    yield from _section("The run so far", calls)


def _section(title: str, lines: Iterable[str]) -> list[str]:
    indented = [f"  {line}" for line in lines]
    return ["", title, *indented] if indented else []


def _plan(p: Detail) -> Iterator[str]:
    for step, action in enumerate(p.actions):
        yield f"{step}. {action.name}"
        yield from (f"     {name} = {text}" for name, text in screen.arguments(action).items())


def _budget(b: Budget) -> str:
    room = "" if b.free is None or b.limit is None else f", {amount(b.free)} free of {amount(b.limit)}"
    name = " ".join([b.budget, *key_texts(b)])
    return f"{name}: this costs {amount(b.cost)}; {amount(b.spent)} spent, {amount(b.held)} held{room}"


def _approvals(p: Detail) -> Iterator[str]:
    for q in p.quorums:
        yield f"{q.queue}: {len(q.approved_by)} of {q.approvals}, from {', '.join(q.reviewers) or 'any reviewer'}"
    yield from (f"{vote.by} approved" + (f": {vote.comment}" if vote.comment else "") for vote in p.reviews)
