"""Sample and variant filters for genotype data, which log the reason for each exclusion."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.base.result import SourceFile
from multimorb.base.validation import check_type
from multimorb.data.exclusions import ExclusionLog
from multimorb.data.genotypes import FULL_VARIANT_RECORD_SCHEMA, Genotypes
from multimorb.data.samples import People
from multimorb.data.variants import Variants
from multimorb.genetics._ld.haplotypes import check_genotypes
from multimorb.genetics.genotype_blocks import DosageSums, SampleMask
from multimorb.genetics.ploidy import compute_allele_frequency

AUTOSOMES = [str(number) for number in range(1, 23)]

_Scalar = TypeVar("_Scalar", bound=np.generic)


@dataclass(eq=False)
class SampleFilter:
    """The union of the N samples of all filesets, and the reason why each is excluded.

    Filesets may list different samples in different orders. Each distinct list is a layout.

    Attributes
    ----------
    source_name
        Description of the genotypes in messages.
    samples
        One row for each sample, with the columns of `Genotypes.read_samples`.
    rows_by_layout
        For each layout, the (N,) row of each sample in that layout, or -1 if it is absent.
    layout_by_fileset
        The index of each fileset's layout.
    reason_codes : (N,)
        0 for an included sample; otherwise the position of its reason in `exclusions`, from 1.
    exclusions
        The number of excluded samples by reason.
    warnings
        Messages about the sample lists.
    """

    source_name: str
    samples: pl.DataFrame
    rows_by_layout: list[IntArray]
    layout_by_fileset: list[int]
    reason_codes: IntArray
    exclusions: ExclusionLog = field(default_factory=ExclusionLog)
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def from_genotypes(
        cls, genotypes: Genotypes, keep: People | None, remove: People | None
    ) -> Self:
        """List the samples of `genotypes`, and apply the lists `keep` and `remove`."""
        check_genotypes(genotypes, "genotypes")
        for name, sample_list in (("keep", keep), ("remove", remove)):
            check_type(name, sample_list, People | None, "People from multimorb.read_people")
        layouts, layout_by_fileset = _find_layouts(genotypes)
        samples, rows_by_layout = _merge_layouts(layouts, genotypes.name)
        sample_filter = cls(
            source_name=f"the genotypes ({genotypes.name})",
            samples=samples,
            rows_by_layout=rows_by_layout,
            layout_by_fileset=layout_by_fileset,
            reason_codes=np.zeros(len(samples), int),
        )
        if keep is not None:
            is_unlisted = sample_filter.find_rows(keep) < 0
            sample_filter.exclude(is_unlisted, f"not in the keep list ({keep.source_name})")
        if remove is not None:
            is_listed = remove.find_rows(samples, sample_filter.source_name) >= 0
            sample_filter.exclude(is_listed, f"in the remove list ({remove.source_name})")
            if len(remove) and not is_listed.any():
                sample_filter.warnings.append(
                    f"No samples were removed: no ID in {remove.source_name} matches one in "
                    f"{sample_filter.source_name}."
                )
        return sample_filter

    @property
    def is_included(self) -> BoolArray:
        """The (N,) mask of the samples that have not been excluded."""
        return self.reason_codes == 0

    @property
    def n_included(self) -> int:
        """The number of samples that have not been excluded."""
        return len(self.samples) - self.exclusions.n_excluded

    def find_rows(self, table: People) -> IntArray:
        """Return each sample's row in `table`, or -1. Raise `InputError` if no ID matches."""
        rows = table.find_rows(self.samples, self.source_name)
        if (rows < 0).all():
            raise InputError(table.format_mismatch(self.samples, self.source_name))
        return rows

    def exclude(self, mask: BoolArray, reason: str) -> int:
        """Exclude the included samples in `mask`, and return their number.

        Raise `InputError` if no sample remains.
        """
        is_newly_excluded = mask & self.is_included
        n_excluded = self.exclusions.exclude(is_newly_excluded, reason)
        self.reason_codes[is_newly_excluded] = list(self.exclusions.counts).index(reason) + 1
        if not self.n_included:
            summary = self.exclusions.format_summary()
            raise InputError(f"No samples remain after filtering ({summary}).")
        return n_excluded

    def count_exclusions(self) -> dict[str, int]:
        """Return a snapshot of the number of excluded samples by reason."""
        return dict(self.exclusions.counts)

    def get_reasons(self) -> pl.Series:
        """Return each sample's exclusion `reason`, which is null for an included sample."""
        reasons = pl.Series("reason", [None, *self.exclusions.counts], pl.String)
        return reasons.gather(self.reason_codes)

    def list_excluded(self) -> pl.DataFrame:
        """Return the `FID`, `IID` and `reason` of each excluded sample."""
        return self.get_plink_ids().with_columns(self.get_reasons()).drop_nulls("reason")

    def get_plink_ids(self) -> pl.DataFrame:
        """Return each sample's `FID` and `IID`. As in PLINK, a missing FID is "0"."""
        return self.samples.select(FID=pl.col("family").fill_null("0"), IID="id")

    def get_fileset_mask(self, fileset: int, mask: BoolArray) -> SampleMask:
        """Return the (N,) `mask` in the sample order of `fileset`."""
        return SampleMask(self.to_fileset_order(fileset, mask))

    def to_fileset_order(self, fileset: int, values: NDArray[_Scalar]) -> NDArray[_Scalar]:
        """Return the rows of the (N, ...) `values` for the samples of `fileset`, in its order."""
        if len(self.rows_by_layout) == 1:
            return values
        rows = self.rows_by_layout[self.layout_by_fileset[fileset]]
        n_absent = np.count_nonzero(rows < 0)
        return values[np.argsort(rows)[n_absent:]]

    def from_fileset_order(self, fileset: int, values: FloatArray) -> FloatArray:
        """Invert `to_fileset_order`, with zeros for the samples that are absent from `fileset`."""
        if len(self.rows_by_layout) == 1:
            return values
        rows = self.rows_by_layout[self.layout_by_fileset[fileset]]
        is_present = rows >= 0
        return (values[rows].T * is_present).T


def _find_layouts(genotypes: Genotypes) -> tuple[list[pl.DataFrame], list[int]]:
    """Return the distinct sample tables of the filesets, and the index of each fileset's table."""
    layouts: list[pl.DataFrame] = []
    layout_by_fileset = []
    for fileset in range(genotypes.n_filesets):
        samples = genotypes.read_samples(fileset)
        index = next((i for i, layout in enumerate(layouts) if layout.equals(samples)), None)
        if index is None:
            index = len(layouts)
            layouts.append(samples)
        layout_by_fileset.append(index)
    return layouts, layout_by_fileset


def _merge_layouts(
    layouts: list[pl.DataFrame], source_name: str
) -> tuple[pl.DataFrame, list[IntArray]]:
    """Return the union of the sample tables `layouts`, and each sample's row in each, or -1."""
    samples = layouts[0]
    rows_by_layout = [np.arange(len(samples))]
    for layout in layouts[1:]:
        matched_rows = People(layout, source_name, ()).find_rows(samples, source_name)
        new_rows = np.setdiff1d(np.arange(len(layout)), matched_rows)
        samples = pl.concat([samples, layout[new_rows]])
        rows_by_layout.append(np.append(matched_rows, new_rows))
    return samples, [
        np.pad(rows, (0, len(samples) - len(rows)), constant_values=-1) for rows in rows_by_layout
    ]


@dataclass(frozen=True)
class VariantFilter:
    """A filter on the variants of genotype data.

    Attributes
    ----------
    extract
        The only variants to include, or None for all.
    exclude
        The variants to exclude, or None.
    exclusions
        The number of excluded variants by reason, which grows as variants are read.
    """

    extract: Variants | None
    exclude: Variants | None
    exclusions: ExclusionLog = field(default_factory=ExclusionLog)

    def __post_init__(self) -> None:
        for name, variants in (("extract", self.extract), ("exclude", self.exclude)):
            check_type(name, variants, Variants | None, "Variants from multimorb.read_variants")

    def exclude_variants(
        self, variants: pl.DataFrame, predicate: pl.Series | pl.Expr, reason: str
    ) -> pl.DataFrame:
        """Log the `variants` that satisfy `predicate` under `reason`, and return the others."""
        remaining = variants.filter(~predicate)
        self.exclusions.add_counts({reason: len(variants) - len(remaining)})
        return remaining

    def apply_lists(self, variants: pl.DataFrame) -> pl.DataFrame:
        """Return the `variants` that are in `extract` and not in `exclude`."""
        if self.extract:
            is_unlisted = ~self.extract.contains_variants(variants)
            reason = f"not in the extract list ({self.extract.source_name})"
            variants = self.exclude_variants(variants, is_unlisted, reason)
        if self.exclude:
            is_listed = self.exclude.contains_variants(variants)
            reason = f"in the exclude list ({self.exclude.source_name})"
            variants = self.exclude_variants(variants, is_listed, reason)
        return variants

    def iter_chunks(self, genotypes: Genotypes) -> Iterator[pl.DataFrame]:
        """Yield the included variants of `genotypes` in non-empty chunks."""
        for chunk in genotypes.iter_variants(full=True):
            variants = self.apply_lists(chunk)
            if len(variants):
                yield variants

    def read_variants(self, genotypes: Genotypes, *, autosomes_only: bool = False) -> pl.DataFrame:
        """Return the included variants; `autosomes_only` requires a position on an autosome."""
        chunks = [FULL_VARIANT_RECORD_SCHEMA.to_frame(), *self.iter_chunks(genotypes)]
        variants = pl.concat(chunks, rechunk=True)
        if autosomes_only:
            is_autosomal = pl.col("chrom").is_in(AUTOSOMES).fill_null(False)
            has_position = pl.col("pos").is_not_null()
            variants = self.exclude_variants(
                variants, ~(is_autosomal & has_position), "not on an autosome"
            )
        self.check_any_remain(len(variants))
        return variants

    def check_any_remain(self, n_remaining: int) -> None:
        """Raise `InputError` with the exclusion counts if `n_remaining` is zero."""
        if not n_remaining:
            summary = self.exclusions.format_summary()
            raise InputError(f"No variants remain after filtering ({summary}).")


def collect_input_files(*inputs: Any) -> tuple[SourceFile, ...]:
    """Return the `sources` of each of `inputs` that is not None."""
    return tuple(source for data in inputs if data is not None for source in data.sources)


def is_rare(eaf: FloatArray, maf: float) -> BoolArray:
    """Return where the minor allele frequency is below `maf`, or unknown. `maf=0` passes all."""
    return ~(np.minimum(eaf, 1 - eaf) >= maf - 1e-12) & (maf > 0)


def compute_imputation_r2(diploid: DosageSums, haploid: DosageSums | None = None) -> FloatArray:
    """Return MaCH's r²: the variance of the dosages over its Hardy-Weinberg expectation.

    A haploid sample, coded 0 or 2, has twice the expected variance of a diploid one. The result is
    NaN for hard calls and for a monomorphic variant.
    """
    sums = diploid
    variance_units = diploid.n
    if haploid is not None:
        sums = DosageSums(*np.add(diploid, haploid))
        variance_units = sums.n + haploid.n
    eaf = compute_allele_frequency(sums)
    expected = 2 * eaf * (1 - eaf) * variance_units
    observed = sums.sum_of_squares - 2 * eaf * sums.total
    is_hard_called = (sums.total % 1 == 0) & (sums.sum_of_squares % 1 == 0)
    return observed / np.where(is_hard_called | ~(expected > 0), np.nan, expected)
