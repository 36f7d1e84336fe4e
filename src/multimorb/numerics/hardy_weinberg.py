"""The exact test of Hardy-Weinberg equilibrium (Wigginton et al. 2005)."""

import numpy as np

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.jit import nrt_free_kernel


def compute_hwe_p(n_hom_ref: IntArray, n_het: IntArray, n_hom_alt: IntArray) -> FloatArray:
    """Return two-sided p-values from the (V,) counts of each genotype."""
    p = np.empty(len(n_het))
    _compute_p_values(np.array([n_hom_ref, n_het, n_hom_alt], float), p)
    return p


@nrt_free_kernel
def _compute_p_values(counts: FloatArray, p: FloatArray) -> None:
    """Fill the (V,) `p` from (3, V) genotype `counts`.

    The recurrence P(het + 2) / P(het) = 4 hom_ref hom_alt / ((het + 1)(het + 2)) runs in both
    directions from the observed counts. Probabilities are relative to that of the observed counts.
    """
    for variant in range(len(p)):
        total = 1.0
        tail = 1.0
        for step in (1, -1):
            n_hom_ref = counts[0, variant]
            n_het = counts[1, variant]
            n_hom_alt = counts[2, variant]
            probability = 1.0
            while 1e-17 < probability < 1e300:
                if step > 0:
                    probability *= 4 * n_hom_ref * n_hom_alt / ((n_het + 1) * (n_het + 2))
                else:
                    probability *= n_het * (n_het - 1) / (4 * (n_hom_ref + 1) * (n_hom_alt + 1))
                n_hom_ref -= step
                n_het += 2 * step
                n_hom_alt -= step
                total += probability
                tail += probability if probability <= 1 + 1e-9 else 0.0
        p[variant] = tail / total if total < 1e300 else 0.0
