"""Scores rows and evaluates the series rules. Observations, catch-up and backtests all call `score_series`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, Self

import numpy as np

from pcaserve.cancellation import raise_if_cancelled
from pcaserve.memory_budget import reserve_memory
from pcaserve.model import Model
from pcaserve.model.time_series.detector import LEARNING_ROWS, Detector, RowScores
from pcaserve.model.time_series.rows import SeriesReader, SeriesRows
from pcaserve.model.time_series.segments import Segments
from pcaserve.model.time_series.state import SeriesStates
from pcaserve.pca.core.arrays import Indices, Matrix
from pcaserve.pca.methods.contributions import find_top_indices
from pcaserve.timeseries.alert_rules import AlertState, Resolution, RuleEvaluator, RuleSettings, SeriesRule, Transition
from pcaserve.timeseries.feature_rules import FeatureRuleEvaluator
from pcaserve.timeseries.records import MAX_TOP_FEATURES, Records, create_records, list_contributions

# Rows are scored in batches of this many cells, whose temporaries stay in the processor's cache.
_BATCH_CELLS = 2**16
# The minimum rows per learning series in a batch, over which the cost of loading its state is spread.
_MIN_STEPS = 24


@dataclass(frozen=True)
class SeriesModel:
    model: Model
    detector: Detector

    @property
    def features(self) -> tuple[str, ...]:
        return self.model.features

    @property
    def size_bytes(self) -> int:
        """An estimate of the bytes in memory."""
        detector = self.detector
        matrix_bytes = 12 * detector.level_metric.whitening.nbytes
        return detector.initial_states.nbytes + detector.seasonality.profiles.nbytes + matrix_bytes + 2**14

    @cached_property
    def reader(self) -> SeriesReader:
        summary = self.model.metadata.time_series
        assert summary is not None
        return SeriesReader(self.features, self.model.select_features, summary.time_column, summary.series_column)


@dataclass(frozen=True)
class SeriesGroup:
    """The mutable state of a list of series."""

    names: list[str]
    states: SeriesStates
    alert_states: list[AlertState]

    @classmethod
    def from_training(cls, detector: Detector, names: list[str]) -> Self:
        """Return the state of each series at the end of its training rows, with no open alerts."""
        reserve_memory(2 * len(names) * detector.initial_states[0].nbytes)
        return cls(names, detector.create_states(names), [AlertState() for _ in names])


@dataclass(frozen=True)
class AlertEvent:
    """The opening or update of an alert, or its resolution if `resolution` is set."""

    rule: SeriesRule
    series_index: int
    row: int
    timestamp: int
    value: float
    threshold: float
    score: float | None  # None for the feature rules
    resolution: Resolution | None
    contributions: list[dict[str, Any]]


def score_series(
    model: SeriesModel, rows: SeriesRows, group: SeriesGroup, settings: RuleSettings, keep_values: bool = True
) -> tuple[Records, list[AlertEvent]]:
    """Score `rows` and advance `group`. Return one record per row, and the alert events in time order.

    The rows are sorted by series and by strictly increasing time, and their codes are indices into `group`.
    Without `keep_values`, the records have no values, expected values or top features.
    """
    stored_feature_count = len(model.features) if keep_values else 0
    reserve_memory(len(rows.values) * create_records(0, stored_feature_count).itemsize)
    records, events = create_records(len(rows.values), stored_feature_count), []
    records["timestamp"] = rows.timestamps
    is_empty = np.isnan(rows.values[:, 0])
    is_empty[is_empty] = np.isnan(rows.values[is_empty]).all(axis=1)
    empty_rows, scored_rows = np.flatnonzero(is_empty).tolist(), np.flatnonzero(~is_empty)
    records["alerting"][empty_rows] = [group.alert_states[code].is_anomalous for code in rows.codes[empty_rows]]

    profile_indices = model.detector.get_profile_indices(group.names)
    for indices in _split_batches(scored_rows, rows.codes[scored_rows], group.states):
        raise_if_cancelled()
        selection = slice(indices[0], indices[-1] + 1) if indices[-1] - indices[0] < len(indices) else indices
        batch = rows.take_rows(selection)
        codes = batch.codes[batch.segments.starts]
        states, values = SeriesStates(group.states.matrix[codes]), model.model.encode_rows(batch.values)
        timestamps = batch.timestamps.astype(float)
        scores = model.detector.score_rows(values, timestamps, batch.segments, states, profile_indices[codes])
        records["score"][selection] = scores.score
        if keep_values:
            records["values"][selection] = batch.values
            records["expected"][selection] = model.model.decode_rows(scores.compute_expected_values(slice(None)))
            anomalous_rows = np.flatnonzero(scores.score > 1)
            contributions = model.detector.compute_contributions(scores, anomalous_rows)
            _set_top_features(records, indices[anomalous_rows], contributions)
        evaluator = RuleEvaluator(model.detector, settings, scores)
        is_anomalous, is_shifted = evaluator.evaluate_series_group(group.alert_states, batch)
        alert_states = [group.alert_states[code] for code in codes.tolist()]
        feature_evaluator = FeatureRuleEvaluator(model.features, scores, batch.segments, states, alert_states)
        is_stuck = feature_evaluator.evaluate_runs(settings.rules.get_rule("stuck_feature"))
        # A fault that already has an alert is not also reported as drift.
        has_warning = is_shifted | is_stuck
        feature_evaluator.evaluate_windows(settings.rules.get_rule("feature_drift"), ~(is_anomalous | has_warning))
        records["alerting"][selection], records["warning"][selection] = is_anomalous, has_warning
        group.states.matrix[codes] = states.matrix
        events += _build_events(model, evaluator.transitions + feature_evaluator.transitions, batch, scores, indices)

    # A row without values changes nothing, so it has the flag of the row before it in its series.
    for row in empty_rows:
        if row and rows.codes[row - 1] == rows.codes[row]:
            records["alerting"][row] = records["alerting"][row - 1]
    return records, sorted(events, key=attrgetter("timestamp", "series_index"))


def _split_batches(row_indices: Indices, codes: Indices, states: SeriesStates) -> Iterator[Indices]:
    """Yield batches of `row_indices`, whose series are `codes`, so that the rows of each series remain in order.

    A series that is learning its level advances one row at a time, so its first rows are batched with many series'.
    """
    batch_size, groups = max(_BATCH_CELLS // states.mean.shape[1], 256), [row_indices]
    is_learning = states.mean_count.min(axis=1) < LEARNING_ROWS
    if len(row_indices) > batch_size and is_learning.any():
        ranks, step_count = Segments.from_sorted_codes(codes).ranks, max(batch_size // is_learning.sum(), _MIN_STEPS)
        keys = np.where(is_learning[codes] & (ranks < LEARNING_ROWS), ranks // step_count, LEARNING_ROWS)
        groups = [row_indices[keys == key] for key in np.unique(keys)]
    for indices in groups:
        yield from (indices[start : start + batch_size] for start in range(0, len(indices), batch_size))


def _build_events(
    model: SeriesModel, transitions: list[Transition], batch: SeriesRows, scores: RowScores, record_indices: Indices
) -> list[AlertEvent]:
    if not transitions:
        return []
    row_indices = np.array([transition.row for transition in transitions])
    expected = scores.compute_expected_values(row_indices)
    contributions = model.detector.compute_contributions(scores, row_indices)
    # The other rules are explained relative to the reference level, since the baseline has absorbed their fault.
    is_shift = np.array([transition.rule != "series_anomaly" for transition in transitions])
    expected[is_shift] = scores.reference[row_indices[is_shift]]
    contributions[is_shift] = model.detector.level_metric.compute_contributions(scores.level[row_indices[is_shift]])
    records = create_records(len(row_indices), len(model.features))
    records["values"], records["expected"] = batch.values[row_indices], model.model.decode_rows(expected)
    for index, transition in enumerate(transitions):
        if transition.feature_values is not None:
            contributions[index] = transition.feature_values
    _set_top_features(records, np.arange(len(row_indices)), contributions)
    explanations = list_contributions(records, model.features, MAX_TOP_FEATURES)
    return [
        AlertEvent(
            rule=transition.rule,
            series_index=int(batch.codes[transition.row]),
            row=int(record_indices[transition.row]),
            timestamp=int(batch.timestamps[transition.row]),
            value=transition.value,
            threshold=transition.threshold,
            score=transition.value if transition.feature_values is None else None,
            resolution=transition.resolution,
            contributions=[entry for entry in entries if entry["share"]],
        )
        for transition, entries in zip(transitions, explanations, strict=True)
    ]


def _set_top_features(records: Records, rows: Indices, contributions: Matrix) -> None:
    totals, top_features = contributions.sum(axis=1, keepdims=True), find_top_indices(contributions, MAX_TOP_FEATURES)
    cells = rows, slice(top_features.shape[1])
    records["top_features"][cells] = top_features
    records["shares"][cells] = np.take_along_axis(contributions, top_features, 1) / np.where(totals, totals, 1)
