"""Blocking calls that collect the data of a plot or report, and render it in the render process."""

from dataclasses import dataclass
from typing import get_args

from pcaserve.errors import Invalid
from pcaserve.processes import ProcessPool
from pcaserve.registry import LoadedModel, Reference, RegistryReader
from pcaserve.reports import render_worker
from pcaserve.reports.analysis import PlaneOptions
from pcaserve.reports.encoded_view import build_encoded_view
from pcaserve.reports.plot_data import FEATURE_PLOTS, ROW_PLOTS, TWO_COMPONENT_PLOTS, ImageFormat, Plot
from pcaserve.reports.plot_data_builder import build_plot_data
from pcaserve.reports.report import build_report_context


@dataclass(frozen=True)
class Renderer:
    reader: RegistryReader
    pool: ProcessPool

    def render_plot(
        self, loaded_model: LoadedModel, plot: Plot, image_format: ImageFormat, options: PlaneOptions
    ) -> bytes:
        model = build_encoded_view(loaded_model.model)
        plane = options.select_components(model.projection.n_components)
        state = self.reader.load_training_state(loaded_model.name, loaded_model.version) if plot in ROW_PLOTS else None
        names = self.reader.get_component_names(loaded_model.name, loaded_model.version)
        plot_data = build_plot_data(model, plane, names, state, includes_features=plot in FEATURE_PLOTS)
        if plot in TWO_COMPONENT_PLOTS and len(plane) < 2:
            detail = f"The {plot} plot requires two components, and this version has one."
            raise Invalid("one_component", f"{detail} Request loadings or scores, or fit with n_components=2.")
        if plot in ROW_PLOTS and not plot_data.rows:
            detail = "Every row of the stored sample was dropped from the fit. Fit with missing=impute."
            raise Invalid("no_sampled_rows", detail)
        return self.pool.run_function(render_worker.render_plot, plot_data, plot, image_format)

    def render_report(self, loaded_model: LoadedModel, options: PlaneOptions) -> bytes:
        model, is_linear = build_encoded_view(loaded_model.model), loaded_model.model.projection.is_linear
        plane = options.select_components(model.projection.n_components)
        document = self.reader.get_document(Reference(loaded_model.name, loaded_model.version))
        state = self.reader.load_training_state(loaded_model.name, loaded_model.version)
        plot_data = build_plot_data(model, plane, document.component_names, state, includes_features=is_linear)
        requirements = ((FEATURE_PLOTS, is_linear), (TWO_COMPONENT_PLOTS, len(plane) > 1), (ROW_PLOTS, plot_data.rows))
        unavailable_plots = {*plots for plots, is_met in requirements if not is_met}
        plots = [plot for plot in get_args(Plot) if plot not in unavailable_plots]
        context = build_report_context(model, document, state, plot_data)
        return self.pool.run_function(render_worker.render_report, plot_data, plots, context)
