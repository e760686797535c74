"""Isolated worker processes. In a shared pool, one worker's death fails every running task."""

from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

from gbmviewer.core.workers import open_process_pool

T = TypeVar("T")


class IsolatedProcessExecutor(Executor):
    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._last_futures: dict[Executor, Future[Any]] = {}

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        for pool in [pool for pool, future in self._last_futures.items() if future.done()]:
            with suppress(BrokenExecutor):
                self._last_futures[pool] = pool.submit(fn, *args, **kwargs)
                return self._last_futures[pool]
            del self._last_futures[pool]
            pool.shutdown()
        pool = self._stack.enter_context(open_process_pool(1))
        self._last_futures[pool] = pool.submit(fn, *args, **kwargs)
        return self._last_futures[pool]


@contextmanager
def open_isolated_executor() -> Iterator[Executor]:
    """Yield an executor that reuses an idle worker or starts one. The caller limits concurrency."""
    with ExitStack() as stack:
        yield IsolatedProcessExecutor(stack)
