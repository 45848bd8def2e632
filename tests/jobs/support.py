"""Test data, job helpers, and real Dask and S3 servers."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest import mock

import httpx2
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pcaserve.datasets.executors.local import LocalExecutor
from pcaserve.datasets.formats.base import ScanConfig
from pcaserve.datasets.progress import Progress
from pcaserve.datasets.training_source import TrainingSource
from pcaserve.storage import DataRoots, source_file
from pcaserve.storage.source_listing import list_source
from pcaserve.tables import ExpectedColumns, ReadOptions
from tests.harness import find_free_port, wait_until

FINAL_STATES = ("succeeded", "failed", "cancelled")
S3_KEY, S3_SECRET = "test-key", "test-secret"


def make_correlated_rows(row_count, column_count, seed=0):
    """Return rows with large means and unequal scales. The distribution depends only on `column_count`."""
    mixing_matrix = np.random.default_rng(column_count).standard_normal((3, column_count))
    generator = np.random.default_rng(seed)
    values = generator.standard_normal((row_count, 3)) @ mixing_matrix + 0.3 * generator.standard_normal(
        (row_count, column_count)
    )
    return values * np.geomspace(0.01, 100, column_count) + 1_000


def make_column_names(column_count):
    return tuple(f"c{index}" for index in range(column_count))


def make_arrow_table(values):
    return pa.table(dict(zip(make_column_names(values.shape[1]), values.T, strict=True)))


def write_parquet(path, values, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(make_arrow_table(values), path, **options)


def open_source(path, expected_columns=None, root=None, **options):
    files = list_source(DataRoots([str(root or path.parent)]), str(path))
    config = ScanConfig(ReadOptions(**options), expected_columns or ExpectedColumns())
    return TrainingSource(files, config, LocalExecutor(), Progress(lambda fraction: None, 1))


def read_source_values(source):
    return np.vstack(source.reduce_blocks(lambda block, first_row: [block.values], list.__add__))


def submit_job(server, path, headers=None, **options):
    response = server.http.post(f"/v1/models/{path}", params=options, headers=headers)
    assert response.status_code == 202, response.text
    return response.headers["Location"]


def wait_for_job(server, location, predicate, timeout=60):
    def get_job_if_ready():
        job = server.http.get(location).json()
        assert predicate(job) or job["state"] not in FINAL_STATES, job
        return predicate(job) and job

    return wait_until(get_job_if_ready, timeout, interval=0.02)


def wait_for_state(server, location, state="succeeded", timeout=60):
    return wait_for_job(server, location, lambda job: job["state"] == state, timeout)


def run_job(server, path, state="succeeded", timeout=60, **options):
    return wait_for_state(server, submit_job(server, path, **options), state, timeout)


def get_job_process(server):
    """Return the worker process, which is the server's oldest child from `multiprocessing.spawn`."""

    def find_child():
        with suppress(psutil.NoSuchProcess):
            children = sorted(psutil.Process(server.process.pid).children(), key=psutil.Process.create_time)
            return next((child for child in children if "--multiprocessing-fork" in child.cmdline()), None)

    return wait_until(find_child, interval=0.005)


def list_files(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*"))


def assert_same_model(server, model, expected_model):
    """Compare a served version with `expected_model`, a `Model` fitted in memory."""
    document = server.http.get(f"/v1/models/{model}").json()
    parameters = server.http.get(f"/v1/models/{model}/parameters").json()
    assert document["n_samples"] == expected_model.metadata.n_samples
    np.testing.assert_allclose(document["explained_variance"], expected_model.metadata.explained_variance, rtol=1e-9)
    np.testing.assert_allclose(
        list(document["limits"].values()), list(expected_model.default_limits.values()), rtol=1e-9
    )
    np.testing.assert_allclose(parameters["mean"], expected_model.projection.spectrum.mean, rtol=1e-9)
    np.testing.assert_allclose(parameters["scale"], expected_model.projection.spectrum.scale, rtol=1e-9)
    np.testing.assert_allclose(
        parameters["components"], expected_model.projection.get_linear_map()[0], rtol=0, atol=1e-9
    )


@contextmanager
def start_process(command, directory, environment=None):
    with (directory / "log").open("ab") as log:
        variables = os.environ | (environment or {})
        process = subprocess.Popen(list(map(str, command)), cwd=directory, env=variables, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def is_listening(port):
    with socket.socket() as probe_socket:
        return probe_socket.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def start_dask_cluster(directory):
    """Yield a scheduler's address and its two worker processes, which are not restarted if killed."""
    from distributed import Client

    port = find_free_port()
    address = f"tcp://127.0.0.1:{port}"
    dask_command, loopback_arguments = [sys.executable, "-m", "dask"], ["--host", "127.0.0.1", "--no-dashboard"]
    loopback_arguments += ["--dashboard-address", "127.0.0.1:0"]
    environment = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with ExitStack() as stack:
        stack.enter_context(
            start_process([*dask_command, "scheduler", *loopback_arguments, "--port", port], directory, environment)
        )
        worker_command = [*dask_command, "worker", address, *loopback_arguments, "--no-nanny", "--nthreads", 1]
        worker_command += ["--local-directory", directory]
        workers = [stack.enter_context(start_process(worker_command, directory, environment)) for _ in range(2)]
        with Client(address, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, workers


@contextmanager
def connect_to_s3(port):
    """Yield a client of the S3 server on `port`, with a new bucket `data`, and point the AWS_* variables at it."""
    from s3fs import S3FileSystem

    endpoint = f"http://127.0.0.1:{port}"
    environment = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_ACCESS_KEY_ID": S3_KEY,
        "AWS_SECRET_ACCESS_KEY": S3_SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    # A cached client would keep the endpoint of an earlier test.
    S3FileSystem.clear_instance_cache()
    source_file._get_s3_store.cache_clear()
    with mock.patch.dict(os.environ, environment):
        s3 = S3FileSystem(endpoint_url=endpoint, key=S3_KEY, secret=S3_SECRET, use_listings_cache=False)
        s3.mkdir("data")
        yield s3


@contextmanager
def start_seaweedfs(directory):
    """Start an S3 server, and yield the client from `connect_to_s3`."""
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's `weed` is not on the PATH")
    ports = {component: find_free_port() for component in ("master", "volume", "filer", "s3")}
    identity = {"name": "test", "credentials": [{"accessKey": S3_KEY, "secretKey": S3_SECRET}], "actions": ["Admin"]}
    Path(directory, "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = ["weed", "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += [f"-dir={directory}", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]
    command += ["-master.peers=none", "-master.volumeSizeLimitMB=1024", "-volume.max=40"]
    command += [f"-{component}.port={port}" for component, port in ports.items()]
    command += [f"-{component}.port.grpc={find_free_port()}" for component in ports]
    with start_process(command, directory):
        wait_until(lambda: is_listening(ports["s3"]), 60)
        # A write before the volume server has registered is retried only after more than 10 s.
        status_url = f"http://127.0.0.1:{ports['master']}/dir/status"
        wait_until(lambda: httpx2.get(status_url, trust_env=False).json()["Topology"]["Max"], 60)
        with connect_to_s3(ports["s3"]) as s3:
            yield s3
