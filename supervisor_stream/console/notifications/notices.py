"""What people are to be told at a given time. It follows from the state and the policy, so every replica agrees."""

import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from supervisor_stream.console.state import BudgetAlarm, StateView
from supervisor_stream.console.wording import amount, key_texts
from supervisor_stream.core.entries import ProposalEntry
from supervisor_stream.core.quorums import shortfall
from supervisor_stream.policy.model import Queue

Kind = Literal["escalation.opened", "escalation.reminder", "escalation.handed_over", "step.unknown"]
_BUDGET_EVENTS: dict[str, Literal["budget.near", "budget.refused"]] = {
    "near": "budget.near",
    "refused": "budget.refused",
}

Subject = tuple[bytes, int, str | int, Kind, int | None]
"""One use of a proposal's id, its escalation's digest or its unknown step, and a notice's kind and time.

Each is told of once.
"""


class Notice(NamedTuple):
    kind: Kind
    entry: ProposalEntry
    partition: int
    offset: int
    """Of the entry's latest changelog record."""
    queues: tuple[str, ...] = ()
    reviewers: tuple[str, ...] = ()
    """Who is asked, as the policy names them."""
    due_ms: int | None = None
    """Set if it is the passing of time that calls for it, and not that record."""


class BudgetNotice(NamedTuple):
    """A budget's key has reached its `warn_at`, or refused a call."""

    kind: Literal["budget.near", "budget.refused"]
    alarm: BudgetAlarm
    partition: int
    offset: int
    """Of the first changelog record that has the warning. Later ones, which only spend, are no news."""
    due_ms: None = None

    @property
    def facts(self) -> dict[str, Any]:
        return {name: getattr(self.alarm, name) for name in ("tenant", "budget", "key", "used", "limit")}

    @property
    def headline(self) -> str:
        """It holds nothing that an agent wrote."""
        what = "is nearly used up" if self.kind == "budget.near" else "had no room for a call"
        return f"The budget {self.alarm.budget} {what}"

    @property
    def line(self) -> str:
        alarm = self.alarm
        whose = f"{', '.join(key_texts(alarm.key))} in {alarm.tenant}" if alarm.key else alarm.tenant
        return f"{amount(alarm.used)} of {amount(alarm.limit)} is spent or held, for {whose}"


AnyNotice = Notice | BudgetNotice


def notices_at(state: StateView, now_ms: int) -> tuple[dict[Subject, AnyNotice], float]:
    """With the time at which there will be another. Of an escalation's reminders, only the latest is due."""
    found: dict[Subject, Notice] = {}
    next_ms = math.inf
    for key, entry in state.unknown.items():
        notice = Notice("step.unknown", entry, *state.written_at[key])
        found[key, entry.received_ms, entry.step, notice.kind, None] = notice
    for key, entry in state.escalations.items():
        assert entry.escalation is not None
        first, quorums = state.quorums(entry, entry.escalation.issued_ms), state.quorums(entry, now_ms)
        queues, reviewers = tuple(q.queue for q in first), tuple(who for q in first for who in q.reviewers)
        opened = Notice("escalation.opened", entry, *state.written_at[key], queues, reviewers)
        found[key, entry.received_ms, entry.escalation.digest, opened.kind, None] = opened
        policy = state.policy(entry.tenant)
        lacking = shortfall(quorums, entry.escalation.votes) if entry.escalation.votes else queues
        for quorum in quorums:
            if policy is None or quorum.queue not in policy.queues or quorum.queue not in lacking:
                continue
            for kind, due_ms, asked in _times(policy.queues[quorum.queue], entry, now_ms):
                if due_ms > now_ms:
                    next_ms = min(next_ms, due_ms)
                elif entry.escalation.issued_ms < due_ms < (entry.due_ms or 0):
                    subject = key, entry.received_ms, entry.escalation.digest, kind, due_ms
                    same = found.get(subject, Notice(kind, entry, opened.partition, opened.offset, due_ms=due_ms))
                    people = (*same.reviewers, *(asked or quorum.reviewers))
                    found[subject] = same._replace(queues=(*same.queues, quorum.queue), reviewers=people)
    return {**found, **_of_budgets(state, now_ms)}, next_ms


def _of_budgets(state: StateView, now_ms: int) -> dict[Any, BudgetNotice]:
    """One for each key, event and window, for as long as the window lasts."""
    return {
        (key, alarm.until_ms, event): BudgetNotice(_BUDGET_EVENTS[event], alarm, *alarm.place)
        for key, alarms in state.budget_alarms.items()
        for event, alarm in alarms.items()
        if event in _BUDGET_EVENTS and alarm.until_ms > now_ms
    }


def _times(queue: Queue, entry: ProposalEntry, now_ms: int) -> Iterator[tuple[Kind, int, tuple[str, ...]]]:
    """Each with whom it is for, if not all of the queue's reviewers."""
    if queue.hand_over is not None:
        yield "escalation.handed_over", entry.received_ms + queue.hand_over.after_ms, queue.hand_over.to
    if queue.remind_ms:
        latest_ms = entry.received_ms + max(now_ms - entry.received_ms, 0) // queue.remind_ms * queue.remind_ms
        yield "escalation.reminder", latest_ms, ()
        yield "escalation.reminder", latest_ms + queue.remind_ms, ()
