"""Batching, retries and errors, tested through a proxy that injects faults."""

import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pcaserve import Client, errors
from pcaserve.api.error_handlers import build_problem, get_status
from pcaserve_client import scoring, transport
from tests.client.samples import FEATURES, ReferencePCA, make_rows
from tests.harness import find_free_port

FORWARD, DROP_RESPONSE = "forward", "drop the response"
BUSY = 503, "application/problem+json", b'{"status": 503, "code": "busy", "detail": "Try again."}'
DATABASE_UNAVAILABLE = 503, BUSY[1], b'{"status": 503, "code": "database_unavailable", "detail": "No database."}'


class FaultInjectingHandler(BaseHTTPRequestHandler):
    """Forwards a request or injects a fault, as `server.choose_action(request_number, body_size)` returns."""

    def handle_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, self.headers["Content-Type"]))
        action, headers = self.server.choose_action(len(self.server.requests), len(body)), {}
        if action in (FORWARD, DROP_RESPONSE):
            response = self.server.upstream.request(self.command, self.path, content=body, headers=dict(self.headers))
            if action == DROP_RESPONSE:
                return
            action, headers = (response.status_code, None, response.content), dict(response.headers)
        self.send_response_only(action[0])
        for name, value in (headers or {"Content-Type": action[1]}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(action[2])

    do_GET = do_POST = do_PUT = do_DELETE = handle_request


@pytest.fixture
def proxy(server, monkeypatch):
    monkeypatch.setattr(transport, "_MIN_BACKOFF_SECONDS", 0.001)
    with ThreadingHTTPServer(("127.0.0.1", 0), FaultInjectingHandler) as proxy_server:
        proxy_server.upstream, proxy_server.requests, proxy_server.choose_action = server.http, [], lambda *_: FORWARD
        threading.Thread(target=proxy_server.serve_forever, args=[0.01]).start()
        with Client(f"http://127.0.0.1:{proxy_server.server_port}") as proxy_server.client:
            yield proxy_server
        proxy_server.shutdown()


def inject_on_first_request(action):
    return lambda request_number, _: action if request_number == 1 else FORWARD


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(scoring, "MAX_BATCH_BYTES", 2_000)


@pytest.mark.usefixtures("small_batches")
def test_batches_use_one_version_while_alias_moves(proxy, client, model, frame):
    client.fit(model, make_rows(seed=3) * [1, 9, 1, 1], n_components=2, scale=False)

    def move_alias(request_number, _):
        if request_number == 2:
            client.set_alias(model, "default", 2, force=True)
        return FORWARD

    proxy.choose_action = move_alias
    scores = proxy.client.transform(model, frame)
    assert len(proxy.requests) > 2
    assert {media_type for _, media_type in proxy.requests} == {"application/vnd.apache.arrow.stream"}
    assert_allclose(scores[["PC1", "PC2"]], ReferencePCA(make_rows()).transform(make_rows()), atol=1e-10)
    assert scores["tag"].equals(frame["tag"])


@pytest.mark.usefixtures("small_batches")
def test_row_numbers_refer_to_whole_table(client, model):
    rows = np.tile(make_rows().mean(axis=0), (200, 1))
    rows[150, 1] += 50
    assert [entry["row"] for entry in client.explain(model, rows)] == [150]
    rows[150, 1] = np.nan
    with pytest.raises(errors.Invalid, match="row 150, column 'flow'") as error_info:
        client.transform(model, rows)
    assert error_info.value.fields["row"] == 150


def test_batch_size_is_reduced_after_413(proxy, model):
    proxy.choose_action = lambda _, body_size: (
        (413, "text/html", b"<h1>Too large</h1>") if body_size > 1_000 else FORWARD
    )
    assert_allclose(
        proxy.client.transform(model, make_rows()), ReferencePCA(make_rows()).transform(make_rows()), atol=1e-10
    )
    with pytest.raises(errors.TooLarge):
        proxy.client.transform(model, np.ones((8, 500)))


def test_lost_response_never_creates_two_versions(proxy, client, name):
    proxy.choose_action = lambda request_number, _: DROP_RESPONSE if request_number % 2 else FORWARD
    assert proxy.client.fit(name, make_rows())["version"] == 1
    assert proxy.client.partial_fit(name, make_rows(10))["n_samples"] == 130
    assert proxy.client.import_version(name, client.export_version(name))["version"] == 3
    assert (len(proxy.requests), len(client.versions(name))) == (6, 3)


@pytest.mark.parametrize("fault", [DROP_RESPONSE, BUSY, DATABASE_UNAVAILABLE, (502, "text/html", b"")])
def test_scoring_is_retried(proxy, model, fault):
    proxy.choose_action = inject_on_first_request(fault)
    assert proxy.client.transform(model, make_rows()).shape == (120, 2)


@pytest.mark.parametrize("fault", [DROP_RESPONSE, DATABASE_UNAVAILABLE])
@pytest.mark.parametrize(
    "mutate_registry",
    [lambda client, model: client.delete(model), lambda client, model: client.set_alias(model, "live", 1)],
)
def test_possibly_applied_mutation_is_not_retried(proxy, model, mutate_registry, fault):
    proxy.choose_action = inject_on_first_request(fault)
    with pytest.raises(errors.Unavailable):
        mutate_registry(proxy.client, model)
    assert len(proxy.requests) == 1


def test_mutation_rejected_as_busy_is_retried(proxy, model):
    proxy.choose_action = inject_on_first_request(BUSY)
    assert proxy.client.set_alias(model, "live", 1)["version"] == 1


def test_retries_are_bounded_and_client_errors_are_not_retried(proxy):
    with pytest.raises(errors.NotFound) as error_info:
        proxy.client.describe("absent")
    error = error_info.value
    assert (error.code, error.fields["status"], len(proxy.requests)) == ("model_not_found", 404, 1)
    assert "'absent'" in error.detail
    proxy.choose_action = lambda *_: BUSY
    with pytest.raises(errors.Unavailable):
        proxy.client.models()
    assert len(proxy.requests) == 1 + 4


def test_non_pcaserve_response_raises_error(proxy):
    proxy.choose_action = lambda *_: (200, "text/html", b"<h1>Sign in</h1>")
    for call in (proxy.client.models, lambda: proxy.client.transform("wine", make_rows())):
        with pytest.raises(errors.PcaserveError, match="not a pcaserve response"):
            call()


def test_connection_error_omits_password():
    with pytest.raises(errors.Unavailable, match=r"Cannot connect to http://127\.0\.0\.1:"):
        Client(f"http://me:secret@127.0.0.1:{find_free_port()}", retries=0).health()


@pytest.mark.parametrize("alias", ["..", "a/../..", "a?b", ""])
def test_name_cannot_select_another_route(proxy, model, alias):
    with pytest.raises(errors.Invalid):
        proxy.client.delete_alias(model, alias)
    assert not proxy.requests


def test_large_upload_receives_authentication_error(authenticated_server):
    with pytest.raises(errors.Unauthenticated):
        Client(authenticated_server.url, retries=0).fit("big", np.zeros((2**20, 4)))


def test_url_and_key_default_to_environment(authenticated_server, monkeypatch):
    monkeypatch.setenv("PCASERVE_URL", authenticated_server.url)
    monkeypatch.setenv("PCASERVE_API_KEY", "client-key\n")
    client = Client()
    assert client.models("none-such") == []
    assert "client-key" not in repr(client)
    with pytest.raises(errors.Forbidden):
        client.fit("wine", make_rows())
    with pytest.raises(errors.Misconfigured) as error_info:
        Client(api_key="sec\nret")
    assert "sec" not in str(error_info.value)


def test_error_class_matches_server_exception():
    server_errors = [error_class("code", "Detail.", row=1) for error_class in errors.PcaserveError.__subclasses__()]
    for error in filter(lambda error: get_status(error) != 500, server_errors):
        assert type(transport.parse_problem(build_problem(error))) is type(error)


def test_client_imports_no_server_code_or_frame_library(server, model):
    script = f"""
import sys
from pcaserve import Client
client = Client({server.url!r})
client.transform({model!r}, [[1, 2, 3, 4]])
client.download({model!r}).anomaly_score([[1, 2, 3, 4]])
print(*sys.modules)"""
    module_names = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "pcaserve.client" in module_names
    assert not module_names & {"fastapi", "starlette", "sqlalchemy", "pcaserve.api", "pandas", "polars", "sklearn"}


def test_process_exits_without_buffer_error(server, model):
    script = f"""
import numpy as np, polars as pl
from pcaserve import Client
client, frame = Client({server.url!r}), pl.DataFrame(np.ones((9, 4)), {FEATURES})
local_model = client.download({model!r})
results = client.transform({model!r}, frame), local_model.transform(frame), local_model.to_bytes()
try:
    client.transform("absent", frame)
except Exception as error:
    reference_cycle = [error]  # a reference cycle keeps the request body alive until the interpreter exits
    reference_cycle.append(reference_cycle)"""
    assert subprocess.run([sys.executable, "-X", "dev", "-c", script], capture_output=True, check=True).stderr == b""
