"""Row weights, uncentered fits and indicator columns, against repeated rows, TruncatedSVD and Prince."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from prince import FAMD
from sklearn.decomposition import TruncatedSVD

from pcaserve.pca.core.config import FitConfig
from pcaserve.pca.training.incremental import fit_pca_incrementally
from pcaserve.pca.training.row_source import InMemoryRows, InvalidCellError
from tests.model.samples import add_missing_values, assert_same_up_to_sign, make_low_rank_rows
from tests.pca.fitting import compute_false_alarm_rates, fit_array


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((300, 8), {}),
        ((30, 8), {"whiten": True}),
        ((50, 200), {}),
        ((300, 8), {"center": False, "scale": False}),
        ((300, 8), {"method": "sparse"}),
        ((200, 8), {"method": "probabilistic", "missing": "impute"}),
        ((200, 5), {"method": "kernel"}),
    ],
)
def test_integer_weights_equal_repeated_rows(shape, options):
    complete_rows = make_low_rank_rows(*shape, 3) + 10
    rows = add_missing_values(complete_rows, 0.05 if "missing" in options else 0)
    weights = np.random.default_rng(1).integers(4, size=len(rows))
    weighted_fit = fit_array(rows, weights, n_components=3, **options)
    repeated_fit = fit_array(np.repeat(rows, weights, axis=0), n_components=3, **options)
    tolerance = 1e-3 if "missing" in options else 1e-7  # EM stops at a tolerance
    assert weighted_fit.projection.spectrum.row_count == np.count_nonzero(weights)
    expected_scores = repeated_fit.projection.project_rows(complete_rows)
    assert_same_up_to_sign(weighted_fit.projection.project_rows(complete_rows), expected_scores, tolerance)
    expected_limits = repeated_fit.calibration.compute_limits(0.01)
    assert_allclose(weighted_fit.calibration.compute_limits(0.01), expected_limits, 10 * tolerance)


@pytest.mark.parametrize("first_count", [500, 12_000])
def test_weighted_incremental_fit_equals_weighted_covariance(first_count):
    rows = make_low_rank_rows(first_count + 700, 6, 2)
    weights = np.random.default_rng(1).integers(5, size=len(rows))
    config = FitConfig(6, scale=False, weighted=True)
    parent = fit_array(rows[:first_count], weights[:first_count], n_components=6, scale=False)
    result = fit_pca_incrementally(InMemoryRows.from_matrix(rows[first_count:], weights[first_count:]), config, parent)
    assert_allclose(result.projection.explained_variance, np.linalg.eigvalsh(np.cov(rows.T, fweights=weights))[::-1])


def test_weights_that_sum_to_one_are_reliability_weights():
    rows = make_low_rank_rows(6_000, 6, 2)
    weights = np.random.default_rng(1).dirichlet(np.ones(1_000))
    result = fit_array(rows[:1_000], weights, n_components=6, scale=False)
    expected_variances = np.linalg.eigvalsh(np.cov(rows[:1_000].T, aweights=weights))[::-1]
    assert_allclose(result.projection.explained_variance, expected_variances)
    assert 0.003 < compute_false_alarm_rates(result, rows[1_000:])[0] < 0.02


@pytest.mark.parametrize("weight", [-1, np.nan, np.inf])
def test_invalid_weight_is_rejected_with_its_location(weight):
    with pytest.raises(InvalidCellError) as exc_info:
        fit_array(make_low_rank_rows(5, 3, 1), np.array([1, 1, weight, 1, 1]), missing="drop")
    assert (exc_info.value.row, exc_info.value.column) == (2, 3)


@pytest.mark.parametrize("shape", [(1_000, 12), (60, 200), (11, 12)])
def test_uncentered_fit_equals_truncated_svd(shape):
    training_rows, new_rows = np.split(make_low_rank_rows(shape[0] + 4_000, shape[1], 3) + 2, [shape[0]])
    result = fit_array(training_rows, n_components=4, center=False, scale=False)
    reference = TruncatedSVD(4, algorithm="arpack", random_state=0).fit(training_rows)
    assert_same_up_to_sign(result.projection.project_rows(new_rows), reference.transform(new_rows))
    assert_allclose(result.projection.explained_variance, reference.singular_values_**2 / (len(training_rows) - 1))
    assert compute_false_alarm_rates(result, new_rows).max() < (0.02 if len(training_rows) > 100 else 0.06)


def test_indicator_columns_match_prince_famd_and_rare_categories_do_not_raise_the_limit():
    numeric_rows = make_low_rank_rows(100, 3, 1)
    categories = np.r_[3, 4, 5, np.digitize(numeric_rows[3:, 0], [-0.5, 0.5])]
    rows = np.c_[numeric_rows, np.eye(6)[categories]]
    result = fit_array(rows, n_components=3, indicator_columns=tuple(range(3, 9)))
    frame = pd.DataFrame(numeric_rows, columns=list("abc")).assign(category=categories.astype(str))
    reference = FAMD(n_components=3, engine="scipy").fit(frame)
    assert_allclose(result.projection.explained_variance, reference.eigenvalues_)
    expected_scores = reference.row_coordinates(frame).to_numpy()
    assert_same_up_to_sign(result.projection.project_rows(rows) / np.sqrt(0.99), expected_scores)
    assert result.calibration.compute_limits(0.01)[0] < 1_000
