"""What a result's report and `run.json` may state, and the masking that all reports share."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from multimorb.base.disclosure import DisclosureRule, MaskedCount
from multimorb.data.name_matching import normalise_code
from multimorb.report.tables import is_count_column

RARE_NAME = "[rare disease]"
#: Any other count column is treated as counting people, so that a new one is masked by default.
_NON_PERSON_COLUMNS = (
    "n_columns",
    "n_diseases",
    "n_groups",
    "n_levels",
    "n_lowered",
    "n_raised",
    "n_significant",
    "n_tested",
    "n_variables",
    "n_variants",
)


@dataclass(frozen=True)
class DisclosureControl:
    """A disclosure rule, and its consequences for one result on person-level data.

    Attributes
    ----------
    rule
        The minimum cell count rule.
    summary_line
        The exportable form of the result's summary line.
    n_people
        The number of people analysed, if known. If it is small, the report is withheld.
    rare_names
        The diseases and traits with too few cases to be named, normalised by `normalise_code`.
    options
        Exportable values of the options that hold counts of people.
    exportable_files
        Output files that satisfy the rule, besides the report, the figures and `run.json`.
    public_names
        Column names that the report states anyway, and that warnings may therefore retain.
    """

    rule: DisclosureRule
    summary_line: str
    n_people: int | None
    rare_names: frozenset[str] = frozenset()
    options: Mapping[str, Any] = field(default_factory=dict)
    exportable_files: tuple[str, ...] = ()
    public_names: tuple[str, ...] = ()

    @property
    def is_withheld(self) -> bool:
        """Whether the people analysed are themselves a small group."""
        return self.n_people is not None and bool(self.rule.is_small(self.n_people))

    def is_rare(self, name: str) -> bool:
        """Return whether a disease or a trait has too few cases to be named."""
        return normalise_code(name) in self.rare_names

    def mask_names(self, names: Iterable[str]) -> list[str]:
        """Replace the rare diseases among `names` with one placeholder."""
        return mask_names(names, self.rare_names)

    def mask_table(self, table: pl.DataFrame) -> pl.DataFrame:
        """Mask every small count of people, and every rare disease's name, in `table`."""
        masked = []
        for column in table:
            if column.dtype == pl.String and self.rare_names:
                names = [name and _mask_name(name, self.rare_names) for name in column]
                masked.append(pl.Series(column.name, names, pl.String))
            elif column.dtype.is_integer() and _is_person_column(column.name):
                counts = [None if n is None else self.rule.mask_count(n) for n in column]
                masked.append(build_count_column(column.name, counts))
        return table.with_columns(masked)


def find_rare_names(case_counts: Mapping[str, int], rule: DisclosureRule) -> frozenset[str]:
    """Return the normalised names of the diseases with too few cases, including those with none."""
    return frozenset(
        normalise_code(name) for name, count in case_counts.items() if not rule.is_sufficient(count)
    )


def mask_names(names: Iterable[str], rare_names: frozenset[str]) -> list[str]:
    """Replace those of `names` that are in `rare_names` with one placeholder."""
    return list(dict.fromkeys(_mask_name(name, rare_names) for name in names))


def build_count_column(name: str, counts: Iterable[MaskedCount | None]) -> pl.Series:
    """Return masked `counts` as a text column."""
    return pl.Series(name, [count and count.cell_text for count in counts], pl.String)


def _mask_name(name: str, rare_names: frozenset[str]) -> str:
    """Mask one disease, or the components of a composite outcome such as F32+F33."""
    if normalise_code(name) in rare_names:
        return RARE_NAME
    return "+".join(
        RARE_NAME if normalise_code(code) in rare_names else code for code in name.split("+")
    )


def _is_person_column(name: str) -> bool:
    return is_count_column(name) and name not in _NON_PERSON_COLUMNS
