"""The preview of a table, and its agreement with the fit."""

import numpy as np
import pytest

from pcaserve.tables import XLSX
from tests.harness import make_csv_body, make_npy_body
from tests.tables.support import build_workbook

URL = "/v1/tables/preview"
VALUES = np.random.default_rng(0).normal([20, 50, 8], [3, 8, 1], (24, 3)).round(1)


def apply_first_remedies(options, problems):
    for problem in problems:
        option, value = problem["remedies"][0].values()
        options[option] = options.get(option, []) + value if isinstance(value, list) else value


def test_preview_remedies_make_workbook_fit_match_reference(server, name):
    rows = [[index + 1, *row, "是" if index % 2 else "否"] for index, row in enumerate(VALUES.tolist())]
    rows[3][1], rows[5][2], rows[7][2] = "?", -999, -999
    totals = ["合计", *(sum(row[index] for row in rows if row[index] not in ("?", -999)) for index in (1, 2, 3))]
    workbook = build_workbook(data=[["测量记录"], [], ["编号", "温度", "湿度", "风速", "合格"], *rows, totals])
    body = {"content": workbook, "headers": {"Content-Type": XLSX}}
    preview = server.http.post(URL, **body).json()
    assert (preview["row_count"], preview["skipped_lines"], preview["lines"][0]) == (24, [1, 28], 4)
    assert preview["rows"][3] == ["4", "?", f"{rows[3][2]:g}", f"{rows[3][3]:g}", "是"]
    assert [(column["type"], column["role"]) for column in preview["columns"]] == [
        ("number", "id"),
        *[("number", "feature")] * 3,
        ("text", "ignored"),
    ]
    fit_problem = server.http.post(f"/v1/models/{name}/fit", **body).json()
    assert [error["detail"] for error in fit_problem["errors"]] == [
        problem["detail"] for problem in preview["problems"]
    ]
    assert [error["code"] for error in fit_problem["errors"]] == [
        "not_a_number",
        "suspect_column",
        "likely_missing_marker",
    ]

    options = {"missing": "drop"}
    apply_first_remedies(options, preview["problems"])
    preview = server.http.post(URL, params=options, **body).json()
    assert (preview["problems"], [column["missing_count"] for column in preview["columns"]]) == ([], [0, 1, 2, 0, 0])
    document = server.http.post(f"/v1/models/{name}/fit", params=options | {"n_components": 3}, **body).json()
    expected_variances = np.linalg.eigvalsh(np.corrcoef(np.delete(VALUES, [3, 5, 7], axis=0).T))[::-1]
    np.testing.assert_allclose(document["explained_variance"], expected_variances)


@pytest.mark.parametrize(
    ("content", "code"), [(b"1,2\n3,4\n", "ambiguous_header"), ("温,湿\n1,2\n".encode("gbk"), "bad_encoding")]
)
def test_read_error_with_remedy_is_listed_in_problems(server, content, code):
    response = server.http.post(URL, content=content, headers={"Content-Type": "text/csv"})
    assert (response.status_code, [problem["code"] for problem in response.json()["problems"]]) == (200, [code])


def test_unreadable_body_returns_400(server):
    assert server.http.post(URL, content=b"a,b\n", headers={"Content-Type": XLSX}).status_code == 400


def test_preview_describes_types_ids_and_unnamed_columns(server):
    preview = server.http.post(
        URL, **make_csv_body(",day,ok,zip,none,a\np,2024-01-02,true,01234,,1\nq,,false,90210,,2\n")
    ).json()
    assert [(column["type"], column["missing_count"]) for column in preview["columns"]] == [
        ("datetime", 1),
        ("boolean", 0),
        ("text", 0),
        ("empty", 2),
        ("number", 0),
    ]
    assert (preview["ids"], preview["rows"][0]) == (["p", "q"], ["2024-01-02", "true", "01234", None, "1"])
    preview = server.http.post(URL, **make_npy_body(VALUES)).json()
    assert ([column["name"] for column in preview["columns"]], len(preview["rows"])) == (["x0", "x1", "x2"], 20)


@pytest.mark.parametrize(
    ("option", "cells"),
    [("categorical", ["p", "q"] * 12), ("weight_column", [1.5, 2.5] * 12), ("time_column", np.arange(24) + 1.7e9)],
)
def test_preview_reports_missing_value_in_selected_column(server, name, option, cells):
    lines = [f"{a},{b},{'' if index == 5 else cells[index]}\n" for index, (a, b, _) in enumerate(VALUES)]
    request = make_csv_body("a,b,c\n" + "".join(lines)) | {"params": {option: "c"}}
    problems = server.http.post(URL, **request).json()["problems"]
    assert [(problem["code"], problem["column"]) for problem in problems] == [("missing_value", "c")]
    assert server.http.post(f"/v1/models/{name}/fit", **request).json()["column"] == "c"
