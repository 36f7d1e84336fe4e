"""`trajectories pool`: select the diseases that sites share, then average their relevances."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count, format_list
from multimorb.base.result import ColumnFormat, Provenance, Result
from multimorb.base.validation import DEFAULT_SEED, check_range
from multimorb.data import icd10
from multimorb.data.federation import SharedDiseases, SiteRelevance, check_distinct_cohorts
from multimorb.data.trajectory_model import TrajectoryWeights


@dataclass(frozen=True, repr=False, eq=False)
class PoolResult(Result):
    """The shared diseases of several sites and, in the second round, their mean relevances.

    Attributes
    ----------
    shared : SharedDiseases
        The diseases and options with which every site refits its networks.
    weights : TrajectoryWeights or None
        The mean relevances, if the sites' networks were fitted to the shared diseases.
    diseases : polars.DataFrame
        Each disease's maximum relevance at each site, and the `reason` if it was excluded.
    sites : sequence of SiteRelevance
        The input.
    """

    shared: SharedDiseases
    weights: TrajectoryWeights | None
    diseases: pl.DataFrame
    sites: Sequence[SiteRelevance]

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return the table `diseases` and, in the second round, `weights`."""
        if not self.weights:
            return {"diseases": self.diseases}
        disease_indices, lags, intervals = np.indices(self.weights.values.shape).reshape(3, -1)
        weights = pl.DataFrame(
            {
                "interval": intervals + 1,
                "variable": np.array(self.weights.diseases)[disease_indices],
                "lag": lags,
                "relevance": self.weights.values.ravel(),
            }
        ).filter(pl.col("interval") > pl.col("lag"))
        return {"diseases": self.diseases, "weights": weights.sort("interval", "lag", "variable")}

    def get_extra_outputs(self) -> dict[str, Any]:
        """Return the document to send back to the sites."""
        return {"weights": self.weights} if self.weights else {"shared": self.shared}

    def get_main_table(self) -> pl.DataFrame:
        """Return the shared diseases."""
        return self.diseases.filter(pl.col("reason").is_null()).drop("reason")

    def format_summary_line(self) -> str:
        """Return the numbers of diseases and sites, and the next step."""
        sites = format_count(self.provenance.options["n_sites"], "site")
        diseases = format_count(len(self.shared.diseases), "disease")
        if self.weights:
            return f"Mean weights of {diseases} at {sites}. Next, each site runs summarise"
        return f"{diseases} shared by {sites}. Next, each site reruns relevance with shared.json"

    @property
    def _column_formats(self) -> Mapping[str, ColumnFormat]:  # type: ignore[override]
        columns = ["relevance", *(f"site_{index + 1}" for index in range(len(self.sites)))]
        return dict.fromkeys(columns, ColumnFormat(number_format=".2f"))


def pool(sites: Sequence[SiteRelevance], *, min_relevance: float = 0.5) -> PoolResult:
    """Pool the relevances of several sites, in one of two rounds.

    The first round selects the shared diseases: those that every site records, and whose relevance
    exceeds `min_relevance` in any interval at any site. Every site then refits its networks to
    those diseases, and the second round takes the unweighted mean of the relevances.

    Parameters
    ----------
    sites : sequence of SiteRelevance
        The `export` of `relevance` at each site. All must have the same options.
    min_relevance : float, default 0.5
        Posterior probability that a shared disease must exceed, in the first round.

    Returns
    -------
    PoolResult
        The `shared` diseases and, in the second round, the mean `weights`.

    References
    ----------
    - Gezsi A, Van der Auwera S, Mäkinen H, et al. (2024). Unique genetic and risk-factor profiles
      in clusters of major depressive disorder-related multimorbidity trajectories. Nature
      Communications 15, 7190.

    Examples
    --------
    >>> import multimorb as mm
    >>> sites = [mm.simulate.cohort(n_people=2_000, n_diseases=6, site=i).cohort for i in (1, 2)]
    >>> def pool_sites(**options):
    ...     results = [mm.trajectories.relevance(site, budget=0.05, **options) for site in sites]
    ...     return mm.trajectories.pool([result.export for result in results])
    >>> shared = pool_sites(target="F32", bounds=[40, 70]).shared
    >>> pool_sites(shared=shared).weights.diseases == shared.diseases
    True
    """
    check_range("min_relevance", min_relevance, 0, 1)
    check_distinct_cohorts("sites", [site.checksum for site in sites])
    _check_matching_options(sites)
    is_second_round = sites[0].shared is not None
    diseases = _build_diseases_table(sites, None if is_second_round else min_relevance)
    shared_codes = tuple(diseases.filter(pl.col("reason").is_null())["disease"])
    if not shared_codes:
        raise InputError(
            f"No disease that every site records has a relevance above {min_relevance:g}. Check "
            "that the sites use the same codes, or decrease `min_relevance`.",
            parameter="min_relevance",
        )

    intervals = sites[0].weights.intervals
    targets = sites[0].weights.targets
    weights = None
    if is_second_round:
        # A fixed order of summation makes the result independent of the order of `sites`.
        ordered_sites = sorted(sites, key=lambda site: site.checksum)
        n_networks = np.sum([site.is_fitted for site in sites], axis=0).clip(1)
        mean = np.sum([site.weights.values for site in ordered_sites], axis=0) / n_networks
        weights = TrajectoryWeights(intervals, targets, shared_codes, mean.round(6))
    options = {"min_relevance": min_relevance, "n_sites": len(sites)}
    warnings = tuple(_iter_site_warnings(sites))
    provenance = Provenance("trajectories pool", options, DEFAULT_SEED, (), warnings)
    provenance.emit_warnings()
    shared = SharedDiseases(intervals, targets, sites[0].scoring, shared_codes)
    return PoolResult(provenance, shared, weights, diseases, tuple(sites))


def _build_diseases_table(
    sites: Sequence[SiteRelevance], min_relevance: float | None
) -> pl.DataFrame:
    """Return each disease's maximum relevance at each site, and any reason for its exclusion."""
    site_maxima = [
        dict(zip(site.weights.diseases, site.weights.values.max(axis=(1, 2)).tolist(), strict=True))
        for site in sites
    ]
    diseases = sorted(set().union(*site_maxima))
    reasons: list[str | None] = []
    for disease in diseases:
        max_relevance = max(maxima.get(disease, 0) for maxima in site_maxima)
        absent_at = [number for number, site in enumerate(sites, 1) if disease not in site.recorded]
        if min_relevance is not None and max_relevance <= min_relevance:
            reasons.append("not relevant")
        elif absent_at:
            reasons.append(f"not recorded at site {format_list(absent_at)}")
        else:
            reasons.append(None)
    site_columns = [
        pl.Series(f"site_{number}", [maxima.get(disease) for disease in diseases], pl.Float64)
        for number, maxima in enumerate(site_maxima, 1)
    ]
    return pl.DataFrame(
        [
            pl.Series("disease", diseases, pl.String),
            pl.Series("name", icd10.get_disease_names(diseases, {}), pl.String),
            *site_columns,
            pl.Series("reason", reasons, pl.String),
        ]
    )


def _get_site_options(site: SiteRelevance) -> dict[str, Any]:
    intervals = site.weights.intervals
    return {
        "targets": sorted(site.weights.targets),
        "bounds": list(intervals.bounds),
        "rule for onsets at birth": intervals.birth_onsets,
        **site.scoring.to_dict(),
        "shared file": site.shared or "none",
        "diseases": list(site.weights.diseases) if site.shared else [],
    }


def _check_matching_options(sites: Sequence[SiteRelevance]) -> None:
    expected = _get_site_options(sites[0])
    for number, site in enumerate(sites[1:], 2):
        for name, value in _get_site_options(site).items():
            if value != expected[name]:
                raise InputError(
                    f"Files 1 and {number} come from analyses that differ in their {name}: "
                    f"{expected[name]} and {value}. Run relevance with the same options at every "
                    "site.",
                    parameter="sites",
                )


def _iter_site_warnings(sites: Sequence[SiteRelevance]) -> Iterator[str]:
    if unconverged := [number for number, site in enumerate(sites, 1) if not site.agreed]:
        yield f"The MCMC chains did NOT converge at site {format_list(unconverged)}."
    intervals = sites[0].weights.intervals
    for interval in range(len(intervals)):
        unfitted = [number for number, site in enumerate(sites, 1) if not site.is_fitted[interval]]
        if unfitted:
            yield (
                f"{intervals.format_label(interval)}, site {format_list(unfitted)} had no network, "
                "and is excluded from the mean."
            )
