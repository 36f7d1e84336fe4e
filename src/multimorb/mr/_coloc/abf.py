"""Approximate Bayes factors (ABFs), and the posterior probabilities of colocalisation.

The model of Giambartolomei et al. (2014) allows each trait at most one causal variant in a region.
The hypotheses are H0, no causal variant; H1 and H2, one for trait 1 or trait 2 only; H3, distinct
causal variants; and H4, a shared causal variant.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from scipy.special import softmax

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.base.validation import check_range
from multimorb.data.sumstats import Sumstats
from multimorb.numerics.inference import compute_abs_z

POSTERIOR_COLUMNS = [f"pp_h{i}" for i in range(5)]
#: Prior standard deviation of a causal effect: in units of a continuous trait's standard deviation,
#: and on the log odds scale.
_CONTINUOUS_PRIOR_SD = 0.15
_BINARY_PRIOR_SD = 0.2

_SE = pl.col("se")
_EAF = pl.col("eaf")
#: Fisher information for the effect on a trait of unit variance: 2 n f (1 - f) at frequency f.
_INFORMATION = pl.when(_EAF.is_between(0, 1, "none")).then(2 * pl.col("n") * _EAF * (1 - _EAF))


@dataclass(frozen=True)
class ColocPriors:
    """Prior probabilities that a variant is causal for trait 1 only, trait 2 only, and both."""

    p1: float
    p2: float
    p12: float

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_range(name, value, 1e-30, 0.5)


@dataclass(frozen=True)
class ColocTrait:
    """A trait's summary statistics, and the scale of its effects.

    Attributes
    ----------
    sumstats
        The summary statistics.
    sd
        The trait's standard deviation, if the user specified it.
    is_binary
        Whether the effects are known to be log odds ratios.
    """

    sumstats: Sumstats
    sd: float | None
    is_binary: bool

    @classmethod
    def from_sumstats(cls, sumstats: Sumstats, sd: float | None, is_binary: bool) -> Self:
        """Combine the file's metadata with the user's options."""
        return cls(sumstats, sd, is_binary or (sd is None and sumstats.description.is_log_odds))

    def add_log_abf(self, statistics: pl.DataFrame, column: str) -> tuple[pl.DataFrame, str]:
        """Return `statistics` with the log ABFs in `column`, and a description of their scale.

        `statistics` has the columns of `extract_statistics`, and optionally `gene`. As in coloc, an
        unknown standard deviation is estimated from the standard errors, separately for each gene.
        """
        has_cases = bool(statistics["case_fraction"].count())
        if self.is_binary and not has_cases and not statistics["se"].count():
            raise InputError(
                f"{self.sumstats.source_name} has no standard errors. To derive them for a binary "
                "trait, specify its `cases` and `controls`."
            )
        # The regression of the information on 1 / se², through the origin, has slope sd².
        precision = pl.when(_INFORMATION.is_not_null()).then(_SE**-2)
        slope = (_INFORMATION * precision).sum() / (precision**2).sum()
        sd_estimate = slope.sqrt().fill_nan(None)
        pooled_sd = statistics.select(sd_estimate).item()
        # Log odds ratios imply a standard deviation of at least 2, and a linear model at most 0.5.
        is_linear_scale = bool(pooled_sd) and pooled_sd <= 1
        if self.is_binary or (has_cases and self.sd is None and not is_linear_scale):
            case_fraction = pl.col("case_fraction")
            variance = pl.coalesce(_SE**2, 1 / (_INFORMATION * case_fraction * (1 - case_fraction)))
            prior_sd = _BINARY_PRIOR_SD
            scale_label = "log odds"
        else:
            sd, scale_label = self._resolve_sd(statistics, sd_estimate, pooled_sd)
            variance = pl.coalesce((_SE / sd) ** 2, 1 / _INFORMATION)
            prior_sd = _CONTINUOUS_PRIOR_SD
        log_abf = compute_log_abf(pl.col("z"), variance, pl.lit(prior_sd))
        return statistics.with_columns(log_abf.alias(column)), scale_label

    def _resolve_sd(
        self, statistics: pl.DataFrame, sd_estimate: pl.Expr, pooled_sd: float | None
    ) -> tuple[pl.Expr, str]:
        """Return a continuous trait's standard deviation, and a description of its origin."""
        is_expression = "gene" in statistics
        if self.sd is not None:
            return pl.lit(self.sd), f"SD {self.sd:g}, as given"
        if pooled_sd and is_expression:
            return sd_estimate.over("gene"), "SD for each gene, estimated"
        if pooled_sd:
            return sd_estimate, f"SD {pooled_sd:.3g}, estimated"
        if not statistics["se"].count():
            return pl.lit(1.0), "from z, n and frequency"
        if is_expression:  # Expression levels are usually normalised.
            return pl.lit(1.0), "SD 1, assumed"
        name = self.sumstats.name
        raise InputError(
            f"{self.sumstats.source_name}: the scale of the effects cannot be estimated, because "
            "sample sizes or allele frequencies are missing. Specify the trait's standard "
            f'deviation (`sd={{"{name}": 1}}`) or its sample size (`n`), or declare the effects to '
            f'be log odds ratios (`binary="{name}"`).',
            parameter="sd",
        )


def extract_statistics(rows: pl.DataFrame) -> pl.DataFrame:
    """Reduce summary statistics to the columns `z`, `se`, `eaf`, `n` and `case_fraction`.

    `z` is an absolute value, and is derived from the p-value where it is missing.
    """
    z = rows["z"].abs().to_numpy().copy()
    is_missing = np.isnan(z)
    z[is_missing] = compute_abs_z(rows["neg_log10_p"].to_numpy()[is_missing])
    return rows.select(
        pl.Series("z", z, nan_to_null=True),
        "se",
        "eaf",
        "n",
        case_fraction=pl.col("cases") / (pl.col("cases") + pl.col("controls")),
    )


def compute_log_abf(z: pl.Expr, variance: pl.Expr, prior_sd: pl.Expr) -> pl.Expr:
    """Return Wakefield's log ABF in favour of association.

    It is (z² r / (1 + r) - log(1 + r)) / 2, where r is the ratio of the prior variance to the
    sampling `variance`.
    """
    variance_ratio = prior_sd**2 / variance
    return (z**2 * variance_ratio / (1 + variance_ratio) - variance_ratio.log1p()) / 2


def compute_posteriors(
    variants: pl.DataFrame, group_columns: Sequence[str], priors: ColocPriors
) -> pl.DataFrame:
    """Return the posterior probabilities of H0 to H4 for each group of `variants`.

    `variants` has the columns `index`, `log_abf_1` and `log_abf_2`. The result also has
    `n_variants`, and the `index` of the most probable shared variant with its posterior probability
    under H4, `top_snp_pp`.
    """
    joint_log_abf = pl.col("log_abf_1") + pl.col("log_abf_2")
    groups = variants.group_by(group_columns).agg(
        n_variants=pl.len().cast(pl.Int64),
        log_sum_1=_compute_logsumexp(pl.col("log_abf_1")),
        log_sum_2=_compute_logsumexp(pl.col("log_abf_2")),
        log_sum_shared=_compute_logsumexp(joint_log_abf),
        max_joint_log_abf=joint_log_abf.max(),
        index=pl.col("index").get(joint_log_abf.arg_max()),
    )
    n_variants = groups["n_variants"].to_numpy()
    log_sum_1 = groups["log_sum_1"].to_numpy()
    log_sum_2 = groups["log_sum_2"].to_numpy()
    log_sum_shared = groups["log_sum_shared"].to_numpy()
    # H3 sums over pairs of distinct variants: all pairs minus the pairs of identical variants.
    log_shared_fraction = np.minimum(log_sum_shared - log_sum_1 - log_sum_2, 0)
    with np.errstate(divide="ignore"):
        log_distinct_fraction = np.log(-np.expm1(log_shared_fraction) + 0.0)
    log_sum_distinct = log_sum_1 + log_sum_2 + log_distinct_fraction

    log_p1 = _compute_log_prior(priors.p1, n_variants)
    log_p2 = _compute_log_prior(priors.p2, n_variants)
    log_p12 = _compute_log_prior(priors.p12, n_variants)
    log_weights = np.column_stack(
        [
            np.zeros(len(groups)),
            log_p1 + log_sum_1,
            log_p2 + log_sum_2,
            log_p1 + log_p2 + log_sum_distinct,
            log_p12 + log_sum_shared,
        ]
    )
    posteriors = softmax(log_weights, axis=1) if len(groups) else log_weights
    posterior_columns = [
        pl.Series(name, values)
        for name, values in zip(POSTERIOR_COLUMNS, posteriors.T, strict=True)
    ]
    return groups.select(
        *group_columns,
        "n_variants",
        *posterior_columns,
        "index",
        top_snp_pp=(pl.col("max_joint_log_abf") - pl.col("log_sum_shared")).exp(),
    )


def _compute_log_prior(prior: float, n_variants: IntArray) -> FloatArray:
    """Return the log per-variant `prior`, reduced where its sum over a locus would reach 1."""
    return np.log(np.where(prior * n_variants < 1, prior, 1 / (n_variants + 1)))


def _compute_logsumexp(values: pl.Expr) -> pl.Expr:
    return (values - values.max()).exp().sum().log() + values.max()
