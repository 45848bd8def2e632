"""The estimator of kernel PCA."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pcaserve.errors import Invalid
from pcaserve.pca.calibration import MIN_SCORE_COUNT, compute_tail_limit
from pcaserve.pca.core.arrays import Indices, Matrix, Vector, get_strided_slice
from pcaserve.pca.core.config import FitConfig
from pcaserve.pca.core.decomposition import decompose_moments, decompose_symmetric_matrix
from pcaserve.pca.core.scaling import UNSCALED
from pcaserve.pca.core.spectrum import Spectrum
from pcaserve.pca.methods.base import DISTANCE, Projection
from pcaserve.pca.methods.feature_map import FeatureMap
from pcaserve.pca.methods.kernel import KernelPCA
from pcaserve.pca.methods.preimage import PreimageMap
from pcaserve.pca.methods.standard import StandardPCA
from pcaserve.pca.training.data import TrainingData
from pcaserve.pca.training.estimators import HeldOutStatistics, StandardEstimator
from pcaserve.pca.training.rounding import NoisyConstants

MAX_EXACT_KERNEL_ROWS = 1_000
DEFAULT_LANDMARK_COUNT = 300
_MAX_PREIMAGE_ROWS = 2_000
_MIN_EIGENVALUE_RATIO = 1e-13
_BALANCING_ALPHA = 0.01
# The kernel distance is dominated by the high-variance directions. In a time series these vary slowly, so the training
# rows hold too few independent excursions to fit its tail, and its limit gets this margin.
_DEPENDENT_ROWS_MARGIN = 1.5


class KernelEstimator(StandardEstimator):
    """The estimator of standard PCA in the feature space. `linear_estimator` fits the same rows in the input space."""

    supports_partial_fit = False

    def __init__(self, training_data: TrainingData, config: FitConfig, constants: NoisyConstants | None = None) -> None:
        if not config.center:
            raise Invalid("invalid_option", "center=false is not supported with method=kernel.", option="center")
        self.config, self.scaling, self.data = config, UNSCALED, training_data
        self.linear_estimator = StandardEstimator(training_data, config, constants)
        self.linear_model = StandardPCA.from_spectrum(self.linear_estimator.spectrum, 1)
        self.landmark_indices = _select_landmarks(training_data, config)
        landmarks = training_data.sample[self.landmark_indices]
        if training_data.has_missing_values:
            landmarks = self.linear_model.impute_missing_values(landmarks)
        feature_map, gram_matrix = FeatureMap.from_landmarks(self.linear_estimator.spectrum, landmarks, config)
        self._sample_scores = None
        are_all_rows_landmarks = len(landmarks) == training_data.moments.row_count
        if are_all_rows_landmarks and not config.weighted and not training_data.has_missing_values:
            self.feature_map, self.spectrum, self._sample_scores = _decompose_exact_kernel(feature_map, gram_matrix)
            policy = replace(training_data.policy, compute_moments=self.feature_map.compute_moments)
            self.data = replace(training_data, policy=policy)
            return
        gram_eigenvalues, eigenvectors = decompose_symmetric_matrix(gram_matrix)
        normalizer = np.ascontiguousarray(eigenvectors[: len(gram_eigenvalues)].T / np.sqrt(gram_eigenvalues))
        self.feature_map = replace(feature_map, normalizer=normalizer)
        self.data = training_data.map_to_feature_space(self.feature_map.compute_moments, self.feature_map.dimension)
        # The kernel matrix has already lost the digits that an exact decomposition would preserve.
        self.spectrum = decompose_moments(self.data.moments, UNSCALED, is_approximate=True)

    def build_projection(self, spectrum: Spectrum, n_components: int) -> KernelPCA:
        inner_projection = StandardPCA.from_spectrum(spectrum, n_components, self.config.whiten)
        base_fields = self.linear_model.spectrum, inner_projection.explained_variance, self.config.whiten
        return KernelPCA(*base_fields, self.feature_map, inner_projection, preimage=None, deciles=np.empty((0, 0)))

    def fit_projection(self, n_components: int) -> tuple[Projection, HeldOutStatistics]:
        projection = self.build_projection(self.spectrum, n_components)
        linear_weight, held_out_scores = self._add_linear_distance(self.score_held_out_rows(projection))
        row_slice = get_strided_slice(len(self.data.sample), _MAX_PREIMAGE_ROWS)
        rows = self.data.sample[row_slice]
        if self.data.has_missing_values:
            rows = projection.impute_missing_values(rows)
        deciles = np.quantile(rows, np.linspace(0.1, 0.9, 9), axis=0)
        if self._sample_scores is None:
            scores = projection.project_rows(rows)
        else:
            scores = self._sample_scores[row_slice] @ projection.inner.get_linear_map()[1][: self.spectrum.rank]
        preimage = PreimageMap.from_scores(scores, rows)
        return replace(projection, preimage=preimage, deciles=deciles, linear_weight=linear_weight), held_out_scores

    def get_held_out_candidates(self) -> Indices:
        """Return the non-landmark rows if they are the majority, since landmarks lie in the span, unlike new rows."""
        indices = self.data.distinct_indices
        has_other_rows = 2 * len(self.landmark_indices) < len(indices)
        return np.setdiff1d(indices, self.landmark_indices) if has_other_rows else indices

    def compute_scores(self, indices: Indices) -> tuple[Matrix, Vector]:
        if self._sample_scores is not None:
            return self._sample_scores[indices], np.zeros(len(indices))
        return self.build_projection(self.spectrum, 1).compute_all_scores(self.data.sample[indices])

    def iter_folds(self) -> Iterator[tuple[Spectrum, Indices]]:
        candidates = self.get_held_out_candidates()
        for fold_spectrum, held_out_indices in self.data.iter_folds(UNSCALED, is_approximate=True):
            yield fold_spectrum, np.intersect1d(held_out_indices, candidates)

    def iter_validation_folds(self) -> Iterator[tuple[Spectrum, Matrix]]:
        raise Invalid(
            "not_supported",
            "n_components=cv is not supported with method=kernel: it predicts cells from the rest of their row, and "
            "a kernel's feature space has no cells.",
            hint="Use a count, a fraction of the variance or elbow.",
        )
        yield  # a generator, so that this is raised only when cv reads it

    def _add_linear_distance(self, scores: HeldOutStatistics) -> tuple[float, HeldOutStatistics]:
        """Return the weight that equates the linear and the kernel limit, and the scores with the larger distance."""
        linear_scores = self.linear_estimator.score_held_out_rows(self.linear_model)
        indices, kernel_indices, linear_indices = np.intersect1d(
            scores.indices, linear_scores.indices, return_indices=True
        )
        if len(indices) < MIN_SCORE_COUNT:
            return 0.0, scores
        raw_statistics = scores.raw_statistics[kernel_indices]
        corrected_statistics = scores.corrected_statistics[kernel_indices]
        linear_distances = linear_scores.corrected_statistics[linear_indices, DISTANCE]
        weight = compute_tail_limit(corrected_statistics[:, DISTANCE], _BALANCING_ALPHA)
        weight /= compute_tail_limit(linear_distances, _BALANCING_ALPHA)
        weight *= 1 if linear_scores.are_rows_independent else _DEPENDENT_ROWS_MARGIN
        for statistics in (raw_statistics, corrected_statistics):
            statistics[:, DISTANCE] = np.maximum(statistics[:, DISTANCE], weight * linear_distances)
        return weight, HeldOutStatistics(indices, raw_statistics, corrected_statistics, scores.are_rows_independent)


def _select_landmarks(training_data: TrainingData, config: FitConfig) -> Indices:
    """Return the ascending indices of distinct sampled rows, using incomplete ones only if too few are complete."""
    indices = training_data.distinct_indices
    default_count = len(indices) if len(indices) <= MAX_EXACT_KERNEL_ROWS else DEFAULT_LANDMARK_COUNT
    landmark_count = config.landmarks or default_count
    complete_indices = indices[~np.isnan(training_data.sample).any(axis=1)[indices]]
    if 2 * len(complete_indices) >= min(landmark_count, len(indices)):
        indices = complete_indices
    return np.sort(np.random.default_rng(0).permutation(indices)[:landmark_count])


def _decompose_exact_kernel(feature_map: FeatureMap, gram_matrix: Matrix) -> tuple[FeatureMap, Spectrum, Matrix]:
    """Return the map, the spectrum and the rows' scores if every row is a landmark, from one eigendecomposition.

    The coordinates of the map are the principal axes themselves, followed by the mean's orthogonal remainder.
    `gram_matrix` is overwritten.
    """
    row_count, row_means = len(gram_matrix), gram_matrix.mean(axis=1)
    min_eigenvalue = _MIN_EIGENVALUE_RATIO * gram_matrix.trace()
    gram_matrix -= row_means
    gram_matrix -= (row_means - row_means.mean())[:, None]
    gram_eigenvalues, eigenvectors = decompose_symmetric_matrix(gram_matrix)
    gram_eigenvalues = gram_eigenvalues[gram_eigenvalues > min_eigenvalue][: row_count - 1]
    if not len(gram_eigenvalues):
        raise Invalid("kernel_range", f"The kernel is constant for gamma={feature_map.gamma:.3g}.", hint="Raise gamma.")
    eigenvectors = eigenvectors[: len(gram_eigenvalues)].T
    normalizer = np.empty((row_count, len(gram_eigenvalues) + 1))
    axis_columns = np.subtract(eigenvectors, eigenvectors.mean(axis=0), out=normalizer[:, :-1])
    axis_columns /= np.sqrt(gram_eigenvalues)
    mean = row_means @ axis_columns
    if (squared_remainder := row_means.mean() - mean @ mean) > 1e-9 * row_means.mean():
        normalizer[:, -1] = (1 / row_count - axis_columns @ mean) / np.sqrt(squared_remainder)
        mean = np.append(mean, np.sqrt(squared_remainder))
    else:
        normalizer = axis_columns.copy()
    eigenvalues, dimension = gram_eigenvalues / (row_count - 1), len(mean)
    variances = np.pad(eigenvalues, (0, dimension - len(gram_eigenvalues)))
    axes = np.eye(len(gram_eigenvalues), dimension)
    spectrum = Spectrum(row_count, mean, np.ones(dimension), variances, eigenvalues, axes)
    return replace(feature_map, normalizer=normalizer), spectrum, eigenvectors * np.sqrt(gram_eigenvalues)
