"""Commands that analyze, plot and compare versions."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pcaserve.cli.options import JsonFlag, ModelReference, OutputFile, ServerOptions
from pcaserve.cli.output import Percentage, build_output_name, print_json, print_line, print_table, write_output
lazy from pcaserve_client.progress import open_progress_bar


@dataclass
class PlotOptions:
    x: Annotated[int | None, Option("-x", description="The component on the horizontal axis, from 1.")] = None
    y: Annotated[int | None, Option("-y", description="The component on the vertical axis.")] = None


def save_report(
    model: ModelReference, *, output_file: OutputFile = None, plot_options: PlotOptions, server: ServerOptions
) -> None:
    """Save the findings, plots and tables as one HTML file."""
    version = server.resolve_version(model)
    output_file = output_file or build_output_name(version, ".html")
    with open_progress_bar() as update_progress:
        update_progress("rendering", None)
        html = server.client.report(version, **asdict(plot_options))
    write_output(html, output_file, version)


def save_plot(
    model: ModelReference,
    plot: Annotated[
        str, Argument(metavar="PLOT", description="scree, scores, biplot, correlation-circle, loadings or distances.")
    ],
    *,
    output_file: OutputFile = None,
    image_format: Annotated[
        str | None, Option("--to", description="svg, png or json. Default: --out's, or svg.")
    ] = None,
    plot_options: PlotOptions,
    server: ServerOptions,
) -> None:
    """Save one plot of a version as SVG, PNG or Vega-Lite JSON."""
    version, image_format = (
        server.resolve_version(model),
        image_format or Path(output_file or "").suffix[1:].lower() or "svg",
    )
    output_file = output_file or build_output_name(version, f"-{plot}.{image_format}")
    write_output(server.client.plot(version, plot, format=image_format, **asdict(plot_options)), output_file, version)


def show_analysis(
    model: ModelReference,
    *,
    n_components: Annotated[
        int | None, Option("--n-components", "-n", description="The number of leading components to show.")
    ] = None,
    rotation: Annotated[str | None, Option(description="varimax.")] = None,
    as_json: JsonFlag = False,
    server: ServerOptions,
) -> None:
    """Show each feature's loadings and communality."""
    options: dict[str, Any] = {"n_components": n_components, "rotation": rotation}
    analysis = server.client.analysis(model, **options)
    if as_json:
        print_json(analysis)
        return
    features = zip(analysis["features"], analysis["loadings"], analysis["communality"], strict=True)
    rows = [
        (name, *(round(loading, 3) for loading in loadings), Percentage(communality))
        for name, loadings, communality in features
    ]
    print_table(("Feature", *analysis["components"], "Explained"), rows)


def compare_versions(
    model: ModelReference,
    other_model: Annotated[str, Argument(metavar="OTHER", description="The version to compare with.")],
    *,
    as_json: JsonFlag = False,
    server: ServerOptions,
) -> None:
    """Show the closest components and the largest principal angle between two versions."""
    comparison = server.client.compare(model, other_model)
    if as_json:
        print_json(comparison)
        return
    matches = enumerate(zip(comparison["closest_component"], comparison["closest_similarity"], strict=True), 1)
    print_table(
        (model, f"Closest in {other_model}", "Similarity"), [(f"PC{number}", *match) for number, match in matches]
    )
    print_line(f"\nThe largest principal angle is {max(comparison['principal_angles']):.1f} degrees.")


COMMANDS = {"report": save_report, "plot": save_plot, "analysis": show_analysis, "compare": compare_versions}
