"""Weighted sums of genotypes for polygenic scores, with PLINK 2's dosages on X, Y and MT.

Shapes refer to N samples, V variants and S scores.
"""

from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from multimorb.base import progress
from multimorb.base.arrays import BoolArray, FloatArray
from multimorb.data.genotypes import Genotypes
from multimorb.genetics.filters import SampleFilter
from multimorb.genetics.genotype_blocks import (
    GenotypeBlock,
    SampleMask,
    iter_blocks,
    split_into_tasks,
)
from multimorb.genetics.ploidy import (
    CHROMOSOME_TYPE,
    Ploidy,
    compute_allele_frequency,
    get_chromosome_type,
    get_max_dosage,
)

_MAX_UNPACKED_CALLS = 2**22


class ScoreSums(NamedTuple):
    """The sums over all variants.

    Attributes
    ----------
    call_counts : (N,)
        Each sample's number of non-missing genotypes.
    scores : (N, S)
        Each sample's scores.
    is_called : (V,)
        Whether any scored sample has a genotype at the variant.
    """

    call_counts: FloatArray
    scores: FloatArray
    is_called: BoolArray


class _ScoreTask(NamedTuple):
    """Variants of one fileset and chromosome type, their terms, and the samples by ploidy."""

    variants: pl.DataFrame
    terms: list[FloatArray]
    diploid: SampleMask
    haploid: SampleMask


class _PartialScores(NamedTuple):
    """The sums of one task.

    Attributes
    ----------
    centred : (N, 1 + S)
        Each sample's number of calls, and then its scores minus `mean`.
    mean : (S,)
        The score of a sample that has the chromosome but no call.
    intercept : (S,)
        The score at zero effect alleles, which is not included in `mean`.
    is_called : (V,)
        Whether any sample has a call.
    """

    centred: FloatArray
    mean: FloatArray
    intercept: FloatArray
    is_called: BoolArray


def sum_scores(
    genotypes: Genotypes,
    sample_filter: SampleFilter,
    sample_mask: BoolArray,
    variants: pl.DataFrame,
    terms: list[FloatArray],
    executor: Executor,
) -> ScoreSums:
    """Sum the weighted dosages of `variants`, imputing missing ones from the `sample_mask` mean.

    `terms` holds (V, S) arrays in the order of `Weights.terms`.
    """
    tasks = _build_tasks(genotypes, sample_filter, sample_mask, variants, terms)
    totals = np.zeros((len(sample_mask), 1 + terms[0].shape[1]))
    call_counts = totals[:, 0]
    scores = totals[:, 1:]
    is_called = [np.empty(0, bool)]
    with progress.track_task("Scoring", len(tasks)) as advance:
        results = executor.map(partial(_run_task, genotypes), tasks)
        for task, result in zip(tasks, results, strict=True):
            centred = sample_filter.from_fileset_order(task.variants["part"][0], result.centred)
            sums = centred + np.append(0, result.mean)
            ploidy = Ploidy.from_samples(sample_filter.samples, get_chromosome_type(task.variants))
            sums[~ploidy.present] = 0
            totals += sums
            scores += result.intercept
            is_called.append(result.is_called)
            advance()
    return ScoreSums(call_counts, scores, np.concatenate(is_called))


def _build_tasks(
    genotypes: Genotypes,
    sample_filter: SampleFilter,
    sample_mask: BoolArray,
    variants: pl.DataFrame,
    terms: list[FloatArray],
) -> list[_ScoreTask]:
    """Divide `variants` and their `terms` into consecutive tasks."""
    variants = variants.with_columns(CHROMOSOME_TYPE)
    ploidy_masks: dict[tuple[int, str], list[SampleMask]] = {}
    tasks = []
    start = 0
    for task_variants in split_into_tasks(genotypes, variants, "chromosome_type"):
        fileset, chromosome_type = task_variants.select("part", "chromosome_type").row(0)
        if (fileset, chromosome_type) not in ploidy_masks:
            ploidy = Ploidy.from_samples(sample_filter.samples, chromosome_type)
            ploidy_masks[fileset, chromosome_type] = [
                sample_filter.get_fileset_mask(fileset, mask & sample_mask) for mask in ploidy
            ]
        diploid, haploid = ploidy_masks[fileset, chromosome_type]
        stop = start + len(task_variants)
        task_terms = [term[start:stop] for term in terms]
        tasks.append(_ScoreTask(task_variants, task_terms, diploid, haploid))
        start = stop
    return tasks


def _run_task(genotypes: Genotypes, task: _ScoreTask) -> _PartialScores:
    """Sum deviations from the mean, so that a sample absent from the fileset gets the mean."""
    n_scores = task.terms[0].shape[1]
    centred = np.zeros((len(task.diploid.mask), 1 + n_scores))
    mean = np.zeros(n_scores)
    intercept = np.zeros(n_scores)
    is_called = []
    max_dosage = get_max_dosage(get_chromosome_type(task.variants))
    groups = [task.diploid, task.haploid] if len(task.haploid.indices) else [task.diploid]
    n_samples = sum(len(group.indices) for group in groups)
    for rows, block in iter_blocks(genotypes, task.variants):
        group_sums = [block.compute_sums(group) for group in groups]
        call_counts = sum(sums.n for sums in group_sums)
        has_call = np.greater(call_counts, 0)
        is_called.append(has_call)
        mean_calls = 2 * np.nan_to_num(compute_allele_frequency(*group_sums))[:, None]
        signs = task.variants["sign"].to_numpy()[rows, None]
        slopes, *non_additive = (term[rows] * has_call[:, None] for term in task.terms)
        slopes = slopes * (max_dosage / 2)

        if non_additive:
            intercepts, recessive_weights = non_additive
            intercept += intercepts.sum(axis=0)
            if max_dosage == 2:
                recessive_centred, recessive_mean = _sum_recessive_terms(
                    block, task, signs, mean_calls, recessive_weights
                )
                centred[:, 1:] += recessive_centred
                mean += recessive_mean

        # The first column counts calls: each variant adds 1, and a missing call subtracts 1.
        weights = np.pad(slopes * signs, [(0, 0), (1, 0)])
        missing_weights = np.column_stack([-1.0 * has_call, slopes * signs * mean_calls])
        has_missing = np.any(call_counts < n_samples)
        block_sums = block.compute_weighted_sums(weights, missing_weights if has_missing else None)
        centred += block_sums - missing_weights.sum(axis=0)
        mean += (slopes * np.where(signs < 0, 2 - mean_calls, mean_calls)).sum(axis=0)
    return _PartialScores(centred, mean, intercept, np.concatenate(is_called))


def _sum_recessive_terms(
    block: GenotypeBlock,
    task: _ScoreTask,
    signs: FloatArray,
    mean_calls: FloatArray,
    weights: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Return the (N, S) centred sums of `weights` × P(homozygous), and their (S,) means.

    The probability of being homozygous for the effect allele is max(dosage - 1, 0) in a diploid
    sample, and dosage / 2 in a haploid one.
    """
    centred = np.zeros((len(task.diploid.mask), weights.shape[1]))
    mean = np.zeros(weights.shape[1])
    indices = np.flatnonzero(weights.any(axis=1))
    batch_size = max(1, _MAX_UNPACKED_CALLS // len(centred))
    for start in range(0, len(indices), batch_size):
        rows = indices[start : start + batch_size]
        calls = block.select_variants(rows).to_array().astype(float)
        is_missing = calls < 0
        calls = np.where(is_missing, mean_calls[rows], calls)
        dosages = np.where(signs[rows] < 0, 2 - calls, calls)
        probabilities = np.where(task.haploid.mask, dosages / 2, np.maximum(dosages - 1, 0))
        is_observed = ~is_missing & task.diploid.mask
        diploid_means = (probabilities * is_observed).sum(axis=1) / is_observed.sum(axis=1).clip(1)
        is_imputed = is_missing & ~task.haploid.mask
        probabilities = np.where(is_imputed, diploid_means[:, None], probabilities)
        means = probabilities[:, task.diploid.mask | task.haploid.mask].mean(axis=1)
        centred += (probabilities - means[:, None]).T @ weights[rows]
        mean += means @ weights[rows]
    return centred, mean
