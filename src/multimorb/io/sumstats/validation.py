"""Consistency checks on the statistics in the first rows of a table.

A table that has an effect, a standard error and a p-value determines |z| twice. The discrepancy is
the median relative difference between the two versions. A large discrepancy that vanishes when a
column is reinterpreted identifies a mislabelled column, such as odds ratios under "BETA".
"""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from multimorb.base.arrays import FloatArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.io.sumstats.column_aliases import EITHER_SCALE_PATTERN, to_column_key
from multimorb.io.sumstats.options import format_columns_keyword
from multimorb.io.sumstats.statistics import (
    EFFECT_FIELDS,
    P_FIELDS,
    SE_FIELDS,
    TEST_FIELDS,
    FieldValues,
    derive_estimates,
    get_reported_neg_log10_p,
)
from multimorb.numerics.inference import compute_abs_z

#: Common mislabellings, each mapping a column's nominal field to its actual field.
_RELABELLINGS: tuple[dict[str, str], ...] = (
    {"beta": "odds_ratio"},
    {"odds_ratio": "beta"},
    {"se": "se_of_ratio"},
    {"beta": "odds_ratio", "se": "se_of_ratio"},
    {"se": "variance"},
    {"se": "margin"},
    {"beta": "se", "se": "beta"},
    {"beta": "z"},
    {"se": "z"},
    {"p": "neg_log10_p"},
    {"p": "ln_p"},
    {"neg_log10_p": "p"},
    {"neg_log10_p": "ln_p"},
)
_FIELD_DESCRIPTIONS = {
    "beta": "effects on the additive or log scale",
    "odds_ratio": "odds ratios",
    "se": "standard errors",
    "se_of_ratio": "standard errors of the odds ratios, not of their logarithms",
    "variance": "variances",
    "margin": "half-widths of 95% confidence intervals",
    "z": "z statistics",
    "p": "untransformed p-values",
    "neg_log10_p": "base-10 logarithms of p-values",
    "ln_p": "natural logarithms of p-values",
    "eaf_percent": "percentages",
}
#: Up to this discrepancy, which rounding explains, no relabelling is tried.
_ROUNDING_DISCREPANCY = 0.003
#: Below this discrepancy, the statistics count as consistent.
_CONSISTENT_DISCREPANCY = 0.05
#: Above these discrepancies, the table gives a warning and an error respectively.
_WARNING_DISCREPANCY = 0.1
_MAX_DISCREPANCY = 0.4
#: The factor by which another interpretation of the columns must reduce the discrepancy.
_MIN_IMPROVEMENT = 5
#: With fewer rows, only gross errors are detected.
_MIN_ROWS = 5
_UPPER_QUANTILE = 0.95
#: The smallest -log10 p at which tied values are taken to be truncated.
_MIN_FLOOR_NEG_LOG10_P = 3
#: Column keys that programs use both for betas and for odds ratios.
_AMBIGUOUS_EFFECT_KEY = re.compile("effect(?:size|estimate)?|estimate")
#: Few odds ratios are below this value, and few unsigned betas are above it.
_MIN_TYPICAL_RATIO = 0.4


class _Discrepancy(NamedTuple):
    """A quantile of the relative difference between two versions of |z|, over `n_rows` rows."""

    value: float
    n_rows: int


def check_statistics(
    values: FieldValues, column_names: Mapping[str, str], user_fields: Collection[str]
) -> tuple[dict[str, str | None], list[str]]:
    """Find mislabelled columns, and raise `InputError` if the statistics stay inconsistent.

    A column is reinterpreted only if that makes the statistics consistent, and never if its field
    is among `user_fields`. `column_names` has the name of each field's column.

    Returns the actual field of each mislabelled field (None to ignore it), and warnings.
    """
    relabelling, discrepancy = _find_best_relabelling(values, user_fields)
    if not relabelling and "se" not in user_fields and _is_se_inconsistent(values):
        corrections, warnings = check_statistics(
            _drop_fields(values, {"se"}), column_names, user_fields
        )
        warning = (
            f"The column {column_names['se']} is ignored, because it disagrees with the confidence "
            "interval and the test statistic, which agree with each other."
        )
        return {**corrections, "se": None}, [warning, *warnings]

    if "eaf" in values and _compute_fraction_between(values["eaf"], 1.0001, 100) > 0.5:
        relabelling["eaf"] = "eaf_percent"
    warnings = [
        f"The column {column_names[nominal]} contains {_FIELD_DESCRIPTIONS[actual]}, according to "
        "its range or the other columns, and is read as such."
        for nominal, actual in relabelling.items()
    ]
    values = _relabel_fields(values, relabelling)
    column_names = {relabelling.get(field, field): name for field, name in column_names.items()}

    _check_ranges(values, column_names)
    # For odds ratios near 1, a standard error and an interval agree on either scale.
    has_test = any(_has_values(values, field) for field in ("z", *P_FIELDS))
    is_scale_confirmed = has_test and discrepancy < _MAX_DISCREPANCY
    if not is_scale_confirmed and not relabelling.keys() & EFFECT_FIELDS:
        _check_effect_scale(values, column_names, user_fields)
    _check_z_sign(values, column_names)

    if discrepancy > _WARNING_DISCREPANCY:
        fields = ("beta", "odds_ratio", "se", "z", "ci_low", "ci_high", *P_FIELDS)
        names = dict.fromkeys(column_names[field] for field in fields if field in values)
        message = (
            f"The columns {format_list(names)} disagree: their z statistics differ by about "
            f"{discrepancy:.0%}."
        )
        if discrepancy > _MAX_DISCREPANCY:
            raise InputError(
                f"{message} One of them is mislabelled, or is from another analysis. Specify the "
                'correct column, as in `columns={"se": "NAME"}`, or ignore the incorrect one, as '
                'in `columns={"p": None}`.'
            )
        warnings.append(f"{message} Rounding, genomic control or a non-Wald test can cause this.")
    return dict(relabelling), warnings


def find_unrelated_fields(
    values: FieldValues, displaced_effect: FieldValues, user_fields: Collection[str]
) -> list[str]:
    """Return the detected test statistics that are not shown to belong to the user's effect column.

    They are taken to belong to `displaced_effect`, the effect that is read by default, unless the
    two effects are equal or the statistics agree better with the user's.
    """
    default_beta = derive_estimates(displaced_effect).beta
    if np.isnan(default_beta).all():
        return []
    beta = derive_estimates(values).beta
    is_compared = np.isfinite(default_beta + beta)
    if np.allclose(abs(beta[is_compared]), abs(default_beta[is_compared]), rtol=0.01, atol=0.005):
        return []
    other_values = _drop_fields(values, EFFECT_FIELDS)
    discrepancy = _compute_discrepancy(values).value
    if discrepancy < _CONSISTENT_DISCREPANCY:
        default_discrepancy = _compute_discrepancy({**other_values, **displaced_effect}).value
        if np.isnan(default_discrepancy) or default_discrepancy >= discrepancy:
            return []
    return [field for field in TEST_FIELDS if field in other_values and field not in user_fields]


def _has_values(values: FieldValues, field: str) -> bool:
    return field in values and not np.isnan(values[field]).all()


def _drop_fields(values: FieldValues, fields: Collection[str]) -> FieldValues:
    return {field: column for field, column in values.items() if field not in fields}


def _relabel_fields(values: FieldValues, relabelling: Mapping[str, str]) -> FieldValues:
    if "p" in relabelling:
        values = _drop_fields(values, {"tiny_p"})
    return {relabelling.get(field, field): column for field, column in values.items()}


def _is_se_inconsistent(values: FieldValues) -> bool:
    """Return whether the interval and z or p agree with each other, but not with `se`."""
    if not (_has_values(values, "se") and _has_values(values, "ci_low")):
        return False
    ignored_fields = {"se"}
    if any(_has_values(values, field) for field in P_FIELDS):
        ignored_fields.add("z")
    # A standard error on another scale differs only where the odds ratio is far from 1.
    with_se = _compute_discrepancy(values, _UPPER_QUANTILE).value
    if np.isnan(with_se) or with_se <= _CONSISTENT_DISCREPANCY:
        return False
    without_se = _compute_discrepancy(_drop_fields(values, ignored_fields), _UPPER_QUANTILE).value
    return without_se < with_se / _MIN_IMPROVEMENT


def _find_best_relabelling(
    values: FieldValues, user_fields: Collection[str]
) -> tuple[dict[str, str], float]:
    """Return the relabelling that makes `values` consistent, if any, and the final discrepancy."""
    discrepancy, n_rows = _compute_discrepancy(values)
    threshold = _ROUNDING_DISCREPANCY if n_rows >= _MIN_ROWS else _MAX_DISCREPANCY
    if np.isnan(discrepancy) or discrepancy <= threshold:
        return {}, discrepancy
    candidates = [
        relabelling
        for relabelling in _RELABELLINGS
        if all(nominal in values and nominal not in user_fields for nominal in relabelling)
        and not any(field in values and field not in relabelling for field in relabelling.values())
    ]
    if not candidates:
        return {}, discrepancy
    discrepancies = np.nan_to_num(
        [_compute_discrepancy(_relabel_fields(values, entry)).value for entry in candidates], nan=1
    )
    best_index = int(np.argmin(discrepancies))
    if discrepancies[best_index] < min(_CONSISTENT_DISCREPANCY, discrepancy / _MIN_IMPROVEMENT):
        return dict(candidates[best_index]), discrepancies[best_index]
    return {}, discrepancy


def _compute_discrepancy(values: FieldValues, quantile: float = 0.5) -> _Discrepancy:
    """Return a quantile of |z1 - z2| / max(z1, z2, 0.5) over the rows.

    z1 is |z| from the preferred source of the standard error. z2 is |z| from the p-value or, if
    there is none, from the next source. The value is NaN if the table determines |z| only once.
    """
    values = {field: column for field, column in values.items() if _has_values(values, field)}
    effect_fields = [field for field in (*EFFECT_FIELDS, "z") if field in values]
    se_sources = [field for field in (*SE_FIELDS, "z", "ci_low", *P_FIELDS) if field in values]
    if not effect_fields or len(se_sources) < 2 or se_sources[0] in P_FIELDS:
        return _Discrepancy(np.nan, 0)

    first_source = se_sources[0]
    last_source = se_sources[-1]
    z1 = np.abs(derive_estimates(values).z)
    is_compared = np.isfinite(values[effect_fields[0]] + values[first_source] + values[last_source])
    is_compared &= values[first_source] != 0
    if last_source in P_FIELDS:
        neg_log10_p = get_reported_neg_log10_p(values)
        z2 = compute_abs_z(neg_log10_p)
        # P-values that are zero, or tied at a lower bound, do not determine z.
        is_smallest_p = neg_log10_p == np.nanmax(neg_log10_p, initial=_MIN_FLOOR_NEG_LOG10_P)
        if is_smallest_p.sum() > 1:
            is_compared &= ~(is_smallest_p & (z1 > z2))
        is_compared &= ~((values[last_source] == 0) & np.isnan(neg_log10_p))
    else:
        z2 = np.abs(derive_estimates(_drop_fields(values, {first_source})).z)

    differences = (np.abs(z1 - z2) / np.maximum(np.maximum(z1, z2), 0.5))[is_compared]
    if not len(differences):
        return _Discrepancy(np.nan, 0)
    # Out-of-range values count against an interpretation even if they are a minority.
    if np.isnan(differences).mean() > 0.2:
        return _Discrepancy(1.0, len(differences))
    return _Discrepancy(float(np.nanquantile(differences, quantile)), len(differences))


def _compute_fraction_between(values: FloatArray, low: float, high: float) -> float:
    """Return the fraction of the finite `values` in [low, high], or NaN if none is finite."""
    finite = values[np.isfinite(values)]
    return float(((finite >= low) & (finite <= high)).mean()) if len(finite) else np.nan


def _check_ranges(values: FieldValues, column_names: Mapping[str, str]) -> None:
    """Raise `InputError` if many p-values, odds ratios or standard errors are out of range."""

    def build_error(field: str, symptom: str, likely_field: str) -> InputError:
        name = column_names[field]
        return InputError(
            f"The column {name} {symptom}, so it may contain {_FIELD_DESCRIPTIONS[likely_field]}. "
            f"If it does, pass {format_columns_keyword({likely_field: name})}."
        )

    if "p" in values and _compute_fraction_between(values["p"], 0, 1) < 0.8:
        raise build_error("p", "has values outside 0 to 1", "neg_log10_p")
    if "odds_ratio" in values and _compute_fraction_between(values["odds_ratio"], 0, np.inf) < 0.9:
        raise build_error("odds_ratio", "has negative values", "beta")
    if "se" in values and _compute_fraction_between(values["se"], 0, np.inf) < 0.75:
        raise build_error("se", "has many negative values", "beta")


def _check_z_sign(values: FieldValues, column_names: Mapping[str, str]) -> None:
    """Raise `InputError` if z and the effect often have opposite signs."""
    if "z" not in values:
        return
    if _compute_fraction_between(derive_estimates(values).beta * values["z"], 0, np.inf) < 0.75:
        raise InputError(
            f"The column {column_names['z']} often has the opposite sign to the effect, so one of "
            "them is for the other allele or is unsigned. Ignore the incorrect column, as in "
            '`columns={"z": None}`.'
        )


def _check_effect_scale(
    values: FieldValues, column_names: Mapping[str, str], user_fields: Collection[str]
) -> None:
    """Raise `InputError` if the effects could be either betas or odds ratios."""
    for field in EFFECT_FIELDS:
        if field in user_fields or not _has_values(values, field):
            continue
        effects = values[field][np.isfinite(values[field])]
        name = column_names[field]
        if symptom := _describe_ambiguity(field, to_column_key(name), effects):
            raise InputError(
                f"The column {name} {symptom}, so it may contain either betas or odds ratios, and "
                f"no other column determines which. Pass {format_columns_keyword({'beta': name})} "
                f"or {format_columns_keyword({'odds_ratio': name})}."
            )


def _describe_ambiguity(field: str, column_key: str, effects: FloatArray) -> str | None:
    """Return the evidence that `effects` may not be on the scale of `field`, or None."""
    if not len(effects) or effects.min() <= 0:
        return None
    has_enough_rows = len(effects) >= _MIN_ROWS
    if field == "odds_ratio":
        if has_enough_rows and _compute_fraction_between(effects, 0, _MIN_TYPICAL_RATIO) > 0.8:
            return "has values that are nearly all far below 1"
        return None
    if has_enough_rows and _compute_fraction_between(effects, 0.75, 1.35) > 0.7:
        return "is always positive, and near 1"
    if re.fullmatch(EITHER_SCALE_PATTERN, column_key):
        return "is always positive"
    if _AMBIGUOUS_EFFECT_KEY.fullmatch(column_key) and np.median(effects) > _MIN_TYPICAL_RATIO:
        return "is always positive"
    return None
