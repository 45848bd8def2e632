"""The split of the training rows into folds, and the choice of sampled rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pcaserve.pca.core.arrays import FloatArray, Indices, Matrix
from pcaserve.pca.training.row_order import Hashes, hash_rows, measure_drift_ratio, sum_duplicate_weights

NEVER_HELD_OUT = -1
SAMPLE_ROWS = 10_000
MIN_HELD_OUT_ROWS = 1_000
_FOLD_COUNT = 10
# Rows with a drift ratio up to the first are shuffled, and up to the second are split into two blocks per fold.
_GROUPED_DRIFT_RATIO = 1.15
_AMBIGUOUS_DRIFT_RATIO = 2.5
SAMPLE_CELLS = 2**22
_MAX_ALL_FOLDS_DIMENSION = 128  # above this, decomposing a fold costs more than accumulating its rows


def get_sample_size(feature_count: int) -> int:
    """Return the maximum number of sampled rows for a table with `feature_count` features."""
    return min(max(SAMPLE_CELLS // feature_count, 2 * MIN_HELD_OUT_ROWS), SAMPLE_ROWS)


@dataclass(frozen=True)
class FoldSplit:
    """Folds made of contiguous row ranges, since adjacent rows of a time series predict each other."""

    edges: Indices
    folds: Indices  # of each range between consecutive edges
    sample_indices: Indices
    # Rows with one of these hashes, which are sorted, are in the corresponding fold regardless of their index.
    pinned_hashes: Hashes | None = None
    pinned_folds: Indices | None = None

    @classmethod
    def from_shape(cls, row_count: int, feature_count: int, blocks_per_fold: int = 1) -> Self:
        """Split `row_count` rows into folds, using fewer if decompositions are expensive and rows are numerous."""
        required_fold_count = -(-2 * MIN_HELD_OUT_ROWS * _FOLD_COUNT // row_count)
        if min(row_count, feature_count) <= _MAX_ALL_FOLDS_DIMENSION or required_fold_count >= _FOLD_COUNT:
            folds = np.arange(min(blocks_per_fold * _FOLD_COUNT, row_count)) % _FOLD_COUNT
        else:
            # Use only as many folds as give enough scores, each with ranges from the whole length of the table.
            folds = (np.arange(_FOLD_COUNT**2) + _FOLD_COUNT // 2) % _FOLD_COUNT
            folds[folds >= required_fold_count] = NEVER_HELD_OUT
        edges = np.arange(len(folds) + 1) * row_count // len(folds)
        starts = np.flatnonzero(np.diff(folds, prepend=-2))
        edges, folds = np.append(edges[starts], row_count), folds[starts]
        if row_count <= get_sample_size(feature_count):
            return cls(edges, folds, np.arange(row_count))
        is_held_out = folds != NEVER_HELD_OUT
        starts, lengths = edges[:-1][is_held_out], np.diff(edges)[is_held_out]
        return cls(edges, folds, draw_sample(starts, lengths, get_sample_size(feature_count)))

    @property
    def is_complete(self) -> bool:
        """Whether the sample holds every row."""
        return bool(len(self.sample_indices) == self.edges[-1])

    def get_folds_by_index(self, row_indices: Indices) -> Indices:
        """Return the fold of the range that contains each of `row_indices`."""
        return self.folds[np.searchsorted(self.edges[1:-1], row_indices, side="right")]

    def assign_folds(self, rows: FloatArray, row_indices: Indices) -> Indices:
        """Return the fold of each of `rows`, which are at `row_indices` in the table."""
        folds = self.get_folds_by_index(row_indices)
        if self.pinned_hashes is None or self.pinned_folds is None:
            return folds
        hashes = hash_rows(rows)
        match_indices = np.searchsorted(self.pinned_hashes[:-1], hashes)
        return np.where(self.pinned_hashes[match_indices] == hashes, self.pinned_folds[match_indices], folds)

    def adapt_split_to_sample(self, sample: Matrix, row_indices: Indices, feature_count: int) -> Self:
        """Return a split adapted to the duplicates and the row order of `sample`, or `self` if none is needed.

        Identical rows share a fold, since a copy in the training folds lowers a held-out row's statistics. Rows that
        are sorted by group are shuffled, since a contiguous block would hold out a whole group.
        """
        hashes = hash_rows(sample)
        distinct_indices = np.flatnonzero(sum_duplicate_weights(hashes))
        has_duplicates = len(distinct_indices) < len(sample)
        drift_ratio = measure_drift_ratio(sample[distinct_indices] if has_duplicates else sample)
        if not has_duplicates and drift_ratio > _AMBIGUOUS_DRIFT_RATIO:
            return self
        row_count, blocks_per_fold = int(self.edges[-1]), 2 if drift_ratio <= _AMBIGUOUS_DRIFT_RATIO else 1
        adapted_split = self.from_shape(row_count, feature_count, blocks_per_fold)
        adapted_split = replace(adapted_split, sample_indices=self.sample_indices)
        if self.is_complete:
            distinct_split = self.from_shape(len(distinct_indices), feature_count, blocks_per_fold)
            folds = distinct_split.get_folds_by_index(np.arange(len(distinct_indices)))
        else:
            folds = adapted_split.get_folds_by_index(row_indices[distinct_indices])
        if drift_ratio <= _GROUPED_DRIFT_RATIO:
            folds = np.random.default_rng(0).permutation(folds)
            adapted_split = replace(adapted_split, folds=np.full_like(adapted_split.folds, NEVER_HELD_OUT))
        order = hashes[distinct_indices].argsort()
        return replace(adapted_split, pinned_hashes=hashes[distinct_indices][order], pinned_folds=folds[order])


def draw_sample(starts: Indices, lengths: Indices, sample_size: int) -> Indices:
    """Return seeded random row indices within the ranges, ascending. A constant stride could alias a period."""
    ends = np.cumsum(lengths)
    offsets = np.sort(np.random.default_rng(0).choice(int(ends[-1]), min(sample_size, int(ends[-1])), replace=False))
    range_indices = np.searchsorted(ends, offsets, side="right")
    return np.asarray(offsets + (starts - ends + lengths)[range_indices])
