"""Progress reporting and cancellation of long tasks."""

from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

Item = TypeVar("Item")
Progress = Callable[[float, str], None]
"""Called with the fraction done (0-1) and a message. It raises `Cancelled` to stop the task."""


def ignore_progress(fraction: float, message: str) -> None:
    """Report nothing and never cancel."""


def scale_progress(progress: Progress, start: float, stop: float) -> Progress:
    """Map a step's own 0-1 onto `start`-`stop` of the whole task."""
    return lambda fraction, message: progress(start + fraction * (stop - start), message)


def split_progress(items: Collection[Item], progress: Progress) -> Iterator[tuple[Item, Progress]]:
    """Yield each of `items` with a callback for its equal fraction of `progress`."""
    for index, item in enumerate(items):
        yield item, scale_progress(progress, index / len(items), (index + 1) / len(items))
