import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import subspace_angles
from sklearn.datasets import load_digits
from sklearn.linear_model import LinearRegression, LogisticRegression

from pcaserve.model import FitOptions, fit_new_model
from pcaserve.pca.core import spectrum
from pcaserve.reports.comparison import compare_models
from pcaserve.tables import Table


def fit_model(frame, **options):
    return fit_new_model(Table(frame.to_numpy(), tuple(frame.columns)), FitOptions(**options)).model


def compute_scores(model, frame):
    return model.projection.project_rows(frame[list(model.features)].to_numpy())


def assert_is_least_squares(comparison, source_scores, target_scores, tolerance=1e-8):
    predictions = LinearRegression().fit(source_scores, target_scores).predict(source_scores)
    assert_allclose(source_scores @ comparison["matrix"] + comparison["offset"], predictions, atol=1e-8)
    residuals = (target_scores - predictions).var(axis=0)
    assert comparison["residual"] == pytest.approx(residuals.sum() / target_scores.var(axis=0).sum(), abs=tolerance)
    assert_allclose(comparison["component_residuals"], residuals / target_scores.var(axis=0), atol=tolerance)


@pytest.fixture(scope="module")
def frame(wine):
    return wine.drop(columns="cultivar")


def test_score_mapping_preserves_classifier_accuracy(server, get_response):
    """Average over five splits, because one test row changes the accuracy by 0.17 percentage points."""
    rows, digits = load_digits(return_X_y=True)

    def compute_accuracies(seed):
        first_indices, second_indices, test_indices = np.array_split(
            np.random.default_rng(seed).permutation(len(rows)), 3
        )
        name = server.fit(rows[first_indices], n_components=30)["model"]
        server.fit(rows[second_indices], name, n_components=30)
        old_scores, new_scores = (
            np.array(server.score(f"{name}@{version}", "transform", rows)["rows"]) for version in (1, "latest")
        )
        classifier = LogisticRegression(max_iter=2_000).fit(old_scores[first_indices], digits[first_indices])
        mapping = get_response(f"/v1/models/{name}@latest/compare/{name}@1").json()
        assert mapping["other"] == {"model": name, "version": 1}
        assert mapping["mean_shift"][0] is None  # the corner pixel is always 0
        mapped_scores = new_scores @ mapping["matrix"] + mapping["offset"]
        return [
            classifier.score(scores[test_indices], digits[test_indices])
            for scores in (old_scores, new_scores, mapped_scores)
        ]

    baseline_accuracy, unmapped_accuracy, mapped_accuracy = np.mean(
        [compute_accuracies(seed) for seed in range(5)], axis=0
    )
    assert unmapped_accuracy < baseline_accuracy - 0.05
    assert mapped_accuracy > baseline_accuracy - 0.01


@pytest.mark.parametrize("options", [{}, {"whiten": True}, {"scale": False}, {"method": "sparse"}], ids=str)
def test_score_mapping_is_least_squares_on_training_rows(frame, options):
    first_rows, second_rows = frame[::2], frame[60:][frame.columns[::-1]]
    first_model, second_model = (
        fit_model(first_rows, n_components=4, **options),
        fit_model(second_rows, n_components=3, **options),
    )
    assert_is_least_squares(
        compare_models(first_model, second_model),
        compute_scores(first_model, first_rows),
        compute_scores(second_model, first_rows),
    )


def test_principal_angles_and_shifts_match_scipy(frame):
    first_rows, second_rows = frame[:100], frame[80:]
    first_model, second_model = fit_model(first_rows, n_components=4), fit_model(second_rows, n_components=3)
    actual, axes = (
        compare_models(first_model, second_model),
        [model.projection.components for model in (first_model, second_model)],
    )
    assert_allclose(actual["principal_angles"], np.degrees(subspace_angles(axes[0].T, axes[1].T))[::-1])
    assert_allclose(actual["similarity"], (axes[0][:3] * axes[1]).sum(axis=1))
    assert_allclose(actual["mean_shift"], (second_rows.mean() - first_rows.mean()) / first_rows.std())
    assert_allclose(actual["scale_ratio"], second_rows.std() / first_rows.std())


def test_versions_with_different_features_map_in_both_directions(frame):
    full_model = fit_model(frame, n_components=3)
    reduced_model = fit_model(frame.drop(columns=["ash", "hue"]), n_components=3)
    assert compare_models(full_model, reduced_model)["only_here"].tolist() == ["ash", "hue"]
    assert compare_models(reduced_model, full_model)["only_in_other"].tolist() == ["ash", "hue"]
    for first_model, second_model in ((full_model, reduced_model), (reduced_model, full_model)):
        assert_is_least_squares(
            compare_models(first_model, second_model),
            compute_scores(first_model, frame),
            compute_scores(second_model, frame),
        )


def test_residual_includes_directions_beyond_stored_axes(frame, monkeypatch):
    monkeypatch.setattr(spectrum, "MAX_AXES", 2)
    first_model, second_model = fit_model(frame, n_components=2), fit_model(frame, n_components=13, whiten=True)
    residuals = compare_models(first_model, second_model)["component_residuals"]
    assert_allclose(residuals, [0, 0] + [1] * 11, atol=1e-9)


def test_versions_without_common_features_are_incomparable(server, get_response, frame, wine_model):
    unnamed_version, unrelated_version = server.fit(frame, n_components=3), server.fit(frame, columns="abcdefghijklm")
    assert_allclose(
        get_response(f"{wine_model}/compare/{unnamed_version['model']}").json()["matrix"], np.eye(3), atol=1e-9
    )
    assert get_response(f"{wine_model}/compare/{unrelated_version['model']}", 422).json()["code"] == "incomparable"
