"""A model as a fitted scikit-learn pipeline, whose pickle refers only to scikit-learn and NumPy."""

from typing import Any

import numpy as np
import polars as pl
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, OneHotEncoder, StandardScaler

from pcaserve.export.parameters import get_category_indices, get_decoder, get_preprocessor
from pcaserve.model import Model
from pcaserve.pca.core.arrays import Matrix
from pcaserve.pca.methods.base import Projection
from pcaserve.pca.methods.feature_map import FeatureMap
from pcaserve.pca.methods.kernel import KernelPCA
from pcaserve.pca.methods.sparse import SparsePCA
from pcaserve.preprocessing import EncodedColumn, Preprocessor
from pcaserve.tables import get_positional_names


def export_sklearn(model: Model) -> Pipeline:
    """Return a pipeline whose `transform` gives the model's scores."""
    preprocessor, projection = get_preprocessor(model), model.projection
    has_names = model.features != get_positional_names(len(model.features))
    steps = []
    if preprocessor.categorical_columns or preprocessor.description.log:
        steps.append(("encoder", _build_encoder(preprocessor, has_names)))
    if preprocessor.normalizes_input:
        steps.append(("input_normalizer", Normalizer().fit(np.ones((1, projection.spectrum.feature_count)))))
    steps.append(("scaler", _build_scaler(projection)))
    if isinstance(projection, KernelPCA):
        steps.append(("nystroem", _build_nystroem(projection.feature_map)))
        steps.append(("pca", _build_pca(projection.inner, projection.inner.spectrum.mean)))
    elif isinstance(projection, SparsePCA):  # scikit-learn's SparsePCA computes its scores by ridge regression
        scale = projection.spectrum.scale
        encoder, decoder = projection.get_linear_map()[1] * scale[:, None], get_decoder(projection) / scale
        steps.append(("pca", _build_matrix_product(encoder, inverse_func=np.dot, inv_kw_args={"b": decoder})))
    else:
        steps.append(("pca", _build_pca(projection, np.zeros(projection.spectrum.feature_count))))
    if preprocessor.normalizes_output:
        steps.append(("output_normalizer", Normalizer().fit(np.ones((1, projection.n_components)))))
    if has_names and steps[0][0] != "encoder":
        steps[0][1].feature_names_in_ = np.array(model.features, object)
    return Pipeline(steps)


def _set_fitted_attributes[Estimator](estimator: Estimator, **attributes: Any) -> Estimator:
    for name, value in attributes.items():
        setattr(estimator, name, value.copy() if isinstance(value, np.ndarray) else value)
    return estimator


def _build_scaler(projection: Projection) -> StandardScaler:
    spectrum = projection.spectrum
    return _set_fitted_attributes(
        StandardScaler(),
        mean_=spectrum.mean,
        scale_=spectrum.scale,
        var_=spectrum.scale**2,
        n_samples_seen_=spectrum.row_count,
        n_features_in_=spectrum.feature_count,
    )


def _build_pca(projection: Projection, mean: Any) -> PCA:
    spectrum, variances = projection.spectrum, projection.explained_variance
    discarded_count = max(min(spectrum.row_count, spectrum.feature_count) - projection.n_components, 1)
    return _set_fitted_attributes(
        PCA(projection.n_components, whiten=projection.whiten),
        mean_=mean,
        components_=projection.get_linear_map()[0],
        explained_variance_=variances,
        explained_variance_ratio_=projection.explained_variance_ratio,
        singular_values_=np.sqrt(variances * (spectrum.row_count - 1)),
        noise_variance_=max(spectrum.total_variance - variances.sum(), 0) / discarded_count,
        n_components_=projection.n_components,
        n_samples_=spectrum.row_count,
        n_features_in_=spectrum.feature_count,
    )


def _build_nystroem(feature_map: FeatureMap) -> Nystroem:
    parameters = {"gamma": feature_map.gamma, "coef0": feature_map.coef0, "degree": feature_map.degree}
    return _set_fitted_attributes(
        Nystroem(feature_map.kernel, n_components=len(feature_map.landmarks), **parameters),
        components_=feature_map.landmarks,
        normalization_=feature_map.normalizer.T,
        n_features_in_=len(feature_map.mean),
        _n_features_out=feature_map.dimension,
    )


def _build_matrix_product(matrix: Matrix, **parameters: Any) -> FunctionTransformer:
    return FunctionTransformer(np.dot, kw_args={"b": matrix}, check_inverse=False, **parameters)


def _build_encoder(preprocessor: Preprocessor, has_names: bool) -> ColumnTransformer:
    """Return the one-hot encoding and log transform, with one transformer per feature to keep the column order."""
    transformers = [
        (f"column_{index}", _build_column_encoder(column), [column.name if has_names else index])
        for index, column in enumerate(preprocessor.columns)
    ]
    example_row = pl.DataFrame({column.name: column.categories[:1] or [0.0] for column in preprocessor.columns})
    return ColumnTransformer(transformers, sparse_threshold=0).fit(example_row if has_names else example_row.to_numpy())


def _build_column_encoder(column: EncodedColumn) -> Pipeline:
    """Compose NumPy functions, because a function defined here would make the pickle depend on pcaserve."""
    if column.categories:
        indices = get_category_indices(column)
        return make_pipeline(
            FunctionTransformer(np.asarray, kw_args={"dtype": str}),
            FunctionTransformer(np.strings.strip),
            FunctionTransformer(np.asarray, kw_args={"dtype": object}),
            OneHotEncoder(categories=[list(indices)], handle_unknown="ignore", sparse_output=False),
            _build_matrix_product(np.eye(len(column.categories))[list(indices.values())]),
        )
    steps = [FunctionTransformer(np.asarray, kw_args={"dtype": np.float64})]
    if column.log:  # sign(x)·ln(1 + |x|) = ln(1 + max(x, 0)) − ln(1 + max(−x, 0))
        steps += [
            _build_matrix_product(np.array([[1.0, -1.0]])),
            FunctionTransformer(np.clip, kw_args={"a_min": 0, "a_max": None}),
            FunctionTransformer(np.log1p),
            _build_matrix_product(np.array([[1.0], [-1.0]])),
        ]
    return make_pipeline(*steps)
