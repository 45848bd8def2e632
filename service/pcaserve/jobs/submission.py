"""Validation and enqueuing of job requests. Errors that need no data to be read are raised before enqueuing."""

from functools import partial

from pcaserve.datasets.formats import validate_destination_format
from pcaserve.errors import Invalid
from pcaserve.jobs.queue import JobRow, enqueue_job
from pcaserve.jobs.schemas import JobSpecification
from pcaserve.operations.fitting import get_expected_fit_columns
from pcaserve.operations.options import FitRequest, ScoreRequest, TableRequest, TrainingRequest
from pcaserve.operations.scoring import ScoringOperation, has_score_input, validate_score_origin, validate_version_id
from pcaserve.operations.service import Service
from pcaserve.operations.time_series import BacktestRequest
from pcaserve.registry import LoadedModel, Reference
from pcaserve.registry.idempotency import IdempotencyKey
from pcaserve.storage import DataRoots, build_destination_exists_error, get_store, is_remote
from pcaserve.storage.source_listing import require_outside_source, split_source
from pcaserve.tables.decoding import convert_to_utf8

_BODY_ONLY_OPTIONS = ("transpose", "prometheus", "plot", "series")


def submit_fit_job(
    service: Service, name: str, request: TrainingRequest, key: IdempotencyKey | None, actor: str
) -> JobRow:
    def validate_request() -> None:
        if isinstance(request, FitRequest):
            request.to_fit_options().to_config()
        get_expected_fit_columns(service, name, request)
        _validate_file_options(service, request)

    operation = "fit" if isinstance(request, FitRequest) else "partial-fit"
    specification = _build_specification(request, operation=operation, model=name, actor=actor)
    return enqueue_job(service.database, specification, key, validate_request)


def submit_scoring_job(
    service: Service,
    reference: Reference,
    loaded_model: LoadedModel,
    operation: ScoringOperation,
    request: ScoreRequest,
    key: IdempotencyKey | None,
) -> JobRow:
    def validate_request() -> None:
        if not request.destination:
            raise Invalid("invalid_option", "A scoring job with source requires destination.", option="destination")
        if request.passthrough and request.destination.lower().endswith(".npy"):
            raise Invalid("invalid_option", "A .npy destination cannot hold passthrough columns.", option="passthrough")
        if has_score_input(request):
            validate_score_origin(reference, loaded_model, None, None)
            validate_version_id(loaded_model, request)
        _validate_file_options(service, request, request.destination, request.overwrite)

    specification = _build_specification(request, operation=operation.name, **loaded_model.identity)
    return enqueue_job(service.database, specification, key, validate_request)


def submit_backtest_job(
    service: Service, loaded_model: LoadedModel, request: BacktestRequest, key: IdempotencyKey | None
) -> JobRow:
    specification = _build_specification(request, operation="backtest", **loaded_model.identity)
    validate_request = partial(_validate_file_options, service, request, request.destination, request.overwrite)
    return enqueue_job(service.database, specification, key, validate_request)


def _build_specification(request: TableRequest, **fields: object) -> JobSpecification:
    return JobSpecification.model_validate(fields | {"options": request.model_dump(exclude_unset=True)})


def _validate_file_options(
    service: Service, request: TableRequest, destination: str | None = None, overwrite: bool = False
) -> None:
    """Check the options and the paths. S3 is not accessed, which keeps its client out of the server process."""
    for option in _BODY_ONLY_OPTIONS:
        if getattr(request, option, None):
            raise Invalid("invalid_option", f"{option} cannot be combined with source.", option=option)
    convert_to_utf8(b"", request.charset)  # rejects an unknown charset
    roots, source = DataRoots(service.settings.data_roots), request.source or ""
    if is_local_source := not is_remote(roots.make_absolute_path(source)):
        split_source(roots, source)
    else:
        roots.resolve_path(source)
    if destination is None:
        return
    path = roots.resolve_path(destination)
    validate_destination_format(destination)
    if is_local_source:
        require_outside_source(roots, source, destination, follow_links=False)
    if not is_remote(path) and not overwrite and get_store(path).get_file_info(path):
        raise build_destination_exists_error(destination)
