"""Request and response schemas for alerts, silences and traffic."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, ConfigDict, Field

from pcaserve.database.pagination import PageRequest
from pcaserve.model.metadata import StatisticLimits
from pcaserve.monitoring.rules import RuleName, Severity
from pcaserve.registry.references import NAME_PATTERN
from pcaserve.schemas import Options, Record

AlertState = Literal["firing", "resolved"]
SilenceState = Literal["pending", "active", "expired"]
ResolutionReason = Literal[
    "recovered",
    "alias_moved",
    "version_deleted",
    "model_deleted",
    "no_rows",
    "rule_disabled",
    "baseline_shifted",
    "reset",
    "refitted",
    "series_deleted",
]
TrafficSpan = Literal["hour", "day", "month"]

_WITHOUT_NUL = r"^[^\x00]*$"  # PostgreSQL cannot store NUL in a text column
_ModelName = Annotated[str, Field(pattern=f"^{NAME_PATTERN}$")]
_SeriesName = Annotated[str, Field(min_length=1, max_length=255, pattern=_WITHOUT_NUL)]
_Comment = Annotated[str, Field(max_length=2_000, pattern=_WITHOUT_NUL)]
_Time = Annotated[AwareDatetime, Field(gt=datetime(1971, 1, 1, tzinfo=UTC), lt=datetime(2500, 1, 1, tzinfo=UTC))]


class FeatureShare(Record):
    name: str
    share: float
    """The feature's fraction of the total contribution. For the score rules, its mean fraction of `distance` among
    the rows that exceed the limit."""


class ErrorShare(Record):
    code: str
    share: float
    """The fraction of the rejected requests that had this error code."""


class Alert(Record):
    """One period during which a rule fired."""

    id: int
    model: str
    version: int
    rule: RuleName
    series: str | None
    """The series, for a time-series model with a `series_column`."""
    is_series_alert: bool
    """Whether the alert is on the observations of one series, even an unnamed one. It persists across versions."""
    severity: Severity
    state: AlertState
    reason: ResolutionReason | None
    """Why the alert resolved."""
    started_at: datetime
    updated_at: datetime
    resolved_at: datetime | None
    value: float
    """The highest value of the rule's statistic so far, such as the fraction of rows that exceed the limit."""
    threshold: float
    """The `value` at which the rule fires."""
    peak_score: float | None
    """The highest score so far, where 1 is the limit. Null for rules that do not use scores."""
    message: str
    top_features: list[FeatureShare]
    """The features that contribute most, as of `updated_at`."""
    top_errors: list[ErrorShare]
    """For `rejected_requests`."""
    acknowledged_at: datetime | None
    acknowledged_by: str | None
    """The name of the key that acknowledged the alert."""
    acknowledgement_comment: str | None
    silenced: bool
    """Whether a silence applies to the alert, or applied when it resolved."""


class FeatureTimeline(Record):
    name: str
    observed: list[float | str | None]
    """Text for a categorical feature."""
    expected: list[float | str | None]


class Timeline(Record):
    """Parallel arrays, oldest first."""

    timestamps: list[datetime]
    score: list[float | None]
    features: list[FeatureTimeline]
    """One entry per top feature. Empty below the `operator` role."""


class AlertDetail(Alert):
    row_id: str | int | float | None
    """For `extreme_score`: the id of the row with the highest score. Null below the `operator` role."""
    timeline: Timeline


class AlertFilter(PageRequest):
    order: Literal["asc", "desc"] = "desc"
    """`asc` starts from the oldest."""
    model: _ModelName | None = None
    """A model name, without a version. The model may have been deleted."""
    state: AlertState | None = None
    rule: RuleName | None = None
    series: _SeriesName | None = None
    severity: Severity | None = None


class Acknowledgement(Options):
    comment: _Comment | None = None


class SilenceRequest(Options):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"model": "wine", "ends_at": "2099-01-01T06:00:00Z", "comment": "Maintenance"}]}
    )

    model: _ModelName
    series: _SeriesName | None = None
    """Default: every series."""
    rule: RuleName | None = None
    """Default: every rule."""
    starts_at: _Time | None = None
    """A time with a UTC offset. Default: now."""
    ends_at: _Time
    """A time with a UTC offset."""
    comment: _Comment | None = None


class Silence(Record):
    """A period during which matching alerts are recorded, but not sent."""

    id: int
    model: str
    series: str | None
    rule: RuleName | None
    state: SilenceState
    starts_at: datetime
    ends_at: datetime
    comment: str | None
    created_at: datetime
    created_by: str | None
    """The name of the key that created the silence."""


class SilenceFilter(PageRequest):
    order: Literal["asc", "desc"] = "desc"
    """`asc` starts from the oldest."""
    model: _ModelName | None = None
    state: SilenceState | None = None


class ReceiverResult(Record):
    receiver: str
    """`webhook-N`, `notification-N` or `alertmanager`, where N is the position in the setting, from 1."""
    delivered: bool
    error: str | None


class NotificationTest(Record):
    items: list[ReceiverResult]


class Quantiles(Record):
    p50: float
    p90: float
    p99: float


class TrafficSummary(Record):
    """Counts are exact. The other fields are estimated from samples, and are null if no row was scored."""

    requests: int
    rejected_requests: int
    rows: int
    share_flagged: float | None
    """The fraction of rows whose `distance` exceeded its limit."""
    share_over_error_limit: float | None
    """The fraction of rows whose `reconstruction_error` exceeded its limit."""
    reconstruction_error: Quantiles | None
    max_score: float | None
    """The highest ratio of `distance` to its limit."""
    top_features: list[FeatureShare]


class Period(TrafficSummary):
    start: datetime


class Traffic(TrafficSummary):
    """The summary of the whole span, and of each period in it."""

    model: str
    version: int
    span: TrafficSpan
    step_seconds: int
    alpha: float
    limits: StatisticLimits
    """The limits that the monitor uses, regardless of the fit's `alpha`."""
    items: list[Period]
    """Oldest first. Periods without requests are omitted."""
