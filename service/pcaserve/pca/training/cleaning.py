"""Handling of missing values and outliers in the training rows, with a second pass only if there are any."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pcaserve.pca.core.arrays import Mask
from pcaserve.pca.core.config import FitConfig, MissingPolicy
from pcaserve.pca.training.data import TrainingData, validate_row_count
from pcaserve.pca.training.folds import FoldSplit
from pcaserve.pca.training.imputation import ImputerFactory, fit_full_covariance_imputer, impute_rows_by_em
from pcaserve.pca.training.outliers import OutlierDetector, fit_outlier_detector
from pcaserve.pca.training.rounding import NoisyConstants, find_noisy_constants
from pcaserve.pca.training.row_source import EmptyColumnError, RowSource, TransformedRows
from pcaserve.pca.training.statistics import MAX_LISTED_OUTLIERS, DatasetStatistics, RowPolicy, select_weights

_MIN_FLOAT32_FEATURES = 128  # with fewer, the products are not the main cost


@dataclass(frozen=True)
class CleanedData:
    data: TrainingData
    statistics: DatasetStatistics  # of the rows as received
    fitted_mask: Mask  # which rows of `statistics.sample` are in `data.sample`


class DataCleaner:
    """The missing-value and outlier policies of a fit. Rows are read on construction, and again only if needed."""

    def __init__(
        self, rows: RowSource, feature_count: int, config: FitConfig, constants: NoisyConstants | None, is_exact: bool
    ) -> None:
        self.config = config
        fold_split = FoldSplit.from_shape(rows.row_count, feature_count)
        allows_float32 = not is_exact and not fold_split.is_complete and feature_count >= _MIN_FLOAT32_FEATURES
        # There is no imputation model yet, so the first pass only counts the incomplete rows.
        missing_policy: MissingPolicy = "error" if config.missing == "error" else "drop"
        policy = RowPolicy(missing_policy, weighted=config.weighted, allows_float32=allows_float32)
        self.first_pass = TrainingData.from_rows(rows, fold_split, policy)
        self.constants = find_noisy_constants(self.first_pass.statistics.sample, constants)
        if self.constants:
            rows = TransformedRows(rows, self.constants.remove_rounding_error)
            self.first_pass = TrainingData.from_rows(rows, fold_split, policy)
        self.is_imputing = config.missing == "impute" and self.first_pass.statistics.dropped_count > 0
        if self.is_imputing and (is_empty := np.isnan(self.first_pass.statistics.sample).all(axis=0)).any():
            raise EmptyColumnError(int(is_empty.argmax()))

    def clean_rows(self, imputer_factory: ImputerFactory) -> CleanedData:
        """Return the training data after the missing-value and outlier policies have been applied."""
        training_data, statistics = self.first_pass, self.first_pass.statistics
        has_excluded_rows = training_data.split.is_complete and not training_data.fitted_mask.all()
        if not (self.is_imputing or self._outlier_detector or has_excluded_rows):
            return CleanedData(training_data, statistics, training_data.fitted_mask)
        policy = RowPolicy(self.config.missing, self._outlier_detector, weighted=self.config.weighted)
        is_fitted, is_dropped, is_outlier = policy.classify_rows(statistics.sample, statistics.weights)
        rows, weights = statistics.sample[is_fitted], select_weights(statistics.weights, is_fitted)
        if training_data.split.is_complete:
            # The sample holds every row, so the result can equal a fit of the table without the excluded rows.
            statistics = replace(
                statistics,
                dropped_count=int(is_dropped.sum()),
                outlier_count=int(is_outlier.sum()),
                outlier_indices=np.flatnonzero(is_outlier)[:MAX_LISTED_OUTLIERS],
            )
            return CleanedData(TrainingData.from_matrix(rows, imputer_factory, weights), statistics, is_fitted)
        if self.is_imputing:
            imputer = imputer_factory(impute_rows_by_em(rows, imputer_factory, weights)[1])
            policy = replace(policy, compute_moments=imputer.compute_moments)
        training_data = TrainingData.from_rows(training_data.rows, training_data.split, policy)
        return CleanedData(training_data, training_data.statistics, training_data.fitted_mask)

    @cached_property
    def _outlier_detector(self) -> OutlierDetector | None:
        if self.config.outliers == "keep":
            return None
        statistics = self.first_pass.statistics
        is_fitted = RowPolicy(self.config.missing).classify_rows(statistics.sample, statistics.weights)[0]
        rows = statistics.sample[is_fitted]
        validate_row_count(len(rows))
        return fit_outlier_detector(impute_rows_by_em(rows, fit_full_covariance_imputer)[0])
