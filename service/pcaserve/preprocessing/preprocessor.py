"""Conversion between feature rows and the encoded rows that the projection works on.

Feature rows have one column per feature, in original units. A category is its index, which is at least the number of
categories if it was not seen in training. Encoded rows have one indicator column per category. NaN is missing in both.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from pcaserve.memory_budget import reserve_memory
from pcaserve.pca.core.arrays import FloatArray, Indices, Matrix, Vector, compute_squared_norms
from pcaserve.preprocessing.schemas import Preprocessing

_MAX_LOG_VALUE = 709  # the exponential of a larger value overflows


class EncodedColumn(NamedTuple):
    """The encoding of one feature, which starts at column `offset` of an encoded row."""

    name: str
    feature_type: Literal["numeric", "boolean", "categorical"]
    log: bool
    categories: tuple[str, ...]
    offset: int

    @property
    def indicators(self) -> slice:
        return slice(self.offset, self.offset + len(self.categories))


@dataclass(frozen=True)
class Preprocessor:
    features: tuple[str, ...]
    description: Preprocessing

    @property
    def normalizes_input(self) -> bool:
        return self.description.normalize in ("input", "both")

    @property
    def normalizes_output(self) -> bool:
        return self.description.normalize in ("output", "both")

    @cached_property
    def columns(self) -> tuple[EncodedColumn, ...]:
        boolean_names, log_names = set(self.description.boolean), set(self.description.log)
        columns, offset = [], 0
        for name in self.features:
            categories = tuple(self.description.categories.get(name, ()))
            feature_type = "categorical" if categories else "boolean" if name in boolean_names else "numeric"
            columns.append(EncodedColumn(name, feature_type, name in log_names, categories, offset))  # type: ignore[arg-type]
            offset += len(categories) or 1
        return tuple(columns)

    @cached_property
    def categorical_columns(self) -> dict[int, EncodedColumn]:
        """The categorical features, by feature index."""
        return {index: column for index, column in enumerate(self.columns) if column.categories}

    @cached_property
    def encoded_features(self) -> tuple[str, ...]:
        return tuple(
            *([f"{column.name}={category}" for category in column.categories] or [column.name])
            for column in self.columns
        )

    @cached_property
    def indicator_indices(self) -> tuple[int, ...]:
        return tuple(*range(column.offset, column.indicators.stop) for column in self.columns)

    @cached_property
    def offsets(self) -> Indices:
        """For each feature, the index of its first encoded column."""
        return np.array([column.offset for column in self.columns])

    @cached_property
    def feature_indices(self) -> Indices:
        """For each encoded column, the index of its feature."""
        return np.repeat(np.arange(len(self.columns)), [len(column.categories) or 1 for column in self.columns])

    def encode_rows(self, rows: FloatArray) -> tuple[FloatArray, Vector | None]:
        """Return the encoded rows and, if they are normalized, the norms that they were divided by."""
        if not isinstance(rows, np.ndarray):
            return self._encode_sparse_rows(rows)
        if self.categorical_columns or len(self._log_indices):
            rows = self._expand_rows(rows)
        return normalize_rows(rows) if self.normalizes_input else (rows, None)

    def decode_rows(self, encoded_rows: Matrix, norms: Vector | None = None) -> Matrix:
        """Return feature rows, with the category of the largest indicator. `norms` are those from `encode_rows`."""
        rows = encoded_rows.take(self.offsets, axis=1)
        if norms is not None:
            rows *= norms[:, None]
        log_features = self.feature_indices[self._log_indices]
        values = rows[:, log_features].clip(-_MAX_LOG_VALUE, _MAX_LOG_VALUE)
        rows[:, log_features] = np.copysign(np.expm1(np.abs(values)), values)
        for index, column in self.categorical_columns.items():
            rows[:, index] = encoded_rows[:, column.indicators].argmax(axis=1)
        return rows

    def _expand_rows(self, rows: FloatArray) -> Matrix:
        """Return a copy of `rows` with indicators for the categories and with the logs taken."""
        encoded_rows = np.zeros((len(rows), len(self.feature_indices)))
        encoded_rows[:, self.offsets] = rows
        encoded_rows[:, self._log_indices] = _compute_signed_log(encoded_rows[:, self._log_indices])
        for index, column in self.categorical_columns.items():
            codes, indicators = rows[:, index], encoded_rows[:, column.indicators]
            seen_rows = np.flatnonzero(codes < len(column.categories))
            indicators[:, 0] = 0
            indicators[seen_rows, codes[seen_rows].astype(np.intp)] = 1
            indicators[np.isnan(codes)] = np.nan
        return encoded_rows

    def _encode_sparse_rows(self, rows: Any) -> tuple[Any, Vector | None]:
        """Encode a `csr_array` without categories. Both steps map 0 to 0, so only the stored values change."""
        reserve_memory(32 * rows.nnz)
        encoded_rows = rows.astype(np.float64)
        is_log = np.isin(encoded_rows.indices, self._log_indices)
        encoded_rows.data[is_log] = _compute_signed_log(encoded_rows.data[is_log])
        if not self.normalizes_input:
            return encoded_rows, None
        norms = _compute_divisors(encoded_rows.multiply(encoded_rows).sum(axis=1))
        encoded_rows.data /= np.repeat(norms, np.diff(encoded_rows.indptr))
        return encoded_rows, norms

    @cached_property
    def _log_indices(self) -> Indices:
        return np.array([column.offset for column in self.columns if column.log], np.intp)


@np.errstate(all="ignore")
def normalize_rows(rows: FloatArray) -> tuple[Matrix, Vector]:
    """Return the rows scaled to unit L2 norm, and the divisors.

    The norm of a row with missing values is extrapolated from its other values. A zero row is unchanged, and so is
    one whose norm overflows, so that the caller's range check reports the cell.
    """
    normalized_rows = rows.astype(np.float64)
    squared_norms = compute_squared_norms(normalized_rows)
    if (is_incomplete := np.isnan(squared_norms)).any():
        squares = normalized_rows[is_incomplete] ** 2
        squared_norms[is_incomplete] = np.nansum(squares, axis=1) / np.isfinite(squares).mean(axis=1)
    norms = _compute_divisors(squared_norms)
    normalized_rows /= norms[:, None]
    return normalized_rows, norms


def _compute_divisors(squared_norms: Vector) -> Vector:
    return np.where((squared_norms > 0) & np.isfinite(squared_norms), np.sqrt(squared_norms), 1.0)


def _compute_signed_log(values: Matrix) -> Matrix:
    signed_log: Matrix = np.copysign(np.log1p(np.abs(values)), values)
    return signed_log
