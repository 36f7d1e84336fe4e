"""Gene-based association tests: `multimorb biology genes`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count, format_list
from multimorb.base.parallel import open_executor
from multimorb.base.result import ColumnFormat, Provenance, Result
from multimorb.base.validation import (
    DEFAULT_SEED,
    check_range,
    check_seed,
    check_type,
    ensure_list,
)
from multimorb.biology._genes.inputs import TraitPValues, read_gene_variants
from multimorb.biology._genes.tasks import build_gene_tasks, run_gene_tasks
from multimorb.biology.gene_ids import GeneIdMatcher
from multimorb.biology.gene_regions import Window, add_flanks, parse_window
from multimorb.biology.query_genes import build_queries, compute_gene_z, describe_excluded_rows
from multimorb.data.exclusions import ExclusionLog
from multimorb.data.genes import (
    GENE_LIST_SCHEMA,
    GENE_SCHEMA,
    GeneLists,
    GeneMap,
    Genes,
    cast_to_schema,
)
from multimorb.data.genotypes import Genotypes
from multimorb.data.sumstats import Sumstats
from multimorb.data.variant_index import VariantIndex
from multimorb.data.variants import get_chromosome_sort_key
from multimorb.genetics._ld.haplotypes import check_genotypes
from multimorb.genetics.filters import collect_input_files
from multimorb.genetics.significant_variants import check_trait_names
from multimorb.numerics.multiple_testing import adjust_holm_neg_log10

MAX_TRAITS = 50
#: The significance threshold on a gene's Holm-adjusted p-value.
ALPHA = 0.05
_GENE_TEST_SCHEMA = pl.Schema(
    {
        "trait": pl.String(),
        **GENE_SCHEMA,
        "n_variants": pl.Int64(),
        **dict.fromkeys(("p_mean", "p_top", "p", "p_holm", "neg_log10_p", "z"), pl.Float64()),
    }
)


@dataclass(frozen=True, repr=False, eq=False)
class GenesResult(Result):
    """Gene-based association tests, from `genes`.

    Attributes
    ----------
    genes
        One row per trait and tested gene, in genomic order: `n_variants`, `p_mean`, `p_top`, their
        combination `p` with its `neg_log10_p` and `z`, and the Holm-adjusted `p_holm`.
    counts
        For each trait, the numbers of genes and of GWAS rows that were used, or excluded for each
        reason.
    """

    genes: pl.DataFrame
    counts: pl.DataFrame

    _column_formats: ClassVar[Mapping[str, ColumnFormat]] = {
        "p_mean": ColumnFormat("p (mean χ²)", "p"),
        "p_top": ColumnFormat("p (top variant)", "p"),
        "p_holm": ColumnFormat("Holm-adjusted p", "p"),
        "n_tested": ColumnFormat("Genes tested"),
        "n_significant": ColumnFormat("Significant genes"),
        "n_genes": ColumnFormat("Genes"),
        "fate": ColumnFormat("Status"),
    }

    @property
    def lists(self) -> GeneLists:
        """The tested genes, as input for `enrich` and `network`."""
        table = cast_to_schema(self.genes.rename({"trait": "cluster"}), GENE_LIST_SCHEMA)
        return GeneLists(table, "the gene tests", sources=(), clusters=tuple(self.traits["trait"]))

    @property
    def traits(self) -> pl.DataFrame:
        """Each trait's number of tested genes, and of genes with `p_holm` below 0.05."""
        return self.genes.group_by("trait", maintain_order=True).agg(
            n_tested=pl.len(), n_significant=(pl.col("p_holm") < ALPHA).sum()
        )

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return `genes`, `traits` and `counts`."""
        return {"genes": self.genes, "traits": self.traits, "counts": self.counts}

    def get_top_genes(self, n: int) -> pl.DataFrame:
        """Return each trait's `n` genes with the smallest p-values."""
        ranked = self.genes.sort(
            pl.col("trait").rle_id(), -pl.col("neg_log10_p"), maintain_order=True
        )
        top_genes = ranked.filter(pl.int_range(pl.len()).over("trait") < n)
        top_genes = top_genes.with_columns(gene=pl.coalesce("symbol", "gene"))
        return top_genes["trait", "gene", "chrom", "n_variants", "p_mean", "p_top", "p", "p_holm"]

    def get_main_table(self) -> pl.DataFrame:
        """Return the genes with the smallest p-values for each trait."""
        return self.get_top_genes(max(3, 10 // len(self.traits)))

    def format_summary_line(self) -> str:
        """Return the numbers of tested and of significant genes."""
        trait_names = format_list(self.traits["trait"], max_items=3)
        significant_counts = [f"{count:,}" for count in self.traits["n_significant"]]
        return (
            f"{format_count(self.genes['gene'].n_unique(), 'gene')} tested for {trait_names}; "
            f"significant after Holm correction: {format_list(significant_counts, max_items=3)}"
        )


def genes(
    sumstats: Sumstats | Sequence[Sumstats] | GeneLists | Sequence[GeneLists],
    *,
    ld: Genotypes | None = None,
    genes: Genes | None = None,
    window: Window = 10,
    maf: float = 0,
    gene_map: GeneMap | Sequence[GeneMap] = (),
    seed: int = DEFAULT_SEED,
    threads: int | None = None,
    executor: Executor | None = None,
) -> GenesResult:
    """Test each gene for association, from the p-values of its variants and their LD.

    The mean test refers the sum of χ² to its exact null distribution. The top test evaluates the
    smallest p-value by importance sampling. The Cauchy combination test merges the two. These are
    the models of MAGMA, but the computation differs, so the p-values are not identical to MAGMA's.

    Parameters
    ----------
    sumstats
        One or several GWAS from `multimorb.read_sumstats`; p-values with rsIDs or positions are
        sufficient. Alternatively, MAGMA's results from `multimorb.read_gene_lists`, which are only
        adjusted for multiple testing.
    ld
        LD reference panel from `multimorb.read_genotypes`, of the GWAS's ancestry and on the genome
        build of `genes`. Required for GWAS input.
    genes
        Gene locations from `multimorb.read_genes`. Required for GWAS input.
    window
        Flank on each side of a gene in kilobases, or a pair of upstream and downstream flanks.
    maf
        Minimum minor allele frequency in the panel.
    gene_map
        Tables from `multimorb.read_gene_map` that supply symbols for the gene identifiers.
    seed
        Seed of the importance sampling.
    threads
        Number of threads. The default is one per available core.
    executor
        Executor that runs the tasks in place of a local thread pool.

    Returns
    -------
    GenesResult
        The p-values of every trait and gene.

    References
    ----------
    - de Leeuw CA, Mooij JM, Heskes T, Posthuma D (2015). MAGMA: generalized gene-set analysis of
      GWAS data. PLoS Computational Biology 11, e1004219.
    - Liu Y, Xie J (2020). Cauchy combination test: a powerful test with analytic p-value
      calculation under arbitrary dependency structures. Journal of the American Statistical
      Association 115, 393–402.

    Examples
    --------
    >>> from pathlib import Path
    >>> import multimorb as mm
    >>> from multimorb.io.genotypes.plink import write_bed
    >>> study = mm.simulate.gwas(1, n_variants=4000, n_people=200)
    >>> write_bed(Path("panel"), study.variants, study.calls(), study.male)
    >>> annotation = mm.simulate.annotation(1, study.variants, {})
    >>> result = mm.biology.genes(
    ...     mm.read_sumstats(study.tables["x"], name="x"),
    ...     ld=mm.read_genotypes("panel"),
    ...     genes=mm.read_genes(annotation.genes),
    ... )
    >>> result.traits["trait", "n_tested"].row(0)
    ('x', 208)
    """
    inputs: list[Any] = ensure_list(sumstats)
    matcher = GeneIdMatcher.from_gene_maps(gene_map)
    check_type("genes", genes, Genes | None, "Genes from multimorb.read_genes")
    if inputs and isinstance(inputs[0], GeneLists):
        result = _adjust_external_results(inputs, genes, matcher)
        result.provenance.emit_warnings()
        return result

    check_trait_names(inputs)
    if not 1 <= len(inputs) <= MAX_TRAITS:
        raise InputError(
            f"`sumstats` must have 1 to {MAX_TRAITS} traits, not {len(inputs):,}.",
            parameter="sumstats",
        )
    if ld is None or genes is None:
        raise InputError(
            "Gene tests require an LD reference panel (`ld`) and gene locations (`genes`).",
            parameter="ld" if ld is None else "genes",
        )
    check_genotypes(ld)
    check_range("maf", maf, 0, 0.5)
    check_seed(seed)

    regions = add_flanks(genes, window)
    variants, build = read_gene_variants(ld, genes, regions, maf)
    index = VariantIndex(variants, alleles=True)
    traits = [TraitPValues.from_sumstats(gwas, index, ld.name) for gwas in inputs]
    tasks = build_gene_tasks(ld, variants, regions, [trait.neg_log10_p for trait in traits])
    del variants, index  # Release their memory before the tests run.
    with open_executor(threads, executor) as pool:
        statistics = run_gene_tasks(tasks, len(regions), seed, pool)

    annotation = genes.table.with_columns(symbol=matcher.find_symbols(genes.table))
    gene_tables = []
    count_tables = []
    for trait_index, trait in enumerate(traits):
        tested = annotation.with_columns(
            trait=pl.lit(trait.name),
            n_variants=statistics.n_variants[:, trait_index],
            p_mean=10 ** -statistics.mean[:, trait_index],
            p_top=10 ** -statistics.top[:, trait_index],
            neg_log10_p=statistics.combined[:, trait_index],
        ).filter(pl.col("n_variants") > 0)
        gene_tables.append(_add_adjusted_p(tested))
        count_tables.append(_tabulate_counts(trait, genes, len(tested)))

    options = {
        "ld": ld.name,
        "genes": genes.source_name,
        "window": parse_window(window),
        "maf": maf,
        "build": build,
    }
    sources = (
        *(trait.source for trait in traits if trait.source),
        *collect_input_files(ld, genes, *matcher.gene_maps),
    )
    warnings = tuple(warning for trait in traits for warning in trait.warnings)
    provenance = Provenance("biology genes", options, seed, sources, warnings)
    provenance.emit_warnings()
    return GenesResult(provenance, pl.concat(gene_tables), pl.concat(count_tables))


def _add_adjusted_p(table: pl.DataFrame) -> pl.DataFrame:
    """Derive `p`, `p_holm` and `z` from one trait's `neg_log10_p`, and sort in genomic order."""
    neg_log10_p = table["neg_log10_p"].to_numpy()
    table = table.with_columns(
        p=10**-neg_log10_p,
        p_holm=10 ** -adjust_holm_neg_log10(neg_log10_p),
        z=compute_gene_z(neg_log10_p),
    )
    table = cast_to_schema(table, _GENE_TEST_SCHEMA)
    return table.sort(get_chromosome_sort_key(), "start", "end", "gene")


def _tabulate_counts(trait: TraitPValues, genes: Genes, n_tested: int) -> pl.DataFrame:
    """Return one trait's numbers of used and excluded genes, and then of GWAS rows."""
    gene_exclusions = ExclusionLog(Counter(genes.left_out))
    gene_exclusions.add_counts(
        {"the gene has no variant in both the GWAS and the panel": len(genes.table) - n_tested}
    )
    n_used = int(np.isfinite(trait.neg_log10_p).sum())
    gene_counts = gene_exclusions.to_table(n_tested, "tested", "n_genes")
    variant_counts = trait.exclusions.to_table(n_used, "used", "n_variants")
    table = pl.concat([gene_counts, variant_counts], how="diagonal")
    return table.select(pl.lit(trait.name).alias("trait"), pl.all())


def _adjust_external_results(
    gene_lists: Sequence[GeneLists], genes: Genes | None, matcher: GeneIdMatcher
) -> GenesResult:
    """Apply Holm's correction to gene p-values from another program, such as MAGMA."""
    queries = build_queries(gene_lists, ALPHA, top=None, parameter="sumstats")
    gene_tables = []
    for query in queries:
        table = query.annotate_genes(genes, matcher).table
        if not query.is_complete or not table["neg_log10_p"].count():
            raise InputError(
                f"{query.source_name} must have the p-value of every gene that was tested."
            )
        gene_tables.append(_add_adjusted_p(table.rename({"cluster": "trait"})))

    sources = collect_input_files(
        *(query.gene_lists for query in queries), genes, *matcher.gene_maps
    )
    warnings = (*describe_excluded_rows(queries), *matcher.warnings)
    provenance = Provenance(
        "biology genes", {"ld": None}, DEFAULT_SEED, tuple(dict.fromkeys(sources)), warnings
    )
    count_rows = [(query.cluster, "read", len(query.table)) for query in queries]
    counts = pl.DataFrame(count_rows, ["trait", "fate", "n_genes"], orient="row")
    return GenesResult(provenance, pl.concat(gene_tables), counts)
