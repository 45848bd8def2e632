"""Helpers that fit arrays directly with `pcaserve.pca`."""

from pcaserve.pca.core.config import FitConfig
from pcaserve.pca.training.fit import fit_pca
from pcaserve.pca.training.result import TrainingResult
from pcaserve.pca.training.row_source import InMemoryRows


def fit_array(rows, weights=None, **options) -> TrainingResult:
    config = FitConfig(weighted=weights is not None, **options)
    return fit_pca(InMemoryRows.from_matrix(rows, weights), rows.shape[1], config)


def compute_false_alarm_rates(result, rows, alpha=0.01):
    """Return the fraction of `rows` above the limit of each statistic."""
    return (result.projection.compute_statistics(rows) > result.calibration.compute_limits(alpha)).mean(axis=0)
