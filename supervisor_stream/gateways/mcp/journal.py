"""The calls whose ending the model has not been told.

MCP gives a call no identity: a client that timed out, or a model that grew impatient, simply sends another. So
until a call's definite ending has been handed over, the same tool with the same arguments is the same proposal.
Only calls that a model makes side by side are told apart: a *twin* is kept under `FINGERPRINT/ID`.
"""

import os
import sqlite3
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol import codec
from supervisor_stream.protocol.errors import SupervisorError

ID_PREFIX = "mcp-"
MAX_CALLS = 10_000
KEPT = timedelta(days=7)
"""From the call, its escalation's deadline, or the last answer that its effect is unknown, whichever is latest.

It is the default `undated_retention`. Once the processor has forgotten a call, nothing else could end its entry.
"""

_VERSION = 1
_SCHEMA = """create table if not exists calls (
    fingerprint text primary key, id text not null unique, run text not null, created_at text not null,
    until_s real not null)"""


class OpenCall(NamedTuple):
    id: str
    run: str
    created_at: str
    repeated: bool


def default_path(connection: Connection, tenant: str, agent: str) -> str:
    """One for each agent of each deployment, in the user's state directory."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    name = codec.fingerprint([sorted(connection.broker.split(",")), connection.prefix, tenant, agent])
    path = Path(state, "supervisor-stream", f"mcp-{name}.db")
    with suppress(OSError):  # opening the journal then says what is wrong
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
    return str(path)


class Journal:
    """A file, since clients restart a gateway as they please. Several gateways may share one."""

    def __init__(self, path: str) -> None:
        self._path = path
        with self._errors():
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
            self._db = sqlite3.connect(path, timeout=5)
            if self._db.execute("pragma user_version").fetchone()[0] not in (0, _VERSION):
                raise sqlite3.DatabaseError("another version of supervisor-stream wrote it")
            self._db.executescript(f"{_SCHEMA}; pragma user_version = {_VERSION}")

    def close(self) -> None:
        self._db.close()

    def enter(self, fingerprint: str, run: str, now: datetime, beside: Collection[OpenCall] = ()) -> OpenCall:
        """The oldest open call with this fingerprint, or else a new one. It is on disk before it is proposed.

        `beside` has what the identical calls that arrived with this one were taken as. Beside new calls, it is new.
        """
        with self._errors(), self._db:
            self._db.execute("delete from calls where until_s <= ?", [now.timestamp()])  # takes the write lock
            query = "select id, run, created_at from calls where fingerprint between ? and ? order by rowid"
            rows = self._db.execute(query, [fingerprint, f"{fingerprint}/~"])
            same = [OpenCall(id, its_run, created_at, repeated=True) for id, its_run, created_at in rows]
            free = [call for call in same if call.id not in {each.id for each in beside}]
            if free or (same and any(each.repeated for each in beside)):
                return (free or same)[0]
            if self._db.execute("select count(*) from calls").fetchone()[0] >= MAX_CALLS:
                raise SupervisorError(f"The gateway already has {MAX_CALLS:,} calls with no known ending.")
            entry = OpenCall(f"{ID_PREFIX}{uuid.uuid4().hex}", run, now.isoformat(), repeated=False)
            values = [
                f"{fingerprint}/{entry.id}" if same else fingerprint,
                entry.id,
                run,
                entry.created_at,
                (now + KEPT).timestamp(),
            ]
            self._db.execute("insert into calls values (?, ?, ?, ?, ?)", values)
            return entry

    def keep(self, id: str, open_at: datetime) -> None:
        """The call is still without a definite ending at that time."""
        self._change("update calls set until_s = max(until_s, ?) where id = ?", (open_at + KEPT).timestamp(), id)

    def ended(self, id: str) -> None:
        self._change("delete from calls where id = ?", id)

    def _change(self, statement: str, *values: object) -> None:
        with self._errors(), self._db:
            self._db.execute(statement, values)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise SupervisorError(
                f"The journal {self._path} cannot be used: {getattr(error, 'strerror', None) or error}.",
                fix="give --journal a file of its own, in a folder that you can write to",
            ) from None
