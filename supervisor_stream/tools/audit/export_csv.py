"""The CSV export, for spreadsheets. It cannot be verified or read back."""

import csv
import io
from typing import Any, BinaryIO

from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.text import visible
from supervisor_stream.tools.audit.log import Stored, decode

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
)
# A spreadsheet runs a cell that starts with one of these, or with their full-width twins.
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def cell(value: Any) -> str:
    text = "" if value is None else visible(str(value), keep="\t\r\n")
    return f"'{text}" if text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(_FORMULA_STARTS) else text


class CsvWriter:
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
        fields["budgets"] = encode(record.budgets).decode() if record.budgets else None
        fields["remembered"] = encode(record.remembered).decode() if record.remembered else None
        fields["input"] = bytes(record.input).decode(errors="replace")
    return [fields.get(name) for name in COLUMNS]
