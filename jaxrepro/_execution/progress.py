"""Progress bars. By default they are shown only in a terminal or a notebook."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

# `tqdm.auto` warns, and draws nothing, in a notebook without ipywidgets.
from tqdm import tqdm

DISPLAY_DELAY_SECONDS = 2.0


def create_progress_bar(progress: bool | None, **options: Any) -> tqdm:
    """A bar on standard error, if `progress` is true, or is None and the output is interactive."""
    if progress is None and "ipykernel" in sys.modules:
        progress = True
    return tqdm(disable=None if progress is None else not progress, leave=False, **options)


@contextlib.contextmanager
def show_progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Show the elapsed time, and the count out of `total` that the yielded function was given.

    A thread draws the bar, because compiled code cannot report until it returns.
    """
    is_finished, completed_count = threading.Event(), 0

    def report_count(count: int) -> None:
        nonlocal completed_count
        completed_count = count

    def draw_bar() -> None:
        if is_finished.wait(DISPLAY_DELAY_SECONDS):
            return
        options = {"total": total, "bar_format": None if total else "{desc}: {elapsed}"}
        with create_progress_bar(None, desc=description, miniters=0, **options) as bar:
            while not is_finished.wait(0.25):
                bar.update(completed_count - bar.n)

    thread = threading.Thread(target=draw_bar, daemon=True)
    thread.start()
    try:
        yield report_count
    finally:
        is_finished.set()
        thread.join()
