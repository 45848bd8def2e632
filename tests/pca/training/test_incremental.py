"""Partitioned, incremental and sampled fits equal a single in-memory fit."""

import pickle
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pcaserve.errors import Invalid
from pcaserve.model import FitOptions, fit_model_incrementally, fit_new_model
from pcaserve.tables import Table
from tests.model.samples import (
    add_missing_values,
    assert_same_up_to_sign,
    compute_flagged_fraction,
    fit_model,
    fit_version,
    make_low_rank_rows,
    make_table,
    transform_rows,
)


@dataclass
class PartitionedBlocks:
    parts: list

    @property
    def row_count(self):
        return sum(map(len, self.parts))

    @property
    def first_block(self):
        return make_table(self.parts[0])

    def reduce_blocks(self, summarize, merge):
        starts = np.cumsum([0, *map(len, self.parts)]).tolist()
        summarize = pickle.loads(pickle.dumps(summarize))
        return reduce(merge, map(summarize, map(make_table, self.parts), starts[:-1], strict=True))


def fit_in_batches(rows, batch_sizes, **options):
    first_batch, *later_batches = np.split(rows, np.cumsum(batch_sizes)[:-1])
    version = fit_version(first_batch, **options)
    for batch in later_batches:
        version = fit_model_incrementally(make_table(batch), version)
    return version


@pytest.mark.parametrize(
    "options",
    [{}, {"missing": "drop"}, {"missing": "impute", "outliers": "drop"}, {"method": "kernel", "landmarks": 50}],
)
def test_partitioning_does_not_change_model_or_limits(options):
    rows = add_missing_values(make_low_rank_rows(12_000, 6, 2) + 1e6, 0.02 if "missing" in options else 0)
    expected_metadata = fit_model(rows, **options).metadata
    blocks = PartitionedBlocks(np.split(rows, [5, 6, 4_000, 11_111]))
    metadata = fit_new_model(blocks, FitOptions(**options)).model.metadata
    assert_allclose(metadata.explained_variance, expected_metadata.explained_variance, rtol=1e-9)
    assert_allclose(metadata.limits.distance, expected_metadata.limits.distance, rtol=1e-7)


@pytest.mark.parametrize("method", ["standard", "probabilistic", "sparse"])
@pytest.mark.parametrize(
    "batch_sizes", [[20, 1, 300, 7], [50, 1, 20_000, 7, 3_000, 40_000], [900] * 20, [11_000, 1, 1, 50]]
)
def test_partial_fits_equal_single_fit(batch_sizes, method):
    rows = make_low_rank_rows(sum(batch_sizes), 12, 4) + 1e5
    single_fit = fit_model(rows, n_components=4, method=method)
    model = fit_in_batches(rows, batch_sizes, n_components=4, method=method).model
    assert model.metadata.n_samples == len(rows)
    assert_allclose(model.metadata.explained_variance, single_fit.metadata.explained_variance, rtol=1e-9)
    assert_same_up_to_sign(transform_rows(model, rows), transform_rows(single_fit, rows))
    assert_allclose(model.calibration.compute_limits(0.01), single_fit.calibration.compute_limits(0.01), rtol=0.1)


def test_later_batches_can_change_first_component():
    rows = np.array([[2, 0], [-2, 0]] + [[0, 1.5], [0, -1.5]] * 3)
    model = fit_in_batches(rows, [2, 2, 2, 1, 1], n_components=1, scale=False).model
    assert_allclose(np.abs(model.projection.components), [[0, 1]], atol=1e-12)


def test_partial_fit_rejects_kernel_model():
    with pytest.raises(Invalid, match="Fit again"):
        fit_in_batches(make_low_rank_rows(40, 3, 1), [30, 10], method="kernel")


@pytest.mark.parametrize("batch_sizes", [[24_000], [11_000, 11_000, 2_000]])
def test_missing_values_and_outliers_are_handled_outside_the_sample(batch_sizes):
    rows = make_low_rank_rows(30_000, 8, 3, noise=0.3)
    contaminated_rows, outlier_indices = add_missing_values(rows[:24_000], 0.1), [5, 9_000, 17_001, 23_999]
    contaminated_rows[outlier_indices] = 40
    model = fit_in_batches(contaminated_rows, batch_sizes, n_components=3, missing="impute", outliers="drop").model
    assert set(outlier_indices) <= set(model.metadata.outlier_rows)
    assert model.metadata.dropped_rows < 20
    expected_variances = fit_model(rows[:24_000], n_components=3).metadata.explained_variance
    assert_allclose(model.metadata.explained_variance, expected_variances, rtol=0.01)
    assert 0.003 < compute_flagged_fraction(model, rows[24_000:]) < 0.02


@pytest.mark.parametrize("row_count", [200, 15_000])
def test_missing_drop_equals_fit_of_complete_rows(row_count):
    rows = add_missing_values(make_low_rank_rows(row_count, 5, 2), 0.05)
    complete_rows = rows[~np.isnan(rows).any(axis=1)]
    metadata = fit_model(rows, missing="drop").metadata
    assert (metadata.n_samples, metadata.dropped_rows) == (len(complete_rows), row_count - len(complete_rows))
    assert_allclose(metadata.explained_variance, fit_model(complete_rows).metadata.explained_variance)


def test_wide_imputation_matches_dense_solver(monkeypatch):
    rows = make_low_rank_rows(30, 60, 3)
    incomplete_rows = np.vstack([add_missing_values(rows[:3], 0.1), add_missing_values(rows[:3], 0.8)])
    expected_rows = fit_model(rows).projection.impute_missing_values(incomplete_rows)
    monkeypatch.setattr("pcaserve.pca.core.quadratic_form.MAX_DENSE_FEATURES", 10)
    assert_allclose(fit_model(rows).projection.impute_missing_values(incomplete_rows), expected_rows, atol=1e-7)


def test_partial_fit_keeps_uniform_sample_with_labels():
    def make_labelled_table(rows):
        return Table(rows, ("a", "b", "c", "group"))

    rows = np.c_[make_low_rank_rows(40_000, 3, 1), np.arange(40_000) // 10_000]
    version = fit_new_model(make_labelled_table(rows[:10_000]), FitOptions(label_column="group"))
    for batch in np.split(rows[10_000:], 6):
        version = fit_model_incrementally(make_labelled_table(batch), version)
    summary, labels = version.training_state.training, np.array(version.training_state.labels, dtype=int)
    assert (summary.sample == rows[summary.sample_indices, :3]).all()
    assert (labels == summary.sample_indices // 10_000).all()
    assert_allclose(np.bincount(labels), 500, rtol=0.15)
