"""Computation of LD scores from a reference panel: `multimorb genetics ldscores`."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count
from multimorb.base.parallel import map_with_progress, open_executor
from multimorb.base.result import ColumnFormat, Provenance, Result
from multimorb.base.validation import DEFAULT_SEED, check_range
from multimorb.data.genotypes import Genotypes
from multimorb.data.ld_scores import LD_SCORE_SCHEMA, LdScores
from multimorb.data.variants import Variants, format_variant_label, get_chromosome_sort_key
from multimorb.genetics._ld.dense import StandardisedPanel
from multimorb.genetics._ld.haplotypes import (
    CHROMOSOME_GROUP,
    add_panel_frequencies,
    check_genotypes,
)
from multimorb.genetics.filters import VariantFilter, collect_input_files, is_rare

DEFAULT_WINDOW_CM = 1.0
#: The window for a panel without a genetic map.
DEFAULT_WINDOW_KB = 1000
MAX_WINDOW_VARIANTS = 50_000
#: Variants with a minor allele frequency above this count towards M.
_COMMON_MAF = 0.05
_VARIANTS_PER_TASK = 4096
_VARIANTS_PER_BATCH = 192


@dataclass(frozen=True, repr=False, eq=False)
class LdScoresResult(Result):
    """LD scores computed from a panel, from `ldscores`.

    Attributes
    ----------
    scores
        The LD scores, as `h2` and `rg` take them.
    variants
        Numbers of the panel's variants that were scored, or excluded for each reason.
    """

    scores: LdScores
    variants: pl.DataFrame

    _column_formats: ClassVar[Mapping[str, ColumnFormat]] = {
        "n_common": ColumnFormat("MAF > 5%"),
        "n_scored": ColumnFormat("Scored"),
        "mean_score": ColumnFormat("Mean LD score"),
        "fate": ColumnFormat("Status"),
    }

    def get_extra_outputs(self) -> dict[str, Any]:
        """Return the scores, which are saved in LDSC's format."""
        return {"scores": self.scores}

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return the main table as `chromosomes`, and `variants`."""
        return {"chromosomes": self.get_main_table(), "variants": self.variants}

    def get_main_table(self) -> pl.DataFrame:
        """Return each chromosome's numbers of variants and its mean LD score."""
        summaries = self.scores.table.group_by("chrom").agg(
            n_scored=pl.len(), mean_score=pl.mean("score")
        )
        return self.scores.counts.join(summaries, "chrom", "left", maintain_order="left")

    def format_summary_line(self) -> str:
        """Return the number of scored variants."""
        variant_count = format_count(len(self.scores.table), "variant")
        return f"LD scores of {variant_count} in {self.scores.name}"


class _LdWindow(NamedTuple):
    """The distance `column`, the window's `radius` in that column's units, and a `label` for it."""

    column: str
    radius: float
    label: str


class _LdScoreTask(NamedTuple):
    """Consecutive focal variants on one chromosome, whose downstream windows are summed.

    Attributes
    ----------
    panel
        Reader of the chromosome's genotypes.
    offset
        Index of the first focal variant among all scored variants.
    variants
        The focal variants, followed by the other variants in their windows.
    window_stops : (focal variants,)
        The index in `variants` at which each focal variant's window ends, exclusive.
    """

    panel: StandardisedPanel
    offset: int
    variants: pl.DataFrame
    window_stops: IntArray


def ldscores(
    ld: Genotypes,
    *,
    cm: float | None = None,
    kb: float | None = None,
    maf: float = 0,
    extract: Variants | None = None,
    threads: int | None = None,
    executor: Executor | None = None,
) -> LdScoresResult:
    """Compute the LD score of each autosomal variant in a reference panel.

    An LD score is the sum of the bias-corrected r² with all variants in the window, including the
    variant itself. For n samples, the corrected value is r² - (1 - r²) / (n - 2).

    Parameters
    ----------
    ld
        LD reference panel from `multimorb.read_genotypes`. Up to 5,000 founders are used.
    cm
        Window on each side of a variant, in centimorgans. The default is 1 if the panel has a
        genetic map.
    kb
        Window on each side of a variant in kilobases, in place of `cm`. The default is 1,000 if the
        panel has no genetic map.
    maf
        Minimum minor allele frequency of a variant that is scored or summed over.
    extract
        The only variants to report, such as those of HapMap 3. The sums still include all variants.
    threads
        Number of threads. The default is one per available core.
    executor
        Executor that runs the tasks in place of a local thread pool.

    Returns
    -------
    LdScoresResult
        The LD scores. `multimorb.save` writes them in a format that LDSC also reads.

    References
    ----------
    - Bulik-Sullivan BK, Loh P-R, Finucane HK, et al. (2015). LD Score regression distinguishes
      confounding from polygenicity in genome-wide association studies. Nature Genetics 47,
      291–295. doi:10.1038/ng.3211

    Examples
    --------
    >>> from pathlib import Path
    >>> import multimorb as mm
    >>> from multimorb.io.genotypes.plink import write_bed
    >>> cohort = mm.simulate.biobank(1, n_people=500, n_variants=1000)
    >>> write_bed(Path("panel"), cohort.variants, [cohort.calls], cohort.male)
    >>> result = mm.genetics.ldscores(mm.read_genotypes("panel"), kb=100)
    >>> result.scores
    LdScores of panel (1,000 variants)
    """
    check_genotypes(ld)
    check_range("maf", maf, 0, 0.5)
    variant_filter = VariantFilter(extract=None, exclude=None)
    variants = _read_polymorphic_variants(ld, variant_filter, maf)
    window = _select_window(variants, cm, kb)

    chromosomes = variants.partition_by(CHROMOSOME_GROUP)
    tasks = []
    offset = 0
    for chromosome in chromosomes:
        tasks += _build_tasks(ld, chromosome, offset, window)
        offset += len(chromosome)
    with open_executor(threads, executor) as pool:
        partial_sums = map_with_progress(pool, _sum_r2, tasks, "Summing r²")
    ld_scores = np.zeros(len(variants))
    for task, sums in zip(tasks, partial_sums, strict=True):
        ld_scores[task.offset : task.offset + len(sums)] += sums
    variants = pl.concat(chromosomes).with_columns(score=ld_scores)

    is_common = (0.5 - (pl.col("eaf") - 0.5).abs()).round(12) > _COMMON_MAF
    counts = variants.group_by("chrom", maintain_order=True).agg(
        n_variants=pl.len(), n_common=is_common.sum()
    )
    output_filter = VariantFilter(extract, exclude=None, exclusions=variant_filter.exclusions)
    variants = output_filter.apply_lists(variants)
    variants = variants.with_columns(rsid=format_variant_label(), weight="score")
    variants = output_filter.exclude_variants(
        variants, pl.col("rsid").is_duplicated(), "the variant's identifier is not unique"
    )
    output_filter.check_any_remain(len(variants))

    n_samples = len(tasks[0].panel.sample_indices)
    options = {"ld": ld.name, "window": window.label, "maf": maf, "n_people": n_samples}
    sources = collect_input_files(ld, extract)
    return LdScoresResult(
        Provenance("genetics ldscores", options, DEFAULT_SEED, sources, warnings=()),
        scores=LdScores(ld.name, variants.select(*LD_SCORE_SCHEMA), counts, ld.sources),
        variants=output_filter.exclusions.to_table(len(variants), "scored", "n_variants"),
    )


def _read_polymorphic_variants(
    panel: Genotypes, variant_filter: VariantFilter, maf: float
) -> pl.DataFrame:
    """Return the polymorphic autosomal variants that reach `maf`, in genomic order."""
    variants = variant_filter.read_variants(panel, autosomes_only=True)
    variants = variants.sort(get_chromosome_sort_key(), "pos", maintain_order=True)
    variants = add_panel_frequencies(panel, variants)
    eaf = variants["eaf"].to_numpy()
    is_monomorphic = pl.Series(~((eaf > 0) & (eaf < 1)))
    variants = variant_filter.exclude_variants(
        variants, is_monomorphic, "the variant is monomorphic"
    )
    variants = variant_filter.exclude_variants(
        variants,
        pl.Series(is_rare(variants["eaf"].to_numpy(), maf)),
        f"minor allele frequency below {maf:g}",
    )
    variant_filter.check_any_remain(len(variants))
    return variants


def _select_window(variants: pl.DataFrame, cm: float | None, kb: float | None) -> _LdWindow:
    """Use `cm` or `kb` if given, and otherwise genetic distance if every chromosome has a map."""
    is_unmapped = pl.col("cm").is_null().any() | ((pl.col("cm").max() == 0) & (pl.len() > 1))
    has_map = not variants.group_by("chrom").agg(is_unmapped=is_unmapped)["is_unmapped"].any()
    if cm is not None and kb is not None:
        raise InputError("Specify the window with `cm` or with `kb`, not both.")
    if cm is not None and not has_map:
        raise InputError(
            "The panel has no genetic positions, which `cm` requires. Set the window with `kb`.",
            parameter="cm",
        )
    if kb is None and has_map:
        window_cm = DEFAULT_WINDOW_CM if cm is None else cm
        check_range("cm", window_cm, 0, 100)
        return _LdWindow("cm", window_cm, f"{window_cm:g} cM")
    window_kb = DEFAULT_WINDOW_KB if kb is None else kb
    check_range("kb", window_kb, 0, 100_000)
    return _LdWindow("pos", 1000 * window_kb, f"{window_kb:,g} kb")


def _build_tasks(
    panel: Genotypes, chromosome: pl.DataFrame, offset: int, window: _LdWindow
) -> list[_LdScoreTask]:
    """Divide one chromosome's variants, the first of which has index `offset`, into tasks."""
    reader = StandardisedPanel.from_panel(panel, chromosome["part"][0])
    positions = chromosome[window.column].cum_max().to_numpy()
    window_stops = np.searchsorted(positions, positions + window.radius, "right")
    max_window_size = (window_stops - np.arange(len(window_stops))).max()
    if max_window_size > MAX_WINDOW_VARIANTS:
        raise InputError(
            f"A window on chromosome {chromosome['chrom'][0]} has {max_window_size:,} variants on "
            f"one side; the maximum is {MAX_WINDOW_VARIANTS:,}. Increase `maf`, or set a smaller "
            "window with `kb`."
        )
    tasks = []
    for start in range(0, len(chromosome), _VARIANTS_PER_TASK):
        stops = window_stops[start : start + _VARIANTS_PER_TASK]
        variants = chromosome[start : stops[-1]]
        tasks.append(_LdScoreTask(reader, offset + start, variants, stops - start))
    return tasks


def _sum_r2(task: _LdScoreTask) -> FloatArray:
    """Return the task's contribution to the LD score of each of its variants.

    Each pair is computed once, from its upstream variant, and added to both variants. The corrected
    r² is evaluated as (r² - 1 / (n - 1)) (n - 1) / (n - 2) for n samples.
    """
    genotypes = task.panel.read_unit_vectors(task.variants)
    n = len(task.panel.sample_indices)
    n_focal = len(task.window_stops)
    sums = np.zeros(len(genotypes))
    sums[:n_focal] = 1  # Each variant has r² = 1 with itself.
    for start in range(0, n_focal, _VARIANTS_PER_BATCH):
        stops = task.window_stops[start : start + _VARIANTS_PER_BATCH] - start
        batch_size = len(stops)
        r2 = genotypes[start : start + batch_size] @ genotypes[start : start + stops[-1]].T
        np.square(r2, out=r2)
        r2 -= np.float32(1 / (n - 1))
        is_downstream = ~np.tri(batch_size, dtype=bool)
        is_in_window = np.arange(stops[0], stops[-1]) < stops[:, None]
        r2[:, :batch_size] *= is_downstream
        r2[:, stops[0] :] *= is_in_window
        for margin in (r2.sum(axis=1), r2.sum(axis=0)):
            sums[start : start + len(margin)] += margin * ((n - 1) / (n - 2))
    return sums
