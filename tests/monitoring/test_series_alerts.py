"""The alert details and metrics of time-series models."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import wait_until
from tests.timeseries.support import TRAINING_STEPS, ModelClient, add_fault, generate_fleet


def test_series_alert_has_observations_and_series_score_metric(any_server):
    hosts, fault_step = range(12), TRAINING_STEPS + 15
    fleet = ModelClient.fit_fleet(any_server, hosts)
    rows = add_fault(generate_fleet(TRAINING_STEPS, 20, hosts), "h4", "disk", 40, fault_step)
    fleet.observe_rows(rows)
    (alert,) = fleet.list_alerts(rule="series_anomaly", series="h4")
    timeline = any_server.http.get(f"/v1/alerts/{alert['id']}").json()["timeline"]
    feature, host_rows = timeline["features"][0], rows.filter(host="h4")
    assert (feature["name"], feature["observed"]) == ("disk", pytest.approx(host_rows["disk"].to_list()))
    assert max(timeline["score"][:15]) < alert["threshold"] < max(timeline["score"])
    assert feature["observed"][15] - feature["expected"][15] == pytest.approx(40, abs=6)

    families = {family.name: family for family in text_string_to_metric_families(any_server.http.get("/metrics").text)}
    samples = [sample for sample in families["pcaserve_series_score"].samples if sample.labels["model"] == fleet.name]
    assert (len(samples), max(samples, key=lambda sample: sample.value).labels["series"]) == (10, "h4")
    wait_until(lambda: fleet.send_request("GET", "/monitor")["rows"] == len(rows))
    assert fleet.send_request("GET", "/monitor")["max_score"] == pytest.approx(alert["peak_score"])
