"""The rules `series_anomaly` and `baseline_shift`, as a state machine over the scored rows of one series."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Literal, Self, get_args

import msgspec
import numpy as np

from pcaserve.model.time_series.detector import Detector, RowScores
from pcaserve.model.time_series.rows import SeriesRows
from pcaserve.monitoring.rules import Rules, load_rules
from pcaserve.pca.core.arrays import Mask, Vector

type SeriesRule = Literal["series_anomaly", "baseline_shift", "stuck_feature", "feature_drift"]
type Resolution = Literal["recovered", "baseline_shifted", "refitted"]

# `series_anomaly` resolves after this many consecutive rows below half its threshold, or below 1.
_RECOVERY_ROWS = 10
# The count if the level is still shifted. With fewer rows, a fault that is only partly absorbed would reopen the alert.
_ABSORBED_ROWS = 50
# `baseline_shift` opens after this many consecutive rows outside the training range, and resolves after
# `_RETURNED_ROWS` consecutive rows near the earlier level.
_OUTSIDE_ROWS = 250
_RETURNED_ROWS = 30
# An alert is explained by the last row whose score exceeded the earlier peaks, which decay by this factor per row.
_PEAK_DECAY = 0.9


class AlertState(msgspec.Struct, omit_defaults=True):
    """The stored state of the rules for one series.

    An anchor is the whitened level before the alert. It is None for an alert from another version, whose metric
    differs.
    """

    is_anomalous: bool = False
    low_score_rows: int = 0
    recent_peak: float = 0.0
    anomaly_anchor: list[float] | None = None
    is_shifted: bool = False
    outside_rows: int = 0
    returned_rows: int = 0
    shift_anchor: list[float] | None = None
    shift_size: float = 0.0
    stuck_features: list[str] = []
    drifting_features: list[str] = []

    def list_open_rules(self) -> list[SeriesRule]:
        flags = self.is_anomalous, self.is_shifted, self.stuck_features, self.drifting_features
        return list(compress(get_args(SeriesRule.__value__), flags))

    def add_open_alerts(self, other: AlertState) -> None:
        """Keep the alerts of `other` open until new rows resolve them."""
        self.is_anomalous |= other.is_anomalous
        self.is_shifted |= other.is_shifted
        self.stuck_features = self.stuck_features or other.stuck_features
        self.drifting_features = self.drifting_features or other.drifting_features


@dataclass(frozen=True)
class RuleSettings:
    false_alerts_per_week: float
    threshold: float
    detects_anomalies: bool
    detects_shifts: bool
    rules: Rules = field(default_factory=lambda: load_rules(None))

    @classmethod
    def from_rules(cls, rules: Rules, detector: Detector, false_alerts_per_week: float | None = None) -> Self:
        """Return the settings of a model's rules. `false_alerts_per_week` enables and overrides `series_anomaly`."""
        rule = rules.get_rule("series_anomaly")
        rate = false_alerts_per_week or rule.false_alerts_per_week
        is_enabled = rule.enabled or false_alerts_per_week is not None
        detects_shifts = rules.get_rule("baseline_shift").enabled
        return cls(rate, detector.compute_alert_threshold(rate), is_enabled, detects_shifts, rules)


@dataclass(frozen=True)
class Transition:
    """The opening or update of an alert at `row`, or its resolution if `resolution` is set."""

    rule: SeriesRule
    row: int
    value: float = 0.0
    resolution: Resolution | None = None
    threshold: float = 1.0
    feature_values: Vector | None = None  # for a feature rule: its statistic, or 0 for a feature that is normal


@dataclass
class RuleEvaluator:
    """The evaluator of the rules on one batch of scored rows."""

    detector: Detector
    settings: RuleSettings
    scores: RowScores
    transitions: list[Transition] = field(default_factory=list)

    def evaluate_series_group(self, states: Sequence[AlertState], rows: SeriesRows) -> Mask:
        """Advance `states`, which the codes of `rows` index. Return whether each alert is open, with shape (2, n)."""
        flags, segments, idle_state = np.zeros((2, len(rows.codes)), bool), rows.segments, AlertState()
        could_open = (self.scores.score > self.settings.threshold) | self.scores.is_outside_training_range
        needs_evaluation = np.logical_or.reduceat(could_open, segments.starts).tolist()
        codes = rows.codes[segments.starts].tolist()
        for code, segment, is_needed in zip(codes, segments.slices, needs_evaluation, strict=True):
            if is_needed or states[code] != idle_state:
                flags[:, segment] = self._evaluate_series(states[code], segment)
        return flags

    def _evaluate_series(self, state: AlertState, rows: slice) -> tuple[list[bool], list[bool]]:
        """Advance `state` over `rows`. Return, for each row, whether each of the two alerts is open after it."""
        detects_anomalies, detects_shifts = self.settings.detects_anomalies, self.settings.detects_shifts
        threshold = self.settings.threshold if detects_anomalies else np.inf
        recovery_limit = max(1, threshold / 2)
        state.is_anomalous &= detects_anomalies
        state.is_shifted &= detects_shifts
        has_returned = self._find_recovered_rows(state, rows) if state.is_shifted else []
        is_outside = self.scores.is_outside_training_range[rows].tolist()
        is_anomalous, is_shifted, update_rows = [], [], []
        for index, score in enumerate(self.scores.score[rows].tolist()):
            row, shift_anchor = rows.start + index, None
            if score > threshold and not state.is_anomalous and not self._is_end_of_shift(state, row):
                state.is_anomalous, state.low_score_rows, state.recent_peak = True, 0, score
                state.anomaly_anchor = self.scores.whitened_baseline[row].tolist()
                self.transitions.append(Transition("series_anomaly", row, score, threshold=threshold))
            elif state.is_anomalous:
                state.recent_peak *= _PEAK_DECAY
                if score > threshold and score > state.recent_peak:
                    state.recent_peak = score
                    update_rows.append(row)
                state.low_score_rows = state.low_score_rows + 1 if score < recovery_limit else 0
                if reason := self._find_resolution(state, row, not state.is_shifted or has_returned[index]):
                    self._add_updates(update_rows)
                    self.transitions.append(Transition("series_anomaly", row, resolution=reason))
                    shift_anchor = state.anomaly_anchor if reason == "baseline_shifted" else None
                    state.is_anomalous, state.anomaly_anchor = False, None
                    state.low_score_rows, state.recent_peak = 0, 0.0

            if state.is_shifted:
                state.returned_rows = state.returned_rows + 1 if has_returned[index] else 0
                if state.returned_rows >= _RETURNED_ROWS and shift_anchor is None:
                    resolution: Resolution = "recovered" if state.shift_anchor else "refitted"
                    self.transitions.append(Transition("baseline_shift", row, resolution=resolution))
                    state.is_shifted, state.returned_rows, state.shift_anchor, state.shift_size = False, 0, None, 0.0
            elif detects_shifts:
                state.outside_rows = state.outside_rows + 1 if is_outside[index] else 0
                if shift_anchor is not None or state.outside_rows >= _OUTSIDE_ROWS:
                    self._open_shift(state, row, shift_anchor)
                    has_returned = self._find_recovered_rows(state, rows)
            is_anomalous.append(state.is_anomalous)
            is_shifted.append(state.is_shifted)
        self._add_updates(update_rows)
        return is_anomalous, is_shifted

    def _is_end_of_shift(self, state: AlertState, row: int) -> bool:
        """Return whether `row` returns from a shifted level to the reference level, which is not a new fault."""
        return state.is_shifted and self.detector.is_at_reference_level(self.scores, row)

    def _add_updates(self, rows: list[int]) -> None:
        """Add transitions for the highest-scoring and the last of `rows`, and clear the list."""
        if rows:
            for row in sorted({max(rows, key=self.scores.score.__getitem__), rows[-1]}):
                score = float(self.scores.score[row])
                self.transitions.append(Transition("series_anomaly", row, score, threshold=self.settings.threshold))
            rows.clear()

    def _find_resolution(self, state: AlertState, row: int, has_returned: bool) -> Resolution | None:
        """Return why `series_anomaly` resolves at `row`, or None if it stays open.

        Low scores do not count as a recovery while the level is anomalous relative to the level before the alert.
        """
        if state.low_score_rows < _RECOVERY_ROWS:
            return None
        if state.anomaly_anchor is None:
            return "refitted"
        level, limit = self.scores.whitened_level[row], self.scores.level_limit[row]
        if has_returned and min(np.linalg.norm(level - state.anomaly_anchor), np.linalg.norm(level)) <= limit:
            return "recovered"
        return "baseline_shifted" if state.low_score_rows >= _ABSORBED_ROWS else None

    def _open_shift(self, state: AlertState, row_index: int, anchor: list[float] | None) -> None:
        level, limit = self.scores.whitened_level[row_index], self.scores.level_limit[row_index]
        state.is_shifted, state.outside_rows, state.shift_anchor = True, 0, anchor or [0.0] * len(level)
        state.shift_size = max(float(np.linalg.norm(level - state.shift_anchor) / limit), 1.0)
        self.transitions.append(Transition("baseline_shift", row_index, state.shift_size))

    def _find_recovered_rows(self, state: AlertState, rows: slice) -> list[bool]:
        """Return whether each row is at the reference level, or more than halfway back to the anchor."""
        if state.shift_anchor is None:
            return list(~self.scores.is_outside_training_range[rows])
        levels, limits = self.scores.whitened_level[rows], self.scores.level_limit[rows]
        is_near_anchor = np.linalg.norm(levels - state.shift_anchor, axis=1) < max(state.shift_size / 2, 1) * limits
        return list(is_near_anchor | (np.linalg.norm(levels, axis=1) < limits))
