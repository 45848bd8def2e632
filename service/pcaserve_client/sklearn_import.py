"""Serialization of a fitted scikit-learn PCA as plain arrays. scikit-learn itself is not imported."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcaserve_client.adapters.numpy import to_numeric_matrix
from pcaserve_client.errors import Invalid

_SUPPORTED_STEPS = (["PCA"], ["IncrementalPCA"], ["StandardScaler", "PCA"], ["StandardScaler", "IncrementalPCA"])


def serialize_estimator(estimator: Any, table: Any) -> tuple[bytes, bool]:
    """Return the `.npz` body of `import-parameters`, and whether the estimator whitens."""
    *scalers, pca = steps = _get_steps(estimator)
    mean, scale = np.asarray(pca.mean_, np.float64), np.ones(len(pca.mean_))
    for scaler in scalers:
        scale = scaler.scale_ if scaler.with_std else scale
        mean = mean * scale + (scaler.mean_ if scaler.with_mean else 0)
    # When it whitens, scikit-learn clips each standard deviation below at the machine epsilon.
    explained_variance = np.maximum(pca.explained_variance_, np.finfo(pca.explained_variance_.dtype).eps ** 2)
    arrays = {"mean": mean, "scale": scale, "components": pca.components_, "explained_variance": explained_variance}
    file = io.BytesIO()
    np.savez(file, **arrays, **_select_rows(table, getattr(steps[0], "feature_names_in_", None)))  # type: ignore[arg-type]
    return file.getvalue(), bool(pca.whiten)


def _get_steps(estimator: Any) -> list[Any]:
    steps = [step for _, step in getattr(estimator, "steps", [("", estimator)]) if step not in (None, "passthrough")]
    # A subclass may override `transform`, so only scikit-learn's own classes are accepted.
    class_names = [type(step).__name__ for step in steps]
    if class_names not in _SUPPORTED_STEPS or not all(type(step).__module__.startswith("sklearn.") for step in steps):
        message = f"The estimator must be a PCA, optionally after a StandardScaler, not {', '.join(class_names)}."
        raise Invalid("unsupported_estimator", message, hint="To import a pipeline's first steps, pass pipeline[:2].")
    if not all(hasattr(step, "n_features_in_") for step in steps):
        raise Invalid("unsupported_estimator", "The estimator is not fitted.")
    return steps


def _select_rows(table: Any, features: Any) -> dict[str, NDArray[Any]]:
    """Return `arrays` in the estimator's column order, and `features` if the estimator or the table has names."""
    import narwhals as nw  # deferred, because it would add a quarter to the client's import time

    frame = nw.from_native(table, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        if features is None and all(isinstance(name, str) for name in frame.columns):
            features = frame.columns
        elif features is not None:
            if absent_names := [name for name in features if name not in frame.columns]:
                raise Invalid(
                    "missing_feature", f"The table has no column {absent_names[0]!r}.", column=absent_names[0]
                )
            frame = frame[list(features)]
        table = frame.to_numpy()
    arrays = {"rows": to_numeric_matrix(table)}
    return arrays if features is None else arrays | {"features": np.array(list(features), str)}
