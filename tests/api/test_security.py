import json
import os
import subprocess
import sys

import httpx2
import pytest

from tests.harness import Server, wait_until
from tests.model.samples import SMALL_ROWS


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Host": "rebound.example"}, "foreign_host"),
        ({"Host": "127.0.0.1.rebound.example"}, "foreign_host"),
        ({"Origin": "https://other.example"}, "foreign_origin"),
        ({"Origin": "http://127.0.0.1:1"}, "foreign_origin"),
        ({"Origin": "null"}, "foreign_origin"),
        ({"Forwarded": "for=203.0.113.7"}, "proxied_request"),
        ({"X-Forwarded-For": "203.0.113.7"}, "proxied_request"),
        ({"X-Real-IP": "203.0.113.7"}, "proxied_request"),
    ],
)
def test_keyless_server_rejects_foreign_and_proxied_requests(server, headers, code):
    for response in (
        server.http.get("/v1/models", headers=headers),
        server.http.post("/v1/models/m/transform", headers=headers),
    ):
        assert (response.status_code, response.json()["code"]) == (403, code)


def test_keyless_server_accepts_local_and_same_origin_requests(server):
    for headers in ({"Host": "localhost:8000"}, {"Host": "[::1]:8000"}, {"Origin": server.url}):
        assert server.http.get("/v1/models", headers=headers).status_code == 200


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (["--host", "0.0.0.0"], {}, "PCASERVE_ADMIN_KEYS="),
        ([], {"PCASERVE_MAX_BODY_BYTES": "lots"}, "PCASERVE_MAX_BODY_BYTES"),
        ([], {"PCASERVE_DATABASE_URL": "mysql://host/database"}, "postgresql://"),
        ([], {"PCASERVE_DATABASE_URL": "sqlite:///no/such/directory.db"}, "no/such/directory.db"),
    ],
)
def test_invalid_configuration_exits_with_error_message(tmp_path, arguments, settings, message):
    command = [sys.executable, "-m", "pcaserve", "serve", *arguments]
    process = subprocess.run(
        command, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True, timeout=60
    )
    assert process.returncode == 1
    assert message in process.stderr
    assert "Traceback" not in process.stderr


@pytest.mark.parametrize(
    ("authorization", "scoring_status", "fitting_status"),
    [
        ("", 401, 401),
        ("Bearer", 401, 401),
        ("Bearer admin-ke", 401, 401),
        ("Basic admin-key", 401, 401),
        ("Bearer client-key", 200, 403),
        ("bearer admin-key", 200, 201),
    ],
)
def test_authorization_header_determines_status(authenticated_server, authorization, scoring_status, fitting_status):
    url = "/v1/models/" + authenticated_server.fit(SMALL_ROWS)["model"]
    for operation, status in (("transform", scoring_status), ("fit", fitting_status)):
        response = authenticated_server.http.post(
            f"{url}/{operation}", json=SMALL_ROWS.tolist(), headers={"Authorization": authorization}
        )
        assert response.status_code == status
        assert ("WWW-Authenticate" in response.headers) == (status == 401)


def test_health_checks_and_static_pages_require_no_key(authenticated_server):
    with httpx2.Client(base_url=authenticated_server.url, trust_env=False) as anonymous_client:
        assert {
            anonymous_client.get(path).status_code for path in ("/healthz", "/readyz", "/docs", "/openapi.json")
        } == {200}
        assert {anonymous_client.get(path).status_code for path in ("/v1/models", "/metrics", "/anything")} == {401}


def test_body_limit_applies_to_every_route_type(tmp_path):
    with Server(tmp_path, max_body_bytes=500) as server:
        server.fit(SMALL_ROWS, "m")
        body, headers = b" " * 501, {"Content-Type": "application/json"}
        for method, path in (("POST", "fit"), ("POST", "transform"), ("PUT", "aliases/a")):
            for content in (body, iter([body[:300], body[300:]])):
                response = server.http.request(method, f"/v1/models/m/{path}", content=content, headers=headers)
                assert (response.status_code, response.json()["code"]) == (413, "body_too_large")


def test_request_log_is_json_without_data_or_keys(authenticated_server, name):
    body = {"rows": [[271828, 1], [2, 3], [4, "secret cell"]]}
    response = authenticated_server.http.post(
        f"/v1/models/{name}/fit?description=private", json=body, headers={"X-Request-ID": name}
    )
    assert response.headers["X-Request-ID"] == name
    text = wait_until(lambda: name in (text := authenticated_server.log.read_text()) and text)
    (event,) = (event for event in map(json.loads, text.splitlines()) if event.get("request_id") == name)
    assert (event["status"], event["code"]) == (422, response.json()["code"])
    assert not any(word in text for word in ("secret cell", "private", "admin-key"))


def test_every_response_has_nosniff(server):
    url = "/v1/models/" + server.fit(SMALL_ROWS)["model"]
    responses = [
        server.http.post(f"{url}/transform", json=SMALL_ROWS.tolist()),
        server.http.post(f"{url}/transform", json=[[1]]),
        server.http.get(url),
        server.http.get("/missing"),
        server.http.get("/healthz", headers={"X-Padding": "a" * 70_000}),
    ]
    assert [response.status_code for response in responses] == [200, 422, 200, 404, 431]
    assert [response.headers.get_list("X-Content-Type-Options") for response in responses] == [["nosniff"]] * 5


def test_supervisor_process_logs_its_address(tmp_path):
    with Server(tmp_path, workers=2) as server:
        assert wait_until(lambda: server.url in server.log.read_text(), 5)
