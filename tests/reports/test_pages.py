"""Browser tests in Chromium. The `page` fixture fails any test with a console error or a request to another host."""

import re

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.harness import make_csv_body, wait_until
from tests.reports.support import choose_file, click_button, click_link, set_role, start_fit

MARKUP = "<script>alert(1)</script>"
ATTRIBUTE_MARKUP = '"><img src=x onerror=alert(2)>'


def run_fit_to_alert_flow(page, server, name, frame, label_column, faulty_column):
    """Fit, open the report, score a file with one faulty column, and check the alert."""
    start_fit(page, server, name, frame)
    set_role(page, label_column, "label")
    set_role(page, "year", "ignored")
    page.get_by_role("combobox", name="Missing values").select_option("drop")
    click_button(page, "Fit")
    report = page.frame_locator("iframe")
    expect(report.locator("figure")).to_have_count(6)
    expect(report.locator("th", has_text=faulty_column).first).to_be_visible()
    expect(report.locator("h1")).to_be_hidden()  # both Content Security Policies allow its style sheet

    click_link(page, "Plots")
    page.get_by_role("combobox", name="Plot").select_option("loadings")
    expect(page.locator(".chart text", has_text=faulty_column).first).to_be_visible()

    rules = {"items": [{"name": "anomaly_rate", "min_seconds": 0}]}
    assert server.http.put(f"/v1/models/{name}/alert-rules", json=rules).is_success
    click_link(page, "Score a file")
    faulty_frame = frame.dropna().assign(**{faulty_column: 1_000})
    choose_file(page, faulty_frame)
    with page.expect_request(re.compile("anomaly-score.*monitor=false")):
        click_button(page, "Score")
    expect(page.locator(".statistics")).to_contain_text(f"{len(faulty_frame)} (100%)")
    expect(page.locator(".contribution").first).to_contain_text(f"{faulty_column} is 1,000")
    expect(page.locator(".chart svg")).to_be_visible()
    with page.expect_download() as download:
        click_button(page, "Download anomaly scores")
    assert pd.read_csv(download.value.path()).is_anomaly.tolist() == [True] * len(faulty_frame)

    page.get_by_label("Count these rows").check()
    click_button(page, "Score")
    wait_until(lambda: server.http.get("/v1/alerts", params={"model": name}).json()["items"])
    click_link(page, "Alerts")
    alert = page.locator(".alert", has_text=name).filter(has_text="anomaly_rate")
    expect(alert.locator(".shares span").first).to_have_text(faulty_column)
    alert.get_by_role("link").click()
    click_link(page, "Open the monitor")
    expect(page.locator(".chart", has_text=re.compile(r"\d\d:\d\d:\d\d"))).to_have_count(3)  # each has a time axis
    expect(page.locator(".statistics dd").first).to_have_text(str(len(faulty_frame)))


def test_uploaded_penguins_table_is_fitted_scored_and_opens_alert(page, server, name, data_dir):
    run_fit_to_alert_flow(page, server, name, pd.read_csv(data_dir / "tables/penguins.csv"), "species", "bill_depth_mm")


def test_markup_in_names_and_labels_is_escaped(page, server, name, wine):
    frame = (
        wine.rename(columns={"hue": MARKUP, "cultivar": ATTRIBUTE_MARKUP}).replace("Barolo", MARKUP).assign(year=2020)
    )
    run_fit_to_alert_flow(page, server, name, frame, ATTRIBUTE_MARKUP, MARKUP)


def test_report_opens_offline_with_markup_escaped(page, get_response, fit_frame, wine, tmp_path):
    frame = (
        wine.rename(columns={"hue": MARKUP}).replace("Barolo", MARKUP).assign(**{ATTRIBUTE_MARKUP: 1, "who": MARKUP})
    )
    model = fit_frame(frame, label_column="cultivar", id_column="who", description=MARKUP, tags=[ATTRIBUTE_MARKUP])
    (file := tmp_path / "report.html").write_bytes(get_response(f"{model}/report").content)
    page.context.set_offline(True)
    page.goto(file.as_uri())
    expect(page.locator("script, img, [href]:not([rel=icon])")).to_have_count(0)
    for selector in ("header p", ".role-legend-label", "th", "path title"):
        expect(page.locator(selector, has_text=MARKUP).first).to_be_attached()
    expect(page.locator(".finding", has_text=ATTRIBUTE_MARKUP)).to_be_visible()


def test_versions_tab_sets_alias_and_deletes_version(page, server, get_response, name, wine):
    for _ in range(2):
        server.http.post(f"/v1/models/{name}/fit", **make_csv_body(wine.to_csv(index=False)))
    page.goto(f"{server.url}/#/models/{name}/versions")
    click_button(page.get_by_role("row", name=f"{name}@2"), "Set alias")
    page.get_by_role("textbox", name="Alias").fill("default")
    click_button(page, "Set")
    expect(page.get_by_text("default moved from version 1 to 2")).to_be_visible()
    click_button(page, "Delete")
    click_button(page.get_by_role("dialog"), "Delete")
    expect(page.get_by_text("Version 1 was deleted")).to_be_visible()
    assert [item["aliases"] for item in get_response(f"/v1/models/{name}/versions").json()["items"]] == [["default"]]


def test_monitor_follows_promotion_and_rollback(page, server, name, wine):
    for _ in range(2):
        server.http.post(f"/v1/models/{name}/fit", **make_csv_body(wine.to_csv(index=False)))
    monitor = page.context.new_page()
    monitor.goto(f"{server.url}/#/models/{name}/monitor")
    page.goto(f"{server.url}/#/models/{name}/versions")
    for label, version in (("Promote", "2"), ("Roll back", "1")):
        click_button(page, label)
        click_button(page.get_by_role("dialog"), label)
        expect(monitor.get_by_role("combobox", name="Version")).to_have_value(version)
        assert server.http.get(f"/v1/models/{name}").json()["version"] == int(version)


@pytest.mark.parametrize(("key", "selector"), [("admin-key", "iframe"), ("client-key", "text=needs an admin key")])
def test_pages_prompt_for_api_key(page, authenticated_server, fit_frame, wine, key, selector):
    page.expected_statuses = [401, 403]
    page.goto(f"{authenticated_server.url}/#{fit_frame(wine, target_server=authenticated_server).removeprefix('/v1')}")
    for entered_key, expected_text in (("wrong", "needs a key"), (key, "not one of this server's")):
        expect(page.get_by_role("dialog")).to_contain_text(expected_text)
        page.get_by_label("Key", exact=True).fill(entered_key)
        click_button(page, "Continue")
    expect(page.locator(selector)).to_be_visible()
    click_link(page, "Plots")
    expect(page.locator(".chart svg")).to_be_visible()
    click_button(page, "Clear key")
    expect(page.get_by_role("dialog")).to_contain_text("needs a key")


def test_api_reference_loads_no_external_resource(page, server):
    page.goto(f"{server.url}/docs")
    expect(page.get_by_text("Render a plot")).to_be_visible()
