"""Findings about a fit: properties of the data or the result that the user should act on."""

from collections.abc import Iterator

import numpy as np

from pcaserve.model.column_roles.assignment import ColumnSelection
from pcaserve.model.features.reader import FeatureReader
from pcaserve.model.messages import format_count, format_names
from pcaserve.model.metadata import Finding
from pcaserve.model.options import FitOptions
from pcaserve.model.time_series.drift import find_drift
from pcaserve.model.time_series.fitting import MAX_FEATURES
from pcaserve.pca.analysis.collinearity import find_collinear_groups
from pcaserve.pca.calibration import MIN_SCORE_COUNT
from pcaserve.pca.methods.base import Projection
from pcaserve.pca.training.result import RowSummary, TrainingResult

MAX_LISTED_ITEMS = 1_000
_MIN_ROWS_PER_FEATURE = 5


def collect_findings(
    result: TrainingResult, options: FitOptions, columns: ColumnSelection, reader: FeatureReader
) -> list[Finding]:
    # Drift is reported only if time_column, which handles it, supports this many features.
    is_drift_checked = not options.time_column and len(reader.features) <= MAX_FEATURES
    drift = find_drift(result.training_state.sample, reader.encoded_features) if is_drift_checked else None
    return [
        *columns.findings,
        *_diagnose_features(result.projection, options, reader),
        *_diagnose_rows(result, options),
        *_diagnose_outliers(result.row_summary),
        *_diagnose_components(result.projection, options),
        *filter(None, [drift]),
    ]


def describe_feature_order(features: tuple[str, ...]) -> Finding:
    return Finding(
        code="feature_order_kept",
        message="The columns are in a different order than in the previous version, whose order was kept: "
        f"{format_names(features)}. Rows without column names must use that order.",
    )


def _diagnose_features(projection: Projection, options: FitOptions, reader: FeatureReader) -> Iterator[Finding]:
    spectrum, features = projection.spectrum, reader.encoded_features
    # The indicators of a categorical feature are collinear by construction.
    indicator_indices = set(reader.preprocessor.indicator_indices if reader.preprocessor else ())
    if names := [features[index] for index in spectrum.constant_indices if index not in indicator_indices]:
        yield Finding(
            code="constant_column",
            message=f"Zero variance in {format_names(names)}: the loadings are 0, and any other value is an anomaly. "
            "Exclude a column that can change in normal operation.",
            columns=names[:MAX_LISTED_ITEMS],
        )
    if not options.center:
        return
    variance_ratio = spectrum.variances.max() / spectrum.total_variance
    if not options.scale and max(0.5, 1.8 / spectrum.feature_count) < variance_ratio:
        name = features[spectrum.variances.argmax()]
        yield Finding(
            code="dominant_feature",
            message=f"{name!r} has {min(variance_ratio, 0.999):.1%} of the variance, and dominates the first "
            "component. Unless all features have the same unit, fit with scale=true.",
            columns=[name],
        )
    index_groups = find_collinear_groups(spectrum)
    groups = [[features[index] for index in group if index not in indicator_indices] for group in index_groups]
    if groups := [group for group in groups if len(group) > 1]:
        group_list = "; ".join(format_names(group, 4) for group in groups[:4]) + ("; and more" if groups[4:] else "")
        yield Finding(
            code="collinear_features",
            message=f"{format_count(len(groups), 'group')} of nearly collinear features: {group_list}. The quantity "
            "that a group measures is weighted several times. Except in spectra, exclude the duplicates.",
            columns=[*group for group in groups][:MAX_LISTED_ITEMS],
        )


def _diagnose_rows(result: TrainingResult, options: FitOptions) -> Iterator[Finding]:
    row_count, feature_count = result.projection.spectrum.row_count, result.projection.spectrum.feature_count
    if dropped_count := result.row_summary.dropped_count:
        if options.missing_policy == "impute":
            cause = "with no value in any feature dropped. Check the source if that is unexpected."
        else:
            cause = "with missing values dropped. missing=impute keeps every row that has at least one value."
        yield Finding(code="dropped_rows", message=f"{format_count(dropped_count, 'row')} {cause}")
    dimension, noun = max((feature_count, "feature"), (result.projection.n_components, "component"))
    if row_count < _MIN_ROWS_PER_FEATURE * dimension:
        yield Finding(
            code="few_rows",
            message=f"{row_count:,} rows are insufficient for {format_count(dimension, noun)}: minor components "
            f"are unstable and the limits imprecise. Use {_MIN_ROWS_PER_FEATURE * dimension:,} rows, or fewer {noun}s.",
        )
    if result.calibration.score_count < MIN_SCORE_COUNT:
        yield Finding(
            code="approximate_limits",
            message="Too few rows could be held out, so the limits come from the χ² distribution, and the false-alarm "
            "rate can differ from alpha. Fit on more rows.",
        )


def _diagnose_outliers(summary: RowSummary) -> Iterator[Finding]:
    if summary.outlier_count:
        rows = summary.outlier_indices[:MAX_LISTED_ITEMS].tolist()
        yield Finding(
            code="outliers_dropped",
            message=f"{format_count(summary.outlier_count, 'row')} dropped as outliers: "
            f"{format_names(rows, total_count=summary.outlier_count)} (from 0). If such rows are normal, fit with "
            "outliers=keep.",
            rows=rows,
        )
    if rows := np.sort(summary.outlier_candidate_indices)[:MAX_LISTED_ITEMS].tolist():
        yield Finding(
            code="outliers",
            message=f"Training rows far from all the others can bias the fit: {format_names(rows)} (from 0). "
            "If they are not normal, fit with outliers=drop.",
            rows=rows,
        )


def _diagnose_components(projection: Projection, options: FitOptions) -> Iterator[Finding]:
    spectrum, component_count = projection.component_spectrum, projection.n_components
    if isinstance(options.n_components, int) and component_count < options.n_components:
        yield Finding(
            code="fewer_components",
            message=f"Only {component_count} of n_components={options.n_components} components explain any variance, "
            "so the others were omitted. Lower n_components or, with method=sparse, sparsity.",
        )
    spectrum_ratios = spectrum.eigenvalues / spectrum.total_variance
    ratios = projection.explained_variance_ratio if component_count > 1 else spectrum_ratios
    if (plane_ratio := ratios[:2].sum()) < 0.4:
        yield Finding(
            code="weak_plane",
            message=f"The first two components explain {plane_ratio:.0%} of the variance, so rows that are close in "
            "a 2-D plot can be far apart. Inspect further components too.",
        )
    # North's rule of thumb (1982): the relative sampling error of an eigenvalue is about √(2/n).
    eigenvalues = spectrum.eigenvalues[: component_count + 1]
    is_close = -np.diff(eigenvalues) < eigenvalues[:-1] * np.sqrt(2 / spectrum.row_count)
    if pairs := [f"PC{index + 1} and PC{index + 2}" for index in np.flatnonzero(is_close)]:
        yield Finding(
            code="close_components",
            message=f"Indistinguishable variances: {', '.join(pairs[:3])}{', and more' if pairs[3:] else ''}. "
            "Another sample would rotate or swap these components, so interpret each pair together.",
        )
