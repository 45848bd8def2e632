"""Real servers and real databases for the tests."""

import glob
import io
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import httpx2
import numpy as np
import psycopg


def find_free_port():
    with socket.socket() as probe_socket:
        probe_socket.bind(("127.0.0.1", 0))
        return probe_socket.getsockname()[1]


def wait_until(predicate, timeout=20, interval=0.05):
    """Poll `predicate` and return its first true result. Fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"predicate was not true within {timeout} s"
        time.sleep(interval)
    return result


def make_unique_name():
    return f"m{uuid.uuid4().hex[:12]}"


def make_npy_body(array):
    """Return the request arguments that send `array` as a .npy file."""
    file = io.BytesIO()
    np.save(file, array)
    return {"content": file.getvalue(), "headers": {"Content-Type": "application/x-npy"}}


def make_csv_body(text):
    return {"content": text, "headers": {"Content-Type": "text/csv"}}


class Server:
    """`pcaserve serve` in a subprocess. Keyword arguments become PCASERVE_* variables."""

    def __init__(self, directory, database_url=None, workers=1, wrapper=(), **settings):
        self.directory = Path(directory)
        self.database_url = database_url or f"sqlite:///{self.directory}/registry.db"
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = self.directory / f"server-{self.port}.log"
        self.command = [*wrapper, sys.executable, "-m", "pcaserve", "serve"]
        self.command += ["--port", str(self.port), "--workers", str(workers)]
        settings["database_url"] = self.database_url
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("PCASERVE_")}
        self.environment |= {f"PCASERVE_{name.upper()}": str(value) for name, value in settings.items()}
        key = str(settings.get("admin_keys", "")).split(",")[0]
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.http = httpx2.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.http.close()
        self.stop()

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, cwd=self.directory, env=self.environment, stdout=log, stderr=log, start_new_session=True
            )
        wait_until(self._is_ready, timeout=60, interval=0.03)
        return self

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(20)
        except subprocess.TimeoutExpired:
            self.kill()
            raise

    def kill(self):
        """Send SIGKILL to the server's process group, simulating a machine failure."""
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def fit(self, rows, name=None, columns=None, **options):
        """Fit `rows` and return the new version's metadata."""
        table = {"rows": np.asarray(rows).tolist()} | ({"columns": list(columns)} if columns else {})
        response = self.http.post(f"/v1/models/{name or make_unique_name()}/fit", json=table, params=options)
        assert response.status_code == 201, response.text
        return response.json()

    def score(self, model, operation, rows, **options):
        response = self.http.post(f"/v1/models/{model}/{operation}", json=np.asarray(rows).tolist(), params=options)
        assert response.status_code == 200, response.text
        return response.json()

    def _is_ready(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return self.http.get("/readyz").is_success
        except httpx2.TransportError:
            return False


def find_postgres_bin_directory():
    """Return the directory of `initdb`, or None. Debian installs it outside the PATH."""
    initdb_paths = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb")) or [shutil.which("initdb")]  # noqa: PTH207
    return initdb_paths[-1] and Path(initdb_paths[-1]).parent


class Postgres:
    """A PostgreSQL server on loopback, private to the test run."""

    def __init__(self):
        # Not under pytest's directory, which the postgres user cannot enter when tests run as root.
        self.directory = Path(tempfile.mkdtemp(prefix="pcaserve-postgres-"))
        self.port = find_free_port()
        self.user = "postgres" if os.geteuid() == 0 else None

    def __enter__(self):
        if self.user:
            shutil.chown(self.directory, self.user)
        self.run_program("initdb", "-D", "data", "-U", "test", "--auth=trust", "--no-sync", "-E", "UTF8", "--no-locale")
        return self.start()

    def __exit__(self, *_):
        if (self.directory / "data/postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.directory)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.directory} -c fsync=off"
        self.run_program("pg_ctl", "-D", "data", "-l", "log", "-o", options, "-w", "start")
        return self

    def stop(self, mode="fast"):
        self.run_program("pg_ctl", "-D", "data", "-m", mode, "-w", "stop")

    def create_database(self):
        name, address = make_unique_name(), f"postgresql://test@127.0.0.1:{self.port}"
        with psycopg.connect(f"{address}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{address}/{name}"

    def run_program(self, program, *arguments):
        command = [find_postgres_bin_directory() / program, *arguments]
        subprocess.run(command, cwd=self.directory, user=self.user, check=True, capture_output=True)
