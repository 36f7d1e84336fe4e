"""The exact tests of Hardy-Weinberg equilibrium, compared with enumeration in exact arithmetic."""

from fractions import Fraction
from math import comb, factorial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from multimorb.numerics.hardy_weinberg import compute_hwe_p
from multimorb.numerics.hardy_weinberg_x import compute_x_hwe_p


def enumerate_hwe_p(n_hom_other, n_het, n_hom_effect):
    """Return the total probability of the heterozygote counts no likelier than `n_het`."""
    n_samples = n_hom_other + n_het + n_hom_effect
    n_alleles = n_het + 2 * n_hom_effect
    max_het = min(n_alleles, 2 * n_samples - n_alleles)
    weights = {}
    for het in range(n_alleles % 2, max_het + 1, 2):
        hom_effect = (n_alleles - het) // 2
        hom_other = n_samples - het - hom_effect
        weights[het] = Fraction(
            2**het, factorial(het) * factorial(hom_effect) * factorial(hom_other)
        )
    tail = sum(weight for weight in weights.values() if weight <= weights[n_het])
    return float(tail / sum(weights.values()))


def test_autosomal_p_matches_enumeration():
    genotype_counts = [
        (0, 0, 0),
        (5, 0, 0),
        (3, 1, 0),
        (20, 20, 5),
        (50, 0, 50),
        (0, 90, 0),
        (300, 44, 31),
        (1, 2, 1),
    ]
    actual = compute_hwe_p(*np.array(genotype_counts).T)
    expected = [enumerate_hwe_p(*counts) for counts in genotype_counts]
    assert actual == pytest.approx(expected, rel=1e-9)


def test_extreme_disequilibrium_underflows_to_zero():
    assert compute_hwe_p(*np.array([[200_000], [0], [200_000]])) == [0]


def test_type_i_error_is_nominal():
    genotype_counts = np.random.default_rng(0).multinomial(20_000, [0.49, 0.42, 0.09], 20_000)
    p_values = compute_hwe_p(*genotype_counts.T)
    assert np.mean(p_values < 0.05) == pytest.approx(0.05, abs=0.005)


@given(st.tuples(*[st.integers(0, 12)] * 5))
def test_x_chromosome_p_matches_enumeration(counts):
    n_hom_other, n_het, n_hom_effect, n_male_other, n_male_effect = counts
    n_females = n_hom_other + n_het + n_hom_effect
    n_males = n_male_other + n_male_effect
    n_alleles = n_het + 2 * n_hom_effect + n_male_effect

    def count_arrangements(n_male_carriers, n_homozygous):
        n_heterozygous = n_alleles - n_male_carriers - 2 * n_homozygous
        if n_heterozygous < 0:
            return 0
        females = comb(n_females, n_homozygous) * comb(n_females - n_homozygous, n_heterozygous)
        return comb(n_males, n_male_carriers) * females * 2**n_heterozygous

    outcomes = [count_arrangements(i, j) for i in range(n_males + 1) for j in range(n_females + 1)]
    observed = count_arrangements(n_male_effect, n_hom_effect)
    expected = Fraction(sum(count for count in outcomes if count <= observed), sum(outcomes))
    column = np.array(counts)[:, None]
    assert compute_x_hwe_p(column[:3], column[3:])[0] == pytest.approx(float(expected), rel=1e-8)
