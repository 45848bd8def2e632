"""Explanations of flagged rows: the features with the largest contributions."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
lazy import polars as pl

from pcaserve.cancellation import raise_if_cancelled
from pcaserve.memory_budget import reserve_memory
from pcaserve.model.features.reader import CategoryLabels
from pcaserve.model.scoring.batch import Batch
from pcaserve.model.scoring.scorer import Scorer
from pcaserve.pca.core.arrays import FloatArray, Indices, Matrix
from pcaserve.pca.methods.contributions import find_top_indices

# A chunk fits in the CPU cache if it can, but a matrix product over few rows is limited by memory bandwidth.
_CACHED_CELLS, _PREFERRED_CHUNK_ROWS, _MAX_CHUNK_CELLS = 2**15, 256, 2**21
# From this size, Polars writes JSON faster than dictionaries can be built, and it releases the GIL.
_MIN_POLARS_CELLS = 2**13


@dataclass(slots=True)
class Explanations:
    """The top features of flagged rows. `rows` has shape (n_flagged,), and the others (n_flagged, n_explained)."""

    rows: Indices
    features: Indices
    shares: Matrix
    observed: Matrix
    expected: Matrix

    def to_records(self, names: tuple[str, ...], labels: CategoryLabels) -> list[dict[str, Any]]:
        reserve_memory(384 * len(self.rows) + 416 * self.features.size)
        is_observed = ~np.isnan(self.observed)  # a missing value has no contribution
        arrays = self.features, self.shares, self.observed, self.expected
        indices, *values = (array[is_observed].tolist() for array in arrays)
        features = [
            {"name": names[index], "share": share, "observed": observed_value, "expected": expected_value}
            for index, share, observed_value, expected_value in zip(indices, *values, strict=True)
        ]
        for index, feature in zip(indices, features, strict=True) if labels else ():
            if index in labels:
                feature |= {key: labels[index][int(feature[key])] for key in ("observed", "expected")}
        end_offsets = is_observed.sum(axis=1).cumsum().tolist()
        return [
            {"row": row, "features": features[start:end]}
            for row, start, end in zip(self.rows.tolist(), [0, *end_offsets], end_offsets, strict=False)
        ]

    def to_json(self, names: tuple[str, ...], labels: CategoryLabels) -> list[dict[str, Any]] | orjson.Fragment:
        """Return the result of `to_records`, as serialized JSON if it is large and all values are numeric."""
        if self.features.size < _MIN_POLARS_CELLS or labels or np.isnan(self.observed).any():
            return self.to_records(names, labels)
        reserve_memory(3 * (128 + max(map(len, names))) * self.features.size)
        values = {"share": self.shares.ravel(), "observed": self.observed.ravel(), "expected": self.expected.ravel()}
        cells = pl.DataFrame({"name": pl.Series(names).gather(self.features.ravel()), **values})
        file = io.BytesIO()
        pl.DataFrame({"row": self.rows, "features": cells.to_struct().reshape(self.features.shape)}).write_json(file)
        return orjson.Fragment(file.getvalue())


@dataclass(slots=True)
class Explainer:
    """The contributions to one statistic, computed on demand because a tabular response needs only the largest."""

    scorer: Scorer
    statistic_index: int
    batch: Batch

    @np.errstate(all="ignore")
    def explain_rows(self, row_indices: Indices, feature_count: int) -> Explanations:
        """Return the `feature_count` largest contributions of each row at `row_indices`."""
        feature_count = min(feature_count, self.batch.rows.shape[1])
        reserve_memory(32 * len(row_indices) * feature_count)
        feature_indices = np.empty((len(row_indices), feature_count), np.intp)
        shares, observed_values, expected_values = np.empty((3, len(row_indices), feature_count))
        for chunk, rows, contributions, corrected_rows in self._iterate_contributions(row_indices):
            feature_indices[chunk] = find_top_indices(contributions, feature_count)
            cell_indices = np.arange(len(contributions))[:, None], feature_indices[chunk]
            totals = contributions.sum(axis=1, keepdims=True)
            shares[chunk] = contributions[cell_indices] / np.where(totals > 0, totals, 1)
            observed_values[chunk], expected_values[chunk] = rows[cell_indices], corrected_rows[cell_indices]
        return Explanations(row_indices, feature_indices, shares, observed_values, expected_values)

    @np.errstate(all="ignore")
    def find_top_features(self, row_indices: Indices) -> Indices:
        """Return the index of the feature with the largest contribution in each row at `row_indices`."""
        feature_indices = np.empty(len(row_indices), np.intp)
        for chunk, _, contributions, _ in self._iterate_contributions(row_indices):
            contributions.argmax(axis=1, out=feature_indices[chunk])
        return feature_indices

    def _iterate_contributions(self, row_indices: Indices) -> Iterator[tuple[slice, FloatArray, Matrix, Matrix]]:
        """Yield each chunk of the ascending `row_indices`, with its feature rows, contributions and expected values."""
        column_count = self.scorer.projection.spectrum.feature_count
        chunk_size = max(_CACHED_CELLS // column_count, min(_PREFERRED_CHUNK_ROWS, _MAX_CHUNK_CELLS // column_count), 1)
        for start in range(0, len(row_indices), chunk_size):
            raise_if_cancelled()
            chunk = slice(start, start + chunk_size)
            indices = row_indices[chunk]
            is_consecutive = indices[-1] - indices[0] == len(indices) - 1  # then a view replaces the gather
            rows = self.batch.rows[slice(indices[0], indices[-1] + 1) if is_consecutive else indices]
            rows = rows if isinstance(rows, np.ndarray) else rows.toarray()
            yield chunk, rows, *self.scorer.compute_contributions(rows, self.batch.is_imputing, self.statistic_index)
