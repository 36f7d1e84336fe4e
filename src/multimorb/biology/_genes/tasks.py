"""Parallel execution of the gene tests, in tasks of neighbouring genes."""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.base.parallel import map_with_progress
from multimorb.data.genotypes import Genotypes
from multimorb.data.regions import CHROMOSOME_STRIDE, find_index_ranges, to_genome_coordinate
from multimorb.genetics._ld.dense import StandardisedPanel
from multimorb.genetics._ld.haplotypes import CHROMOSOME_GROUP
from multimorb.numerics.inference import compute_abs_z

MAX_VARIANTS_PER_GENE = 50_000
_GENES_PER_TASK = 200
_VARIANTS_PER_TASK = 8_000


class GeneStatistics(NamedTuple):
    """(genes, traits) arrays: the number of variants tested, and -log10 p of the three tests."""

    n_variants: FloatArray
    mean: FloatArray
    top: FloatArray
    combined: FloatArray

    @classmethod
    def from_zeros(cls, n_genes: int, n_traits: int) -> Self:
        """Return the statistics of genes that have no variant."""
        return cls(*np.zeros((len(cls._fields), n_genes, n_traits)))


class GeneTask(NamedTuple):
    """Neighbouring genes on one chromosome, with the data needed to test them.

    Attributes
    ----------
    panel
        Reader of the chromosome's genotypes.
    variants
        The consecutive variants that cover the genes.
    neg_log10_p
        Each trait's values at `variants`.
    gene_indices : (genes,)
        Rows of the genes in the annotation.
    starts, stops : (genes,)
        Each gene's slice of `variants`.
    """

    panel: StandardisedPanel
    variants: pl.DataFrame
    neg_log10_p: list[NDArray[np.float32]]
    gene_indices: IntArray
    starts: IntArray
    stops: IntArray


def build_gene_tasks(
    panel: Genotypes,
    variants: pl.DataFrame,
    regions: pl.DataFrame,
    neg_log10_p: Sequence[NDArray[np.float32]],
) -> list[GeneTask]:
    """Divide the gene `regions` that contain any of the sorted `variants` into tasks."""
    variants = variants.select("part", "index", "allele", "chrom", "pos")
    filesets = variants.select(CHROMOSOME_GROUP).unique()
    split_chromosomes = filesets.filter(pl.col("chrom").is_duplicated())["chrom"]
    if len(split_chromosomes):
        raise InputError(
            f"{panel.name} has chromosome {split_chromosomes[0]} in several filesets. Merge them.",
            parameter="ld",
        )
    panel_by_chromosome = {
        chrom: StandardisedPanel.from_panel(panel, fileset)
        for fileset, chrom in filesets.iter_rows()
    }

    starts, stops = find_index_ranges(to_genome_coordinate(variants), regions)
    max_gene_size = (stops - starts).max()
    if max_gene_size > MAX_VARIANTS_PER_GENE:
        raise InputError(
            f"A gene has {max_gene_size:,} variants; the maximum is {MAX_VARIANTS_PER_GENE:,}. "
            "Increase `maf`.",
            parameter="maf",
        )

    testable = np.flatnonzero(stops > starts)
    task_keys = (
        to_genome_coordinate(regions, "end")[testable] // CHROMOSOME_STRIDE,
        starts[testable] // _VARIANTS_PER_TASK,
        testable // _GENES_PER_TASK,
    )
    task_boundaries = np.flatnonzero(np.diff(task_keys).any(axis=0)) + 1
    tasks = []
    for gene_indices in np.split(testable, task_boundaries):
        rows = slice(starts[gene_indices].min(), stops[gene_indices].max())
        task = GeneTask(
            panel=panel_by_chromosome[regions["chrom"][int(gene_indices[0])]],
            variants=variants[rows],
            neg_log10_p=[values[rows] for values in neg_log10_p],
            gene_indices=gene_indices,
            starts=starts[gene_indices] - rows.start,
            stops=stops[gene_indices] - rows.start,
        )
        tasks.append(task)
    return tasks


def run_gene_tasks(
    tasks: Sequence[GeneTask], n_genes: int, seed: int, executor: Executor
) -> GeneStatistics:
    """Run `tasks`, and return the statistics of all `n_genes` genes of the annotation."""
    results = map_with_progress(executor, partial(_test_genes, seed), tasks, "Testing genes")
    statistics = GeneStatistics.from_zeros(n_genes, len(tasks[0].neg_log10_p))
    for task, result in zip(tasks, results, strict=True):
        for target, values in zip(statistics, result, strict=True):
            target[task.gene_indices] = values
    return statistics


def _test_genes(seed: int, task: GeneTask) -> GeneStatistics:
    """Test the genes of one task for every trait."""
    from multimorb.biology._genes import null_distribution  # Numba is slow to import.

    neg_log10_p = np.array(task.neg_log10_p, float)
    statistics = GeneStatistics.from_zeros(len(task.gene_indices), len(neg_log10_p))
    if np.isnan(neg_log10_p).all():
        return statistics

    genotypes = task.panel.read_unit_vectors(task.variants)
    # Making the first non-zero genotype positive makes the draws independent of allele coding.
    first_non_zero = (genotypes != 0).argmax(axis=1)
    genotypes *= np.sign(genotypes[np.arange(len(genotypes)), first_non_zero])[:, None]
    is_polymorphic = np.count_nonzero(genotypes, axis=1) > 0
    is_observed = np.isfinite(neg_log10_p)
    chi2 = compute_abs_z(neg_log10_p) ** 2

    for gene, (start, stop) in enumerate(zip(task.starts, task.stops, strict=True)):
        rows = start + np.flatnonzero(is_polymorphic[start:stop])
        groups = null_distribution.iter_trait_groups(genotypes[rows], is_observed[:, rows], seed)
        for trait_indices, variant_mask, null in groups:
            tested = rows[variant_mask]
            for trait in trait_indices:
                statistics.n_variants[gene, trait] = len(tested)
                statistics.mean[gene, trait] = null.run_mean_test(chi2[trait, tested])
                statistics.top[gene, trait] = null.run_top_test(neg_log10_p[trait, tested].max())
    statistics.combined[:] = null_distribution.combine_p_values(statistics.mean, statistics.top)
    return statistics
