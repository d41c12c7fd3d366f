"""Progress on standard error, on a terminal only."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_report: ContextVar[Callable[[str], None] | None] = ContextVar("report", default=None)


def announce(stage: str) -> None:
    """Name what is being done, if anyone is watching."""
    if report := _report.get():
        report(stage)


@contextmanager
def showing_progress(stage: str) -> Iterator[None]:
    if _report.get() or not (sys.stderr and sys.stderr.isatty()):
        announce(stage)
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        bar.console.show_cursor()  # an interrupt may end the process before it is restored
        task = bar.add_task(stage)
        token = _report.set(lambda text: bar.update(task, description=text))
        try:
            yield
        finally:
            _report.reset(token)
