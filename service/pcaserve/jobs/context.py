"""The context of one attempt at a job, in its worker process."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pcaserve.database.task_queue import Lease
from pcaserve.datasets.executors.base import Executor
from pcaserve.datasets.formats.base import ScanConfig
from pcaserve.datasets.progress import Progress
from pcaserve.datasets.source import FileBlockSource
from pcaserve.jobs.schemas import JobSpecification
from pcaserve.operations.service import Service
from pcaserve.registry import LoadedModel, Reference
from pcaserve.storage import DataRoots
from pcaserve.storage.source_listing import list_source


@dataclass(frozen=True)
class JobContext:
    service: Service
    lease: Lease
    executor: Executor
    report_progress: Callable[[float], None]

    @cached_property
    def specification(self) -> JobSpecification:
        return JobSpecification.model_validate(self.lease.payload)

    @cached_property
    def roots(self) -> DataRoots:
        return DataRoots(self.service.settings.data_roots)

    def load_model(self) -> LoadedModel:
        """Load the version that was resolved when the job was submitted."""
        return self.service.cache.get_model(Reference(self.specification.model, self.specification.version or 0))

    def open_source[T: FileBlockSource](self, source_class: type[T], config: ScanConfig, pass_count: int = 1) -> T:
        """List and partition the job's source. `pass_count` is an estimate, used only for progress."""
        files = list_source(self.roots, self.specification.options["source"])
        return source_class(files, config, self.executor, Progress(self.report_progress, pass_count))

    def save_state(self, **fields: Any) -> None:
        """Update fields of the stored `JobSpecification`, for later attempts."""
        with self.service.database.write() as connection:
            self.lease.update_payload(connection, **JobSpecification.to_stored_fields(**fields))

    def record_success(self, result: dict[str, Any]) -> None:
        with self.service.database.write() as connection:
            self.lease.complete_task(connection, result)
