"""Selection of the trait columns of a phenotype table, and their binary or quantitative coding."""

import re
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np
import polars as pl

from multimorb.base.arrays import BoolArray, FloatArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.data.name_matching import normalise_name
from multimorb.data.samples import Phenotypes

RegressionType = Literal["linear", "logistic"]

#: The recognised (control, case) labels. `Phenotypes` holds a column with two values as text.
_BINARY_CODINGS = (
    ("0", "1"),
    ("1", "2"),
    ("false", "true"),
    ("no", "yes"),
    ("n", "y"),
    ("control", "case"),
    ("unaffected", "affected"),
)


@dataclass(frozen=True, eq=False)
class GwasTrait:
    """One trait of N samples.

    Attributes
    ----------
    name
        The column name.
    values : (N,)
        NaN where missing. A binary trait is 0 for a control and 1 for a case.
    is_binary
        Whether the trait is analysed by logistic regression.
    """

    name: str
    values: FloatArray
    is_binary: bool

    @classmethod
    def from_column(cls, column: pl.Series, model: RegressionType | None) -> Self:
        """Read `column` as binary if it has a recognised coding, and otherwise as quantitative."""
        name = column.name
        levels = set(column.drop_nulls().unique().sort().head(4))
        if len(levels) < 2:
            return cls(name, np.where(column.is_null().to_numpy(), np.nan, 0.0), is_binary=False)
        for control, case in _BINARY_CODINGS:
            if levels == {control, case}:
                is_case = (column == case).cast(pl.Float64).to_numpy()
                return cls(name, is_case, is_binary=model != "linear")
        numbers = column.cast(pl.Float64, strict=False)
        if levels == {0, 1, 2} and model == "logistic":
            return cls(name, numbers.replace(0, None).to_numpy() - 1, is_binary=True)
        if levels == {0, 1, 2} and model is None:
            raise InputError(
                f'The trait {name} has the values 0, 1 and 2. Pass `model="logistic"` if that is '
                "PLINK's coding (missing, control, case), or "
                '`model="linear"` if the trait is quantitative.',
                parameter="model",
            )
        if model == "logistic" or numbers.null_count() > column.null_count():
            examples = format_list(repr(str(level)[:20]) for level in sorted(levels))
            raise InputError(
                f"The trait {name} has values such as {examples}. A binary trait must be coded 0/1 "
                "or 1/2, with cases second, and a quantitative trait must be numeric. Recode it, "
                "omit it from `pheno`, or select the other traits by name.",
                parameter="pheno",
            )
        return cls(name, numbers.to_numpy(), is_binary=False)

    @property
    def is_observed(self) -> BoolArray:
        """The (N,) mask of the samples with a value."""
        return ~np.isnan(self.values)

    @property
    def n_observed(self) -> int:
        """The number of samples with a value."""
        return int(np.count_nonzero(self.is_observed))

    @property
    def n_cases(self) -> int | None:
        """The number of cases, or None for a quantitative trait."""
        return int(np.nansum(self.values)) if self.is_binary else None

    def to_standardised(self, *, rank_normal: bool) -> Self:
        """Scale a quantitative trait, or its Blom scores if `rank_normal`, to mean 0 and SD 1."""
        if self.is_binary:
            return self
        values = self.values
        if rank_normal:
            from scipy.special import ndtri  # SciPy is slow to import.

            ranks = pl.Series(values, nan_to_null=True).rank()
            values = ndtri((ranks.to_numpy() - 0.375) / (ranks.count() + 0.25))
        return replace(self, values=(values - np.nanmean(values)) / np.nanstd(values, ddof=1))


class TraitSelection(NamedTuple):
    """The traits of a phenotype table.

    Attributes
    ----------
    columns
        One column for each trait.
    is_low_confidence
        The table's flags of low confidence, if it has any.
    description
        What the traits are, if the table is one of cluster membership.
    warnings
        Messages about excluded columns.
    """

    columns: pl.DataFrame
    is_low_confidence: BoolArray | None
    description: str | None
    warnings: list[str]


def select_trait_columns(pheno: Phenotypes, *, paper: bool) -> TraitSelection:
    """Select the traits of a cluster membership table, or else all but free-text columns."""
    table = pheno.values
    flag_names = _find_columns(table, "low_confidence")
    is_low_confidence = None
    if flag_names:
        flags = table[flag_names[0]].cast(pl.String).is_in(["true", "1", "yes"])
        is_low_confidence = flags.fill_null(False).to_numpy()
    membership_names, description = _find_membership_traits(table, paper=paper)
    table = table.select(membership_names) if membership_names else table.drop(flag_names)

    warnings = []
    text_names = [column.name for column in table if _is_free_text(column)]
    if 0 < len(text_names) < table.width:
        warnings.append(
            f"Excluded {format_list(text_names)} in {pheno.source_name}: a text column is a trait "
            "only if it has a binary coding such as no/yes."
        )
        table = pl.DataFrame([column for column in table if column.name not in text_names])
    return TraitSelection(table, is_low_confidence, description, warnings)


def _find_membership_traits(table: pl.DataFrame, *, paper: bool) -> tuple[list[str], str | None]:
    """Return the names and description of the traits, if `table` is one of cluster membership.

    The latent class model's table has a frailty. Its probabilities are calibrated, so a variant's
    effect on membership is linear in them, and their log odds would lose power.
    """
    log_odds_names = _find_columns(table, r"logodds_\d+")
    if not log_odds_names or not _find_columns(table, "cluster"):
        return [], None
    frailty_names = _find_columns(table, "frailty")
    probability_names = _find_columns(table, r"p_\d+")
    if frailty_names and len(log_odds_names) == 1:
        return frailty_names, "the posterior mean of the frailty that all diseases share"
    if frailty_names and probability_names and not paper:
        return probability_names, "the posterior probability of each latent class"
    return log_odds_names, "the log odds of membership of each trajectory cluster"


def _find_columns(table: pl.DataFrame, pattern: str) -> list[str]:
    return [name for name in table.columns if re.fullmatch(pattern, normalise_name(name))]


def _is_free_text(column: pl.Series) -> bool:
    """Return whether `column` has text values, none of which is a number or a binary label."""
    if column.dtype != pl.String:
        return False
    levels = column.drop_nulls().unique()
    has_binary_label = any(label in levels for coding in _BINARY_CODINGS for label in coding)
    has_number = levels.cast(pl.Float64, strict=False).count() > 0
    return len(levels) > 0 and not has_binary_label and not has_number
