"""What a backtest finds and had to assume, as data and as text."""

import textwrap
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from typing import Literal

from msgspec import Struct

from supervisor_stream.core.budgets import EXACT
from supervisor_stream.protocol.records import Amount, Time, Verdict
from supervisor_stream.protocol.text import shorten
from supervisor_stream.tools.audit.log import LogSelection
from supervisor_stream.tools.audit.wording import counted, selection_text, table, value_text, when

Stage = Literal["proposal", "review", "later step"]
Lack = Literal["fact", "task", "secret", "result"]
_LACKS: dict[Lack, str] = {
    "fact": "the policy asks a look-up that has no recorded answer",
    "task": "the policy reads a task that was not kept, since the recorded policy had no use for it",
    "secret": "rules saw a secret, in the input, a fact or a memory, that audit has only a mask for",
    "result": "a step's result was lost, or could not be handled",
}
_WIDTH = 110
_STAGES = {"proposal": "", "review": " at its review", "later step": " at a later step"}


class Example(Struct, kw_only=True):
    at: Time
    tenant: str | None
    id: str | None
    agent: str | None
    action: str | None
    reason: str
    """That of the stricter of the two verdicts, or else the recorded one."""


class Change(Struct, kw_only=True):
    """The proposals whose verdict changes in one way. Each is counted once, where it first differs."""

    was: Verdict
    now: Verdict
    rules: list[str]
    """Those that now object, or no longer do."""
    stage: Stage
    count: int = 0
    examples: list[Example] = []


class Unjudged(Struct, kw_only=True):
    """The proposals for which audit lacks one kind of thing. From there on, each goes as it was recorded."""

    lacking: Lack
    count: int = 0
    examples: list[Example] = []


class Spend(Struct, kw_only=True):
    """Over all the keys of a budget: what was charged in the period, and what is held at its end."""

    budget: str
    charged_was: Amount
    charged_now: Amount
    held_was: Amount
    held_now: Amount


class Count(Struct, kw_only=True):
    name: str
    was: int
    now: int


class Assumption(Struct):
    kind: Literal[
        "same_inputs",
        "never_ran",
        "never_seen",
        "same_answers",
        "sensitive",
        "recorded_results",
        "starts_midway",
        "not_reproduced",
        "unknown_policy",
        "gap",
        "note",
        "reload_refused",
    ]
    count: int
    message: str


class Backtest(Struct, kw_only=True):
    source: str
    selection: LogSelection
    policy: str
    replaces: str | None
    """The hash of the recorded policy whose place it takes. None if it takes the place of all."""
    records: int
    proposals: int
    """Those that were judged again by the policy, and compared."""
    earlier_proposals: int
    """Those under earlier policies, which only filled budgets and memories."""
    first_at: Time | None
    last_at: Time | None
    changed: int
    changes: list[Change]
    unjudged: list[Unjudged]
    spend: list[Spend]
    queues: list[Count]
    """Escalations put before each queue."""
    shadow: list[Count]
    """Findings that are not enforced, by rule."""
    assumptions: list[Assumption]

    @property
    def may_change(self) -> bool:
        """The recorded policy lacks no task or fact, so one that does may well judge otherwise."""
        return self.changed > 0 or any(each.lacking in ("fact", "task") for each in self.unjudged)


def assumptions(counts: Counter[str], notes: list[str], reload_refusal: str | None) -> list[Assumption]:
    """Only those that were needed, with those that most limit the result first."""

    def of(kind: str, noun: str) -> str:
        return counted(counts[kind], noun)

    every = [
        Assumption(
            "reload_refused",
            int(reload_refusal is not None),
            f"A running processor would refuse this policy. {reload_refusal}",
        ),
        Assumption(
            "gap",
            counts["gap"],
            f"Records are missing, unreadable or out of order in {of('gap', 'place')}. Run `audit verify`.",
        ),
        Assumption(
            "note",
            counts["note"],
            f"The state was changed from outside, which cannot be run again: {' '.join(notes)}",
        ),
        Assumption(
            "starts_midway",
            counts["starts_midway"],
            f"The history starts mid-window in {of('starts_midway', 'partition')}. {of('opened', 'budget key')} began "
            "from the recorded spend and holds. Earlier runs, memories, halts and adjustments are not known, and "
            "earlier proposals keep their recorded endings.",
        ),
        Assumption(
            "unknown_policy",
            counts["unknown_policy"],
            f"The policy that {of('unknown_policy', 'partition')} began under has expired, so this one stood in for "
            "it, and a change there may come from the missing history.",
        ),
        Assumption(
            "not_reproduced",
            counts["not_reproduced"],
            f"For {of('not_reproduced', 'verdict')}, the recorded policy also answers otherwise without the missing "
            "history. That is not counted as a change.",
        ),
        Assumption(
            "never_ran",
            counts["never_ran"],
            f"{of('never_ran', 'step')} would be granted where the history has no outcome. Each is taken to succeed "
            "at once, at its full cost and with no result to remember, and its plan goes on.",
        ),
        Assumption(
            "never_seen",
            counts["never_seen"],
            f"{of('never_seen', 'escalation')} would wait for a review that nobody gave. Each is taken to time out, "
            "and to spend nothing.",
        ),
        Assumption(
            "same_answers",
            counts["same_answers"],
            f"People answer as they did ({of('same_answers', 'review')}), even if shown other objections.",
        ),
        Assumption(
            "sensitive",
            counts["sensitive"],
            f"Sensitive arguments ({of('sensitive', 'proposal')}) are only hashes here, and are taken to fit their "
            "schema if they did.",
        ),
        Assumption(
            "recorded_results",
            counts["recorded_results"],
            f"Where a result is masked or cut ({of('recorded_results', 'outcome')}), `settle` and `remember_result` "
            "give what they gave then.",
        ),
        Assumption(
            "same_inputs",
            counts["proposals"],
            "Agents propose the same, whatever they are told: none retries, revises or gives up because of a change.",
        ),
    ]
    return [assumption for assumption in every if assumption.count]


def describe(found: Backtest, policy_name: str) -> Iterator[str]:
    yield from _scope(found, policy_name)
    yield ""
    unjudged = sum(each.count for each in found.unjudged)
    judged = counted(found.proposals, "proposal") + (f", of which {unjudged:,} could not be judged" if unjudged else "")
    yield (
        f"Verdicts that change: {found.changed:,}, of {judged}."
        if found.changed
        else f"No verdict changes, of {judged}."
    )
    for change in found.changes:
        yield from _change_lines(change)
    for each in found.unjudged:
        yield from ("", f"  {each.count:,} x not judged, because {_LACKS[each.lacking]}.")
        yield "    The recorded verdicts, charges and remembered values are used."
        yield from _example_lines(each.examples)
    if found.spend:
        rows = [("Budget", "charged: was", "now", "change", "still held: was", "now")]
        for line in found.spend:
            held = _amount(line.held_was), _amount(line.held_now)
            rows.append((line.budget, *_compared(line.charged_was, line.charged_now), *held))
        yield from ("", *table(rows))
    yield from _counts("Queue", "escalations: was", found.queues)
    yield from _counts("Shadow rule", "objections: was", found.shadow)
    yield from ("", "Assumed:")
    for assumption in found.assumptions:
        yield from textwrap.wrap(assumption.message, _WIDTH, initial_indent="  - ", subsequent_indent="    ")


def _scope(found: Backtest, policy_name: str) -> Iterator[str]:
    chosen = f" ({selection_text(found.selection)})" if found.selection else ""
    yield f"Backtest of {policy_name} over {counted(found.records, 'record')} of {found.source}{chosen}."
    if found.first_at and found.last_at:
        yield f"It judged the proposals from {when(found.first_at)} to {when(found.last_at)},"
    if found.replaces is None:
        yield "in place of every recorded policy."
    else:
        same = ", which is this very policy" if found.replaces == found.policy else ""
        yield f"in place of the latest recorded policy, {found.replaces[:19]}{same}."
    if found.earlier_proposals:
        earlier = counted(found.earlier_proposals, "earlier proposal")
        yield f"Not compared: {earlier} under other policies. --whole-history tries it on those too."


def _change_lines(change: Change) -> Iterator[str]:
    cause = ", ".join(change.rules) or "a quorum or a timeout"
    yield ""
    yield f"  {change.count:,} x {change.was} -> {change.now}{_STAGES[change.stage]}, because of {cause}"
    yield from _example_lines(change.examples)


def _example_lines(examples: list[Example]) -> Iterator[str]:
    for example in examples:
        names = "  ".join(filter(None, (f"{example.tenant}/{example.id}", example.agent, example.action)))
        yield f"      {when(example.at)}  {names}: {shorten(example.reason, 200)}"


def _counts(title: str, unit: str, counts: list[Count]) -> Iterator[str]:
    if counts:
        yield ""
        yield from table([(title, unit, "now", "change"), *((c.name, *_compared(c.was, c.now)) for c in counts)])


def _compared(was: Amount, now: Amount) -> tuple[str, str, str]:
    return _amount(was), _amount(now), ("+" if now > was else "") + _amount(EXACT.subtract(now, was))


def _amount(amount: Amount) -> str:
    return f"{Decimal(value_text(amount)):,f}"
