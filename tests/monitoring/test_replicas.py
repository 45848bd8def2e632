"""Monitoring with several server processes, crashes and database outages."""

import json

from tests.harness import Postgres, Server, wait_until
from tests.monitoring.support import (
    FEATURES,
    IMMEDIATE_RULES,
    SECRET,
    LoopbackReceiver,
    generate_faulty_rows,
    generate_normal_rows,
    get_metric,
    list_alerts,
    set_rules,
)


def test_replicas_deliver_each_event_once_across_crash(postgres, tmp_path):
    receiver = LoopbackReceiver()
    settings = {"database_url": postgres.create_database(), "webhook_urls": receiver.url, "webhook_secret": SECRET}
    with Server(tmp_path, **settings) as first_server, Server(tmp_path, **settings) as second_server:
        first_server.fit(generate_normal_rows(500), "plant", FEATURES, n_components=2)
        set_rules(first_server, "plant", IMMEDIATE_RULES)
        # Neither replica receives `min_rows` by itself.
        for server in (first_server, second_server):
            server.score("plant", "transform", generate_faulty_rows(30))
        wait_until(lambda: get_metric(second_server, "pcaserve_webhook_deliveries_failing"))
        for server in (first_server, second_server):
            server.score("plant", "transform", generate_faulty_rows(100))
        wait_until(lambda: get_metric(first_server, "pcaserve_rows_total") == 260)
        (alert,) = list_alerts(first_server, "plant")
        first_server.kill()
        second_server.kill()

        with receiver:
            receiver.can_respond.clear()
            first_server.start()
            wait_until(lambda: receiver.requests, timeout=40)
            # Scoring and rule evaluation continue while the receiver blocks.
            first_server.score("plant", "transform", generate_normal_rows(100))
            wait_until(lambda: list_alerts(first_server, "plant", state="resolved"))
            receiver.can_respond.set()
            wait_until(lambda: not get_metric(first_server, "pcaserve_webhook_deliveries_pending"))
    events = [(event["type"], event["data"]["id"]) for event in receiver.get_verified_events()]
    assert events == [("alert.firing", alert["id"]), ("alert.resolved", alert["id"])]
    log = first_server.log.read_text() + second_server.log.read_text()
    assert {"alert_resolved", "webhook_delivered"} <= {json.loads(line)["event"] for line in log.splitlines()}
    assert "secret-token" not in log


def test_request_metrics_are_summed_over_workers(tmp_path):
    temporary_directory = tmp_path / "temporary"
    temporary_directory.mkdir()
    server = Server(tmp_path, workers=2)
    server.environment["TMPDIR"] = str(temporary_directory)
    with server:
        server.fit(generate_normal_rows(50), "plant")
        server.http.headers["connection"] = "close"  # so that either worker can accept each request
        counts = []

        def have_both_workers_scored_rows():
            server.score("plant", "transform", generate_normal_rows(3))
            counts.append(get_metric(server, "pcaserve_requests_total", route="transform"))
            return sum("transform" in path.read_text() for path in temporary_directory.glob("*/*.json")) == 2

        wait_until(have_both_workers_scored_rows, interval=0)
        assert counts == sorted(counts)
        wait_until(
            lambda: get_metric(server, "pcaserve_request_duration_seconds_count", route="transform") == len(counts)
        )
        wait_until(lambda: get_metric(server, "pcaserve_rows_total") == 3 * len(counts))
    assert list(temporary_directory.iterdir()) == []


def test_rows_scored_during_database_outage_are_counted(postgres, tmp_path):
    with Postgres() as database_server, Server(tmp_path, database_server.create_database()) as server:
        server.fit(generate_normal_rows(500), "plant", FEATURES, n_components=2)
        set_rules(server, "plant", IMMEDIATE_RULES)
        server.score("plant", "transform", generate_normal_rows(1))
        database_server.stop()
        server.score("plant", "transform", generate_faulty_rows(100))
        wait_until(lambda: '"task":"monitor"' in server.log.read_text())
        assert "pcaserve_database_up 0.0" in server.http.get("/metrics").text
        assert get_metric(server, "pcaserve_requests_total", route="transform", status="200") == 2
        database_server.start()
        wait_until(lambda: get_metric(server, "pcaserve_alerts_firing"))

        # Rows scored just before a shutdown are counted too.
        server.score("plant", "transform", generate_faulty_rows(10))
        server.stop()
        server.start()
        assert get_metric(server, "pcaserve_rows_total") == 111
