"""What the API returns of spend, rules, the policy and an agent. Fields may be added, never changed."""

import csv
import io
from datetime import date, datetime
from decimal import Decimal

from msgspec import Struct

from supervisor_stream.console.responses import HaltInForce, ShownBudget, StoppedRun
from supervisor_stream.protocol.records import Amount
from supervisor_stream.tools.audit.export import cell


class Coverage(Struct, kw_only=True):
    """A report's period, and whether audit has all of it."""

    since: datetime | None
    """Null for all time."""
    until: datetime
    audit_since: datetime | None
    """From when the console has every record. Null if there is none yet."""
    complete: bool
    warning: str | None
    """Why it is not."""


class SpendRow(Struct, kw_only=True, omit_defaults=True):
    """What it is not grouped by is left out. Budgets have their own units, so no row adds up two."""

    day: date | None = None
    tenant: str | None = None
    agent: str | None = None
    action: str | None = None
    budget: str
    charged: Amount
    in_doubt: Amount
    """The part of that which is for `unknown` steps, and may yet change."""
    complete: bool


class SpendReport(Coverage, kw_only=True):
    by: list[str]
    rows: list[SpendRow]
    total: int
    """How many rows there are."""
    totals: list[SpendRow]
    """One for each budget."""

    @property
    def columns(self) -> list[str]:
        return [*(name for name in self.by if name != "budget"), "budget"]

    def as_csv(self) -> bytes:
        """For spreadsheets: with a byte-order mark, quoted throughout, and with no cell that is taken for a formula."""
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_ALL)
        writer.writerow([*self.columns, "charged", "in_doubt", "complete"])
        for row in self.rows:
            amounts = [format(Decimal(amount), "f") for amount in (row.charged, row.in_doubt)]
            writer.writerow([*(cell(getattr(row, name)) for name in self.columns), *amounts, str(row.complete).lower()])
        return text.getvalue().encode("utf-8-sig")


class RankedRule(Struct, kw_only=True):
    """The last four say what became of those that it escalated. Any others still wait."""

    rule: str
    refused: int = 0
    escalated: int = 0
    approved_unchanged: int = 0
    approved_with_changes: int = 0
    turned_down: int = 0
    unanswered: int = 0

    @property
    def answered(self) -> int:
        return self.approved_unchanged + self.approved_with_changes + self.turned_down


class RuleRanking(Coverage, kw_only=True):
    rules: list[RankedRule]
    shadow: list[RankedRule]
    """What these would have refused or escalated."""


class PolicyInForce(Struct, kw_only=True):
    hash: str
    partitions: list[int]
    since: datetime | None
    """Null if audit does not reach back to it, or is still being read."""
    written_at: datetime | None
    """When its file was last written."""


class FileNotLoaded(Struct, kw_only=True):
    partitions: list[int]
    since: datetime
    errors: str | None
    """Null for someone who does not see everything, since they may quote anyone's settings."""


class ShownPolicy(PolicyInForce, kw_only=True):
    text: str
    whole: bool
    """False if other tenants' or agents' settings are left out of `text` and `difference`."""
    previous: str | None
    """The hash of the one before."""
    difference: list[str]
    """From that one, as the lines of a unified diff."""
    others: list[PolicyInForce]
    not_loaded: list[FileNotLoaded]


class SeenAgent(Struct, kw_only=True):
    tenant: str
    agent: str
    last_seen: datetime
    verdicts: dict[str, int]
    """Among the recent decisions."""


class AgentStatus(Struct, kw_only=True):
    """The first four are what blocks it now."""

    tenant: str
    agent: str
    halts: list[HaltInForce]
    stopped_runs: list[StoppedRun]
    full_budgets: list[ShownBudget]
    """Its own keys, and those that the tenant's agents share."""
    full_shared_budgets: list[str]
    """The names of the tenant's own, for someone who may not see their figures."""
    budgets: list[ShownBudget]
    """Its other keys."""
    escalations: int
    unknown_steps: int
