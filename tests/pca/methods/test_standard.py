"""Standard PCA against scikit-learn's exact solver, R and explicit formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import datasets
from sklearn.decomposition import PCA

from pcaserve.errors import Invalid
from pcaserve.model import FitOptions, fit_new_model
from tests.model.samples import (
    SMALL_ROWS,
    TILED_ROWS,
    assert_same_up_to_sign,
    fit_model,
    get_findings,
    make_low_rank_rows,
    make_table,
    reconstruct_rows,
    score_anomalies,
    transform_rows,
)

TABLES = {
    "wine": lambda: datasets.load_wine().data,
    "cancer": lambda: datasets.load_breast_cancer().data,
    "wide": lambda: make_low_rank_rows(40, 300, 5),
    "long": lambda: make_low_rank_rows(25_000, 12, 4) * np.geomspace(1e-3, 1e3, 12) + 1e3,
    "many features": lambda: make_low_rank_rows(2_500, 140, 6),
}


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("dataset_name", TABLES)
def test_fit_equals_scikit_learn(dataset_name, scale, whiten):
    rows = TABLES[dataset_name]()
    n_components = min(30, *rows.shape)
    scaled_rows = (rows - rows.mean(axis=0)) / (rows.std(axis=0, ddof=1) if scale else 1)
    reference = PCA(n_components, whiten=whiten, svd_solver="full").fit(scaled_rows)
    model = fit_model(rows, n_components=n_components, scale=scale, whiten=whiten)
    assert_allclose(model.metadata.explained_variance, reference.explained_variance_, rtol=1e-9)
    assert_allclose(model.metadata.explained_variance_ratio, reference.explained_variance_ratio_, rtol=1e-9)
    assert_same_up_to_sign(model.projection.components.T, reference.components_.T)
    assert_same_up_to_sign(transform_rows(model, rows), reference.transform(scaled_rows))


def test_variances_match_published_values():
    wine_model = fit_model(datasets.load_wine().data, n_components=3)
    assert_allclose(wine_model.metadata.explained_variance_ratio, [0.362, 0.192, 0.111], atol=5e-4)
    iris_model = fit_model(datasets.load_iris().data, n_components=4)
    assert_allclose(iris_model.metadata.explained_variance, [2.918498, 0.914030, 0.146757, 0.020715], atol=1e-6)


@pytest.mark.parametrize("shape", [(200, 8), (12, 30)])
def test_statistics_and_explanations_equal_explicit_formulas(shape):
    rows = make_low_rank_rows(shape[0] + 1, shape[1], 3) * 7 + 40
    training_rows, row = rows[:-1], rows[-1] + 300 * np.eye(shape[1])[2]
    model = fit_model(training_rows, n_components=3)
    deviation = training_rows.std(axis=0, ddof=1)
    scaled_rows, correlation = (row - training_rows.mean(axis=0)) / deviation, np.corrcoef(training_rows.T)
    eigenvalues, eigenvectors = (part[..., -3:] for part in np.linalg.eigh(correlation))
    forms = {
        "distance": np.linalg.inv(correlation + 0.01 * np.eye(shape[1])),
        "reconstruction_error": np.eye(shape[1]) - eigenvectors @ eigenvectors.T,
        "t2": eigenvectors / eigenvalues @ eigenvectors.T,
    }
    for statistic, form in forms.items():
        fields = score_anomalies(model, [row], statistic=statistic, alpha=0.5, explain=2).to_fields()
        assert_allclose(fields[statistic], [scaled_rows @ form @ scaled_rows], rtol=1e-9)
        assert_allclose(fields["score"], fields[statistic] / fields["limits"][statistic])
        contributions = (form @ scaled_rows) ** 2 / form.diagonal()
        top_feature = contributions.argmax()
        top_explanation = fields["explanations"][0]["features"][0]
        assert (top_explanation["name"], top_explanation["observed"]) == (f"x{top_feature}", row[top_feature])
        assert_allclose(top_explanation["share"], contributions[top_feature] / contributions.sum())
        corrected_row = row - (form @ scaled_rows) / form.diagonal() * deviation
        assert_allclose(top_explanation["expected"], corrected_row[top_feature])
    assert_allclose(
        reconstruct_rows(model, [row]).reconstruction_error, [scaled_rows @ forms["reconstruction_error"] @ scaled_rows]
    )


@pytest.mark.parametrize(
    "rows", [TILED_ROWS + 1e9, (TILED_ROWS + 1e4).astype(np.float32), np.tile(TILED_ROWS, (400, 1)) - 1e12]
)
def test_large_offset_loses_no_precision(rows):
    expected_variances = np.linalg.eigvalsh(np.cov(np.tile(SMALL_ROWS, (len(rows) // 6, 1)).T))[::-1]
    assert_allclose(
        fit_model(rows, n_components=2, scale=False).metadata.explained_variance, expected_variances, rtol=1e-11
    )


@pytest.mark.parametrize("unit", [1e-12, 1e-80, 1e80])
def test_scaled_fit_is_invariant_to_units(unit):
    original_model, rescaled_model = fit_model(SMALL_ROWS, n_components=2), fit_model(SMALL_ROWS * unit, n_components=2)
    assert_allclose(
        transform_rows(rescaled_model, SMALL_ROWS * unit), transform_rows(original_model, SMALL_ROWS), atol=1e-12
    )
    assert_allclose(rescaled_model.metadata.limits.distance, original_model.metadata.limits.distance)


@pytest.mark.parametrize("row_count", [1_000, 20_000, 2])
@pytest.mark.parametrize(("constant_value", "changed_value"), [(14.62, 500), (0, 0.001), (0, 1e-15), (1e9, 1e9 + 1)])
def test_constant_column_has_zero_loadings_and_flags_changes(constant_value, changed_value, row_count):
    model = fit_model(np.c_[make_low_rank_rows(row_count, 3, 1), np.full(row_count, constant_value)])
    assert not model.projection.components[:, 3].any()
    assert get_findings(model)["constant_column"].columns == ["x3"]
    center = model.projection.spectrum.mean[:3]
    new_rows = [[*center, value] for value in (constant_value, np.float32(constant_value), changed_value)]
    fields = score_anomalies(model, new_rows).to_fields()
    assert fields["is_anomaly"].tolist() == [False, False, True]
    top_explanation = fields["explanations"][0]["features"][0]
    assert (top_explanation["name"], top_explanation["expected"]) == ("x3", constant_value)


@pytest.mark.parametrize("rows", [[[1, 1]] * 4, [[1, 2]]])
def test_zero_variance_is_rejected(rows):
    with pytest.raises(Invalid, match="no variance"):
        fit_model(rows)


@pytest.mark.parametrize("scale", [True, False])
def test_component_count_is_limited_by_rank(scale):
    rows = np.c_[TILED_ROWS, TILED_ROWS.sum(axis=1)]
    assert fit_model(rows, whiten=True, n_components=0.999999999999999, scale=scale).metadata.n_components == 2
    with pytest.raises(Invalid, match="rank=2"):
        fit_model(rows, whiten=True, n_components=3, scale=scale)


@pytest.mark.parametrize("row_count", [2, 3, 5])
def test_very_few_rows_give_finite_limits(row_count):
    rows = make_low_rank_rows(row_count + 3, 100, 2)
    model = fit_model(rows[:row_count], n_components=0.9999)
    assert model.metadata.n_components == row_count - 1
    assert np.isfinite(score_anomalies(model, rows).score).all()
    assert ("approximate_limits" in get_findings(model)) == (row_count == 2)


def test_full_rank_model_flags_distant_row():
    model = fit_model(SMALL_ROWS, n_components=2)
    fields = score_anomalies(model, [[100, -100]]).to_fields()
    assert (fields["is_anomaly"][0], fields["reconstruction_error"][0]) == (True, 0)
    assert not score_anomalies(model, SMALL_ROWS, statistic="reconstruction_error").is_anomaly.any()


def test_whitened_scores_invert_to_original_rows():
    model = fit_model(SMALL_ROWS, n_components=2, whiten=True)
    assert_allclose(reconstruct_rows(model, transform_rows(model, SMALL_ROWS), input="scores").rows, SMALL_ROWS)


def test_refit_preserves_component_signs():
    first_rows, second_rows = (np.array([[x, -1], [-x, 1], [2 * x, -2], [-2 * x, 2]]) for x in (1.001, 0.999))
    first_model = fit_model(first_rows, scale=False)
    independent_model, refitted_model = (
        fit_new_model(make_table(second_rows), FitOptions(scale=False), previous_model).model
        for previous_model in (None, first_model)
    )
    assert independent_model.projection.components[0] @ first_model.projection.components[0] < -0.99
    assert refitted_model.projection.components[0] @ first_model.projection.components[0] > 0.99


@pytest.mark.parametrize("alpha", [0.001, 0.01, 0.05])
def test_tied_scores_are_not_flagged(alpha):
    assert not score_anomalies(fit_model(np.tile(SMALL_ROWS, (10, 1))), SMALL_ROWS, alpha=alpha).is_anomaly.any()


def test_directions_beyond_max_axes_use_mean_variance(monkeypatch):
    monkeypatch.setattr("pcaserve.pca.core.spectrum.MAX_AXES", 6)
    rows = make_low_rank_rows(400, 20, 4)
    model = fit_model(rows, n_components=4)
    eigenvalues, eigenvectors = np.linalg.eigh(np.corrcoef(rows.T))
    eigenvalues[:14] = eigenvalues[:14].mean()
    coordinates = (rows - rows.mean(axis=0)) / rows.std(axis=0, ddof=1) @ eigenvectors
    fields = score_anomalies(model, rows).to_fields()
    assert_allclose(fields["distance"], (coordinates**2 / (eigenvalues + 0.01)).sum(axis=1))
    assert_allclose(fields["reconstruction_error"], (coordinates[:, :16] ** 2).sum(axis=1))
