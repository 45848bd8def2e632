"""Fitting of tables, and the immutable `Model` that scores them. Independent of the database and HTTP."""

from pcaserve.model.metadata import Finding, ModelMetadata
from pcaserve.model.model import Model
from pcaserve.model.options import AnomalyOptions, FitOptions, ReconstructOptions, ScoreOptions, TransformOptions
from pcaserve.model.training.fit import fit_new_model
from pcaserve.model.training.partial_fit import fit_model_incrementally
from pcaserve.model.training.state import FitResult

__all__ = [
    "AnomalyOptions",
    "Finding",
    "FitOptions",
    "FitResult",
    "Model",
    "ModelMetadata",
    "ReconstructOptions",
    "ScoreOptions",
    "TransformOptions",
    "fit_model_incrementally",
    "fit_new_model",
]
