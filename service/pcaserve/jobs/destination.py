"""Atomic writing of a job's destination, including recovery from a crash during an earlier attempt."""

from collections.abc import Callable, Iterable
from typing import Any

from pcaserve.datasets.formats import get_file_format
from pcaserve.errors import Invalid
from pcaserve.jobs.cleanup import discard_output
from pcaserve.jobs.context import JobContext
from pcaserve.storage import build_destination_exists_error, get_store
from pcaserve.storage.source_listing import require_outside_source

_MAX_MEAN_CELL_BYTES = 32  # as text


class Destination:
    def __init__(self, context: JobContext, overwrite: bool) -> None:
        self._context, self._overwrite = context, overwrite
        self._location = context.specification.options["destination"]
        self.path = context.roots.resolve_path(self._location)
        self.format = get_file_format(self._location)
        self._store = get_store(self.path)

    def prepare_output(self) -> bool:
        """Discard an earlier attempt's staged output, and check that the destination can be written.

        If an earlier attempt published its output and then crashed, record its success and return False.
        """
        specification = self._context.specification
        if specification.staged_output:
            discard_output(*specification.staged_output)
        if specification.pending_result and self._store.get_fingerprint(self.path) == specification.output_fingerprint:
            self._context.record_success(specification.pending_result)
            return False
        file_info = self._store.get_file_info(self.path)
        if file_info and file_info.is_directory:
            raise Invalid("invalid_path", f"The destination {self.path} is a directory, not a file.")
        if file_info and not self._overwrite:
            raise build_destination_exists_error(self.path)
        require_outside_source(self._context.roots, specification.options["source"], self._location, follow_links=True)
        return True

    def write_and_publish_file(
        self, chunks: Iterable[Any], shape: tuple[int, int], build_result: Callable[[], dict[str, Any]]
    ) -> None:
        """Write `chunks` from `format.encode_block`, then publish them and record `build_result()` as the result."""
        context, (row_count, column_count) = self._context, shape
        with self._store.stage_output(
            self.path,
            row_count * column_count * _MAX_MEAN_CELL_BYTES,
            lambda handle: context.save_state(staged_output=[self.path, handle]),
        ) as output:
            self.format.write_file(output.stream, chunks, row_count)
            result = build_result()
            context.save_state(output_fingerprint=output.finalize_output(), pending_result=result)
            # The job's row stays locked until the file is published, so a cancelled job never publishes.
            with context.service.database.write() as connection:
                context.lease.complete_task(connection, result)
                output.publish_output(self._overwrite)
