"""The metadata of a fitted version. Field names are JSON keys in responses and in stored versions."""

from typing import Any

from pcaserve.model.time_series_schemas import TimeSeriesSummary
from pcaserve.pca.core.config import ComponentRule, Method
from pcaserve.preprocessing import Preprocessing
from pcaserve.schemas import Record


class Finding(Record):
    code: str
    """Stable identifier of the finding."""
    message: str
    """The finding and the recommended action."""
    columns: list[str] | None = None
    """The affected columns."""
    rows: list[int] | None = None
    """Indices of the affected training rows, from 0; at most 1,000."""


class StatisticLimits(Record):
    distance: float
    reconstruction_error: float
    t2: float


class TextbookLimits(Record):
    reconstruction_error: float
    """Jackson and Mudholkar's limit for Q."""
    t2: float
    """k(n−1)/(n−k) times the F quantile."""


class Selection(Record):
    rule: ComponentRule
    curve: list[float]
    """For 1, 2, … components: the eigenvalue for `elbow`, the held-out error per cell for `cv`."""


class ModelMetadata(Record):
    method: Method
    options: dict[str, Any]
    """The options of the fit, defaults included."""
    description: str | None
    tags: list[str]
    features: list[str]
    ignored_columns: list[str]
    """Columns that are not features."""
    id_column: str | None
    """The id column of the training table."""
    n_samples: int
    """Number of rows fitted."""
    dropped_rows: int
    """Number of rows dropped for missing values or as outliers."""
    outlier_rows: list[int]
    """Indices of the rows dropped by `outliers=drop`, from 0; at most 1,000."""
    n_components: int
    explained_variance: list[float]
    explained_variance_ratio: list[float]
    selection: Selection | None
    """The curve from which `elbow` or `cv` selected `n_components`."""
    alpha: float
    limits: StatisticLimits
    """The values that a fraction `alpha` of new normal rows exceed, estimated from held-out rows."""
    textbook_limits: TextbookLimits | None
    """From normal theory, for comparison. Scoring does not use them."""
    training_digest: str
    """A checksum of the training values."""
    findings: list[Finding]
    noise_variance: float | None = None
    """For `probabilistic`."""
    sparsity: float | None = None
    """For `sparse`: the fraction of loadings that are zero."""
    gamma: float | None = None
    """For `kernel`."""
    n_landmarks: int | None = None
    """For `kernel`."""
    preprocessing: Preprocessing | None = None
    """The step that is applied to every row before the projection."""
    time_series: TimeSeriesSummary | None = None
    """For a fit with `time_column`."""
