"""False-alarm and detection rates of the calibrated limits."""

import numpy as np
import pytest

from pcaserve.model import fit_model_incrementally
from tests.model.samples import (
    add_missing_values,
    compute_flagged_fraction,
    fit_model,
    fit_version,
    get_findings,
    make_low_rank_rows,
    make_table,
    reconstruct_rows,
    score_anomalies,
)
from tests.pca.fitting import compute_false_alarm_rates, fit_array
from tests.pca.public_data import ADBENCH, TennesseeEastman, compute_adbench_rates


@pytest.fixture(scope="module")
def process(data_dir):
    return TennesseeEastman(data_dir / "tep")


def assert_rates(rates, min_detection_rate):
    assert rates[0] <= 0.02
    assert rates[1] >= min_detection_rate


@pytest.mark.parametrize("outliers", ["keep", "drop"])
def test_tennessee_eastman_meets_false_alarm_and_detection_rates(process, outliers):
    false_alarm_rate, detection_rate = process.compute_rates(fit_model(process.training, outliers=outliers))
    assert false_alarm_rate <= 0.015
    assert detection_rate >= 0.77


def test_kernel_meets_false_alarm_and_detection_rates_on_tennessee_eastman(process):
    assert_rates(process.compute_rates(fit_model(process.training, method="kernel")), 0.77)


@pytest.mark.parametrize(("row_count", "feature_count"), [(100, 1_500), (400, 300)])
def test_count_data_with_all_zero_training_columns_preserves_false_alarm_rate(row_count, feature_count):
    rng = np.random.default_rng(0)
    counts = rng.poisson(30 * np.geomspace(1, 1e-6, feature_count), (row_count + 1_000, feature_count))
    training_rows, new_rows = np.split(counts.astype(float), [row_count])
    result = fit_array(training_rows)
    assert compute_false_alarm_rates(result, new_rows).max() < 0.025
    assert compute_false_alarm_rates(result, new_rows * rng.choice([0.3, 3], new_rows.shape))[0] > 0.9


def test_shifted_feature_has_the_largest_contribution(process):
    model, is_top_feature = fit_model(process.training), []
    for sensor, shift in enumerate(np.diag(3 * process.training.std(axis=0, ddof=1))):
        explanations = score_anomalies(model, process.normal + shift).compute_explanations()
        is_top_feature.extend(explanations.features[:, 0] == sensor)
    assert np.mean(is_top_feature) >= 0.9


def test_missing_values_in_scoring_preserve_rates(process):
    model = fit_model(process.training)
    assert_rates(process.compute_rates_with_missing_in_scoring(mask_count=4), 0.74)
    incomplete_rows = add_missing_values(process.normal, 0.1)
    spectrum, missing_mask = model.projection.spectrum, np.isnan(incomplete_rows)
    imputation_errors, mean_errors = (
        ((prediction - process.normal) / spectrum.scale)[missing_mask]
        for prediction in (model.projection.impute_missing_values(incomplete_rows), spectrum.mean)
    )
    assert np.linalg.norm(imputation_errors) <= 0.8 * np.linalg.norm(mean_errors)


def test_missing_values_in_training_preserve_rates(process):
    assert_rates(process.compute_rates_with_missing_in_training(mask_count=3), 0.76)


@pytest.mark.parametrize(
    ("outliers", "min_detection_rate", "code"), [("keep", 0.73, "outliers"), ("drop", 0.76, "outliers_dropped")]
)
def test_training_outliers_are_reported_and_preserve_rates(process, outliers, min_detection_rate, code):
    model = fit_model(process.contaminated, outliers=outliers)
    assert_rates(process.compute_rates(model), min_detection_rate)
    assert get_findings(model)[code].rows == list(range(500, 510))


@pytest.mark.parametrize("outliers", ["keep", "drop"])
@pytest.mark.parametrize("dataset_name", ADBENCH)
def test_adbench_false_alarm_rate_is_within_bounds(data_dir, dataset_name, outliers):
    assert 0.005 <= compute_adbench_rates(data_dir / "adbench", dataset_name, outliers=outliers)[0] <= 0.02


@pytest.mark.parametrize("alpha", [0.01, 0.05, 0.2])
@pytest.mark.parametrize("shape", [(2_000, 10), (30_000, 5), (6_000, 150)])
@pytest.mark.parametrize("tail_type", ["normal", "heavy"])
def test_false_alarm_rate_matches_alpha(shape, tail_type, alpha):
    row_count, feature_count = shape
    rows = make_low_rank_rows(row_count + 10_000, feature_count, 3)
    if tail_type == "heavy":
        rows /= np.sqrt(np.random.default_rng(1).chisquare(5, (len(rows), 1)))
    model = fit_model(rows[:row_count], n_components=3)
    for statistic in ("distance", "reconstruction_error", "t2"):
        false_alarm_rate = compute_flagged_fraction(model, rows[row_count:], alpha=alpha, statistic=statistic)
        assert alpha / 2.5 <= false_alarm_rate <= alpha * 1.5


def test_rare_binary_feature_is_not_anomalous():
    rows = np.c_[make_low_rank_rows(8_000, 4, 2), np.random.default_rng(1).random(8_000) < 0.035]
    for outliers in ("keep", "drop"):
        assert compute_flagged_fraction(fit_model(rows[:3_000], outliers=outliers), rows[3_000:]) <= 0.03


@pytest.mark.parametrize("initial_scale", [0, 0.01])
@pytest.mark.parametrize(("early_count", "late_count"), [(12_000, 1_000), (12_000, 3_000), (1_000, 70)])
def test_variance_increase_in_last_rows_preserves_detection_rate(early_count, late_count, initial_scale):
    rows = make_low_rank_rows(early_count + late_count + 2_000, 7, 2, noise=0.3)
    rows[:, 6] = np.random.default_rng(1).normal(size=len(rows))
    rows[:early_count, 6] *= initial_scale
    early_rows, batch, new_rows = np.split(rows, [early_count, early_count + late_count])
    single_fit = fit_model(rows[: early_count + late_count], n_components=3)
    incremental_fit = fit_model_incrementally(make_table(batch), fit_version(early_rows, n_components=3)).model
    for model in (single_fit, incremental_fit):
        assert compute_flagged_fraction(model, new_rows + 5 * np.eye(7)[0]) > 0.95
        assert compute_flagged_fraction(model, np.vstack([early_rows, new_rows[:late_count]])) < 0.02


def test_large_batch_from_new_regime_is_not_dropped_as_outliers():
    rows = make_low_rank_rows(15_000, 6, 2, noise=0.3)
    parent = fit_version(rows[:12_000], outliers="drop")
    model = fit_model_incrementally(make_table(rows[12_000:] + 8 * np.eye(6)[4]), parent).model
    assert model.metadata.n_samples > 14_900


def test_missing_values_in_collinear_columns_add_no_reconstruction_error():
    rows = make_low_rank_rows(300, 12, 3, noise=0)
    model = fit_model(rows, n_components=3)
    errors = reconstruct_rows(model, add_missing_values(rows, 0.2), missing="impute").reconstruction_error
    assert errors.max() < model.metadata.limits.reconstruction_error
