"""Assembly of a version, with its metadata and training state, from the numerical result of a fit."""

from collections.abc import Sequence

import numpy as np

from pcaserve.model.column_roles.assignment import ColumnSelection
from pcaserve.model.features.reader import FeatureReader
from pcaserve.model.features.statistics import FeatureStatistics
from pcaserve.model.metadata import Finding, ModelMetadata, Selection, StatisticLimits, TextbookLimits
from pcaserve.model.model import Model
from pcaserve.model.options import FitOptions
from pcaserve.model.time_series.detector import Detector
from pcaserve.model.time_series_schemas import TimeSeriesSummary
from pcaserve.model.training.diagnostics import MAX_LISTED_ITEMS, collect_findings
from pcaserve.model.training.state import FitResult, TrainingState
from pcaserve.pca.core.arrays import FloatArray
from pcaserve.pca.methods.base import STATISTICS
from pcaserve.pca.training.result import TrainingResult


def build_fit_result(
    result: TrainingResult,
    options: FitOptions,
    columns: ColumnSelection,
    reader: FeatureReader,
    findings: Sequence[Finding] = (),
    *,
    statistics: tuple[FeatureStatistics, FloatArray] | None = None,
    labels: list[str | None] | None = None,
    ids: list[str | None] | None = None,
    time_series: TimeSeriesSummary | None = None,
    detector: Detector | None = None,
) -> FitResult:
    """Build the version. `findings` are added to those of `collect_findings`; `statistics` includes its sample."""
    projection, row_summary, preprocessor = result.projection, result.row_summary, reader.preprocessor
    selection = textbook_limits = None
    if limit_pair := projection.compute_textbook_limits(options.alpha):
        textbook_limits = TextbookLimits(reconstruction_error=limit_pair[0], t2=limit_pair[1])
    if isinstance(options.n_components, str) and result.selection_curve is not None:
        selection = Selection(rule=options.n_components, curve=result.selection_curve.tolist())
    stored_options = options.model_dump(exclude_none=True, exclude={"description", "tags"})
    limits = result.calibration.compute_limits(options.alpha).tolist()
    metadata = ModelMetadata(
        method=options.method,
        options=stored_options | {"missing": options.missing_policy},
        description=options.description,
        tags=options.tags or [],
        features=list(reader.features),
        ignored_columns=list(columns.ignored),
        id_column=columns.id_column,
        n_samples=projection.spectrum.row_count,
        dropped_rows=row_summary.dropped_count + row_summary.outlier_count,
        outlier_rows=row_summary.outlier_indices[:MAX_LISTED_ITEMS].tolist(),
        n_components=projection.n_components,
        explained_variance=projection.explained_variance.tolist(),
        explained_variance_ratio=projection.explained_variance_ratio.tolist(),
        selection=selection,
        alpha=options.alpha,
        limits=StatisticLimits(**dict(zip(STATISTICS, limits, strict=True))),
        textbook_limits=textbook_limits,
        training_digest=f"xxh3:{row_summary.digest:032x}",
        findings=[*collect_findings(result, options, columns, reader), *findings],
        preprocessing=preprocessor.description if preprocessor else None,
        time_series=time_series,
        **projection.get_summary(),
    )
    feature_statistics, feature_sample = statistics or (None, None)
    # Without preprocessing, the sample in the training summary already consists of feature rows.
    stored_sample = feature_sample.astype(np.float64) if preprocessor and feature_sample is not None else None
    return FitResult(
        Model(metadata, projection, result.calibration, reader.unnamed_column_count, feature_statistics),
        TrainingState(result.training_state, row_summary, labels, ids, detector, stored_sample),
    )
