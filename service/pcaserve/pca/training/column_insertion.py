"""Insertion of all-zero columns into a linear fit, for categories that first appear in an incremental batch."""

from dataclasses import replace

import numpy as np

from pcaserve.pca.core.arrays import Indices, Matrix
from pcaserve.pca.methods.standard import StandardPCA
from pcaserve.pca.training.result import TrainingResult

# A variance of exactly 0 would mark the column as a constant, from which any deviation is penalized.
_INSERTED_VARIANCE = 1e-300


def insert_indicator_columns(result: TrainingResult, indices: Indices) -> TrainingResult:
    """Return `result` with a column of zeros before each of `indices`, as in `numpy.insert`.

    Each new column belongs to the same feature as the column before it, and is missing in the same rows.
    """
    projection, summary = result.projection, result.training_state
    spectrum, moments = projection.spectrum, summary.moments
    if not len(indices) or not isinstance(projection, StandardPCA) or moments is None:
        return result

    def insert_columns(array: Matrix, values: float | Matrix = 0) -> Matrix:
        return np.insert(array, indices, values, axis=-1)

    spectrum = replace(
        spectrum,
        mean=insert_columns(spectrum.mean),
        scale=insert_columns(spectrum.scale, 1),
        variances=insert_columns(spectrum.variances, _INSERTED_VARIANCE),
        axes=insert_columns(spectrum.axes),
        constant_tolerance=None if spectrum.constant_tolerance is None else insert_columns(spectrum.constant_tolerance),
    )
    scatter = insert_columns(moments.scatter_or_factor)
    moments = replace(
        moments,
        shift=insert_columns(moments.shift),
        offset=insert_columns(moments.offset),
        scatter_or_factor=scatter if moments.is_factor else insert_columns(scatter.T),
    )
    sample = insert_columns(summary.sample, 0 * summary.sample[:, indices - 1])
    return replace(
        result,
        projection=replace(projection, spectrum=spectrum, components=insert_columns(projection.components)),
        training_state=replace(summary, moments=moments, sample=sample),
    )
