"""Detection of duplicate rows and of rows that are sorted into groups."""

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from pcaserve.pca.core.arrays import FloatArray, Matrix, Vector, compute_squared_norms, get_strided_slice

type Hashes = NDArray[np.uint64]

_MIN_ROW_COUNT = 40
_MAX_FEATURE_COUNT = 64
_MIN_AUTOCORRELATION = 0.05
_HALF_WINDOWS = (2, 3, 4, 6, 8, 12, 16, 24)


def hash_rows(rows: FloatArray) -> Hashes:
    """Return a 64-bit hash of the bytes of each row."""
    return np.fromiter(map(xxh3_64_intdigest, np.ascontiguousarray(rows)), np.uint64, len(rows))


def sum_duplicate_weights(hashes: Hashes, weights: Vector | None = None) -> Vector:
    """Return the total weight of each hash at its first occurrence, and 0 at the others. Weights default to 1."""
    if np.diff(np.sort(hashes)).all():
        return np.ones(len(hashes)) if weights is None else weights
    _, first_indices, group_indices = np.unique(hashes, return_index=True, return_inverse=True)
    return np.bincount(first_indices[group_indices], weights, len(hashes)).astype(np.float64, copy=False)


def measure_drift_ratio(rows: Matrix) -> float:
    """Return about 1 if `rows` are sorted into groups of exchangeable rows, and more for a time series.

    Return infinity if adjacent rows are uncorrelated, or too few to test.

    Sorted tables and time series are both autocorrelated. They differ within a window that is short relative to the
    correlation length: a time series drifts, so the window's two halves differ more than its even and odd rows do,
    whereas within a group the two contrasts have the same distribution. Windows that span a group boundary are
    excluded by their large scatter, which does not depend on the order of their rows.
    """
    if len(rows) < _MIN_ROW_COUNT:
        return np.inf
    scaled_rows = _standardize_columns(rows[:, get_strided_slice(rows.shape[1], _MAX_FEATURE_COUNT)])
    variance, adjacent_covariance = _compute_autocovariance(scaled_rows, 0), _compute_autocovariance(scaled_rows, 1)
    if adjacent_covariance <= max(_MIN_AUTOCORRELATION, 2 / np.sqrt(scaled_rows.size)) * variance:
        return np.inf
    for half_window in _HALF_WINDOWS:  # a quarter of the lag at which the autocovariance has halved
        lag = 4 * half_window
        if 4 * lag > len(rows) or _compute_autocovariance(scaled_rows, lag) < adjacent_covariance / 2:
            break
    half_sums = _sum_windows(scaled_rows, half_window)
    drift = compute_squared_norms(half_sums[half_window:] - half_sums[:-half_window])
    window_sums = half_sums[half_window:] + half_sums[:-half_window]
    window_length = 2 * half_window
    sums_of_squares = _sum_windows(compute_squared_norms(scaled_rows), window_length)
    scatter = sums_of_squares - compute_squared_norms(window_sums) / window_length
    is_within_group = scatter <= np.median(scatter)
    scaled_rows[::2] *= -1
    noise = compute_squared_norms(_sum_windows(scaled_rows, window_length))
    return float(np.median(drift[is_within_group]) / max(np.median(noise[is_within_group]), 1e-300))


def _standardize_columns(rows: Matrix) -> Matrix:
    """Return a copy of `rows` with unit-norm centered columns, and 0 for missing values."""
    is_observed = ~np.isnan(rows)
    mean = rows.sum(axis=0, where=is_observed) / np.maximum(is_observed.sum(axis=0), 1)
    centered_rows = np.where(is_observed, rows - mean, 0)
    norms = np.sqrt(compute_squared_norms(centered_rows.T))
    centered_rows /= np.where(norms > 0, norms, 1)
    return np.asarray(centered_rows)


def _compute_autocovariance(rows: Matrix, lag: int) -> float:
    return float(np.vdot(rows[lag:], rows[: len(rows) - lag])) / (len(rows) - lag)


def _sum_windows(rows: Matrix, window_length: int) -> Matrix:
    """Return the sum of every run of `window_length` consecutive rows."""
    cumulative_sums = np.cumulative_sum(rows, axis=0, include_initial=True)
    sums: Matrix = cumulative_sums[window_length:] - cumulative_sums[:-window_length]
    return sums
