"""The closed-form leave-one-out statistics and the float32 path, against explicit refits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from pcaserve.errors import Invalid
from pcaserve.pca.core.config import FitConfig
from pcaserve.pca.training.data import TrainingData
from pcaserve.pca.training.estimators import StandardEstimator
from pcaserve.pca.training.imputation import fit_full_covariance_imputer
from tests.model.samples import make_low_rank_rows
from tests.pca.fitting import compute_false_alarm_rates, fit_array


def score_held_out_rows(rows, n_components, **options):
    training_data = TrainingData.from_matrix(rows, fit_full_covariance_imputer)
    return StandardEstimator(training_data, FitConfig(n_components, **options)).fit_projection(n_components)


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize(("shape", "n_components"), [((80, 10), 3), ((80, 10), 7), ((50, 120), 3), ((50, 120), 30)])
def test_closed_form_equals_refitting_without_each_row(shape, n_components, center):
    rows = make_low_rank_rows(*shape, 3) + 1
    projection, held_out_scores = score_held_out_rows(rows, n_components, scale=False, center=center)
    expected_statistics = []
    for index, row in enumerate(rows):
        other_rows = np.delete(rows, index, axis=0)
        mean = other_rows.mean(axis=0) * center
        values, vectors = np.linalg.eigh((other_rows - mean).T @ (other_rows - mean) / (len(other_rows) - 1))
        squares = ((row - mean) @ vectors) ** 2
        t2 = (squares[-n_components:] / values[-n_components:]).sum()
        distance = (squares / (values + projection.spectrum.ridge)).sum()
        expected_statistics.append([distance, squares[:-n_components].sum(), t2])
    assert held_out_scores.are_rows_independent
    assert_allclose(held_out_scores.raw_statistics[:, 0], np.array(expected_statistics)[:, 0], rtol=1e-9)
    assert_allclose(held_out_scores.raw_statistics, expected_statistics, rtol=0.01, atol=0.01)


@pytest.mark.parametrize("shape", [(500, 5), (500, 52), (100, 1_000)])
def test_only_autocorrelated_rows_are_dependent(shape):
    samples = [make_low_rank_rows(*shape, 3, seed=seed) for seed in range(5)]
    assert all(score_held_out_rows(rows, 2)[1].are_rows_independent for rows in samples)
    autocorrelated_samples = [lfilter([1], [1, -0.7], rows, axis=0) for rows in samples]
    assert not any(score_held_out_rows(rows, 2)[1].are_rows_independent for rows in autocorrelated_samples)


@pytest.mark.parametrize(("rank", "n_components"), [(1, 1), (5, 5), (5, 0.95)])
def test_wide_fit_preserves_false_alarm_rate(rank, n_components):
    rates = []
    for seed in range(4):
        training_rows, new_rows = np.split(make_low_rank_rows(700, 1_500, rank, seed=seed), [150])
        result = fit_array(training_rows, n_components=n_components)
        rates.append(compute_false_alarm_rates(result, new_rows, alpha=0.05))
    assert (np.mean(rates, axis=0) < 0.075).all()
    assert (np.mean(rates, axis=0) > 0.005).all()


@pytest.mark.parametrize("unit", [1, 1e-25, 1e25])
def test_large_float32_table_matches_float64(unit):
    rows = (unit * (make_low_rank_rows(11_000, 128, 5) + 100)).astype(np.float32)
    float32_fit, float64_fit = (fit_array(values, n_components=20) for values in (rows, rows.astype(np.float64)))
    assert_allclose(float32_fit.projection.spectrum.eigenvalues, float64_fit.projection.spectrum.eigenvalues, rtol=1e-4)
    assert_allclose(
        float32_fit.calibration.compute_limits(0.01), float64_fit.calibration.compute_limits(0.01), rtol=1e-3
    )


def test_large_float32_table_of_low_rank_has_no_spurious_components():
    with pytest.raises(Invalid, match="rank=5"):
        fit_array((make_low_rank_rows(11_000, 128, 5, noise=0) + 100).astype(np.float32), n_components=6)
