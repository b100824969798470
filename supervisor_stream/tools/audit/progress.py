"""A progress bar, for people only."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from supervisor_stream.tools.audit.log import Progress


@contextmanager
def on_terminal(doing: str, *, wanted: bool = True) -> Iterator[Progress | None]:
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
