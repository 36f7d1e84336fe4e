"""Allele frequencies, pairwise LD and LD proxies among the founders of a reference panel."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.base.validation import check_type
from multimorb.data.genome_build import BuildCandidates, find_stated_build
from multimorb.data.genotypes import VARIANT_RECORD_SCHEMA, Genotypes
from multimorb.data.variants import VariantQuery
from multimorb.genetics.genotype_blocks import HardCallBlock, SampleMask
from multimorb.genetics.ploidy import Ploidy, get_chromosome_type

#: The columns that identify one chromosome of one fileset.
CHROMOSOME_GROUP = ("part", "chrom")
#: The columns that the variants of one `HaplotypeMatrix` share. The PAR has its own ploidy.
LD_GROUP = (*CHROMOSOME_GROUP, "is_par")
_MAX_CALLS_PER_CHUNK = 2**27
#: Thresholds on r² are scaled by this, because rounding can leave an r² of 1 just below 1.
_R2_TOLERANCE_FACTOR = 1 - 1e-9
_PROXY_SCHEMA = pl.Schema(
    {
        **VARIANT_RECORD_SCHEMA,
        "eaf": pl.Float64(),
        "row": pl.Int64(),
        "r": pl.Float64(),
        "distance": pl.Int64(),
    }
)


@dataclass(frozen=True)
class HaplotypeMatrix:
    """The hard calls at V variants of one `LD_GROUP`, as bit planes.

    Attributes
    ----------
    bit_planes : (V, 3, words)
        The heterozygous, homozygous and called samples: diploid samples first, then haploid ones.
    n_diploid_words
        The number of words that hold diploid samples.
    phased
        Whether r is computed from maximum-likelihood haplotype frequencies. Otherwise it is the
        Pearson correlation of the genotypes.
    """

    bit_planes: NDArray[np.uint64]
    n_diploid_words: int
    phased: bool = True

    @classmethod
    def from_panel(
        cls,
        panel: Genotypes,
        variants: pl.DataFrame,
        *,
        phased: bool = True,
        sample_mask: BoolArray | None = None,
    ) -> Self:
        """Read the calls at `variants` for the samples in `sample_mask`; by default, founders."""
        samples = panel.read_samples(variants["part"][0])
        if sample_mask is None:
            sample_mask = get_founder_mask(samples)
        ploidy = Ploidy.from_samples(samples, get_chromosome_type(variants))
        calls = HardCallBlock(panel.read_packed_calls(variants), len(samples))
        bit_planes = calls.to_bit_planes(SampleMask(sample_mask & ploidy.diploid))
        n_diploid_words = bit_planes.shape[2]
        if ploidy.haploid.any():
            haploid_planes = calls.to_bit_planes(SampleMask(sample_mask & ploidy.haploid))
            bit_planes = np.dstack([bit_planes, haploid_planes])
        return cls(bit_planes, n_diploid_words, phased)

    def compute_frequencies(self) -> FloatArray:
        """Return the (V,) effect allele frequencies; NaN where no sample has a call."""
        is_diploid_word = np.arange(self.bit_planes.shape[2]) < self.n_diploid_words
        word_weights = np.where(is_diploid_word, 1, 0.5)
        n_het, n_hom, n_called = (np.bitwise_count(self.bit_planes) @ word_weights).T
        return (n_het + 2 * n_hom) / np.where(n_called > 0, 2 * n_called, np.nan)

    def compute_r(self, first: IntArray, second: IntArray, min_r2: float = 0.0) -> FloatArray:
        """Return r for each pair `first[k]`, `second[k]`; NaN if undefined or if r² < `min_r2`."""
        from multimorb.genetics._ld import _kernels as kernels  # Numba is slow to import.

        threshold = min_r2 * _R2_TOLERANCE_FACTOR
        n_diploid_words = self.n_diploid_words if self.phased else kernels.UNPHASED
        r = kernels.compute_pairwise_r(self.bit_planes, n_diploid_words, first, second, threshold)
        return np.where(r * r >= threshold, r, np.nan)

    def find_clumps(
        self, order: IntArray, positions: IntArray, max_distance: float, min_r2: float
    ) -> tuple[IntArray, FloatArray]:
        """Return the index of each variant's lead and the r² with it, taking leads in `order`.

        `positions` must be ascending, and `max_distance` is in base pairs.
        """
        from multimorb.genetics._ld import _kernels as kernels

        threshold = min_r2 * _R2_TOLERANCE_FACTOR
        n_diploid_words = self.n_diploid_words if self.phased else kernels.UNPHASED
        starts, stops = find_window_bounds(positions, positions, max_distance)
        return kernels.find_clumps(
            self.bit_planes, n_diploid_words, order, starts, stops, threshold
        )


def get_founder_mask(samples: pl.DataFrame) -> BoolArray:
    """Return the mask of the samples with no listed parent, or of all samples if there is none."""
    is_founder = samples["founder"].to_numpy()
    return is_founder if is_founder.any() else np.ones(len(samples), bool)


def find_window_bounds(
    positions: IntArray, centres: IntArray, max_distance: float
) -> tuple[IntArray, IntArray]:
    """Return the index range of the ascending `positions` within `max_distance` of each centre."""
    starts = np.searchsorted(positions, centres - max_distance)
    stops = np.searchsorted(positions, centres + max_distance, "right")
    return starts, stops


def check_genotypes(value: object, name: str = "ld") -> None:
    """Raise `InputError` unless `value` of the parameter `name` is a `Genotypes`."""
    check_type(name, value, Genotypes, "Genotypes from multimorb.read_genotypes")


def infer_panel_builds(panel: Genotypes) -> BuildCandidates:
    """Return the genome builds that are compatible with the positions and name of `panel`."""
    stated_build = find_stated_build(panel.name)
    return BuildCandidates.from_positions(panel.name, panel.iter_variants(), stated_build)


def find_panel_variants(panel: Genotypes, query: VariantQuery) -> pl.DataFrame:
    """Return a superset of the variants of `panel` that match `query`, each with its `eaf`."""
    variants = pl.concat([VARIANT_RECORD_SCHEMA.to_frame(), *panel.iter_variants(query)])
    return add_panel_frequencies(panel, variants.drop_nulls(["chrom", "pos"]))


def add_panel_frequencies(panel: Genotypes, variants: pl.DataFrame) -> pl.DataFrame:
    """Return `variants` grouped by `LD_GROUP`, with the frequency among founders as `eaf`."""
    groups = variants.partition_by(LD_GROUP)
    frequencies = [np.empty(0)]
    for group in groups:
        n_samples = len(panel.read_samples(group["part"][0]))
        for chunk in group.iter_slices(1 + _MAX_CALLS_PER_CHUNK // 4 // n_samples):
            frequencies.append(HaplotypeMatrix.from_panel(panel, chunk).compute_frequencies())
    eaf = pl.Series(np.concatenate(frequencies), nan_to_null=True)
    return pl.concat([variants.clear(), *groups], rechunk=True).with_columns(eaf=eaf)


def find_ld_proxies(
    panel: Genotypes, variants: pl.DataFrame, r2: float, kb: float, *, phased: bool = True
) -> pl.DataFrame:
    """Return the variants of `panel` within `kb` kilobases of `variants` with r² of at least `r2`.

    Each row has the proxy's `VARIANT_RECORD_SCHEMA` columns and `eaf`, the `row` of `variants` that
    it tags, `r`, and the `distance` in base pairs. Rows are sorted by `row`, then by descending r²,
    then by distance.
    """
    if variants.is_empty():
        return _PROXY_SCHEMA.to_frame()
    tables = [_PROXY_SCHEMA.to_frame()]
    numbered_variants = variants.with_columns(row=pl.int_range(pl.len()))
    queries_by_group = numbered_variants.partition_by(LD_GROUP, as_dict=True)
    for chunk in panel.iter_variants():
        for key, candidates in chunk.drop_nulls("pos").partition_by(LD_GROUP, as_dict=True).items():
            if key in queries_by_group:
                tables += _iter_proxies(
                    panel, queries_by_group[key], candidates.sort("pos"), r2, kb * 1000, phased
                )
    abs_r = pl.col("r").abs().round(9)
    return pl.concat(tables).sort("row", -abs_r, "distance", "pos", "allele")


def _iter_proxies(
    panel: Genotypes,
    queries: pl.DataFrame,
    candidates: pl.DataFrame,
    min_r2: float,
    max_distance: float,
    phased: bool,
) -> Iterator[pl.DataFrame]:
    """Yield the proxies of `queries` among the sorted `candidates`, in batches of bounded size."""
    starts, stops = find_window_bounds(
        candidates["pos"].to_numpy(), queries["pos"].to_numpy(), max_distance
    )
    window_sizes = stops - starts
    n_samples = len(panel.read_samples(queries["part"][0]))
    batch_by_query = np.cumsum(window_sizes) * n_samples // _MAX_CALLS_PER_CHUNK
    for batch in np.unique(batch_by_query[window_sizes > 0]):
        query_rows = np.flatnonzero((batch_by_query == batch) & (window_sizes > 0))
        windows = [np.arange(starts[i], stops[i]) for i in query_rows]
        # Pair k is `batch_queries[query_indices[k]]` and `batch_candidates[candidate_indices[k]]`.
        query_indices = np.repeat(np.arange(len(query_rows)), window_sizes[query_rows])
        candidate_rows, candidate_indices = np.unique(np.concatenate(windows), return_inverse=True)
        batch_queries = queries[query_rows]
        batch_candidates = candidates[candidate_rows]

        batch_variants = pl.concat([batch_candidates, batch_queries.select(*VARIANT_RECORD_SCHEMA)])
        haplotypes = HaplotypeMatrix.from_panel(panel, batch_variants, phased=phased)
        r = haplotypes.compute_r(len(batch_candidates) + query_indices, candidate_indices, min_r2)

        is_in_ld = ~np.isnan(r)
        proxy_indices = candidate_indices[is_in_ld]
        tagged = batch_queries[query_indices[is_in_ld]]
        proxies = batch_candidates[proxy_indices].with_columns(
            eaf=haplotypes.compute_frequencies()[proxy_indices],
            row=tagged["row"],
            r=r[is_in_ld],
            distance=(pl.col("pos") - tagged["pos"]).abs(),
        )
        yield proxies.filter(pl.col("index") != tagged["index"])
