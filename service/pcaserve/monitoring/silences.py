"""Silences: periods during which matching alerts are recorded, but not sent."""

from typing import Any

from sqlalchemy import ColumnElement, Connection, case, exists, insert, select, update

from pcaserve.database.globs import match_globs
from pcaserve.database.pagination import Page, fetch_page
from pcaserve.database.schema.monitoring import silences
from pcaserve.database.schema.registry import models
from pcaserve.errors import Invalid, NotFound
from pcaserve.monitoring.alert_queries import ModelGlobs
from pcaserve.monitoring.schemas import Silence, SilenceFilter, SilenceRequest
from pcaserve.registry.aliases import build_model_not_found_error


def create_silence(connection: Connection, request: SilenceRequest, actor: str | None, now: float) -> Silence:
    starts_at, ends_at = request.starts_at.timestamp() if request.starts_at else now, request.ends_at.timestamp()
    if ends_at <= max(starts_at, now):
        bound = "starts_at" if starts_at > now else "the current time"
        message = f"ends_at={request.ends_at.isoformat()} must be after {bound}."
        raise Invalid("invalid_option", message, option="ends_at")
    # The shared lock prevents the model's deletion before the insert.
    model_query = select(models.c.model).filter_by(model=request.model).with_for_update(read=True, key_share=True)
    if not connection.scalar(model_query):
        raise build_model_not_found_error(request.model)
    values = request.model_dump() | {"starts_at": starts_at, "ends_at": ends_at, "created_at": now, "created_by": actor}
    statement = insert(silences).values(values).returning(silences, _build_state_column(now))
    return Silence.model_validate(connection.execute(statement).one()._asdict())


def list_silences(
    connection: Connection, silence_filter: SilenceFilter, globs: ModelGlobs, now: float
) -> Page[Silence]:
    state = _build_state_column(now)
    query = select(silences, state).where(match_globs(silences.c.model, globs))
    if silence_filter.model:
        query = query.where(silences.c.model == silence_filter.model)
    if silence_filter.state:
        query = query.where(state == silence_filter.state)
    rows, cursor = fetch_page(connection, query, silences.c.id, silence_filter)
    return Page(items=[Silence.model_validate(row._asdict()) for row in rows], next=cursor)


def expire_silence(connection: Connection, silence_id: int, globs: ModelGlobs, now: float) -> None:
    """End a silence now. It remains in the list, as a record of who created it and why."""
    times = {column: case((column > now, now), else_=column) for column in (silences.c.starts_at, silences.c.ends_at)}
    statement = update(silences).filter_by(id=silence_id).where(match_globs(silences.c.model, globs)).values(times)
    if not connection.execute(statement).rowcount:
        raise NotFound("silence_not_found", f"Silence {silence_id} does not exist.")


def read_active_matchers(connection: Connection, model: str, now: float) -> set[tuple[str | None, str | None]]:
    """Return the rule and the series of each active silence of `model`. None matches every rule or series."""
    query = select(silences.c.rule, silences.c.series).where(silences.c.model == model, _match_active_silences(now))
    return {(rule, series) for rule, series in connection.execute(query)}


def build_silence_condition(model: Any, rule: Any, series: Any, now: float) -> ColumnElement[bool]:
    """Return the SQL condition that an active silence matches the SQL expressions `model`, `rule` and `series`."""
    return exists().where(
        silences.c.model == model,
        _match_active_silences(now),
        silences.c.rule.is_(None) | (silences.c.rule == rule),
        silences.c.series.is_(None) | (silences.c.series == series),
    )


def _match_active_silences(now: float) -> ColumnElement[bool]:
    return (silences.c.starts_at <= now) & (silences.c.ends_at > now)


def _build_state_column(now: float) -> ColumnElement[str]:
    conditions = (silences.c.ends_at <= now, "expired"), (silences.c.starts_at > now, "pending")
    return case(*conditions, else_="active").label("state")
