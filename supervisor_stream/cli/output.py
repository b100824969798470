"""Where a command's output goes: lines, JSON, a file that is written whole or not at all, and a progress bar."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import orjson

from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.text import visible, visible_json


def print_lines(lines: Iterable[str]) -> None:
    sys.stdout.write("".join(visible(line) + "\n" for line in lines))
    sys.stdout.flush()


def print_json(value: Any, file: TextIO | None = None) -> None:
    """What `--json` prints. Records and decimals within `value` are left to msgspec, which keeps numbers exact."""
    options = orjson.OPT_NON_STR_KEYS | orjson.OPT_UTC_Z
    text = orjson.dumps(value, default=lambda record: orjson.Fragment(encode(record)), option=options)
    stream = (file or sys.stdout).buffer
    stream.write(visible_json(text) + b"\n")
    stream.flush()


@contextmanager
def ending_with_the_reader() -> Iterator[None]:
    """Exit quietly once a reader such as `head` has had enough."""
    try:
        yield
    except BrokenPipeError:
        # Python would otherwise try to flush again as it exits, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(0)


@contextmanager
def writing(path: Path | None) -> Iterator[BinaryIO]:
    """Standard output for None. If the block fails, an earlier file at `path` stays as it was."""
    try:
        if path is None or str(path) == "-":
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        elif path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
            with path.open("wb") as file:
                yield file
        else:
            with _replacing(path.resolve()) as replacement:
                yield replacement
    except BrokenPipeError:
        raise
    except OSError as error:
        raise SupervisorError(f"Cannot write {path or 'to standard output'}: {error.strerror}.") from None


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def progress_bar(doing: str, *, wanted: bool = True) -> Iterator[Callable[[float, int], None] | None]:
    """The bar goes to standard error, if that is a terminal, and leaves no trace."""
    if not (wanted and sys.stderr.isatty()):
        yield None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (*bars.Progress.get_default_columns(), bars.TextColumn("{task.fields[records]:,} records"))
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(doing, total=1, records=0)
        yield lambda share, records: bar.update(task, completed=share, records=records)
