"""The `mr simulate` command."""

from collections.abc import Sequence
from typing import Annotated, Any

from cyclopts import Parameter

import multimorb as mm
from multimorb.cli.options import StringList, split_commas
from multimorb.cli.runner import DaskRunOptions

_MULTIPLE_VALUES = Parameter(consume_multiple=True)


def simulate(
    *,
    replicates: int = 100,
    methods: StringList = None,
    outcomes: Annotated[Sequence[int], _MULTIPLE_VALUES] = (2, 3),
    k: Annotated[Sequence[int], _MULTIPLE_VALUES] = (4, 1),
    correlation: Annotated[Sequence[float], _MULTIPLE_VALUES] = (0, 0.2, 0.7),
    run: DaskRunOptions,
) -> None:
    """Evaluate the clustering methods in the 12 simulation designs of the MR-AHC paper.

    Parameters
    ----------
    replicates
        Number of replicates of each design. The paper uses 1,000.
    methods
        Methods to evaluate, by default all of: ahc, ahc_rho, ahc_paper, gaussian, gaussian_noise,
        navmix, navmix_ratio and mrclust.
    outcomes
        Numbers of outcomes to simulate: 2, 3 or both.
    k
        True numbers of clusters to simulate: 4, 1 or both.
    correlation
        Correlations between the outcomes' errors to simulate.
    """
    with run.start_run():
        method_options: dict[str, Any] = {"methods": split_commas(methods)} if methods else {}
        result = mm.mr.simulate(
            replicates=replicates,
            outcomes=outcomes,
            k=k,
            correlation=correlation,
            **method_options,
            **run.seeded_options,
        )
        run.save_result(result)
