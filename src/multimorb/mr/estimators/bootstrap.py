"""Parametric bootstrap and simulation, in chunks that run in parallel and in bounded memory."""

import zlib
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np

from multimorb.base.arrays import FloatArray
from multimorb.base.parallel import map_with_progress
from multimorb.mr.estimators.inputs import MrInput

MIN_RESAMPLES = 100
MAX_RESAMPLES = 1_000_000
#: Resamples times variants in one chunk, so that a chunk's arrays fit in the CPU cache.
_CHUNK_ELEMENTS = 42_000

#: Takes the data, a generator and a number of resamples; returns one row for each resample.
StatisticSampler = Callable[[MrInput, np.random.Generator, int], FloatArray]


@dataclass(frozen=True)
class Resampler:
    """Runner of reproducible resamples, whose results do not depend on the executor.

    Attributes
    ----------
    n_resamples
        Number of resamples of each statistic.
    seed
        Seed from which the random stream of every chunk derives.
    executor
        Executor that runs the chunks.
    """

    n_resamples: int
    seed: int
    executor: Executor

    def sample_statistic(
        self, stream_name: str, sampler: StatisticSampler, data: MrInput
    ) -> FloatArray:
        """Return the (n_resamples, ...) values that `sampler` draws from `data`.

        `stream_name` labels the progress bar and is hashed into the seed, so that each method has
        an independent stream. Changing the name changes the resamples.
        """
        chunk_size = max(1, _CHUNK_ELEMENTS // len(data))
        starts = range(0, self.n_resamples, chunk_size)
        sizes = [min(chunk_size, self.n_resamples - start) for start in starts]
        seed_sequence = np.random.SeedSequence([self.seed, zlib.crc32(stream_name.encode())])
        chunks = list(zip(seed_sequence.spawn(len(sizes)), sizes, strict=True))
        task = partial(_sample_chunk, sampler, data)
        return np.concatenate(map_with_progress(self.executor, task, chunks, stream_name))


def _sample_chunk(
    sampler: StatisticSampler, data: MrInput, chunk: tuple[np.random.SeedSequence, int]
) -> FloatArray:
    seed, n_resamples = chunk
    return sampler(data, np.random.default_rng(seed), n_resamples)


def sample_normal(
    mean: FloatArray, sd: FloatArray, rng: np.random.Generator, n_resamples: int
) -> FloatArray:
    """Return (n_resamples, L) independent normal variates with (L,) `mean` and `sd`."""
    variates = rng.standard_normal((n_resamples, len(mean)))
    variates *= sd
    variates += mean
    return variates
