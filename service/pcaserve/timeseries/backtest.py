"""Replays a table through the detector and the alert rules, without storing or notifying anything."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcaserve.errors import Invalid
from pcaserve.model.features.blocks import BlockSource
from pcaserve.model.time_series.rows import SeriesRows, find_column
from pcaserve.model.timestamps import MICROSECONDS, to_datetime
from pcaserve.monitoring.schemas import FeatureShare
from pcaserve.pca.core.arrays import Indices, Mask, Vector
from pcaserve.registry import LoadedModel
from pcaserve.tables import OutputTable, Table, read_booleans
from pcaserve.timeseries.alert_rules import RuleSettings
from pcaserve.timeseries.metrics import compute_metrics
from pcaserve.timeseries.schemas import BacktestAlert, BacktestSummary
from pcaserve.timeseries.scoring import AlertEvent, SeriesGroup, SeriesModel, score_series


@dataclass(frozen=True)
class BacktestResult:
    """The result of a backtest. Each array has one entry per row of the table, in order."""

    summary: BacktestSummary
    score: Vector
    alerting: Mask
    labels: Mask | None
    seconds: Vector | None = None  # since the epoch
    series: NDArray[np.object_] | None = None

    def to_fields(self) -> dict[str, Any]:
        return self.summary.model_dump(mode="json") | {
            "score": self.score,
            "is_anomaly": self.score > 1,
            "alerting": self.alerting,
            "timestamps": self.seconds,
            "series": None if self.series is None else self.series.tolist(),
            "labels": None if self.labels is None else self.labels.astype(np.uint8),
        }

    def to_output(self) -> OutputTable:
        return build_score_table(self.score, self.alerting)


def build_score_table(score: Vector, alerting: Mask, **extra_columns: Any) -> OutputTable:
    flags = "is_anomaly", "alerting"
    return OutputTable(np.column_stack([score, score > 1, alerting]), ("score", *flags), flags, extra_columns)


def read_labels(blocks: BlockSource, column: str | None) -> Mask | None:
    """Return whether each row is labelled 1. A missing label counts as 0."""
    if column is None:
        return None
    return np.concatenate(blocks.reduce_blocks(partial(_read_block_labels, column), operator.add))


def backtest_series(
    loaded_model: LoadedModel, model: SeriesModel, input_rows: SeriesRows, labels: Mask | None, settings: RuleSettings
) -> BacktestResult:
    """Score `input_rows` as one request of observations to series that are at the end of their training rows."""
    rows, first_indices, record_indices = input_rows.sort_distinct_rows()
    group = SeriesGroup.from_training(model.detector, rows.names)
    records, events = score_series(model, rows, group, settings, keep_values=False)
    score, alerting = records["score"].copy(), records["alerting"].copy()
    metrics = None
    if labels is not None:
        seconds, interval = rows.timestamps / MICROSECONDS, model.detector.interval_seconds
        metrics = compute_metrics(labels[first_indices], score, alerting, rows.segments, seconds, interval)
    summary = BacktestSummary(
        model=loaded_model.name,
        version=loaded_model.version,
        row_count=len(record_indices),
        alert_threshold=settings.threshold,
        false_alerts_per_week=settings.false_alerts_per_week,
        alerts=_build_alerts(events, rows.names, first_indices),
        metrics=metrics,
    )
    series = np.array(input_rows.names, object)[input_rows.codes] if model.reader.series_column else None
    seconds = input_rows.timestamps / MICROSECONDS
    return BacktestResult(summary, score[record_indices], alerting[record_indices], labels, seconds, series)


def _build_alerts(
    events: Sequence[AlertEvent], series_names: list[str], table_row_indices: Indices
) -> list[BacktestAlert]:
    event_groups: list[list[AlertEvent]] = []
    open_alerts: dict[tuple[int, str], list[AlertEvent]] = {}
    for event in events:
        key = event.series_index, event.rule
        if key not in open_alerts:
            event_groups.append(open_alerts.setdefault(key, []))
        (open_alerts.pop(key) if event.resolution else open_alerts[key]).append(event)

    alerts = []
    for group in sorted(event_groups, key=lambda group: (group[0].timestamp, series_names[group[0].series_index])):
        first_event, peak_event = group[0], max(group, key=lambda event: event.value)
        end_event = group[-1] if group[-1].resolution else None
        alert = BacktestAlert(
            rule=first_event.rule,
            series=series_names[first_event.series_index] or None,
            started_at=to_datetime(first_event.timestamp),
            resolved_at=to_datetime(end_event.timestamp) if end_event else None,
            start_row=int(table_row_indices[first_event.row]),
            end_row=int(table_row_indices[end_event.row]) if end_event else None,
            reason=group[-1].resolution,
            peak_score=peak_event.score,
            top_features=[FeatureShare(name=entry["name"], share=entry["share"]) for entry in peak_event.contributions],
        )
        alerts.append(alert)
    return alerts


def _read_block_labels(name: str, table: Table, first_row: int) -> list[Mask]:
    column = find_column(table, name, "label_column")
    if table.columns and column in table.columns and column not in table.column_errors:
        labels = table.values[:, table.columns.index(column)]
    else:
        labels = read_booleans(table, column)
    if (is_invalid := (labels != 0) & (labels != 1) & ~np.isnan(labels)).any():
        row = int(is_invalid.argmax())
        message = f"A value of label_column must be 0 or 1, but is {labels[row]:g}."
        raise Invalid("bad_label", message, **table.get_location(row, column))
    return [labels == 1]
