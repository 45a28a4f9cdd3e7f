"""The progress bar of commands that run many simulations."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from wrongpath.experiments import runner


@contextmanager
def progress_bar(label: str = "simulating") -> Iterator[runner.Progress]:
    """Redrawn only when it moves, since a refreshing thread must not be forked into workers."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
    bar = Progress(
        *columns,
        console=console,
        auto_refresh=False,
        transient=True,
        disable=not console.is_terminal,
    )
    task = bar.add_task(label)

    def advance(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        bar.start()
        bar.refresh()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
