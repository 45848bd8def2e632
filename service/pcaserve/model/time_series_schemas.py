"""The time-series parts of a fit's options and of a version's metadata."""

import re
from datetime import datetime
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from pcaserve.model.timestamps import MICROSECONDS, from_datetime
from pcaserve.schemas import Options, Record

PROMETHEUS_TIME_COLUMN = "timestamp"
_UNIT_SECONDS = frozendict(ms=0.001, s=1, m=60, h=3_600, d=86_400, w=604_800, y=31_536_000)
_DURATION_TERM = re.compile(f"([0-9]{{1,9}})({'|'.join(_UNIT_SECONDS)})")


def parse_duration(duration: float | str) -> float:
    """Return the seconds in a number of seconds or in a Prometheus duration such as `1h30m`."""
    if isinstance(duration, str) and duration and not _DURATION_TERM.sub("", duration):
        return float(sum(int(number) * _UNIT_SECONDS[unit] for number, unit in _DURATION_TERM.findall(duration)))
    try:
        return float(duration)
    except ValueError:
        raise ValueError("expected seconds, or a duration such as 30s, 1m or 1h30m") from None


def parse_time(time: float | str, now: float) -> float:
    """Convert `time` to epoch seconds. It is a number, ISO 8601 text, `now`, or `now-` followed by a duration."""
    if not isinstance(time, str) or re.fullmatch(r"[0-9]+(\.[0-9]*)?", time):
        return float(time)
    if time == "now" or time.startswith("now-"):
        return now - parse_duration(time[4:] or 0)
    return from_datetime(datetime.fromisoformat(time)) / MICROSECONDS


def _validate_step(step: float | str) -> float | str:
    if not 0.001 <= parse_duration(step) <= _UNIT_SECONDS["y"]:
        raise ValueError("expected a duration from 1ms to 1y")
    return step


def _validate_time(time: float | str) -> float | str:
    if not abs(parse_time(time, 0)) < 9e9:
        raise ValueError("expected epoch seconds, ISO 8601 text, now, or a time such as now-7d")
    return time


_Name = Annotated[str, Field(min_length=1, max_length=255)]
_PromQL = Annotated[str, Field(min_length=1, max_length=10_000)]
_Time = Annotated[float | str, AfterValidator(_validate_time)]


class PrometheusQuery(Options):
    """Range queries to the server's Prometheus, whose results form a table."""

    queries: Annotated[dict[_Name, _PromQL], Field(min_length=1, max_length=1_000)]
    """The PromQL expression of each column."""
    series_label: _Name | None = None
    """The label that identifies a series, such as `instance`. Without it, each query must return one series."""
    start: _Time
    """Epoch seconds, ISO 8601 text, or a relative time such as `now-7d`."""
    end: _Time = "now"
    """In the same forms as `start`."""
    step: Annotated[float | str, AfterValidator(_validate_step)] = "1m"
    """The time between rows: seconds, or a duration such as `30s`."""

    @property
    def step_seconds(self) -> float:
        return round(parse_duration(self.step), 3)

    @model_validator(mode="after")
    def _validate_column_names(self) -> Self:
        if self.series_label == PROMETHEUS_TIME_COLUMN or {PROMETHEUS_TIME_COLUMN, self.series_label} & {*self.queries}:
            raise ValueError(f"the query names, series_label and {PROMETHEUS_TIME_COLUMN!r} must all differ")
        return self


class TimeSeriesSummary(Record):
    time_column: str
    series_column: str | None
    interval_seconds: float
    """The median time between the training rows of a series."""
    series_count: int
    seasonal_period_seconds: int | None
    """A day or a week, if any feature has a seasonal profile."""
    alert_threshold: float
    """The score at which `series_anomaly` fires, at its default of one false alert per series and week."""
    start: str
    """The time of the first training row, in ISO 8601 format."""
    end: str
    """The time of the last training row."""
