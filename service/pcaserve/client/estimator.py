"""The service as a scikit-learn transformer."""

import os
import warnings
from collections.abc import Generator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from typing import Any, Self

import narwhals as nw
import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data
lazy import polars as pl

from pcaserve.errors import Conflict, Invalid
from pcaserve_client import Client
from pcaserve_client.registry import SCRATCH_TAG, generate_scratch_name
from pcaserve_client.schemas import VersionDocument
from pcaserve_client.transport import to_list
from pcaserve_client.versions import VersionIdentity

_FLOAT_DTYPES = (np.float64, np.float32)
_CLIENT_PARAMETERS = ("url", "name", "monitor", "version")


class InvalidValue(Invalid, ValueError):
    """An `Invalid` error that is also the `ValueError` that scikit-learn expects for invalid data or parameters."""


@dataclass(repr=False, eq=False)  # the class-level defaults also apply to a pickle that lacks a newer parameter
class RemotePCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A transformer that fits on a pcaserve server, and then always calls the version that it fitted.

    The parameters not listed here are the options of a fit; `scale=True` is equivalent to a `StandardScaler` before
    `PCA`. The API key is always read from `PCASERVE_API_KEY`, so that no pickle contains it.

    Args:
        url: The server's base URL. Defaults to `PCASERVE_URL`.
        name: The model to which each fit adds a version, without promoting it. By default each fit creates a scratch
            model, which `Client.clear_scratch` deletes.
        monitor: Whether the rows of `transform` count towards alerts. Requires `name` or `version`.
        version: An existing version to use instead of fitting one. `from_version` sets it.

    Attributes:
        model_: The fitted version, as `name@3`.
        document_: The version's document.
        n_components_: The number of components.
        explained_variance_: Array of shape (n_components,).
        explained_variance_ratio_: Array of shape (n_components,).
        mean_: Array of shape (n_features,).
        scale_: Array of shape (n_features,).
        components_: Array of shape (n_components, n_features), or None for a kernel model.
    """

    url: str | None = None
    name: str | None = None
    _: KW_ONLY
    n_components: int | float | str | None = 0.95
    scale: bool = True
    whiten: bool = False
    method: str = "standard"
    missing: str | None = None
    outliers: str = "keep"
    alpha: float = 0.01
    include: list[str] | None = None
    sparsity: float | None = None
    kernel: str | None = None
    gamma: float | None = None
    degree: int | None = None
    coef0: float | None = None
    landmarks: int | None = None
    monitor: bool = False
    center: bool = True
    normalize: str | None = None
    exclude: list[str] | None = None
    categorical: list[str] | None = None
    log: list[str] | None = None
    id_column: str | None = None
    weight_column: str | None = None
    version: str | None = None

    @classmethod
    def from_version(cls, model: str, url: str | None = None, *, monitor: bool = False) -> Self:
        """Return a fitted estimator for a stored version. An alias is resolved once, by this call.

        `fit` and `sklearn.clone` keep that version, so the estimator can be a step of a pipeline that is trained or
        cross-validated. A frame's columns are matched by name, and other columns are ignored.
        """
        return cls(url, monitor=monitor, version=model).fit(None)

    def fit(self, X: Any, y: object = None) -> Self:
        """Fit a new version on the server, unless `version` is set. `y` is ignored."""
        if self.version is not None:
            if getattr(self, "model_", None) != self.version:
                self._load_version(self.version)
            return self
        table = self._validate_table(X, reset=True, ensure_min_samples=2)
        options = {name: value for name, value in self.get_params().items() if name not in _CLIENT_PARAMETERS}
        if self.n_components is None:  # all components, as in scikit-learn
            options["n_components"] = np.nextafter(1, 0).item()
        with _translate_invalid_errors():
            name = self.name or generate_scratch_name()
            self._set_version(self._get_client().fit(name, table, tags=[SCRATCH_TAG], **options))
        excluded_names = {self.id_column, self.weight_column, *to_list(self.exclude)}
        input_names = set(getattr(self, "feature_names_in_", ())) - excluded_names
        if ignored_names := [name for name in self.document_["ignored_columns"] if name in input_names]:
            message = f"The columns {ignored_names} are not features. Name each in include, categorical or exclude."
            warnings.warn(message, UserWarning, stacklevel=2)
        return self

    def transform(self, X: Any) -> NDArray[np.float64]:
        """Return the scores, of shape (n_samples, n_components)."""
        return self._transform_table(X, self.monitor and (self.name or self.version) is not None)

    def fit_transform(self, X: Any, y: object = None) -> NDArray[np.float64]:
        """Fit a new version, and return the scores of `X` without monitoring them."""
        return self.fit(X)._transform_table(X, monitor=False)

    def inverse_transform(self, X: Any) -> NDArray[np.float64]:
        """Return the rows, of shape (n_samples, n_features), that are reconstructed from scores.

        A categorical feature is returned as the index of its category in `document_["preprocessing"]`.
        """
        client, scores = self._get_verified_client(), check_array(X, dtype=_FLOAT_DTYPES)
        with _translate_invalid_errors():
            rows = client.reconstruct(self.model_, scores, input="scores", version_id=self._version_id)
        return np.asarray(rows)[:, self._get_feature_order()]

    def publish(self, name: str, *, promote: bool = False) -> VersionDocument:
        """Copy the fitted version to the model `name`, and set `model_` to the copy. Return its document."""
        client = self._get_verified_client()
        VersionIdentity.from_document(client.describe(self.model_)).validate_id(self._version_id)
        self._set_version(client.import_version(name, client.export_version(self.model_), promote=promote))
        self.name, self.version = name, self.version and self.model_
        return self.document_

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Return the names of the scores: `PC1`, `PC2`, …."""
        # This validates `input_features`, except for a stored version, which accepts any superset of its features.
        component_count = len(super().get_feature_names_out(None if self.version else input_features))
        return np.array([f"PC{index + 1}" for index in range(component_count)], object)

    def __sklearn_clone__(self) -> Any:
        return super().__sklearn_clone__() if self.version is None else deepcopy(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._allows_missing_values
        tags.input_tags.sparse = self.method == "standard"
        return tags

    @property
    def _allows_missing_values(self) -> bool:
        return self.missing != "error" if self.missing else self.method == "probabilistic"

    @property
    def _version_id(self) -> str | None:
        return self.document_.get("version_id")

    def _load_version(self, model: str) -> None:
        """Set the parameters and fitted attributes from a stored version, and pin `version` to its number."""
        document = self._get_client().describe(model)
        self.set_params(**{name: value for name, value in document["options"].items() if name in self.get_params()})
        self.feature_names_in_, self.n_features_in_ = np.array(document["features"], object), len(document["features"])
        self._set_version(document)
        self.version = self.model_

    def _set_version(self, document: VersionDocument) -> None:
        """Set the fitted attributes from a stored version."""
        model = VersionIdentity.from_document(document).reference
        parameters = self._get_client().parameters(model)
        self.model_, self.document_ = model, document
        self.n_components_ = self._n_features_out = document["n_components"]
        self.explained_variance_ = np.array(document["explained_variance"])
        self.explained_variance_ratio_ = np.array(document["explained_variance_ratio"])
        order = self._get_feature_order(is_encoded=True)
        self.mean_, self.scale_ = np.array(parameters["mean"])[order], np.array(parameters["scale"])[order]
        self.components_ = None if parameters["components"] is None else np.array(parameters["components"])[:, order]

    def _get_feature_order(self, is_encoded: bool = False) -> NDArray[np.intp]:
        """Return the indices that sort the version's features, or their one-hot columns, into the order of `X`."""
        features, preprocessing = self.document_["features"], self.document_.get("preprocessing")
        categories = preprocessing["categories"] if preprocessing and is_encoded else {}
        indices = {name: index for index, name in enumerate(getattr(self, "feature_names_in_", ()))}
        column_counts = [len(categories.get(name, ())) or 1 for name in features]
        return np.argsort(np.repeat([indices.get(name, -1) for name in features], column_counts), kind="stable")

    def _transform_table(self, X: Any, monitor: bool) -> NDArray[np.float64]:
        client, table = self._get_verified_client(), self._validate_table(X, reset=False)
        # A pipeline needs one output row per input row, so `missing="drop"` is sent as `impute`.
        missing_policy: Any = "impute" if self._allows_missing_values else "error"
        with _translate_invalid_errors():
            scores = client.transform(
                self.model_, table, monitor=monitor, missing=missing_policy, version_id=self._version_id
            )
        if isinstance(scores, np.ndarray):
            return scores
        return np.asarray(nw.from_native(scores, eager_only=True)[self.get_feature_names_out().tolist()].to_numpy())

    def _validate_table(self, X: Any, **check_options: Any) -> Any:
        """Validate `X`. A frame with column names is returned unchanged, so that it is read as `Client` reads it."""
        if self.version is not None:
            return X
        frame = nw.from_native(X, eager_only=True, pass_through=True)
        has_names = isinstance(frame, nw.DataFrame) and all(isinstance(name, str) for name in frame.columns)
        # An estimator pickled by release 0.1.0 has no version_id, and fitted every column as a float.
        if has_names and (check_options["reset"] or (hasattr(self, "feature_names_in_") and self._version_id)):
            return validate_data(self, X, reset=check_options["reset"], skip_check_array=True)
        finite_check = "allow-nan" if self._allows_missing_values else True
        values = validate_data(
            self, X, accept_sparse="csr", dtype=_FLOAT_DTYPES, ensure_all_finite=finite_check, **check_options
        )
        if not hasattr(self, "feature_names_in_") or not isinstance(values, np.ndarray):
            return values
        return pl.DataFrame(values, schema=self.feature_names_in_.tolist(), orient="row")

    def _get_client(self) -> Client:
        url = self.url or os.environ.get("PCASERVE_URL")
        return _get_shared_client(url, os.environ.get("PCASERVE_API_KEY"), os.getpid())

    def _get_verified_client(self) -> Client:
        """Return the client, after checking that an estimator without a `version_id` matches the served version.

        A pickle may be loaded against another registry, where the same name and number denote another model. Scoring
        responses are checked against `version_id`, but a pickle of release 0.1.0 has none.
        """
        check_is_fitted(self, "model_")
        client = self._get_client()
        if self._version_id is None and _fetch_fingerprint(client, self.model_) != _get_fingerprint(self.document_):
            message = f"{self.model_} at {client.url} is not the version that this RemotePCA fitted."
            raise Conflict("version_mismatch", message)
        return client


@lru_cache(maxsize=16)
def _get_shared_client(url: str | None, api_key: str | None, process_id: int) -> Client:
    """Return a cached client, which keeps estimators picklable. `process_id` gives a forked process its own client."""
    return Client(url, api_key)


@lru_cache(maxsize=1_024)
def _fetch_fingerprint(client: Client, model: str) -> object:
    return _get_fingerprint(client.describe(model))


def _get_fingerprint(document: VersionDocument) -> object:
    return document["training_digest"], document["options"], document["explained_variance"]


@contextmanager
def _translate_invalid_errors() -> Generator[None]:
    try:
        yield
    except Invalid as error:
        raise InvalidValue.from_dict(error.to_dict()) from None
