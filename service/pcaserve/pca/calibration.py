"""Limits for any false-alarm rate, from held-out statistics."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pcaserve.pca.core import distributions
from pcaserve.pca.core.arrays import Matrix, Vector, compute_medians
from pcaserve.pca.methods.base import Projection

MIN_SCORE_COUNT = 3
_TAIL_FRACTION = 0.1
_QUANTILE_GRID = np.linspace(0, 1, 201)
# The tail fit ignores outliers. Rows that are more frequent than this are treated as normal.
_MAX_OUTLIER_FRACTION = 0.015


@dataclass(frozen=True)
class Calibration:
    """A Pareto tail (Hill's estimator) over the top tenth of the scores. Arrays have one entry per statistic."""

    score_count: int
    quantiles: Matrix
    anchor: Vector
    tail_index: Vector
    degrees_of_freedom: Vector  # for χ² limits, with `anchor` as their unit, when there are too few scores
    ceiling: Vector

    @classmethod
    def from_statistics(cls, held_out_statistics: Matrix, projection: Projection) -> Self:
        """Fit the calibration to `held_out_statistics`, of shape (n_scores, 3), or use χ² limits for too few."""
        spectrum, score_count = projection.component_spectrum, len(held_out_statistics)
        noise_floor = np.array([1e-6, 1e-12 * spectrum.total_variance, 1e-6])
        discarded_count = max(spectrum.feature_count - projection.n_components, 1)
        degrees_of_freedom = np.array([spectrum.feature_count, discarded_count, projection.n_components], dtype=float)
        if score_count < MIN_SCORE_COUNT:
            residual_variance = (spectrum.total_variance - projection.explained_variance.sum()) / discarded_count
            anchor = np.maximum([1, residual_variance, 1], noise_floor)
            quantiles, tail_index = np.empty((3, 0)), np.zeros(3)
        else:
            scores = np.sort(np.maximum(held_out_statistics, noise_floor).T.copy())
            anchor, tail_index = _fit_tail(scores)
            ranks = _QUANTILE_GRID * (score_count - 1)
            quantiles = np.array([np.interp(ranks, np.arange(score_count), row) for row in scores])
        return cls(score_count, quantiles, anchor, tail_index, degrees_of_freedom, projection.get_limit_ceilings())

    def compute_limits(self, alpha: float) -> Vector:
        """Return, for each statistic, the level that a fraction `alpha` of normal rows exceed."""
        if self.score_count < MIN_SCORE_COUNT:
            limits = self.anchor * distributions.compute_chi2_limit(self.degrees_of_freedom, alpha)
        elif alpha >= _TAIL_FRACTION:
            limits = self._interpolate_quantile(alpha)
        else:
            margin = _MAX_OUTLIER_FRACTION if self.score_count >= len(_QUANTILE_GRID) else _TAIL_FRACTION
            quantile_limits = self._interpolate_quantile(min(alpha + margin, _TAIL_FRACTION))
            limits = np.maximum(self.compute_tail_limits(alpha), quantile_limits)
        return np.minimum(limits, self.ceiling)

    def compute_tail_limits(self, alpha: float) -> Vector:
        """Return the limits from the fitted tail alone, which is robust to outliers."""
        return _extrapolate_tail(self.anchor, self.tail_index, self.score_count, alpha)

    def _interpolate_quantile(self, alpha: float) -> Vector:
        # The margin keeps rounding error from flagging rows that tie with the quantile.
        return np.array([np.interp(1 - alpha, _QUANTILE_GRID, row) * (1 + 1e-9) for row in self.quantiles])


def compute_tail_limit(scores: Vector, alpha: float) -> float:
    """Return the level that a fraction `alpha` of at least 3 positive `scores` exceed, from their Pareto tail."""
    anchor, tail_index = _fit_tail(np.sort(np.maximum(scores, 1e-100))[None])
    return float(_extrapolate_tail(anchor, tail_index, len(scores), alpha)[0])


def resample_statistics(statistics: Matrix, weights: Vector, max_count: int) -> Matrix:
    """Return rows of `statistics` in proportion to `weights`, by systematic resampling to at most `max_count`."""
    if not len(weights) or weights.min() == weights.max():
        return statistics
    sample_size = max(round(min(weights.sum() / weights.min(), max_count)), len(weights))
    cumulative_weights = weights.cumsum()
    weight_offsets = (np.arange(sample_size) + 0.5) * cumulative_weights[-1] / sample_size
    return statistics[np.searchsorted(cumulative_weights, weight_offsets)]


def _fit_tail(scores: Matrix) -> tuple[Vector, Vector]:
    """Return the threshold and Hill's estimate of the tail index for each sorted row of `scores`."""
    tail_count = _count_tail_scores(scores.shape[1])
    anchor = scores[:, -tail_count - 1]
    log_excesses = np.log(scores[:, -tail_count:] / anchor[:, None])
    # Without the cap, a few training outliers would raise the limit above most real faults.
    capped_excesses = np.minimum(log_excesses, 5 * compute_medians(log_excesses)[:, None])
    return anchor, np.maximum(capped_excesses.mean(axis=1), 0.01)


def _extrapolate_tail(anchor: Vector, tail_index: Vector, score_count: int, alpha: float) -> Vector:
    log_ratio = np.log((_count_tail_scores(score_count) + 1) / ((score_count + 1) * alpha))
    limits: Vector = anchor * np.exp(np.minimum(tail_index * log_ratio, 200))
    return limits


def _count_tail_scores(score_count: int) -> int:
    return min(max(3, int(score_count * _TAIL_FRACTION)), score_count - 1)
