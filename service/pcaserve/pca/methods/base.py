"""The interface of a fitted method, on which limits, explanations and monitoring are built."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal, Self, get_args

import numpy as np
lazy from scipy.sparse import csr_array

from pcaserve.errors import Invalid
from pcaserve.pca.core.arrays import FloatArray, Mask, Matrix, Vector, sum_over_columns
from pcaserve.pca.core.spectrum import Spectrum

Statistic = Literal["distance", "reconstruction_error", "t2"]
STATISTICS: tuple[Statistic, ...] = get_args(Statistic)
DISTANCE, RECONSTRUCTION_ERROR, T2 = range(3)

# A constant column has no scale in which to measure a change, so any change adds this to the distance.
CONSTANT_VIOLATION_PENALTY = 1e9


@dataclass(frozen=True)
class Projection(ABC):
    """A fitted method. Rows are in original units, with shape (n_rows, n_features) and no NaN unless stated."""

    spectrum: Spectrum  # of the input features, even if the components lie in another space
    explained_variance: Vector
    whiten: bool

    method: ClassVar[str]
    is_linear: ClassVar[bool] = True
    contains_training_rows: ClassVar[bool] = False

    @property
    def n_components(self) -> int:
        return len(self.explained_variance)

    @property
    def component_spectrum(self) -> Spectrum:
        """The spectrum of the space in which the components lie."""
        return self.spectrum

    @property
    def explained_variance_ratio(self) -> Vector:
        return self.explained_variance / self.component_spectrum.total_variance

    @abstractmethod
    def project_rows(self, rows: FloatArray) -> Matrix:
        """Return the component scores, of shape (n_rows, n_components)."""

    @abstractmethod
    def inverse_transform(self, scores: FloatArray) -> Matrix:
        """Map component scores back to rows."""

    @abstractmethod
    def reconstruct_rows(self, rows: FloatArray) -> tuple[Matrix, Vector]:
        """Return the reconstruction of `rows` from their scores, and each row's reconstruction error."""

    @abstractmethod
    def compute_statistics(self, rows: FloatArray) -> Matrix:
        """Return one column for each of `STATISTICS`."""

    @abstractmethod
    def compute_contributions(self, rows: Matrix, statistic_index: int) -> tuple[Matrix, Matrix]:
        """Return, for each cell, the decrease of the statistic if it alone is corrected, and the corrected value."""

    @abstractmethod
    def impute_missing_values(self, rows: FloatArray) -> Matrix:
        """Return `rows` with each NaN imputed from the training parameters."""

    @abstractmethod
    def compute_imputed_statistics(self, imputed_rows: FloatArray, missing_mask: Mask) -> Matrix:
        """Return the statistics of `imputed_rows`, rescaled so that the limits for complete rows apply."""

    @abstractmethod
    def flip_signs(self, signs: Vector) -> Self:
        """Return the same model with its scores multiplied by `signs`."""

    def get_linear_map(self) -> tuple[Matrix, Matrix]:
        """Return the components as rows, and the matrix E with scores = (rows − mean) E."""
        raise Invalid(
            "not_linear",
            f"The components of a model with method={self.method} are not linear in the features, so it has no "
            "loadings or feature weights.",
            hint="Fit with method=standard.",
        )

    def compute_log_likelihood(self, rows: FloatArray, missing_mask: Mask | None, statistics: Matrix) -> Vector | None:
        """Return the log-likelihood of each row's observed cells, or None. `statistics` has shape (3, n_rows)."""
        return None

    def get_summary(self) -> dict[str, float | int | str]:
        """Return the fitted values that are specific to this method."""
        return {}

    def compute_textbook_limits(self, alpha: float) -> tuple[float, float] | None:
        """Return the normal-theory limits for the reconstruction error and T², or None if they do not apply."""
        return None

    def get_limit_ceilings(self) -> Vector:
        """Return, for each statistic, the highest limit that a row can still exceed."""
        return np.full(len(STATISTICS), np.finfo(float).max)

    def find_constant_violations(self, rows: FloatArray) -> Mask:
        """Return a mask of the cells of constant columns that differ from the constant by more than rounding error."""
        indices = self.spectrum.constant_indices
        deviations: Matrix = np.abs(rows[:, indices] - self.spectrum.mean[indices])
        return deviations > self.spectrum.violation_tolerance

    def _add_constant_penalty(self, statistics: Matrix, rows: FloatArray | csr_array) -> Matrix:
        spectrum = self.spectrum
        if not len(spectrum.constant_indices):
            return statistics
        if isinstance(rows, np.ndarray):
            violation_counts = self.find_constant_violations(rows).sum(axis=1)
        else:
            tolerance = np.full(spectrum.feature_count, np.inf)
            tolerance[spectrum.constant_indices] = spectrum.violation_tolerance
            violation_counts = sum_over_columns(
                rows, lambda values, columns: np.abs(values - spectrum.mean[columns]) > tolerance[columns]
            )
        statistics[:, DISTANCE] += CONSTANT_VIOLATION_PENALTY * violation_counts
        return statistics
