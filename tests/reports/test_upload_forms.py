"""The fit and score forms in Chromium, on spreadsheets and CSV files that need parsing options."""

import io

import numpy as np
import openpyxl
import pandas as pd
from numpy.testing import assert_allclose
from playwright.sync_api import expect

from tests.reports.support import choose_file, click_button, click_link, set_role, start_fit, wait_for_preview

FEATURES = ["温度", "压力", "流量"]


def make_measurements():
    rng = np.random.default_rng(0)
    values = (rng.normal(size=(40, 1)) * [3, 2, 1] + rng.normal(size=(40, 3)) + [60, 30, 12]).round(2)
    return pd.DataFrame(values, columns=FEATURES)


def test_remedies_fit_spreadsheet_with_title_ids_missing_markers_and_totals(page, server, get_response, name):
    expected_frame = make_measurements()
    cells = expected_frame.astype(object)
    cells.iloc[[3, 17], 0], cells.iloc[[8, 25, 31], 1] = "缺测", -9999
    expected_frame.iloc[[3, 17], 0] = expected_frame.iloc[[8, 25, 31], 1] = np.nan
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    totals = ["合计", *(pd.to_numeric(cells[column], errors="coerce").sum() for column in FEATURES)]
    rows = [[1001 + index, *row] for index, row in enumerate(cells.to_numpy().tolist())]
    for row in (["三号车间 一月记录"], [], ["编号", *FEATURES], *rows, totals):
        workbook.active.append(row)
    workbook.save(file)

    start_fit(page, server, name, file.getvalue(), "记录.xlsx")
    wait_for_preview(page)
    expect(page.locator(".preview")).to_contain_text("Line 7, column “温度”")
    # Apply the first remedy of each problem, until the missing-value problem is first.
    problem = page.locator(".problem").first
    for _ in range(4):
        assert "=" not in problem.inner_text()
        if "Impute" in problem.inner_text():
            break
        problem.get_by_role("button").first.click()
        wait_for_preview(page)
    click_button(page, "Drop rows with missing values")
    expect(page.locator(".preview")).to_contain_text("Ready to fit")
    click_button(page, "Fit")

    expect(page.frame_locator("iframe").locator("th", has_text="压力").first).to_be_visible()
    analysis = get_response(f"/v1/models/{name}/analysis").json()
    assert analysis["features"] == FEATURES
    assert_allclose(analysis["eigenvalues"], np.linalg.eigvalsh(expected_frame.dropna().corr())[::-1])


def test_encoding_is_chosen_from_remedies(page, server, name):
    start_fit(page, server, name, make_measurements().to_csv(index=False).encode("gb18030"))
    click_button(page, "Read as gb18030")
    expect(page.get_by_label("Role of 流量")).to_have_value("feature")


def test_scale_checkbox_follows_center_until_it_is_set(page, server):
    page.goto(f"{server.url}/#/fit")
    page.get_by_text("More options").click()
    scale_checkbox, center_checkbox = page.get_by_label("Scale the features"), page.get_by_label("Center the features")
    expect(scale_checkbox).to_be_checked()
    center_checkbox.uncheck()
    expect(scale_checkbox).not_to_be_checked()
    scale_checkbox.check()
    center_checkbox.check()
    center_checkbox.uncheck()
    expect(scale_checkbox).to_be_checked()


def test_rejected_fit_is_resubmitted_by_remedy_and_refit_keeps_options(page, server, get_response, name, wine):
    page.expected_statuses = [422]
    frame = wine.assign(hue=wine.hue.mask(wine.index == 5))
    start_fit(page, server, name, frame)
    set_role(page, "cultivar", "label")
    set_role(page, "ash", "ignored")
    page.get_by_label("Components").fill("4")
    click_button(page, "Fit")
    click_button(page.locator("form + .stack"), "Impute missing values")
    expect(page.locator("iframe")).to_be_visible()

    click_link(page, "Versions")
    click_link(page, "Fit a new version")
    choose_file(page, frame[:150])
    expect(page.get_by_label("Role of ash", exact=True)).to_have_value("ignored")
    click_button(page, "Fit")
    page.wait_for_url(f"**/{name}@2/report")
    first_options, second_options = (
        get_response(f"/v1/models/{name}@{version}").json()["options"] for version in (1, 2)
    )
    assert second_options == first_options
    assert first_options.items() >= {"exclude": ["ash"], "label_column": "cultivar", "missing": "impute"}.items()


def test_score_results_use_file_lines_and_clear_with_new_file(page, server, fit_frame):
    page.expected_statuses = [422]
    frame = make_measurements()
    page.goto(f"{server.url}/#{fit_frame(frame).removeprefix('/v1')}/score")
    frame = frame[:6].assign(备注="ok")
    frame.iloc[1, 1], frame.iloc[4, 2] = np.nan, 500
    choose_file(page, f"Shift report\n{frame.to_csv(index=False)}".encode())
    click_button(page, "Score")
    click_button(page, "Impute missing values")
    expect(page.locator(".card", has_text="Imputed cells").locator("td")).to_have_text(["4", "压力"])
    expect(page.locator(".card", has_text="Flagged rows, highest score first").locator("td").first).to_have_text("7")
    expect(page.locator(".finding")).to_contain_text("备注")
    choose_file(page, frame, "other.csv")
    expect(page.locator(".statistics")).to_have_count(0)
