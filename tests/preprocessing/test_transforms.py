"""The log transform, normalization, weights, uncentered fits and sparse input, against scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.preprocessing import normalize

from pcaserve.errors import Invalid
from pcaserve.model import (
    AnomalyOptions,
    FitOptions,
    ReconstructOptions,
    ScoreOptions,
    fit_model_incrementally,
    fit_new_model,
)
from pcaserve.model.serialization.archive import Archive, read_archive, write_archive
from pcaserve.pca.training.statistics import MAX_MAGNITUDE
from pcaserve.tables import Table
from tests.model.samples import (
    assert_same_up_to_sign,
    fit_model,
    fit_version,
    make_low_rank_rows,
    make_table,
    reconstruct_rows,
    score_anomalies,
    transform_rows,
)

ROWS = make_low_rank_rows(200, 6, 3) + 2


def make_sparse_table(rows):
    return Table(np.empty((rows.shape[0], 0)), is_positional=True, sparse=sparse.csr_array(rows))


@pytest.mark.parametrize("mode", [None, "input", "output", "both"])
def test_log_and_normalization_match_scikit_learn(mode):
    encoded_rows = ROWS.copy()
    encoded_rows[:, 1] = np.sign(ROWS[:, 1]) * np.log1p(np.abs(ROWS[:, 1]))
    expected = PCA(3).fit_transform(normalize(encoded_rows) if mode in ("input", "both") else encoded_rows)
    model = fit_model(ROWS, log=["x1"], normalize=mode, scale=False, n_components=3)
    assert_same_up_to_sign(transform_rows(model, ROWS), normalize(expected) if mode in ("output", "both") else expected)


def test_uncentered_fit_matches_truncated_svd():
    expected = TruncatedSVD(3, algorithm="arpack", random_state=0).fit_transform(ROWS)
    assert_same_up_to_sign(transform_rows(fit_model(ROWS, center=False, n_components=3), ROWS), expected)


def test_integer_weights_equal_repeated_rows_in_fit_and_partial_fit():
    weights = np.random.default_rng(0).integers(0, 4, len(ROWS))
    weighted_rows, names = np.column_stack([ROWS, weights]), [*"abcdef", "count"]
    expected = transform_rows(fit_model(np.repeat(ROWS, weights, axis=0), n_components=3), ROWS)
    options = {"weight_column": "count", "n_components": 3}
    incremental_fit = fit_model_incrementally(
        make_table(weighted_rows[120:], names), fit_version(weighted_rows[:120], names, **options)
    )
    for model in (fit_model(weighted_rows, names, **options), incremental_fit.model):
        assert model.features == tuple("abcdef")
        assert_same_up_to_sign(transform_rows(model, ROWS), expected)


@pytest.mark.parametrize("weight", [-1, np.nan, np.inf])
def test_invalid_weight_is_rejected_with_its_row(weight):
    weighted_rows = np.column_stack([ROWS, np.where(np.arange(len(ROWS)) == 7, weight, 1)])
    with pytest.raises(Invalid) as error_info:
        fit_model(weighted_rows, [*"abcdef", "count"], weight_column="count", missing="drop")
    assert (error_info.value.fields["row"], error_info.value.fields["column"]) == (7, "count")


@pytest.mark.parametrize(("value", "code"), [(np.inf, "not_finite"), (1e200, "value_too_large")])
def test_out_of_range_value_is_rejected_with_normalization(value, code):
    rows = ROWS.copy()
    rows[5, 2] = value
    model = fit_model(ROWS, normalize="input")
    for operation in (lambda: score_anomalies(model, rows), lambda: fit_model(rows, normalize="input", missing="drop")):
        with pytest.raises(Invalid) as error_info:
            operation()
        assert (error_info.value.code, error_info.value.fields["row"], error_info.value.fields["column"]) == (
            code,
            5,
            "x2",
        )
        assert code == "not_finite" or f"the maximum magnitude is {MAX_MAGNITUDE:g}" in error_info.value.detail


def test_normalized_scores_cannot_be_reconstructed():
    model = fit_model(ROWS, normalize="output", n_components=2)
    with pytest.raises(Invalid, match="normalize=output"):
        reconstruct_rows(model, [[0.6, 0.8]], input="scores")


@pytest.mark.parametrize("option", [{"normalize": "input"}, {"center": False}, {"categorical": ["x1"]}])
def test_time_column_rejects_unsupported_preprocessing(option):
    with pytest.raises(Invalid, match=f"{next(iter(option))} cannot be combined with time_column"):
        fit_model(ROWS, time_column="x0", **option)


@pytest.mark.parametrize("options", [{}, {"log": ["x1"], "normalize": "both"}, {"method": "kernel"}])
def test_sparse_and_dense_rows_have_equal_scores(options):
    rows = np.where(np.abs(ROWS) > 3, ROWS, 0)
    model, new_rows = fit_model(rows, n_components=3, **options), rows[:30] * [1, 1, 1, 1, 9, 1]
    table = make_sparse_table(new_rows)
    assert_allclose(model.transform(table, ScoreOptions()).rows, transform_rows(model, new_rows), atol=1e-9)
    assert_allclose(model.reconstruct(table, ReconstructOptions()).rows, reconstruct_rows(model, new_rows).rows)
    actual = model.anomaly_score(table, AnomalyOptions(alpha=0.5))
    expected = score_anomalies(model, new_rows, alpha=0.5)
    assert_allclose(actual.statistics, expected.statistics, atol=1e-7)
    assert_allclose(actual.compute_explanations().expected, expected.compute_explanations().expected, atol=1e-7)


@pytest.mark.parametrize("options", [{}, {"center": False}, {"log": ["x1"], "normalize": "input"}])
def test_sparse_fit_matches_dense_fit_after_export(options):
    rows = make_low_rank_rows(400, 60, 3, noise=0.1)
    rows[np.abs(rows) < 2] = 0
    result = fit_new_model(make_sparse_table(rows), FitOptions(n_components=3, **options))
    model = read_archive(bytes(write_archive(Archive("m", 1, result.model, result.training_state)))).model
    expected = fit_model(rows, n_components=3, **options)
    assert_allclose(model.metadata.explained_variance, expected.metadata.explained_variance, rtol=1e-4)
    assert_same_up_to_sign(transform_rows(model, rows), transform_rows(expected, rows), 1e-2)


def test_sparse_table_errors_name_the_cause():
    model = fit_model(ROWS)
    with pytest.raises(Invalid, match="5 values"):
        model.transform(make_sparse_table(ROWS[:, 1:]), ScoreOptions())
    with pytest.raises(Invalid, match="row 1, column 'x2'"):
        model.anomaly_score(make_sparse_table(np.eye(2, 6, 1) * [[1], [1e200]]), AnomalyOptions())
    with pytest.raises(Invalid, match="exclude cannot be used with a sparse table"):
        fit_new_model(make_sparse_table(ROWS), FitOptions(exclude=["x0"]))
