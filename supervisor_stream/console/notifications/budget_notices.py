"""A budget's key that has reached its `warn_at`, or refused a call: what people are told of it."""

from typing import Any, Literal, NamedTuple

from supervisor_stream.console.state import BudgetAlarm, StateView
from supervisor_stream.console.wording import amount, key_texts

_EVENTS: dict[str, Literal["budget.near", "budget.refused"]] = {"near": "budget.near", "refused": "budget.refused"}


class BudgetNotice(NamedTuple):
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


def budget_notices(state: StateView, now_ms: int) -> dict[Any, BudgetNotice]:
    """One for each key, event and window, for as long as the window lasts."""
    return {
        (key, alarm.until_ms, event): BudgetNotice(_EVENTS[event], alarm, *alarm.place)
        for key, alarms in state.budget_alarms.items()
        for event, alarm in alarms.items()
        if event in _EVENTS and alarm.until_ms > now_ms
    }
