"""The centering and scaling of features before the decomposition."""

from dataclasses import dataclass

import numpy as np

from pcaserve.pca.core.arrays import Vector

# The tolerance of a column that is not penalized for changing after being constant in training.
UNLIMITED_TOLERANCE = 1e300


@dataclass(frozen=True)
class Scaling:
    """The scaling options. `indicator_columns` are one-hot columns, weighted as in FAMD regardless of `scale`."""

    scale: bool
    center: bool = True
    indicator_columns: tuple[int, ...] = ()

    def compute_scale(
        self, mean: Vector, sums_of_squares: Vector, total_weight: float, degrees_of_freedom: float
    ) -> Vector:
        """Return each feature's divisor: its standard deviation, 1, or the root of an indicator's proportion."""
        squared_scale = sums_of_squares / degrees_of_freedom if self.scale else np.ones(len(mean))
        if indicator_indices := list(self.indicator_columns):
            squared_scale[indicator_indices] = mean[indicator_indices] * total_weight / degrees_of_freedom
        return np.sqrt(np.where(squared_scale > 0, squared_scale, 1))

    def get_constant_tolerance(self, feature_count: int) -> Vector | None:
        """Return tolerances that exempt indicators from the constant penalty, since a fold may lack a category."""
        if not self.indicator_columns:
            return None
        tolerance = np.zeros(feature_count)
        tolerance[list(self.indicator_columns)] = UNLIMITED_TOLERANCE
        return tolerance


STANDARDIZED = Scaling(scale=True)
UNSCALED = Scaling(scale=False)
