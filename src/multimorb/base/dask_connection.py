"""A connection to a Dask scheduler, with a heartbeat that ends every wait if it is lost."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from typing import Any

import dask
import distributed

from multimorb.base.errors import ClusterError

#: In seconds.
_CONNECT_TIMEOUT = 10
_CLOSE_TIMEOUT = 3
_HEARTBEAT_INTERVAL = 0.5
_POLL_INTERVAL = 0.1
#: Consecutive requests that must time out, so that a pause of this process is not a lost scheduler.
_HEARTBEAT_ATTEMPTS = 3
#: These log tracebacks for a lost connection, which is reported as one ClusterError instead.
_DASK_LOGGERS = ("distributed.client", "distributed.batched")


class _DaskClient(distributed.Client):  # type: ignore[misc]
    """A client with a handshake timeout. Dask waits forever for a peer that never responds."""

    def __init__(self, address: Any) -> None:
        try:
            super().__init__(address, timeout=_CONNECT_TIMEOUT, set_as_default=False)
        except BaseException:
            self.disconnect()
            raise

    def __del__(self) -> None:
        """Do nothing. Dask would retry a failed close, which blocks the interpreter's exit."""

    def disconnect(self) -> None:
        with suppress(Exception):
            self.close(timeout=_CLOSE_TIMEOUT)

    async def _start(self, *arguments: Any, **options: Any) -> Any:
        async with asyncio.timeout(2 * _CONNECT_TIMEOUT):
            return await super()._start(*arguments, **options)


class SchedulerConnection:
    """Wraps a Dask client, and raises ClusterError once the scheduler exits or stops responding."""

    def __init__(self, address: Any) -> None:
        self._response_timeout = dask.utils.parse_timedelta(
            dask.config.get("distributed.comm.timeouts.connect")
        )
        try:
            self._client = _DaskClient(address)
        except Exception as error:  # Its type depends on the step at which the handshake failed.
            raise ClusterError(
                f"No Dask scheduler answers at {address} ({str(error) or type(error).__name__}). "
                "Pass the address that `dask scheduler` prints."
            ) from error
        self._address = getattr(address, "scheduler_address", address)
        self._loop = self._client.loop.asyncio_loop
        #: Completes when the scheduler is lost or the connection is closed.
        self._heartbeat = asyncio.run_coroutine_threadsafe(self._monitor_scheduler(), self._loop)
        for name in _DASK_LOGGERS:
            logging.getLogger(name).addFilter(self._should_log)

    def wait_for_worker(self) -> None:
        """Block until the cluster has a worker."""
        while not self._run_coroutine(self._request_workers):
            time.sleep(_POLL_INTERVAL)

    def submit_task(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Submit `function(*arguments)`, and return Dask's future."""
        if self._heartbeat.done():
            raise self._build_error()
        try:
            return self._client.submit(function, *arguments, pure=False)
        except Exception as error:  # The client is closed, or a future in `arguments` is cancelled.
            raise self._build_error() from error

    def get_result(self, task: Any, timeout: float | None = None) -> Any:
        """Return the result of Dask's future `task`, or raise the exception of its function."""

        async def fetch_outcome() -> tuple[Any, BaseException | None]:
            if (error := await task.exception()) is not None:
                return None, error
            return await task, None

        result, error = self._run_coroutine(fetch_outcome, timeout)
        if isinstance(error, distributed.KilledWorker):
            raise ClusterError(
                "Several Dask workers died on the same task, usually because they lack memory."
            ) from error
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        """Disconnect. A scheduler lost at this point is not an error: no result needs it."""
        self._heartbeat.cancel()
        self._client.disconnect()
        for name in _DASK_LOGGERS:
            logging.getLogger(name).removeFilter(self._should_log)

    def _should_log(self, record: logging.LogRecord) -> bool:
        is_connection_error = record.exc_info and isinstance(record.exc_info[1], OSError)
        return self._client.status == "running" and not is_connection_error

    def _run_coroutine(
        self, function: Callable[[], Coroutine[Any, Any, Any]], timeout: float | None = None
    ) -> Any:
        """Run `function` in the client's event loop, until it returns or the heartbeat ends."""
        if self._heartbeat.done():
            raise self._build_error()
        request: Future[Any] = asyncio.run_coroutine_threadsafe(function(), self._loop)
        try:
            finished = wait([request, self._heartbeat], timeout, FIRST_COMPLETED).done
        finally:
            request.cancel()
        if not finished:
            raise TimeoutError
        if request.cancelled():
            raise self._build_error()
        if (error := request.exception()) is not None:
            raise self._build_error() from error
        return request.result()

    async def _request_workers(self) -> Any:
        return await self._client.scheduler.ncores()

    async def _monitor_scheduler(self) -> None:
        timeout_count = 0
        while self._client.status == "running" and timeout_count < _HEARTBEAT_ATTEMPTS:
            try:
                async with asyncio.timeout(self._response_timeout / _HEARTBEAT_ATTEMPTS):
                    await self._request_workers()
                timeout_count = 0
            except TimeoutError:
                timeout_count += 1
            except OSError:
                return
            await asyncio.sleep(_HEARTBEAT_INTERVAL)

    def _build_error(self) -> ClusterError:
        return ClusterError(
            f"The Dask scheduler at {self._address} was lost: it exited, cancelled the job, or did "
            f"not respond for {self._response_timeout:g} s. Restart it, and run the job again."
        )
