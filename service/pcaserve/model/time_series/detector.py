"""The fitted parameters of a time-series model, and the scoring of rows against the earlier rows of their series."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pcaserve.model.time_series import filters
from pcaserve.model.time_series.alert_thresholds import ParetoTail
from pcaserve.model.time_series.feature_limits import advance_run_lengths
from pcaserve.model.time_series.filters import MahalanobisMetric
from pcaserve.model.time_series.seasonality import Seasonality
from pcaserve.model.time_series.segments import Segments
from pcaserve.model.time_series.state import SeriesStates, get_state_size
from pcaserve.pca.core.arrays import Indices, Mask, Matrix, Vector, compute_squared_norms

# A new or reset series estimates its reference level from this many values of each feature.
LEARNING_ROWS = 500
# A new series is not anomalous in its first rows, while its scale is unknown.
WARMUP_ROWS = 20
# The weight of the fleet's scale in a series' own, in changes between rows.
PRIOR_CHANGE_COUNT = 5
# While learning, a change counts as at most this multiple of the mean change.
_MAX_LEARNED_CHANGE = 10
_MAX_WARMUP_DEVIATIONS = 3
# Keeps every square and every sum finite.
_MAX_DEVIATIONS = 1e12


@dataclass(frozen=True)
class DetectorLimits:
    """The limits by which the detector's statistics are divided."""

    innovation_median: float
    innovation: float
    volatility: float
    level: float
    score: float
    # A row beyond this distance from the reference level does not contribute to learning that level.
    residual: float
    # The distance from the reference level, in the level metric, that bounds the training baselines.
    baseline: float
    # The power of the level's ratio to its limit, from 0.5 for a heavy tail to 1 for a Gaussian one.
    level_exponent: float


@dataclass(frozen=True)
class RowScores:
    """The result of scoring rows. Matrices have one column per feature."""

    score: Vector
    # In the features' own units. The reference level includes the seasonal profile.
    reference: Matrix
    scale: Matrix
    # The length of the run of equal values that ends at the row.
    run_lengths: Matrix
    # In standardized units.
    standardized_rows: Matrix
    innovation: Matrix
    level: Matrix
    baseline: Matrix
    # In the level metric, in which a difference with a Euclidean norm of `level_limit` has a score of 1.
    whitened_level: Matrix
    whitened_baseline: Matrix
    level_limit: Vector
    # Whether the innovation, rather than the level, explains the score.
    is_abrupt: Mask
    # Whether both the baseline and the level are farther from the reference level than any training baseline.
    is_outside_training_range: Mask

    def compute_expected_values(self, rows: Indices | slice) -> Matrix:
        """Return the reference level plus the baseline, in the features' own units."""
        return self.reference[rows] + self.scale[rows] * self.baseline[rows]


@dataclass(frozen=True)
class Detector:
    """A detector that scores a row by the largest of three Mahalanobis distances, each relative to its limit.

    The innovation is the error of a one-step prediction, and finds abrupt changes. The volatility is its moving
    average, and finds lasting noise. The level is a fast moving average of the rows, and finds shifts and drifts.
    """

    interval_seconds: float
    series_names: list[str]  # "" for a model without series_column
    initial_states: Matrix  # for each training series, at the end of its training rows
    seasonality: Seasonality
    fleet_scale: Vector
    mean_change: Vector  # the mean absolute non-zero change between rows, in standardized units
    ar_coefficients: Matrix  # (lag, feature)
    max_error_growth: Vector
    residual_metric: MahalanobisMetric
    innovation_metric: MahalanobisMetric
    level_metric: MahalanobisMetric
    limits: DetectorLimits
    alert_tail: ParetoTail  # of clustered scores, with rates per week

    @cached_property
    def _series_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.series_names)}

    @cached_property
    def _new_series_state(self) -> Vector:
        states = SeriesStates.create_initial_states(1, self.fleet_scale)
        training_states = SeriesStates(self.initial_states)
        states.warmup_rows[:] = WARMUP_ROWS
        states.max_run_length[:] = training_states.max_run_length.max(axis=0)
        states.max_window_mean[:] = training_states.max_window_mean.max(axis=0)
        return states.matrix.ravel()

    def validate_arrays(self, feature_count: int) -> None:
        """Raise ValueError if the arrays, which may come from an untrusted archive, are inconsistent."""
        if self.initial_states.shape[1] != get_state_size(feature_count):
            raise ValueError(f"initial_states has the wrong column count for {feature_count} features")
        if len(self.ar_coefficients) != 2:
            raise ValueError(f"ar_coefficients has {len(self.ar_coefficients)} lags instead of 2")
        if None in self._series_indices or len(self._series_indices) != len(self.series_names):
            raise ValueError("series_names are not unique strings")
        if self.seasonality.profile_indices.max() >= len(self.seasonality.profiles):
            raise ValueError("seasonality.profile_indices exceeds the profile count")
        states = SeriesStates(self.initial_states)
        counts = np.column_stack([states.warmup_rows, states.window_rows, states.mean_count, states.change_count])
        averages = np.hstack([states.mean, states.log_volatility, states.compressed_baseline, states.level])
        if not ((states.scale > 0).all() and (states.score_scale > 0).all() and (counts >= 0).all()):
            raise ValueError("initial_states has a scale that is not positive, or a negative count")
        if not all(np.isfinite(array).all() for array in (averages, states.window_sum, states.last_timestamp)):
            raise ValueError("initial_states has an average or a timestamp that is not finite")

    def compute_alert_threshold(self, false_alerts_per_week: float) -> float:
        """Return the score that a normal series exceeds `false_alerts_per_week` times a week, and at least 1."""
        return max(self.alert_tail.compute_level(false_alerts_per_week), 1.0)

    def create_states(self, names: Sequence[str]) -> SeriesStates:
        """Return each named series' state at the end of the training rows, or the state of a new series."""
        indices = self._find_series_indices(names)
        matrix = self.initial_states[indices]
        matrix[indices < 0] = self._new_series_state
        return SeriesStates(matrix)

    def get_profile_indices(self, names: Sequence[str]) -> Indices:
        indices = self._find_series_indices(names)
        return np.where(indices >= 0, self.seasonality.profile_indices[indices], 0)

    def reset_states(self, states: SeriesStates, profile_indices: Indices) -> None:
        """Set the reference level of each series in `states` to its last row. Later rows refine the estimate."""
        offsets = self.seasonality.get_offsets(profile_indices, np.nan_to_num(states.last_timestamp))
        has_value = ~np.isnan(states.last_value)
        states.clear_level()
        states.mean[:] = np.where(has_value, states.last_value - states.scale * offsets, 0)
        states.mean_count[:] = has_value
        states.first_lag[has_value] = 0

    @np.errstate(over="ignore")
    def score_rows(
        self, values: Matrix, timestamps: Vector, segments: Segments, states: SeriesStates, profile_indices: Indices
    ) -> RowScores:
        """Score rows sorted by series and time, and advance `states`, which has one row per segment.

        `values` may have NaN, but no all-NaN row. The result depends only on each row and those before it.
        """
        limits, row_segments = self.limits, segments.row_segments
        is_warmup = segments.ranks < states.warmup_rows[row_segments]
        states.warmup_rows[:] = np.maximum(states.warmup_rows - segments.lengths, 0)
        offsets = self.seasonality.get_offsets(profile_indices[row_segments], timestamps)
        last_value = states.last_value.copy()
        rows, reference, scale = self._standardize_rows(values, offsets, is_warmup, segments, states)
        states.last_value[:] = last_value  # advanced above for the learning rows only, and below for all rows
        run_lengths = advance_run_lengths(values, segments, states)

        baseline = filters.advance_baseline(rows, segments, states)
        level = filters.advance_level(rows, baseline, self.residual_metric, segments, states)
        lags = filters.advance_lags(rows, segments, states)
        horizons = filters.advance_timestamps(timestamps, self.interval_seconds, segments, states)
        innovations = filters.compute_innovations(
            rows, lags, baseline, horizons, self.ar_coefficients, self.max_error_growth
        )

        # A row is normal if it agrees with the baseline or with the reference level. Without the latter, the end
        # of a fault that has moved the baseline would be scored as another fault.
        innovation_distance = np.minimum(*map(self.innovation_metric.compute_distances, innovations))
        volatility = filters.advance_volatility(innovation_distance / limits.innovation_median, segments, states)
        whitened_level, whitened_baseline = map(self.level_metric.whiten_rows, (level, baseline))
        reference_distance = compute_squared_norms(whitened_level)
        level_distance = np.minimum(reference_distance, compute_squared_norms(whitened_level - whitened_baseline))
        shift_distance = np.minimum(reference_distance, compute_squared_norms(whitened_baseline))
        innovation_ratio = innovation_distance / limits.innovation
        level_ratio = (level_distance / limits.level) ** limits.level_exponent

        score_limit = limits.score * states.score_scale[row_segments]
        score = filters.combine_ratios(innovation_ratio, volatility / limits.volatility, level_ratio) / score_limit
        score[is_warmup] = np.minimum(score[is_warmup], 1)
        return RowScores(
            score=score,
            reference=reference,
            scale=scale,
            run_lengths=run_lengths,
            standardized_rows=rows,
            innovation=innovations[0],
            level=level,
            baseline=baseline,
            whitened_level=whitened_level,
            whitened_baseline=whitened_baseline,
            level_limit=np.sqrt(limits.level * score_limit ** (1 / limits.level_exponent)),
            is_abrupt=innovation_ratio > level_ratio,
            is_outside_training_range=shift_distance > limits.baseline,
        )

    def compute_contributions(self, scores: RowScores, rows: Indices) -> Matrix:
        """Return each feature's contribution to the scores of `rows`."""
        contributions, is_abrupt = np.empty((len(rows), scores.level.shape[1])), scores.is_abrupt[rows]
        abrupt_rows, gradual_rows = rows[is_abrupt], rows[~is_abrupt]
        contributions[is_abrupt] = self.innovation_metric.compute_contributions(scores.innovation[abrupt_rows])
        deviations = scores.level[gradual_rows] - scores.baseline[gradual_rows]
        contributions[~is_abrupt] = self.level_metric.compute_contributions(deviations)
        return contributions

    def is_at_reference_level(self, scores: RowScores, row_index: int) -> bool:
        """Return whether the row at `row_index` is within twice the residual limit of the reference level."""
        distance = self.residual_metric.compute_distances(scores.standardized_rows[row_index : row_index + 1])[0]
        return bool(distance < 2 * self.limits.residual)

    def _find_series_indices(self, names: Sequence[str]) -> Indices:
        return np.array([self._series_indices.get(name, -1) for name in names], np.intp)

    def _standardize_rows(
        self, values: Matrix, offsets: Matrix, is_warmup: Mask, segments: Segments, states: SeriesStates
    ) -> tuple[Matrix, Matrix, Matrix]:
        """Return the standardized rows, and the seasonal reference level and the scale of each."""
        learning_rows = self._find_learning_rows(values, segments, states)
        estimates = self._update_estimates(values, offsets, is_warmup, learning_rows, segments, states)
        mean, scale = segments.repeat_rows(states.mean), segments.repeat_rows(states.scale)
        mean[learning_rows], scale[learning_rows] = estimates[:2]
        reference = mean + scale * offsets if self.seasonality.period_seconds else mean
        rows = values - reference
        rows /= scale
        rows.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS, out=rows)
        rows[learning_rows] *= estimates[2]
        rows[is_warmup] = np.clip(rows[is_warmup], -_MAX_WARMUP_DEVIATIONS, _MAX_WARMUP_DEVIATIONS)
        return rows, reference, scale

    def _find_learning_rows(self, values: Matrix, segments: Segments, states: SeriesStates) -> Indices:
        """Return the rows that hold one of the first LEARNING_ROWS values of a feature of their series."""
        if (states.mean_count >= LEARNING_ROWS).all():
            return np.empty(0, np.intp)
        is_observed = ~np.isnan(values)
        earlier_counts = np.cumsum(is_observed, axis=0) - is_observed
        remaining_counts = LEARNING_ROWS - states.mean_count + earlier_counts[segments.starts]
        return np.flatnonzero((is_observed & (earlier_counts < remaining_counts[segments.row_segments])).any(axis=1))

    def _update_estimates(
        self,
        values: Matrix,
        offsets: Matrix,
        is_warmup: Mask,
        learning_rows: Indices,
        segments: Segments,
        states: SeriesStates,
    ) -> Matrix:
        """Update `mean` and `scale` in `states` row by row.

        Return, for each learning row, the mean and scale before it, and the factor that corrects its deviation
        for the error of that mean.
        """
        estimates = np.empty((3, len(learning_rows), values.shape[1]))
        row_segments = segments.row_segments[learning_rows]
        runs = Segments.from_sorted_codes(row_segments)
        for run_indices, block in runs.blocks:
            series_indices = row_segments[runs.starts[run_indices]]
            block_states = SeriesStates(states.matrix[series_indices])
            for step in block:
                rows = learning_rows[step]
                estimates[:, step] = self._advance_estimates(values[rows], offsets[rows], is_warmup[rows], block_states)
            states.matrix[series_indices] = block_states.matrix
        return estimates

    def _advance_estimates(self, values: Matrix, offsets: Matrix, is_warmup: Mask, states: SeriesStates) -> Matrix:
        """Advance each series in `states` by one row, and return its previous mean, scale and correction factor."""
        mean_count, scale = states.mean_count, states.scale
        is_learning = ~np.isnan(values) & (mean_count < LEARNING_ROWS)
        adjusted_values = values - scale * offsets
        np.copyto(states.mean, adjusted_values, where=is_learning & (mean_count == 0))
        correction = np.where(mean_count < LEARNING_ROWS, np.sqrt(mean_count / (mean_count + 1)), 1)
        prior_estimates = np.array([states.mean, scale, correction])

        # An anomalous row is excluded from the mean, so that a fault shifts the baseline and opens an alert.
        deviation = np.clip(np.nan_to_num((adjusted_values - states.mean) / scale), -_MAX_DEVIATIONS, _MAX_DEVIATIONS)
        distance = compute_squared_norms(self.residual_metric.whiten_rows(deviation * correction))
        mean_count += is_learning
        is_accepted = is_learning & (is_warmup | (distance < self.limits.residual))[:, None]
        states.mean += np.where(is_accepted, deviation * scale / np.maximum(mean_count, 1), 0)

        # Changes between rows give the scale of an autocorrelated feature much sooner than its deviations do.
        estimate = np.abs(values - states.last_value) / self.mean_change
        has_changed = is_learning & (estimate > 0) & (states.change_count < LEARNING_ROWS)
        estimate = np.minimum(estimate, np.where(is_warmup[:, None], _MAX_DEVIATIONS, _MAX_LEARNED_CHANGE) * scale)
        states.change_count += has_changed
        scale += np.where(has_changed, (estimate - scale) / (states.change_count + PRIOR_CHANGE_COUNT), 0)
        np.copyto(states.last_value, values, where=is_learning)
        return prior_estimates
