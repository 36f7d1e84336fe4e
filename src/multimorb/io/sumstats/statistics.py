"""Derivation of effects, standard errors and p-values from the statistics that a file has."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from multimorb.base.arrays import BoolArray, FloatArray
from multimorb.numerics.inference import Z_95, compute_abs_z, compute_neg_log10_p

#: A table's numeric fields, each of shape (n_rows,), with NaN for a missing value. `tiny_p` is
#: -log10 of a p-value that underflows a float, and `p_bound` is -log10 of a bound such as "<1e-10".
FieldValues = Mapping[str, FloatArray]

#: Each of these groups holds alternative representations of one quantity.
EFFECT_FIELDS = ("beta", "odds_ratio")
SE_FIELDS = ("se", "se_of_ratio", "variance", "margin")
P_FIELDS = ("neg_log10_p", "ln_p", "p")
#: The fields of one association test.
TEST_FIELDS = (*EFFECT_FIELDS, *SE_FIELDS, *P_FIELDS, "z", "ci_low", "ci_high")
#: The fields that describe the sample of that test.
SAMPLE_FIELDS = (
    "eaf",
    "eaf_percent",
    "eaf_cases",
    "eaf_controls",
    "n",
    "cases",
    "controls",
    "info",
)

_LN10 = np.log(10)
_INVALID_P = "missing, zero or out of range"


class EffectEstimates(NamedTuple):
    """Effects on the additive or log odds scale, their standard errors, and z = beta / se."""

    beta: FloatArray
    se: FloatArray
    z: FloatArray


def get_reported_neg_log10_p(values: FieldValues) -> FloatArray:
    """Return the file's p-values as -log10 p, with NaN where p is missing, zero or out of range."""
    return _coalesce_fields(
        values,
        neg_log10_p=np.abs,  # METAL writes log10 p, which is negative, under the same name.
        ln_p=lambda ln_p: np.abs(ln_p) / _LN10,
        tiny_p=np.asarray,
        p=lambda p: np.where(p <= 1, np.abs(np.log10(p)), np.nan),
    )


def derive_estimates(values: FieldValues, neg_log10_p: FloatArray | None = None) -> EffectEstimates:
    """Derive beta, its standard error and z in each row from the fields that are available.

    The standard error comes from the first available of `SE_FIELDS`, z, the 95% confidence
    interval and, if it is passed, `neg_log10_p`.
    """
    beta = _coalesce_fields(values, beta=np.asarray, odds_ratio=np.log)
    if not values.keys() & EFFECT_FIELDS and "z" in values:
        beta = _coalesce_fields(values, se=lambda se: se * values["z"])

    se_sources = dict(values)
    if neg_log10_p is not None and not np.isnan(beta).all():
        se_sources["reported_p"] = neg_log10_p
    se = _coalesce_fields(
        se_sources,
        se=np.asarray,
        se_of_ratio=lambda se_of_ratio: se_of_ratio / np.exp(beta),
        variance=np.sqrt,
        margin=lambda margin: margin / Z_95,
        z=lambda z: _mask_non_positive(np.abs(beta / z)),
        ci_low=lambda low: _compute_se_from_interval(
            beta, low, values.get("ci_high", low), allow_linear="beta" in values
        ),
        reported_p=lambda log_p: _mask_non_positive(np.abs(beta) / compute_abs_z(log_p)),
    )
    z = _coalesce_fields({**values, "se": se}, se=lambda se: beta / se, z=np.asarray)
    return EffectEstimates(beta, se, z)


def correct_p_values(neg_log10_p: FloatArray, z: FloatArray) -> tuple[FloatArray, dict[str, int]]:
    """Recompute from `z` the p-values that are missing, truncated or inconsistent with `z`.

    Returns the corrected -log10 p, and the number of recomputed values for each cause.
    """
    if np.isnan(neg_log10_p).all():  # Fast path for a file without p-values.
        return compute_neg_log10_p(z), {_INVALID_P: int(np.isfinite(z).sum())}

    # Where both are far from significant, a saddlepoint or Firth p-value may validly differ from z.
    is_near_null = (neg_log10_p < 2) & (np.abs(z) < 2.5)
    rows = np.flatnonzero(~is_near_null & np.isfinite(z))
    reported_log_p = neg_log10_p[rows]
    abs_z = np.abs(z[rows])
    with np.errstate(over="ignore"):
        implied_log_p = compute_neg_log10_p(abs_z)
        reported_abs_z = compute_abs_z(reported_log_p)

    is_missing = np.isnan(reported_log_p)
    is_truncated = _is_floor_value(reported_log_p) & (implied_log_p > reported_log_p + 1)
    tolerance = 2 + np.maximum(reported_abs_z, abs_z) / 2
    is_inconsistent = ~is_truncated & (np.abs(reported_abs_z - abs_z) > tolerance)
    corrected = neg_log10_p.copy()
    corrected[rows] = np.where(
        is_missing | is_truncated | is_inconsistent, implied_log_p, reported_log_p
    )
    counts = {
        _INVALID_P: int(is_missing.sum()),
        "truncated at a lower bound": int(is_truncated.sum()),
        "inconsistent with them": int(is_inconsistent.sum()),
    }
    return corrected, counts


def _coalesce_fields(
    values: FieldValues, **converters: Callable[[FloatArray], FloatArray]
) -> FloatArray:
    """Return each row's first finite result among `converters`, each applied to its named field."""
    n_rows = len(next(iter(values.values())))
    result = np.full(n_rows, np.nan)
    for field, convert in converters.items():
        if field in values and (is_missing := np.isnan(result)).any():
            with np.errstate(all="ignore"):
                converted = convert(values[field])
            np.copyto(result, converted, where=is_missing & np.isfinite(converted))
    return result


def _mask_non_positive(values: FloatArray) -> FloatArray:
    return np.where(values > 0, values, np.nan)


def _compute_se_from_interval(
    beta: FloatArray, low: FloatArray, high: FloatArray, *, allow_linear: bool
) -> FloatArray:
    """Return the standard error of `beta` from a 95% confidence interval.

    The interval is for exp(beta) unless `allow_linear` is set and its midpoint on the linear scale
    is at least as close to `beta` as its midpoint on the log scale.
    """
    linear_distance = np.abs((low + high) / 2 - beta)
    log_distance = np.abs(np.log(low * high) / 2 - beta)
    is_ratio = (log_distance < linear_distance) | (not allow_linear)
    linear_width = high - low if allow_linear else np.nan
    width = np.where(is_ratio & (low > 0), np.log(high / low), linear_width)
    return _mask_non_positive(np.abs(width)) / (2 * Z_95)


def _is_floor_value(neg_log10_p: FloatArray) -> BoolArray:
    """Return a mask of the values at which programs commonly truncate small p-values."""
    is_power_of_ten = (neg_log10_p >= 15) & (np.abs(neg_log10_p - np.round(neg_log10_p)) < 1e-9)
    is_machine_epsilon = np.abs(neg_log10_p - 15.68) < 0.03  # R prints "< 2.2e-16".
    is_float_limit = (neg_log10_p > 307) & (neg_log10_p < 325)
    return is_power_of_ten | is_machine_epsilon | is_float_limit
