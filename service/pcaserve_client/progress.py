"""A transient progress bar on standard error."""

import sys
from collections.abc import Callable, Generator
from contextlib import contextmanager
from importlib.util import find_spec

UpdateProgress = Callable[[str, float | None], None]


@contextmanager
def open_progress_bar() -> Generator[UpdateProgress]:
    """Yield a function that takes a description and the completed fraction, which is None if unknown.

    The bar is rendered only in a terminal or a notebook, and only if `rich` is installed.
    """
    is_interactive = (sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules
    if not (is_interactive and find_spec("rich")):
        yield lambda description, fraction: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress_bar:
        task = progress_bar.add_task("", total=None, visible=False)

        def update_progress(description: str, fraction: float | None) -> None:
            progress_bar.tasks[0].total = None if fraction is None else 1  # `Progress.update` cannot unset a total
            progress_bar.update(task, description=description, completed=min(fraction or 0, 0.999), visible=True)

        yield update_progress
