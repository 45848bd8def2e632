"""The input of a version's plots: bounded in size, picklable, and cheap to import in the render process."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pcaserve.pca.core.arrays import Indices, Mask, Matrix, Vector
from pcaserve.reports.labels import truncate_label

Plot = Literal["scree", "scores", "biplot", "correlation-circle", "loadings", "distances"]
ImageFormat = Literal["svg", "png", "json"]
type Interval = tuple[float, float]

IMAGE_MEDIA_TYPES = frozendict(svg="image/svg+xml", png="image/png", json="application/json")

ROW_PLOTS: tuple[Plot, ...] = ("scores", "biplot", "distances")
FEATURE_PLOTS: tuple[Plot, ...] = ("biplot", "correlation-circle", "loadings")
TWO_COMPONENT_PLOTS: tuple[Plot, ...] = ("biplot", "correlation-circle")

# A feature with less of its variance in the plotted plane is marked as poorly shown.
MIN_PLANE_COMMUNALITY = 0.4


@dataclass(frozen=True)
class FeatureData:
    """Per-feature statistics. Matrices have shape (n_features, plotted components)."""

    names: tuple[str, ...]
    loadings: Matrix
    correlations: Matrix
    communality: Vector
    score_deviations: Vector
    score_correlation: float  # 0 for orthogonal components
    is_scaled: bool


@dataclass(frozen=True)
class RowSample:
    """A sample of the training rows, scored by the model."""

    total_row_count: int
    row_indices: Indices  # row indices in the training table
    ids: list[str | None] | None
    labels: list[str | None] | None
    label_column: str | None
    scores: Matrix  # shape (sampled rows, plotted components)
    statistics: dict[str, Vector]
    limits: dict[str, float]
    alpha: float
    has_residual: bool  # false if the components explain all of the variance

    @property
    def is_flagged(self) -> Mask:
        return self.statistics["distance"] > self.limits["distance"]

    def get_row_name(self, index: int) -> str:
        return (self.ids and self.ids[index]) or f"row {self.row_indices[index]}"


@dataclass(frozen=True)
class PlotData:
    variance_ratios: Vector  # of the retained components, followed by the discarded ones if they are eigenvectors
    n_components: int
    is_linear: bool
    plane: list[int]  # zero-based indices of the plotted components; one index for a one-component model
    component_names: dict[str, str]
    features: FeatureData | None
    rows: RowSample | None

    def format_axis_title(self, axis: int) -> str:
        component = self.plane[axis]
        return f"{self.format_component(component)} ({format_percent(self.variance_ratios[component])})"

    def format_component(self, index: int) -> str:
        """Return the column name of a component, followed by its entry in `component_names`, if any."""
        column = f"PC{index + 1}"
        return f"{column}: {truncate_label(name)}" if (name := self.component_names.get(column)) else column


@dataclass(frozen=True)
class Timeline:
    """The scores of a backtest. `x`, `alerts` and `incidents` are epoch seconds if `is_time`, else row indices."""

    title: str
    x: Vector
    is_time: bool
    score: Vector  # NaN for a row without a score
    threshold: float | None
    alerts: list[Interval]
    incidents: list[Interval]
    summary: dict[str, Any] = field(default_factory=dict)  # the JSON response without its per-row arrays


def format_percent(ratio: float) -> str:
    """Format `ratio` with one decimal, without rounding it to 0% or 100%."""
    if 0 < ratio < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= ratio < 1 - 1e-9 else f"{ratio:.1%}"
