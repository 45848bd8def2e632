"""The rules `stuck_feature` and `feature_drift` on the observations of each series.

Both compare a feature with its own series' training rows, and their results do not depend on the batch boundaries.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import erf, sqrt
from statistics import NormalDist

import numpy as np

from pcaserve.model.time_series.detector import RowScores
from pcaserve.model.time_series.feature_limits import MAX_WINDOW_DEVIATION
from pcaserve.model.time_series.segments import Segments
from pcaserve.model.time_series.state import SeriesStates
from pcaserve.monitoring.rules import RuleConfig
from pcaserve.pca.core.arrays import Mask, Matrix, Vector
from pcaserve.timeseries.alert_rules import AlertState, SeriesRule, Transition

# A window mean drifts at this multiple of the largest one in training, which includes any cycle without a profile.
_DRIFT_MARGIN = 2
_DRIFT_RESOLVE_RATIO = 0.8


@dataclass
class FeatureRuleEvaluator:
    """The evaluator of both rules on one batch of scored rows. The states have one entry per segment."""

    features: tuple[str, ...]
    scores: RowScores
    segments: Segments
    states: SeriesStates
    alert_states: Sequence[AlertState]
    transitions: list[Transition] = field(default_factory=list)

    def evaluate_runs(self, rule: RuleConfig) -> Mask:
        """Apply `stuck_feature`, and return whether its alert is open after each row."""
        segments, is_open = self.segments, np.zeros(len(self.scores.score), bool)
        limits = np.maximum(rule.threshold * self.states.max_run_length, rule.min_rows)
        could_open = np.logical_or.reduceat(self.scores.run_lengths.max(axis=1) >= rule.min_rows, segments.starts)
        for index, state in enumerate(self.alert_states):
            if not rule.enabled:
                state.stuck_features = []
            elif could_open[index] or state.stuck_features:
                rows = segments.slices[index]
                lengths = self.scores.run_lengths[rows]
                # A stuck feature recovers only when its value changes, even if a new version has a higher limit.
                is_unchanged = np.logical_and.accumulate(lengths > 1)
                is_stuck = (lengths >= limits[index]) | (np.isin(self.features, state.stuck_features) & is_unchanged)
                for row in np.flatnonzero(np.diff(is_stuck, axis=0, prepend=~is_stuck[:1]).any(axis=1)).tolist():
                    if (names := self._get_names(is_stuck[row])) != state.stuck_features:
                        stuck_lengths = np.where(is_stuck[row], lengths[row], 0)
                        self._add_transition("stuck_feature", rows.start + row, stuck_lengths, limits[index])
                        state.stuck_features = names
                is_open[rows] = is_stuck.any(axis=1)
        return is_open

    def evaluate_windows(self, rule: RuleConfig, is_counted: Mask) -> None:
        """Apply `feature_drift` to consecutive windows of `rule.min_rows` rows for which `is_counted` is true."""
        if not rule.enabled:
            for state in self.alert_states:
                state.drifting_features = []
            return
        window_ends, means = self._advance_windows(rule.min_rows, is_counted)
        min_shift = 2 * NormalDist().inv_cdf((1 + min(rule.threshold, 0.999)) / 2)
        for row, shifts in zip(window_ends, np.abs(means), strict=True):
            index = self.segments.row_segments[row]
            state, max_means = self.alert_states[index], self.states.max_window_mean[index]
            limits = np.maximum(_DRIFT_MARGIN * max_means, min_shift)
            was_drifting = np.isin(self.features, state.drifting_features) if state.drifting_features else False
            is_drifting = shifts >= limits * np.where(was_drifting, _DRIFT_RESOLVE_RATIO, 1)
            if state.drifting_features or is_drifting.any():
                distances = _convert_shifts(shifts * is_drifting)
                self._add_transition("feature_drift", row, distances, _convert_shifts(limits))
                state.drifting_features = self._get_names(is_drifting)

    def _advance_windows(self, window_size: int, is_counted: Mask) -> tuple[list[int], Matrix]:
        """Add the counted rows to the open windows. Return the last row and the means of each completed window."""
        segments, states, rows = self.segments, self.states, self.scores.standardized_rows
        if (is_missing := np.isnan(rows)).any():
            rows = np.where(is_missing, self.scores.baseline, rows)
        rows = rows.clip(-MAX_WINDOW_DEVIATION, MAX_WINDOW_DEVIATION)
        rows[~is_counted] = 0
        is_overfull = states.window_rows >= window_size  # if `min_rows` has been lowered
        states.window_rows[is_overfull] = states.window_sum[is_overfull] = 0
        rows[segments.starts] += states.window_sum
        cumulative_counts = np.cumsum(is_counted)
        offsets = states.window_rows - cumulative_counts[segments.starts] + is_counted[segments.starts]
        counts = (cumulative_counts + offsets[segments.row_segments]) % window_size
        is_end = is_counted & (counts == 0)
        last_rows = np.union1d(np.flatnonzero(is_end), segments.last_rows)
        sums = np.add.reduceat(rows, np.concatenate([[0], last_rows[:-1] + 1]))
        states.window_rows[:] = counts[segments.last_rows]
        states.window_sum[:] = sums[np.searchsorted(last_rows, segments.last_rows)] * ~is_end[segments.last_rows, None]
        return np.flatnonzero(is_end).tolist(), sums[is_end[last_rows]] / window_size

    def _get_names(self, mask: Mask) -> list[str]:
        return [self.features[index] for index in np.flatnonzero(mask)]

    def _add_transition(self, rule: SeriesRule, row: int, values: Vector, limits: Vector) -> None:
        """Open or update the alert with the features whose `values` are positive, or resolve it if there are none."""
        value, limit = float(values.max()), float(np.fmin(limits, values)[values.argmax()])
        self.transitions.append(Transition(rule, row, value, None if value else "recovered", limit, values))


def _convert_shifts(shifts: Vector) -> Vector:
    """Return the Kolmogorov-Smirnov distance between two normal distributions that are `shifts` deviations apart."""
    return np.array([erf(shift / sqrt(8)) for shift in shifts.tolist()])
