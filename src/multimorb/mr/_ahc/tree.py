"""The merging step of MR-AHC: a dendrogram of variants, built from Wald distances."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.mr._ahc import _tree_kernels as kernels
from multimorb.mr._ahc.ratios import RatioEstimates


@dataclass(frozen=True)
class Dendrogram:
    """The J - 1 merges that join J variants into one cluster.

    Nodes 0 to J - 1 are the variants, and merge i creates node J + i.

    Attributes
    ----------
    children : (J - 1, 2)
        The nodes that each merge joins; the first contains the lowest row.
    heights : (J - 1,)
        Wald statistic for equal effects in the two children. Heights need not be monotonic.
    """

    children: IntArray
    heights: FloatArray

    def __len__(self) -> int:
        return len(self.children) + 1

    @cached_property
    def sizes(self) -> list[int]:
        """The number of variants under each node."""
        sizes = [1] * len(self)
        for left, right in self.children.tolist():
            sizes.append(sizes[left] + sizes[right])
        return sizes

    @cached_property
    def starts(self) -> list[int]:
        """The index in `order` of each node's first variant."""
        sizes = self.sizes
        starts = [0] * len(sizes)
        merges = list(enumerate(self.children.tolist(), start=len(self)))
        for node, (left, right) in reversed(merges):
            starts[left] = starts[node]
            starts[right] = starts[node] + sizes[left]
        return starts

    @cached_property
    def order(self) -> IntArray:
        """The rows of the variants in leaf order, in which every node's variants are contiguous."""
        return np.argsort(self.starts[: len(self)])

    def get_members(self, node: int) -> IntArray:
        """Return the rows of the variants under `node`."""
        start = self.starts[node]
        return self.order[start : start + self.sizes[node]]


def build_dendrogram(ratios: RatioEstimates) -> Dendrogram:
    """Merge the two closest clusters until one remains (equation 9 of Liang et al. 2025).

    Distances use first-order weights. Ties go to the pair with the lowest rows.
    """
    n_outcomes, n_variants = ratios.value.shape
    if np.count_nonzero(ratios.correlation) > n_outcomes:
        precision = ratios.precision.T
        precision_products = np.multiply(precision[:, :, None], precision[:, None, :], order="C")
        max_eigenvalue = np.linalg.eigvalsh(ratios.correlation)[-1] * (1 + 1e-9)
    else:
        precision_products = np.empty((0, n_outcomes, n_outcomes))
        max_eigenvalue = 1.0

    children = np.empty((n_variants - 1, 2), np.int64)
    heights = np.empty(n_variants - 1)
    kernels.merge_clusters(
        ratios.value.copy(),
        ratios.precision**-2,
        precision_products,
        ratios.correlation,
        max_eigenvalue,
        children,
        heights,
    )
    return Dendrogram(children, heights)
