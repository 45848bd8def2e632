import re
from itertools import combinations
from pathlib import Path
from typing import get_args
from xml.etree import ElementTree

import altair
import numpy as np
import pandas as pd
import psutil
import pytest
from numpy.testing import assert_allclose

from pcaserve.reports.plot_data import Plot
from tests.harness import make_npy_body

PLOTS = get_args(Plot)
RNG = np.random.default_rng(0)
SMALL_ROWS = np.array([[-1, -1], [-2, -1], [-3, -2], [1, 1], [2, 1], [3, 2]], float)


def get_layer_data(spec, *fields):
    """Return the data of the first layer that has all `fields`."""
    layers = (layer["data"]["values"] for layer in spec["layer"])
    return pd.DataFrame(next(records for records in layers if records and {*fields} <= records[0].keys()))


def get_subtitle(spec):
    return " ".join(spec["title"]["subtitle"])


def list_plot_titles(report):
    assert not re.search(r"NaN|\bnan\b|undefined|\bNone\b", report)
    return re.findall(r"Title text '(.*?)'", report)


@pytest.fixture(scope="module")
def wide_model(server):
    rows = RNG.normal(size=(100, 5)) @ RNG.normal(size=(5, 2_000)) + RNG.normal(size=(100, 2_000))
    server.http.post("/v1/models/wide-plots/fit?n_components=5", **make_npy_body(rows))
    return "/v1/models/wide-plots"


@pytest.mark.parametrize("plot", PLOTS)
def test_each_plot_renders_in_each_format(get_response, wine_model, plot):
    svg, png, spec = (
        get_response(f"{wine_model}/plots/{plot}.{image_format}") for image_format in ("svg", "png", "json")
    )
    assert (svg.headers["Content-Type"], svg.headers["Model-Version"]) == ("image/svg+xml", "1")
    assert spec.json()["title"]["text"] in ElementTree.fromstring(svg.text).itertext()
    assert png.content.startswith(b"\x89PNG")
    altair.Root.validate(spec.json())


def test_plotted_scores_equal_transform(server, get_response, wine, wine_model):
    spec = get_response(f"{wine_model}/plots/scores.json", x=3, y=1).json()
    points = get_layer_data(spec, "tooltip")
    points = points.set_index(points.tooltip.str.extract(r"row (\d+)")[0].astype(int)).sort_index()
    scores = np.array(server.score(wine_model.rpartition("/")[2], "transform", wine.iloc[:, :13])["rows"])
    assert_allclose(points[["x", "y"]], scores[:, [2, 0]], atol=1e-12)
    assert points.label.tolist() == wine.cultivar.tolist()
    assert spec["layer"][2]["encoding"]["x"]["title"] == "PC3 (11.1%)"


def test_scree_plot_has_cumulative_ratio(get_response, wine_model):
    assert_allclose(
        get_layer_data(get_response(f"{wine_model}/plots/scree.json").json(), "total").total[[0, 2, 12]],
        [0.362, 0.665, 1],
        atol=5e-4,
    )


def test_biplot_subtitle_states_scale_and_hidden_arrows(get_response, wide_model):
    spec, analysis = (
        get_response(f"{wide_model}/plots/biplot.json").json(),
        get_response(f"{wide_model}/analysis").json(),
    )
    arrow_scale, hidden_count = re.search(
        r"loadings × (\S+)\. (\S+) of 2,000 arrows are hidden", get_subtitle(spec)
    ).groups()
    arrows = get_layer_data(spec, "angle")
    indices = [analysis["features"].index(tooltip.partition(":")[0]) for tooltip in arrows.tooltip]
    assert_allclose(arrows[["x", "y"]], np.array(analysis["loadings"])[indices, :2] * float(arrow_scale))
    assert len(arrows) + int(hidden_count.replace(",", "")) == 2_000


@pytest.mark.parametrize("options", [{}, {"whiten": True}, {"scale": False}, {"method": "sparse"}], ids=str)
def test_biplot_scores_are_standardized(get_response, fit_frame, wine, options):
    spec = get_response(f"{fit_frame(wine, n_components=3, **options)}/plots/biplot.json").json()
    assert_allclose(get_layer_data(spec, "label")[["x", "y"]].std(), 1)


@pytest.mark.parametrize("title", ["Biplot", "Correlation circle", "Loadings"])
def test_labels_do_not_overlap(server, page, wine_model, wide_model, title):
    for model in (wine_model, wide_model):
        page.goto(f"{server.url}{model}/report")
        figure = page.locator("figure", has=page.locator(".role-title-text", has_text=title))
        bounding_box_script = "(texts) => texts.map((text) => text.getBoundingClientRect().toJSON())"
        boxes = figure.locator("text:not([stroke]):not([opacity='0'])").evaluate_all(bounding_box_script)
        assert len(boxes) > 20
        for first_box, second_box in combinations(boxes, 2):
            overlap_x, overlap_y = (
                min(first_box[end], second_box[end]) - max(first_box[start], second_box[start])
                for start, end in (("left", "right"), ("top", "bottom"))
            )
            assert min(overlap_x, overlap_y) < 1


@pytest.mark.parametrize(
    ("labels", "expected_legend"),
    [
        (["10", "9", None, "9"] * 50, ["9", "10", "(none)"]),
        ([f"batch {index % 100}" for index in range(200)], "(93 others)"),
        ([f"{index / 4}" for index in range(199)] + [None], "viridis"),
        ([f"sample {index}" for index in range(200)], "gives no colors"),
        (["__proto__", "constructor", "toString", "a\x01b"] * 50, ["__proto__", "a b", "constructor", "toString"]),
    ],
)
def test_legend_depends_on_label_type(get_response, fit_frame, labels, expected_legend):
    frame = pd.DataFrame(RNG.normal(size=(200, 3)), columns=list("abc")).assign(group=labels)
    model = fit_frame(frame, label_column="group")
    assert str(expected_legend) in str(get_response(f"{model}/plots/scores.json").json())
    image = ElementTree.fromstring(get_response(f"{model}/plots/scores.svg").text)
    points = [mark for mark in image.findall(".//{*}path") if len(mark)]
    assert len([mark for mark in points if mark.get("fill")]) == 200


def test_row_sample_is_bounded_and_includes_outliers(server, get_response, name):
    rows = RNG.normal(size=(9_000, 4))
    rows[4_321] = 40
    server.http.post(f"/v1/models/{name}/fit?n_components=2", **make_npy_body(rows))
    spec = get_response(f"/v1/models/{name}/plots/distances.json").json()
    assert "2,000 of the 9,000 rows" in get_subtitle(spec)
    assert len(get_layer_data(spec, "tooltip")) == 2_000
    assert get_layer_data(spec, "name").name[0] == "row 4321"


@pytest.mark.parametrize(
    ("options", "absent_titles"),
    [
        ({"method": "kernel"}, {"Biplot", "Correlation circle", "Loadings"}),
        ({"n_components": 1}, {"Biplot", "Correlation circle"}),
        ({"method": "sparse", "whiten": True}, set()),
        ({"method": "probabilistic", "scale": False, "n_components": 3}, set()),
        ({"n_components": 13, "outliers": "drop"}, set()),
    ],
)
def test_report_renders_for_each_method(get_response, fit_frame, wine, options, absent_titles):
    frame = wine.assign(fixed=14.62, hue=wine.hue.mask(wine.index % 30 == 0))
    report = get_response(f"{fit_frame(frame, missing='impute', **options)}/report").text
    assert set(list_plot_titles(report)) == {plot.replace("-", " ").capitalize() for plot in PLOTS} - absent_titles
    assert "constant_column" in report


@pytest.mark.parametrize(
    "rows",
    [SMALL_ROWS[:2], SMALL_ROWS[:, :1], SMALL_ROWS * 1e-90, SMALL_ROWS * 1e90, SMALL_ROWS + 1e9],
    ids=["two rows", "one feature", "tiny", "huge", "offset"],
)
def test_report_renders_for_degenerate_tables(server, get_response, rows):
    model = server.fit(rows, scale=False, n_components=0.9999)["model"]
    assert {"Scree", "Scores", "Loadings", "Distances"} <= set(
        list_plot_titles(get_response(f"/v1/models/{model}/report").text)
    )


def test_plots_fail_when_sample_has_no_fitted_row(server, get_response, name):
    rows = RNG.normal(size=(300_000, 3))
    rows[4:, 0] = np.nan
    server.http.post(f"/v1/models/{name}/fit?missing=drop&n_components=2", **make_npy_body(rows))
    assert get_response(f"/v1/models/{name}/plots/scores.svg", 422).json()["code"] == "no_sampled_rows"
    assert list_plot_titles(get_response(f"/v1/models/{name}/report").text) == [
        "Scree",
        "Correlation circle",
        "Loadings",
    ]


def test_biplot_requires_two_components(get_response, fit_frame, wine):
    assert get_response(f"{fit_frame(wine, n_components=1)}/plots/biplot.svg", 422).json()["code"] == "one_component"


def test_wide_report_is_small_and_rendered_in_subprocess(server, get_response, wide_model):
    assert len(get_response(f"{wide_model}/report").content) < 1_500_000

    def has_loaded_renderer(process):
        return any("vl_convert" in Path(region.path).name for region in process.memory_maps())

    process = psutil.Process(server.process.pid)
    assert any(map(has_loaded_renderer, process.children()))
    assert not has_loaded_renderer(process)


def test_client_key_cannot_access_training_rows(authenticated_server, fit_frame, wine):
    model = fit_frame(wine, target_server=authenticated_server)
    paths = ["report", "analysis", *(f"plots/{plot}.json" for plot in PLOTS)]
    responses = {
        path: authenticated_server.http.get(f"{model}/{path}", headers={"Authorization": "Bearer client-key"})
        for path in paths
    }
    rejected_paths = {path for path, response in responses.items() if response.status_code != 200}
    assert rejected_paths == {"report", "plots/scores.json", "plots/biplot.json", "plots/distances.json"}
    assert {responses[path].status_code for path in rejected_paths} == {403}
