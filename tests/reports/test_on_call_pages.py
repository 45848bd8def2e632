"""The fleet, alert and backtest pages in Chromium, at laptop and phone sizes."""

import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.harness import Server, make_csv_body, wait_until
from tests.monitoring.support import LoopbackReceiver
from tests.reports.support import assert_no_horizontal_scroll, choose_file, click_button, click_link, record_requests

VIEWPORTS = {"laptop": {"width": 1366, "height": 768}, "phone": {"width": 390, "height": 844}}
FAULTY_HOST = "web/2 <b>"
TRAINING_MINUTES = 600


def make_fleet_rows(start_minute, minute_count, fault_minutes=()):
    minutes, hosts = np.arange(start_minute, start_minute + minute_count), ["web-1", FAULTY_HOST, "web-3"]
    frame = pd.DataFrame([(minute, host) for minute in minutes for host in hosts], columns=["minute", "host"])
    frame[["cpu", "memory", "latency"]] = np.random.default_rng(start_minute).normal([40, 60, 120], 2, (len(frame), 3))
    frame["incident"] = ((frame.host == FAULTY_HOST) & frame.minute.isin(fault_minutes)).astype(int)
    frame["latency"] += 200 * frame.incident
    start = pd.Timestamp.now("UTC").floor("D") - pd.Timedelta(days=1)
    return frame.assign(time=start + pd.to_timedelta(frame.pop("minute"), "min"))


@pytest.fixture
def fleet_model(fit_frame):
    return fit_fleet(fit_frame)


def fit_fleet(fit_frame, **options):
    path = fit_frame(
        make_fleet_rows(0, TRAINING_MINUTES), time_column="time", series_column="host", exclude="incident", **options
    )
    return path.rpartition("/")[2]


def open_alert(server, model):
    rows = make_fleet_rows(TRAINING_MINUTES, 60, range(TRAINING_MINUTES + 50, TRAINING_MINUTES + 60))
    server.http.post(f"/v1/models/{model}/observations", **make_csv_body(rows.to_csv(index=False))).raise_for_status()
    query = {"model": model, "rule": "series_anomaly", "series": FAULTY_HOST}
    (alert,) = server.http.get("/v1/alerts", params=query).json()["items"]
    return alert["id"]


@pytest.fixture(scope="module")
def notifying_server(tmp_path_factory):
    """Start a server that requires a key, and sends messages through Apprise to a loopback receiver."""
    with LoopbackReceiver() as receiver:
        urls = f"json://127.0.0.1:{receiver.port}"
        server = Server(tmp_path_factory.mktemp("server"), admin_keys="admin-key", notification_urls=urls)
        server.environment["PCASERVE_PUBLIC_URL"] = server.url
        with server:
            yield server, receiver


@pytest.mark.parametrize("device", VIEWPORTS)
def test_notification_link_opens_alert_page_with_charts_and_acknowledgement(page, notifying_server, fit_frame, device):
    server, receiver = notifying_server
    model = fit_fleet(fit_frame, target_server=server)
    alert_id = open_alert(server, model)
    key = server.http.post("/v1/keys", json={"name": device, "role": "operator"}).json()["key"]

    def find_link():
        messages = " ".join(body["message"] for body in receiver.get_bodies())
        return re.search(rf"http://\S+/alerts/{alert_id}\b", messages)

    page.expected_statuses = [401]
    page.set_viewport_size(VIEWPORTS[device])
    page.goto(wait_until(find_link)[0])
    page.get_by_label("Key", exact=True).fill(key)
    click_button(page, "Continue")
    expect(page.locator("h1")).to_contain_text(FAULTY_HOST)
    feature_card = page.locator(".card:has(.chart)").nth(1)
    expect(feature_card.locator("h2")).to_have_text("latency")
    expect(feature_card.locator(".role-legend-label")).to_have_text(["expected", "observed"])
    assert_no_horizontal_scroll(page)
    click_button(page, "Acknowledge")
    page.get_by_label("Comment").fill("investigating")
    click_button(page.get_by_role("dialog"), "Acknowledge")
    expect(page.locator(".details")).to_contain_text(f"by {device}: investigating")
    assert server.http.get(f"/v1/alerts/{alert_id}").json()["acknowledged_by"] == device


def test_fleet_is_sorted_by_score_and_reset_resolves_alert(page, server, fleet_model):
    open_alert(server, fleet_model)
    page.goto(f"{server.url}/#/models/{fleet_model}/fleet")
    expect(page.locator("tbody tr").first).to_contain_text(f"{FAULTY_HOST}alerting")
    click_link(page, FAULTY_HOST)
    expect(page.locator(".card:has(.chart) h2").nth(1)).to_have_text("latency")
    click_button(page, "Accept as normal")
    click_button(page, "Accept")
    expect(page.locator(".card", has_text="Resolved")).to_contain_text("accepted as normal")


def test_silence_is_created_from_alert_and_ended_from_list(page, server, fleet_model):
    alert_id = open_alert(server, fleet_model)
    alert_urls = record_requests(page, f"/v1/alerts/{alert_id}?")
    page.goto(f"{server.url}/#/alerts/{alert_id}")
    expect(page.locator(".chart svg").first).to_be_visible()
    assert len(alert_urls) == 1
    expect(page.get_by_role("button", name="Accept as normal")).to_be_visible()
    click_button(page, "Silence")
    page.get_by_label("Comment").fill(fleet_model)
    click_button(page.get_by_role("dialog"), "Silence")
    expect(page.locator(".badge", has_text="silenced")).to_be_visible()
    assert server.http.get(f"/v1/alerts/{alert_id}").json()["silenced"]
    click_link(page, "Alerts")
    click_button(page.get_by_role("row", name=fleet_model), "End silence")
    expect(page.get_by_role("button", name="End silence")).to_have_count(0)
    assert not server.http.get(f"/v1/alerts/{alert_id}").json()["silenced"]


def test_backtest_repeats_when_sensitivity_changes(page, server, fleet_model):
    page.set_viewport_size(VIEWPORTS["phone"])
    page.goto(f"{server.url}/#/models/{fleet_model}/backtest")
    choose_file(page, make_fleet_rows(TRAINING_MINUTES, 200, range(TRAINING_MINUTES + 80, TRAINING_MINUTES + 90)))
    page.get_by_label("Label column").fill("incident")
    backtest_urls = record_requests(page, "/backtest?")
    click_button(page, "Run backtest")
    expect(page.locator(".statistics")).to_contain_text("1 of 1")
    expect(page.locator(".chart svg")).to_be_visible()
    assert len(backtest_urls) == 1
    assert_no_horizontal_scroll(page)
    with page.expect_response(lambda response: "false_alerts_per_week=2&" in response.url and "plot" in response.url):
        page.get_by_role("slider").press("ArrowRight")
    click_button(page, "Use this sensitivity for live alerts")
    expect(page.get_by_text("now use 2 false alerts")).to_be_visible()
    rules = server.http.get(f"/v1/models/{fleet_model}/alert-rules").json()["items"]
    assert [rule["false_alerts_per_week"] for rule in rules if rule["name"] == "series_anomaly"] == [2]
