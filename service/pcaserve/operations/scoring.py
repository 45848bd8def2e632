"""Scoring of a table with a resolved version, with the rows recorded for monitoring."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pcaserve.errors import Conflict, Invalid, TooLarge
from pcaserve.memory_budget import reserve_memory
from pcaserve.model import Model
from pcaserve.model.scoring.results import ScoringResult
from pcaserve.operations.options import AnomalyRequest, ReconstructRequest, ScoreRequest, TransformRequest
from pcaserve.operations.service import Service
from pcaserve.registry import LoadedModel, Reference
from pcaserve.tables import ExpectedColumns, Table


@dataclass(frozen=True, eq=False)
class ScoringOperation:
    name: str
    request_class: type[ScoreRequest]
    compute_result: Callable[[Model, Table, Any], ScoringResult]


TRANSFORM = ScoringOperation("transform", TransformRequest, Model.transform)
RECONSTRUCT = ScoringOperation("reconstruct", ReconstructRequest, Model.reconstruct)
ANOMALY_SCORE = ScoringOperation("anomaly-score", AnomalyRequest, Model.anomaly_score)
SCORING_OPERATIONS = {operation.name: operation for operation in (TRANSFORM, RECONSTRUCT, ANOMALY_SCORE)}


def score_table(
    service: Service,
    loaded_model: LoadedModel,
    operation: ScoringOperation,
    table: Table,
    request: ScoreRequest,
    selector: int | str | None = None,
) -> ScoringResult:
    is_score_input = operation is RECONSTRUCT and has_score_input(request)
    if is_score_input:
        validate_version_id(loaded_model, request)
    model, row_count, max_cells = loaded_model.model, len(table.values), service.settings.max_cells
    if operation is RECONSTRUCT and row_count * len(model.features) > max_cells:
        raise TooLarge("too_many_cells", f"The response would exceed {max_cells:,} cells.", hint="Send fewer rows.")
    if row_count > 1:
        reserve_memory(row_count * _estimate_row_bytes(model, operation, request, table.sparse is not None))
    is_monitored = request.monitor and not is_score_input
    try:
        result = operation.compute_result(model, table, request)
    except Invalid as error:
        if is_monitored and error.code in ("missing_value", "missing_feature"):
            service.monitor.record_missing_values(loaded_model, row_count, model.reader.count_missing_values(table))
        raise
    if is_monitored:
        service.monitor.record_result(loaded_model, result, selector)
    return result


def _estimate_row_bytes(model: Model, operation: ScoringOperation, request: ScoreRequest, is_sparse: bool) -> int:
    """Estimate the memory for one row's features, their encoded and imputed copies, result, statistics and id."""
    column_count = len(model.features)
    copy_count = 0 if is_sparse else (4 if model.should_impute(request) else 1) + 2 * bool(model.preprocessor)
    result_count = column_count if operation is RECONSTRUCT else len(model.score_columns)
    return 8 * (copy_count * column_count + result_count) + 128


def has_score_input(request: ScoreRequest) -> bool:
    return type(request) is ReconstructRequest and request.input == "scores"


def get_expected_columns(model: Model, request: ScoreRequest) -> ExpectedColumns:
    """Return the columns that the reader of a scoring request can expect."""
    model_columns = model.expected_columns
    if not request.id_column and not request.passthrough and not has_score_input(request):
        return model_columns
    text_columns = *model_columns.text_columns, *filter(None, [request.id_column]), *(request.passthrough or ())
    return ExpectedColumns(model.score_columns if has_score_input(request) else model.features, text_columns)


def validate_version_id(loaded_model: LoadedModel, request: ScoreRequest) -> None:
    """Reject scores from another version with the same name and number, as after a restore from a backup."""
    if isinstance(request, ReconstructRequest) and request.version_id and request.version_id != loaded_model.version_id:
        raise Conflict(
            "version_mismatch",
            f"The scores have version_id={request.version_id}, but {loaded_model.name}@{loaded_model.version} "
            f"has version_id={loaded_model.version_id}. Compute the scores again with transform.",
        )


def validate_score_origin(reference: Reference, loaded_model: LoadedModel, model: object, version: object) -> None:
    """Reject scores unless they were computed by `loaded_model`. `model` and `version` are from the input."""
    if version is None and not isinstance(reference.selector, int):
        raise Invalid(
            "version_required",
            "Scores are specific to one version, and the request specifies none. Send the transform response "
            f"unchanged, or call the version that computed them, such as {loaded_model.name}@{loaded_model.version}.",
        )
    if model not in (None, loaded_model.name) or version not in (None, loaded_model.version):
        origin = f"{model or loaded_model.name}@{version or loaded_model.version}"[:100]
        raise Conflict(
            "version_mismatch",
            f"These scores come from {origin}, but {reference} is "
            f"{loaded_model.name}@{loaded_model.version}. Call {origin}.",
        )
