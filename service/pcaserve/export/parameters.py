"""The parts of a model that every export format needs."""

import re
from dataclasses import replace
from typing import NoReturn

import numpy as np

from pcaserve.errors import Invalid
from pcaserve.model import Model
from pcaserve.pca.core.arrays import Matrix
from pcaserve.pca.methods.base import Projection
from pcaserve.preprocessing import EncodedColumn, Preprocessing, Preprocessor

_NO_PREPROCESSING = Preprocessing(categories={}, boolean=[], log=[], normalize=None)


def get_preprocessor(model: Model) -> Preprocessor:
    """Return the model's preprocessor, or the identity if it has none."""
    return model.preprocessor or Preprocessor(model.features, _NO_PREPROCESSING)


def get_decoder(projection: Projection) -> Matrix:
    """Return the matrix D of a linear method, with reconstruction = scores D + mean."""
    spectrum = replace(projection.spectrum, mean=np.zeros_like(projection.spectrum.mean))
    return replace(projection, spectrum=spectrum).inverse_transform(np.eye(projection.n_components))


def get_category_indices(column: EncodedColumn) -> dict[str, int]:
    """Map each text representation of a category of `column` to that category's index.

    The server reads `True` as `true` and `1.0` as `1`. Other engines convert the same values to other text.
    """
    indices: dict[str, int] = {}
    for index, category in enumerate(column.categories):
        if category in ("true", "false"):
            indices |= dict.fromkeys((category.title(), category.upper(), str(int(category == "true"))), index)
        elif re.fullmatch("-?(0|[1-9][0-9]*)", category):
            indices[f"{category}.0"] = index
    return indices | {category: index for index, category in enumerate(column.categories)}


def reject_method(model: Model, format_name: str) -> NoReturn:
    message = f"A model with method={model.metadata.method} cannot be exported to {format_name}."
    raise Invalid("not_exportable", message, hint="Export it to ONNX, or fit a linear method.")
