"""The interface of a block-diagonal LD reference."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import polars as pl

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.result import SourceFile


class LdBlocks(ABC):
    """LD matrices of blocks that are treated as independent, from `multimorb.read_ld_blocks`.

    The object holds only paths; matrices are read on demand.

    Attributes
    ----------
    name
        Name of the reference in messages and reports.
    """

    name: str

    @property
    @abstractmethod
    def sources(self) -> tuple[SourceFile, ...]:
        """The files that list the variants, with their checksums."""

    @abstractmethod
    def read_variants(self) -> pl.DataFrame:
        """Return each variant's identifiers, position, alleles and `eaf`.

        `eaf` may be the frequency of either allele.
        """

    @abstractmethod
    def iter_blocks(self, variants: pl.DataFrame) -> Iterator[tuple[IntArray, FloatArray]]:
        """Yield each block's row indices in `variants`, and the correlation matrix of those rows.

        `variants` holds rows of `read_variants` that lie on one chromosome.
        """

    def __repr__(self) -> str:
        return f"LdBlocks of {self.name}"
