"""The interface to genotype files, and the 2-bit encoding of hard calls."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from multimorb.base.result import SourceFile
from multimorb.data.variants import VARIANT_SCHEMA, VariantQuery

#: A variant and the location of its calls: the fileset (`part`), the row in it (`index`), and the
#: number of the alternative allele (`allele`). `is_par` marks a pseudoautosomal variant of X, whose
#: chromosome code is PAR1, PAR2, XY or 25.
VARIANT_RECORD_SCHEMA = pl.Schema(
    VARIANT_SCHEMA
    | dict.fromkeys(("part", "index", "allele"), pl.Int64())
    | {"is_par": pl.Boolean()}
)
#: A variant record with its `name` as written in the file, and its genetic position in `cm`.
FULL_VARIANT_RECORD_SCHEMA = pl.Schema(
    {**VARIANT_RECORD_SCHEMA, "name": pl.String(), "cm": pl.Float64()}
)
MISSING_CALL = -9

#: (variants, bytes) hard calls in the encoding of a .bed file: four to a byte, low bits first.
PackedCalls = NDArray[np.uint8]
#: The effect allele count for each 2-bit code.
CALL_CODES = np.array([2, MISSING_CALL, 1, 0], np.int8)
#: The four int8 calls of each byte value, viewed as one uint32.
_CALLS_BY_BYTE = (
    CALL_CODES[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3].view(np.uint32).ravel()
)
#: A dosage further than this from an integer has a missing hard call, as in PLINK 2.
_HARD_CALL_THRESHOLD = 0.1


class Genotypes(ABC):
    """Genotypes in one or more filesets, such as one for each chromosome.

    Create it with `multimorb.read_genotypes`. It holds only paths, and reads on demand. A
    multiallelic site gives one variant for each alternative allele, and a variant's calls count its
    effect allele. A haploid call is coded 0 or 2. The `variants` of one read are rows from
    `iter_variants`, all in the same fileset.

    Attributes
    ----------
    name
        Name of the genotypes in messages.
    format
        "PLINK" or "BGEN".
    """

    name: str
    format: str

    @property
    @abstractmethod
    def n_filesets(self) -> int:
        """Number of filesets."""

    @property
    @abstractmethod
    def sources(self) -> tuple[SourceFile, ...]:
        """Names and checksums of the variant and sample files."""

    @abstractmethod
    def compute_fingerprint(self) -> str:
        """Return a string that changes whenever any of the files changes."""

    @abstractmethod
    def iter_variants(
        self, query: VariantQuery | None = None, *, full: bool = False
    ) -> Iterator[pl.DataFrame]:
        """Yield chunks of variant records; with `full`, they include `name` and `cm`.

        With a `query`, the chunks hold at least its variants and one variant of each chromosome.
        """

    @abstractmethod
    def read_samples(self, fileset_index: int) -> pl.DataFrame:
        """Return each sample's `id` and `family`, and the flags `male`, `female` and `founder`."""

    @abstractmethod
    def has_dosages(self, fileset_index: int) -> bool:
        """Return whether a fileset may hold dosages in addition to hard calls."""

    @abstractmethod
    def read_packed_calls(self, variants: pl.DataFrame) -> PackedCalls:
        """Return the 2-bit hard calls of `variants`. The padding bits of a row are undefined."""

    @abstractmethod
    def iter_dosages(
        self, variants: pl.DataFrame, chunk_size: int
    ) -> Iterator[NDArray[np.float32]]:
        """Yield (variants, samples) dosages for `chunk_size` variants at a time; -9 is missing."""

    def read_calls(self, variants: pl.DataFrame) -> NDArray[np.int8]:
        """Return (variants, samples) counts of the effect allele; -9 is missing."""
        packed = self.read_packed_calls(variants)
        return unpack_calls(packed, len(self.read_samples(variants["part"][0])))

    def __repr__(self) -> str:
        return f"Genotypes of {self.name}"


def unpack_calls(packed: PackedCalls, n_samples: int) -> NDArray[np.int8]:
    """Return (variants, samples) hard calls from their 2-bit encoding."""
    return _CALLS_BY_BYTE.take(packed).view(np.int8)[:, :n_samples]


def pack_calls(calls: NDArray[np.int8]) -> PackedCalls:
    """Return the 2-bit encoding of (variants, samples) hard calls, with padding bits of zero."""
    if padding := -calls.shape[1] % 4:
        calls = np.pad(calls, [(0, 0), (0, padding)], constant_values=CALL_CODES[0])
    words = np.ascontiguousarray(calls).view(np.uint32) & 0x03030303  # A missing call becomes 3.
    words *= 0x01041040  # Gathers the four 2-bit counts in the top byte.
    words >>= 24
    counts = words.astype(np.uint8)
    return np.invert(counts ^ (counts >> 1 & 0x55), dtype=np.uint8)


def round_dosages(dosages: NDArray[np.float32]) -> NDArray[np.int8]:
    """Return hard calls, which are missing where a dosage is not close to an integer."""
    nearest = np.rint(dosages)
    calls = nearest.astype(np.int8)
    is_uncertain = abs(dosages - nearest) > _HARD_CALL_THRESHOLD
    return calls + is_uncertain * (MISSING_CALL - calls)  # Branch-free, and faster than np.where.
