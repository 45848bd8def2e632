"""User text in plots: component names, long names and CJK scripts."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pcaserve.reports.labels import make_distinct_labels


def list_bar_labels(spec):
    return [record["name"] for record in spec["hconcat"][0]["data"]["values"]]


def test_component_names_appear_in_plots_and_report(server, get_response, fit_frame, wine):
    model = fit_frame(wine, n_components=2)
    server.http.put(f"{model}/component-names", json={"PC2": "<b>body</b>"}).raise_for_status()
    axes = get_response(f"{model}/plots/scores.json").json()["layer"][2]["encoding"]
    assert (axes["x"]["title"], axes["y"]["title"]) == ("PC1 (36.2%)", "PC2: <b>body</b> (19.2%)")
    assert get_response(f"{model}/report").text.count("<th>PC2: &lt;b&gt;body&lt;/b&gt;</th>") == 2


def test_truncated_labels_include_distinguishing_substring(get_response, fit_frame, wine):
    locations = ["inlet", "outlet", "jacket_a", "jacket_b"]
    frame = wine.iloc[:, :4].set_axis(
        [f"plant_north_reactor_{substring}_temperature_sensor_celsius" for substring in locations], axis=1
    )
    labels = list_bar_labels(get_response(f"{fit_frame(frame)}/plots/loadings.json").json())
    assert [sum(substring in label for label in labels) for substring in ("inlet", "outlet", "t_a_", "t_b_")] == [1] * 4
    assert max(map(len, labels)) <= 28


@given(st.lists(st.text("ab\n", max_size=60), max_size=12))
def test_distinct_names_get_distinct_labels(names):
    assert len(set(make_distinct_labels(names, 12))) == len(set(names))


def test_png_renders_cjk_glyphs(server, fit_frame, wine):
    """Compare two images, which would be identical if every character were rendered as the missing glyph."""
    images = set()
    for names in (["温度", "압력", "なが"], ["湿气", "유량", "おん"]):
        response = server.http.get(f"{fit_frame(wine.iloc[:, :3].set_axis(names, axis=1))}/plots/loadings.png")
        if response.status_code == 406:
            pytest.skip("no CJK font is installed")
        images.add(response.raise_for_status().content)
    assert len(images) == 2


def test_png_without_font_names_the_character(get_response, fit_frame, wine):
    tangut_letter = "\U00017000"
    model = fit_frame(pd.DataFrame({tangut_letter: wine.ash, "b": wine.hue}))
    assert tangut_letter in get_response(f"{model}/plots/loadings.png", 406).json()["detail"]
    assert tangut_letter in get_response(f"{model}/plots/loadings.svg").text
