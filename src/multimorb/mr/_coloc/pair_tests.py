"""Colocalisation tests of the exposure against one trait, or every gene of one tissue.

The columns with suffix 1 describe the exposure, and those with suffix 2 the other trait. The column
`index` is a variant's row in the exposure's subset.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.result import SourceFile
from multimorb.data.sumstats import ScanStatistics, Sumstats
from multimorb.data.variants import VARIANT_SCHEMA, VariantQuery, format_variant_label
from multimorb.genetics.variant_matching import (
    TableInfo,
    VariantMatches,
    format_no_match_error,
    match_variants,
)
from multimorb.mr._coloc.abf import ColocPriors, ColocTrait, compute_posteriors, extract_statistics
from multimorb.mr._coloc.loci import MAX_REGION_ROWS, ColocLoci

#: With fewer variants, H4 cannot be distinguished from H3, and `colocalised` is null.
MIN_LOCUS_VARIANTS = 10
#: Per-variant results are retained for this many tests with the highest PP.H4, and for all
#: colocalised tests.
N_TOP_TESTS = 4
_TEST_KEYS = ["locus_index", "gene"]
#: The statistics are unsigned, so a frequency may refer to either allele and cannot aid matching.
_NULL_FREQUENCY = pl.lit(None, pl.Float64).alias("eaf")
_OUTSIDE_REASON = "the variant is not among the exposure's at these loci"
_NO_VARIANCE_REASON = "it has no standard error, nor a sample size and frequency to derive one"
_DUPLICATE_REASON = "the row repeats a variant"


class TraitTestResult(NamedTuple):
    """The tests of one file against the exposure.

    Attributes
    ----------
    tests
        Its rows of the `coloc` table: one per locus and gene.
    variants
        Its rows of the `variants` table.
    summary
        Its row of the `traits` table, without the counts of tests.
    exclusion_counts
        Number of unused rows by reason.
    warnings
        Messages about the file.
    source
        The file and its checksum, if it is not a data frame.
    """

    tests: pl.DataFrame
    variants: pl.DataFrame
    summary: dict[str, Any]
    exclusion_counts: Counter[str]
    warnings: list[str]
    source: SourceFile | None


@dataclass(frozen=True)
class ColocTask:
    """A task that tests one file against `exposure` at `loci`.

    A test is colocalised if its PP.H4 is at least `threshold`.
    """

    loci: ColocLoci
    exposure: ColocTrait
    priors: ColocPriors
    threshold: float

    def __call__(self, trait: ColocTrait) -> TraitTestResult:
        """Read `trait`, and test every locus and, for a tissue, every gene."""
        sumstats = trait.sumstats
        query = VariantQuery.from_tables(self._exposure_variants)
        rows, variants, statistics = _read_usable_rows(sumstats, query)
        matches = self._match_to_exposure(sumstats, variants)
        # As in coloc, the standard deviation is estimated from all the variants of a regional file.
        if len(rows) < statistics.n_rows <= MAX_REGION_ROWS:
            rows, _, statistics = _read_usable_rows(sumstats, None)
        match_by_key = matches.table.select(
            "key",
            index=pl.when("present").then("index_y"),
            cause=pl.col("cause").cast(pl.Categorical),
        )
        rows = rows.join(match_by_key, "key", "left", maintain_order="left").drop("key")
        exclusion_counts = statistics.exclusion_counts + _count_causes(rows["cause"])
        n_matched = rows["index"].count()
        exclusion_counts[_OUTSIDE_REASON] = statistics.n_rows - exclusion_counts.total() - n_matched

        file_warnings = (*sumstats.description.warnings, *statistics.describe_corrections())
        warnings = [f"{sumstats.source_name}: {message}" for message in file_warnings]
        warnings += matches.warnings
        if _has_only_significant_eqtls(rows):
            warnings.append(
                f"{sumstats.source_name} appears to contain only significant eQTLs, which inflates "
                "PP.H4. Use the file of all variant-gene pairs."
            )

        rows, exposure_scale, trait_scale = self._compute_log_abfs(rows.drop("cause"), trait)
        complete_rows = rows.drop_nulls(["log_abf_1", "log_abf_2"])
        exclusion_counts[_NO_VARIANCE_REASON] += len(rows) - len(complete_rows)
        if not len(complete_rows):
            raise InputError(
                f"{sumstats.source_name} and {self.exposure.sumstats.source_name}: one has no "
                "standard errors, nor the sample sizes (`n`) and frequencies to derive them."
            )
        rows = _deduplicate_variants(complete_rows)
        exclusion_counts[_DUPLICATE_REASON] += len(complete_rows) - len(rows)
        if not len(rows):
            raise InputError(
                f"{sumstats.source_name}: every variant at these loci is repeated with different "
                "results, which suggests multiple genes or traits. Pass a file of eQTLs as `eqtl`, "
                'and name the column that separates the results with `columns={"gene": "NAME"}`.'
            )

        tests, variant_results = self._test_loci(rows)
        summary = {
            "trait": sumstats.name,
            "file": sumstats.source_name,
            "n_rows": statistics.n_rows,
            "n_used": len(rows),
            "scale": trait_scale,
            "exposure_scale": exposure_scale,
        }
        return TraitTestResult(
            tests=self._label_tests(tests, sumstats.name),
            variants=self._label_tests(variant_results, sumstats.name),
            summary=summary,
            exclusion_counts=exclusion_counts,
            warnings=warnings,
            source=statistics.source or sumstats.get_source(),
        )

    @cached_property
    def _exposure_variants(self) -> pl.DataFrame:
        """The exposure's variants, with the columns that `match_variants` needs."""
        rows = self.loci.exposure.rows
        z = extract_statistics(rows)["z"]
        return rows.select(
            *VARIANT_SCHEMA, "problem", _NULL_FREQUENCY, z, index=pl.int_range(pl.len())
        )

    def _match_to_exposure(self, sumstats: Sumstats, variants: pl.DataFrame) -> VariantMatches:
        """Match the distinct `variants` of `sumstats` to the exposure's; raise if none matches."""
        exposure = self.exposure.sumstats
        trait_info = TableInfo(sumstats.source_name, sumstats.description.build)
        exposure_info = TableInfo(exposure.source_name, exposure.description.build)
        if not len(variants):
            raise InputError(
                f"{trait_info} has none of the variants of {exposure_info} in these regions. Both "
                "files need rsIDs, or positions on one genome build."
            )
        table_infos = (trait_info, exposure_info)
        matches = match_variants(variants, self._exposure_variants, table_infos, "same-strand")
        if not matches.table["present"].any():
            raise InputError(format_no_match_error(variants, matches, table_infos))
        return matches

    def _compute_log_abfs(
        self, rows: pl.DataFrame, trait: ColocTrait
    ) -> tuple[pl.DataFrame, str, str]:
        """Return both traits' log ABFs at the matched `rows`, and their scales, exposure first.

        A missing allele frequency is filled from the other trait.
        """
        usable_se = pl.when(pl.col("problem").is_null()).then("se")
        exposure_rows = extract_statistics(self.loci.exposure.rows.with_columns(usable_se))
        exposure_eaf = exposure_rows["eaf"]
        median_eaf = rows.drop_nulls("index").group_by("index").agg(pl.col("eaf").median())
        trait_eaf = exposure_eaf.clear(len(exposure_rows))
        trait_eaf = trait_eaf.scatter(median_eaf["index"], median_eaf["eaf"])
        rows = rows.with_columns(pl.col("eaf").fill_null(exposure_eaf.gather(rows["index"])))
        exposure_rows = exposure_rows.with_columns(pl.col("eaf").fill_null(trait_eaf))

        exposure_rows, exposure_scale = self.exposure.add_log_abf(exposure_rows, "log_abf_1")
        rows, trait_scale = trait.add_log_abf(rows, "log_abf_2")
        if "gene" not in rows:
            rows = rows.with_columns(gene=pl.lit("", pl.Categorical))
        rows = rows.drop_nulls("index").select("index", "gene", "log_abf_2", z_2="z")
        rows = rows.hstack(exposure_rows.select("log_abf_1", z_1="z")[rows["index"]])
        return rows, exposure_scale, trait_scale

    def _test_loci(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the posteriors for each locus and gene, and the variants of the top tests."""
        membership = self.loci.membership.cast({"locus_index": pl.Int64})
        rows = rows.join(membership, "index", maintain_order="left")
        variant_info = self.loci.exposure.rows.select("chrom", "pos", snp=format_variant_label())
        test_order: list[str | pl.Expr] = ["locus_index", pl.col("gene").cast(pl.String)]
        tests = compute_posteriors(rows, _TEST_KEYS, self.priors).sort(test_order)
        has_enough_variants = pl.col("n_variants") >= MIN_LOCUS_VARIANTS
        tests = tests.with_columns(
            top_snp=variant_info["snp"].gather(tests["index"]),
            colocalised=pl.when(has_enough_variants).then(pl.col("pp_h4") >= self.threshold),
        )

        ranking_score = pl.when(has_enough_variants).then("pp_h4").otherwise(0.0)
        rank = ranking_score.rank("ordinal", descending=True)
        top_tests = tests.filter(pl.col("colocalised") | (rank <= N_TOP_TESTS))
        rows = rows.join(top_tests, _TEST_KEYS, "semi").sort(*test_order, "index")
        joint_log_abf = pl.col("log_abf_1") + pl.col("log_abf_2")
        relative_abf = (joint_log_abf - joint_log_abf.max().over(_TEST_KEYS)).exp()
        variants = rows.hstack(variant_info[rows["index"]]).select(
            *_TEST_KEYS,
            *("snp", "chrom", "pos", "z_1", "z_2", "log_abf_1", "log_abf_2"),
            pp_shared=relative_abf / relative_abf.sum().over(_TEST_KEYS),
        )
        return tests.drop("index"), variants

    def _label_tests(self, table: pl.DataFrame, trait_name: str) -> pl.DataFrame:
        """Replace the `_TEST_KEYS` of `table` by the output columns `trait`, `locus` and `gene`."""
        return table.select(
            pl.lit(trait_name).alias("trait"),
            self.loci.table["locus"].gather(table["locus_index"]),
            pl.col("gene").cast(pl.String).replace("", None),
            pl.exclude(_TEST_KEYS),
        )


def _read_usable_rows(
    sumstats: Sumstats, query: VariantQuery | None
) -> tuple[pl.DataFrame, pl.DataFrame, ScanStatistics]:
    """Return the statistics of the usable rows, their distinct variants and the scan's counts.

    The column `key`, a hash of the variant, links the two tables.
    """
    statistics = ScanStatistics(with_checksum=True)
    row_chunks = []
    variant_chunks = []
    for chunk in sumstats.scan_rows(query, statistics):
        chunk = chunk.filter(pl.col("problem").is_null())
        chunk = chunk.with_columns(key=pl.struct(*VARIANT_SCHEMA).hash())
        identifiers = chunk.select("key", pl.col("^gene$").fill_null("").cast(pl.Categorical))
        row_chunks.append(extract_statistics(chunk).hstack(identifiers))
        variant_chunks.append(chunk.select(*VARIANT_SCHEMA, "key", _NULL_FREQUENCY).unique("key"))
    if not row_chunks:
        return pl.DataFrame(), pl.DataFrame(), statistics
    return pl.concat(row_chunks), pl.concat(variant_chunks).unique("key").sort("key"), statistics


def _count_causes(causes: pl.Series) -> Counter[str]:
    counts = causes.drop_nulls().cast(pl.String).value_counts().sort("cause")
    return Counter(dict(counts.iter_rows()))


def _has_only_significant_eqtls(rows: pl.DataFrame) -> bool:
    """Return whether `rows` are at least 100 eQTLs, of which under 10% have |z| < 2."""
    if "gene" not in rows or len(rows) < 100:
        return False
    return bool((rows["z"] < 2).mean() < 0.1)  # type: ignore[operator]


def _deduplicate_variants(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep one row per gene and variant if its duplicates agree in z, and none if they conflict."""
    pair_key = pl.col("gene").to_physical().cast(pl.Int64) * 2**32 + pl.col("index")
    rows = rows.with_columns(key=pair_key).sort("key", "log_abf_2")
    key = pl.col("key")
    z = pl.col("z_2")
    is_duplicate = (key == key.shift()).fill_null(False)
    conflicting_keys = key.filter(is_duplicate & ((z - z.shift()).abs() > 1e-6))
    return rows.filter(~is_duplicate & ~key.is_in(conflicting_keys.implode())).drop("key")
