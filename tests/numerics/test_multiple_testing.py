"""Fisher's exact test and the Benjamini-Hochberg adjustment, against SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from multimorb.numerics.multiple_testing import adjust_benjamini_hochberg, compute_fisher_exact_p


@given(st.lists(st.integers(0, 300), min_size=4, max_size=4))
def test_fisher_exact_p_matches_scipy(counts):
    expected = stats.fisher_exact(np.reshape(counts, (2, 2))).pvalue
    assert compute_fisher_exact_p(*counts) == pytest.approx(expected, rel=1e-8)


@given(st.lists(st.floats(0, 1), min_size=1))
def test_benjamini_hochberg_matches_scipy(p_values):
    expected = stats.false_discovery_control(p_values)
    assert adjust_benjamini_hochberg(np.array(p_values)) == pytest.approx(expected)
