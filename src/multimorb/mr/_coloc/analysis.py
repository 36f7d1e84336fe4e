"""The analysis `mr coloc`."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, ClassVar

import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.base.parallel import map_with_progress, open_executor
from multimorb.base.result import ColumnFormat, Provenance, Result, collect_sources
from multimorb.base.validation import DEFAULT_SEED, check_range, check_type, ensure_list
from multimorb.data.clusters import Clusters
from multimorb.data.genotypes import Genotypes
from multimorb.data.name_matching import find_by_name
from multimorb.data.sumstats import Sumstats
from multimorb.genetics._clump import validate_clump_options
from multimorb.genetics.significant_variants import check_trait_names
from multimorb.mr._coloc.abf import POSTERIOR_COLUMNS, ColocPriors, ColocTrait
from multimorb.mr._coloc.loci import ColocLoci, LeadVariantOptions, build_loci
from multimorb.mr._coloc.pair_tests import ColocTask, TraitTestResult
from multimorb.numerics.multiple_testing import adjust_benjamini_hochberg, compute_fisher_exact_p

#: With more tests than this, the main table is a summary.
_MAX_DISPLAYED_TESTS = 12
_DROPPED_SCHEMA = {"trait": str, "reason": str, "n_rows": int}
_CLUSTER_TEST_SCHEMA = {
    "trait": str,
    "cluster": int,
    "n_loci": int,
    "n_colocalised": int,
    "n_other_loci": int,
    "n_other_colocalised": int,
    "odds_ratio": float,
    "p": float,
}


@dataclass(frozen=True, repr=False, eq=False)
class ColocResult(Result):
    """Posterior probabilities that an exposure colocalises with other traits or gene expression.

    Attributes
    ----------
    exposure
        Name of the exposure.
    frames
        The tables `coloc`, `variants`, `loci`, `traits`, `dropped` and, with clusters, `tests`.
    """

    exposure: str
    frames: Mapping[str, pl.DataFrame]

    _column_formats: ClassVar[Mapping[str, ColumnFormat]] = {
        **{f"pp_h{i}": ColumnFormat(f"PP.H{i}", ".3f") for i in range(5)},
        "top_snp": ColumnFormat("Top variant"),
        "top_snp_pp": ColumnFormat("Variant PP.H4", ".3f"),
        "n_rows": ColumnFormat("Rows"),
        "n_used": ColumnFormat("Rows used"),
        "n_loci": ColumnFormat("Loci"),
        "n_colocalised": ColumnFormat("Colocalised"),
        "n_loci_colocalised": ColumnFormat("Colocalised loci"),
        "n_pairs": ColumnFormat("Tests"),
        "n_pairs_colocalised": ColumnFormat("Colocalised tests"),
        "n_other_loci": ColumnFormat("Other loci"),
        "n_other_colocalised": ColumnFormat("Other colocalised"),
    }

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return `coloc`, `variants`, `loci`, `traits`, `dropped` and, with clusters, `tests`."""
        return dict(self.frames)

    def get_main_table(self) -> pl.DataFrame:
        """Return the posteriors if there are few tests, or else the cluster tests or the counts."""
        tests = self.frames["coloc"]
        if len(tests) <= _MAX_DISPLAYED_TESTS:
            return tests.select(
                "trait", "locus", "gene", "n_variants", *POSTERIOR_COLUMNS, "top_snp"
            )
        if "tests" in self.frames:
            return self.frames["tests"]
        return self.frames["traits"].select("trait", "^n_(loci|pairs).*$")

    def format_summary_line(self) -> str:
        """Return a title with the traits and the number of loci."""
        traits = format_list(self.frames["traits"]["trait"], max_items=4)
        n_loci = len(self.frames["loci"])
        loci = "one locus" if n_loci == 1 else f"{n_loci:,} loci"
        return f"Colocalisation of {self.exposure} with {traits}, at {loci}"


def coloc(
    exposure: Sumstats,
    outcome: Sumstats | Sequence[Sumstats] = (),
    *,
    eqtl: Sumstats | Sequence[Sumstats] = (),
    region: str | Sequence[str] = (),
    clusters: Any = None,
    window: float = 200,
    sd: Mapping[str, float] | None = None,
    binary: str | Sequence[str] = (),
    p1: float = 1e-4,
    p2: float = 1e-4,
    p12: float = 1e-5,
    threshold: float = 0.8,
    ld: Genotypes | None = None,
    p: float = 5e-8,
    r2: float = 0.001,
    kb: float = 10_000,
    keep_absent: bool = False,
    threads: int | None = None,
    executor: Executor | None = None,
) -> ColocResult:
    """Test whether an exposure shares a causal variant with other traits or with gene expression.

    This is the approximate Bayes factor method of `coloc.abf`, which assumes at most one causal
    variant per trait and locus. The loci are the first that applies of: `region`; windows around
    the variants of `clusters`; the exposure's file, if it covers a single region; and windows
    around the exposure's lead variants.

    Parameters
    ----------
    exposure
        Summary statistics from `multimorb.read_sumstats`. Read them with `unsigned=True` if the
        effect allele is unknown.
    outcome
        Summary statistics of one or more other traits.
    eqtl
        eQTL summary statistics for each tissue, with all variant-gene pairs, significant or not.
    region
        Regions such as "4:15500000-15900000", on the exposure's genome build.
    clusters
        Clusters of variants from `pwc`, `ahc` or `multimorb.read_clusters`. Each cluster is also
        tested for enrichment of colocalised loci, for each trait and tissue.
    window
        Half-width of the locus around a clustered or lead variant, in kb.
    sd
        Standard deviations of continuous traits, by name. By default they are estimated from the
        standard errors, sample sizes and allele frequencies.
    binary
        Names of the traits whose effects are log odds ratios, where the file does not show it.
    p1
        Prior probability that a variant is causal for the exposure only.
    p2
        Prior probability that a variant is causal for the other trait only.
    p12
        Prior probability that a variant is causal for both traits.
    threshold
        Minimum posterior probability of a shared causal variant (PP.H4) to call colocalisation.
    ld
        LD reference panel from `multimorb.read_genotypes`, for clumping and for missing rsIDs.
        Without it, lead variants are at least 1,000 kb apart.
    p
        P-value threshold for the exposure's lead variants.
    r2
        LD r² threshold for clumping.
    kb
        Clumping window, in kb.
    keep_absent
        Retain significant variants that are absent from `ld`, and clump them by distance.
    threads
        Number of threads, which read the files in parallel.
    executor
        Executor to use instead of local threads, such as one from `multimorb.scheduler`.

    Returns
    -------
    ColocResult
        The posterior probabilities PP.H0 to PP.H4 for each trait, locus and gene.

    References
    ----------
    - Giambartolomei C, Vukcevic D, Schadt EE, et al. (2014). Bayesian test for colocalisation
      between pairs of genetic association studies using summary statistics. PLoS Genetics 10,
      e1004383. doi:10.1371/journal.pgen.1004383

    Examples
    --------
    >>> import multimorb as mm
    >>> import polars as pl
    >>> beta = [0.5 * 0.8 ** abs(i - 9) for i in range(1, 20)]
    >>> table = pl.DataFrame({"snp": [f"rs{i}" for i in range(1, 20)], "beta": beta, "se": 0.05})
    >>> ldl = mm.read_sumstats(table, name="ldl", unsigned=True)
    >>> chd = mm.read_sumstats(table, name="chd", unsigned=True)
    >>> tests = mm.mr.coloc(ldl, chd, sd={"ldl": 1}, binary="chd").tables()["coloc"]
    >>> tests.select("top_snp", "colocalised").row(0)
    ('rs9', True)
    """
    priors = ColocPriors(p1, p2, p12)
    check_range("threshold", threshold, 0, 1)
    check_range("window", window, 1, 10_000)
    clump_options = validate_clump_options(ld, p, r2, kb)
    outcomes = ensure_list(outcome)
    tissues = ensure_list(eqtl)
    regions = [region] if isinstance(region, str) else list(region)
    if not (outcomes or tissues):
        raise InputError("Pass a second trait as `outcome`, or the eQTLs of a tissue as `eqtl`.")
    if regions and clusters is not None:
        raise InputError("Pass either `region` or `clusters`, not both.")
    check_trait_names([exposure, *outcomes, *tissues])
    all_sumstats = [
        *(trait.as_unsigned() for trait in (exposure, *outcomes)),
        *(tissue.as_unsigned(genes=True) for tissue in tissues),
    ]
    traits = _build_traits(all_sumstats, sd or {}, binary)
    exposure_trait, *other_traits = traits
    exposure = exposure_trait.sumstats
    clustering = None if clusters is None else Clusters.from_object(clusters)

    lead_options = LeadVariantOptions(p, r2, kb, keep_absent)
    with open_executor(threads, executor) as pool:
        loci = build_loci(exposure, regions, clustering, window, ld, lead_options)
        task = ColocTask(loci, exposure_trait, priors, threshold)
        results = map_with_progress(pool, task, other_traits, "Reading the files")
    frames = _build_tables(exposure.name, loci, results, has_clusters=clustering is not None)

    trait_options = {
        trait.sumstats.name: {
            **trait.sumstats.description.recorded_options,
            "sd": trait.sd,
            "binary": trait.is_binary,
        }
        for trait in traits
    }
    options = {
        **clump_options,
        "keep_absent": keep_absent,
        **vars(priors),
        "threshold": threshold,
        "window": window,
        "region": regions,
        "clusters": clustering is not None,
        "eqtl": [tissue.name for tissue in tissues],
        "traits": trait_options,
    }
    warnings = [
        *(f"{exposure.source_name}: {message}" for message in exposure.description.warnings),
        *loci.warnings,
        *(message for result in results for message in result.warnings),
    ]
    sources = [
        loci.exposure.get_source(),
        *(result.source for result in results),
        *collect_sources(clustering),
        *(ld.sources if ld else ()),
    ]
    provenance = Provenance(
        "mr coloc",
        options,
        DEFAULT_SEED,
        tuple(filter(None, sources)),
        tuple(dict.fromkeys(warnings)),
    )
    provenance.emit_warnings()
    return ColocResult(provenance, exposure.name, frames)


def _build_traits(
    all_sumstats: Sequence[Sumstats], sd: Mapping[str, float], binary: str | Sequence[str]
) -> list[ColocTrait]:
    """Validate `sd` and `binary`, and attach them to the traits that they name."""
    names = [sumstats.name for sumstats in all_sumstats]
    check_type("sd", sd, Mapping, f'given by trait name, as in `sd={{"{names[0]}": 1}}`')
    sd_by_index = {find_by_name(name, names, "trait"): value for name, value in sd.items()}
    for value in sd_by_index.values():
        check_range("sd", value, 1e-12, 1e12)
    binary_names = [binary] if isinstance(binary, str) else binary
    binary_indices = {find_by_name(name, names, "trait") for name in binary_names}
    return [
        ColocTrait.from_sumstats(sumstats, sd_by_index.get(index), index in binary_indices)
        for index, sumstats in enumerate(all_sumstats)
    ]


def _build_tables(
    exposure_name: str, loci: ColocLoci, results: Sequence[TraitTestResult], *, has_clusters: bool
) -> dict[str, pl.DataFrame]:
    """Combine the `results` of all files into the tables of `ColocResult`."""
    tests = pl.concat(result.tests for result in results)
    locus_counts = (
        tests.drop_nulls("colocalised")
        .group_by("trait", "locus", maintain_order=True)
        .agg(n_pairs=pl.len(), n_colocalised=pl.col("colocalised").sum())
    )
    trait_counts = locus_counts.group_by("trait").agg(
        n_loci=pl.len(),
        n_loci_colocalised=(pl.col("n_colocalised") > 0).sum(),
        n_pairs=pl.col("n_pairs").sum(),
        n_pairs_colocalised=pl.col("n_colocalised").sum(),
    )
    traits = (
        pl.DataFrame([result.summary for result in results])
        .join(trait_counts, "trait", "left", maintain_order="left")
        .with_columns(pl.col("^n_.*$").cast(pl.Int64).fill_null(0))
    )
    dropped_rows = [
        (exposure_name, reason, count)
        for reason, count in loci.exposure.statistics.exclusion_counts.items()
    ]
    dropped_rows += [
        (result.summary["trait"], reason, count)
        for result in results
        for reason, count in result.exclusion_counts.items()
        if count
    ]
    frames = {
        "coloc": tests,
        "variants": pl.concat(result.variants for result in results),
        "loci": loci.table,
        "traits": traits,
        "dropped": pl.DataFrame(dropped_rows, _DROPPED_SCHEMA, orient="row"),
    }
    if has_clusters:
        clustered_loci = locus_counts.join(loci.table, "locus", maintain_order="left")
        frames["tests"] = _run_cluster_tests(clustered_loci)
    return frames


def _run_cluster_tests(loci: pl.DataFrame) -> pl.DataFrame:
    """Compare each cluster's proportion of colocalised loci with the rest, by Fisher's exact test.

    The unit is the locus and not the gene, since the genes of one locus often share an eQTL.
    """
    rows = []
    for (trait,), trait_loci in loci.group_by("trait", maintain_order=True):
        is_colocalised = trait_loci["n_colocalised"] > 0
        for cluster in sorted(set(trait_loci["cluster"]) - {0}):
            in_cluster = trait_loci["cluster"] == cluster
            n_loci = int(in_cluster.sum())
            n_other_loci = len(trait_loci) - n_loci
            # The 2 × 2 table [[a, b], [c, d]]: this cluster and the others, by colocalised or not.
            a = int((in_cluster & is_colocalised).sum())
            b = n_loci - a
            c = int((~in_cluster & is_colocalised).sum())
            d = n_other_loci - c
            odds_ratio = a * d / (b * c) if b * c else None
            p = compute_fisher_exact_p(a, b, c, d)
            rows.append((trait, cluster, n_loci, a, n_other_loci, c, odds_ratio, p))
    table = pl.DataFrame(rows, _CLUSTER_TEST_SCHEMA, orient="row")
    return table.with_columns(fdr_p=adjust_benjamini_hochberg(table["p"].to_numpy()))
