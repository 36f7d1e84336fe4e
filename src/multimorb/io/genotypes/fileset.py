"""The interface of one genotype fileset, and the parsing of PLINK's sample and variant columns."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from multimorb.base.arrays import IntArray
from multimorb.base.errors import InputError
from multimorb.data.genotypes import PackedCalls
from multimorb.data.variants import VariantQuery
from multimorb.io import variant_parsing
from multimorb.io.cohorts.demographics import normalise_levels
from multimorb.io.table.numbers import parse_floats

#: Number of calls that stay in the CPU cache while they are packed.
_CALLS_PER_CHUNK = 2**19
_PAR_CODE_PATTERN = r"(?i)^\s*(?:chr(?:om)?\s*)?(?:XY|25|PAR[12])\s*$"


@dataclass(frozen=True)
class Fileset(ABC):
    """One genotype file, and the metadata files that list its variants and samples.

    A variant is addressed by its row index and the number of its alternative allele.
    """

    genotype_path: Path
    metadata_paths: tuple[Path, ...]

    @classmethod
    @abstractmethod
    def from_prefix(cls, prefix: Path, sample_path: Path | None) -> Self:
        """Locate the files that share `prefix`."""

    @property
    @abstractmethod
    def samples(self) -> pl.DataFrame:
        """The samples, with the columns of `Genotypes.read_samples`."""

    @property
    @abstractmethod
    def has_dosages(self) -> bool:
        """Whether the file may hold dosages in addition to hard calls."""

    @abstractmethod
    def check_consistency(self) -> None:
        """Raise `InputError` if the files evidently belong to different filesets."""

    @abstractmethod
    def iter_variants(self, query: VariantQuery | None, *, full: bool) -> Iterator[pl.DataFrame]:
        """Yield chunks in the form of `parse_variants`, with each variant's row `index`."""

    @abstractmethod
    def read_packed_calls(self, indices: IntArray, alleles: IntArray) -> PackedCalls:
        """Return the 2-bit hard calls of the variants."""

    @abstractmethod
    def iter_dosages(
        self, indices: IntArray, alleles: IntArray, chunk_size: int
    ) -> Iterator[NDArray[np.float32]]:
        """Yield the dosages of the variants, `chunk_size` variants at a time."""

    @property
    def _variants_per_chunk(self) -> int:
        return max(1, _CALLS_PER_CHUNK // len(self.samples))


def iter_slices(length: int, chunk_size: int) -> Iterator[slice]:
    """Yield consecutive slices of `chunk_size` that cover `length` rows."""
    return (slice(start, start + chunk_size) for start in range(0, length, chunk_size))


def find_existing_path(prefix: Path, *extensions: str) -> Path:
    """Return the first existing file whose name is `prefix` plus one of `extensions`."""
    paths = [Path(f"{prefix}{extension}").absolute() for extension in extensions]
    for path in paths:
        if path.is_file():
            return path
    raise InputError(f"{paths[0]} is missing. PLINK's three files must stay together.")


def parse_samples(columns: Mapping[str, pl.Series]) -> pl.DataFrame:
    """Parse samples from PLINK's column IID, and any of FID, PAT, MAT and SEX."""

    def has_value(column: str, values: list[str], *, default: bool) -> pl.Expr:
        if column not in columns:
            return pl.lit(default)
        return pl.lit(normalise_levels(columns[column])).is_in(values).fill_null(default)

    return pl.select(
        id=columns["IID"].str.strip_chars(),
        family=columns["FID"].str.strip_chars() if "FID" in columns else pl.lit(None, pl.String),
        male=has_value("SEX", ["1", "m", "male"], default=False),
        female=has_value("SEX", ["2", "f", "female"], default=False),
        founder=has_value("PAT", ["0"], default=True) & has_value("MAT", ["0"], default=True),
    )


def parse_variants(columns: Mapping[str, pl.Series], *, full: bool) -> pl.DataFrame:
    """Parse variants from PLINK's columns CHROM, ID, POS, REF, ALT and optionally CM."""
    rsid, aliases = variant_parsing.parse_variant_ids(columns["ID"])
    chromosome_codes = columns["CHROM"].unique()
    par_codes = chromosome_codes.filter(chromosome_codes.str.contains(_PAR_CODE_PATTERN))
    variants = pl.DataFrame(
        {
            "rsid": rsid,
            "aliases": aliases,
            "chrom": variant_parsing.normalise_chromosomes(columns["CHROM"]),
            "pos": variant_parsing.parse_positions(columns["POS"]),
            "effect_allele": variant_parsing.normalise_alleles(columns["ALT"]),
            "other_allele": variant_parsing.normalise_alleles(columns["REF"]),
            "is_par": columns["CHROM"].is_in(par_codes.implode()).fill_null(False),
        }
    )
    if not full:
        return variants
    centimorgans = parse_floats(columns["CM"]) if "CM" in columns else None
    return variants.with_columns(name=columns["ID"].str.strip_chars(), cm=centimorgans)
