"""Prometheus as a source, with real Prometheus and Alertmanager processes."""

import itertools
import subprocess
import time
from contextlib import suppress
from datetime import datetime

import httpx2
import numpy as np
import pytest
from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import GaugeMetricFamily

from tests.harness import Server, wait_until
from tests.monitoring.programs import find_program, run_program
from tests.timeseries.support import FEATURES, ModelClient, generate_values

HOSTS = {"a": 10, "b": 50}
METRICS = FEATURES[:3]
STEP_SECONDS = 0.25
HISTORY_STEPS = 12_000
QUERIES = {metric: f"node_{metric}" for metric in METRICS}


class Exporter:
    """An exporter of three gauges for each host, with new values at each scrape."""

    def __init__(self):
        self.offsets = np.zeros((len(HOSTS), len(METRICS)))
        self._rows = [itertools.cycle(generate_values(5_000, [level, 1])) for level in HOSTS.values()]

    def collect(self):
        families = [GaugeMetricFamily(f"node_{metric}", "", labels=["host"]) for metric in METRICS]
        for (host, level), rows, offsets in zip(HOSTS.items(), self._rows, self.offsets, strict=True):
            for family, value in zip(families, level + offsets + next(rows)[: len(METRICS)], strict=True):
                family.add_metric([host], value)
        return families


@pytest.fixture(scope="module")
def exporter():
    registry, collector = CollectorRegistry(), Exporter()
    registry.register(collector)
    server, thread = start_http_server(0, "127.0.0.1", registry)
    collector.address = f"127.0.0.1:{server.server_port}"
    yield collector
    server.shutdown()
    server.server_close()
    thread.join()


@pytest.fixture(scope="module")
def history():
    """Return the timestamps and each host's values of the 50 minutes up to now. Every 100th `cpu` value is NaN."""
    timestamps = int(time.time()) - STEP_SECONDS * np.arange(HISTORY_STEPS)[::-1]
    # Every other row, since the exporter is scraped twice per step.
    values = {host: level + generate_values(2 * HISTORY_STEPS, level)[::2] for host, level in HOSTS.items()}
    values["a"][::100, 0] = np.nan
    return timestamps, values


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory, exporter, history):
    directory, (timestamps, values) = tmp_path_factory.mktemp("prometheus"), history
    lines = [
        f'node_{metric}{{host="{host}",instance="{exporter.address}",job="node"}} {value} {timestamp}\n'
        for index, metric in enumerate(METRICS)
        for host in HOSTS
        for value, timestamp in zip(values[host][:, index], timestamps, strict=True)
    ]
    (directory / "history.txt").write_text("".join(lines).replace(" nan ", " NaN ") + "# EOF\n")
    command = [find_program("promtool"), "tsdb", "create-blocks-from", "openmetrics", "history.txt", "data"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    job = {"job_name": "node", "scrape_interval": "125ms", "static_configs": [{"targets": [exporter.address]}]}
    arguments = {"scrape_configs": [job]}, f"--storage.tsdb.path={directory}/data"
    with run_program(["prometheus"], directory, *arguments) as url:
        yield url


@pytest.fixture(scope="module")
def alertmanager(tmp_path_factory):
    directory = tmp_path_factory.mktemp("alertmanager")
    config = {"route": {"receiver": "none"}, "receivers": [{"name": "none"}]}
    arguments = config, f"--storage.path={directory}", "--cluster.listen-address="
    with run_program(["alertmanager", "prometheus-alertmanager"], directory, *arguments) as url:
        yield url


@pytest.fixture(scope="module")
def connected_server(tmp_path_factory, postgres, prometheus, alertmanager):
    """Start two workers, each with a poller, on PostgreSQL."""
    settings = {"prometheus_url": prometheus, "alertmanager_url": alertmanager}
    keys = {"admin_keys": "admin-key", "client_keys": "client-key"}
    with Server(tmp_path_factory.mktemp("server"), postgres.create_database(), workers=2, **settings, **keys) as server:
        yield server


@pytest.fixture
def query(history):
    start, end = history[0][[0, -1]].tolist()
    return {"queries": QUERIES, "series_label": "host", "start": start, "end": end, "step": "250ms"}


def get_json(url):
    with suppress(httpx2.HTTPError):
        return httpx2.get(url, trust_env=False).raise_for_status().json()


def test_fit_and_backtest_split_ranges_above_prometheus_point_limit(connected_server, name, query, history):
    model = ModelClient(connected_server, name)
    document = model.send_request("POST", "/fit", 201, json={"prometheus": query})
    assert (document["features"], document["n_samples"]) == (METRICS, 2 * HISTORY_STEPS)
    assert (document["time_series"]["series_count"], document["time_series"]["interval_seconds"]) == (2, STEP_SECONDS)
    expected_mean = np.nanmean(np.vstack(list(history[1].values())), axis=0)[:3]
    assert model.send_request("GET", "/parameters")["mean"][1:] == pytest.approx(expected_mean[1:], rel=1e-12)

    result = model.send_request("POST", "/backtest", json={"prometheus": query})
    assert sorted(zip(result["series"], result["timestamps"], strict=True)) == [*itertools.product(HOSTS, history[0])]
    assert np.mean(result["is_anomaly"]) < 0.02
    client_headers = {"Authorization": "Bearer client-key"}
    model.send_request("POST", "/backtest", 403, json={"prometheus": query}, headers=client_headers)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"queries": {"cpu": "node_cpu{"}}, "prometheus_query_failed"),
        ({"queries": QUERIES | {"other": "absent_metric"}}, "prometheus_no_data"),
        ({"queries": {"cpu": "sum(node_cpu)"}}, "prometheus_ambiguous_series"),
        ({"series_label": "job"}, "prometheus_ambiguous_series"),
        ({"series_label": None}, "prometheus_ambiguous_series"),
        ({"start": "now", "end": "now-1h"}, "invalid_option"),
        ({"step": "soon"}, "invalid_option"),
        ({"url": "http://127.0.0.1"}, "unknown_option"),
    ],
)
def test_invalid_query_is_rejected_with_specific_error_code(connected_server, name, query, change, code):
    body = {"prometheus": query | {"step": "30s"} | change}
    assert ModelClient(connected_server, name).send_request("POST", "/fit", 422, json=body)["code"] == code


def test_source_requires_prometheus_url_and_fitted_queries(connected_server, sqlite_fleet):
    assert (
        sqlite_fleet.send_request("PUT", "/source", 409, json={"enabled": True})["code"] == "prometheus_not_configured"
    )
    model = ModelClient.fit_fleet(connected_server)
    assert model.send_request("PUT", "/source", 409, json={"enabled": True})["code"] == "no_prometheus_queries"
    assert model.send_request("GET", "/source")["enabled"] is False


def test_exporter_fault_fires_and_resolves_in_alertmanager(connected_server, name, query, exporter, alertmanager):
    def list_pushed_alerts():
        return [alert for alert in get_json(f"{alertmanager}/api/v2/alerts") or () if alert["labels"]["model"] == name]

    def get_polled_until():
        return datetime.fromisoformat(model.send_request("GET", "/source")["polled_until"]).timestamp()

    model = ModelClient(connected_server, name)
    model.send_request("POST", "/fit", 201, json={"prometheus": query | {"start": query["end"] - 500}})
    model.send_request(
        "PUT", "/alert-rules", json={"items": [{"name": "series_anomaly", "false_alerts_per_week": 0.01}]}
    )
    assert model.send_request("PUT", "/source", json={"enabled": True})["queries"] == QUERIES
    exporter.offsets[1, 2] = 100
    (alert,) = wait_until(list_pushed_alerts, timeout=60)
    exporter.offsets[:] = 0
    assert alert["labels"].items() >= {"series": "b", "severity": "critical"}.items()
    assert "disk" in str(alert["annotations"])

    # The rows of an outage are read afterwards, each exactly once.
    connected_server.kill()
    restart_time = time.time()
    connected_server.start()
    wait_until(lambda: get_polled_until() > restart_time and not list_pushed_alerts(), timeout=60)
    assert model.summarize_alerts() == [("series_anomaly", "b", "recovered")]
    model.send_request("DELETE", "/source", 204)
    items = model.list_items("/observations", series="a", limit=1_000)
    seconds = [query["end"], *(datetime.fromisoformat(item["timestamp"]).timestamp() for item in items)]
    assert set(np.diff(seconds)) == {STEP_SECONDS}
