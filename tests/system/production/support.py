"""Fault injection, raw HTTP and database inspection for the system tests."""

import http.client
import json
import re
import socket
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
from sqlalchemy import select

from pcaserve.database import Database
from pcaserve.database.schema import metadata
from tests.model.samples import make_low_rank_rows

DOCS = Path(__file__).parents[3] / "docs"
ROWS = make_low_rank_rows(40, 4, 2)


def compute_expected_scores(training_rows, rows, n_components):
    """Compute scores with NumPy's SVD. The sign of each component is arbitrary."""
    mean, scale = training_rows.mean(axis=0), training_rows.std(axis=0, ddof=1)
    axes = np.linalg.svd((training_rows - mean) / scale, full_matrices=False)[2][:n_components]
    return (rows - mean) / scale @ axes.T


def assert_problem(response, status, code):
    assert (response.status_code, response.json().get("code")) == (status, code), response.text
    assert ("retry-after" in response.headers) == (status == 503)


def build_body_arguments(content, media_type, **headers):
    """Return the request arguments that send `content` as the body."""
    return {"content": content, "headers": {"Content-Type": media_type} | headers}


def build_gzip_arguments(content, media_type):
    return build_body_arguments(content, media_type, **{"Content-Encoding": "gzip"})


def get_process_tree(pid):
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def get_postgres_processes(postgres):
    return get_process_tree(int((postgres.directory / "data/postmaster.pid").read_text().split()[0]))


@contextmanager
def suspend_processes(processes):
    try:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


@contextmanager
def open_write_transaction(url):
    with closing(Database(url)) as database, database.write() as connection:
        yield connection


def read_all_tables(url):
    """Return the rows of every table, by table name."""
    with closing(Database(url)) as database, database.read() as connection:
        return {
            name: connection.execute(select(table).order_by(*table.primary_key)).all()
            for name, table in metadata.tables.items()
        }


class RawClient(socket.socket):
    """A socket for incomplete or malformed requests."""

    def __init__(self, server, timeout=20):
        super().__init__()
        self.settimeout(timeout)
        self.connect(("127.0.0.1", server.port))

    def send_headers(self, path, content_length=None, content_type="application/json", extra_headers=""):
        length_header = "Transfer-Encoding: chunked" if content_length is None else f"Content-Length: {content_length}"
        headers = f"Host: localhost\r\nContent-Type: {content_type}\r\n{length_header}\r\n{extra_headers}"
        self.sendall(f"POST {path} HTTP/1.1\r\n{headers}\r\n".encode())

    def send_headers_and_await_continue(self, path, content_length, content_type="application/json"):
        """Send `Expect: 100-continue`, and return when the server is waiting for the body."""
        self.send_headers(path, content_length, content_type, "Expect: 100-continue\r\n")
        assert self.recv(1_000).startswith(b"HTTP/1.1 100")

    def send_until_rejected(self, chunk, max_bytes):
        """Repeat `chunk` until the connection closes or `max_bytes` are sent. Return the number of bytes sent."""
        sent_bytes = 0
        with suppress(ConnectionError):
            while sent_bytes < max_bytes:
                self.sendall(chunk)
                sent_bytes += len(chunk)
        return sent_bytes

    def read_response(self):
        """Return the status and the parsed JSON body."""
        with http.client.HTTPResponse(self) as response:
            response.begin()
            return response.status, json.loads(response.read())

    def read_problem(self):
        status, problem = self.read_response()
        return status, problem["code"]


def get_shell_blocks(page, heading):
    """Return the shell code blocks in a section of the manual."""
    section = (DOCS / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```sh[^\n]*\n(.*?)```", section, re.DOTALL)
