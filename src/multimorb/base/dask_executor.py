"""An executor that runs tasks on a Dask cluster, with the same results as a thread pool."""

import pickle
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from multimorb.base.dask_connection import SchedulerConnection
from multimorb.base.errors import InputError
from multimorb.base.parallel import StateCollection, StatefulExecutor
from multimorb.base.payloads import (
    Payload,
    ResultPayload,
    check_file_sizes,
    check_inputs_visible,
    check_outputs_visible,
)

T = TypeVar("T")
S = TypeVar("S")
R = TypeVar("R")

#: `map` submits tasks ahead of its consumer, up to this count or this size in bytes.
_MAX_PENDING_TASKS = 2_000
_MAX_PENDING_BYTES = 2**30
#: `submit` has at most this many tasks on the cluster. Later ones are queued, and can be cancelled.
_MAX_SUBMITTED_TASKS = 512
#: The size that a state reports to Dask, which then schedules each step on the worker that has it.
_STATE_BYTES = 2**28


class DaskExecutor(Executor, StatefulExecutor):
    """An executor on a Dask cluster. The scheduler can recompute the tasks of a lost worker."""

    def __init__(self, connection: SchedulerConnection) -> None:
        self.connection = connection
        self._waiting_threads = ThreadPoolExecutor(_MAX_SUBMITTED_TASKS)
        self._is_shut_down = False

    def submit(self, fn: Callable[..., R], /, *args: Any, **kwargs: Any) -> Future[R]:
        """Schedule `fn(*args, **kwargs)` on a worker."""
        return self._waiting_threads.submit(self._run_call, partial(fn, *args, **kwargs))

    def map(
        self,
        fn: Callable[..., R],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        **_: Any,
    ) -> Iterator[R]:
        """Apply `fn`, which is sent once, to each item. Items are read as results are consumed."""
        if self._is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")
        deadline = None if timeout is None else time.monotonic() + timeout
        return self._iter_results(fn, zip(*iterables, strict=False), deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Accept no more tasks. The cluster keeps running."""
        self._is_shut_down = True
        self._waiting_threads.shutdown(wait, cancel_futures=cancel_futures)

    def create_states(self, initialise: Callable[[T], S], tasks: Sequence[T]) -> StateCollection[S]:
        """Create the state `initialise(task)` on a worker for each of `tasks`."""
        return _RemoteStates(self, initialise, tasks)

    def share_function(self, function: Callable[..., Any]) -> Any:
        """Send `function` to the cluster once, and return Dask's future of its `Payload`."""
        return self.connection.submit_task(Payload, *Payload.from_value(function).fields)

    def fetch_result(self, task: Any, deadline: float | None = None) -> Any:
        """Return the value of Dask's future `task`, which evaluates to a `Payload`."""
        timeout = None if deadline is None else deadline - time.monotonic()
        payload = self.connection.get_result(task, timeout)
        check_outputs_visible(payload)
        return payload.load_value()

    def _run_call(self, call: Callable[[], R]) -> R:
        return next(self._iter_results(call, [()], None))

    def _iter_results(
        self, function: Callable[..., R], calls: Iterable[tuple[Any, ...]], deadline: float | None
    ) -> Iterator[R]:
        shared_function = self.share_function(function)
        pending: deque[tuple[Any, int]] = deque()
        pending_bytes = 0
        for arguments in map(Payload.from_value, calls):
            task = self.connection.submit_task(_run_task, shared_function, arguments)
            pending.append((task, len(arguments.pickled)))
            pending_bytes += len(arguments.pickled)
            while len(pending) > _MAX_PENDING_TASKS or pending_bytes > _MAX_PENDING_BYTES:
                task, size = pending.popleft()
                pending_bytes -= size
                yield self.fetch_result(task, deadline)
        while pending:
            yield self.fetch_result(pending.popleft()[0], deadline)


def _run_task(function: Payload, arguments: Payload) -> Payload:
    return ResultPayload.from_value(_apply_function(function, arguments))


def _apply_function(function: Payload, arguments: Payload) -> Any:
    """Run a task on a worker. A path that the task does not open need not be visible."""
    payloads = (function, arguments)
    for payload in payloads:
        check_file_sizes(payload)
    try:
        result = function.cached_function(*arguments.load_value())
    except Exception as error:
        check_inputs_visible(payloads, error)
        raise
    if isinstance(result, InputError):  # Returned for `skip_bad`, which must not skip a valid file.
        check_inputs_visible(payloads, result)
    return result


class _WorkerState:
    """A state on a worker, and the result of its last step."""

    def __init__(self, state: Any, step: Payload) -> None:
        self.state = state
        self.result = ResultPayload.from_value(step.load_value()(state))

    def __sizeof__(self) -> int:
        return _STATE_BYTES

    def __getstate__(self) -> bytes:
        return pickle.dumps(vars(self))  # Dask's serialisation would make the arrays read-only.

    def __setstate__(self, pickled: bytes) -> None:
        vars(self).update(pickle.loads(pickled))


def _run_first_step(initialise: Payload, arguments: Payload, step: Payload) -> _WorkerState:
    return _WorkerState(_apply_function(initialise, arguments), step)


def _run_next_step(previous: _WorkerState, step: Payload) -> _WorkerState:
    return _WorkerState(previous.state, step)


def _get_step_result(state: _WorkerState) -> Payload:
    return state.result


class _RemoteStates(StateCollection[S]):
    """States on Dask workers. Each step depends on the last, so Dask can replay a lost state."""

    def __init__(
        self, executor: DaskExecutor, initialise: Callable[[T], S], tasks: Sequence[T]
    ) -> None:
        self.executor = executor
        shared_initialise = executor.share_function(initialise)
        self.next_calls: list[tuple[Any, ...]] = [
            (_run_first_step, shared_initialise, Payload.from_value((task,))) for task in tasks
        ]

    def apply_step(self, function: Callable[[S], R]) -> list[R]:
        submit_task = self.executor.connection.submit_task
        step = Payload.from_value(function)
        states = [submit_task(*call, step) for call in self.next_calls]
        self.next_calls = [(_run_next_step, state) for state in states]
        results = [submit_task(_get_step_result, state) for state in states]
        return [self.executor.fetch_result(result) for result in results]
