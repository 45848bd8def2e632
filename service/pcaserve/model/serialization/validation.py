"""Validation of a version from an untrusted source: field types, shapes, ranges and mutual consistency."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from pcaserve.errors import PcaserveError
from pcaserve.limits import MAX_COLUMNS, MAX_NAME_LENGTH
from pcaserve.model.model import Model
from pcaserve.model.options import AnomalyOptions, FitOptions, ReconstructOptions
from pcaserve.model.serialization.format import FormatError
from pcaserve.model.serialization.schema import (
    STORED_CLASSES,
    ArrayField,
    ObjectField,
    ScalarField,
    Sign,
    StringListField,
    get_attribute_names,
)
from pcaserve.model.training.state import TrainingState
from pcaserve.pca.calibration import MIN_SCORE_COUNT
from pcaserve.pca.methods.base import STATISTICS
from pcaserve.schemas import parse_options
from pcaserve.tables import Table

DimensionSizes = dict[str, int]


def validate_model(model: Model) -> None:
    """Raise `FormatError` unless `model` is one that a fit could have produced."""
    sizes = {"statistics": len(STATISTICS), "decile_levels": 9}
    _validate_fields(model, "model", sizes, {})
    _validate_metadata(model, sizes)
    projection = model.projection
    for spectrum in (projection.spectrum, projection.component_spectrum):
        _assert_valid(spectrum.row_count > 1 and spectrum.total_variance > 0, "it has no variance")
        axis_count = max(spectrum.rank, len(spectrum.axes))
        _assert_valid(axis_count <= spectrum.feature_count, "it has more axes than features")
    _assert_valid(projection.n_components <= projection.component_spectrum.rank, "it has more components than axes")
    _assert_valid(
        model.calibration.score_count < MIN_SCORE_COUNT or sizes["quantiles"] > 0, "its limits have no quantiles"
    )
    _validate_scoring(model)


def validate_training_state(state: TrainingState, model: Model) -> None:
    spectrum = model.projection.spectrum
    sizes = {"statistics": len(STATISTICS), "features": spectrum.feature_count, "input_features": len(model.features)}
    _validate_fields(state, "memory", sizes, {})
    training, indices = state.training, state.training.sample_indices
    _assert_valid(sizes.get("scatter_rows", 0) <= spectrum.feature_count, "its moments have the wrong shape")
    fitted_count = training.moments.row_count if training.moments else spectrum.row_count
    _assert_valid(training.row_count >= fitted_count == spectrum.row_count, "its row counts are inconsistent")
    _assert_valid((np.diff(indices, append=training.row_count) > 0).all(), "its sampled rows are out of order")
    _assert_valid(training.fitted_mask.any(), "none of its sampled rows was fitted")
    requires_sample = bool(model.preprocessor and model.feature_statistics)
    if requires_sample != (state.feature_sample is not None):
        raise FormatError("its feature sample does not match its preprocessing")
    if bool(state.time_series) != bool(model.metadata.time_series):
        raise FormatError("its time-series parameters are incomplete")
    if state.time_series:
        try:
            state.time_series.validate_arrays(spectrum.feature_count)
        except ValueError as error:
            raise FormatError(str(error)) from None


def _validate_fields(instance: object, parent_path: str, sizes: DimensionSizes, aliases: Mapping[str, str]) -> None:
    """Check each field of `instance` against its schema, and record the size of each dimension in `sizes`."""
    schemas = STORED_CLASSES[type(instance)][1]
    for name, attribute in get_attribute_names(type(instance)).items():
        value, path = getattr(instance, attribute), f"{parent_path}.{name}"
        match schemas[name]:
            case schema if value is None:
                _assert_valid(schema.nullable, f"{path} is null")
            case ObjectField() as schema:
                _assert_valid(type(value) in schema.classes, f"{path} has the wrong type")
                _validate_fields(value, path, sizes, schema.dimension_aliases or aliases)
            case ArrayField() as schema:
                _validate_array(value, schema, path, sizes, aliases)
            case ScalarField() as schema:
                _validate_scalar(value, schema, path)
            case StringListField() as schema:
                is_valid = type(value) is list and all(item is None or _is_valid_string(item) for item in value)
                _assert_valid(is_valid, f"{path} is not a list of strings")
                expected_length = sizes.setdefault(schema.dimension, len(value))
                _assert_valid(len(value) == expected_length, f"{path} has the wrong length")


def _validate_array(
    array: Any, schema: ArrayField, path: str, sizes: DimensionSizes, aliases: Mapping[str, str]
) -> None:
    _assert_valid(isinstance(array, np.ndarray) and array.dtype == schema.dtype, f"{path} has the wrong type")
    dimensions = [aliases.get(name, name) for name in schema.dimensions.split()]
    _assert_valid(array.ndim == len(dimensions), f"{path} has {array.ndim} dimensions, expected {len(dimensions)}")
    expected_shape = tuple(sizes.setdefault(name, size) for name, size in zip(dimensions, array.shape, strict=True))
    _assert_valid(array.shape == expected_shape, f"{path} has shape {array.shape}, expected {expected_shape}")
    _assert_valid(array.size or schema.allow_empty, f"{path} is empty")
    _assert_valid((~np.isinf(array) if schema.allow_nan else np.isfinite(array)).all(), f"{path} is not finite")
    _validate_sign(array, schema.sign, path)


def _validate_scalar(value: Any, schema: ScalarField, path: str) -> None:
    _assert_valid(type(value) is schema.value_type, f"{path} has the wrong type")
    if schema.value_type is int:
        _assert_valid(0 <= value < 2**schema.bit_count, f"{path} is out of range")
    elif schema.value_type is float:
        _assert_valid(math.isfinite(value), f"{path} is not finite")
    elif schema.value_type is str:
        _assert_valid(value in schema.choices if schema.choices else _is_valid_string(value), f"{path} is invalid")
    _validate_sign(value, schema.sign, path)


def _validate_sign(value: Any, sign: Sign, path: str) -> None:
    _assert_valid(sign == "any" or np.all(value > 0 if sign == "positive" else value >= 0), f"{path} must be {sign}")


def _is_valid_string(value: object) -> bool:
    """Return whether `value` is a string without lone surrogates, which cannot be encoded as UTF-8."""
    return type(value) is str and value == value.encode(errors="replace").decode()


def _validate_metadata(model: Model, sizes: DimensionSizes) -> None:
    metadata, projection = model.metadata, model.projection
    features = metadata.features
    _assert_valid(len(set(features)) == len(features), "its features are not distinct")
    actual_counts = sizes.get("input_features", len(features)), sizes["features"]
    _assert_valid((len(features), len(model.encoded_features)) == actual_counts, "its features do not match its arrays")
    if not len(features) <= (model.unnamed_column_count or len(features)) <= MAX_COLUMNS:
        raise FormatError(f"its column count is not between its feature count and {MAX_COLUMNS:,}")
    _assert_valid(max(map(len, features)) <= MAX_NAME_LENGTH, f"a feature name exceeds {MAX_NAME_LENGTH:,} characters")
    metadata_values = metadata.method, metadata.n_components, metadata.n_samples, metadata.explained_variance
    variances = projection.explained_variance.tolist()
    projection_values = projection.method, projection.n_components, projection.spectrum.row_count, variances
    _assert_valid(metadata_values == projection_values, "its metadata does not match its arrays")
    if len(metadata.explained_variance_ratio) != metadata.n_components:
        raise FormatError("explained_variance_ratio has the wrong length")
    try:
        metadata.model_dump_json()
        stored_options = metadata.options | {"description": metadata.description, "tags": metadata.tags}
        options = parse_options(FitOptions, stored_options)
        config = options.to_config()
    except PcaserveError, ValueError:
        raise FormatError("its options or text are invalid") from None
    parsed_options = options.model_dump() | options.model_dump(exclude_none=True)
    _assert_valid(stored_options.items() <= parsed_options.items(), "its options have the wrong types")
    option_values = config.method, config.whiten, options.alpha, config.missing
    fitted_values = metadata.method, projection.whiten, metadata.alpha, metadata.options.get("missing")
    _assert_valid(option_values == fitted_values, "its options do not match its arrays")
    preprocessing = metadata.preprocessing
    _assert_valid(options.normalize == (preprocessing and preprocessing.normalize), "its normalization is inconsistent")
    if preprocessing:
        names = [*preprocessing.categories, *preprocessing.boolean, *preprocessing.log]
        _assert_valid(len(set(names) & set(features)) == len(names), "its preprocessing does not match its features")
        for values in preprocessing.categories.values():
            _assert_valid(0 < len(set(values)) == len(values), "its categories are not distinct")


def _validate_scoring(model: Model) -> None:
    """Score two synthetic rows, to detect at import any defect that would otherwise fail a scoring request."""
    spectrum = model.projection.spectrum
    try:
        with np.errstate(all="ignore"):
            rows = model.decode_rows(spectrum.mean + np.outer([0, 1], spectrum.scale * np.sqrt(spectrum.variances)))
            table = Table(rows, model.features)
            model.reconstruct(table, ReconstructOptions())
            model.anomaly_score(table, AnomalyOptions(alpha=0.5)).to_fields()
            limits = model.compute_limits(model.metadata.alpha)
    except PcaserveError, ArithmeticError, AssertionError, AttributeError, LookupError, ValueError:
        raise FormatError("it cannot score a row") from None
    if not all(math.isclose(limits[name], model.default_limits[name]) for name in limits):
        raise FormatError("its limits do not match its calibration")


def _assert_valid(condition: object, message: str) -> None:
    if not condition:
        raise FormatError(message)
