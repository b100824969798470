"""A backtest, for a terminal."""

import textwrap
from collections.abc import Iterator
from decimal import Decimal

from supervisor_stream.core.budgets import EXACT
from supervisor_stream.protocol.records import Amount
from supervisor_stream.protocol.text import shorten
from supervisor_stream.tools.audit.backtest_report import Backtest, Change, Count
from supervisor_stream.tools.audit.wording import counted, selection_text, table, value_text, when

_WIDTH = 110
_STAGES = {"proposal": "", "review": " at its review", "later step": " at a later step"}


def describe(found: Backtest, policy_name: str) -> Iterator[str]:
    yield from _scope(found, policy_name)
    yield ""
    if found.changed:
        yield f"Verdicts that change: {found.changed:,}, of {counted(found.proposals, 'proposal')}."
    else:
        yield f"No verdict changes, of {counted(found.proposals, 'proposal')}."
    for change in found.changes:
        yield from _change(change)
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


def _change(change: Change) -> Iterator[str]:
    cause = ", ".join(change.rules) or "a quorum or a timeout"
    yield ""
    yield f"  {change.count:,} x {change.was} -> {change.now}{_STAGES[change.stage]}, because of {cause}"
    for example in change.examples:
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
