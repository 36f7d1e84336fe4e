"""Gene set enrichment of each cluster's genes: `multimorb biology enrich`."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any, ClassVar, get_args

import numpy as np
import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count
from multimorb.base.parallel import open_executor
from multimorb.base.result import ColumnFormat, Provenance, Result
from multimorb.base.validation import (
    DEFAULT_SEED,
    check_choice,
    check_range,
    check_seed,
    check_type,
    ensure_list,
)
from multimorb.biology._enrich.set_tests import (
    Adjustment,
    Direction,
    GeneSetTester,
    find_set_members,
)
from multimorb.biology.gene_ids import GeneIdMatcher
from multimorb.biology.query_genes import QueryGenes, build_queries, describe_excluded_rows
from multimorb.data.genes import GeneLists, GeneMap, Genes, GeneSets, cast_to_schema
from multimorb.data.regions import to_genome_coordinate
from multimorb.genetics.filters import collect_input_files

#: The names of the two tests, which are also the names of their tables.
ORA = "over_representation"
GSEA = "gsea"
MAX_SET_SIZE = 10_000

_SET_COLUMNS = pl.Schema(
    {"cluster": pl.String(), "collection": pl.String(), "set": pl.String(), "n_genes": pl.Int64()}
)
_TEST_COLUMNS = pl.Schema({"p": pl.Float64(), "adjusted_p": pl.Float64(), "genes": pl.String()})
_SCHEMAS = {
    ORA: pl.Schema(
        {
            **_SET_COLUMNS,
            "n_overlap": pl.Int64(),
            "n_loci": pl.Int64(),
            "expected": pl.Float64(),
            "fold": pl.Float64(),
            **_TEST_COLUMNS,
        }
    ),
    GSEA: pl.Schema({**_SET_COLUMNS, "es": pl.Float64(), "nes": pl.Float64(), **_TEST_COLUMNS}),
}


@dataclass(frozen=True, repr=False, eq=False)
class EnrichResult(Result):
    """Enrichment tests of gene sets, from `enrich`.

    Attributes
    ----------
    over_representation
        One row per cluster and tested set, in ascending order of `p` within each collection: the
        overlap, its `expected` value, the `fold` enrichment, `p`, `adjusted_p` and the overlapping
        `genes`.
    gsea
        One row per cluster and tested set, in ascending order of `p` within each collection: the
        enrichment score `es`, its normalised value `nes`, `p`, `adjusted_p` and the leading-edge
        `genes`.
    counts
        Numbers of genes and of tested sets, for each cluster and collection.
    """

    over_representation: pl.DataFrame
    gsea: pl.DataFrame
    counts: pl.DataFrame

    _column_formats: ClassVar[Mapping[str, ColumnFormat]] = {
        "set": ColumnFormat("Gene set"),
        "n_genes": ColumnFormat("Set size"),
        "n_overlap": ColumnFormat("Overlap"),
        "n_loci": ColumnFormat("Loci"),
        "fold": ColumnFormat("Fold enrichment"),
        "es": ColumnFormat("ES"),
        "nes": ColumnFormat("NES"),
        "n_background": ColumnFormat("Background genes"),
        "n_in_sets": ColumnFormat("Genes in any set"),
        "n_chosen": ColumnFormat("Query genes"),
        "n_sets": ColumnFormat("Sets"),
        "n_over_representation": ColumnFormat("Over-representation tests"),
        "n_gsea": ColumnFormat("GSEA tests"),
    }

    @property
    def both(self) -> pl.DataFrame:
        """Both tests in one table, with `test`, `effect` (fold or NES) and `significant`."""
        tables = [
            table.select(*_SET_COLUMNS, "p", "adjusted_p", test=pl.lit(test), effect=effect_column)
            for test, table, effect_column in (
                (ORA, self.over_representation, "fold"),
                (GSEA, self.gsea, "nes"),
            )
        ]
        is_significant = pl.col("adjusted_p") < self.provenance.options["alpha"]
        return pl.concat(tables).with_columns(significant=is_significant)

    @property
    def unique(self) -> pl.DataFrame:
        """The sets that are significant, by either test, in exactly one cluster."""
        is_specific = pl.col("cluster").n_unique().over("collection", "set") == 1
        return self.both.filter("significant").filter(is_specific).drop("significant")

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return `over_representation` and `gsea` unless they are empty, `unique` and `counts`."""
        tests = {ORA: self.over_representation, GSEA: self.gsea}
        non_empty = {name: table for name, table in tests.items() if len(table)}
        return non_empty | {"unique": self.unique, "counts": self.counts}

    def get_main_table(self) -> pl.DataFrame:
        """Return the sets with the smallest p-values for each cluster and test."""
        ranked = self.both.sort("p", maintain_order=True)
        groups = ranked.group_by("cluster", "test", maintain_order=True)
        top_sets = groups.head(max(2, 10 // len(groups.len())))
        return top_sets.select("cluster", "test", "set", "n_genes", "effect", "p", "adjusted_p")

    def format_summary_line(self) -> str:
        """Return the numbers of significant and of tested sets."""
        n_tested = self.both.n_unique(["collection", "set"])
        n_significant = self.both.filter("significant").n_unique(["collection", "set"])
        clusters = self.counts["cluster"].unique(maintain_order=True)
        label = clusters[0] if len(clusters) == 1 else format_count(len(clusters), "cluster")
        return f"{n_significant:,} of {format_count(n_tested, 'gene set')} enriched in {label}"


def enrich(
    lists: Any,
    *,
    sets: GeneSets | Sequence[GeneSets],
    background: GeneLists | None = None,
    genes: Genes | None = None,
    gene_map: GeneMap | Sequence[GeneMap] = (),
    adjust: Adjustment = "holm",
    alpha: float = 0.05,
    top: int | None = None,
    min_size: int = 5,
    max_size: int = 2000,
    direction: Direction | None = None,
    locus_kb: float = 500,
    paper: bool = False,
    seed: int = DEFAULT_SEED,
    threads: int | None = None,
    executor: Executor | None = None,
) -> EnrichResult:
    """Test gene sets for enrichment, by over-representation analysis and preranked GSEA.

    Over-representation is tested among each cluster's query genes. GSEA also runs if the input has
    a p-value or a statistic for every gene. By default each locus counts once for a set, because
    neighbouring genes share one association signal.

    Parameters
    ----------
    lists
        One or several results of `map` or `genes`, or gene lists from `multimorb.read_gene_lists`.
    sets
        One or several collections from `multimorb.read_gene_sets`. P-values are adjusted within
        each collection, cluster and test.
    background
        The statistical background. The default is the genes that were tested or eligible for
        mapping or, if `lists` records neither, all of `genes`.
    genes
        Gene locations from `multimorb.read_genes`, for lists without positions.
    gene_map
        Tables from `multimorb.read_gene_map` that translate between kinds of gene identifier.
    adjust
        Multiple-testing correction: "holm", "bh" (Benjamini-Hochberg), or "simulated" for the
        family-wise error rate among random queries. With "simulated", GSEA uses Holm's method.
    alpha
        Threshold on the adjusted p-value of a set, and on the Holm-adjusted p-value of a query
        gene.
    top
        Number of top-ranked genes to use as the query, in place of selection by `alpha`.
    min_size, max_size
        Minimum and maximum number of background genes in a tested set.
    direction
        "up" for one-sided GSEA, the default for p-values; or "both" for two-sided GSEA, the default
        for signed statistics.
    locus_kb
        Maximum distance between neighbouring genes of one locus, in kilobases.
    paper
        Treat genes as independent, as the original papers do, with the hypergeometric test and
        standard GSEA. This suits gene lists that do not come from a GWAS.
    seed
        Seed of the random sets, the random queries and the tie-breaking.
    threads
        Number of threads. The default is one per available core.
    executor
        Executor that runs the tasks in place of a local thread pool.

    Returns
    -------
    EnrichResult
        The tests of every cluster and set.

    References
    ----------
    - Subramanian A, Tamayo P, Mootha VK, et al. (2005). Gene set enrichment analysis: a
      knowledge-based approach for interpreting genome-wide expression profiles. PNAS 102,
      15545–15550.
    - Korotkevich G, Sukhov V, Budin N, Shpak B, Artyomov MN, Sergushichev A (2021). Fast gene set
      enrichment analysis. bioRxiv. doi:10.1101/060012

    Examples
    --------
    >>> import multimorb as mm
    >>> study = mm.simulate.gwas(1, n_variants=12_000)
    >>> annotation = mm.simulate.annotation(1, study.variants, {"target": range(0, 600, 30)})
    >>> result = mm.biology.enrich(
    ...     mm.read_gene_lists(annotation.sets["target"][:15]),
    ...     sets=mm.read_gene_sets(annotation.sets),
    ...     genes=mm.read_genes(annotation.genes),
    ... )
    >>> result.over_representation["set", "n_overlap"].row(0)
    ('target', 15)
    """
    collections = ensure_list(sets)
    for collection in collections or [sets]:  # type: ignore[list-item]
        check_type("sets", collection, GeneSets, "GeneSets from multimorb.read_gene_sets")
    check_type(
        "background", background, GeneLists | None, "GeneLists from multimorb.read_gene_lists"
    )
    check_type("genes", genes, Genes | None, "Genes from multimorb.read_genes")
    check_choice("adjust", adjust, get_args(Adjustment))
    check_choice("direction", direction or "up", get_args(Direction))
    check_range("min_size", min_size, 1, MAX_SET_SIZE, integer=True)
    check_range("max_size", max_size, min_size, MAX_SET_SIZE, integer=True)
    check_range("locus_kb", locus_kb, 0, 100_000)
    check_seed(seed)
    collection_names = [collection.source_name for collection in collections]
    if len(set(collection_names)) < len(collection_names):
        raise InputError(
            f"The collections in `sets` must have unique names, not {collection_names}.",
            parameter="sets",
        )
    queries = build_queries(lists, alpha, top)
    matcher = GeneIdMatcher.from_gene_maps(gene_map)

    warnings = describe_excluded_rows(queries)
    tables = {test: [schema.to_frame()] for test, schema in _SCHEMAS.items()}
    count_rows = []
    with open_executor(threads, executor) as pool:
        tester = GeneSetTester(
            adjust, min_size, max_size, direction, None if paper else locus_kb, seed, pool
        )
        for input_query in queries:
            query = _prepare_query(input_query, background, genes, matcher, paper=paper)
            warnings += _describe_selection(query, input_query.n_selected)
            for collection in collections:
                results, counts = _test_collection(query, collection, tester, matcher)
                count_rows.append(counts)
                for test, table in results.items():
                    tables[test].append(table)

    over_representation = pl.concat(tables[ORA])
    gsea = pl.concat(tables[GSEA])
    if not len(over_representation) and not len(gsea):
        message = (
            f"No set could be tested. A set needs {min_size:,} to {max_size:,} genes (`min_size` "
            f"and `max_size`) among the {count_rows[0]['n_background']:,} of the background."
        )
        raise InputError(" ".join([message, *warnings]))

    options = {
        "sets": collection_names,
        "adjust": adjust,
        "alpha": alpha,
        "top": top,
        "min_size": min_size,
        "max_size": max_size,
        "direction": direction,
        "locus_kb": locus_kb,
        "paper": paper,
    }
    sources = collect_input_files(
        *(query.gene_lists for query in queries),
        *collections,
        background,
        genes,
        *matcher.gene_maps,
    )
    provenance = Provenance(
        "biology enrich",
        options,
        seed,
        tuple(dict.fromkeys(sources)),
        tuple(dict.fromkeys(warnings + matcher.warnings)),
    )
    provenance.emit_warnings()
    return EnrichResult(provenance, over_representation, gsea, pl.DataFrame(count_rows))


def _prepare_query(
    query: QueryGenes,
    background: GeneLists | None,
    genes: Genes | None,
    matcher: GeneIdMatcher,
    *,
    paper: bool,
) -> QueryGenes:
    """Return `query` with one row per background gene, in genomic order."""
    if background is not None:
        query = query.apply_background(background.table, background.source_name, matcher)
    elif not query.is_complete:
        if query.gene_lists.background is not None:
            query = query.apply_background(query.gene_lists.background, "its background", matcher)
        elif genes is not None:
            query = query.apply_background(genes.table, genes.source_name, matcher)
        else:
            raise InputError(
                f"{query.source_name} has no background. Pass the eligible genes as `background`, "
                "or all gene locations as `genes`.",
                parameter="background",
            )

    query = query.annotate_genes(genes, matcher)
    if not paper:
        if not query.has_positions:
            raise InputError(
                f"{query.source_name} has no positions, which are required to group genes into "
                "loci. Pass gene locations as `genes`, or pass `paper=True` if the genes are not "
                "from a GWAS.",
                parameter="genes",
            )
        if n_missing := query.table["start"].null_count():
            matcher.warnings.append(
                f"{query.source_name}: {n_missing:,} genes have no position, and each counts as a "
                "separate locus."
            )
    order = np.argsort(to_genome_coordinate(query.table, "start"), kind="stable")
    return replace(query, table=query.table[order])


def _describe_selection(query: QueryGenes, n_input_genes: int) -> list[str]:
    """Return warnings if the background excluded any of `n_input_genes`, or none is selected."""
    warnings = []
    if query.n_selected < n_input_genes:
        warnings.append(
            f"{query.cluster}: excluded {n_input_genes - query.n_selected:,} of {n_input_genes:,} "
            "genes, which are not in the background."
        )
    if not query.n_selected:
        message = f"{query.cluster}: no gene is selected, so over-representation is not tested."
        if query.is_complete:
            message += " Set `top` to select the top-ranked genes."
        warnings.append(message)
    return warnings


def _test_collection(
    query: QueryGenes, collection: GeneSets, tester: GeneSetTester, matcher: GeneIdMatcher
) -> tuple[dict[str, pl.DataFrame], dict[str, Any]]:
    """Return the table of each test that applies to `collection`, and the row of `counts`."""
    members = find_set_members(query, collection, matcher)
    results = {
        ORA: tester.run_over_representation(query, members),
        GSEA: tester.run_gsea(query, members),
    }
    counts = {
        "cluster": query.cluster,
        "collection": collection.source_name,
        "n_background": len(query.table),
        "n_in_sets": members["row"].n_unique(),
        "n_chosen": query.n_selected,
        "n_sets": collection.table["set"].n_unique(),
        "n_over_representation": len(results[ORA]),
        "n_gsea": len(results[GSEA]),
    }
    labels = {"cluster": pl.lit(query.cluster), "collection": pl.lit(collection.source_name)}
    tables = {
        test: cast_to_schema(table.with_columns(**labels), _SCHEMAS[test]).sort("p", "set")
        for test, table in results.items()
        if len(table)
    }
    return tables, counts
