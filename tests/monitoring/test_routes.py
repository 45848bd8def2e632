import io
from datetime import UTC, datetime, timedelta

import pytest
import scipy.sparse

from tests.harness import make_npy_body, wait_until
from tests.monitoring.support import (
    FEATURES,
    IMMEDIATE_RULES,
    generate_faulty_rows,
    generate_normal_rows,
    get_metric,
    list_alerts,
    open_server_alert,
    parse_metric,
    set_rules,
)

CLIENT_HEADERS = {"Authorization": "Bearer client-key"}
TOMORROW = (datetime.now(UTC) + timedelta(days=1)).isoformat()


@pytest.fixture
def model(server, name):
    server.fit(generate_normal_rows(500), name, FEATURES, n_components=2, alpha=0.2)
    return name


def test_every_scoring_operation_is_monitored(any_server, name):
    any_server.fit(generate_normal_rows(500), name, FEATURES, n_components=2, alpha=0.2)
    set_rules(any_server, name, IMMEDIATE_RULES)
    any_server.score(name, "transform", generate_faulty_rows(1_000), monitor=False)
    any_server.score(f"{name}@1", "reconstruct", [[1, 2]], input="scores")
    any_server.http.post(f"/v1/models/{name}/transform?monitor=false", json=[[1]])
    any_server.http.post(f"/v1/models/{name}/transform", json=[[1]])
    any_server.score(name, "reconstruct", generate_faulty_rows(20))
    any_server.score(name, "anomaly-score", generate_faulty_rows(30))
    any_server.http.post(
        f"/v1/models/{name}/transform", **make_npy_body(generate_faulty_rows(50_000).astype("float32"))
    )

    def get_complete_traffic():
        response = any_server.http.get(f"/v1/models/{name}/monitor")
        return response.json()["requests"] >= 4 and response

    response = wait_until(get_complete_traffic)
    traffic = response.json()
    assert (response.headers["model-version"], traffic["model"], traffic["span"]) == ("1", name, "hour")
    assert (traffic["requests"], traffic["rejected_requests"], traffic["rows"]) == (4, 1, 50_050)
    assert sum(period["rows"] for period in traffic["items"]) == 50_050
    assert (traffic["share_flagged"], traffic["top_features"][0]["name"]) == (1, "c")
    result = any_server.score(name, "anomaly-score", generate_faulty_rows(101), alpha=0.01, monitor=False)
    assert traffic["limits"] == result["limits"]
    assert traffic["reconstruction_error"]["p50"] == pytest.approx(sorted(result["reconstruction_error"])[50], rel=0.1)
    (alert,) = list_alerts(any_server, name)
    assert alert["message"].startswith(f"{name}@1: 100% of the newest rows exceeded the reconstruction_error limit.")
    metrics = any_server.http.get("/metrics").text
    assert parse_metric(metrics, "pcaserve_rows_total", model=name) == 50_050
    assert parse_metric(metrics, "pcaserve_reconstruction_error_ratio_bucket", model=name, le="1.0") == 0
    assert parse_metric(metrics, "pcaserve_reconstruction_error_ratio_count", model=name) == pytest.approx(50_050)
    assert parse_metric(metrics, "pcaserve_alerts_firing", model=name) == 1
    assert parse_metric(metrics, "pcaserve_max_score", model=name) == traffic["max_score"]


def test_model_without_traffic_has_empty_summary(server, model):
    traffic = server.http.get(f"/v1/models/{model}/monitor", params={"span": "month"}).json()
    assert (traffic["rows"], traffic["share_flagged"], traffic["items"]) == (0, None, [])


def test_alerts_are_listed_newest_first(server, model):
    set_rules(server, model, [{"name": rule, "min_seconds": 0} for rule in ("reconstruction_error", "anomaly_rate")])
    server.score(model, "transform", generate_faulty_rows(50))
    wait_until(lambda: list_alerts(server, model))
    set_rules(server, model, IMMEDIATE_RULES)
    assert [alert["rule"] for alert in list_alerts(server, model)] == ["anomaly_rate", "reconstruction_error"]
    assert [alert["reason"] for alert in list_alerts(server, model, state="resolved")] == ["rule_disabled"]
    assert list_alerts(server, model, severity="warning") == list_alerts(server, model, series="a") == []
    cursor = server.http.get("/v1/alerts", params={"model": model, "limit": 1}).json()["next"]
    assert list_alerts(server, model, cursor=cursor) == list_alerts(server, model, state="firing") != []
    # The resolved alert stays active for a minute, so that a scrape cannot miss it.
    assert get_metric(server, "pcaserve_alerts_firing", model=model) == 1
    assert get_metric(server, "pcaserve_alerts_active", model=model, severity="critical") == 2


def test_empty_rows_and_unrelated_alias_move_do_not_resolve_alert(server, name):
    open_server_alert(server, name)
    server.fit(generate_normal_rows(500), name, FEATURES, n_components=2)
    for version in (1, 2):
        server.http.put(f"/v1/models/{name}/aliases/staging", json={"version": version}).raise_for_status()
    server.http.post(f"/v1/models/{name}/transform?missing=impute", json=[[None] * 8] * 200).raise_for_status()
    wait_until(lambda: server.http.get(f"/v1/models/{name}/monitor").json()["rows"] == 300)
    assert [alert["state"] for alert in list_alerts(server, name)] == ["firing"]


def test_put_replaces_all_rules(server, model):
    def get_rules():
        return server.http.get(f"/v1/models/{model}/alert-rules").json()["items"]

    defaults = get_rules()
    assert [rule["name"] for rule in defaults if not rule["enabled"]] == ["no_data"]
    assert [defaults[0][key] for key in ("share", "min_rows", "min_seconds")] == [0.2, 50, 5]
    assert set_rules(server, model, defaults) == defaults
    updated_rules = set_rules(
        server, model, [{"name": "no_data", "after_seconds": 60}, {"name": "anomaly_rate", "share": 1}]
    )
    assert updated_rules == get_rules()
    assert (updated_rules[1]["resolve_share"], updated_rules[3]["enabled"]) == (0.25, True)
    assert set_rules(server, model, []) == defaults


@pytest.mark.parametrize(
    ("items", "expected_text"),
    [
        ([{"name": "drift"}], "reconstruction_error"),
        ([{"name": "anomaly_rate", "share": 20}], "share"),
        ([{"name": "anomaly_rate", "min_rows": True}], "min_rows"),
        ([{"name": "anomaly_rate", "resolve_share": 0.2}], "must be below share=0.2"),
        ([{"name": "anomaly_rate", "after_seconds": 5}], "has no after_seconds"),
        ([{"name": "anomaly_rate", "url": "elsewhere"}], "url"),
        ([{"name": "feature_drift", "threshold": 2}], "between 0 and 1"),
        ([{"name": "no_data", "enabled": True}], "requires after_seconds"),
        ([{"name": "no_data"}] * 2, "twice"),
    ],
)
def test_invalid_rule_error_names_parameter(server, name, items, expected_text):
    response = server.http.put(f"/v1/models/{name}/alert-rules", json={"items": items})
    assert response.status_code == 422
    assert expected_text in response.json()["detail"]


@pytest.mark.parametrize(
    ("fields", "expected_text"),
    [
        ({"ends_at": "2020-01-01T00:00:00Z"}, "after the current time"),
        ({"starts_at": "2099-01-02T00:00:00Z"}, "after starts_at"),
        ({"ends_at": "2099-01-01T00:00:00"}, "timezone"),
        ({"rule": "drift"}, "rule"),
        ({"comment": "\0"}, "comment"),
    ],
)
def test_invalid_silence_error_names_field(server, name, fields, expected_text):
    response = server.http.post("/v1/silences", json={"model": name, "ends_at": "2099-01-01T00:00:00Z"} | fields)
    assert response.status_code == 422
    assert expected_text in response.json()["detail"]


def test_unknown_resources_and_options_are_rejected(server, model):
    for method, path, body in (
        ("GET", "/v1/models/absent/monitor", None),
        ("GET", "/v1/models/absent/alert-rules", None),
        ("PUT", "/v1/models/absent/alert-rules", {"items": []}),
        ("GET", f"/v1/alerts/{2**40}", None),
        ("POST", f"/v1/alerts/{2**40}/acknowledge", None),
        ("POST", "/v1/silences", {"model": "absent", "ends_at": TOMORROW}),
        ("DELETE", f"/v1/silences/{2**40}", None),
    ):
        assert server.http.request(method, path, json=body).status_code == 404, path
    for path in (f"/v1/models/{model}/monitor?hours=1", "/v1/alerts?state=open", f"/v1/alerts?model={model}@1"):
        assert server.http.get(path).status_code == 422


def test_acknowledgement_and_silence_record_actor_and_comment(any_server, name):
    path = f"/v1/alerts/{open_server_alert(any_server, name)['id']}"
    active_count = get_metric(any_server, "pcaserve_alerts_active", model=name)
    assert any_server.http.post(f"{path}/acknowledge").json()["acknowledged_at"]
    any_server.http.post(f"{path}/acknowledge", json={"comment": "Replacing sensor c"})
    response = any_server.http.post("/v1/silences", json={"model": name, "ends_at": TOMORROW, "comment": "Repair"})
    silence, alert = response.json(), any_server.http.get(path).json()
    assert (response.status_code, silence["state"], silence["created_by"]) == (201, "active", "local")
    assert (alert["acknowledged_by"], alert["acknowledgement_comment"]) == ("local", "Replacing sensor c")
    assert (alert["state"], alert["silenced"]) == ("firing", True)
    assert get_metric(any_server, "pcaserve_alerts_active", model=name) == active_count > 0
    assert any_server.http.get("/v1/silences", params={"model": name, "state": "active"}).json()["items"] == [silence]
    assert any_server.http.delete(f"/v1/silences/{silence['id']}").status_code == 204
    assert any_server.http.get("/v1/silences", params={"model": name, "state": "active"}).json()["items"] == []
    assert not any_server.http.get(path).json()["silenced"]


def test_client_key_reads_alerts_without_feature_values(authenticated_server, name):
    http, rules_path = authenticated_server.http, f"/v1/models/{name}/alert-rules"
    alert_path = f"/v1/alerts/{open_server_alert(authenticated_server, name)['id']}"
    for path in (rules_path, f"/v1/models/{name}/monitor", "/v1/alerts", alert_path, "/metrics"):
        assert http.get(path, headers=CLIENT_HEADERS).status_code == 200
        assert http.get(path, headers={"Authorization": ""}).status_code == 401
    assert http.put(rules_path, json={"items": []}, headers=CLIENT_HEADERS).status_code == 403
    assert http.post(f"{alert_path}/acknowledge", headers=CLIENT_HEADERS).status_code == 403
    assert http.get(alert_path).json()["timeline"]["features"][0]["name"] == "c"
    assert http.get(alert_path, headers=CLIENT_HEADERS).json()["timeline"]["features"] == []


def test_requests_cannot_create_metric_labels(server, name):
    server.http.get(f"/{name}")
    server.http.post(f"/v1/models/{name}/transform", json=[[1]])
    assert name not in server.http.get("/metrics").text
    assert get_metric(server, "pcaserve_requests_total", route="transform", status="404") >= 1


def test_responses_are_filtered_by_key_model_globs(authenticated_server, name):
    http, other_name = authenticated_server.http, f"other-{name}"
    alert_ids, silence_ids = [], []
    for model_name in (name, other_name):
        alert_ids.append(open_server_alert(authenticated_server, model_name)["id"])
        silence_ids.append(http.post("/v1/silences", json={"model": model_name, "ends_at": TOMORROW}).json()["id"])
    key = http.post("/v1/keys", json={"name": f"ops-{name}", "role": "operator", "models": [f"{name}*"]}).json()["key"]
    headers = {"Authorization": f"Bearer {key}"}
    for path in ("/v1/alerts", "/v1/silences", "/metrics"):
        text = http.get(path, headers=headers).text
        assert (name in text, other_name in text) == (True, False)
    for method, template, ids, status_code in (
        ("GET", "/v1/alerts/{}", alert_ids, 200),
        ("POST", "/v1/alerts/{}/acknowledge", alert_ids, 200),
        ("DELETE", "/v1/silences/{}", silence_ids, 204),
    ):
        responses = [http.request(method, template.format(record_id), headers=headers) for record_id in ids]
        assert [response.status_code for response in responses] == [status_code, 404]
    assert (
        http.post("/v1/silences", json={"model": other_name, "ends_at": TOMORROW}, headers=headers).status_code == 403
    )
    assert list_alerts(authenticated_server, name)[0]["acknowledged_by"] == f"ops-{name}"


def test_sparse_requests_are_monitored(server, name):
    def post_sparse_rows(operation, matrix, **options):
        scipy.sparse.save_npz(file := io.BytesIO(), matrix)
        headers = {"Content-Type": "application/x-scipy-sparse"}
        path = f"/v1/models/{name}/{operation}"
        server.http.post(path, content=file.getvalue(), headers=headers, params=options).raise_for_status()

    matrix = scipy.sparse.random_array((1_000, 300), density=0.05, format="csr", rng=0)
    post_sparse_rows("fit", matrix, n_components=3)
    matrix[700, matrix[[700]].indices[0]] = 1_000
    post_sparse_rows("anomaly-score", matrix)
    (alert,) = wait_until(lambda: list_alerts(server, name))
    assert (alert["rule"], alert["top_features"][0]["name"]) == ("extreme_score", f"x{matrix[[700]].indices[0]}")
    assert server.http.get(f"/v1/models/{name}/monitor").json()["rows"] == 1_000
