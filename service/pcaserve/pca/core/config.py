"""The configuration of a fit."""

from dataclasses import dataclass
from typing import Literal

from pcaserve.pca.core.scaling import Scaling

Method = Literal["standard", "probabilistic", "sparse", "kernel"]
KernelName = Literal["rbf", "poly", "linear"]
MissingPolicy = Literal["error", "drop", "impute"]
OutlierPolicy = Literal["keep", "drop"]
ComponentRule = Literal["elbow", "cv"]


@dataclass(frozen=True)
class FitConfig:
    n_components: int | float | ComponentRule = 0.95
    method: Method = "standard"
    scale: bool = True
    whiten: bool = False
    missing: MissingPolicy = "error"
    outliers: OutlierPolicy = "keep"
    sparsity: float | None = None
    kernel: KernelName = "rbf"
    gamma: float | None = None
    degree: int = 3
    coef0: float = 1.0
    landmarks: int | None = None
    center: bool = True
    weighted: bool = False  # whether each block of rows has the row weights as an extra last column
    indicator_columns: tuple[int, ...] = ()

    @property
    def scaling(self) -> Scaling:
        return Scaling(self.scale, self.center, self.indicator_columns)
