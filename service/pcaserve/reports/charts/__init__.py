"""Plots as Vega-Lite specifications. Field names are fixed, so user text appears only as data values."""

from pcaserve.reports.charts.biplot import build_biplot, build_correlation_circle
from pcaserve.reports.charts.loadings import build_loadings_plot
from pcaserve.reports.charts.scatter import build_distances_plot, build_scores_plot
from pcaserve.reports.charts.scree import build_scree_plot

CHART_BUILDERS = frozendict(
    {
        "scree": build_scree_plot,
        "scores": build_scores_plot,
        "biplot": build_biplot,
        "correlation-circle": build_correlation_circle,
        "loadings": build_loadings_plot,
        "distances": build_distances_plot,
    }
)
