"""A progress bar on stderr."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread
from time import monotonic

lazy import rich.progress
lazy from rich.console import Console

from leakcheck.core.progress import Progress
from leakcheck.output.formatting import format_prose

# A shorter run shows no bar, and does not import rich.
DISPLAY_DELAY_SECONDS = 1.5
REFRESH_INTERVAL_SECONDS = 0.2


@contextmanager
def show_progress_bar() -> Iterator[Progress]:
    """Yield a `Progress`, which is displayed after `DISPLAY_DELAY_SECONDS` and erased on exit."""
    progress, finished = Progress(), Event()
    thread = Thread(target=_draw_until_finished, args=(progress, finished, monotonic()), daemon=True)
    thread.start()
    try:
        yield progress
    finally:
        finished.set()
        thread.join()


def _draw_until_finished(progress: Progress, finished: Event, start_time: float) -> None:
    if finished.wait(DISPLAY_DELAY_SECONDS):
        return
    display = rich.progress.Progress(
        rich.progress.BarColumn(24),
        rich.progress.TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
    )
    with suppress(OSError), display:  # After SIGHUP, the terminal may be closed.
        while not finished.is_set():
            completed, total, unit = progress.position
            count = f"{completed:,}/{total:,} {unit}, " if total else ""
            description = f"{count}{monotonic() - start_time:.0f} s: {format_prose(progress.status)}"
            # A task's total cannot be reset to None, which draws an indeterminate bar.
            task_id = display.add_task(description, total=total or None, completed=completed)
            finished.wait(REFRESH_INTERVAL_SECONDS)
            display.remove_task(task_id)
