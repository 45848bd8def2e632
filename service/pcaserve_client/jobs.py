"""Calls that start, poll and cancel jobs on files that the server reads itself."""

import time
from collections.abc import Callable
from typing import Any, Unpack

from pcaserve_client.errors import Conflict, Unavailable
from pcaserve_client.options import AnomalyOptions, FitOptions, PartialFitOptions, ReconstructOptions, TransformOptions
from pcaserve_client.progress import open_progress_bar
from pcaserve_client.schemas import Job
from pcaserve_client.transport import Options, Transport, format_path, parse_problem

_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.05, 1.0
# Jobs persist across a server restart, so polling continues during an outage of this duration.
_OUTAGE_TIMEOUT_SECONDS = 120


class JobCalls(Transport):
    async def start_fit(self, name: str, source: str, **options: Unpack[FitOptions]) -> Job:
        """Start a fit of `source`: a file, directory or glob under the server's `PCASERVE_DATA_ROOTS`."""
        return await self._start_job("fit", name, source, options)

    async def start_partial_fit(self, name: str, source: str, **options: Unpack[PartialFitOptions]) -> Job:
        """Start a `partial_fit` of the files in `source`."""
        return await self._start_job("partial-fit", name, source, options)

    async def start_transform(
        self, model: str, source: str, destination: str, overwrite: bool = False, **options: Unpack[TransformOptions]
    ) -> Job:
        """Start a `transform` of the files in `source`, which writes `destination` on the server."""
        return await self._start_job("transform", model, source, options, destination=destination, overwrite=overwrite)

    async def start_reconstruct(
        self, model: str, source: str, destination: str, overwrite: bool = False, **options: Unpack[ReconstructOptions]
    ) -> Job:
        """Start a `reconstruct` of the files in `source`, which writes `destination` on the server."""
        return await self._start_job(
            "reconstruct", model, source, options, destination=destination, overwrite=overwrite
        )

    async def start_anomaly_score(
        self, model: str, source: str, destination: str, overwrite: bool = False, **options: Unpack[AnomalyOptions]
    ) -> Job:
        """Start an `anomaly_score` of the files in `source`, which writes `destination` on the server."""
        return await self._start_job(
            "anomaly-score", model, source, options, destination=destination, overwrite=overwrite
        )

    async def jobs(self, state: str | None = None, *, limit: int | None = None) -> list[Job]:
        """List jobs, newest first. `state` is `queued`, `running`, `succeeded`, `failed` or `cancelled`."""
        return await self._list_items("/v1/jobs", {"state": state}, limit)

    async def job(self, job: Job | str) -> Job:
        """Return the current document of a job, given an earlier document or its id."""
        return await self._request_json("GET", _format_job_path(job))

    async def cancel(self, job: Job | str) -> Job:
        """Cancel a job, and return its document."""
        return await self._request_json("DELETE", _format_job_path(job), is_idempotent=True)

    async def wait(
        self, job: Job | str, *, timeout: float | None = None, progress: bool | Callable[[Job], None] = True
    ) -> Any:
        """Poll a job until it ends, and return its `result` or raise its error.

        After `timeout` seconds, raise `TimeoutError` and leave the job running. `progress` is either whether to render
        a progress bar in a terminal or notebook, or a callback that receives each polled document.
        """
        if progress is True:
            with open_progress_bar() as update_progress:
                return await self.wait(
                    job, timeout=timeout, progress=lambda status: update_progress(status["state"], status["progress"])
                )
        document, poll_seconds = await self.job(job), _MIN_POLL_SECONDS
        start_time = last_response_time = time.monotonic()
        while True:
            if progress:
                progress(document)
            if document["result"]:
                return document["result"]
            if document["error"]:
                raise parse_problem(document["error"])
            if document["state"] == "cancelled":
                raise Conflict("job_cancelled", f"Job {document['id']} was cancelled.")
            if timeout is not None and time.monotonic() - start_time >= timeout:
                raise TimeoutError(f"Job {document['id']} is still {document['state']} after {timeout:g} seconds.")
            await self._sleep(poll_seconds)
            poll_seconds = min(1.2 * poll_seconds, _MAX_POLL_SECONDS)
            try:
                document, last_response_time = await self.job(job), time.monotonic()
            except Unavailable:
                if time.monotonic() - last_response_time > _OUTAGE_TIMEOUT_SECONDS:
                    raise

    async def _start_job(self, operation: str, model: str, source: str, options: Options, **output_options: Any) -> Job:
        query = {"source": source, **output_options, **options}
        return await self._create_resource(format_path("/v1/models/{}/{}", model, operation), query, None)


def _format_job_path(job: Job | str) -> str:
    return format_path("/v1/jobs/{}", job if isinstance(job, str) else job["id"])
