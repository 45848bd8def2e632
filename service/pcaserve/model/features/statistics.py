"""Per-feature statistics of the training rows, against which the monitor compares scoring traffic."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pcaserve.pca.core.arrays import FloatArray, Indices, Mask, Matrix, Vector

_MAX_SAMPLE_CELLS = 2**18
_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 100, 2_000
_MAX_EXACT_RUN_CELLS = 2**20
# A prime, so that it does not divide the usual periods of hourly or daily data.
_RUN_STRIDE = 11


@dataclass(frozen=True)
class FeatureStatistics:
    """Statistics with one column per feature, in original units. Exports omit them, as they contain training values."""

    row_count: int  # of the sample from which `mode_fraction` and `deciles` are computed
    missing_fraction: Vector  # of all rows, before any is dropped or imputed
    max_run_length: Vector  # of equal consecutive values; in a large table, an upper bound
    mode_fraction: Vector  # of the non-missing values
    deciles: Matrix  # shape (9, feature_count), by the inverted CDF; NaN if the sample has no value

    @classmethod
    def from_sample(cls, sample: FloatArray, missing_fraction: Vector, max_run_length: Vector) -> Self:
        """Compute the statistics of `sample`, and sort each of its columns in place."""
        sample.sort(axis=0)
        observed_counts = np.full(sample.shape[1], len(sample))
        if np.isnan(sample[-1]).any():
            observed_counts -= np.isnan(sample).sum(axis=0)
        ranks = np.maximum((np.arange(1, 10)[:, None] * observed_counts - 1) // 10, 0)
        deciles = sample[ranks, np.arange(len(observed_counts))].astype(np.float64, copy=False)
        mode_counts = 1 + _measure_runs((sample[1:] == sample[:-1]).T)[2]
        return cls(len(sample), missing_fraction, max_run_length, mode_counts / np.maximum(observed_counts, 1), deciles)


@dataclass(frozen=True)
class BlockStatistics:
    """The partial `FeatureStatistics` of a range of rows. Runs are counted in steps between compared rows."""

    sample: FloatArray
    missing_counts: Indices | int
    boundary_rows: FloatArray  # the first and last compared row; empty if the range has none
    step_count: int
    runs: Indices  # shape (3, feature_count): the run at the start, the run at the end and the longest run

    def merge_statistics(self, other: Self) -> Self:
        """Return the statistics of these rows followed by those of `other`."""
        sample, missing_counts = (np.vstack([self.sample, other.sample]), self.missing_counts + other.missing_counts)
        if not len(self.boundary_rows) or not len(other.boundary_rows):
            return replace(self if len(self.boundary_rows) else other, sample=sample, missing_counts=missing_counts)
        joined_lengths = (self.runs[1] + 1 + other.runs[0]) * (self.boundary_rows[1] == other.boundary_rows[0])
        first_runs = np.maximum(self.runs[0], joined_lengths * (self.runs[0] == self.step_count))
        last_runs = np.maximum(other.runs[1], joined_lengths * (other.runs[1] == other.step_count))
        runs = np.array([first_runs, last_runs, np.maximum.reduce([self.runs[2], other.runs[2], joined_lengths])])
        boundary_rows = np.array([self.boundary_rows[0], other.boundary_rows[1]])
        return type(self)(sample, missing_counts, boundary_rows, self.step_count + 1 + other.step_count, runs)


@dataclass(frozen=True)
class StatisticsSampler:
    """The rows to sample and compare, which depend on the table's shape and not on its block boundaries."""

    row_count: int
    sample_indices: Indices
    run_stride: int
    should_count_missing: bool

    @classmethod
    def from_shape(cls, row_count: int, feature_count: int, should_count_missing: bool) -> Self:
        sample_size = _get_sample_size(feature_count)
        indices = _draw_indices(row_count, sample_size) if row_count > sample_size else np.arange(row_count)
        stride = _RUN_STRIDE if row_count * feature_count > _MAX_EXACT_RUN_CELLS else 1
        return cls(row_count, indices, stride, should_count_missing)

    def summarize_block(self, rows: FloatArray, start: int) -> BlockStatistics:
        """Summarize feature rows, the first of which is row `start` of the table."""
        indices = self.sample_indices[slice(*np.searchsorted(self.sample_indices, [start, start + len(rows)]))]
        compared_rows = rows[-start % self.run_stride :: self.run_stride]
        return BlockStatistics(
            rows[indices - start],
            np.isnan(rows).sum(axis=0) if self.should_count_missing else 0,
            compared_rows[[0, -1]] if len(compared_rows) else compared_rows,
            len(compared_rows) - 1,
            _measure_runs((compared_rows[1:] == compared_rows[:-1]).T),
        )

    def build_statistics(
        self, block_statistics: BlockStatistics, parent: tuple[FeatureStatistics, FloatArray, int] | None = None
    ) -> tuple[FeatureStatistics, FloatArray]:
        """Return the statistics of all rows and their sample.

        `parent` has the statistics, the sample and the row count of the rows that a partial fit extends.
        """
        sample = block_statistics.sample
        missing_fraction = np.zeros(sample.shape[1]) + block_statistics.missing_counts / self.row_count
        # A run of k steps between compared rows can extend up to, but not including, the compared row on either side.
        run_lengths = (block_statistics.runs[2] + 2.0) * self.run_stride - 1
        if parent:
            statistics, parent_sample, parent_row_count = parent
            batch_fraction = self.row_count / (self.row_count + parent_row_count)
            missing_fraction += (1 - batch_fraction) * (statistics.missing_fraction - missing_fraction)
            run_lengths = np.maximum(run_lengths, statistics.max_run_length)
            sample = _merge_samples(parent_sample, sample, batch_fraction, parent_row_count)
        return FeatureStatistics.from_sample(sample, missing_fraction, run_lengths), sample


def _get_sample_size(feature_count: int) -> int:
    return min(max(_MAX_SAMPLE_CELLS // feature_count, _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS)


def _draw_indices(row_count: int, sample_size: int, seed: int = 0) -> Indices:
    return np.sort(np.random.default_rng(seed).choice(row_count, min(sample_size, row_count), replace=False))


def _merge_samples(parent_sample: FloatArray, batch_sample: FloatArray, batch_fraction: float, seed: int) -> FloatArray:
    """Return a uniform sample of all rows, of which `batch_fraction` belong to the batch."""
    sample_size = min(_get_sample_size(batch_sample.shape[1]), round(len(parent_sample) / (1 - batch_fraction)))
    # Rounding at random keeps the sample unbiased over many small batches.
    batch_size = int(sample_size * batch_fraction + np.random.default_rng(seed).random())
    parent_indices = _draw_indices(len(parent_sample), sample_size - batch_size, seed)
    return np.vstack([parent_sample[parent_indices], batch_sample[_draw_indices(len(batch_sample), batch_size, seed)]])


def _measure_runs(mask: Mask) -> Indices:
    """Return the length of the first, the last and the longest run of True in each row, with shape (3, row_count)."""
    runs = np.zeros((3, len(mask)), np.intp)
    if len(row_indices := np.flatnonzero(mask.any(axis=1))):
        # A column of False on each side keeps runs from crossing rows in the flattened array.
        padded_mask = np.zeros((len(row_indices), mask.shape[1] + 2), bool)
        padded_mask[:, 1:-1] = mask[row_indices]
        flat_mask = padded_mask.ravel()
        starts, ends = np.flatnonzero(flat_mask[1:] != flat_mask[:-1]).reshape(-1, 2).T
        lengths = ends - starts
        first_run_indices = np.searchsorted(starts, np.arange(len(row_indices)) * padded_mask.shape[1])
        runs[0, row_indices] = lengths[first_run_indices] * padded_mask[:, 1]
        runs[1, row_indices] = lengths[np.append(first_run_indices[1:], 0) - 1] * padded_mask[:, -2]
        runs[2, row_indices] = np.maximum.reduceat(lengths, first_run_indices)
    return runs
