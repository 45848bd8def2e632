"""One pass over the rows that collects each fold's moments and a bounded sample in row order."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from xxhash import xxh3_128_intdigest

from pcaserve.pca.core.arrays import FloatArray, Indices, Mask, Matrix, Vector
from pcaserve.pca.core.config import MissingPolicy
from pcaserve.pca.core.moments import Moments, merge_moments
from pcaserve.pca.training.folds import NEVER_HELD_OUT, FoldSplit
from pcaserve.pca.training.row_source import InvalidCellError, RowSource

MAX_MAGNITUDE = 1e100  # larger values overflow a sum of squares
MAX_LISTED_OUTLIERS = 1_000
_MIN_FLOAT32_MAGNITUDE = 1e-12  # the squares of much smaller differences underflow in float32

type MomentsFunction = Callable[[FloatArray, Vector | None], Moments]


@dataclass(frozen=True)
class RowPolicy:
    """The handling of missing values and outliers, and the function that computes moments of the remaining rows."""

    missing: MissingPolicy
    outlier_detector: Callable[[FloatArray], Mask] | None = None
    compute_moments: MomentsFunction = Moments.from_rows
    weighted: bool = False  # whether the last column of each block holds row weights
    allows_float32: bool = False  # whether products of float32 blocks may be computed in float32

    def classify_rows(self, rows: FloatArray, weights: Vector | None) -> tuple[Mask, Mask, Mask]:
        """Return masks of the rows that are fitted, dropped for missing values, and dropped as outliers."""
        missing_mask = np.isnan(rows)
        is_dropped = np.asarray(missing_mask.all(axis=1) if self.missing == "impute" else missing_mask.any(axis=1))
        is_usable = ~is_dropped if weights is None else ~is_dropped & (weights > 0)
        is_outlier = np.zeros(len(rows), bool)
        if self.outlier_detector:
            is_outlier[is_usable] = self.outlier_detector(rows[is_usable])
        return is_usable & ~is_outlier, is_dropped, is_outlier


@dataclass(frozen=True)
class DatasetStatistics:
    folds: dict[int, Moments]  # a single entry if the sample holds every row
    sample: Matrix  # as received, including missing values and rows that are excluded from the moments
    weights: Vector | None  # of the sample
    row_indices: Indices
    dropped_count: int
    outlier_count: int
    outlier_indices: Indices  # the first MAX_LISTED_OUTLIERS
    digest: int
    used_float32: bool


def compute_dataset_statistics(rows: RowSource, split: FoldSplit, policy: RowPolicy) -> DatasetStatistics:
    """Read `rows` once, and return their statistics under `split` and `policy`."""
    return rows.reduce_blocks(partial(_summarize_block, split, policy), _merge_statistics)


def compute_fold_moments(
    rows: FloatArray, weights: Vector | None, row_folds: Indices, compute_moments: MomentsFunction
) -> dict[int, Moments]:
    """Return the moments of each fold that occurs in `row_folds`."""
    if len(rows) and (row_folds == row_folds[0]).all():
        return {int(row_folds[0]): compute_moments(rows, weights)}
    masks = {fold: row_folds == fold for fold in np.unique(row_folds).tolist()}
    return {fold: compute_moments(rows[mask], select_weights(weights, mask)) for fold, mask in masks.items()}


def select_weights(weights: Vector | None, selection: Mask | Indices) -> Vector | None:
    return None if weights is None else weights[selection]


def split_weights(block: FloatArray, is_weighted: bool) -> tuple[FloatArray, Vector | None]:
    """Return the feature columns of `block` and, if `is_weighted`, its last column."""
    return (block[:, :-1], block[:, -1].astype(np.float64)) if is_weighted else (block, None)


def validate_cells(chunk: FloatArray, first_row: int, policy: RowPolicy) -> None:
    """Raise `InvalidCellError` for the first value of `chunk` that is out of range, or missing against `policy`."""
    is_invalid = np.abs(chunk) > np.float64(MAX_MAGNITUDE)
    if policy.missing == "error":
        is_invalid |= np.isnan(chunk)
    if policy.weighted:
        is_invalid[:, -1] |= ~(chunk[:, -1] >= 0)
    if is_invalid.any():
        row, column = divmod(int(is_invalid.argmax()), chunk.shape[1])
        raise InvalidCellError(first_row + row, column)


def _summarize_block(split: FoldSplit, policy: RowPolicy, block: FloatArray, start: int) -> DatasetStatistics:
    folds: dict[int, Moments] = {}
    dropped_count, digest, outlier_chunks = 0, 0, [np.empty(0, np.intp)]
    may_exclude_rows = policy.outlier_detector is not None or policy.weighted
    uses_default_policy = policy.compute_moments == Moments.from_rows and not may_exclude_rows
    is_float32_allowed = uses_default_policy and policy.allows_float32 and split.pinned_hashes is None
    uses_float32 = is_float32_allowed and block.dtype == np.float32
    dtype, column_count = np.dtype(np.float32 if uses_float32 else np.float64), block.shape[1]
    # A chunk fits the CPU cache if it can, and has enough rows to amortize a merge of scatter matrices.
    chunk_size = max(2**18 // column_count, min(8 * column_count, 4_096), column_count) * 8 // dtype.itemsize
    for offset in range(0, len(block), chunk_size):
        chunk: FloatArray = np.ascontiguousarray(block[offset : offset + chunk_size], dtype)
        digest ^= xxh3_128_intdigest(chunk.data, start + offset)
        rows, weights = split_weights(chunk, policy.weighted)
        row_indices = np.arange(start + offset, start + offset + len(rows))
        row_folds = np.full(len(rows), NEVER_HELD_OUT) if split.is_complete else split.assign_folds(rows, row_indices)
        moments = _compute_moments_if_valid(rows, row_folds) if uses_default_policy else None
        if moments is None:
            validate_cells(chunk, offset, policy)
            is_fitted, is_dropped, is_outlier = policy.classify_rows(rows, weights)
            dropped_count += int(is_dropped.sum())
            outlier_chunks.append(row_indices[is_outlier])
            fitted_rows, weights = rows[is_fitted].astype(np.float64, copy=False), select_weights(weights, is_fitted)
            moments = compute_fold_moments(fitted_rows, weights, row_folds[is_fitted], policy.compute_moments)
        folds = _merge_folds(folds, moments)
    row_indices = split.sample_indices[slice(*np.searchsorted(split.sample_indices, [start, start + len(block)]))]
    sample, weights = split_weights(block if split.is_complete else block[row_indices - start], policy.weighted)
    outlier_indices = np.concatenate(outlier_chunks)
    return DatasetStatistics(
        folds,
        np.ascontiguousarray(sample, np.float64),
        weights,
        row_indices,
        dropped_count,
        len(outlier_indices),
        outlier_indices[:MAX_LISTED_OUTLIERS],
        digest,
        uses_float32,
    )


def _compute_moments_if_valid(rows: FloatArray, row_folds: Indices) -> dict[int, Moments] | None:
    """Return the fold moments, or None if they reveal a missing or out-of-range value. This saves a validation pass."""
    with np.errstate(all="ignore"):
        moments = compute_fold_moments(rows, None, row_folds, Moments.from_rows)
        deviations = np.sqrt(np.abs([fold_moments.sums_of_squares for fold_moments in moments.values()]))
        magnitudes = np.abs([fold_moments.mean for fold_moments in moments.values()]) + deviations
    if rows.dtype == np.float32:
        offsets = np.abs([fold_moments.offset for fold_moments in moments.values()])
        if ((deviations < _MIN_FLOAT32_MAGNITUDE) & (deviations + offsets > 0)).any():
            return None
    return moments if magnitudes.max() <= MAX_MAGNITUDE else None


def _merge_folds(first_folds: dict[int, Moments], second_folds: dict[int, Moments]) -> dict[int, Moments]:
    shared_folds = first_folds.keys() & second_folds.keys()
    merged_folds = {fold: merge_moments(first_folds[fold], second_folds[fold]) for fold in shared_folds}
    return first_folds | second_folds | merged_folds


def _merge_statistics(first: DatasetStatistics, second: DatasetStatistics) -> DatasetStatistics:
    return DatasetStatistics(
        _merge_folds(first.folds, second.folds),
        np.vstack([first.sample, second.sample]),
        None if first.weights is None or second.weights is None else np.concatenate([first.weights, second.weights]),
        np.concatenate([first.row_indices, second.row_indices]),
        first.dropped_count + second.dropped_count,
        first.outlier_count + second.outlier_count,
        np.concatenate([first.outlier_indices, second.outlier_indices])[:MAX_LISTED_OUTLIERS],
        first.digest ^ second.digest,
        first.used_float32 or second.used_float32,
    )
