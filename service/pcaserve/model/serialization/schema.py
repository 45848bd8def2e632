"""The schema of the stored format: the stored name, type, shape and range of every field.

Stored names are literals, so renaming a Python class or attribute never changes a blob or an archive. The fields of
an entry are listed in the order of its dataclass's fields, which is how a stored name is mapped to an attribute.
Append new fields, and give them a default so that older blobs still load.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Literal, get_args

import numpy as np

from pcaserve.model.features.statistics import FeatureStatistics
from pcaserve.model.metadata import ModelMetadata
from pcaserve.model.model import Model
from pcaserve.model.time_series.alert_thresholds import ParetoTail
from pcaserve.model.time_series.detector import Detector, DetectorLimits
from pcaserve.model.time_series.filters import MahalanobisMetric
from pcaserve.model.time_series.seasonality import Seasonality
from pcaserve.model.training.state import TrainingState
from pcaserve.pca.calibration import Calibration
from pcaserve.pca.core.config import KernelName
from pcaserve.pca.core.moments import Moments
from pcaserve.pca.core.spectrum import Spectrum
from pcaserve.pca.methods.feature_map import FeatureMap
from pcaserve.pca.methods.kernel import KernelPCA
from pcaserve.pca.methods.preimage import PreimageMap
from pcaserve.pca.methods.probabilistic import ProbabilisticPCA
from pcaserve.pca.methods.sparse import SparsePCA
from pcaserve.pca.methods.standard import StandardPCA
from pcaserve.pca.training.result import RowSummary, TrainingSummary

type Sign = Literal["any", "positive", "non-negative"]


@dataclass(frozen=True)
class ArrayField:
    """A finite array. Dimensions with the same name have the same size throughout a version."""

    dimensions: str  # separated by spaces
    sign: Sign = "any"
    dtype: type = np.float64
    allow_nan: bool = False
    allow_empty: bool = False
    nullable: bool = False


@dataclass(frozen=True)
class ScalarField:
    """A finite float, a non-negative integer of at most `bit_count` bits, a boolean, a string or the metadata."""

    value_type: type
    sign: Sign = "any"
    bit_count: int = 53
    choices: tuple[str, ...] = ()
    nullable: bool = False


@dataclass(frozen=True)
class StringListField:
    """A list of strings, any of which may be null."""

    dimension: str
    nullable: bool = False


@dataclass(frozen=True)
class ObjectField:
    """An instance of a stored class, whose dimensions are renamed by `dimension_aliases`."""

    classes: tuple[type, ...]
    dimension_aliases: Mapping[str, str] = field(default_factory=dict)
    nullable: bool = False


type FieldSchema = ArrayField | ScalarField | StringListField | ObjectField

_COUNT = ScalarField(int)
_POSITIVE_FLOAT = ScalarField(float, "positive")
_FEATURE_VECTOR = ArrayField("features")
_PROJECTION_FIELDS: dict[str, FieldSchema] = {
    "spectrum": ObjectField((Spectrum,)),
    "explained_variance": ArrayField("components", "positive"),
    "whiten": ScalarField(bool),
}
_LINEAR_FIELDS = _PROJECTION_FIELDS | {"components": ArrayField("components features")}

# The fields of each class, by the class and its stored name.
_SCHEMAS: dict[tuple[type, str], dict[str, FieldSchema]] = {
    (Model, "Model"): {
        "document": ScalarField(ModelMetadata),
        "projection": ObjectField((StandardPCA, ProbabilisticPCA, SparsePCA, KernelPCA)),
        "calibration": ObjectField((Calibration,)),
        "unnamed_width": ScalarField(int, nullable=True),
        "feature_statistics": ObjectField((FeatureStatistics,), nullable=True),
    },
    (FeatureStatistics, "FeatureStatistics"): {
        "row_count": ScalarField(int, "positive"),
        "missing_fraction": ArrayField("input_features", "non-negative"),
        "max_run_length": ArrayField("input_features", "non-negative"),
        "mode_fraction": ArrayField("input_features", "non-negative"),
        "deciles": ArrayField("decile_levels input_features", allow_nan=True),
    },
    (Calibration, "Calibration"): {
        "count": _COUNT,
        "quantiles": ArrayField("statistics quantiles", allow_empty=True),
        "anchor": ArrayField("statistics", "positive"),
        "tail_index": ArrayField("statistics", "non-negative"),
        "freedom": ArrayField("statistics", "positive"),
        "ceiling": ArrayField("statistics", "positive"),
    },
    (Spectrum, "Spectrum"): {
        "count": _COUNT,
        "mean": _FEATURE_VECTOR,
        "scale": ArrayField("features", "positive"),
        "variances": ArrayField("features", "non-negative"),
        "eigenvalues": ArrayField("rank", "positive"),
        "axes": ArrayField("axes features"),
        "constant_tolerance": ArrayField("features", "non-negative", nullable=True),
    },
    (StandardPCA, "Standard"): _LINEAR_FIELDS,
    (ProbabilisticPCA, "Probabilistic"): _LINEAR_FIELDS,
    (SparsePCA, "Sparse"): _LINEAR_FIELDS,
    (KernelPCA, "Kernel"): _PROJECTION_FIELDS
    | {
        "feature_map": ObjectField((FeatureMap,)),
        "inner": ObjectField((StandardPCA,), {"features": "mapped", "rank": "mapped_rank", "axes": "mapped_axes"}),
        "inverse": ObjectField((PreimageMap,)),
        "deciles": ArrayField("deciles features"),
        "linear_weight": ScalarField(float, "non-negative"),
    },
    (FeatureMap, "FeatureMap"): {
        "mean": _FEATURE_VECTOR,
        "scale": ArrayField("features", "positive"),
        "kernel": ScalarField(str, choices=get_args(KernelName)),
        "gamma": _POSITIVE_FLOAT,
        "degree": ScalarField(int, "positive"),
        "coef0": ScalarField(float, "non-negative"),
        "landmarks": ArrayField("landmarks features"),
        "normaliser": ArrayField("landmarks mapped"),
    },
    (PreimageMap, "Inverse"): {
        "intercept": _FEATURE_VECTOR,
        "slope": ArrayField("components features"),
        "centres": ArrayField("centers components"),
        "gamma": _POSITIVE_FLOAT,
        "correction": ArrayField("centers features"),
    },
    (TrainingState, "Memory"): {
        "training": ObjectField((TrainingSummary,)),
        "tally": ObjectField((RowSummary,)),
        "labels": StringListField("sample", nullable=True),
        "ids": StringListField("sample", nullable=True),
        "time_series": ObjectField((Detector,), nullable=True),
        "feature_sample": ArrayField("feature_sample input_features", allow_nan=True, nullable=True),
    },
    (TrainingSummary, "Training"): {
        "n_rows": _COUNT,
        "moments": ObjectField((Moments,), nullable=True),
        "sample": ArrayField("sample features", allow_nan=True),
        "positions": ArrayField("sample", "non-negative", np.intp),
        "kept": ArrayField("sample", dtype=np.bool_),
        "held_out": ArrayField("held_out statistics", "non-negative", allow_empty=True),
        "sample_weights": ArrayField("sample", "non-negative", nullable=True),
    },
    (Moments, "Moments"): {
        "count": _COUNT,
        "origin": _FEATURE_VECTOR,
        "offset": _FEATURE_VECTOR,
        "spread": ArrayField("scatter_rows features"),
        "weight_sum": ScalarField(float, "positive", nullable=True),
        "squared_weight_sum": ScalarField(float, "positive", nullable=True),
    },
    (RowSummary, "Tally"): {
        "digest": ScalarField(int, bit_count=128),
        "n_dropped": _COUNT,
        "n_strays": _COUNT,
        "strays": ArrayField("outliers", "non-negative", np.intp, allow_empty=True),
        "suspects": ArrayField("outlier_candidates", "non-negative", np.intp, allow_empty=True),
    },
    (Detector, "Detector"): {
        "interval_seconds": _POSITIVE_FLOAT,
        "series_names": StringListField("series"),
        "initial_states": ArrayField("series state", allow_nan=True),
        "seasonality": ObjectField((Seasonality,)),
        "fleet_scale": ArrayField("features", "positive"),
        "mean_change": ArrayField("features", "positive"),
        "ar_coefficients": ArrayField("lags features"),
        "max_error_growth": ArrayField("features", "positive"),
        **dict.fromkeys(("residual_metric", "innovation_metric", "level_metric"), ObjectField((MahalanobisMetric,))),
        "limits": ObjectField((DetectorLimits,)),
        "alert_tail": ObjectField((ParetoTail,)),
    },
    (Seasonality, "Seasonality"): {
        "period_seconds": _COUNT,
        "profiles": ArrayField("profiles slots features", dtype=np.float32),
        "profile_indices": ArrayField("series", "non-negative", np.intp),
    },
    (MahalanobisMetric, "Metric"): {"whitening": ArrayField("features features")},
    (DetectorLimits, "DetectorLimits"): {
        **dict.fromkeys(("innovation_median", "innovation", "volatility", "level", "score"), _POSITIVE_FLOAT),
        **dict.fromkeys(("residual", "baseline", "level_exponent"), _POSITIVE_FLOAT),
    },
    (ParetoTail, "ParetoTail"): dict.fromkeys(("anchor", "index", "rate"), _POSITIVE_FLOAT),
}
STORED_CLASSES = {stored_class: (name, schemas) for (stored_class, name), schemas in _SCHEMAS.items()}


def get_attribute_names(stored_class: type) -> dict[str, str]:
    """Return the attribute name for each stored field name of `stored_class`, in stored order."""
    attribute_names = (attribute.name for attribute in fields(stored_class))
    return dict(zip(STORED_CLASSES[stored_class][1], attribute_names, strict=False))
