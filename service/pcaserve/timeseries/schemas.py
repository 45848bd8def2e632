"""The requests and responses of the time-series calls."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from pcaserve.database.pagination import PageRequest
from pcaserve.model.time_series.rows import MAX_SERIES_NAME_LENGTH
from pcaserve.monitoring.schemas import FeatureShare
from pcaserve.schemas import Options, Record

SeriesName = Annotated[str, Field(min_length=1, max_length=MAX_SERIES_NAME_LENGTH, pattern=r"^[^\x00]*$")]
SeriesStatus = Literal["normal", "learning", "alerting", "shifted", "stale"]


class TimeRange(Options):
    start: datetime | None = None
    """The earliest timestamp to include: ISO 8601 text, or epoch seconds or milliseconds."""
    end: datetime | None = None
    """The latest timestamp to include."""


class SeriesSelection(Options):
    series: SeriesName | None = None
    """One series. By default, all of them."""


class SeriesDeletion(Options):
    series: SeriesName | None = None
    """The series. Omit it only for a model without `series_column`."""


class ObservationFilter(PageRequest, TimeRange, SeriesSelection):
    pass


class SeriesFilter(PageRequest):
    sort: Literal["series", "score"] = "series"
    """`series` sorts by name. `score` lists the highest last score first."""
    state: SeriesStatus | None = None


class Series(Record):
    series: str | None
    """Null for a model without `series_column`."""
    last_timestamp: datetime
    score: float | None
    """Of the last row."""
    state: SeriesStatus
    """`alerting`, `stale` and `shifted` have an open alert. `learning` is estimating its level."""
    row_count: int
    """The rows accepted so far."""
    top_feature: str | None
    """The feature that contributes most to the last score, if that is above 1."""


class Observation(Record):
    series: str | None
    timestamp: datetime
    version: int
    """The version that scored the row."""
    score: float | None
    """Null for a row without values."""
    is_anomaly: bool
    alerting: bool
    values: dict[str, float | None]
    expected: dict[str, float | None]
    """The series' baseline and seasonal profile at this time."""


class SeriesReset(Record):
    reset_count: int
    """The number of series that were reset."""


class BacktestAlert(Record):
    rule: str
    series: str | None
    started_at: datetime | None
    """Null for a model without `time_column`."""
    resolved_at: datetime | None
    start_row: int
    """The index in the table of the row that opened the alert."""
    end_row: int | None
    """The index of the row that resolved it, or null if it is open at the end."""
    reason: str | None
    """Why it resolved."""
    peak_score: float | None
    """Null for `stuck_feature` and `feature_drift`."""
    top_features: list[FeatureShare]
    """At the row with the rule's highest value."""


class BacktestMetrics(Record):
    """The detection metrics. An incident is a run of rows labelled 1. Only the alerts that set `alerting` count."""

    incident_count: int
    detected_count: int
    """The incidents in which, or within 5 rows of which, an alert opened."""
    false_alert_count: int
    """The other openings."""
    false_alerts_per_week: float | None
    """Per series and week of rows. Null for a model without `time_column`."""
    firing_share: float
    """The fraction of the rows labelled 0 that are `alerting`."""
    median_delay_seconds: float | None
    """From the start of a detected incident to its alert."""
    roc_auc: float | None
    """Of `score`. Null unless both labels occur."""
    event_f1: float
    """2 × detected / (detected + false alerts + incidents)."""


class BacktestSummary(Record):
    model: str
    version: int
    row_count: int
    alert_threshold: float | None
    """The score above which an alert opens. Null for a model without `time_column`."""
    false_alerts_per_week: float | None
    """The rate that `alert_threshold` is calibrated for."""
    alerts: list[BacktestAlert]
    """In order of opening."""
    metrics: BacktestMetrics | None
    """Null without `label_column`."""


class SourceUpdate(Options):
    enabled: bool = True


class Source(Record):
    enabled: bool
    queries: dict[str, str]
    """The PromQL expression of each feature, from the fit of the `default` version."""
    series_label: str | None
    step_seconds: float | None
    polled_until: datetime | None
    """The last step that was stored."""
    last_error: str | None
    """Why the last poll failed, or null if it succeeded."""
