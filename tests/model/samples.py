"""Seeded test tables, and helpers that fit and score arrays."""

import numpy as np

from pcaserve.model import AnomalyOptions, FitOptions, ReconstructOptions, ScoreOptions, fit_new_model
from pcaserve.tables import Table

SMALL_ROWS = np.array([[-1, -1], [-2, -1], [-3, -2], [1, 1], [2, 1], [3, 2]], dtype=float)
TILED_ROWS = np.tile(SMALL_ROWS, (5, 1))


def make_low_rank_rows(row_count, column_count, rank, noise=1.0, seed=0):
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(row_count, rank)) @ rng.normal(size=(rank, column_count))
    return signal + noise * rng.normal(size=(row_count, column_count))


def add_missing_values(rows, fraction, seed=0):
    return np.where(np.random.default_rng(seed).random(rows.shape) < fraction, np.nan, rows)


def make_table(rows, columns=None):
    rows = np.asarray(rows)
    return Table(rows if rows.dtype.kind == "f" else rows.astype(float), columns and tuple(columns))


def fit_version(rows, columns=None, **options):
    return fit_new_model(make_table(rows, columns), FitOptions(**options))


def fit_model(rows, columns=None, **options):
    return fit_version(rows, columns, **options).model


def transform_rows(model, rows, **options):
    return model.transform(make_table(rows), ScoreOptions(**options)).rows


def reconstruct_rows(model, rows, **options):
    return model.reconstruct(make_table(rows), ReconstructOptions(**options))


def score_anomalies(model, rows, **options):
    return model.anomaly_score(make_table(rows), AnomalyOptions(**options))


def compute_flagged_fraction(model, rows, **options):
    return score_anomalies(model, rows, explain=0, **options).is_anomaly.mean()


def get_findings(model):
    return {finding.code: finding for finding in model.metadata.findings}


def assert_same_up_to_sign(actual, expected, tolerance=1e-9):
    """Assert that the columns of `actual` and `expected` are equal up to sign."""
    signs = np.sign((actual * expected).sum(axis=0))
    np.testing.assert_allclose(actual * signs, expected, atol=tolerance * max(1, np.abs(expected).max()), rtol=0)
