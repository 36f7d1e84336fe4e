"""Parallel execution through `concurrent.futures.Executor`, with a thread pool as the default."""

import os
import signal
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, Generic, TypeVar

from threadpoolctl import ThreadpoolController

from multimorb.base import progress
from multimorb.base.cpu_limits import get_cpu_limit
from multimorb.base.validation import check_range

T = TypeVar("T")
S = TypeVar("S")
R = TypeVar("R")

_MAX_THREADS = 4096
_MAX_PIPELINE_THREADS = 3  # One thread decompresses no faster than this many can parse.


def get_thread_count(threads: int | None) -> int:
    """Return `threads` after validation, or the CPU limit of this process if `threads` is None."""
    if threads is None:
        return get_cpu_limit()
    check_range("threads", threads, 1, _MAX_THREADS, integer=True)
    return threads


@contextmanager
def open_executor(
    threads: int | None = None, executor: Executor | None = None
) -> Iterator[Executor]:
    """Yield `executor`, or a pool of `get_thread_count(threads)` threads if `executor` is None.

    BLAS is limited to one thread inside the `with` block, so that floating-point sums do not
    depend on the number of CPUs.
    """
    if hasattr(signal, "siginterrupt"):  # Importing polars stops SIGINT from interrupting a wait.
        signal.siginterrupt(signal.SIGINT, True)
    pool = ThreadPoolExecutor(get_thread_count(threads))  # Starts no thread until it has a task.
    should_wait = True
    try:
        with _get_threadpool_controller().limit(limits=1, user_api="blas"):
            yield executor or pool
    except KeyboardInterrupt:
        should_wait = False  # A running task can take minutes.
        raise
    finally:
        pool.shutdown(should_wait, cancel_futures=True)


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()  # Cached because scanning the loaded libraries is slow.


class SerialExecutor(Executor):
    """An executor that runs tasks in the calling thread, for use inside another executor's task."""

    _is_shut_down = False

    def submit(self, fn: Callable[..., R], /, *args: Any, **kwargs: Any) -> Future[R]:
        """Call `fn(*args, **kwargs)`, and return a finished future of its result or exception."""
        self._check_running()
        future: Future[R] = Future()
        try:
            future.set_result(fn(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future

    def map(self, fn: Callable[..., R], *iterables: Iterable[Any], **_: Any) -> Iterator[R]:
        """Apply `fn` lazily to the items of `iterables`."""
        self._check_running()
        return map(fn, *iterables)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Accept no more tasks."""
        self._is_shut_down = True

    def _check_running(self) -> None:
        if self._is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")


def map_with_progress(
    executor: Executor, function: Callable[[T], R], tasks: Sequence[T], description: str
) -> list[R]:
    """Return `function(task)` for each of `tasks`, in order, and report the progress."""
    results = []
    with progress.track_task(description, len(tasks)) as advance:
        for result in executor.map(function, tasks):
            results.append(result)
            advance()
    return results


def map_pipelined(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield `function(item)` for each of `items`, in order, with a bounded number in memory.

    This overlaps the decompression and the parsing of one file. The number of threads is at most
    `_MAX_PIPELINE_THREADS`, and at most the size of polars' thread pool.
    """
    import polars as pl

    n_threads = min(pl.thread_pool_size(), _MAX_PIPELINE_THREADS)
    if "POLARS_MAX_THREADS" not in os.environ:  # The command line sets this from `threads`.
        n_threads = min(n_threads, get_cpu_limit())
    if n_threads == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(n_threads) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > n_threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class StateCollection(ABC, Generic[S]):
    """Large mutable states, such as MCMC chains, that advance in parallel in synchronised steps."""

    @abstractmethod
    def apply_step(self, function: Callable[[S], R]) -> list[R]:
        """Return `function(state)` for each state. `function` may modify the state in place."""


class StatefulExecutor(ABC):
    """An executor whose workers retain states between steps, so that only results are sent."""

    @abstractmethod
    def create_states(self, initialise: Callable[[T], S], tasks: Sequence[T]) -> StateCollection[S]:
        """Create the state `initialise(task)` on a worker for each of `tasks`."""


def create_states(
    executor: Executor, initialise: Callable[[T], S], tasks: Sequence[T]
) -> StateCollection[S]:
    """Create the state `initialise(task)` for each of `tasks`, with steps run by `executor`."""
    if isinstance(executor, StatefulExecutor):
        return executor.create_states(initialise, tasks)
    return _LocalStates(executor, [initialise(task) for task in tasks])


class _LocalStates(StateCollection[S]):
    """States that this process stores, and passes to the executor at every step."""

    def __init__(self, executor: Executor, states: Sequence[S]) -> None:
        self._executor = executor
        self._states = states

    def apply_step(self, function: Callable[[S], R]) -> list[R]:
        outputs = self._executor.map(partial(_run_step, function), self._states)
        results, self._states = zip(*outputs, strict=True)
        return list(results)


def _run_step(function: Callable[[S], R], state: S) -> tuple[R, S]:
    """Return `state` with the result, because a worker in another process modifies only a copy."""
    return function(state), state
