"""Sample lists and phenotype tables, and the matching of sample ids between files."""

from dataclasses import dataclass

import polars as pl

from multimorb.base.arrays import IntArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.base.result import SourceFile


@dataclass(frozen=True, eq=False, repr=False)
class People:
    """A list of samples. Create it with `multimorb.read_people`.

    Attributes
    ----------
    ids
        Each sample's `id`, and its `family` if the table has PLINK's FID.
    source_name
        Name of the list in messages.
    sources
        Names and checksums of the files that were read.
    """

    ids: pl.DataFrame
    source_name: str
    sources: tuple[SourceFile, ...]

    def find_rows(self, samples: pl.DataFrame, samples_name: str) -> IntArray:
        """Return the row of each of `samples` in this list, or -1 if it is absent.

        Samples are matched by `id` and, if any id is duplicated, also by `family`. Letter case and
        leading zeros, which spreadsheets change, matter only if they distinguish two samples. An id
        such as 7_12, as in BGEN files, also matches FID 7 with IID 12, as in REGENIE.
        `samples_name` names `samples` in error messages.
        """
        query = samples.select("id", "family")
        target = _join_ids(self.ids.select("id", "family"), query)
        query = _join_ids(query, target)

        keys = ["id"]
        duplicates = pl.concat(
            ids.filter(ids.is_duplicated()) for ids in (query["id"], target["id"])
        )
        if len(duplicates):
            keys.append("family")
            for table, name in (query, samples_name), (target, self.source_name):
                if table["family"].null_count() or table.is_duplicated().any():
                    raise InputError(
                        f"Several people have the id {duplicates[0][:60]!r}, so they are told "
                        f"apart by family. But {name} lacks a column FID that does so."
                    )

        rows = _match_rows(query.select(keys), target.select(keys))
        if (rows >= 0).sum() < min(len(query), len(target)):
            normalised = [table.select(map(_normalise_ids, keys)) for table in (query, target)]
            if not any(table.is_duplicated().any() for table in normalised):
                return _match_rows(*normalised)
        return rows

    def format_mismatch(self, samples: pl.DataFrame, samples_name: str) -> str:
        """Return the error message for `samples` that have no id in common with this list."""
        if not len(self):
            return f"There are no samples in {self.source_name}."
        return (
            f"No id in {self.source_name} matches one in {samples_name}. People are matched by id, "
            f"never by row. The first has ids such as {_format_example_ids(self.ids)}, and the "
            f"second {_format_example_ids(samples)}."
        )

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"People({len(self):,})"


@dataclass(frozen=True, eq=False, repr=False)
class Phenotypes(People):
    """Traits or covariates of samples. Create it with `multimorb.read_phenotypes`.

    Attributes
    ----------
    values
        One column for each trait: numbers if it is continuous, and strings if it is categorical or
        has only two values.
    warnings
        Warnings from reading the files.
    """

    values: pl.DataFrame
    warnings: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"Phenotypes({len(self):,} people, {self.values.width:,} columns)"


def expand_scientific_ids(column: str) -> pl.Expr:
    """Return the ids of `column` with scientific notation expanded: R writes 100000 as 1e+05."""
    ids = pl.col(column)
    scientific = pl.when(ids.str.contains(r"^\d(\.\d+)?[eE]\+(0[5-9]|1[0-4])$")).then(ids)
    return scientific.cast(pl.Float64).cast(pl.Int64).cast(pl.String).fill_null(ids)


def _format_example_ids(samples: pl.DataFrame) -> str:
    return format_list(repr(sample_id[:40]) for sample_id in samples["id"][:3])


def _join_ids(table: pl.DataFrame, other: pl.DataFrame) -> pl.DataFrame:
    """Rewrite the ids of `table` as FID_IID where `other` has them only in that form.

    A missing FID stands for the IID or for 0, which are PLINK's two defaults.
    """
    has_family = pl.col("family").fill_null("0") != "0"
    joined_ids = other.filter(~has_family, pl.col("id").str.contains("_", literal=True))["id"]
    if not len(joined_ids):
        return table
    unmatched_ids = joined_ids.filter(~joined_ids.is_in(table["id"].implode())).implode()
    prefixes = [pl.col("family").fill_null("0"), pl.when(~has_family).then("id")]
    candidates = [pl.concat_str(prefix, "id", separator="_") for prefix in prefixes]
    is_unmatched = ~pl.col("id").is_in(other["id"].implode())
    match = pl.coalesce(
        pl.when(is_unmatched & candidate.is_in(unmatched_ids)).then(candidate)
        for candidate in candidates
    )
    if not table.select(match.count()).item():
        return table
    # Rows without a match are joined too, or the IIDs that their families share would collide.
    fallback = pl.when(is_unmatched & has_family).then(candidates[0])
    return table.with_columns(id=pl.coalesce(match, fallback, "id"))


def _normalise_ids(column: str) -> pl.Expr:
    """Return ids in a form that survives a spreadsheet, which turns 0042 into 42 or adds commas."""
    ids = expand_scientific_ids(column).str.normalize("NFKC").str.to_lowercase()
    is_grouped = ids.str.contains(r"^\d{1,3}([,. ]\d{3})+$")
    ungrouped = pl.when(is_grouped).then(ids.str.replace_all(r"\D", "")).otherwise(ids)
    return ungrouped.str.strip_chars_start("0")


def _match_rows(query: pl.DataFrame, target: pl.DataFrame) -> IntArray:
    if query.equals(target):
        return pl.int_range(len(query), eager=True).to_numpy(writable=True)
    indexed = target.with_columns(row=pl.int_range(pl.len()))
    matches = query.join(indexed, query.columns, "left", maintain_order="left")
    return matches["row"].fill_null(-1).to_numpy(writable=True)
