"""The calls that take no table."""

import pytest
from numpy.testing import assert_allclose

from pcaserve import errors
from pcaserve_client import transport
from tests.client.samples import FEATURES, ReferencePCA, make_rows

ROWS = make_rows(3)


def test_registry_calls_cover_model_lifecycle(client, model, monkeypatch):
    monkeypatch.setattr(transport, "_PAGE_SIZE", 2)
    for seed in range(4):
        client.fit(model, make_rows(seed=seed))
    assert [version["version"] for version in client.versions(model)] == [1, 2, 3, 4, 5]
    client.set_alias(model, "live", 3, expected_version=0)
    with pytest.raises(errors.Conflict):
        client.set_alias(model, "live", 4, expected_version=2)
    assert client.models(model)[0]["aliases"] == {"default": 1, "live": 3}
    assert client.describe(f"{model}@live")["version"] == 3
    assert_allclose(client.parameters(model)["components"], ReferencePCA(make_rows()).pca.components_)
    client.delete_alias(model, "live")
    client.delete(f"{model}@3")
    client.delete(model)
    assert [event["event"] for event in client.history(model)[-3:]] == [
        "alias_deleted",
        "version_deleted",
        "model_deleted",
    ]


def test_analysis_calls_return_documents_and_plots(client, model, tmp_path):
    assert client.analysis(model, rotation="varimax")["components"] == ["RC1", "RC2"]
    assert_allclose(client.compare(model, f"{model}@1")["similarity"], 1)
    linear_model = client.feature_weights(model, ROWS[0, :2], intercept=3)
    assert linear_model["features"] == FEATURES
    assert_allclose(
        ROWS @ linear_model["weights"] + linear_model["intercept"], client.transform(model, ROWS) @ ROWS[0, :2] + 3
    )
    assert client.plot(model, "scree", tmp_path / "scree.json") == (tmp_path / "scree.json").read_bytes()
    assert b"vega-lite" in (tmp_path / "scree.json").read_bytes()


def test_monitoring_calls_return_rules_traffic_and_metrics(client, model):
    client.set_alert_rules(model, [{"name": "anomaly_rate", "share": 0.5}])
    assert {rule["name"]: rule["share"] for rule in client.alert_rules(model)}["anomaly_rate"] == 0.5
    assert client.monitor(model, "day")["span"] == "day"
    assert client.alerts(model, state="firing", limit=3) == []
    assert "# TYPE" in client.metrics()
    assert (client.health()["status"], client.readiness()["database"]) == ("ok", "up")
