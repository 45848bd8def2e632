import httpx2

from tests.harness import Server, wait_until
from tests.monitoring.programs import run_alertmanager
from tests.monitoring.support import (
    FEATURES,
    IMMEDIATE_RULES,
    LoopbackReceiver,
    generate_faulty_rows,
    generate_normal_rows,
    list_alerts,
    set_rules,
)


def test_server_notifies_real_alertmanager_and_apprise_receiver(tmp_path):
    with (
        LoopbackReceiver() as pager,
        LoopbackReceiver() as chat,
        run_alertmanager(tmp_path, pager) as url,
        Server(
            tmp_path,
            alertmanager_url=url,
            notification_urls=f"json://127.0.0.1:{chat.port}",
            public_url="https://pca.example.com",
        ) as server,
    ):
        server.fit(generate_normal_rows(500), "plant", FEATURES, n_components=2)
        set_rules(server, "plant", IMMEDIATE_RULES)
        server.score("plant", "transform", generate_faulty_rows(100))
        (firing_alert,) = wait_until(pager.get_bodies)[0]["alerts"]
        server.score("plant", "transform", generate_normal_rows(100))
        (resolved_alert,) = wait_until(lambda: pager.get_bodies()[1:])[0]["alerts"]
        (alert,) = list_alerts(server, "plant")
        assert (firing_alert["status"], resolved_alert["status"]) == ("firing", "resolved")
        assert firing_alert["fingerprint"] == resolved_alert["fingerprint"]
        assert [firing_alert["labels"][key] for key in ("model", "rule", "severity")] == [
            "plant",
            alert["rule"],
            "critical",
        ]
        assert firing_alert["annotations"]["summary"] == alert["message"]
        assert firing_alert["generatorURL"] == f"https://pca.example.com/#/alerts/{alert['id']}"
        wait_until(lambda: len(chat.requests) == 2)
        assert [body["type"] for body in chat.get_bodies()] == ["failure", "success"]
        assert firing_alert["generatorURL"] in chat.get_bodies()[0]["message"]

        results = server.http.post("/v1/notifications/test").json()["items"]
        assert {item["receiver"]: item["delivered"] for item in results} == {
            "alertmanager": True,
            "notification-1": True,
        }
        active_alerts = httpx2.get(f"{url}/api/v2/alerts", trust_env=False).json()
        assert [item["labels"]["alertname"] for item in active_alerts] == ["PcaserveTest"]


def test_refresh_pushes_only_published_firing_alerts(create_monitored_model):
    with LoopbackReceiver() as receiver:
        monitored_model = create_monitored_model(alertmanager_url=f"http://127.0.0.1:{receiver.port}")
        monitored_model.fire_series_alerts("firing", "resolved", "silenced")
        monitored_model.resolve_series_alerts("resolved")
        monitored_model.create_silence(600, series="silenced")
        monitored_model.create_silence(600, series="opened in silence")
        monitored_model.fire_series_alerts("opened in silence")
        monitored_model.deliver_notifications()
    *events, refresh = [sorted(alert["labels"]["series"] for alert in body) for body in receiver.get_bodies()]
    assert events == [["firing", "resolved", "silenced"], ["resolved"]]
    # Alertmanager resolves an alert that is not refreshed, so one silenced after its first push must be included.
    # This receiver rejects the silences API, which must not block the push.
    assert refresh == ["firing", "silenced"]


def test_silence_of_pushed_alert_is_mirrored_in_alertmanager(create_monitored_model, tmp_path):
    def deliver_and_get_states():
        monitored_model.deliver_notifications()
        alerts = httpx2.get(f"{url}/api/v2/alerts", trust_env=False).json()
        return {alert["labels"]["series"]: alert["status"]["state"] for alert in alerts}

    def list_resolved_series():
        alerts = [*body["alerts"] for body in pager.get_bodies()]
        return {alert["labels"]["series"] for alert in alerts if alert["status"] == "resolved"}

    with LoopbackReceiver() as pager, run_alertmanager(tmp_path, pager) as url:
        monitored_model = create_monitored_model(alertmanager_url=url)
        monitored_model.fire_series_alerts("a", "b", "c")
        assert deliver_and_get_states() == {"a": "active", "b": "active", "c": "active"}
        wait_until(lambda: any(len(body["alerts"]) == 3 for body in pager.get_bodies()))
        monitored_model.create_silence(600, series="a")
        assert deliver_and_get_states() == {"a": "suppressed", "b": "active", "c": "active"}
        silence = monitored_model.create_silence(600, series="b")
        assert deliver_and_get_states() == {"a": "suppressed", "b": "suppressed", "c": "active"}
        monitored_model.resolve_series_alerts("a")
        assert deliver_and_get_states() == {"b": "suppressed", "c": "active"}
        assert wait_until(list_resolved_series) == {"a"}
        monitored_model.repository.expire_silence(silence.id)
        assert deliver_and_get_states() == {"b": "active", "c": "active"}
