"""Causal filters on rows that are sorted by series and time, vectorized over both."""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pcaserve.pca.core.arrays import Indices, Matrix, Vector

# `compute_ewma` scales a block's rows by up to 2 ** (_MAX_BLOCK_LENGTH / half_life), which must not overflow.
_MAX_BLOCK_LENGTH = 1_024


@dataclass(frozen=True)
class Segments:
    """The runs of rows that belong to one series each. No run is empty."""

    starts: Indices
    lengths: Indices

    @classmethod
    def from_sorted_codes(cls, codes: Indices) -> Self:
        """Find the runs of equal values in `codes`, which are non-negative."""
        bounds = np.concatenate([[-1], codes, [-1]])
        edges = np.flatnonzero(bounds[1:] != bounds[:-1])
        return cls(edges[:-1], edges[1:] - edges[:-1])

    @cached_property
    def last_rows(self) -> Indices:
        return self.starts + self.lengths - 1

    @cached_property
    def row_segments(self) -> Indices:
        """The index of each row's segment."""
        return np.repeat(np.arange(len(self.starts)), self.lengths)

    @property
    def ranks(self) -> Indices:
        """The index of each row within its segment."""
        return np.arange(len(self.row_segments)) - self.starts[self.row_segments]

    def repeat_rows(self, values: Matrix) -> Matrix:
        """Return, for each row, its segment's row of `values`."""
        return np.repeat(values, self.lengths, axis=0)

    @cached_property
    def slices(self) -> list[slice]:
        return list(map(slice, self.starts.tolist(), (self.starts + self.lengths).tolist(), strict=True))

    @cached_property
    def blocks(self) -> list[tuple[Indices, Indices]]:
        """Rectangular blocks that cover the rows in time order: segment indices, and row indices (time, segment)."""
        stops = np.union1d(self.lengths, np.arange(0, self.lengths.max(initial=0), _MAX_BLOCK_LENGTH)).tolist()
        blocks, indices = [], np.arange(len(self.starts))
        for start, stop in pairwise(stops):
            indices = indices[self.lengths[indices] >= stop]
            blocks.append((indices, np.arange(start, stop)[:, None] + self.starts[indices]))
        return blocks

    def lag_rows[T: np.generic](self, values: NDArray[T], initial_values: ArrayLike) -> NDArray[T]:
        """Return each row's predecessor in its segment. `initial_values` precede the first rows."""
        lagged_values = np.empty_like(values)
        lagged_values[1:] = values[:-1]
        lagged_values[self.starts] = initial_values
        return lagged_values

    def compute_ewma(self, values: Matrix, initial_values: Matrix, half_life: float) -> Matrix:
        """Return the exponentially weighted moving average of each column, up to and including each row.

        `initial_values` has one row per segment, and `half_life` is in rows. A NaN does not change the average.
        """
        decay, powers = 0.5 ** (1 / half_life), _compute_inverse_decay(half_life)
        result, last_averages = np.empty_like(values), initial_values.copy()
        for segment_indices, rows in self.blocks:
            # y[t] = decay * y[t - 1] + (1 - decay) * x[t] is a cumulative sum of the x[t] / decay ** t.
            block = values.take(rows, axis=0)
            growth = powers[1 : len(rows) + 1, None, None]
            if (is_missing := np.isnan(block)).any():
                block[is_missing] = 0
                growth = powers[np.cumsum(~is_missing, axis=0)]
            block *= (1 - decay) * growth
            block[0] += last_averages[segment_indices]
            np.cumsum(block, axis=0, out=block)
            block *= 1 / growth
            result[rows], last_averages[segment_indices] = block, block[-1]
        return result

    def fill_forward(self, values: Matrix, initial_values: Matrix) -> Matrix:
        """Replace each NaN by the last earlier value in its segment and column, or else by `initial_values`."""
        if not (is_missing := np.isnan(values)).any():
            return values
        values = values.copy()
        values[self.starts] = np.where(is_missing[self.starts], initial_values, values[self.starts])
        is_missing[self.starts] = False
        indices = np.arange(values.size).reshape(values.shape) * ~is_missing
        return values.take(np.maximum.accumulate(indices, out=indices))


@cache
def _compute_inverse_decay(half_life: float) -> Vector:
    """Return the inverse of the decay after 0 to `_MAX_BLOCK_LENGTH` rows."""
    return np.exp2(np.arange(_MAX_BLOCK_LENGTH + 1) / half_life)
