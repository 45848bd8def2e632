"""Seeded tables of degenerate columns with random options: a fit is rejected, or scores to finite values."""

import numpy as np
import pytest

from pcaserve.errors import Invalid
from pcaserve.model import fit_model_incrementally
from pcaserve.tables import write_json
from tests.model.samples import (
    add_missing_values,
    fit_model,
    fit_version,
    make_low_rank_rows,
    make_table,
    reconstruct_rows,
    score_anomalies,
)


def make_degenerate_case(seed):
    rng = np.random.default_rng(seed)

    def choose_value(*choices):
        return choices[rng.integers(len(choices))]

    row_count = choose_value(2, 3, 6, 21, 30, 60)
    rows = rng.normal(size=(row_count, choose_value(1, 2, 3, 5, 8, 30)))
    for column in rows.T:
        is_spike = np.arange(row_count) == rng.integers(row_count)
        constant_value, binary_column = choose_value(0, 14.62, 1e99), rng.random(row_count) < 0.1
        rescaled_column = column * choose_value(1e-12, 1e9, 1e-150, 1e90)
        spike_column = np.where(is_spike, choose_value(1e6, 1e99), column)
        variants = constant_value, binary_column, rescaled_column, spike_column
        column[:] = choose_value(column, column, *variants, rows[:, 0], column.round(), column + 1e12)
    options = {
        "method": choose_value("standard", "probabilistic", "sparse", "kernel"),
        "n_components": choose_value(0.95, 0.999999, 1, "cv", "elbow"),
        "scale": choose_value(True, False),
        "whiten": choose_value(True, False),
        "outliers": choose_value("keep", "drop"),
        "missing": choose_value("drop", "impute"),
        "alpha": choose_value(0.01, 1e-12, 0.9),
    }
    if options["method"] == "kernel":
        options |= {"kernel": choose_value("rbf", "poly", "linear"), "gamma": choose_value(None, 1e-9, 1e4)}
    return add_missing_values(rows, choose_value(0, 0, 0.05, 0.3), seed), options


def test_degenerate_tables_never_score_nan():
    scored_count = 0
    for seed in range(60):
        rows, options = make_degenerate_case(seed)
        new_rows = np.vstack([rows[:5], rows[:3] * 3 + 1, np.where(np.arange(rows.shape[1]), np.nan, 1)])
        try:
            version = fit_version(rows, **options)
            # Only a row with no value in any feature has a null score.
            missing_mask = reconstruct_rows(version.model, new_rows, missing="impute").batch.missing_mask
            new_rows = new_rows[~missing_mask.all(axis=1)]
            results = [
                score_rows(version.model, new_rows, missing="impute").to_fields()
                for score_rows in (reconstruct_rows, score_anomalies)
            ]
            if options["method"] != "kernel":
                fit_model_incrementally(make_table(new_rows), version)
        except Invalid:
            continue
        assert not any(b"null" in b"".join(write_json(fields)) for fields in results), seed
        scored_count += 1
    assert scored_count > 30


def test_column_absent_from_sample_is_not_imputed(monkeypatch):
    monkeypatch.setattr("pcaserve.pca.training.folds.SAMPLE_ROWS", 20)
    rows = make_low_rank_rows(5_000, 3, 1)
    rows[1:, 2] = np.nan
    with pytest.raises(Invalid, match="exclude=x2"):
        fit_model(rows, missing="impute")
