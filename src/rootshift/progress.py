"""Progress bars, on stderr and only where a person is watching."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress


@contextmanager
def progress_bar(description: str | None, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that moves the bar on by a count. Without a description, none is drawn."""
    console = Console(stderr=True)
    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not (console.is_terminal or console.is_jupyter) or not (total and description),
    ) as progress:
        task = progress.add_task(description or "", total=total)
        yield lambda count: progress.advance(task, count)
