"""Sparse input and the randomized solver, against the exact solver."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from pcaserve.errors import Invalid
from pcaserve.pca.core.config import FitConfig
from pcaserve.pca.training.incremental import fit_pca_incrementally
from pcaserve.pca.training.row_source import InMemoryRows, InvalidCellError
from pcaserve.pca.training.truncated import fit_sparse_rows
from tests.model.samples import assert_same_up_to_sign, make_low_rank_rows
from tests.pca.fitting import compute_false_alarm_rates, fit_array


def make_word_counts(row_count, feature_count):
    """Return 30 word counts per row, drawn from one of 8 topics."""
    rng = np.random.default_rng(0)
    topics = np.array([rng.permutation(feature_count) for _ in range(8)])
    ranks = (feature_count * rng.random((row_count, 30)) ** 3).astype(int)
    columns = topics[rng.integers(8, size=(row_count, 1)), ranks]
    coordinates = np.repeat(np.arange(row_count), 30), columns.ravel()
    return sparse.coo_array((np.ones(columns.size), coordinates), (row_count, feature_count)).tocsr()


@pytest.fixture
def small_dimension_limits(monkeypatch):
    monkeypatch.setattr("pcaserve.pca.training.fit.MAX_FIT_DIMENSION", 100)
    monkeypatch.setattr("pcaserve.pca.training.truncated._MAX_DIRECT_DIMENSION", 100)
    monkeypatch.setattr("pcaserve.pca.training.truncated._DENSE_BLOCK_SIZE", 16)


@pytest.mark.parametrize("options", [{}, {"scale": False, "whiten": True}, {"scale": False, "center": False}])
@pytest.mark.parametrize("feature_count", [60, 400])
def test_sparse_fit_matches_exact_fit(feature_count, options, request):
    counts = make_word_counts(6_000, feature_count)
    training_rows, new_rows = counts[:2_000], counts[2_000:]
    reference = fit_array(training_rows.toarray(), n_components=12, **options).projection
    request.getfixturevalue("small_dimension_limits")
    result = fit_sparse_rows(training_rows, FitConfig(12, **options))
    assert_allclose(result.projection.explained_variance, reference.explained_variance, rtol=1e-4)
    assert_allclose(result.projection.explained_variance_ratio, reference.explained_variance_ratio, rtol=1e-4)
    assert_same_up_to_sign(
        result.projection.project_rows(new_rows)[:, :6], reference.project_rows(new_rows.toarray())[:, :6], 1e-4
    )
    assert_allclose(
        result.projection.compute_statistics(new_rows), result.projection.compute_statistics(new_rows.toarray())
    )
    rates = compute_false_alarm_rates(result, new_rows, alpha=0.05)
    assert ((rates > 0.02) & (rates < 0.075)).all()


def test_sparse_table_is_never_densified_and_unseen_columns_are_not_penalized():
    counts = make_word_counts(12_000, 100_000)
    tracemalloc.start()
    result = fit_sparse_rows(counts[:10_000], FitConfig(3, scale=False))
    rates = compute_false_alarm_rates(result, counts[10_000:])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2e8  # the dense table has 8e9
    assert len(result.projection.spectrum.constant_indices) > 1_000
    assert rates.max() < 0.025


def test_dense_model_penalizes_changed_constants_in_sparse_rows():
    rows = np.c_[make_low_rank_rows(50, 3, 1), np.zeros(50), np.ones(50)]
    projection = fit_array(rows).projection
    probe_rows = rows[:3] + np.array([[0, 0, 0, 0, 0], [0, 0, 0, 2, 0], [0, 0, 0, 2, -1]])
    assert_allclose(
        projection.compute_statistics(sparse.csr_array(probe_rows)), projection.compute_statistics(probe_rows)
    )


@pytest.mark.parametrize(("n_components", "is_weighted"), [(10, False), (10, True), (0.88, False)])
def test_randomized_fit_matches_exact_fit(n_components, is_weighted, request):
    training_rows, new_rows = np.split(np.c_[make_low_rank_rows(2_500, 400, 6) + 1e6, np.full(2_500, 0.1)], [500])
    weights = np.random.default_rng(0).integers(3, size=500) if is_weighted else None
    reference = fit_array(training_rows, weights, n_components=n_components).projection
    request.getfixturevalue("small_dimension_limits")
    result = fit_array(training_rows, weights, n_components=n_components)
    assert result.projection.spectrum.is_truncated
    assert result.projection.spectrum.constant_indices.tolist() == [400]
    assert_allclose(result.projection.explained_variance, reference.explained_variance, rtol=1e-4)
    assert compute_false_alarm_rates(result, new_rows).max() < 0.025
    assert compute_false_alarm_rates(result, new_rows + np.r_[np.tile([1, -1], 200), 0])[0] > 0.9
    with pytest.raises(Invalid, match="partial-fit is not supported"):
        fit_pca_incrementally(InMemoryRows(new_rows), FitConfig(), result)


def test_randomized_fit_reports_the_rank(small_dimension_limits):
    with pytest.raises(Invalid, match="rank=4"):
        fit_array(make_low_rank_rows(300, 400, 4, noise=0), n_components=6)


def test_duplicate_sparse_rows_preserve_false_alarm_rate(small_dimension_limits):
    counts = make_word_counts(2_300, 1_000)
    result = fit_sparse_rows(sparse.vstack([counts[:300]] * 4, format="csr"), FitConfig(40, scale=False))
    assert compute_false_alarm_rates(result, counts[300:]).max() < 0.03


@pytest.mark.parametrize("option", [{"method": "kernel"}, {"outliers": "drop"}, {"n_components": "cv"}])
def test_unsupported_option_is_rejected_by_name(option):
    with pytest.raises(Invalid, match=f"{next(iter(option))}=.* is not supported for a sparse table"):
        fit_sparse_rows(make_word_counts(20, 50), FitConfig(**option))


def test_non_finite_sparse_entry_is_rejected_with_its_location():
    with pytest.raises(InvalidCellError) as exc_info:
        fit_sparse_rows(sparse.csr_array([[1, 0, 0], [0, 0, 0], [0, 2, np.nan]]), FitConfig())
    assert (exc_info.value.row, exc_info.value.column) == (2, 2)


def test_sparse_fit_with_large_offset_column_matches_exact_variances(request):
    offset_column = 1e7 + 1e3 * np.random.default_rng(0).normal(size=(1_000, 1))
    rows = sparse.hstack([make_word_counts(1_000, 300), sparse.csr_array(offset_column)], format="csr")
    expected_variances = fit_array(rows.toarray(), n_components=8, scale=False).projection.explained_variance
    request.getfixturevalue("small_dimension_limits")
    assert_allclose(
        fit_sparse_rows(rows, FitConfig(8, scale=False)).projection.explained_variance, expected_variances, rtol=1e-4
    )
