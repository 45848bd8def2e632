"""Functions that run in the render process.

vl-convert holds the GIL and embeds a JavaScript engine, so the lazy import keeps it out of server processes.
"""

from functools import cache
from typing import Any
from unicodedata import east_asian_width
from xml.etree import ElementTree

import orjson
lazy import jinja2
lazy import vl_convert

from pcaserve.errors import NotAcceptable
from pcaserve.reports.charts import CHART_BUILDERS
from pcaserve.reports.charts.style import Spec
from pcaserve.reports.charts.timeline import build_timeline_plot
from pcaserve.reports.csp import REPORT_POLICY, REPORT_STYLE
from pcaserve.reports.plot_data import ImageFormat, Plot, PlotData, Timeline, format_percent

_SVG_NAMESPACE = "http://www.w3.org/2000/svg"
_UNASSIGNED_CHARACTER = "\U0003fffd"  # rendered as the missing-glyph box


def render_plot(plot_data: PlotData, plot: Plot, image_format: ImageFormat) -> bytes:
    return _render_spec(CHART_BUILDERS[plot](plot_data), image_format)


def render_timeline(timeline: Timeline, image_format: ImageFormat) -> bytes:
    return _render_spec(build_timeline_plot(timeline), image_format)


def render_report(plot_data: PlotData, plots: list[Plot], context: dict[str, Any]) -> bytes:
    """Render the report as one self-contained HTML file without scripts."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pcaserve.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": format_percent, "number": _format_number}
    images = {plot: _render_svg(CHART_BUILDERS[plot](plot_data)) for plot in plots}
    template = environment.get_template("report.html")
    return template.render(context, plots=images, style=REPORT_STYLE, policy=REPORT_POLICY).encode()


def build_vega_bundle() -> bytes:
    """Return Vega, Vega-Lite and Vega-Embed as one script for the web pages."""
    return vl_convert.javascript_bundle().encode()  # type: ignore[call-arg]


def _render_spec(spec: Spec, image_format: ImageFormat) -> bytes:
    if image_format == "json":
        return orjson.dumps(spec)
    svg = _render_svg(spec)
    if image_format == "svg":
        return svg.encode()
    _check_cjk_font(svg)
    return vl_convert.svg_to_png(svg, scale=2)


def _check_cjk_font(svg: str) -> None:
    """Raise `NotAcceptable` if `svg` has a Chinese, Japanese or Korean letter for which no font has a glyph."""
    text = "".join(element.text or "" for element in ElementTree.fromstring(svg).iterfind(".//{*}text"))
    for letter in sorted({letter for letter in text if letter.isalpha() and east_asian_width(letter) == "W"}):
        if _render_glyph(letter) == _render_glyph(_UNASSIGNED_CHARACTER):
            message = f"No font on the server has the character {letter!r}, so the PNG would be unreadable."
            hint = "Install a CJK font there (Debian: fonts-noto-cjk) and restart the server, or request SVG."
            raise NotAcceptable("missing_font", message, hint=hint)


@cache
def _render_glyph(character: str) -> bytes:
    text = f'<text y="12" font-family="sans-serif">{character}</text>'
    return vl_convert.svg_to_png(f'<svg xmlns="{_SVG_NAMESPACE}" width="16" height="16">{text}</svg>')


def _render_svg(spec: Spec) -> str:
    ElementTree.register_namespace("", _SVG_NAMESPACE)
    # vl-convert parses JSON text faster than it converts a dict.
    root = ElementTree.fromstring(vl_convert.vegalite_to_svg(orjson.dumps(spec).decode(), allowed_base_urls=[]))
    # Browsers show a <title> element as a tooltip, without a script.
    for mark in root.findall(f".//{{{_SVG_NAMESPACE}}}path[@aria-label]"):
        ElementTree.SubElement(mark, f"{{{_SVG_NAMESPACE}}}title").text = mark.attrib.pop("aria-label")
        mark.attrib.pop("aria-roledescription", None)
    return ElementTree.tostring(root, encoding="unicode")


def _format_number(value: float) -> str:
    text = f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:#.4g}" if value else "0"
    return text.replace("-", "−")
