"""Reverse proxies, cross-origin requests, trace ids and protocol upgrades."""

import json
import shutil
import subprocess
from contextlib import contextmanager

import httpx2
import pytest

from tests.harness import Server, find_free_port, wait_until
from tests.system.production.support import ROWS, RawClient, assert_problem

ORIGIN = "https://app.example"
TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"
NGINX_CONFIG = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
    server {{ listen 127.0.0.1:{port}; {locations} }}
}}
"""


@pytest.fixture(scope="module")
def sub_path_server(tmp_path_factory):
    settings = {"admin_keys": "admin-key", "public_url": "https://ml.example/pca/", "cors_origins": ORIGIN}
    with Server(tmp_path_factory.mktemp("server"), **settings) as server:
        server.fit(ROWS, "m")
        yield server


@contextmanager
def run_nginx(directory, locations):
    """Yield the URL of an nginx that serves `locations`."""
    if not (nginx := shutil.which("nginx") or shutil.which("/usr/sbin/nginx")):
        pytest.skip("nginx is not installed")
    port = find_free_port()
    (directory / "nginx.conf").write_text(NGINX_CONFIG.format(port=port, locations=locations))
    with subprocess.Popen([nginx, "-p", directory, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            wait_until((directory / "nginx.pid").exists)  # written after the socket is listening
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


@pytest.mark.parametrize("upstream_path", ["/", ""], ids=["prefix stripped", "prefix kept"])
def test_urls_behind_nginx_include_sub_path_and_scheme(sub_path_server, tmp_path, name, upstream_path):
    location = f"""location /pca/ {{
        proxy_pass {sub_path_server.url}{upstream_path};
        proxy_set_header Host $http_host;
        proxy_set_header X-Forwarded-Proto https;
    }}"""
    headers = {"Authorization": "Bearer admin-key"}
    with run_nginx(tmp_path, location) as url, httpx2.Client(base_url=url, headers=headers, trust_env=False) as http:
        version_path = http.post(f"/pca/v1/models/{name}/fit", json=ROWS.tolist()).headers["Location"]
        assert version_path == f"/pca/v1/models/{name}@1"
        assert http.post(f"{version_path}/transform", json=ROWS.tolist()).json()["version"] == 1
        assert http.get("/pca/v1/models/").headers["Location"] == f"{url.replace('http', 'https')}/pca/v1/models"
        assert http.get("/pca/openapi.json").json()["servers"] == [{"url": "/pca"}]
        assert "/pca/openapi.json" in http.get("/pca/docs").text
        assert http.get("/pca/static-offline-docs/swagger-ui.css").is_success
        assert_problem(http.delete(f"/pca/v1/models/{name}?version=1"), 422, "unknown_option")
        assert_problem(http.get("/pca/v1/models", headers={"Authorization": ""}), 401, "key_required")


def test_web_pages_load_behind_nginx_sub_path(sub_path_server, tmp_path, browser):
    with run_nginx(tmp_path, f"location /pca/ {{ proxy_pass {sub_path_server.url}/; }}") as url:
        page, responses = browser.new_page(extra_http_headers={"Authorization": "Bearer admin-key"}), []
        page.on("response", lambda response: responses.append((response.url, response.ok)))
        page.goto(f"{url}/pca/")
        page.get_by_role("link", name="m", exact=True).click()
        page.wait_for_load_state("networkidle")
        page.close()
    assert any("/pca/v1/models/m" in response_url for response_url, _ in responses)
    assert [response_url for response_url, is_ok in responses if not is_ok] == []


def test_keyless_server_rejects_nginx_with_default_configuration(server, tmp_path):
    with run_nginx(tmp_path, f"location / {{ proxy_pass {server.url}; proxy_http_version 1.0; }}") as url:
        assert_problem(httpx2.get(f"{url}/v1/models", trust_env=False), 403, "proxied_request")


@pytest.mark.parametrize(("prefix", "expected_prefix"), [("/a/b/", "/a/b"), ("//other.example", ""), ("/'<", "")])
def test_forwarded_prefix_is_validated(authenticated_server, name, prefix, expected_prefix):
    headers = {"X-Forwarded-Prefix": prefix}
    response = authenticated_server.http.post(f"/v1/models/{name}/fit", json=ROWS.tolist(), headers=headers)
    assert response.headers["Location"] == f"{expected_prefix}/v1/models/{name}@1"


@pytest.mark.parametrize(("origin", "allowed_origin"), [(ORIGIN, ORIGIN), ("https://other.example", None)])
def test_cors_allows_only_listed_origins(sub_path_server, origin, allowed_origin):
    path, anonymous_headers = "/v1/models/m/transform", {"Origin": origin, "Authorization": ""}
    preflight_headers = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    preflight_response = sub_path_server.http.options(path, headers=anonymous_headers | preflight_headers)
    success_response = sub_path_server.http.post(path, json=ROWS.tolist(), headers={"Origin": origin})
    error_response = sub_path_server.http.post(path, headers=anonymous_headers)
    responses = preflight_response, success_response, error_response
    assert preflight_response.is_success == (origin == ORIGIN)
    assert (success_response.status_code, error_response.status_code) == (200, 401)
    assert {response.headers.get("Access-Control-Allow-Origin") for response in responses} == {allowed_origin}
    assert "Model-Version" in success_response.headers["Access-Control-Expose-Headers"]


def test_trace_id_is_logged_only_from_valid_traceparent(server, name):
    trace_ids = {
        f"00-{TRACE_ID}-00f067aa0ba902b7-01": TRACE_ID,
        f"01-{TRACE_ID}-00f067aa0ba902b7-01-future": TRACE_ID,
        f"00-{TRACE_ID}-00f067aa0ba902b7-01-future": None,
        f"ff-{TRACE_ID}-00f067aa0ba902b7-01": None,
        f"00-{'0' * 32}-00f067aa0ba902b7-01": None,
        f"00-{TRACE_ID}-{'0' * 16}-01": None,
        "secret": None,
    }
    for traceparent in trace_ids:
        server.http.get("/healthz", headers={"traceparent": traceparent, "X-Request-Id": name}).raise_for_status()
    wait_until(lambda: server.log.read_text().count(name) == len(trace_ids))
    events = [json.loads(line) for line in server.log.read_text().splitlines() if name in line]
    assert [event.get("trace_id") for event in events] == list(trace_ids.values())


@pytest.mark.parametrize("is_chunked", [False, True])
def test_h2c_upgrade_is_ignored_and_body_is_read(server, name, is_chunked):
    body = json.dumps(ROWS.tolist()).encode()
    upgrade_headers = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
    with RawClient(server) as client:
        for version in (1, 2):  # the connection stays usable
            client.send_headers(
                f"/v1/models/{name}/fit", None if is_chunked else len(body), extra_headers=upgrade_headers
            )
            client.sendall(b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body) if is_chunked else body)
            status, document = client.read_response()
            assert (status, document["version"], document["n_samples"]) == (201, version, len(ROWS))
