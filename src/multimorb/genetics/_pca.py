"""Principal component analysis (PCA) of genotypes, by the block Lanczos method.

The standardised genotype matrix X is never formed. Its products are computed from packed calls.
"""

from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple, Self

import numpy as np
import polars as pl

from multimorb.base import progress
from multimorb.base.arrays import FloatArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count, format_list
from multimorb.base.parallel import open_executor
from multimorb.base.result import ColumnFormat, Provenance, Result
from multimorb.base.validation import DEFAULT_SEED, check_range, check_seed
from multimorb.data.genotypes import Genotypes
from multimorb.data.regions import MHC, Region, is_in_regions
from multimorb.data.samples import People
from multimorb.data.variants import Variants
from multimorb.genetics._ld.pruning import LdPruner
from multimorb.genetics._qc.variant_stats import VariantStatistics, VariantThresholds
from multimorb.genetics.filters import SampleFilter, VariantFilter, collect_input_files
from multimorb.genetics.genotype_blocks import (
    HardCallBlock,
    SampleMatrix,
    SparseMissingness,
    split_into_tasks,
)
from multimorb.numerics.lanczos import compute_leading_eigenpairs

#: The lactase region, the MHC and two inversions, with margins that cover GRCh37 and GRCh38.
LONG_RANGE_LD_REGIONS = (
    Region("2", 133_000_000, 139_000_000),
    MHC,
    Region("8", 7_000_000, 13_000_000),
    Region("17", 42_000_000, 48_000_000),
)
MAX_MISSING_RATE = 0.1
#: Up to this many calls stay in memory. A larger matrix is read again for each product.
_MAX_CACHED_CALLS = 2**31
_TARGET_BASIS_ELEMENTS = 2**25
#: With more samples and more variants than this, the iteration uses float32. Its rounding error is
#: a hundredth of the tolerance, and could be mistaken for a component only in a small matrix.
_MAX_FLOAT64_DIMENSION = 2048


@dataclass(frozen=True, repr=False, eq=False)
class PcaResult(Result):
    """The leading principal components of genotypes, from `genetics.pca`.

    Attributes
    ----------
    pcs
        `FID`, `IID` and one column of unit norm for each component. It is a valid covariate table.
    eigenvalues
        Each `component`'s `eigenvalue`, its proportion of variance `explained`, and whether it
        converged (`settled`).
    loadings
        The variants used, with the loading of the effect allele on each component.
    variants
        Number of variants for each exclusion reason, then the number used.
    people
        Number of samples for each exclusion reason, then the number analysed.
    dropped_people
        Each excluded sample, with its `reason`.
    """

    pcs: pl.DataFrame
    eigenvalues: pl.DataFrame
    loadings: pl.DataFrame
    variants: pl.DataFrame
    people: pl.DataFrame
    dropped_people: pl.DataFrame

    _column_formats: ClassVar[Mapping[str, ColumnFormat]] = {
        "fate": ColumnFormat("Status"),
        "explained": ColumnFormat("Variance explained", ".1%"),
        "settled": ColumnFormat("Converged"),
    }

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return each table attribute, by name."""
        return {
            "pcs": self.pcs,
            "eigenvalues": self.eigenvalues,
            "loadings": self.loadings,
            "variants": self.variants,
            "people": self.people,
            "dropped_people": self.dropped_people,
        }

    def get_main_table(self) -> pl.DataFrame:
        """Return the eigenvalues."""
        return self.eigenvalues

    def format_summary_line(self) -> str:
        """Return the numbers of components, samples and variants."""
        return (
            f"{format_count(len(self.eigenvalues), 'principal component')} of {len(self.pcs):,} "
            f"people, from {format_count(len(self.loadings), 'variant')}"
        )


def pca(
    genotypes: Genotypes,
    *,
    components: int = 10,
    maf: float = 0.01,
    r2: float = 0.2,
    long_range_ld: bool = False,
    keep: People | None = None,
    remove: People | None = None,
    extract: Variants | None = None,
    exclude: Variants | None = None,
    seed: int = DEFAULT_SEED,
    threads: int | None = None,
    executor: Executor | None = None,
) -> PcaResult:
    """Compute the principal components of ancestry of unrelated samples.

    The components are the leading eigenvectors of the genetic relationship matrix. It is computed
    from standardised hard calls at LD-pruned autosomal variants with at most 10% of calls missing.
    A missing call is imputed by the variant's mean.

    Parameters
    ----------
    genotypes
        Genotypes of the cohort.
    components
        Number of principal components, from 1 to 100.
    maf
        Minimum minor allele frequency.
    r2
        Maximum r² between the variants that LD pruning retains. 1 disables pruning.
    long_range_ld
        Whether to retain the MHC and three other regions of long-range LD, each of which can
        dominate a component.
    keep
        The only samples to include, from `read_people`. By default, all.
    remove
        Samples to exclude, from `read_people`.
    extract
        The only variants to include, from `read_variants`. By default, all.
    exclude
        Variants to exclude, from `read_variants`.
    seed
        Seed of the random start vectors.
    threads
        Number of threads. By default, the number of available CPUs.
    executor
        Executor for the parallel tasks, such as one from `scheduler`. By default, a thread pool.

    Returns
    -------
    PcaResult
        The components, their eigenvalues and their variant loadings.

    Warns
    -----
    DataWarning
        If a component did not converge, because its eigenvalue is close to the next ones.

    References
    ----------
    - Price AL, Patterson NJ, Plenge RM, et al. (2006). Principal components analysis corrects for
      stratification in genome-wide association studies. Nature Genetics 38, 904–909.

    Examples
    --------
    >>> import multimorb as mm
    >>> from multimorb.io.genotypes.plink import write_bed
    >>> biobank = mm.simulate.biobank(1, n_people=1000, n_variants=1000)
    >>> write_bed("cohort", biobank.variants, [biobank.calls], biobank.male)
    >>> genotypes = mm.read_genotypes("cohort")
    >>> mm.genetics.pca(genotypes, components=2).pcs.columns
    ['FID', 'IID', 'PC1', 'PC2']
    """
    check_range("components", components, 1, 100, integer=True)
    check_range("maf", maf, 0, 0.5)
    check_seed(seed)
    pruner = LdPruner(r2)
    sample_filter = SampleFilter.from_genotypes(genotypes, keep, remove)
    variant_filter = VariantFilter(extract, exclude)
    sample_ids = sample_filter.get_plink_ids().filter(sample_filter.is_included)

    with open_executor(threads, executor) as pool:
        variants = _select_variants(
            genotypes, sample_filter, variant_filter, maf, long_range_ld, pruner, pool
        )
        matrix = _StandardisedGenotypes.from_variants(genotypes, sample_filter, variants, pool)
        block_size = (components + 11) // 8 * 8  # At least 4 extra vectors, in complete SIMD lanes.
        start_vectors = _draw_start_vectors(sample_ids, len(variants), block_size, seed)
        basis_size = _TARGET_BASIS_ELEMENTS // len(sample_ids)
        max_basis_size = int(np.clip(basis_size, 16 * block_size, 64 * block_size))
        with progress.track_task("Computing principal components"):
            eigenpairs = compute_leading_eigenpairs(
                matrix.matmul_gram, start_vectors, components, max_basis_size
            )
        if len(eigenpairs.values) < components:
            raise InputError(
                f"`components` is {components}, but {len(sample_ids):,} samples and "
                f"{format_count(len(variants), 'variant')} give only "
                f"{format_count(len(eigenpairs.values), 'component')}.",
                parameter="components",
            )
        vectors = _orient_vectors(eigenpairs.vectors)
        loadings = matrix.matmul(vectors) / np.sqrt(eigenpairs.values)

    names = [f"PC{i + 1}" for i in range(components)]
    eigenvalues = pl.DataFrame(
        {
            "component": names,
            "eigenvalue": eigenpairs.values / len(variants),
            "explained": eigenpairs.values / matrix.compute_sum_of_squares(),
            "settled": eigenpairs.converged,
        }
    )
    warnings = list(sample_filter.warnings)
    if unconverged := eigenvalues.filter(~pl.col("settled"))["component"].to_list():
        warnings.append(
            f"{format_list(unconverged)} did not converge: the eigenvalues are so close to later "
            "ones that the components are partly mixed. This is usual when no population structure "
            "remains."
        )
    options = {
        "components": components,
        "maf": maf,
        **asdict(pruner),
        "long_range_ld": long_range_ld,
    }
    sources = collect_input_files(genotypes, keep, remove, extract, exclude)
    provenance = Provenance("genetics pca", options, seed, sources, tuple(warnings))
    provenance.emit_warnings()

    variant_ids = variants.select(
        pl.col("name").alias("id"), "chrom", "pos", "effect_allele", "other_allele", "eaf"
    )
    return PcaResult(
        provenance,
        pcs=sample_ids.hstack(pl.DataFrame(vectors, names, orient="row")),
        eigenvalues=eigenvalues,
        loadings=variant_ids.hstack(pl.DataFrame(loadings, names, orient="row")),
        variants=variant_filter.exclusions.to_table(len(variants), "used", "n_variants"),
        people=sample_filter.exclusions.to_table(len(sample_ids), "analysed", "n_people"),
        dropped_people=sample_filter.list_excluded(),
    )


def _select_variants(
    genotypes: Genotypes,
    sample_filter: SampleFilter,
    variant_filter: VariantFilter,
    maf: float,
    long_range_ld: bool,
    pruner: LdPruner,
    executor: Executor,
) -> pl.DataFrame:
    """Return the common, well-called, LD-pruned autosomal variants, each with its `eaf`."""
    variants = variant_filter.read_variants(genotypes, autosomes_only=True)
    if not long_range_ld:
        variants = variant_filter.exclude_variants(
            variants, is_in_regions(*LONG_RANGE_LD_REGIONS), "in a region of long-range LD"
        )
        variant_filter.check_any_remain(len(variants))
    thresholds = VariantThresholds(min_maf=maf, max_missing=MAX_MISSING_RATE)
    scan = VariantStatistics(genotypes, thresholds, basic_only=True)
    variants, _ = scan.run(sample_filter, variants, executor)
    for reason in thresholds.list_reasons():
        has_reason = pl.col("reason").eq_missing(reason)
        variants = variant_filter.exclude_variants(variants, has_reason, reason)
    is_retained = pl.Series(pruner.prune_variants(genotypes, sample_filter, variants, executor))
    variants = variant_filter.exclude_variants(
        variants, ~is_retained, "removed by LD pruning, or monomorphic"
    )
    variant_filter.check_any_remain(len(variants))
    return variants


def _draw_start_vectors(
    sample_ids: pl.DataFrame, n_variants: int, block_size: int, seed: int
) -> FloatArray:
    """Return normal start vectors, assigned by ID so that the order of samples has no effect."""
    n_samples = len(sample_ids)
    vectors = np.random.default_rng(seed).standard_normal((n_samples, min(n_samples, block_size)))
    id_ranks = sample_ids.select(pl.arg_sort_by("IID", "FID").arg_sort()).to_series()
    is_large = min(n_samples, n_variants) > _MAX_FLOAT64_DIMENSION
    return vectors[id_ranks].astype(np.float32 if is_large else float)


def _orient_vectors(vectors: FloatArray) -> FloatArray:
    """Choose the sign of each column so that its entry of largest magnitude is positive."""
    largest_entries = vectors[abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])]
    return vectors * np.sign(largest_entries)


class _FilesetVectors(NamedTuple):
    """(N, K) vectors in the sample order of one fileset, and their (K,) column sums."""

    matrix: SampleMatrix
    column_sums: FloatArray


@dataclass(frozen=True, eq=False)
class _VariantChunk:
    """The rows of X for `variants` of one fileset.

    X[v, i] = (G[v, i] - 2 p) / √(2 p (1 - p)), for calls G and effect allele frequency p. It is 0
    where a call is missing.
    """

    genotypes: Genotypes
    variants: pl.DataFrame
    cached_calls: tuple[HardCallBlock, SparseMissingness] | None = None

    @property
    def fileset(self) -> int:
        """The index of the fileset."""
        return self.variants["part"][0]

    def read_calls(self) -> tuple[HardCallBlock, SparseMissingness]:
        """Return the calls and the positions of the missing ones, from the cache if possible."""
        if self.cached_calls is not None:
            return self.cached_calls
        n_samples = len(self.genotypes.read_samples(self.fileset))
        calls = HardCallBlock(self.genotypes.read_packed_calls(self.variants), n_samples)
        return calls, SparseMissingness.from_calls(calls)

    def compute_product(
        self, vectors_by_fileset: dict[int, _FilesetVectors], *, gram: bool
    ) -> FloatArray:
        """Return the (V, K) product X U with the vectors U; with `gram`, the (N, K) Xᵀ X U."""
        vectors, column_sums = vectors_by_fileset[self.fileset]
        calls, missingness = self.read_calls()
        mean = 2 * self.variants["eaf"].to_numpy()[:, None]
        sd = np.sqrt(mean * (1 - mean / 2))
        sums_over_called = column_sums - missingness.matmul(vectors)
        product = (calls.matmul(vectors) - mean * sums_over_called) / sd
        if not gram:
            return product
        dosage_weights = (product / sd).astype(vectors.values.dtype)
        mean_terms = (product * mean / sd).astype(vectors.values.dtype)
        gram_product = calls.compute_weighted_sums(dosage_weights)
        gram_product += missingness.compute_weighted_sums(mean_terms)
        gram_product -= mean_terms.sum(axis=0, dtype=float).astype(gram_product.dtype)
        return gram_product


@dataclass(frozen=True, eq=False)
class _StandardisedGenotypes:
    """The (variants, included samples) matrix X as a linear operator, split into `chunks`."""

    sample_filter: SampleFilter
    chunks: list[_VariantChunk]
    executor: Executor

    @classmethod
    def from_variants(
        cls,
        genotypes: Genotypes,
        sample_filter: SampleFilter,
        variants: pl.DataFrame,
        executor: Executor,
    ) -> Self:
        """Split `variants` into chunks, and cache their calls if they fit in memory."""
        chunks = [_VariantChunk(genotypes, task) for task in split_into_tasks(genotypes, variants)]
        if len(variants) * len(sample_filter.samples) <= _MAX_CACHED_CALLS:
            chunk_calls = executor.map(_VariantChunk.read_calls, chunks)
            chunks = [
                replace(chunk, cached_calls=calls)
                for chunk, calls in zip(chunks, chunk_calls, strict=True)
            ]
        return cls(sample_filter, chunks, executor)

    def matmul(self, vectors: FloatArray) -> FloatArray:
        """Return X `vectors`."""
        return np.vstack(list(self._iter_chunk_products(vectors, gram=False)))

    def matmul_gram(self, vectors: FloatArray) -> FloatArray:
        """Return Xᵀ X `vectors`."""
        layout_by_fileset = self.sample_filter.layout_by_fileset
        totals_by_layout: dict[int, FloatArray] = {}
        products = self._iter_chunk_products(vectors, gram=True)
        for chunk, product in zip(self.chunks, products, strict=True):
            layout = layout_by_fileset[chunk.fileset]
            product += totals_by_layout.get(layout, 0)
            totals_by_layout[layout] = product
        totals = [
            self.sample_filter.from_fileset_order(layout_by_fileset.index(layout), total)
            for layout, total in totals_by_layout.items()
        ]
        return np.add.reduce(totals)[self.sample_filter.is_included]

    def compute_sum_of_squares(self) -> float:
        """Return the trace of Xᵀ X, which is the sum of all its eigenvalues."""
        is_included = self.sample_filter.is_included
        total = 0.0
        for chunk in self.chunks:
            calls, _ = chunk.read_calls()
            samples = self.sample_filter.get_fileset_mask(chunk.fileset, is_included)
            sums = calls.compute_sums(samples)
            eaf = chunk.variants["eaf"].to_numpy()
            total += np.sum((sums.sum_of_squares - 2 * eaf * sums.total) / (2 * eaf * (1 - eaf)))
        return total

    def _iter_chunk_products(self, vectors: FloatArray, *, gram: bool) -> Iterator[FloatArray]:
        compute_product = partial(
            _VariantChunk.compute_product,
            vectors_by_fileset=self._to_fileset_vectors(vectors),
            gram=gram,
        )
        return self.executor.map(compute_product, self.chunks)

    def _to_fileset_vectors(self, vectors: FloatArray) -> dict[int, _FilesetVectors]:
        """Reorder `vectors` once for each layout, with zeros for the excluded samples."""
        sample_filter = self.sample_filter
        padded = np.zeros((len(sample_filter.samples), vectors.shape[1]), vectors.dtype)
        padded[sample_filter.is_included] = vectors
        vectors_by_layout = {}
        vectors_by_fileset = {}
        for fileset, layout in enumerate(sample_filter.layout_by_fileset):
            if layout not in vectors_by_layout:
                values = sample_filter.to_fileset_order(fileset, padded)
                column_sums = values.sum(axis=0, dtype=float)
                vectors_by_layout[layout] = _FilesetVectors(SampleMatrix(values), column_sums)
            vectors_by_fileset[fileset] = vectors_by_layout[layout]
        return vectors_by_fileset
