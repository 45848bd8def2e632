"""The covariance of dense or sparse rows as an operator, without centering the rows or forming the matrix."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import starmap
from typing import Any, Self

import numpy as np
lazy from scipy.sparse import csr_array

from pcaserve.pca.core.arrays import Matrix, Vector
from pcaserve.pca.core.moments import compute_degrees_of_freedom
from pcaserve.pca.core.scaling import UNLIMITED_TOLERANCE, Scaling
from pcaserve.pca.training.row_source import InMemoryRows, RowSource

# A dense float64 array or a csr_array.
type Chunk = Any

_CHUNK_CELLS = 2**23
_ROUNDING_ERROR = 256 * float(np.finfo(float).eps)


@dataclass(frozen=True)
class ChunkedRows:
    """The feature columns of a dense or sparse source, in float64 chunks of bounded size."""

    source: RowSource
    feature_count: int
    is_sparse: bool

    def sum_chunks[T](self, function: Callable[[Chunk, slice], T]) -> T:
        """Return the sum of `function(chunk, row_range)` over all chunks. Lists are concatenated in row order."""
        chunk_sum: T = self.source.reduce_blocks(partial(_sum_block, function, self.feature_count), operator.add)
        return chunk_sum

    def map_rows(self, function: Callable[[Chunk, slice], Matrix]) -> Matrix:
        """Return the concatenation of `function(chunk, row_range)` over all chunks."""
        return np.concatenate(self.sum_chunks(partial(_wrap_in_list, function)))


@dataclass(frozen=True)
class ImplicitCovariance:
    """The covariance of the scaled features under row `weights`, of which 0 excludes a row."""

    rows: ChunkedRows
    weights: Vector
    degrees_of_freedom: float
    mean: Vector  # 0 if the rows are not centered
    scale: Vector
    variances: Vector
    constant_tolerance: Vector

    @classmethod
    def from_rows(cls, rows: ChunkedRows, weights: Vector, scaling: Scaling) -> Self:
        """Build the operator, computing the mean and the scale of `rows` in two passes."""
        total_weight = float(weights.sum())
        degrees_of_freedom = compute_degrees_of_freedom(total_weight, float(weights @ weights))
        mean = rows.sum_chunks(partial(_sum_columns, weights)) / total_weight
        sums_of_squares = rows.sum_chunks(partial(_sum_squared_deviations, weights, mean))
        rounding_error = _ROUNDING_ERROR * np.abs(mean)
        sums_of_squares[sums_of_squares <= total_weight * rounding_error**2] = 0
        scale = scaling.compute_scale(mean, sums_of_squares, total_weight, degrees_of_freedom)
        if not scaling.center:
            mean, sums_of_squares = np.zeros(len(mean)), sums_of_squares + total_weight * mean**2
        # New sparse rows routinely have entries in columns that were empty in training, such as unseen words.
        tolerance = np.full(len(mean), UNLIMITED_TOLERANCE) if rows.is_sparse else 4 * rounding_error
        tolerance[list(scaling.indicator_columns)] = UNLIMITED_TOLERANCE
        variances = sums_of_squares / degrees_of_freedom / scale**2
        return cls(rows, weights, degrees_of_freedom, mean, scale, variances, tolerance)

    def to_float32(self) -> Self | None:
        """Return the operator with a float32 copy of sparse rows, or None if they are dense or out of range.

        A sparse product is limited by cache misses, so the smaller operands make it about three times faster.
        """
        source = self.rows.source
        if not self.rows.is_sparse or not isinstance(source, InMemoryRows):
            return None
        deviations = (self.scale * np.sqrt(self.variances))[self.variances > 0]
        if not 1e-9 < deviations.min() <= (deviations.max() + np.abs(self.mean).max()) < 1e9:
            return None
        return replace(self, rows=replace(self.rows, source=InMemoryRows(source.values.astype(np.float32))))

    def project_rows(self, vectors: Matrix) -> Matrix:
        """Return the coordinates of every row along `vectors`, which have one entry per varying feature."""
        return self.rows.map_rows(partial(_project_chunk, self.mean, self._map_to_input_space(vectors)))

    def multiply_vectors(self, vectors: Matrix) -> Matrix:
        """Return the covariance of the varying features times each row of `vectors`, in one pass."""
        function = partial(_multiply_chunk, self.weights, self.mean, self._map_to_input_space(vectors))
        product: Matrix = self.rows.sum_chunks(function) / (self.scale * self.degrees_of_freedom)[:, None]
        return np.ascontiguousarray(product[self.variances > 0].T)

    def _map_to_input_space(self, vectors: Matrix) -> Matrix:
        directions = np.zeros((len(self.mean), len(vectors)))
        directions[self.variances > 0] = vectors.T
        directions /= self.scale[:, None]
        return directions


def _iter_chunks(block: Chunk, feature_count: int, start: int) -> Iterator[tuple[Chunk, slice]]:
    if not isinstance(block, np.ndarray):
        yield block, slice(start, start + block.shape[0])
        return
    chunk_size = max(_CHUNK_CELLS // feature_count, 1)
    for offset in range(0, len(block), chunk_size):
        chunk = np.asarray(block[offset : offset + chunk_size, :feature_count], np.float64)
        yield chunk, slice(start + offset, start + offset + len(chunk))


def _sum_block[T](function: Callable[[Chunk, slice], T], feature_count: int, block: Chunk, start: int) -> T:
    return reduce(operator.add, starmap(function, _iter_chunks(block, feature_count, start)))


def _wrap_in_list(function: Callable[[Chunk, slice], Matrix], chunk: Chunk, row_range: slice) -> list[Matrix]:
    return [function(chunk, row_range)]


def _sum_columns(weights: Vector, chunk: Chunk, row_range: slice) -> Vector:
    return np.asarray(weights[row_range] @ chunk)


def _sum_squared_deviations(weights: Vector, mean: Vector, chunk: Chunk, row_range: slice) -> Vector:
    weights = weights[row_range]
    if isinstance(chunk, np.ndarray):
        return np.asarray(weights @ (chunk - mean) ** 2)
    squares, pattern = (
        csr_array((values, chunk.indices, chunk.indptr), chunk.shape)
        for values in ((chunk.data - mean[chunk.indices]) ** 2, np.ones(chunk.nnz))
    )
    return np.asarray(weights @ squares + np.maximum(weights.sum() - weights @ pattern, 0) * mean**2)


def _project_chunk(mean: Vector, directions: Matrix, chunk: Chunk, row_range: slice) -> Matrix:
    return np.asarray(chunk @ directions.astype(chunk.dtype, copy=False) - mean @ directions)


def _multiply_chunk(weights: Vector, mean: Vector, directions: Matrix, chunk: Chunk, row_range: slice) -> Matrix:
    scores = _project_chunk(mean, directions, chunk, row_range)
    scores *= weights[row_range, None]
    return np.asarray(chunk.T @ scores.astype(chunk.dtype, copy=False) - np.outer(mean, scores.sum(axis=0)))
