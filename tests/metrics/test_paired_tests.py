"""Paired tests, against their definitions."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata

from shared_networks.metrics.paired_tests import apply_holm_correction, run_paired_test


@given(st.lists(st.integers(-4, 4), min_size=1, max_size=8))
def test_p_value_matches_enumeration_of_all_signs(improvements):
    nonzero = np.array([improvement for improvement in improvements if improvement != 0])
    ranks = rankdata(np.abs(nonzero))
    rank_sums = np.array([ranks @ signs for signs in itertools.product((0, 1), repeat=len(nonzero))])

    result = run_paired_test(improvements)

    assert result.p_value == pytest.approx(np.mean(rank_sums >= ranks @ (nonzero > 0)))
    assert result.is_exact


@given(st.lists(st.floats(0, 1), min_size=1, max_size=9))
def test_holm_correction_matches_its_definition(p_values):
    scaled = [(p_value, min(1, (len(p_values) - rank) * p_value)) for rank, p_value in enumerate(sorted(p_values))]
    expected = [max(adjusted for other, adjusted in scaled if other <= p_value) for p_value in p_values]

    assert apply_holm_correction(p_values) == pytest.approx(expected)
