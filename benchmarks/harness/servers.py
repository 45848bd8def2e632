"""Servers as child processes: on loopback, pinned to one core, and killed when the block ends."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path

import psutil

from benchmarks.harness.data import JSON
from benchmarks.results import InvalidMeasurement

HOST = "127.0.0.1"
SERVER_CORE, LOAD_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
START_TIMEOUT_SECONDS = 60
RESPONSE_TIMEOUT_SECONDS = 120


@dataclass(frozen=True, slots=True)
class Request:
    path: str
    body: bytes | None = field(default=None, repr=False)
    media_type: str = JSON
    accept: str = JSON


@dataclass(slots=True)
class Server:
    name: str
    port: int
    # The working directory, which contains its log.
    directory: Path
    process: psutil.Popen
    key: str | None = None
    seconds_to_ready: float = 0.0

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def open_connection(self) -> closing[HTTPConnection]:
        return closing(HTTPConnection(HOST, self.port, timeout=RESPONSE_TIMEOUT_SECONDS))

    def build_headers(self, request: Request) -> dict[str, str]:
        headers = {"Content-Type": request.media_type, "Accept": request.accept}
        return headers | {"Authorization": f"Bearer {self.key}"} if self.key else headers

    def send_request(self, request: Request, connection: HTTPConnection | None = None) -> bytes:
        """POST `request` if it has a body, else GET it. Return the response body, or raise on an error status."""
        if connection is None:
            with self.open_connection() as new_connection:
                return self.send_request(request, new_connection)
        method = "GET" if request.body is None else "POST"
        connection.request(method, request.path, request.body, self.build_headers(request))
        response = connection.getresponse()
        body = response.read()
        if response.status >= 300:
            raise self.build_error(f"responded to {request.path} with {response.status}: {body[:500]!r}")
        return body

    def build_error(self, description: str) -> InvalidMeasurement:
        log = (self.directory / "log").read_text(errors="replace")
        return InvalidMeasurement(f"{self.name} {description}\nEnd of its log:\n{log[-2_000:]}")

    def list_processes(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def get_cpu_seconds(self) -> float:
        return float(sum(sum(process.cpu_times()[:2]) for process in self.list_processes()))

    def get_resident_bytes(self) -> int:
        return int(sum(process.memory_info().rss for process in self.list_processes()))


def find_free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def pin_to_core(core: int, *command: object) -> list[str]:
    return ["taskset", "--cpu-list", str(core), *map(str, command)]


@contextmanager
def pin_to_load_core() -> Iterator[None]:
    """Pin this thread, and the threads that it starts, to the load generator's core."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {LOAD_CORE})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


@contextmanager
def start_server(
    name: str, command: Sequence[object], readiness_path: str, settings: Mapping[str, str]
) -> Iterator[Server]:
    """Run `command --port N` in an empty directory, and wait until `readiness_path` responds."""
    # The caller's settings could point a benchmark at a real database or webhook.
    environment = {key: value for key, value in os.environ.items() if not key.upper().startswith("PCASERVE_")}
    port = find_free_port()
    with tempfile.TemporaryDirectory(prefix="benchmark-") as directory, Path(directory, "log").open("wb") as log:
        start_time = time.perf_counter()
        process = psutil.Popen(
            pin_to_core(SERVER_CORE, *command, "--port", port),
            cwd=directory,
            env={**environment, **settings},
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            server = Server(name, port, Path(directory), process)
            wait_until_ready(server, readiness_path)
            server.seconds_to_ready = time.perf_counter() - start_time
            yield server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def wait_until_ready(server: Server, path: str) -> None:
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while server.process.poll() is None and time.monotonic() < deadline:
        with suppress(ConnectionError, InvalidMeasurement):
            server.send_request(Request(path))
            return
        time.sleep(0.01)
    raise server.build_error("did not start")


@contextmanager
def start_pcaserve(**settings: str) -> Iterator[Server]:
    """Start the service with keys and default settings, overridden by `settings` such as `data_roots=`."""
    key = secrets.token_urlsafe(32)
    settings = {"admin_keys": key, "client_keys": secrets.token_urlsafe(32), **settings}
    variables = {f"PCASERVE_{name.upper()}": value for name, value in settings.items()}
    command = [Path(sys.executable).with_name("pcaserve"), "serve"]
    with start_server("pcaserve", command, "/readyz", variables) as server:
        server.key = key
        yield server


def build_fit_request(model: str, component_count: int, body: bytes, media_type: str) -> Request:
    return Request(f"/v1/models/{model}/fit?n_components={component_count}", body, media_type)
