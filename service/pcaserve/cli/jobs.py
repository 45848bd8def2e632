"""Commands that list, await and cancel jobs. The fitting and scoring commands start jobs, given --source."""

from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument, Exit, Option

from pcaserve.cli.formatting import print_version
from pcaserve.cli.options import JsonFlag, ListLimit, ServerOptions
from pcaserve.cli.output import ColumnSource, Percentage, print_items, print_json, print_result, print_status
lazy from pcaserve_client import Client
lazy from pcaserve_client.schemas import Job

type ResultPrinter = Callable[[Any, bool], None]

JobId = Annotated[str, Argument(metavar="JOB", description="The job's id.")]

_SIGINT_EXIT_CODE = 130


def list_jobs(
    *,
    state: Annotated[str | None, Option(description="queued, running, succeeded, failed or cancelled.")] = None,
    limit: ListLimit = 50,
    as_json: JsonFlag = False,
    server: ServerOptions,
) -> None:
    """List the jobs, newest first."""
    columns: dict[str, ColumnSource] = {
        "Job": "id",
        "State": "state",
        "Progress": lambda job: Percentage(job["progress"]),
        "Operation": "operation",
        "Model": lambda job: job["model"] + (f"@{job['version']}" if job["version"] else ""),
        "Started": "created_at",
        "Source": "source",
    }
    print_items(server.client.jobs(state, limit=limit), columns, as_json, "No jobs match.")


def wait_for_job(job_id: JobId, *, as_json: JsonFlag = False, server: ServerOptions) -> None:
    """Wait for a job, and print its result."""
    _print_job_result(_await_result(server.client, job_id), as_json)


def cancel_job(job_id: JobId, *, as_json: JsonFlag = False, server: ServerOptions) -> None:
    """Cancel a job."""
    document = server.client.cancel(job_id)
    print_result(document, f"Job {job_id} is {document['state']}.", as_json)


def _print_job_result(result: Any, as_json: bool) -> None:
    if "explained_variance" in result:
        print_version(result, as_json)
    elif "files" in result:
        flagged_text = "" if result["flagged_rows"] is None else f"; {result['flagged_rows']:,} are flagged"
        summary = "Wrote {rows:,} rows to {destination}, from {model}@{version}".format_map(result)
        print_result(result, f"{summary}{flagged_text}.", as_json)
    else:
        print_json(result)


def follow_job(
    client: Client, job: Job, should_wait: bool, as_json: bool, print_job_result: ResultPrinter = _print_job_result
) -> None:
    """Wait for `job` and print its result if `should_wait` is true, and otherwise print its id."""
    if should_wait:
        print_status(f"Started job {job['id']}.")
        print_job_result(_await_result(client, job["id"]), as_json)
    else:
        print_result(job, job["id"], as_json)


def _await_result(client: Client, job_id: str) -> Any:
    try:
        return client.wait(job_id)
    except KeyboardInterrupt:
        print_status(f"The job is still running. Use `pcaserve wait {job_id}` or `pcaserve cancel {job_id}`.")
        raise Exit(_SIGINT_EXIT_CODE) from None


COMMANDS = {"jobs": list_jobs, "wait": wait_for_job, "cancel": cancel_job}
