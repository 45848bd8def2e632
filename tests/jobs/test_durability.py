"""Jobs whose process or server exits, or whose lease expires."""

import time
from contextlib import closing

import numpy as np
import psutil
import pytest
from sqlalchemy import update

from pcaserve.database import Database, task_queue
from pcaserve.database.schema.tasks import tasks
from pcaserve.datasets.executors.local import LocalExecutor
from pcaserve.jobs import queue
from pcaserve.jobs.context import JobContext
from pcaserve.jobs.fitting import run_fit_job
from pcaserve.jobs.schemas import JobSpecification
from pcaserve.jobs.scoring import run_scoring_job
from pcaserve.model import FitOptions, fit_new_model
from pcaserve.operations.service import Service
from pcaserve.registry import Reference
from pcaserve.settings import Settings
from pcaserve.tables import Table
from tests.harness import Server, wait_until
from tests.jobs.support import (
    assert_same_model,
    get_job_process,
    list_files,
    make_correlated_rows,
    run_job,
    submit_job,
    wait_for_job,
    wait_for_state,
)

VALUES = make_correlated_rows(60_000, 4)


@pytest.fixture(scope="module")
def slow_source(root):
    """Create many small files, so that a job can be observed in progress."""
    (root / "slow").mkdir()
    for index, rows in enumerate(np.split(VALUES, 1_000)):
        np.save(root / f"slow/{index}.npy", rows)
    return root / "slow"


def is_in_progress(job):
    return job["state"] == "running" and job["progress"] > 0.1


def update_all_tasks(database, **values):
    with database.write() as connection:
        connection.execute(update(tasks).values(**values))


def test_fit_stores_one_version_after_sigterm_and_sigkill(create_database, root, slow_source, tmp_path):
    with (
        Server(tmp_path, create_database(), data_roots=root) as server,
        closing(Database(server.database_url)) as database,
    ):
        location = submit_job(server, "m/fit", source=slow_source, n_components=2)
        wait_for_job(server, location, is_in_progress)
        server.stop()
        task = queue.get_job(database, location.rpartition("/")[2])
        assert (task.state, task.payload["excused"]) == ("queued", 1)
        assert task.due_at <= time.time()

        server.start()
        wait_for_job(server, location, lambda job: job["attempts"] == 2 and 0 < job["progress"] != task.progress)
        server.kill()
        update_all_tasks(database, due_at=0)  # expires the lease immediately
        server.start()
        assert wait_for_state(server, location)["attempts"] == 3
        assert [item["version"] for item in server.http.get("/v1/models/m/versions").json()["items"]] == [1]
        assert_same_model(server, "m", fit_new_model(Table(VALUES), FitOptions(n_components=2)).model)


def test_repeatedly_killed_job_fails_and_discards_staged_files(job_server, slow_source, directory):
    model = job_server.fit(VALUES[:100])["model"]
    location = submit_job(job_server, f"{model}/transform", source=slow_source, destination=directory / "out.npy")
    staged_files = []
    for _ in range(3):
        (staged_file,) = wait_until(
            lambda: [name for name in list_files(directory) if name not in staged_files], interval=0.005
        )
        get_job_process(job_server).kill()
        assert list_files(directory) == [staged_file]
        staged_files.append(staged_file)
    job = wait_for_state(job_server, location, "failed")
    assert (job["error"]["code"], job["attempts"]) == ("worker_lost", 3)
    wait_until(lambda: not list_files(directory))


def test_cancellation_kills_worker_and_discards_staged_file(job_server, slow_source, directory):
    model = job_server.fit(VALUES[:100])["model"]
    location = submit_job(job_server, f"{model}/transform", source=slow_source, destination=directory / "out.npy")
    wait_until(lambda: list_files(directory), interval=0.005)
    process = get_job_process(job_server)
    process.suspend()
    assert job_server.http.delete(location).json()["state"] == "cancelled"
    wait_until(lambda: not process.is_running() and not list_files(directory))


def test_worker_is_reused_after_success_and_replaced_if_killed_while_idle(job_server, directory, name):
    np.save(directory / "in.npy", VALUES[:100])
    run_job(job_server, f"{name}/fit", source=directory)
    process = get_job_process(job_server)
    run_job(job_server, f"{name}/fit", source=directory)
    assert get_job_process(job_server) == process
    process.kill()
    wait_until(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE)
    assert run_job(job_server, f"{name}/fit", source=directory)["version"] == 3


@pytest.fixture
def service(create_database, tmp_path):
    np.save(tmp_path / "in.npy", VALUES[:100])
    service = Service(Settings(database_url=create_database(), data_roots=[str(tmp_path)]))
    with service.run_background_tasks():
        yield service


def enqueue_test_job(service, operation, **options):
    specification = JobSpecification(operation=operation, model="m", version=1, options={"source": "in.npy"} | options)
    return queue.enqueue_job(service.database, specification, None, lambda: None).id


def claim_next_attempt(service):
    """Claim the job with an already expired lease, so that it can be claimed again."""
    lease = task_queue.claim_task(service.database, queue.JOB_QUEUE, 0)
    return JobContext(service, lease, LocalExecutor(), lambda fraction: None)


def test_stale_attempt_stores_no_version(service):
    job = enqueue_test_job(service, "fit")
    stale_context, current_context = claim_next_attempt(service), claim_next_attempt(service)
    run_fit_job(current_context)
    with pytest.raises(task_queue.LeaseLostError):
        run_fit_job(stale_context)
    assert queue.get_job(service.database, job).outcome["version"] == 1
    assert service.registry_reader.get_document(Reference("m", "latest")).version == 1


def test_output_published_before_crash_is_recognized(service, tmp_path):
    enqueue_test_job(service, "fit")
    run_fit_job(claim_next_attempt(service))
    job = enqueue_test_job(service, "transform", destination="out.csv")
    run_scoring_job(claim_next_attempt(service))
    update_all_tasks(service.database, outcome=None)
    with service.database.write() as connection:  # as if the last transaction had never been committed
        connection.execute(update(tasks).filter_by(id=job).values(state="running"))
    run_scoring_job(claim_next_attempt(service))
    assert queue.get_job(service.database, job).outcome["rows"] == 100


def test_only_finished_jobs_expire(service):
    open_job, old_job = enqueue_test_job(service, "fit"), enqueue_test_job(service, "fit")
    queue.cancel_job(service.database, old_job)
    update_all_tasks(service.database, updated_at=time.time() - 8 * 86_400)
    recent_job = queue.cancel_job(service.database, enqueue_test_job(service, "fit")).id
    queue.delete_expired_jobs(service.database)
    assert [task.id for task in queue.list_jobs(service.database, queue.PageRequest(), None)[0]] == [
        open_job,
        recent_job,
    ]
