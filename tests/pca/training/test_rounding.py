"""Floating-point rounding error is neither a feature nor a component."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pcaserve.errors import Invalid
from pcaserve.model import Model, fit_model_incrementally
from pcaserve.model.serialization.format import deserialize_part, serialize_part
from tests.model.samples import (
    compute_flagged_fraction,
    fit_model,
    fit_version,
    get_findings,
    make_low_rank_rows,
    make_table,
)

ENCODINGS = {
    "float64": (np.float64, lambda totals: totals),
    "15 digits": (np.float64, lambda totals: np.strings.mod("%.15g", totals * (1 - 5e-16)).astype(float)),
    "float32": (np.float32, lambda totals: totals),
    "large float32": (np.float32, lambda totals: totals * np.float32(1e9)),
    "printed float32": (np.float32, lambda totals: totals.astype(str).astype(float)),
    "difference": (np.float64, lambda totals: totals - 1),
}


def make_rows_with_total(row_count, encoding):
    """Return rows whose last column is a sum of fractions, which is constant up to rounding error."""
    dtype, encode_totals = ENCODINGS[encoding]
    terms = np.random.default_rng(1).random((row_count, 12)).astype(dtype)
    totals = encode_totals((terms / terms.sum(axis=1, keepdims=True)).cumsum(axis=1)[:, -1])
    assert np.ptp(totals) > 0
    return np.c_[make_low_rank_rows(row_count, 4, 2), totals]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("row_count", [300, 12_000])
def test_column_with_only_rounding_error_is_treated_as_constant(row_count, encoding):
    training_rows, batch, new_rows = np.split(
        make_rows_with_total(row_count + 1_100, encoding), [row_count, row_count + 100]
    )
    version = fit_version(training_rows, n_components=3)
    expected_variances = np.linalg.eigvalsh(np.corrcoef(training_rows[:, :4].T))[:0:-1]
    assert_allclose(version.model.metadata.explained_variance, expected_variances)
    reloaded_model = deserialize_part(Model, serialize_part(version.model))
    for model in (reloaded_model, fit_model_incrementally(make_table(batch), version).model):
        assert get_findings(model)["constant_column"].columns == ["x4"]
        assert compute_flagged_fraction(model, new_rows) < 0.03
        assert compute_flagged_fraction(model, new_rows * [1, 1, 1, 1, 1.001] + [0, 0, 0, 0, 0.001]) == 1


@pytest.mark.parametrize(
    "column",
    [
        1e7 + np.arange(200) % 3,
        48.85661 + np.arange(200) % 3 * 1e-5,
        1 + 1e-11 * np.sin(np.arange(200)),
        1e-16 * np.sin(np.arange(200)),
        (1e4 + 0.02 * np.sin(np.arange(200))).astype(np.float32),
    ],
)
def test_column_with_small_variance_is_not_treated_as_constant(column):
    assert "constant_column" not in get_findings(fit_model(np.c_[make_low_rank_rows(200, 3, 1), column]))


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("is_printed", [True, False])
@pytest.mark.parametrize("shape", [(500, 10), (30, 200)])
def test_rank_of_float32_rows_with_an_offset_excludes_rounding(shape, is_printed, scale):
    rows = (make_low_rank_rows(*shape, 3, noise=0) + 1_000).astype(np.float32)
    rows = rows.astype(str).astype(float) if is_printed else rows
    with pytest.raises(Invalid) as exc_info:
        fit_model(rows, n_components=4, scale=scale)
    assert exc_info.value.fields["rank"] == 3
