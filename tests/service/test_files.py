"""A watched file is handed over only when it is finished, with the time at which it was written."""

import asyncio
import os
import sys
import time
from pathlib import Path

import pytest

from supervisor_stream.kafka.clock import BrokerClock, steady_ms
from supervisor_stream.service import files, writers
from supervisor_stream.service.files import WatchedFile

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who has a file open")
DAY_MS = 86_400_000


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "POLL_S", 0.002)
    (path := tmp_path / "policy.yaml").write_text("before")
    os.utime(path, (1_000, 1_000))
    return path


def not_the_owner(monkeypatch, *, same_user):
    monkeypatch.setattr(writers, "_refuses_lease", lambda path: None)
    if not same_user:
        monkeypatch.setattr(writers, "_open_in_proc", lambda path: False)


class Reader:
    def __init__(self, path):
        self.path, self.file, self.found_open = path, WatchedFile(str(path)), asyncio.Event()

    async def next(self):
        text, self.written = await asyncio.wait_for(self.file.next(self.path.read_text, self.found_open.set), 30)
        return text

    async def waits_for(self, file):
        """Finishes the file once the reader has been held up by it, and returns what was then loaded."""
        loading = asyncio.create_task(self.next())
        await asyncio.wait_for(self.found_open.wait(), 30)
        await asyncio.sleep(0.05)
        file.write(" and the rest")
        file.close()
        return await loading


def broker_clock(ahead_ms=0):
    clock, sent_ms = BrokerClock(), steady_ms()
    clock.observe(time.time_ns() // 1_000_000 + ahead_ms, sent_ms)
    return clock


def half_written(path):
    file = path.open("w")
    print("half", end="", file=file, flush=True)
    return file


@pytest.mark.parametrize("owner", [True, False])
async def test_a_writer_that_came_before_the_start_is_waited_for(path, monkeypatch, owner):
    if not owner:
        not_the_owner(monkeypatch, same_user=True)
    file = half_written(path)
    assert await Reader(path).waits_for(file) == "half and the rest"


@pytest.mark.parametrize("how", ["in place", "as a new file", "renamed while open"])
async def test_another_users_writer_is_waited_for(path, monkeypatch, how):
    not_the_owner(monkeypatch, same_user=False)
    reader = Reader(path)
    assert await reader.next() == "before"
    monkeypatch.setattr(files, "QUIET_MS", DAY_MS)
    if how == "as a new file":
        path.unlink()
    file = half_written(path.with_suffix(".draft") if how == "renamed while open" else path)
    Path(file.name).replace(path)
    assert await reader.waits_for(file) == "half and the rest"


async def test_where_nothing_tells_of_a_writer_a_new_file_must_stand_still(path, monkeypatch):
    not_the_owner(monkeypatch, same_user=False)
    monkeypatch.setattr(files, "QUIET_MS", DAY_MS)
    with half_written(path) as file:
        loading = asyncio.create_task(Reader(path).next())
        await asyncio.sleep(0.2)
        file.write(" and the rest")
    monkeypatch.setattr(files, "QUIET_MS", 500)
    assert await loading == "half and the rest"


async def test_a_swap_of_symlinks_is_a_change_even_to_the_same_text(path, tmp_path):
    (tmp_path / "new").mkdir()
    (tmp_path / "new/policy.yaml").write_text("before")
    (tmp_path / "..data").symlink_to(".")
    (mounted := tmp_path / "mounted.yaml").symlink_to("..data/policy.yaml")
    reader = Reader(mounted)
    assert await reader.next() == "before"
    assert reader.written.at_ms(broker_clock()) == 1_000_000

    (tmp_path / "..next").symlink_to("new")
    (tmp_path / "..next").replace(tmp_path / "..data")
    assert await reader.next() == "before"
    assert reader.written.at_ms(broker_clock()) == pytest.approx(time.time() * 1000, abs=60_000)


@pytest.mark.parametrize("broker_ahead_ms", [30 * DAY_MS, -30 * DAY_MS])
async def test_an_edit_is_new_however_wrong_the_machines_clock_but_an_old_file_moved_in_is_not(path, broker_ahead_ms):
    reader, clock = Reader(path), broker_clock(broker_ahead_ms)
    await reader.next()
    path.rename(kept := path.with_suffix(".old"))
    path.write_text("edited")
    assert await reader.next() == "edited"
    assert reader.written.at_ms(clock) == pytest.approx(clock.now_ms(), abs=60_000)

    kept.replace(path)
    assert await reader.next() == "before"
    assert reader.written.at_ms(clock) == 1_000_000


async def test_a_pipe_is_read_once_and_counts_as_written_at_the_start():
    out, into = os.pipe()
    os.write(into, b"piped")
    os.close(into)
    reader, clock = Reader(Path(f"/dev/fd/{out}")), broker_clock()
    assert await reader.next() == "piped"
    assert reader.written.at_ms(clock) == pytest.approx(clock.now_ms(), abs=60_000)
    os.close(out)
