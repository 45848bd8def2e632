"""Scoring of feature rows: the projection combined with the preprocessing and the imputation, on arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pcaserve.cancellation import raise_if_cancelled
from pcaserve.pca.core.arrays import FloatArray, Mask, Matrix, Vector
from pcaserve.pca.methods.base import DISTANCE, RECONSTRUCTION_ERROR, Projection
from pcaserve.pca.methods.category_contributions import compute_category_contributions
from pcaserve.pca.methods.contributions import compute_cell_contributions
from pcaserve.preprocessing import EncodedColumn, Preprocessor

# One-hot encoding can multiply the column count, so rows are encoded and scored in chunks.
_CHUNK_CELLS, _MIN_CHUNK_ROWS = 2**17, 256


class _EncodedRows(NamedTuple):
    observed_rows: FloatArray  # NaN for a missing value
    imputed_rows: FloatArray
    missing_mask: Mask | None  # None if nothing was imputed
    norms: Vector | None  # with normalize=input


@dataclass(frozen=True)
class Scorer:
    """The scoring of feature rows. Unless `should_impute` is set, a missing value makes the row's results NaN."""

    projection: Projection
    preprocessor: Preprocessor | None

    @property
    def unseen_category_penalty(self) -> float:
        """The `distance` added by an unseen category: a category with frequency p adds about 1 / p, and p < 1 / n."""
        return float(self.projection.spectrum.row_count)

    def project_rows(self, rows: FloatArray, should_impute: bool) -> Matrix:
        """Return the scores, before any normalization of the output."""
        if not self.preprocessor and not should_impute:
            return self.projection.project_rows(rows)
        scores: Matrix = self._map_chunks(self._project_chunk, rows, should_impute)[0]
        return scores

    def compute_statistics(self, rows: FloatArray, should_impute: bool) -> tuple[Matrix, Vector | None]:
        """Return the statistics, with shape (row_count, len(STATISTICS)), and the log-likelihoods if there are any."""
        statistics, likelihoods = self._map_chunks(self._compute_chunk_statistics, rows, should_impute)
        for index, column in self._categorical_columns.items():
            statistics[rows[:, index] >= len(column.categories), DISTANCE] += self.unseen_category_penalty
        return statistics, likelihoods

    def reconstruct_rows(self, rows: FloatArray, should_impute: bool) -> tuple[Matrix, Vector]:
        """Return the reconstructed feature rows, and the reconstruction errors of the encoded rows."""
        reconstruction, errors = self._map_chunks(self._reconstruct_chunk, rows, should_impute)
        return reconstruction, errors

    def compute_contributions(
        self, rows: FloatArray, should_impute: bool, statistic_index: int
    ) -> tuple[Matrix, Matrix]:
        """Return the decrease in the statistic if one cell is corrected, and the corrected value, for dense `rows`."""
        chunk = self._encode_rows(rows, should_impute)
        values = chunk.imputed_rows.astype(np.float64, copy=False)
        contributions, expected_values = compute_cell_contributions(self.projection, values, statistic_index)
        if self.preprocessor:
            contributions = contributions.take(self.preprocessor.offsets, axis=1)
            expected_values = self.preprocessor.decode_rows(expected_values, chunk.norms)
        for index, column in self._categorical_columns.items():
            indicator_values = np.ones(len(values)) if chunk.norms is None else 1 / chunk.norms
            contributions[:, index], expected_values[:, index] = compute_category_contributions(
                self.projection, values, column.indicators, indicator_values, statistic_index
            )
            if statistic_index == DISTANCE:
                contributions[rows[:, index] >= len(column.categories), index] += self.unseen_category_penalty
        if chunk.missing_mask is not None:
            contributions[np.isnan(rows)] = 0
        return contributions, expected_values

    @cached_property
    def _categorical_columns(self) -> dict[int, EncodedColumn]:
        return self.preprocessor.categorical_columns if self.preprocessor else {}

    def _map_chunks(
        self, score_chunk: Callable[[_EncodedRows], tuple[Any, ...]], rows: FloatArray, should_impute: bool
    ) -> Any:
        """Return the arrays that `score_chunk` computes from the encoded rows, each concatenated over the chunks."""
        if not self._categorical_columns or len(rows) <= _MIN_CHUNK_ROWS:
            return score_chunk(self._encode_rows(rows, should_impute))
        chunk_size, results = max(_CHUNK_CELLS // self.projection.spectrum.feature_count, _MIN_CHUNK_ROWS), []
        for start in range(0, len(rows), chunk_size):
            raise_if_cancelled()
            results.append(score_chunk(self._encode_rows(rows[start : start + chunk_size], should_impute)))
        return tuple(None if arrays[0] is None else np.concatenate(arrays) for arrays in zip(*results, strict=True))

    def _encode_rows(self, rows: FloatArray, should_impute: bool) -> _EncodedRows:
        encoded_rows, norms = self.preprocessor.encode_rows(rows) if self.preprocessor else (rows, None)
        if should_impute and (missing_mask := np.isnan(encoded_rows)).any():
            return _EncodedRows(encoded_rows, self.projection.impute_missing_values(encoded_rows), missing_mask, norms)
        return _EncodedRows(encoded_rows, encoded_rows, None, norms)

    def _project_chunk(self, chunk: _EncodedRows) -> tuple[Matrix]:
        return (self.projection.project_rows(chunk.imputed_rows),)

    def _compute_chunk_statistics(self, chunk: _EncodedRows) -> tuple[Matrix, Vector | None]:
        statistics = self.projection.compute_statistics(chunk.imputed_rows)
        if chunk.missing_mask is not None:
            is_incomplete, imputed_statistics = self._compute_imputed_statistics(chunk.imputed_rows, chunk.missing_mask)
            statistics[is_incomplete] = imputed_statistics
        return statistics, self.projection.compute_log_likelihood(chunk.observed_rows, chunk.missing_mask, statistics.T)

    def _reconstruct_chunk(self, chunk: _EncodedRows) -> tuple[Matrix, Vector]:
        rows, errors = self.projection.reconstruct_rows(chunk.imputed_rows)
        if chunk.missing_mask is not None:
            is_incomplete, imputed_statistics = self._compute_imputed_statistics(chunk.imputed_rows, chunk.missing_mask)
            errors[is_incomplete] = imputed_statistics[:, RECONSTRUCTION_ERROR]
        return self.preprocessor.decode_rows(rows, chunk.norms) if self.preprocessor else rows, errors

    def _compute_imputed_statistics(self, rows: FloatArray, missing_mask: Mask) -> tuple[Mask, Matrix]:
        """Return a mask of the `rows` that have an imputed value, and the statistics of those rows."""
        is_incomplete = missing_mask.any(axis=1)
        statistics = self.projection.compute_imputed_statistics(rows[is_incomplete], missing_mask[is_incomplete])
        return is_incomplete, statistics
