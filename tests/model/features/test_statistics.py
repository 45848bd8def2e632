"""Per-feature training statistics, against direct computation."""

from functools import reduce
from itertools import groupby, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pcaserve.model import fit_model_incrementally
from pcaserve.model.features.statistics import BlockStatistics, StatisticsSampler
from tests.model.samples import add_missing_values, fit_model, fit_version, make_low_rank_rows, make_table


def compute_longest_run(column):
    return max(len(list(run)) for _, run in groupby(column))


def test_statistics_match_direct_computation():
    rows = add_missing_values(make_low_rank_rows(500, 4, 2).round(), 0.1)
    statistics = fit_model(rows, missing="drop", log=["x0"]).feature_statistics
    assert_allclose(statistics.missing_fraction, np.isnan(rows).mean(axis=0))
    assert_array_equal(statistics.max_run_length, [compute_longest_run(column) for column in rows.T])
    for column, deciles, mode_fraction in zip(rows.T, statistics.deciles.T, statistics.mode_fraction, strict=True):
        values = column[~np.isnan(column)]
        assert_array_equal(deciles, np.percentile(values, range(10, 100, 10), method="inverted_cdf"))
        assert mode_fraction == np.unique_counts(values).counts.max() / len(values)


@given(st.integers(0, 10**6), st.sets(st.integers(1, 119), max_size=30), st.sampled_from([1, 11]))
def test_run_length_is_a_tight_bound_for_any_division_into_blocks(seed, boundaries, stride):
    rows = (np.random.default_rng(seed).random((120, 4)) < [0, 0.02, 0.1, 0.6]).cumsum(axis=0).astype(float)
    sampler = StatisticsSampler(len(rows), np.arange(len(rows)), stride, should_count_missing=True)
    blocks = [sampler.summarize_block(rows[start:end], start) for start, end in pairwise([0, *sorted(boundaries), 120])]
    actual_lengths = sampler.build_statistics(reduce(BlockStatistics.merge_statistics, blocks))[0].max_run_length
    assert_array_equal(actual_lengths, sampler.build_statistics(sampler.summarize_block(rows, 0))[0].max_run_length)
    expected_lengths = np.array([compute_longest_run(column) for column in rows.T])
    assert ((expected_lengths <= actual_lengths) & (actual_lengths <= expected_lengths + 2 * (stride - 1))).all()


@pytest.mark.parametrize("options", [{}, {"normalize": "input"}])
def test_partial_fits_update_statistics_in_proportion(options):
    rows = np.random.default_rng(0).normal(size=(4_000, 3))
    rows[3_000:, 0] += 10
    rows[3_000::2, 1] = np.nan
    result = fit_version(rows[:3_000], missing="impute", **options)
    for batch in np.split(rows[3_000:], 4):
        result = fit_model_incrementally(make_table(batch), result)
    statistics = result.model.feature_statistics
    assert_allclose(statistics.missing_fraction, [0, 0.125, 0])
    assert_allclose(statistics.deciles[:, 0], np.quantile(rows[:, 0], np.arange(1, 10) / 10), atol=0.4)
