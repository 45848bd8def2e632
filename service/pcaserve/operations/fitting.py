"""Fitting of a version, and its storage in the registry."""

import threading
from contextlib import suppress
from dataclasses import replace

from pcaserve.cancellation import raise_if_cancelled
from pcaserve.errors import Damaged, NotFound
from pcaserve.model import FitOptions, FitResult, fit_model_incrementally, fit_new_model
from pcaserve.model.features.blocks import BlockSource
from pcaserve.operations.options import FitRequest, PartialFitRequest, TrainingRequest
from pcaserve.operations.service import Service
from pcaserve.registry import LoadedModel
from pcaserve.registry.aliases import build_model_not_found_error
from pcaserve.registry.commands import StaleParentError, StoreOptions
from pcaserve.registry.references import DEFAULT_ALIAS, Reference
from pcaserve.registry.schemas import VersionDocument
from pcaserve.tables import ExpectedColumns, Table

# The means and covariances of two versions determine a batch of one or two rows exactly, and constrain a few more.
MIN_BATCH_ROWS = 10
# Concurrent partial fits of one model are serialized, because all but one would have to be repeated.
_PARTIAL_FIT_LOCKS = [threading.Lock() for _ in range(32)]


def fit_and_store_version(
    service: Service, name: str, source: Table | BlockSource, request: TrainingRequest, store_options: StoreOptions
) -> VersionDocument:
    """Run a fit or a partial fit, according to the class of `request`, and store the new version."""
    if isinstance(request, FitRequest):
        return _fit_new_version(service, name, source, request.to_fit_options(), store_options)
    allows_small_batch = isinstance(request, PartialFitRequest) and request.allow_small_batch
    min_row_count = MIN_BATCH_ROWS if not allows_small_batch and service.keys.has_restricted_keys() else 0
    return _extend_latest_version(service, name, source, store_options, min_row_count)


def get_expected_fit_columns(service: Service, name: str, request: TrainingRequest) -> ExpectedColumns:
    if isinstance(request, FitRequest):
        role_columns = request.id_column, request.label_column, request.time_column, request.series_column
        text_columns = *filter(None, role_columns), *(request.categorical or ())
        return ExpectedColumns(text_columns=text_columns, is_training=True)
    return replace(_load_parent(service, name).model.expected_columns, is_training=True)


def _fit_new_version(
    service: Service, name: str, source: Table | BlockSource, options: FitOptions, store_options: StoreOptions
) -> VersionDocument:
    latest_version = default_model = None
    with suppress(Damaged):  # a refit must be able to replace a damaged version
        latest_version = service.cache.load_latest_version(name)
    with suppress(Damaged, NotFound):
        default_model = service.cache.get_model(Reference(name, DEFAULT_ALIAS)).model
    result = fit_new_model(source, options, latest_version.model if latest_version else None, default_model)
    raise_if_cancelled()
    return service.registry.add_version(name, result, "fit", store_options)


def _extend_latest_version(
    service: Service, name: str, source: Table | BlockSource, store_options: StoreOptions, min_row_count: int
) -> VersionDocument:
    """Store a partial fit of the latest version. Retry if another process stores a version first."""
    with _PARTIAL_FIT_LOCKS[hash(name) % len(_PARTIAL_FIT_LOCKS)]:
        while True:
            parent = _load_parent(service, name)
            training_state = service.registry_reader.load_training_state(name, parent.version)
            result = fit_model_incrementally(source, FitResult(parent.model, training_state), min_row_count)
            raise_if_cancelled()
            with suppress(StaleParentError):
                return service.registry.add_version(name, result, "partial_fit", store_options, parent.version)


def _load_parent(service: Service, name: str) -> LoadedModel:
    if parent := service.cache.load_latest_version(name):
        return parent
    raise build_model_not_found_error(name)
