"""Probabilistic PCA (Tipping and Bishop, 1999): the components plus isotropic noise."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from pcaserve.pca.core.arrays import FloatArray, Mask, Matrix, Vector
from pcaserve.pca.core.quadratic_form import QuadraticForm
from pcaserve.pca.methods.base import RECONSTRUCTION_ERROR, T2
from pcaserve.pca.methods.standard import StandardPCA

_BATCH_CELLS = 2**19


@dataclass(frozen=True)
class ProbabilisticPCA(StandardPCA):
    method: ClassVar[str] = "probabilistic"

    @cached_property
    def noise_variance(self) -> float:
        """The mean variance of the discarded directions."""
        return self.spectrum.compute_remainder_variance(self.n_components)

    @cached_property
    def precision(self) -> QuadraticForm:
        noise_precision = 1 / self._effective_noise_variance
        return QuadraticForm(self.components, 1 / self.explained_variance - noise_precision, noise_precision)

    def get_summary(self) -> dict[str, float | int | str]:
        return {"noise_variance": self.noise_variance}

    def compute_log_likelihood(self, rows: FloatArray, missing_mask: Mask | None, statistics: Matrix) -> Vector:
        discarded_count = self.spectrum.feature_count - self.n_components
        noise_variance = self._effective_noise_variance
        log_normalizer = np.log(2 * np.pi * self.explained_variance).sum()
        log_normalizer += discarded_count * np.log(2 * np.pi * noise_variance)
        distances = statistics[T2] + statistics[RECONSTRUCTION_ERROR] / noise_variance
        likelihoods: Vector = -0.5 * (distances + log_normalizer)
        if missing_mask is None:
            return likelihoods
        incomplete_indices = np.flatnonzero(missing_mask.any(axis=1))
        batch_size = max(_BATCH_CELLS // self.components.size, 1)
        for start in range(0, len(incomplete_indices), batch_size):
            batch_indices = incomplete_indices[start : start + batch_size]
            likelihoods[batch_indices] = self._compute_marginal_likelihood(rows[batch_indices])
        return likelihoods

    @cached_property
    def _effective_noise_variance(self) -> float:
        """A positive noise variance. With no discarded direction, any value up to the last variance is equivalent."""
        min_variance = float(self.explained_variance[-1])
        if self.n_components == self.spectrum.feature_count:
            return min_variance
        return self.noise_variance or 1e-8 * min_variance

    def _compute_marginal_likelihood(self, rows: FloatArray) -> Vector:
        """Return the log-likelihood of the observed cells, with the determinant computed in the latent space."""
        missing_mask = np.isnan(rows)
        scaled_rows = self.precision.minimize_over_missing_values(self.spectrum.standardize_rows(rows), missing_mask)
        observed_loadings = self._loadings * ~missing_mask[:, None, :]
        log_determinant = np.linalg.slogdet(np.eye(self.n_components) + observed_loadings @ self._loadings.T)[1]
        noise_terms = (~missing_mask).sum(axis=1) * np.log(2 * np.pi * self._effective_noise_variance)
        distances = np.vecdot(scaled_rows, self.precision.multiply_rows(scaled_rows))
        return np.asarray(-0.5 * (distances + log_determinant + noise_terms))

    @cached_property
    def _loadings(self) -> Matrix:
        """The factor loadings, in units of the noise's standard deviation."""
        signal_to_noise = np.maximum(self.explained_variance / self._effective_noise_variance - 1, 0)
        return self.components * np.sqrt(signal_to_noise)[:, None]
