"""Progress reporting. Analyses report tasks, and only the command line installs a display."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

#: Called after each completed step of a task.
AdvanceCallback = Callable[[], None]
#: Takes a task's description and its number of steps, and displays the task inside a `with` block.
ProgressDisplay = Callable[[str, int | None], AbstractContextManager[AdvanceCallback]]

_current_display: ContextVar[ProgressDisplay | None] = ContextVar("display", default=None)


def track_task(
    description: str, total: int | None = None
) -> AbstractContextManager[AdvanceCallback]:
    """Return a context manager for a task of `total` steps, which yields its `AdvanceCallback`."""
    display = _current_display.get()
    return display(description, total) if display else nullcontext(lambda: None)


@contextmanager
def use_display(display: ProgressDisplay) -> Iterator[None]:
    """Send the tasks that start inside the `with` block to `display`."""
    token = _current_display.set(display)
    try:
        yield
    finally:
        _current_display.reset(token)
