"""The public entry point to a Dask cluster. Dask is optional, so it is imported on first use."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import closing, contextmanager
from typing import Any

from multimorb.base import progress
from multimorb.base.errors import ClusterError


@contextmanager
def scheduler(address: Any) -> Iterator[Executor]:
    """Connect to a Dask scheduler for the duration of a `with` block.

    Entering the block waits until the cluster has a worker. The workers need the same release of
    multimorb, and the input files at the same paths. Results equal those of a local run.

    Parameters
    ----------
    address
        Address of the scheduler, such as "tcp://127.0.0.1:8786", or a cluster object, such as a
        `SLURMCluster` of dask-jobqueue.

    Yields
    ------
    Executor
        An executor to pass as the `executor` argument of an analysis.

    Raises
    ------
    ClusterError
        If Dask is not installed, the scheduler is unreachable or is lost, or a worker cannot read
        an input file.

    Examples
    --------
    >>> import multimorb as mm
    >>> from distributed import LocalCluster
    >>> effects = mm.simulate.clustered_variants(1).effects
    >>> cluster = LocalCluster(
    ...     processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ... )
    >>> with cluster, mm.scheduler(cluster) as executor:
    ...     result = mm.mr.estimate(effects, methods="ivw", executor=executor)
    >>> result.get_main_table()["outcome"].to_list()
    ['y1', 'y2']
    """
    try:
        import dask
        import distributed  # noqa: F401
    except ImportError:
        raise ClusterError('`scheduler` requires Dask: pip install "multimorb[dask]".') from None
    from multimorb.base.dask_connection import SchedulerConnection
    from multimorb.base.dask_executor import DaskExecutor

    if not address:  # Dask would start a local cluster.
        raise ClusterError(
            f"`scheduler` requires an address, such as tcp://127.0.0.1:8786, not {address!r}."
        )
    with (
        closing(SchedulerConnection(address)) as connection,
        dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}),
    ):
        with progress.track_task("Waiting for a worker"):
            connection.wait_for_worker()
        executor = DaskExecutor(connection)
        try:
            yield executor
            executor.shutdown()
        finally:
            executor.shutdown(wait=False, cancel_futures=True)
