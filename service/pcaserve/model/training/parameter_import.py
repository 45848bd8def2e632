"""A version whose scaler and components were fitted elsewhere, with limits calibrated on given rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pcaserve.errors import Invalid
from pcaserve.model.features.matching import get_column_names
from pcaserve.model.metadata import Finding, StatisticLimits
from pcaserve.model.model import Model
from pcaserve.model.options import FitOptions
from pcaserve.model.training.fit import fit_new_model
from pcaserve.model.training.state import FitResult
from pcaserve.pca.calibration import Calibration
from pcaserve.pca.core.arrays import Matrix, Vector
from pcaserve.pca.core.spectrum import Spectrum
from pcaserve.pca.methods.base import RECONSTRUCTION_ERROR, STATISTICS
from pcaserve.pca.methods.standard import StandardPCA
from pcaserve.schemas import parse_options
from pcaserve.tables import Table

# Components that were computed in float32 are orthonormal to about 1e-6.
_ORTHONORMALITY_TOLERANCE = 1e-4
_MAX_MAGNITUDE = 1e100
_IMPORTED_FINDING = Finding(
    code="imported_parameters",
    message="The scaler and components were imported. The rows only calibrated the limits; partial-fit refits on them.",
)


@dataclass(frozen=True)
class ImportedParameters:
    """A PCA with scores = ((rows − mean) / scale) componentsᵀ, divided by √explained_variance if it whitens."""

    mean: Vector
    scale: Vector
    components: Matrix  # (n_components, n_features), orthonormal rows
    explained_variance: Vector

    def validate_arrays(self, feature_count: int) -> None:
        """Raise `Invalid` (`bad_parameters`) unless the arrays describe a PCA of `feature_count` features."""
        component_count = self.explained_variance.size
        expected_shapes = {
            "mean": (feature_count,),
            "scale": (feature_count,),
            "components": (component_count, feature_count),
            "explained_variance": (component_count,),
        }
        for name, shape in expected_shapes.items():
            array = getattr(self, name)
            _require_valid(array.shape == shape, f"{name} has shape {array.shape}, expected {shape}.")
            is_in_range = np.abs(array) < _MAX_MAGNITUDE
            _require_valid(is_in_range.all(), f"{name} must be finite, and below {_MAX_MAGNITUDE:g}.")
        _require_valid(0 < component_count <= feature_count, f"components must have 1 to {feature_count} rows.")
        for name in ("scale", "explained_variance"):
            _require_valid((getattr(self, name) > 1 / _MAX_MAGNITUDE).all(), f"{name} must be positive.")
        deviation = np.abs(self.components @ self.components.T - np.eye(component_count)).max()
        _require_valid(deviation < _ORTHONORMALITY_TOLERANCE, "The rows of components must be orthonormal.")


def import_parameters(
    parameters: ImportedParameters, table: Table, options: Mapping[str, Any], default_model: Model | None = None
) -> FitResult:
    """Return a version that scores with `parameters`, and whose limits and training state come from `table`.

    `options` are fit options, such as `whiten`. The feature order of `default_model` is kept, as in a fit.
    """
    names = get_column_names(table)
    parameters.validate_arrays(len(names))
    # `include` overrides the checks for ids and labels: every column is a feature of the imported model.
    fit_options = parse_options(FitOptions, {**options, "include": names, "scale": bool((parameters.scale != 1).any())})
    reference_fit = _fit_reference(table, fit_options, len(parameters.components), default_model)
    model, state = reference_fit.model, reference_fit.training_state
    _require_valid(len(model.features) == len(names), "Every column of rows must have a value in every row.")
    index_by_name = {name: index for index, name in enumerate(names)}
    order = [index_by_name[name] for name in model.features]
    parameters = ImportedParameters(
        parameters.mean[order], parameters.scale[order], parameters.components[:, order], parameters.explained_variance
    )
    spectrum = _complete_spectrum(parameters, model.projection.spectrum)
    projection = StandardPCA(spectrum, parameters.explained_variance, fit_options.whiten, parameters.components)

    # If the rows trained the components, only the reference fit has unbiased held-out statistics. If they did not, the
    # rows may lie farther from the components than from their own. The higher limit is valid in both cases.
    held_out_statistics = state.training.held_out_statistics.copy()
    held_out_statistics[:, RECONSTRUCTION_ERROR] *= np.mean((model.projection.spectrum.scale / spectrum.scale) ** 2)
    direct_statistics = projection.compute_statistics(state.training.sample[state.training.fitted_mask])
    direct_limits, held_out_limits = (
        Calibration.from_statistics(statistics, projection).compute_limits(fit_options.alpha)
        for statistics in (direct_statistics, held_out_statistics)
    )
    held_out_statistics *= np.maximum(direct_limits / held_out_limits, 1)
    calibration = Calibration.from_statistics(held_out_statistics, projection)
    limits = calibration.compute_limits(fit_options.alpha).tolist()
    _require_valid(np.isfinite(limits).all(), "The rows are too far from mean, in units of scale, to set limits.")
    metadata = model.metadata.model_copy(
        update={
            "options": model.metadata.options | {"n_components": projection.n_components},
            "n_components": projection.n_components,
            "explained_variance": projection.explained_variance.tolist(),
            "explained_variance_ratio": projection.explained_variance_ratio.tolist(),
            "limits": StatisticLimits(**dict(zip(STATISTICS, limits, strict=True))),
            "textbook_limits": None,
            "findings": [_IMPORTED_FINDING, *model.metadata.findings],
        }
    )
    return FitResult(
        replace(model, metadata=metadata, projection=projection, calibration=calibration),
        replace(state, training=replace(state.training, held_out_statistics=held_out_statistics)),
    )


def _fit_reference(table: Table, options: FitOptions, component_count: int, default_model: Model | None) -> FitResult:
    """Fit the rows of `table`, with `component_count` components or as many as their rank allows."""
    try:
        return fit_new_model(table, options.model_copy(update={"n_components": component_count}), None, default_model)
    except Invalid as error:
        if error.code != "too_many_components":
            raise
    return fit_new_model(table, options.model_copy(update={"n_components": math.nextafter(1, 0)}), None, default_model)


def _complete_spectrum(parameters: ImportedParameters, row_spectrum: Spectrum) -> Spectrum:
    """Return a spectrum that starts with the imported eigenpairs, and continues with those of the rows' residuals."""
    offset = (row_spectrum.mean - parameters.mean) / parameters.scale
    offset[np.isclose(row_spectrum.mean, parameters.mean, rtol=1e-9, atol=0)] = 0  # keeps constant columns constant
    scale_ratio = row_spectrum.scale / parameters.scale
    # factorᵀ factor is the rows' second moment about the imported mean, in imported units.
    factor = np.vstack([row_spectrum.compute_covariance_factor() * scale_ratio, offset])
    variances = row_spectrum.variances * scale_ratio**2 + offset**2
    basis = np.linalg.qr(parameters.components.T)[0]
    coordinates = factor @ basis
    _, singular_values, axes = np.linalg.svd(factor - coordinates @ basis.T, full_matrices=False)
    residual_count = min(np.count_nonzero(singular_values**2 > 1e-14 * variances.sum()), len(basis) - basis.shape[1])
    total_variance = parameters.explained_variance.sum() + max(variances.sum() - np.square(coordinates).sum(), 0)
    return replace(
        row_spectrum,
        mean=parameters.mean,
        scale=parameters.scale,
        variances=variances * (total_variance / variances.sum()),
        eigenvalues=np.concatenate([parameters.explained_variance, singular_values[:residual_count] ** 2]),
        axes=np.vstack([parameters.components, axes[:residual_count]]),
    )


def _require_valid(condition: object, message: str) -> None:
    if not condition:
        raise Invalid("bad_parameters", message)
