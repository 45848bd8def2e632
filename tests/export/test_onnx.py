"""Exported ONNX models give the server's numbers, in the reference evaluator and in ONNX Runtime."""

import json
import subprocess

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from onnx.reference import ReferenceEvaluator

from tests.client.samples import make_frame

RUNTIME_SCRIPT = """
import pathlib, sys
import numpy as np, onnxruntime

for path in pathlib.Path(sys.argv[1]).glob("*.onnx"):
    session = onnxruntime.InferenceSession(path)
    arrays = np.load(path.with_suffix(".inputs.npz")).values()
    outputs = session.run(None, {node.name: array for node, array in zip(session.get_inputs(), arrays, strict=True)})
    np.savez(path.with_suffix(".outputs.npz"), *outputs)
"""


def get_categories(case):
    return (case.document["preprocessing"] or {}).get("categories", {})


def build_inputs(case):
    if not (categories := get_categories(case)):
        return {"X": case.rows.to_numpy(float)}
    return {name: case.rows[[name]].to_numpy().astype(str if name in categories else float) for name in case.rows}


def assert_matches_server(outputs, case):
    scores, reconstruction, anomaly_score = outputs
    expected_reconstruction = case.reconstruction.assign(
        **{name: case.reconstruction[name].map(values.index) for name, values in get_categories(case).items()}
    )
    assert_allclose(scores, case.scores, rtol=1e-9, atol=1e-10)
    assert_allclose(reconstruction, expected_reconstruction.to_numpy(float), rtol=1e-9, atol=1e-10)
    assert_allclose(anomaly_score, case.anomaly_score, rtol=1e-9, strict=True)


def test_model_is_valid_and_matches_server(client, case):
    model = onnx.load_from_string(client.export_version(case.model, format="onnx"))
    onnx.checker.check_model(model, full_check=True)
    properties = {item.key: item.value for item in model.metadata_props}
    assert (json.loads(properties["features"]), properties["version_id"]) == (
        list(case.rows),
        case.document["version_id"],
    )
    outputs = ReferenceEvaluator(model).run(["scores", "reconstruction", "anomaly_score"], build_inputs(case))
    assert_matches_server(outputs, case)


def test_input_names_do_not_collide_with_other_tensors(client, name):
    frame = make_frame().drop(columns="tag").set_axis(["scores", "scores_", "_0", "__1", "X"], axis=1)
    client.fit(name, frame, categorical="X")
    model = onnx.load_from_string(client.export_version(name, format="onnx"))
    onnx.checker.check_model(model, full_check=True)
    assert [node.name for node in model.graph.input] == ["scores__", "scores_", "_0", "__1", "X"]


@pytest.mark.interop
def test_onnx_runtime_matches_server(client, fitted_cases, tmp_path):
    for label, case in fitted_cases.items():
        client.export_version(case.model, tmp_path / f"{label}.onnx")
        np.savez(tmp_path / f"{label}.inputs.npz", *build_inputs(case).values())
    # ONNX Runtime has no build for Python 3.15.
    command = ["uv", "run", "--quiet", "--no-project", "--isolated", "--python", "3.14", "--with", "onnxruntime"]
    subprocess.run([*command, "python", "-c", RUNTIME_SCRIPT, tmp_path], check=True)
    for label, case in fitted_cases.items():
        with np.load(tmp_path / f"{label}.outputs.npz") as outputs:
            assert_matches_server(outputs.values(), case)
