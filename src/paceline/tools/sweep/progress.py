"""A progress bar that is drawn only when it is told to be, so that it takes no time from a measurement."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

Show = Callable[[int, int, str], None]  # It is given how many are done, of how many, and what is next.


@contextmanager
def progress_bar(n_done: int = 0) -> Iterator[Show]:
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(
        *columns, console=Console(stderr=True), auto_refresh=False, transient=True, speed_estimate_period=1e9
    ) as bar:
        task = bar.add_task("", completed=n_done)
        yield lambda done, total, about: bar.update(
            task, completed=done, total=total, description=about, refresh=True
        )
