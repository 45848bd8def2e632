"""The `fit` and `partial-fit` jobs."""

from sqlalchemy import Connection

from pcaserve.datasets.formats.base import ScanConfig
from pcaserve.datasets.training_source import TrainingSource
from pcaserve.jobs.context import JobContext
from pcaserve.operations.fitting import fit_and_store_version, get_expected_fit_columns
from pcaserve.operations.options import FitRequest, PartialFitRequest, TrainingRequest
from pcaserve.registry.commands import StoreOptions
from pcaserve.registry.schemas import VersionDocument
from pcaserve.schemas import parse_options


def run_fit_job(context: JobContext) -> None:
    """Fit the source. The job succeeds in the transaction that stores the version, so it stores at most one."""
    service, specification = context.service, context.specification
    request_class = FitRequest if specification.operation == "fit" else PartialFitRequest
    request = parse_options(request_class, specification.options)
    config = ScanConfig(request, get_expected_fit_columns(service, specification.model, request))
    source = context.open_source(TrainingSource, config, _estimate_pass_count(request))

    def record_success(connection: Connection, document: VersionDocument) -> None:
        context.lease.complete_task(connection, document.model_dump(mode="json"))

    options = StoreOptions(request.promote, None, record_success, specification.actor, request.force)
    source.run_fit(lambda: fit_and_store_version(service, specification.model, source, request, options))


def _estimate_pass_count(request: TrainingRequest) -> int:
    if not isinstance(request, FitRequest):
        return 1
    needs_cleaning_pass = request.outliers == "drop" or request.to_config().missing == "impute"
    return 1 + needs_cleaning_pass + bool(request.label_column) + bool(request.categorical) + bool(request.time_column)
