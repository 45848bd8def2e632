"""Limits do not depend on the order of the training rows, on repeated rows, or on a late operating level."""

import numpy as np
import pytest
from scipy.signal import lfilter

from pcaserve.model import fit_model_incrementally
from tests.model.samples import compute_flagged_fraction, fit_model, fit_version, make_low_rank_rows, make_table
from tests.pca.public_data import TennesseeEastman


def make_sorted_clusters(row_count, feature_count, cluster_count, separation):
    """Return training rows sorted by cluster, new rows from the same clusters, and rows from unseen clusters."""
    rng = np.random.default_rng(0)
    centers = separation * rng.normal(size=(2 * cluster_count, feature_count))
    labels = (
        np.sort(rng.integers(cluster_count, size=row_count)),
        rng.integers(cluster_count, size=3_000),
        rng.integers(cluster_count, 2 * cluster_count, size=1_000),
    )
    return [centers[label] + rng.normal(size=(len(label), feature_count)) for label in labels]


@pytest.mark.parametrize(
    ("row_count", "feature_count", "cluster_count", "separation"),
    [(1_000, 200, 10, 0.8), (1_000, 200, 50, 1), (300, 400, 10, 1.5), (400, 60, 4, 1), (12_000, 100, 30, 1)],
)
def test_sorting_training_rows_by_class_preserves_detection_rate(row_count, feature_count, cluster_count, separation):
    training_rows, normal_rows, anomalous_rows = make_sorted_clusters(
        row_count, feature_count, cluster_count, separation
    )
    sorted_model, shuffled_model = (
        fit_model(training_rows),
        fit_model(np.random.default_rng(1).permutation(training_rows)),
    )
    min_detection_rate = compute_flagged_fraction(shuffled_model, anomalous_rows) - 0.06
    assert compute_flagged_fraction(sorted_model, anomalous_rows) > min_detection_rate > 0.5
    assert compute_flagged_fraction(sorted_model, normal_rows) < 0.02


@pytest.mark.parametrize(("autocorrelation", "noise", "host_count"), [(0.8, 0, 1), (0.95, 1, 1), (0.9, 0, 10)])
def test_autocorrelated_rows_preserve_false_alarm_rate(autocorrelation, noise, host_count):
    rng = np.random.default_rng(0)
    innovations = np.sqrt(1 - autocorrelation**2) * rng.normal(size=(20_000 // host_count, host_count, 30))
    rows = lfilter([1], [1, -autocorrelation], innovations, axis=0).reshape(-1, 30)
    rows += noise * rng.normal(size=rows.shape)
    assert compute_flagged_fraction(fit_model(rows[:2_000]), rows[2_000:]) < 0.025


@pytest.mark.parametrize("layout", ["tiled", "adjacent", "shuffled"])
@pytest.mark.parametrize(
    ("row_count", "feature_count", "copy_count", "method"),
    [(150, 40, 5, "standard"), (100, 150, 3, "standard"), (400, 60, 40, "standard"), (150, 10, 8, "kernel")],
)
def test_repeated_rows_preserve_false_alarm_rate(layout, row_count, feature_count, copy_count, method):
    training_rows, new_rows = np.split(make_low_rank_rows(row_count + 2_000, feature_count, 3), [row_count])
    repeated_rows = (
        np.repeat(training_rows, copy_count, axis=0)
        if layout == "adjacent"
        else np.tile(training_rows, (copy_count, 1))
    )
    if layout == "shuffled":
        repeated_rows = np.random.default_rng(0).permutation(repeated_rows)
    assert compute_flagged_fraction(fit_model(repeated_rows, method=method), new_rows) < 0.025


@pytest.mark.parametrize(("row_count", "feature_count", "repeat_count"), [(150, 40, 3), (2_500, 100, 6)])
def test_repeated_batch_preserves_false_alarm_rate(row_count, feature_count, repeat_count):
    training_rows, new_rows = np.split(make_low_rank_rows(row_count + 3_000, feature_count, 3), [row_count])
    version = fit_version(training_rows, n_components=3)
    for _ in range(repeat_count):
        version = fit_model_incrementally(make_table(training_rows), version)
    assert compute_flagged_fraction(version.model, new_rows) < 0.02


@pytest.mark.parametrize("batch_size", [20, 50])
def test_mean_shifted_batch_preserves_detection_rate(data_dir, batch_size):
    process = TennesseeEastman(data_dir / "tep")
    parent, deviations = fit_version(process.training), process.training.std(axis=0)
    faulty_rows = process.faulty[2_400:3_200]
    batches = [process.normal[:batch_size] + shift * deviations for shift in (0.5, 0.75, 1, 3)]
    batches += [process.faulty[800 * (fault - 1) + 400 :][:batch_size] for fault in (1, 2, 5, 7, 10, 13, 16, 19, 20)]
    models = (fit_model_incrementally(make_table(batch), parent).model for batch in batches)
    assert min(compute_flagged_fraction(model, faulty_rows) for model in models) > 0.9


@pytest.mark.parametrize("batch_size", [50, 300])
def test_small_mean_shifted_batch_does_not_raise_the_limit_of_a_large_model(batch_size):
    rows = make_low_rank_rows(60_000 + batch_size, 20, 3)
    parent = fit_version(rows[:60_000])
    extended_model = fit_model_incrementally(make_table(rows[60_000:] + 7 * np.eye(20)[0]), parent).model
    assert extended_model.metadata.limits.distance < 1.15 * parent.model.metadata.limits.distance
