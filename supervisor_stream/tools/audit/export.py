"""`audit export`: the log, or the part of it that belongs to some tenants or times, as JSON Lines or CSV."""

import csv
import io
from contextlib import aclosing
from datetime import UTC, datetime
from typing import Any, BinaryIO

from msgspec.structs import replace

from supervisor_stream.protocol.audit import AuditRecord
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.text import visible
from supervisor_stream.protocol.topics import home_partition
from supervisor_stream.tools.audit.export_file import EXPORT_FORMAT, AuditExportHeader, JsonLinesWriter
from supervisor_stream.tools.audit.log import Log, LogSelection, Progress, Stored, decode
from supervisor_stream.tools.audit.redaction import is_shared_with, redacted
from supervisor_stream.tools.audit.wording import counted, selection_text

_PLAIN = ("kind", "result", "tenant", "id", "agent", "run", "action", "step", "verdict", "would_be", "state", "reason")
COLUMNS = (
    "at",
    "partition",
    "offset",
    "seq",
    *_PLAIN,
    "rules",
    "command",
    "key",
    "policy",
    "trace_id",
    "budgets",
    "input",
    "remembered",
    "input_lacks",
    "targets",
    "look_ups",
    "standing",
    "approved_by",
    "warnings",
)
# A spreadsheet runs a cell that starts with one of these, or with their full-width twins.
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


class _Picker:
    """One partition's selected records. With `context`, also those that a backtest of them needs."""

    def __init__(self, selection: LogSelection, *, context: bool) -> None:
        self._selection, self._context = selection, context
        self._seen = self._passed = 0
        self._policy_before: tuple[Stored, AuditRecord, int] | None = None
        self.own = self.shared = 0

    def pick(self, records: list[Stored]) -> list[Stored]:
        selection, picked = self._selection, []
        for stored in records:
            self._seen += 1
            if (record := decode(stored.value)) is None:
                continue
            if not selection.covers(record.at):
                if self._context and record.kind == "policy" and selection.since and record.at < selection.since:
                    self._policy_before = stored, record, self._seen
            elif self._is_wanted(record):
                if self._policy_before is not None:
                    picked.append(self._take(*self._policy_before))
                    self._policy_before = None
                picked.append(self._take(stored, record, self._seen))
        return picked

    def _is_wanted(self, record: AuditRecord) -> bool:
        tenants = self._selection.tenants
        return not tenants or record.tenant in tenants or (self._context and is_shared_with(record, tenants))

    def _take(self, stored: Stored, record: AuditRecord, place: int) -> Stored:
        tenants = self._selection.tenants
        stored.omitted, self._passed = place - self._passed - 1, place
        if self._selection.covers(record.at) and (not tenants or record.tenant in tenants):
            self.own += 1
        else:
            self.shared += 1
        if tenants and (changed := redacted(record, tenants)) is not None:
            return Stored(stored.partition, stored.offset, encode(changed), omitted=stored.omitted, redacted=True)
        return stored


async def export(
    log: Log, file: BinaryIO, selection: LogSelection, *, as_csv: bool = False, progress: Progress | None = None
) -> list[str]:
    """Returns what to tell the user about it."""
    extent = await log.extent()
    header = AuditExportHeader(
        prefix=extent.prefix,
        partitions=extent.partitions,
        expired=extent.expired,
        selection=selection,
        format="supervisor-stream-audit",
        version=EXPORT_FORMAT,
        exported_at=datetime.now(UTC),
    )
    everywhere = range(extent.partitions)
    homes = {home_partition(tenant, extent.partitions) for tenant in selection.tenants} or set(everywhere)
    pickers = [_Picker(selection, context=partition in homes and not as_csv) for partition in everywhere]
    writer, count = CsvWriter(file) if as_csv else JsonLinesWriter(file, header), 0
    async with aclosing(log.read(progress=progress)) as lists:
        async for records in lists:
            picked = pickers[records[0].partition].pick(records) if selection else records
            writer.write(picked)
            count += len(picked)
    writer.close()
    shared = sum(picker.shared for picker in pickers)
    return _summary(header, count - shared, shared, as_csv)


def _summary(header: AuditExportHeader, own: int, shared: int, as_csv: bool) -> list[str]:
    first = f"Exported {counted(own, 'record')}"
    first += f" ({selection_text(header.selection)})" if header.selection else ""
    lines = [first + (f", and {shared:,} more that a backtest of them needs." if shared else ".")]
    if header.expired:
        lines.append(f"The beginning of {counted(len(header.expired), 'partition')} had expired.")
    if as_csv:
        lines.append("CSV cannot be verified or backtested. For that, export JSON Lines.")
    elif header.selection:
        lines.append(
            "The export is filtered. `audit verify` can vouch only for each unbroken run of records up to a "
            "signature, and cannot tell whether a record that belongs in it was left out."
        )
    return lines


def cell(value: Any) -> str:
    text = "" if value is None else visible(str(value), keep="\t\r\n")
    return f"'{text}" if text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(_FORMULA_STARTS) else text


class CsvWriter:
    """For spreadsheets. What it writes cannot be verified or read back."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        # Without a byte-order mark, Excel does not read a file as UTF-8.
        file.write(b"\xef\xbb\xbf")
        self._write_rows([list(COLUMNS)])

    def write(self, records: list[Stored]) -> None:
        self._write_rows([[cell(value) for value in _row(stored)] for stored in records])

    def close(self) -> None:
        """CSV has no trailer."""

    def _write_rows(self, rows: list[list[str]]) -> None:
        text = io.StringIO()
        # Unquoted, `a;=1` would be two cells where the semicolon is the separator.
        csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
        self._file.write(text.getvalue().encode())


def _row(stored: Stored) -> list[Any]:
    fields: dict[str, Any] = {"partition": stored.partition, "offset": stored.offset}
    if (record := decode(stored.value)) is None:
        fields["reason"] = "This is not an audit record. Run `audit verify`."
    else:
        fields |= {name: getattr(record, name) for name in ("seq", *_PLAIN, "command", "key", "policy")}
        fields["at"] = record.at.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        fields["rules"] = " ".join(dict.fromkeys(finding.rule for finding in record.findings))
        fields["trace_id"] = (record.traceparent or record.parent or "")[3:35]
        lists: dict[str, list[Any]] = {
            "budgets": record.budgets,
            "remembered": [replace(effect, secrets=None) for effect in record.remembered],
            "targets": [target for finding in record.findings for target in finding.targets],
            "look_ups": record.look_ups,
            "warnings": record.warnings,
        }
        fields |= {name: encode(items).decode() for name, items in lists.items() if items}
        lacks = {"secrets": record.masked, "result": record.cut, "task": record.task_left_out}
        fields["input_lacks"] = " ".join(name for name, lacked in lacks.items() if lacked)
        fields["standing"], fields["approved_by"] = record.id if record.stands else record.standing, record.approved_by
        fields["input"] = bytes(record.input).decode(errors="replace")
    return [fields.get(name) for name in COLUMNS]
