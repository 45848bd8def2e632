"""Properties that every method satisfies."""

import numpy as np
import orjson
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pcaserve.errors import Invalid
from pcaserve.model import FitOptions, Model, fit_new_model
from pcaserve.model.serialization.format import deserialize_part, serialize_part
from pcaserve.tables import write_json
from tests.model.samples import (
    SMALL_ROWS,
    add_missing_values,
    compute_flagged_fraction,
    fit_model,
    make_low_rank_rows,
    make_table,
    reconstruct_rows,
    score_anomalies,
    transform_rows,
)

METHODS = {
    "standard": {},
    "probabilistic": {"method": "probabilistic"},
    "sparse": {"method": "sparse", "sparsity": 0.4},
    "rbf": {"method": "kernel"},
    "nystroem": {"method": "kernel", "landmarks": 100},
    "poly": {"method": "kernel", "kernel": "poly", "degree": 2},
    "linear": {"method": "kernel", "kernel": "linear"},
}
FEATURE_SCALES = np.geomspace(0.01, 100, 8)
TRAINING_ROWS, NEW_ROWS = np.split(make_low_rank_rows(3_400, 8, 3, noise=0.3) * FEATURE_SCALES + 50, [400])


@pytest.fixture(scope="module", params=METHODS)
def options(request):
    return METHODS[request.param] | {"n_components": 3}


@pytest.fixture(scope="module")
def model(options):
    return fit_model(TRAINING_ROWS, **options)


def test_row_result_is_independent_of_batch_and_earlier_calls(model):
    original_arrays = {name: array.copy() for name, array in serialize_part(model).arrays.items()}
    row, batch = NEW_ROWS[:1], np.vstack([NEW_ROWS[:700] * 40, NEW_ROWS[:1]])
    tolerance = 1e-12 if model.projection.is_linear else 1e-8  # a kernel's coordinates are ill-conditioned
    assert_allclose(transform_rows(model, batch)[-1:], transform_rows(model, row), atol=1e-12)
    assert_allclose(reconstruct_rows(model, batch).rows[-1:], reconstruct_rows(model, row).rows, rtol=tolerance)
    batch_scores = score_anomalies(model, batch, explain=0).score
    assert_allclose(batch_scores[-1:], score_anomalies(model, row).score, rtol=tolerance)
    for name, array in serialize_part(model).arrays.items():
        assert_array_equal(array, original_arrays[name])


def test_false_alarm_rate_matches_alpha(model):
    assert 0.001 <= compute_flagged_fraction(model, NEW_ROWS) <= 0.025
    assert 0.025 <= compute_flagged_fraction(model, NEW_ROWS, alpha=0.05) <= 0.08


def test_shifted_feature_is_flagged_and_explained(model):
    faulty_rows = NEW_ROWS[:100] + 5 * TRAINING_ROWS.std(axis=0) * np.eye(8)[5]
    result = score_anomalies(model, faulty_rows)
    assert result.is_anomaly.mean() > 0.95
    explanations = result.compute_explanations()
    assert (explanations.features[:, 0] == 5).mean() > 0.9
    error = np.abs(explanations.expected[:, 0] - NEW_ROWS[explanations.rows, 5])
    assert np.median(error) < 0.6 * TRAINING_ROWS[:, 5].std()
    assert (np.diff(explanations.shares) <= 0).all()
    assert (explanations.shares.sum(axis=1) <= 1 + 1e-12).all()


def test_reconstruction_is_accurate_and_consistent_with_other_operations(model):
    result = reconstruct_rows(model, NEW_ROWS)
    assert (((result.rows - NEW_ROWS) / TRAINING_ROWS.std(axis=0)) ** 2).mean() < 0.4
    assert_allclose(reconstruct_rows(model, transform_rows(model, NEW_ROWS), input="scores").rows, result.rows)
    assert_allclose(result.reconstruction_error, score_anomalies(model, NEW_ROWS).statistics[1], rtol=1e-8)


def test_variances_descend_and_whitened_scores_have_unit_variance(model, options):
    ratios = np.array(model.metadata.explained_variance_ratio)
    assert (np.diff(ratios) <= 0).all()
    assert 0 < ratios.sum() <= 1
    assert_allclose(transform_rows(model, TRAINING_ROWS)[:, 0].var(ddof=1), model.metadata.explained_variance[0])
    whitened_scores = transform_rows(fit_model(TRAINING_ROWS, whiten=True, **options), TRAINING_ROWS)
    assert_allclose(whitened_scores.var(axis=0, ddof=1), 1)


def test_missing_values_preserve_false_alarm_and_detection_rates(model, options):
    incomplete_rows = add_missing_values(NEW_ROWS, 0.1)
    assert compute_flagged_fraction(model, incomplete_rows, missing="impute") <= 0.03
    faulty_rows = incomplete_rows[:200] + 6 * TRAINING_ROWS.std(axis=0) * (-1) ** np.arange(8)
    assert compute_flagged_fraction(model, faulty_rows, missing="impute") > 0.95
    fields = reconstruct_rows(model, incomplete_rows, missing="impute").to_fields()
    assert_array_equal(fields["imputed"], np.isnan(incomplete_rows).any(axis=1))
    imputing_model = fit_model(add_missing_values(TRAINING_ROWS, 0.1), missing="impute", **options)
    assert compute_flagged_fraction(imputing_model, NEW_ROWS) <= 0.03


def test_outliers_drop_equals_fit_without_outliers(model, options):
    contaminated_rows = np.insert(TRAINING_ROWS, [7, 200], 30 * FEATURE_SCALES, axis=0)
    robust_model = fit_model(contaminated_rows, outliers="drop", **options)
    assert robust_model.metadata.outlier_rows == [7, 201]
    assert_allclose(transform_rows(robust_model, NEW_ROWS), transform_rows(model, NEW_ROWS), atol=1e-9)


@pytest.mark.parametrize("cell", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("operation", [transform_rows, reconstruct_rows, score_anomalies])
def test_non_finite_value_is_rejected_with_its_location(model, operation, cell):
    rows = NEW_ROWS[:3].copy()
    rows[2, 4] = cell
    with pytest.raises(Invalid) as exc_info:
        operation(model, rows, missing="error")
    assert exc_info.value.fields == {"row": 2, "column": "x4"}


@pytest.mark.parametrize("magnitude", [1e6, 1e30, 1e70, 1e140, 1e200, 1e308])
def test_extreme_value_is_flagged_or_rejected(model, magnitude):
    rows = NEW_ROWS[:2].copy()
    rows[1, 3] = magnitude
    try:
        fields = score_anomalies(model, rows).to_fields()
        is_handled = fields["is_anomaly"][1] and b"null" not in b"".join(write_json(fields))
    except Invalid as error:
        is_handled = magnitude > 1e30 and error.fields == {"row": 1, "column": "x3"}
    assert is_handled


def test_empty_input_returns_empty_results(model):
    empty_rows = np.empty((0, 8))
    assert transform_rows(model, empty_rows).shape == (0, 3)
    assert reconstruct_rows(model, empty_rows).rows.shape == (0, 8)
    assert orjson.loads(b"".join(write_json(score_anomalies(model, empty_rows).to_fields())))["score"] == []


def test_serialization_preserves_statistics(model):
    reloaded_model = deserialize_part(Model, serialize_part(model))
    assert reloaded_model.metadata == model.metadata
    expected_statistics = score_anomalies(model, NEW_ROWS).statistics
    assert_allclose(score_anomalies(reloaded_model, NEW_ROWS).statistics, expected_statistics, rtol=1e-9)


def test_refit_aligns_signs_with_previous_version(model, options):
    flipped_model = Model(model.metadata, model.projection.flip_signs(np.array([-1.0, 1, -1])), model.calibration)
    refitted_model = fit_new_model(make_table(TRAINING_ROWS), FitOptions(**options), flipped_model).model
    assert_allclose(transform_rows(refitted_model, NEW_ROWS), transform_rows(model, NEW_ROWS) * [-1, 1, -1], atol=1e-9)
    assert_allclose(reconstruct_rows(refitted_model, NEW_ROWS).rows, reconstruct_rows(model, NEW_ROWS).rows)


@pytest.mark.parametrize(
    "rows",
    [SMALL_ROWS, SMALL_ROWS[:2], SMALL_ROWS[:, :1], make_low_rank_rows(4, 50, 2), np.c_[SMALL_ROWS, np.ones(6)]],
    ids=lambda rows: str(rows.shape),
)
def test_table_with_few_rows_or_features_gives_finite_results(options, rows):
    model = fit_model(rows, **options | {"n_components": 0.95} | ({"sparsity": None} if "sparsity" in options else {}))
    assert np.isfinite(score_anomalies(model, rows + 100).score).all()
    assert np.isfinite(reconstruct_rows(model, rows).rows).all()


def test_explanations_do_not_reveal_training_values(model):
    faulty_rows = NEW_ROWS[:50] + 5 * FEATURE_SCALES * np.eye(8)[5]
    expected_values = score_anomalies(model, faulty_rows, explain=8, alpha=0.5).compute_explanations().expected
    assert len(expected_values) > 25
    assert not np.isclose(expected_values.reshape(-1, 1), TRAINING_ROWS.ravel(), rtol=1e-13, atol=0).any()
