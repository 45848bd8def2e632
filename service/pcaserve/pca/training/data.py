"""The input of an estimator: the moments, sample and folds of the fitted rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pcaserve.cancellation import raise_if_cancelled
from pcaserve.errors import Invalid, Remedy
from pcaserve.pca.core.arrays import FloatArray, Indices, Mask, Matrix, Vector
from pcaserve.pca.core.decomposition import decompose_moments, has_variance
from pcaserve.pca.core.moments import Moments, merge_moments
from pcaserve.pca.core.scaling import Scaling
from pcaserve.pca.core.spectrum import Spectrum
from pcaserve.pca.methods.base import Projection
from pcaserve.pca.training.folds import NEVER_HELD_OUT, FoldSplit
from pcaserve.pca.training.imputation import ImputerFactory, impute_rows_by_em
from pcaserve.pca.training.row_order import hash_rows, sum_duplicate_weights
from pcaserve.pca.training.row_source import InMemoryRows, RowSource
from pcaserve.pca.training.statistics import (
    DatasetStatistics,
    MomentsFunction,
    RowPolicy,
    compute_dataset_statistics,
    compute_fold_moments,
    select_weights,
)

# With more rows per feature, one row's influence on the imputation of the others is negligible.
_MAX_REIMPUTED_ROWS_PER_FEATURE = 50


@dataclass(frozen=True)
class TrainingData:
    """The rows of a fit and their first-pass statistics. Folds are computed on demand, since few fits need them."""

    rows: RowSource
    split: FoldSplit
    policy: RowPolicy
    statistics: DatasetStatistics
    fitted_mask: Mask  # which rows of `statistics.sample` are fitted
    imputer_factory: ImputerFactory | None = None  # set if missing values are imputed again for each fold
    previous_moments: Moments | None = None  # of the rows of the parent version

    @classmethod
    def from_rows(cls, rows: RowSource, split: FoldSplit, policy: RowPolicy) -> Self:
        """Read `rows` once under `split` and `policy`."""
        statistics = compute_dataset_statistics(rows, split, policy)
        fitted_mask = np.ones(len(statistics.sample), bool)
        if statistics.dropped_count or statistics.outlier_count or policy.weighted:
            fitted_mask = policy.classify_rows(statistics.sample, statistics.weights)[0]
        return cls(rows, split, policy, statistics, fitted_mask)

    @classmethod
    def from_matrix(cls, rows: Matrix, imputer_factory: ImputerFactory, weights: Vector | None = None) -> Self:
        """Build the data from `rows`, all of which are fitted. Missing values are imputed."""
        validate_row_count(len(rows))
        source, split = InMemoryRows.from_matrix(rows, weights), FoldSplit.from_shape(*rows.shape)
        policy = RowPolicy("error", weighted=weights is not None)
        if not np.isnan(rows).any():
            return cls.from_rows(source, split, policy)
        imputer = imputer_factory(impute_rows_by_em(rows, imputer_factory, weights)[1])
        policy = replace(policy, missing="impute", compute_moments=imputer.compute_moments)
        training_data = cls.from_rows(source, split, policy)
        has_few_rows = len(rows) < _MAX_REIMPUTED_ROWS_PER_FEATURE * rows.shape[1]
        return replace(training_data, imputer_factory=imputer_factory) if has_few_rows else training_data

    def map_to_feature_space(self, compute_moments: MomentsFunction, dimension: int) -> Self:
        """Return the same rows with moments computed in a space of `dimension` dimensions."""
        split = replace(FoldSplit.from_shape(self.rows.row_count, dimension), sample_indices=self.split.sample_indices)
        return self.from_rows(self.rows, split, replace(self.policy, compute_moments=compute_moments))

    @cached_property
    def moments(self) -> Moments:
        parts = self._prepend_previous_moments(list(self.statistics.folds.values()))
        validate_row_count(len(parts))
        return merge_moments(*parts)

    @cached_property
    def sample(self) -> Matrix:
        """The fitted sampled rows in row order, possibly with missing values."""
        return self.statistics.sample if self.fitted_mask.all() else self.statistics.sample[self.fitted_mask]

    @cached_property
    def row_indices(self) -> Indices:
        """The index in the table of each row of `sample`."""
        return self.statistics.row_indices[self.fitted_mask]

    @cached_property
    def weights(self) -> Vector | None:
        """The weight of each row of `sample`."""
        return select_weights(self.statistics.weights, self.fitted_mask)

    @cached_property
    def has_missing_values(self) -> bool:
        return self.policy.missing == "impute" and bool(np.isnan(self.sample).any())

    @cached_property
    def distinct_weights(self) -> Vector:
        """For each row of `sample`, the total weight of its copies if it is the first of them, and otherwise 0."""
        return sum_duplicate_weights(hash_rows(self.sample), self.weights)

    @cached_property
    def distinct_indices(self) -> Indices:
        return np.flatnonzero(self.distinct_weights)

    @property
    def distinct_count(self) -> int:
        """An estimate of the number of distinct fitted rows."""
        return self.moments.row_count * len(self.distinct_indices) // max(len(self.sample), 1)

    def iter_folds(self, scaling: Scaling, is_approximate: bool = False) -> Iterator[tuple[Spectrum, Indices]]:
        """Yield, per fold, the spectrum of all other rows and the indices of its distinct rows in `sample`.

        If the split must be adapted to the sample, a table that exceeds the sample is read again.
        """
        split = self.split.adapt_split_to_sample(self.sample, self.row_indices, len(self.moments.shift))
        sample_folds = split.assign_folds(self.sample, self.row_indices)
        if self.imputer_factory or (split is self.split and not split.is_complete):
            fold_moments = self.statistics.folds
        elif split.is_complete:
            fold_moments = compute_fold_moments(self.sample, self.weights, sample_folds, self.policy.compute_moments)
        else:
            fold_moments = compute_dataset_statistics(self.rows, split, self.policy).folds
        for fold in np.unique(sample_folds[sample_folds != NEVER_HELD_OUT]).tolist():
            raise_if_cancelled()
            is_held_out = sample_folds == fold
            if self.imputer_factory and not is_held_out.all():
                weights = select_weights(self.weights, ~is_held_out)
                parts = [impute_rows_by_em(self.sample[~is_held_out], self.imputer_factory, weights)[1]]
            else:
                parts = self._prepend_previous_moments([fold_moments[key] for key in fold_moments if key != fold])
            if parts and has_variance(moments := merge_moments(*parts)):
                spectrum = decompose_moments(moments, scaling, is_approximate or scaling.scale)
                yield spectrum, np.flatnonzero(is_held_out & (self.distinct_weights > 0))

    def _prepend_previous_moments(self, parts: list[Moments]) -> list[Moments]:
        return [self.previous_moments, *parts] if self.previous_moments else parts


def validate_row_count(row_count: int) -> None:
    if not row_count:
        raise Invalid(
            "no_rows",
            "Every row has missing values or a weight of 0, so no row is left to fit.",
            hint="Exclude the incomplete columns.",
            remedies=[Remedy("missing", "impute")],
        )


def compute_statistics_with_missing(projection: Projection, rows: FloatArray) -> Matrix:
    """Return the statistics of `rows`, which may have missing values. Overflows become 1e200."""
    missing_mask = np.isnan(rows)
    with np.errstate(over="ignore", invalid="ignore"):
        statistics = projection.compute_statistics(rows)
        if (is_incomplete := missing_mask.any(axis=1)).any():
            imputed_rows = projection.impute_missing_values(rows[is_incomplete])
            statistics[is_incomplete] = projection.compute_imputed_statistics(imputed_rows, missing_mask[is_incomplete])
    return np.nan_to_num(statistics, copy=False, nan=1e200, posinf=1e200)
