"""LD blocks from a genotype panel, with boundaries that minimise the LD between blocks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.result import SourceFile
from multimorb.data.genotypes import Genotypes
from multimorb.data.ld_blocks import LdBlocks
from multimorb.genetics._ld.dense import StandardisedPanel
from multimorb.genetics._ld.haplotypes import add_panel_frequencies
from multimorb.genetics.filters import VariantFilter

MIN_BLOCK_SIZE = 400
MAX_BLOCK_SIZE = 1000
#: The cost of a boundary counts the pairs that are at most this many variants apart.
_BANDWIDTH = 200


@dataclass(frozen=True, eq=False, repr=False)
class PanelBlocks(LdBlocks):
    """LD blocks of the autosomal variants in `panel` that pass `variant_filter`."""

    name: str
    panel: Genotypes
    variant_filter: VariantFilter

    @property
    def sources(self) -> tuple[SourceFile, ...]:
        """The panel's variant and sample files."""
        return self.panel.sources

    def read_variants(self) -> pl.DataFrame:
        """Return the variants with their allele frequencies."""
        variants = self.variant_filter.read_variants(self.panel, autosomes_only=True)
        return add_panel_frequencies(self.panel, variants)

    def iter_blocks(self, variants: pl.DataFrame) -> Iterator[tuple[IntArray, FloatArray]]:
        """Yield consecutive blocks along the chromosome, choosing each boundary greedily."""
        for remaining in variants.with_row_index("row").sort("pos", "index").partition_by("part"):
            reader = StandardisedPanel.from_panel(self.panel, remaining["part"][0])
            while len(remaining):
                genotypes = reader.read_unit_vectors(remaining[: MAX_BLOCK_SIZE + _BANDWIDTH])
                ld = genotypes @ genotypes.T
                size = _find_block_size(ld, len(remaining))
                yield remaining["row"].to_numpy()[:size], ld[:size, :size].astype(float)
                remaining = remaining[size:]


def _find_block_size(ld: NDArray[np.float32], n_remaining: int) -> int:
    """Return the size of the first block that minimises the sum of r² across its boundary."""
    if n_remaining <= MAX_BLOCK_SIZE:
        return n_remaining
    band = np.tril(np.triu(ld**2, 1), _BANDWIDTH)
    # Element j is the sum over the pairs that a boundary after variant j separates.
    costs = np.cumsum(band.sum(axis=1, dtype=float) - band.sum(axis=0, dtype=float))
    max_size = min(MAX_BLOCK_SIZE, n_remaining - _BANDWIDTH)
    return MIN_BLOCK_SIZE + int(costs[MIN_BLOCK_SIZE - 1 : max_size].round(3).argmin())
