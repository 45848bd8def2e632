"""The vectorized filters, against a loop over rows."""

import numpy as np
import pytest

from pcaserve.model.time_series.segments import Segments


@pytest.mark.parametrize("lengths", [[1], [2_500], [1] * 50, [3, 1, 1_100, 7, 7, 2]])
@pytest.mark.parametrize("missing_fraction", [0, 0.4])
@pytest.mark.parametrize("half_life", [3, 500])
def test_filters_match_row_by_row_reference(lengths, missing_fraction, half_life):
    generator = np.random.default_rng(0)
    codes = np.repeat(np.arange(len(lengths)), lengths)
    values, initial_values = generator.normal(size=(len(codes), 2)), generator.normal(size=(len(lengths), 2))
    values[0, 0] = 1e12
    values[generator.random(values.shape) < missing_fraction] = np.nan

    averages, last_values, previous_rows = initial_values.copy(), initial_values.copy(), initial_values.copy()
    expected_averages, expected_lags = [], []
    for code, row in zip(codes, values, strict=True):
        averages[code] += np.nan_to_num(row - averages[code]) * (1 - 0.5 ** (1 / half_life))
        last_values[code] = np.where(np.isnan(row), last_values[code], row)
        expected_averages.append(averages[code].copy())
        expected_lags.append(previous_rows[code].copy())
        previous_rows[code] = row

    segments = Segments.from_sorted_codes(codes)
    np.testing.assert_allclose(
        segments.compute_ewma(values, initial_values, half_life), expected_averages, 1e-10, 1e-12
    )
    np.testing.assert_array_equal(segments.lag_rows(values, initial_values), expected_lags)
    np.testing.assert_array_equal(segments.fill_forward(values, initial_values)[segments.last_rows], last_values)
