"""The downward testing step of MR-AHC: split the dendrogram until each branch is homogeneous."""

import heapq
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import chdtrc

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.mr._ahc.ratios import RatioEstimates
from multimorb.mr._ahc.tree import Dendrogram, build_dendrogram

OutlierPolicy = Literal["none", "once", "iterated"]


@dataclass(frozen=True)
class TreePartition:
    """The clusters of J variants that downward testing selects.

    Attributes
    ----------
    labels : (J,)
        Cluster of each variant, numbered from 1 in order of acceptance; 0 is junk.
    outlier : (J,)
        Whether the variant is junk because it was removed from a cluster as an outlier.
    homogeneous
        Whether all variants together passed the Q test.
    tree
        Dendrogram of all variants; None if they are homogeneous, because it was not needed.
    """

    labels: IntArray
    outlier: BoolArray
    homogeneous: bool
    tree: Dendrogram | None


@dataclass(frozen=True)
class DownwardTest:
    """The settings of downward testing with Cochran's Q.

    Attributes
    ----------
    threshold
        A set of variants is homogeneous if the p-value of its Q exceeds this.
    min_size
        Minimum number of variants in a cluster; smaller sets are junk.
    outliers
        How often outliers are removed and the remaining variants clustered again.
    outlier_p
        A variant is an outlier if the p-value of its contribution to Q is below this.
    """

    threshold: float
    min_size: int
    outliers: OutlierPolicy
    outlier_p: float

    def partition_variants(self, ratios: RatioEstimates) -> TreePartition:
        """Run downward testing and outlier removal."""
        is_outlier = np.zeros(len(ratios), dtype=bool)
        if self._test_homogeneity(ratios) is not None:
            labels = np.ones(len(ratios), np.int64)
            return TreePartition(labels, is_outlier, homogeneous=True, tree=None)

        labels, q, tree = self._run_pass(ratios)
        # As in the R package MRAHC, a pass that creates junk is followed by another pass.
        n_previous = int(np.count_nonzero(labels))
        while self.outliers != "none":
            is_outlier |= (labels > 0) & (chdtrc(ratios.n_outcomes, q) < self.outlier_p)
            labels[is_outlier] = 0
            retained = np.flatnonzero(labels)
            if len(retained) in (0, n_previous):
                break
            n_previous = len(retained)
            labels[retained], q[retained], _ = self._run_pass(ratios.select_variants(retained))
            if self.outliers == "once":
                break
        return TreePartition(labels, is_outlier, homogeneous=False, tree=tree)

    def _test_homogeneity(self, ratios: RatioEstimates) -> FloatArray | None:
        """Return the variants' contributions to Q if they pass the Q test, and otherwise None."""
        _, q = ratios.fit_common_effect()
        p = chdtrc(ratios.n_outcomes * (len(ratios) - 1), q.sum())
        return q if p > self.threshold else None

    def _run_pass(self, ratios: RatioEstimates) -> tuple[IntArray, FloatArray, Dendrogram | None]:
        """Return the labels, the contributions to Q within clusters, and any dendrogram built."""
        n_variants = len(ratios)
        labels = np.zeros(n_variants, np.int64)
        overall_q = self._test_homogeneity(ratios)
        if overall_q is not None:
            if n_variants >= self.min_size:
                labels[:] = 1
            return labels, overall_q, None

        tree = build_dendrogram(ratios)
        q = np.zeros(n_variants)
        n_clusters = 0
        # Heterogeneous nodes are negated in the heap, so that the latest merge is split first.
        root = 2 * n_variants - 2
        heap = [-root] if n_variants > 1 else []
        while heap:
            parent = -heapq.heappop(heap)
            children = tree.children[parent - n_variants].tolist()
            if ratios.n_outcomes > 1:
                children.sort()  # Affects only the numbering, which matches that of MRAHC.
            for node in children:
                if tree.sizes[node] < self.min_size:
                    continue
                rows = tree.get_members(node)
                node_q = self._test_homogeneity(ratios.select_variants(rows))
                if node_q is None:
                    heapq.heappush(heap, -node)
                else:
                    n_clusters += 1
                    labels[rows] = n_clusters
                    q[rows] = node_q
        return labels, q, tree
