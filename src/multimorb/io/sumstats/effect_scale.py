"""Effects whose sign or scale is stated in the text of another column.

The GWAS Catalog's table of associations, for example, has unsigned betas and odds ratios in one
column, and marks each beta with "increase" or "decrease" after its confidence interval.
"""

import numpy as np
import polars as pl

from multimorb.base.arrays import BoolArray, FloatArray
from multimorb.io.sumstats.column_aliases import DIRECTION_PATTERNS, EITHER_SCALE_PATTERN
from multimorb.io.sumstats.column_mapping import ColumnMapping
from multimorb.io.sumstats.header import FieldLocation
from multimorb.io.sumstats.statistics import EFFECT_FIELDS, get_reported_neg_log10_p
from multimorb.io.table.numbers import parse_floats
from multimorb.numerics.inference import Z_95, compute_abs_z

_NEGATIVE = r"(?i)decrease|^\s*(?:[-−–](?:1|ve)?|neg(?:ative)?|down|lower)\s*$"
_POSITIVE = r"(?i)increase|^\s*(?:\+(?:ve)?|\+?1|pos(?:itive)?|up|higher)\s*$"
_INTERVAL = r"^\W*(\d*\.?\d+)\s*[-–,]\s*(\d*\.?\d+)"
#: The smallest value that is read as an odds ratio when no interval confirms the scale.
_MIN_UNCONFIRMED_RATIO = 1.0


def find_direction_column(mapping: ColumnMapping) -> FieldLocation | None:
    """Return the column of directions, if the effects have no sign or no stated scale."""
    header = mapping.header
    if "direction" in mapping.user_fields:
        return None
    for column in header.iter_matches(DIRECTION_PATTERNS):
        if not header.has_majority(column, f"{_NEGATIVE}|{_POSITIVE}"):
            continue
        location = FieldLocation(column)
        if _has_mixed_scale(mapping):
            return location
        if "beta" not in mapping.locations or not header.has_content(column, _NEGATIVE):
            continue
        effects = parse_floats(mapping.locations["beta"].read_values(header.head))
        # Odds ratios need no sign: they are below 1 exactly where the direction is negative.
        is_ratio = (effects < 1) == location.read_values(header.head).str.contains(_NEGATIVE)
        if not ((effects < 0).any() or is_ratio.all()):
            return location
    return None


def apply_direction(
    values: dict[str, FloatArray], directions: pl.Series, mapping: ColumnMapping
) -> None:
    """Split the effects in `values` into signed betas and odds ratios, in place.

    A row with a direction, such as "[0.02-0.04] unit decrease", is a beta. In a column named for
    both scales, any other row is an odds ratio if its interval confirms that. Unresolved rows
    become missing.
    """
    effect_field = next((field for field in EFFECT_FIELDS if field in values), None)
    if effect_field is None:
        return
    effects = values[effect_field]
    is_negative = _match_rows(directions, _NEGATIVE)
    has_direction = is_negative | _match_rows(directions, _POSITIVE)
    signed_effects = np.where(is_negative, -np.abs(effects), effects)
    if _has_mixed_scale(mapping):
        if "beta" in mapping.user_fields:
            values["beta"] = signed_effects
            return
        is_ratio = ~has_direction
        if "odds_ratio" not in mapping.user_fields:
            is_ratio &= _is_odds_ratio(effects, directions, get_reported_neg_log10_p(values))
        values["odds_ratio"] = np.where(is_ratio, effects, np.nan)
    values["beta"] = np.where(has_direction | (effects == 0), signed_effects, np.nan)


def _has_mixed_scale(mapping: ColumnMapping) -> bool:
    """Return whether the effect column is named for both scales, as "OR or BETA" is."""
    locations = mapping.locations
    effect_columns = {locations[field].column for field in EFFECT_FIELDS if field in locations}
    return not effect_columns.isdisjoint(mapping.header.iter_matches(EITHER_SCALE_PATTERN))


def _match_rows(text: pl.Series, pattern: str) -> BoolArray:
    return text.str.contains(pattern).fill_null(False).to_numpy()


def _is_odds_ratio(effects: FloatArray, intervals: pl.Series, neg_log10_p: FloatArray) -> BoolArray:
    """Return where the interval reproduces the p-value better on the log than the linear scale."""
    limits = intervals.str.extract_groups(_INTERVAL).struct.unnest().cast(pl.Float64).to_numpy()
    low, high = limits.T
    expected_z = compute_abs_z(neg_log10_p)
    with np.errstate(all="ignore"):
        log_scale_z = np.abs(np.log(effects) / np.log(high / low)) * 2 * Z_95
        linear_scale_z = np.abs(effects / (high - low)) * 2 * Z_95
        log_scale_error = np.abs(np.log(log_scale_z / expected_z))
        linear_scale_error = np.abs(np.log(linear_scale_z / expected_z))
    is_testable = np.isfinite(log_scale_error + linear_scale_error)
    return np.where(
        is_testable, log_scale_error < linear_scale_error, effects >= _MIN_UNCONFIRMED_RATIO
    )
