"""Scaling and projection for ONNX Runtime, folded into a single product in float64."""

from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper


class Projection:
    def __init__(self, file: Path) -> None:
        with np.load(file) as arrays:
            weights, offset = arrays["weights"], arrays["offset"]
        graph = helper.make_graph(
            [helper.make_node("Gemm", ["rows", "weights", "offset"], ["scores"])],
            file.stem,
            [helper.make_tensor_value_info("rows", TensorProto.DOUBLE, [None, weights.shape[0]])],
            [helper.make_tensor_value_info("scores", TensorProto.DOUBLE, [None, weights.shape[1]])],
            [numpy_helper.from_array(weights, "weights"), numpy_helper.from_array(offset, "offset")],
        )
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # The server has one core.
        self.session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def __call__(self, rows: object) -> NDArray[np.float64]:
        return self.session.run(None, {"rows": np.asarray(rows, dtype=np.float64)})[0]
