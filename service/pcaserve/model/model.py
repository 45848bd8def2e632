"""A fitted model. It scores tables from its stored parameters, and cannot modify them."""

from dataclasses import dataclass
from functools import cached_property
from math import isfinite
from typing import NoReturn

import numpy as np

from pcaserve.errors import Invalid, Remedy
from pcaserve.model.features.cell_errors import build_cell_error
from pcaserve.model.features.matching import select_columns
from pcaserve.model.features.reader import CategoryLabels, FeatureReader, densify_table
from pcaserve.model.features.statistics import FeatureStatistics
from pcaserve.model.metadata import ModelMetadata
from pcaserve.model.options import AnomalyOptions, ReconstructOptions, ScoreOptions, TransformOptions
from pcaserve.model.scoring.batch import Batch, build_batch
from pcaserve.model.scoring.explanations import Explainer
from pcaserve.model.scoring.results import VECTOR_COLUMN, AnomalyResult, TransformResult
from pcaserve.model.scoring.scorer import Scorer
from pcaserve.pca.calibration import Calibration
from pcaserve.pca.core.arrays import FloatArray, Matrix, map_row_chunks
from pcaserve.pca.methods.base import DISTANCE, STATISTICS, Projection
from pcaserve.preprocessing import Preprocessor, normalize_rows
from pcaserve.tables import ExpectedColumns, Table

_MAX_STATISTIC = 1e290


@dataclass(frozen=True)
class Model:
    """A fitted version. Scoring checks that results are finite, not inputs, so NumPy's warnings are disabled."""

    metadata: ModelMetadata
    projection: Projection
    calibration: Calibration
    unnamed_column_count: int | None = None  # see `match_columns`
    feature_statistics: FeatureStatistics | None = None  # None for sparse input, and in versions of release 0.1.0

    @cached_property
    def features(self) -> tuple[str, ...]:
        return tuple(self.metadata.features)

    @cached_property
    def preprocessor(self) -> Preprocessor | None:
        description = self.metadata.preprocessing
        return Preprocessor(self.features, description) if description else None

    @cached_property
    def reader(self) -> FeatureReader:
        return FeatureReader(self.features, self.unnamed_column_count, self.preprocessor)

    @property
    def encoded_features(self) -> tuple[str, ...]:
        """The names of the projection's columns, with `feature=category` for each indicator."""
        return self.reader.encoded_features

    @property
    def unseen_category_penalty(self) -> float:
        return self._scorer.unseen_category_penalty

    @cached_property
    def score_columns(self) -> tuple[str, ...]:
        return tuple(f"PC{index + 1}" for index in range(self.projection.n_components))

    @cached_property
    def expected_columns(self) -> ExpectedColumns:
        id_column = self.metadata.id_column
        return ExpectedColumns(self.features, ((id_column,) if id_column else ()) + self.reader.text_features)

    @cached_property
    def default_limits(self) -> dict[str, float]:
        return self.metadata.limits.model_dump()

    @cached_property
    def _imputes_by_default(self) -> bool:
        return bool(self.metadata.options["missing"] == "impute")

    def compute_limits(self, alpha: float) -> dict[str, float]:
        return dict(zip(STATISTICS, self.calibration.compute_limits(alpha).tolist(), strict=True))

    def should_impute(self, options: ScoreOptions) -> bool:
        return missing_policy == "impute" if (missing_policy := options.missing) else self._imputes_by_default

    def select_features(self, table: Table) -> FloatArray:
        """Return the feature rows of `table`, in original units, with category indices and NaN for missing values."""
        return self.reader.read_rows(table)

    def encode_rows(self, rows: FloatArray) -> Matrix:
        return self.reader.encode_rows(rows)

    def decode_rows(self, encoded_rows: Matrix) -> Matrix:
        return self.preprocessor.decode_rows(encoded_rows) if self.preprocessor else encoded_rows

    @np.errstate(all="ignore")
    def compute_statistics(self, rows: FloatArray) -> Matrix:
        """Return the statistics of feature rows, with missing values imputed. Overflows become 1e200."""
        statistics = self._scorer.compute_statistics(rows, should_impute=True)[0]
        return np.nan_to_num(statistics, copy=False, nan=1e200, posinf=1e200)

    @np.errstate(all="ignore")
    def compute_contributions(self, rows: FloatArray) -> tuple[Matrix, Matrix]:
        """Return each cell's fraction of its row's `distance`, and its expected value, in the layout of `rows`."""
        contributions, expected_values = self._scorer.compute_contributions(rows, True, DISTANCE)
        totals = contributions.sum(axis=1, keepdims=True)
        return contributions / np.where(totals > 0, totals, 1), expected_values

    @np.errstate(all="ignore")
    def transform(self, table: Table, options: ScoreOptions) -> TransformResult:
        batch = self._read_batch(table, options)
        scores = self._scorer.project_rows(batch.rows, batch.is_imputing)
        self._validate_finite_result(scores, table, batch)
        if self.preprocessor and self.preprocessor.normalizes_output:
            scores = normalize_rows(scores)[0]
        is_vector = isinstance(options, TransformOptions) and options.output == "vector"
        return TransformResult(batch, self.score_columns, scores, is_vector=is_vector)

    @np.errstate(all="ignore")
    def reconstruct(self, table: Table, options: ReconstructOptions) -> TransformResult:
        if options.input == "scores":
            return self._reconstruct_scores(densify_table(table), options)
        batch = self._read_batch(densify_table(table), options)
        reconstruction, errors = self._scorer.reconstruct_rows(batch.rows, batch.is_imputing)
        self._validate_finite_result(reconstruction, table, batch)
        self._validate_finite_result(errors, table, batch)
        if batch.missing_mask is not None:
            errors[batch.missing_mask.all(axis=1)] = np.nan
        return TransformResult.from_feature_rows(batch, self.reader, reconstruction, errors)

    @np.errstate(all="ignore")
    def anomaly_score(self, table: Table, options: AnomalyOptions) -> AnomalyResult:
        batch = self._read_batch(table, options)
        statistics, likelihoods = self._scorer.compute_statistics(batch.rows, batch.is_imputing)
        statistics = np.ascontiguousarray(statistics.T)
        limits = self.compute_limits(options.alpha) if options.alpha else self.default_limits
        statistic_index = STATISTICS.index(options.statistic)
        scores = statistics[statistic_index] / limits[options.statistic]
        if not statistics.max(initial=0) < _MAX_STATISTIC or not scores.max(initial=0) < _MAX_STATISTIC:
            self._raise_cell_error(table, batch)
        if likelihoods is not None:
            self._validate_finite_result(likelihoods, table, batch)
        if batch.missing_mask is not None and (is_empty := batch.missing_mask.all(axis=1)).any():
            # A row with no values is imputed as the mean, and would otherwise have the minimum score.
            statistics[:, is_empty] = scores[is_empty] = np.nan
            if likelihoods is not None:
                likelihoods[is_empty] = np.nan
        return AnomalyResult(
            batch,
            self.features,
            options.statistic,
            options.alpha or self.metadata.alpha,
            limits,
            statistics,
            scores,
            scores > 1,
            likelihoods,
            options.explain,
            Explainer(self._scorer, statistic_index, batch),
        )

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self.projection, self.preprocessor)

    def _read_batch(self, table: Table, options: ScoreOptions) -> Batch:
        labels: CategoryLabels = {}
        if table.sparse is not None and not (self.projection.is_linear and np.isfinite(table.sparse.data).all()):
            table = densify_table(table)
        rows = self.reader.read_rows(table, labels)
        should_impute = self.should_impute(options) and isinstance(rows, np.ndarray)
        return build_batch(table, rows, options, self.reader, self.metadata.id_column, should_impute, labels)

    def _reconstruct_scores(self, table: Table, options: ReconstructOptions) -> TransformResult:
        if self.preprocessor and self.preprocessor.normalizes_output:
            message = "Scores of a model with normalize=output have unit norm, so they cannot be reconstructed."
            raise Invalid("not_supported", message, hint="Send the rows instead.", option="input")
        names = self.score_columns
        if table.columns and names[0] not in table.columns and f"{VECTOR_COLUMN}_0" in table.columns:
            names = tuple(f"{VECTOR_COLUMN}_{index}" for index in range(len(names)))
        scores = select_columns(table, names, noun="component")
        rows = self.projection.inverse_transform(scores)
        if not np.isfinite(rows).all():
            row, column = np.unravel_index(np.nan_to_num(np.abs(scores), nan=np.inf).argmax(), scores.shape)
            raise build_cell_error(table, int(row), names[column], float(scores[row, column]), ())
        batch = build_batch(table, scores, options, FeatureReader(names), self.metadata.id_column, False, {})
        return TransformResult.from_feature_rows(batch, self.reader, self.decode_rows(rows))

    def _validate_finite_result(self, result: FloatArray, table: Table, batch: Batch) -> None:
        flat_values = result.ravel()
        if not isfinite(flat_values.dot(flat_values)) and not np.isfinite(flat_values).all():
            self._raise_cell_error(table, batch)

    def _raise_cell_error(self, table: Table, batch: Batch) -> NoReturn:
        """Raise the error for the first infinite or non-imputed missing cell, or else for the most extreme value."""
        if not isinstance(batch.rows, np.ndarray):
            magnitudes = abs(batch.rows)
        else:
            magnitudes = map_row_chunks(self._standardize_features, batch.rows, len(self.encoded_features))
            magnitudes[np.isnan(batch.rows)] = 0 if batch.is_imputing else np.inf
        row, index = divmod(int(magnitudes.argmax()), len(self.features))
        value = float(batch.rows[row, index])
        raise build_cell_error(table, row, self.features[index], value, [Remedy("missing", "impute")])

    def _standardize_features(self, rows: FloatArray) -> Matrix:
        """Return the absolute standardized value of each feature's first encoded column."""
        magnitudes: Matrix = np.abs(self.projection.spectrum.standardize_rows(self.encode_rows(rows)))
        return magnitudes[:, self.preprocessor.offsets] if self.preprocessor else magnitudes
