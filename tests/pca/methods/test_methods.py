"""Behavior specific to the probabilistic, sparse and kernel methods, and component selection."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import subspace_angles
from scipy.stats import multivariate_normal
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA, KernelPCA, SparsePCA

from pcaserve.errors import Invalid
from tests.model.samples import (
    SMALL_ROWS,
    add_missing_values,
    assert_same_up_to_sign,
    compute_flagged_fraction,
    fit_model,
    make_low_rank_rows,
    reconstruct_rows,
    score_anomalies,
    transform_rows,
)


@pytest.mark.parametrize("n_components", [1, 5, 20])
def test_log_likelihood_equals_scikit_learn(n_components):
    rows = make_low_rank_rows(500, 20, 5)
    model = fit_model(rows, method="probabilistic", n_components=n_components, scale=False)
    reference = PCA(n_components, svd_solver="full").fit(rows)
    assert_allclose(model.metadata.noise_variance, reference.noise_variance_)
    assert_allclose(score_anomalies(model, rows * 2).log_likelihood, reference.score_samples(rows * 2), rtol=1e-9)


def test_log_likelihood_with_missing_values_is_marginal():
    rows = make_low_rank_rows(300, 9, 3)
    model, reference = fit_model(rows, method="probabilistic", n_components=3, scale=False), PCA(3).fit(rows)
    incomplete_rows = add_missing_values(rows[:20], 0.3)
    mean, covariance = reference.mean_, reference.get_covariance()
    marginals = [
        multivariate_normal(mean[is_observed], covariance[np.ix_(is_observed, is_observed)]).logpdf(row[is_observed])
        for row, is_observed in zip(incomplete_rows, ~np.isnan(incomplete_rows), strict=True)
    ]
    assert_allclose(score_anomalies(model, incomplete_rows).log_likelihood, marginals, rtol=1e-8)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("n_components", [5, "cv"])
def test_em_recovers_subspace_with_missing_values(seed, n_components):
    rows = make_low_rank_rows(500, 20, 5, seed=seed)
    reference = PCA(5).fit(rows)
    model = fit_model(
        add_missing_values(rows, 0.2, seed), method="probabilistic", n_components=n_components, scale=False
    )
    assert np.degrees(subspace_angles(model.projection.components[:5].T, reference.components_.T)).max() < 5
    assert model.metadata.n_components == 5
    assert_allclose(model.metadata.noise_variance, reference.noise_variance_, rtol=0.05)


@pytest.mark.parametrize("seed", range(5))
def test_sparse_method_recovers_nonzero_loadings_of_zou_2006_example(seed):
    rng = np.random.default_rng(seed)
    first_factor, second_factor = rng.normal(0, [[290**0.5], [300**0.5]], (2, 1_000))
    third_factor = -0.3 * first_factor + 0.925 * second_factor + rng.normal(size=1_000)
    rows = np.column_stack([first_factor] * 4 + [second_factor] * 4 + [third_factor] * 2) + rng.normal(size=(1_000, 10))
    model = fit_model(rows, method="sparse", n_components=2, sparsity=0.6, scale=False)
    assert sorted(np.flatnonzero(row).tolist() for row in model.projection.components) == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_sparse_matches_scikit_learn_variance_and_reconstructs_by_least_squares():
    rows = make_low_rank_rows(200, 20, 4)
    rows -= rows.mean(axis=0)

    def compute_adjusted_variances(components):
        return np.linalg.qr(rows @ components.T, mode="r").diagonal() ** 2 / 199

    reference = SparsePCA(4, alpha=6, random_state=0).fit(rows).components_
    model = fit_model(rows, method="sparse", n_components=4, sparsity=(reference == 0).mean(), scale=False)
    components = model.projection.components
    assert (components == 0).sum() == (reference == 0).sum()
    assert_allclose(model.metadata.explained_variance, compute_adjusted_variances(components))
    assert compute_adjusted_variances(components).sum() >= 0.99 * compute_adjusted_variances(reference).sum()
    assert_allclose(
        reconstruct_rows(model, rows).rows, np.linalg.lstsq(components.T, rows.T)[0].T @ components, atol=1e-9
    )


def test_sparsity_that_zeroes_a_whole_component_is_rejected():
    with pytest.raises(Invalid, match=r"at most 0\.5"):
        fit_model(SMALL_ROWS, method="sparse", n_components=2, sparsity=0.9)


@pytest.mark.parametrize(
    "kernel", [{"kernel": "rbf", "gamma": 0.05}, {"kernel": "poly", "gamma": 0.1, "degree": 3}, {"kernel": "linear"}]
)
def test_exact_kernel_scores_equal_scikit_learn(kernel):
    rows = make_low_rank_rows(400, 6, 3)
    training_rows = rows[:300] - rows[:300].mean(axis=0)
    model = fit_model(training_rows, method="kernel", n_components=4, scale=False, **kernel)
    reference = KernelPCA(4, **kernel).fit(training_rows)
    assert_same_up_to_sign(transform_rows(model, rows), reference.transform(rows), 1e-7)
    assert_allclose(model.metadata.explained_variance, reference.eigenvalues_ / 299)


def test_nystroem_scores_correlate_with_exact_scores():
    rows = make_low_rank_rows(1_500, 10, 3)
    model = fit_model(rows, method="kernel", n_components=3, scale=False)
    reference = KernelPCA(3, kernel="rbf", gamma=model.metadata.gamma, random_state=0).fit_transform(rows)
    assert model.metadata.n_landmarks == 300
    assert np.abs(np.corrcoef(transform_rows(model, rows).T, reference.T).diagonal(3)).min() > 0.99


@pytest.mark.parametrize("row_count", [400, 12_000])
def test_kernel_flags_rows_at_center_of_ring_shaped_data(row_count):
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 2 * np.pi, row_count + 4_000)
    ring_rows = np.c_[np.cos(angles), np.sin(angles)] + 0.1 * rng.normal(size=(len(angles), 2))
    model, new_rows = fit_model(ring_rows[:row_count], method="kernel"), ring_rows[row_count:]
    assert compute_flagged_fraction(model, 0.1 * rng.normal(size=(500, 2))) >= 0.95
    assert compute_flagged_fraction(model, new_rows) <= 0.025
    assert compute_flagged_fraction(model, np.c_[new_rows[:, 0], np.full(4_000, np.nan)], missing="impute") <= 0.025
    assert np.abs(reconstruct_rows(model, new_rows).rows - new_rows).mean() < 0.05


def test_linear_kernel_reconstructs_offset_rows():
    model = fit_model(SMALL_ROWS + 10, method="kernel", kernel="linear", n_components=2)
    assert_allclose(reconstruct_rows(model, SMALL_ROWS + 10).rows, SMALL_ROWS + 10)


@pytest.mark.parametrize("statistic", ["distance", "reconstruction_error"])
def test_rbf_kernel_flags_distant_row(statistic):
    model = fit_model(SMALL_ROWS, method="kernel")
    assert score_anomalies(model, [[1e6, 1e6]], statistic=statistic, alpha=1e-6).is_anomaly[0]


@pytest.mark.parametrize(("rule", "noise"), [("cv", 1), ("elbow", 0.3)])
def test_selection_rule_recovers_true_rank(rule, noise):
    trials = [(rank, seed) for rank in range(2, 11) for seed in range(4)]
    fitted_metadata = [
        fit_model(make_low_rank_rows(300, 30, rank, noise, seed), n_components=rule).metadata for rank, seed in trials
    ]
    selected_ranks = np.array([metadata.n_components for metadata in fitted_metadata])
    assert np.mean(selected_ranks == [rank for rank, _ in trials]) >= 0.9
    assert fitted_metadata[0].selection.rule == rule


def test_cv_curve_equals_cell_prediction_error():
    rows = make_low_rank_rows(30, 5, 2)
    errors = np.zeros(3)
    for fold in np.split(np.arange(30), 10):
        fold_model = PCA().fit(np.delete(rows, fold, axis=0))
        for last_index, column in np.ndindex(3, 5):
            axes, held_out_rows = fold_model.components_[: last_index + 1], rows[fold] - fold_model.mean_
            scores = np.linalg.lstsq(np.delete(axes, column, 1).T, np.delete(held_out_rows, column, 1).T)[0].T
            prediction = scores @ axes[:, column]
            errors[last_index] += ((prediction - held_out_rows[:, column]) ** 2).sum()
    assert_allclose(fit_model(rows, n_components="cv", scale=False).metadata.selection.curve[:3], errors / rows.size)


def test_option_unsupported_by_method_is_rejected():
    with pytest.raises(Invalid, match="no cells"):
        fit_model(make_low_rank_rows(50, 4, 2), method="kernel", n_components="cv")
    with pytest.raises(Invalid, match="needs method=sparse"):
        fit_model(SMALL_ROWS, sparsity=0.5)


def test_probabilistic_model_of_wide_table_has_positive_noise_variance():
    training_rows, new_rows = np.split(np.random.default_rng(0).normal(size=(28, 60)), [8])
    model = fit_model(training_rows, method="probabilistic")
    assert model.metadata.n_components == 6
    assert model.metadata.noise_variance > 0.01
    assert score_anomalies(model, new_rows).log_likelihood.min() > -2_000
    with pytest.raises(Invalid, match="must be less than the rank"):
        fit_model(training_rows, method="probabilistic", n_components=7)


@pytest.mark.parametrize("has_center_per_row", [False, True], ids=["current", "release 0.1.0"])
def test_kernel_imputation_does_not_reveal_training_rows(has_center_per_row, monkeypatch):
    wine_rows = load_wine().data
    with monkeypatch.context() as patch:
        if has_center_per_row:
            patch.setattr("pcaserve.pca.methods.preimage.compute_cluster_means", np.copy)
        model, deviations = fit_model(wine_rows, method="kernel"), wine_rows.std(axis=0)
    probe_rows = np.where(np.eye(13, dtype=bool)[:, None], wine_rows, np.nan).reshape(-1, 13)
    reconstruction = reconstruct_rows(model, probe_rows, missing="impute").rows
    iterated_rows = reconstruction[::8]
    for _ in range(30):
        iterated_rows = reconstruct_rows(model, iterated_rows).rows
    for output in (model.projection.impute_missing_values(probe_rows), reconstruction, iterated_rows):
        errors = (np.abs(output[:, None] - wine_rows) / deviations).max(axis=2)
        assert errors.min() > 0.25
