"""Polygenic score weights by PRS-CS: `multimorb genetics prs`."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
import polars as pl

from multimorb.base import progress
from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count
from multimorb.base.parallel import map_with_progress, open_executor
from multimorb.base.result import ColumnFormat, Provenance, Result
from multimorb.base.validation import DEFAULT_SEED, check_seed, check_type, ensure_list
from multimorb.data.exclusions import ExclusionLog
from multimorb.data.genotypes import Genotypes
from multimorb.data.ld_blocks import LdBlocks
from multimorb.data.prs_weights import Weights
from multimorb.data.sumstats import Sumstats
from multimorb.data.variants import VARIANT_SCHEMA, VariantQuery, Variants, get_chromosome_sort_key
from multimorb.genetics._prs.alignment import align_score_variants
from multimorb.genetics._prs.gibbs import PrsCsSampler
from multimorb.genetics._prs.ld_blocks import PanelBlocks
from multimorb.genetics.filters import VariantFilter, collect_input_files, is_rare
from multimorb.genetics.significant_variants import check_trait_names, is_small_sample
from multimorb.genetics.variant_matching import TableInfo

MAX_VARIANTS = 3_000_000
MIN_VARIANTS = 50
MIN_MAF = 0.01


@dataclass(frozen=True, repr=False, eq=False)
class PrsResult(Result):
    """Polygenic score weights, from `prs`.

    Attributes
    ----------
    weights
        The posterior mean effect per effect allele, in standard deviations of each trait, as
        `score` takes it.
    chromosomes
        For each trait and chromosome: the number of variants, the sample size `n`, and the global
        shrinkage parameter `phi`.
    variants
        For each trait, the numbers of reference variants that were used, or excluded for each
        reason.
    """

    weights: Weights
    chromosomes: pl.DataFrame
    variants: pl.DataFrame

    _column_formats: ClassVar[Mapping[str, ColumnFormat]] = {
        "n_chromosomes": ColumnFormat("Chromosomes"),
        "phi": ColumnFormat("φ"),
        "fate": ColumnFormat("Status"),
    }

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return `weights` (with `weight_<trait>` columns), `chromosomes` and `variants`."""
        values = self.weights.values.rename(lambda name: f"weight_{name}")
        weights = self.weights.variants.drop("aliases").hstack(values)
        return {"weights": weights, "chromosomes": self.chromosomes, "variants": self.variants}

    def get_main_table(self) -> pl.DataFrame:
        """Return each trait's numbers of variants and chromosomes, sample size and median `phi`."""
        return self.chromosomes.group_by("trait", maintain_order=True).agg(
            pl.sum("n_variants"), pl.first("n"), pl.len().alias("n_chromosomes"), pl.median("phi")
        )

    def format_summary_line(self) -> str:
        """Return the numbers of scores and of variants."""
        scores = format_count(self.weights.values.width, "polygenic score")
        return f"Weights of {scores}, at {format_count(len(self.weights.variants), 'variant')}"


class _AlignedTrait(NamedTuple):
    """One GWAS at the reference's variants.

    Attributes
    ----------
    name
        Name of the trait.
    variants
        The reference's rows that have a usable result, each with its `z`.
    n
        The median sample size, which is the effective one for a binary trait.
    exclusions
        The reference's other variants, by reason.
    warnings
        Warnings from reading and aligning the GWAS.
    """

    name: str
    variants: pl.DataFrame
    n: float
    exclusions: ExclusionLog
    warnings: list[str]


class _ChromosomeTask(NamedTuple):
    """One trait's aligned variants on one chromosome, and its sample size."""

    trait_index: int
    variants: pl.DataFrame
    n: float


class _ChromosomeWeights(NamedTuple):
    """The per-allele weights of the reference's variants at `reference_indices`, and φ."""

    reference_indices: IntArray
    weights: FloatArray
    phi: float


def prs(
    sumstats: Sumstats | Sequence[Sumstats],
    *,
    ld: LdBlocks | Genotypes,
    extract: Variants | None = None,
    phi: float | None = None,
    iterations: int = 1000,
    burn_in: int = 500,
    seed: int = DEFAULT_SEED,
    threads: int | None = None,
    executor: Executor | None = None,
) -> PrsResult:
    """Estimate polygenic score weights from GWAS summary statistics, by PRS-CS.

    The weights are posterior mean effects under a continuous shrinkage prior with a = 1 and b = ½.
    Each chromosome is fitted separately, by a single-site Gibbs sampler.

    Parameters
    ----------
    sumstats
        One or several GWAS from `multimorb.read_sumstats`, each with its sample size.
    ld
        An LD reference of PRS-CS from `multimorb.read_ld_blocks`, or a genotype panel from
        `multimorb.read_genotypes`.
    extract
        The only variants to use: those of the target cohort or, for a dense panel, of HapMap 3.
    phi
        Global shrinkage parameter, such as 0.01 for a small GWAS of a polygenic trait. By default
        it is estimated for each chromosome.
    iterations
        Total number of MCMC iterations.
    burn_in
        Number of initial iterations to discard.
    seed
        Seed of the sampler.
    threads
        Number of threads. The default is one per available core.
    executor
        Executor that runs the tasks in place of a local thread pool.

    Returns
    -------
    PrsResult
        The weights of one score per GWAS.

    References
    ----------
    - Ge T, Chen C-Y, Ni Y, Feng Y-CA, Smoller JW (2019). Polygenic prediction via Bayesian
      regression and continuous shrinkage priors. Nature Communications 10, 1776.
      doi:10.1038/s41467-019-09718-5

    Examples
    --------
    >>> from pathlib import Path
    >>> import multimorb as mm
    >>> from multimorb.io.genotypes.plink import write_bed
    >>> study = mm.simulate.gwas(1, n_variants=2000, n_people=200)
    >>> write_bed(Path("panel"), study.variants, study.calls(), study.male)
    >>> gwas = mm.read_sumstats(study.tables["x"], name="x")
    >>> result = mm.genetics.prs(gwas, ld=mm.read_genotypes("panel"), iterations=50, burn_in=25)
    >>> result.tables()["weights"].columns
    ['rsid', 'chrom', 'pos', 'effect_allele', 'other_allele', 'weight_x']
    """
    inputs = ensure_list(sumstats)
    check_trait_names(inputs)
    if not inputs:
        raise InputError("`sumstats` must have at least one GWAS.", parameter="sumstats")
    check_type(
        "ld",
        ld,
        LdBlocks | Genotypes,
        "LdBlocks from multimorb.read_ld_blocks, or Genotypes from multimorb.read_genotypes",
    )
    check_seed(seed)
    sampler = PrsCsSampler(phi, iterations, burn_in)
    variant_filter = VariantFilter(extract, exclude=None)
    reference = PanelBlocks(ld.name, ld, variant_filter) if isinstance(ld, Genotypes) else ld
    variants = _read_reference_variants(reference, variant_filter)

    traits = [
        _align_trait(gwas, variants, reference.name, variant_filter.exclusions) for gwas in inputs
    ]
    tasks = [
        _ChromosomeTask(trait_index, chromosome, trait.n)
        for trait_index, trait in enumerate(traits)
        for chromosome in trait.variants.partition_by("chrom")
    ]
    fit_chromosome = partial(_fit_chromosome, reference, sampler, seed)
    with open_executor(threads, executor) as pool:
        fits = map_with_progress(pool, fit_chromosome, tasks, "Sampling")

    weights = np.full((len(traits), len(variants)), np.nan)
    chromosome_rows = []
    for task, fit in zip(tasks, fits, strict=True):
        trait = traits[task.trait_index]
        weights[task.trait_index, fit.reference_indices] = fit.weights
        n_fitted = len(fit.weights)
        n_outside_blocks = len(task.variants) - n_fitted
        trait.exclusions.add_counts({"in no LD block of the reference": n_outside_blocks})
        if n_fitted:
            chrom = task.variants["chrom"][0]
            chromosome_rows.append((trait.name, chrom, n_fitted, round(task.n), fit.phi))
    has_weight = ~np.isnan(weights)
    count_tables = []
    for trait, n_used in zip(traits, has_weight.sum(axis=1).tolist(), strict=True):
        _check_variant_count(trait.name, n_used, trait.exclusions)
        counts = trait.exclusions.to_table(n_used, "used", "n_variants")
        count_tables.append(counts.select(pl.lit(trait.name).alias("trait"), pl.all()))

    options = {"ld": ld.name, "from_panel": isinstance(ld, Genotypes), **asdict(sampler)}
    gwas_sources = filter(None, (gwas.get_source() for gwas in inputs))
    sources = (*gwas_sources, *collect_input_files(ld, extract))
    warnings = tuple(warning for trait in traits for warning in trait.warnings)
    provenance = Provenance("genetics prs", options, seed, sources, warnings)
    provenance.emit_warnings()

    is_used = has_weight.any(axis=0)
    weight_columns = {trait.name: row for trait, row in zip(traits, weights, strict=True)}
    values = pl.DataFrame(weight_columns, nan_to_null=True).filter(is_used)
    return PrsResult(
        provenance,
        weights=Weights(
            variants.filter(is_used).select(*VARIANT_SCHEMA), values, "the weights", ()
        ),
        chromosomes=pl.DataFrame(
            chromosome_rows, ["trait", "chrom", "n_variants", "n", "phi"], orient="row"
        ),
        variants=pl.concat(count_tables),
    )


def _read_reference_variants(reference: LdBlocks, variant_filter: VariantFilter) -> pl.DataFrame:
    """Return the common variants that pass the filter, in genomic order, with `reference_index`."""
    variants = variant_filter.apply_lists(reference.read_variants())
    variants = variant_filter.exclude_variants(
        variants,
        pl.Series(is_rare(variants["eaf"].to_numpy(), MIN_MAF)),
        f"minor allele frequency below {MIN_MAF:g}",
    )
    variant_filter.check_any_remain(len(variants))
    if len(variants) > MAX_VARIANTS:
        raise InputError(
            f"{reference.name} has {len(variants):,} common variants; the maximum is "
            f"{MAX_VARIANTS:,}. Select a subset, such as HapMap 3, with `extract`.",
            parameter="extract",
        )
    variants = variants.sort(get_chromosome_sort_key(), "pos", maintain_order=True)
    return variants.with_row_index("reference_index")


def _align_trait(
    sumstats: Sumstats,
    variants: pl.DataFrame,
    reference_name: str,
    reference_exclusions: ExclusionLog,
) -> _AlignedTrait:
    """Read `sumstats` at the reference's `variants`, and align its z-scores to their alleles."""
    source_name = sumstats.source_name
    with progress.track_task(f"Reading {source_name}"):
        rows, statistics = sumstats.fetch_rows(VariantQuery.from_tables(variants))
    matches, match_warnings = align_score_variants(
        variants,
        rows,
        TableInfo(reference_name, None),
        TableInfo(source_name, sumstats.description.build),
    )
    file_warnings = (*sumstats.description.warnings, *statistics.describe_corrections())
    warnings = [*match_warnings, *(f"{source_name}: {warning}" for warning in file_warnings)]

    effective_n = 4 / (1 / pl.col("cases_y") + 1 / pl.col("controls_y"))
    results = matches.select(z=pl.col("sign") * pl.col("z_y"), n=pl.coalesce(effective_n, "n_y"))
    aligned = variants.hstack(results).filter(matches["cause"].is_null())
    if aligned["n"].is_null().all():
        raise InputError(
            f"{source_name} has no sample size. Specify `n` when reading it.", parameter="n"
        )
    exclusions = ExclusionLog(reference_exclusions.counts.copy())
    exclusions.add_reasons(matches["cause"])
    has_small_n = is_small_sample(aligned["n"].to_numpy())
    exclusions.exclude(
        has_small_n, "sample size missing, or below two thirds of the 90th percentile"
    )
    aligned = aligned.filter(~has_small_n)
    _check_variant_count(source_name, len(aligned), exclusions)
    if len(aligned) < len(variants) / 2:
        warnings.append(
            f"{source_name} has only {len(aligned):,} of the {len(variants):,} variants of "
            f"{reference_name}."
        )
    median_n = float(np.median(aligned["n"].to_numpy()))
    return _AlignedTrait(sumstats.name, aligned, median_n, exclusions, warnings)


def _check_variant_count(name: str, n_variants: int, exclusions: ExclusionLog) -> None:
    """Raise `InputError` if the GWAS `name` has fewer than `MIN_VARIANTS` usable variants."""
    if n_variants < MIN_VARIANTS:
        reasons = f" ({exclusions.format_summary()})" if exclusions.n_excluded else ""
        raise InputError(
            f"{name} shares too few variants with the LD reference: {n_variants}; the minimum is "
            f"{MIN_VARIANTS}{reasons}."
        )


def _fit_chromosome(
    reference: LdBlocks, sampler: PrsCsSampler, seed: int, task: _ChromosomeTask
) -> _ChromosomeWeights:
    """Run the sampler on one chromosome, and convert standardised effects to per-allele weights."""
    variants = task.variants
    # Sampling the effect of the alphabetically first allele makes the draws independent of coding.
    signs = np.where(variants["effect_allele"] < variants["other_allele"], 1, -1)
    z = variants["z"].to_numpy() * signs
    block_rows = [np.empty(0, int)]

    def iter_oriented_blocks() -> Iterator[tuple[FloatArray, FloatArray]]:
        for rows, ld in reference.iter_blocks(variants):
            block_rows.append(rows)
            yield z[rows], ld * signs[rows] * signs[rows, None]

    rng = np.random.default_rng([seed, *variants["chrom"][0].encode()])
    posterior = sampler.run(iter_oriented_blocks(), task.n, rng)
    rows = np.concatenate(block_rows)
    eaf = variants["eaf"].to_numpy()[rows]
    return _ChromosomeWeights(
        reference_indices=variants["reference_index"].to_numpy()[rows],
        weights=signs[rows] * posterior.effects / np.sqrt(2 * eaf * (1 - eaf)),
        phi=posterior.phi,
    )
