"""A model as an ONNX graph in float64, with the outputs `scores`, `reconstruction` and `anomaly_score`."""

import json
from collections.abc import Mapping
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from pcaserve.export.parameters import get_category_indices, get_decoder, get_preprocessor
from pcaserve.memory_budget import reserve_memory
from pcaserve.model import Model
from pcaserve.pca.core.arrays import Matrix, compute_squared_norms
from pcaserve.pca.core.spectrum import Spectrum
from pcaserve.pca.methods.base import CONSTANT_VIOLATION_PENALTY, Projection
from pcaserve.pca.methods.feature_map import FeatureMap
from pcaserve.pca.methods.kernel import KernelPCA
from pcaserve.preprocessing import Preprocessor

# The versions of ONNX 1.12 (2022), which every current runtime supports.
_IR_VERSION, _OPSETS = 8, {"": 17, "ai.onnx.ml": 2}
_OUTPUT_NAMES = ("scores", "reconstruction", "anomaly_score")
_MAX_LOG_VALUE = 709.0


class _Graph:
    """Collects nodes. An operand is the name of a tensor, or an array or number that becomes a constant."""

    def __init__(self, name_prefix: str) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._names = (f"{name_prefix}{number}" for number in count())

    def add_node(self, operator: str, *operands: Any, output: str | None = None, **attributes: Any) -> str:
        """Append a node, and return the name of its output."""
        inputs = [operand if isinstance(operand, str) else self._add_constant(operand) for operand in operands]
        output = output or next(self._names)
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def add_affine_map(self, matrix: str, weights: Matrix, offset: Any) -> str:
        """Append `matrix @ weights + offset`."""
        return self.add_node("Add", self.add_node("MatMul", matrix, weights), offset)

    def add_row_sum(self, matrix: str) -> str:
        return self.add_node("ReduceSum", matrix, [1])

    def add_square(self, tensor: str) -> str:
        return self.add_node("Mul", tensor, tensor)

    def cast_to_double(self, tensor: str) -> str:
        return self.add_node("Cast", tensor, to=TensorProto.DOUBLE)

    def _add_constant(self, value: Any) -> str:
        array = np.asarray(value)
        reserve_memory(4 * array.nbytes)  # the tensor, its copies in the graph and the model, and the serialized bytes
        self.constants.append(numpy_helper.from_array(array, next(self._names)))
        return self.constants[-1].name


def export_onnx(model: Model, properties: Mapping[str, str]) -> bytes:
    """Return the serialized ONNX model, with `properties` and the features in its metadata."""
    preprocessor, projection = get_preprocessor(model), model.projection
    # Internal names start with more underscores than any feature name, to avoid collisions.
    graph = _Graph("_" * (1 + max(len(name) - len(name.lstrip("_")) for name in model.features)))
    inputs, encoded_rows, unseen_count = _add_inputs(graph, preprocessor)
    encoded_rows = _add_log_transform(graph, preprocessor, encoded_rows)
    encoded_rows, norms = (
        _add_normalization(graph, encoded_rows) if preprocessor.normalizes_input else (encoded_rows, None)
    )
    if isinstance(projection, KernelPCA):
        scores, reconstruction, distance = _add_kernel_projection(graph, projection, encoded_rows)
    else:
        scores, reconstruction, distance = _add_linear_projection(graph, projection, encoded_rows)
    distance = _add_constant_penalty(graph, projection.spectrum, encoded_rows, graph.add_node("Max", distance, 0.0))
    if unseen_count:
        penalty = graph.add_node("Mul", unseen_count, float(model.unseen_category_penalty))
        distance = graph.add_node("Add", distance, penalty)
    if preprocessor.normalizes_output:
        scores = _add_normalization(graph, scores)[0]
    graph.add_node("Identity", scores, output="scores")
    graph.add_node("Identity", _add_decoding(graph, preprocessor, reconstruction, norms), output="reconstruction")
    anomaly_score = graph.add_node("Div", distance, model.default_limits["distance"])
    graph.add_node("Reshape", anomaly_score, [-1], output="anomaly_score")

    shapes = (["rows", projection.n_components], ["rows", len(model.features)], ["rows"])
    outputs = [_declare_tensor(name, shape) for name, shape in zip(_OUTPUT_NAMES, shapes, strict=True)]
    domains = sorted({node.domain for node in graph.nodes})
    onnx_model = helper.make_model(
        helper.make_graph(graph.nodes, "pcaserve", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid(domain, _OPSETS[domain]) for domain in domains],
        ir_version=_IR_VERSION,
        producer_name="pcaserve",
    )
    columns = {"features": json.dumps(model.features), "categories": json.dumps(preprocessor.description.categories)}
    helper.set_model_props(onnx_model, {**properties, **columns})
    content: bytes = onnx_model.SerializeToString()
    return content


def _declare_tensor(name: str, shape: Any, element_type: int = TensorProto.DOUBLE) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type, shape)


def _add_inputs(graph: _Graph, preprocessor: Preprocessor) -> tuple[list[ValueInfoProto], str, str | None]:
    """Return the graph's inputs, their one-hot encoding, and each row's count of unseen categories."""
    if not preprocessor.categorical_columns:
        return [_declare_tensor("X", ["rows", len(preprocessor.features)])], "X", None
    inputs, blocks, unseen_flags = [], [], []
    reserved_names = {*_OUTPUT_NAMES, *preprocessor.features}
    for column in preprocessor.columns:
        name = column.name
        while name in _OUTPUT_NAMES or (name != column.name and name in reserved_names):
            name += "_"
        element_type = TensorProto.STRING if column.categories else TensorProto.DOUBLE
        inputs.append(_declare_tensor(name, ["rows", 1], element_type))
        if not column.categories:
            blocks.append(name)
            continue
        indices = get_category_indices(column)
        mapping: dict[str, Any] = {"keys_strings": list(indices), "values_int64s": list(indices.values())}
        index = graph.add_node("LabelEncoder", name, domain="ai.onnx.ml", default_int64=-1, **mapping)
        blocks.append(graph.cast_to_double(graph.add_node("Equal", index, np.arange(len(column.categories)))))
        unseen_flags.append(graph.cast_to_double(graph.add_node("Equal", index, -1)))
    return inputs, graph.add_node("Concat", *blocks, axis=1), graph.add_node("Sum", *unseen_flags)


def _add_log_transform(graph: _Graph, preprocessor: Preprocessor, encoded_rows: str) -> str:
    if not preprocessor.description.log:
        return encoded_rows
    magnitude = graph.add_node("Log", graph.add_node("Add", graph.add_node("Abs", encoded_rows), 1.0))
    is_log = np.array([column.log for column in preprocessor.columns])[preprocessor.feature_indices]
    return graph.add_node(
        "Where", is_log, graph.add_node("Mul", graph.add_node("Sign", encoded_rows), magnitude), encoded_rows
    )


def _add_normalization(graph: _Graph, matrix: str) -> tuple[str, str]:
    """Return the rows scaled to unit L2 norm, and the divisors, which are 1 for a zero row."""
    norms = graph.add_node("Sqrt", graph.add_row_sum(graph.add_square(matrix)))
    norms = graph.add_node("Where", graph.add_node("Greater", norms, 0.0), norms, 1.0)
    return graph.add_node("Div", matrix, norms), norms


def _add_linear_projection(graph: _Graph, projection: Projection, rows: str) -> tuple[str, str, str]:
    """Return the scores, the reconstruction and the distance, of shape (n_rows, 1)."""
    mean = projection.spectrum.mean
    scores = graph.add_node("MatMul", graph.add_node("Sub", rows, mean), projection.get_linear_map()[1])
    reconstruction = graph.add_affine_map(scores, get_decoder(projection), mean)
    return scores, reconstruction, _add_linear_distance(graph, projection.spectrum, rows)


def _add_linear_distance(graph: _Graph, spectrum: Spectrum, rows: str) -> str:
    precision, centered_rows = spectrum.precision, graph.add_node("Sub", rows, spectrum.mean)
    coordinates = graph.add_node("MatMul", centered_rows, (precision.basis / spectrum.scale).T)
    distance = graph.add_node("MatMul", graph.add_square(coordinates), precision.weights[:, None])
    if precision.isotropic:
        weights = precision.isotropic / spectrum.scale[:, None] ** 2
        distance = graph.add_affine_map(graph.add_square(centered_rows), weights, distance)
    return distance


def _add_kernel_projection(graph: _Graph, projection: KernelPCA, rows: str) -> tuple[str, str, str]:
    """Return the scores, the pre-image and the distance in feature space, as `KernelPCA` computes them."""
    feature_map, spectrum, preimage = projection.feature_map, projection.inner.spectrum, projection.smoothed_preimage
    scaled_rows = graph.add_node("Div", graph.add_node("Sub", rows, feature_map.mean), feature_map.scale)
    squared_norms: Any = 1.0
    if feature_map.kernel == "rbf":
        kernel_values = _add_rbf_kernel(graph, scaled_rows, feature_map.landmarks, feature_map.gamma)
    else:
        kernel_values = graph.add_node("MatMul", scaled_rows, feature_map.landmarks.T)
        squared_norms = graph.add_row_sum(graph.add_square(scaled_rows))
    if feature_map.kernel == "poly":
        kernel_values, squared_norms = map(partial(_add_polynomial, graph, feature_map), (kernel_values, squared_norms))

    def add_projection(directions: Matrix) -> str:
        return graph.add_affine_map(kernel_values, feature_map.normalizer @ directions, -spectrum.mean @ directions)

    scores = add_projection(projection.inner.get_linear_map()[1])
    basis_values = _add_rbf_kernel(graph, scores, preimage.centers, preimage.gamma)
    linear_term = graph.add_affine_map(scores, preimage.slope, preimage.intercept)
    reconstruction = graph.add_affine_map(basis_values, preimage.correction, linear_term)
    # ‖φ − μ‖² = ‖φ‖² − 2 (φ − μ)·μ − μ·μ. This norm is weighted by 1 / ridge, and corrected along each axis.
    mean_terms = graph.add_node("Add", add_projection(2 * spectrum.mean[:, None]), spectrum.mean @ spectrum.mean)
    isotropic_term = graph.add_node("Div", graph.add_node("Sub", squared_norms, mean_terms), spectrum.ridge)
    axes = spectrum.axes[: spectrum.rank]
    corrections = 1 / (spectrum.eigenvalues[: len(axes), None] + spectrum.ridge) - 1 / spectrum.ridge
    distance = graph.add_affine_map(graph.add_square(add_projection(axes.T)), corrections, isotropic_term)
    linear_distance = _add_linear_distance(graph, projection.spectrum, rows)
    weighted_distance = graph.add_node("Mul", linear_distance, projection.linear_weight)
    return scores, reconstruction, graph.add_node("Max", distance, weighted_distance)


def _add_polynomial(graph: _Graph, feature_map: FeatureMap, products: str) -> str:
    base = graph.add_node("Add", graph.add_node("Mul", products, feature_map.gamma), feature_map.coef0)
    return graph.add_node("Pow", base, float(feature_map.degree))


def _add_rbf_kernel(graph: _Graph, rows: str, centers: Matrix, gamma: float) -> str:
    squared_norms = graph.add_node("Add", graph.add_row_sum(graph.add_square(rows)), compute_squared_norms(centers))
    squared_distances = graph.add_affine_map(rows, -2 * centers.T, squared_norms)
    return graph.add_node("Exp", graph.add_node("Mul", squared_distances, -gamma))


def _add_constant_penalty(graph: _Graph, spectrum: Spectrum, rows: str, distance: str) -> str:
    if not len(indices := spectrum.constant_indices):
        return distance
    deviations = graph.add_node("Sub", graph.add_node("Gather", rows, indices, axis=1), spectrum.mean[indices])
    is_violation = graph.add_node("Greater", graph.add_node("Abs", deviations), spectrum.violation_tolerance)
    violation_count = graph.add_row_sum(graph.cast_to_double(is_violation))
    return graph.add_node("Add", distance, graph.add_node("Mul", violation_count, CONSTANT_VIOLATION_PENALTY))


def _add_decoding(graph: _Graph, preprocessor: Preprocessor, encoded_rows: str, norms: str | None) -> str:
    """Return rows in original units, in which a categorical feature is the index of its category."""
    rows = graph.add_node("Mul", encoded_rows, norms) if norms else encoded_rows
    if preprocessor.description.log:
        exponentials = graph.add_node("Exp", graph.add_node("Min", graph.add_node("Abs", rows), _MAX_LOG_VALUE))
        decoded_rows = graph.add_node("Mul", graph.add_node("Sign", rows), graph.add_node("Sub", exponentials, 1.0))
        is_log = np.array([column.log for column in preprocessor.columns])[preprocessor.feature_indices]
        rows = graph.add_node("Where", is_log, decoded_rows, rows)
    if not preprocessor.categorical_columns:
        return rows
    blocks = []
    for column in preprocessor.columns:
        block = graph.add_node("Slice", rows, [column.offset], [column.offset + (len(column.categories) or 1)], [1])
        blocks.append(graph.cast_to_double(graph.add_node("ArgMax", block, axis=1)) if column.categories else block)
    return graph.add_node("Concat", *blocks, axis=1)
