"""Memory reservation for analysis, comparison and plots, which copy a model's arrays."""

from pcaserve.memory_budget import reserve_memory
from pcaserve.model import Model


def reserve_analysis_memory(model: Model, extra_cells: int = 0) -> None:
    """Reserve memory for copies of the axes and components, plus `extra_cells`. The multipliers are empirical."""
    projection = model.projection
    component_cells = projection.n_components * projection.spectrum.feature_count
    reserve_memory(8 * (3 * projection.spectrum.axes.size + 7 * component_cells + extra_cells))
