"""Routes for traffic statistics, alert rules, alerts, silences, notifications and metrics."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from fastapi.responses import PlainTextResponse

from pcaserve.api.context import CurrentCaller, CurrentContext, CurrentService
from pcaserve.api.openapi_extras import VERSION_HEADER, ModelName, ModelReference
from pcaserve.api.responses import build_version_header
from pcaserve.api.security import CLIENT_ROLE, OPERATOR_ROLE, require_model
from pcaserve.database.pagination import Page
from pcaserve.monitoring import schemas
from pcaserve.monitoring.rules import Rules
from pcaserve.monitoring.schemas import Alert, AlertDetail, AlertFilter, Silence, SilenceFilter, SilenceRequest, Traffic
from pcaserve.registry import parse_name, parse_reference
from pcaserve.schemas import Options
from pcaserve.timeseries.queries import read_alert_timeline

router = APIRouter(tags=["Watch"])

RecordId = Annotated[int, Path(alias="id", ge=1, le=2**53, examples=[1])]


class TrafficOptions(Options):
    span: schemas.TrafficSpan | None = None
    """The time range, in periods of 10 seconds, 5 minutes or an hour. Default: the shortest that covers the version."""


@router.get(
    "/v1/models/{model}/monitor",
    operation_id="getMonitor",
    summary="Get a version's traffic over time",
    responses={200: {"headers": VERSION_HEADER}},
    openapi_extra=CLIENT_ROLE,
)
def get_traffic(
    model: ModelReference, service: CurrentService, options: Annotated[TrafficOptions, Query()], response: Response
) -> Traffic:
    loaded_model = service.cache.get_model(parse_reference(model))
    response.raw_headers += build_version_header(loaded_model.version)
    return service.monitor.repository.get_traffic(loaded_model, options.span)


@router.get(
    "/v1/models/{model}/alert-rules",
    operation_id="getAlertRules",
    summary="Get a model's alert rules",
    openapi_extra=CLIENT_ROLE,
)
def get_alert_rules(model: ModelName, service: CurrentService) -> Rules:
    return service.monitor.repository.get_rules(parse_name(model))


@router.put("/v1/models/{model}/alert-rules", operation_id="setAlertRules", summary="Replace a model's alert rules")
def set_alert_rules(model: ModelName, rules: Rules, service: CurrentService) -> Rules:
    """Replace the rules of every version. An omitted rule or parameter is reset to its default."""
    return service.monitor.repository.set_rules(parse_name(model), rules)


@router.get("/v1/alerts", operation_id="listAlerts", summary="List alerts, newest first", openapi_extra=CLIENT_ROLE)
def list_alerts(
    service: CurrentService, caller: CurrentCaller, alert_filter: Annotated[AlertFilter, Query()]
) -> Page[Alert]:
    return service.monitor.repository.list_alerts(alert_filter, caller.models)


@router.get("/v1/alerts/{id}", operation_id="getAlert", summary="Get an alert's details", openapi_extra=CLIENT_ROLE)
def get_alert(alert_id: RecordId, service: CurrentService, caller: CurrentCaller) -> AlertDetail:
    """Return the alert with its timeline. Feature values and the row id require the `operator` role."""
    alert = service.monitor.repository.get_alert(alert_id, caller.models)
    row_id, timeline = alert.row_id, alert.timeline
    if alert.is_series_alert:
        # After the observations expire, the alert's own points remain.
        timeline = read_alert_timeline(service.database, alert) or timeline
    if not caller.has_role("operator"):
        row_id, timeline = None, timeline.model_copy(update={"features": []})
    return alert.model_copy(update={"row_id": row_id, "timeline": timeline})


@router.post(
    "/v1/alerts/{id}/acknowledge",
    operation_id="acknowledgeAlert",
    summary="Acknowledge an alert",
    openapi_extra=OPERATOR_ROLE,
)
def acknowledge_alert(
    alert_id: RecordId,
    service: CurrentService,
    caller: CurrentCaller,
    acknowledgement: schemas.Acknowledgement | None = None,
) -> Alert:
    """Record who is handling the alert. It keeps firing, and a later acknowledgement replaces this one."""
    comment = acknowledgement.comment if acknowledgement else None
    return service.monitor.repository.acknowledge_alert(alert_id, caller.name, comment, caller.models)


@router.post(
    "/v1/silences", operation_id="createSilence", summary="Silence alerts", status_code=201, openapi_extra=OPERATOR_ROLE
)
def create_silence(silence: SilenceRequest, context: CurrentContext) -> Silence:
    """Record matching alerts without sending them. An alert is sent if it is still firing when the silence ends."""
    require_model(context, silence.model)
    return context.service.monitor.repository.create_silence(silence, context.caller.name)


@router.get(
    "/v1/silences", operation_id="listSilences", summary="List silences, newest first", openapi_extra=CLIENT_ROLE
)
def list_silences(
    service: CurrentService, caller: CurrentCaller, silence_filter: Annotated[SilenceFilter, Query()]
) -> Page[Silence]:
    return service.monitor.repository.list_silences(silence_filter, caller.models)


@router.delete(
    "/v1/silences/{id}",
    operation_id="deleteSilence",
    summary="End a silence",
    status_code=204,
    openapi_extra=OPERATOR_ROLE,
)
def delete_silence(silence_id: RecordId, service: CurrentService, caller: CurrentCaller) -> None:
    """End the silence now. It remains in the list with the state `expired`."""
    service.monitor.repository.expire_silence(silence_id, caller.models)


@router.post("/v1/notifications/test", operation_id="testNotifications", summary="Send a test notification")
def send_test_notification(service: CurrentService) -> schemas.NotificationTest:
    """Send a test to every configured receiver, and report each result. A PagerDuty incident is resolved at once."""
    failures = service.monitor.repository.outbox.send_test_notification(service.database)
    results = [
        schemas.ReceiverResult(receiver=name, delivered=failure is None, error=failure.error if failure else None)
        for name, failure in failures.items()
    ]
    return schemas.NotificationTest(items=results)


@router.get(
    "/metrics",
    operation_id="getMetrics",
    summary="Get metrics for Prometheus",
    response_class=PlainTextResponse,
    openapi_extra=CLIENT_ROLE,
)
def get_metrics(service: CurrentService, caller: CurrentCaller) -> Response:
    text = service.monitor.render_metrics(caller.models)
    return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")
