"""The Open Inference Protocol over raw HTTP. `tests/system/interop` tests third-party clients."""

import gzip
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.client.samples import FEATURES, ReferencePCA, make_rows
from tests.harness import make_unique_name, wait_until

ROWS = make_rows(3, seed=1)
REFERENCE = ReferencePCA(make_rows())
MIXED_TABLE = {"columns": ["size", "plan", "active"], "rows": [[9.5, "a]", True], [11, "é", False]]}
LENGTH_HEADER = "Inference-Header-Content-Length"


@pytest.fixture(scope="module")
def model(server):
    name = make_unique_name()
    server.fit(make_rows(), name, FEATURES, n_components=2)
    server.fit(make_rows(), name, FEATURES, n_components=3)
    return name


def make_tensor(rows=ROWS, **overrides):
    return {"name": "rows", "shape": list(rows.shape), "datatype": "FP64", "data": rows.ravel().tolist()} | overrides


def post_infer(server, model, *inputs, binary_data=None, **fields):
    """Send the request without Content-Type, as Triton's client does."""
    envelope = json.dumps({"inputs": inputs or [make_tensor()], **fields}).encode()
    headers = {} if binary_data is None else {LENGTH_HEADER: str(len(envelope))}
    return server.http.post(f"/v2/models/{model}/infer", content=envelope + (binary_data or b""), headers=headers)


def decode_outputs(response):
    assert response.status_code == 200, response.text
    offset, tensors = int(response.headers.get(LENGTH_HEADER, len(response.content))), {}
    for output in json.loads(response.content[:offset])["outputs"]:
        size = output.get("parameters", {}).get("binary_data_size", 0)
        values = output["data"] if "data" in output else np.frombuffer(response.content[offset : offset + size])
        tensors[output["name"]], offset = np.reshape(values, output["shape"]), offset + size
    assert offset == len(response.content)
    return tensors


def test_all_outputs_match_reference(server, model):
    response = post_infer(server, model, id='"data": [1]', parameters={"alpha": 0.2})
    tensors = decode_outputs(response)
    assert [response.json()[key] for key in ("model_name", "model_version", "id")] == [model, "1", '"data": [1]']
    assert_allclose(tensors["scores"], REFERENCE.transform(ROWS))
    assert_allclose(tensors["reconstruction"], REFERENCE.reconstruct(ROWS))
    assert_allclose(tensors["reconstruction_error"], REFERENCE.compute_reconstruction_error(ROWS))
    assert tensors["anomaly_score"].tolist() == server.score(model, "anomaly-score", ROWS, alpha=0.2)["score"]


@pytest.mark.parametrize("suffix", ["@2", "%402", "/versions/2", "/versions/latest"])
def test_version_is_selected_by_reference_or_path(server, model, suffix):
    assert decode_outputs(post_infer(server, model + suffix))["scores"].shape == (3, 3)
    metadata = server.http.get(f"/v2/models/{model}{suffix}").json()
    assert (metadata["versions"], metadata["parameters"]["features"]) == (["2"], FEATURES)
    assert [spec["shape"] for spec in metadata["inputs"] + metadata["outputs"]] == [
        [-1, 4],
        [-1, 3],
        [-1, 4],
        [-1],
        [-1],
    ]
    assert server.http.get(f"/v2/models/{model}{suffix}/ready").json() == {"name": model, "ready": True}


@pytest.mark.parametrize(
    ("inputs", "rows"),
    [
        ([make_tensor(data=ROWS.tolist())], ROWS),
        ([make_tensor(ROWS[0])], ROWS[:1]),
        ([make_tensor(ROWS[:, index], name=FEATURES[index]) for index in (2, 0, 3, 1)], ROWS),
        ([make_tensor(make_rows(30_000))], make_rows(30_000)),
    ],
    ids=["nested", "one row", "named columns", "several chunks"],
)
def test_input_layouts_give_same_scores(server, model, inputs, rows):
    tensors = decode_outputs(post_infer(server, model, *inputs, outputs=[{"name": "scores"}]))
    assert list(tensors) == ["scores"]
    assert_allclose(tensors["scores"], REFERENCE.transform(rows), atol=1e-10)


@pytest.mark.parametrize(("datatype", "dtype"), [("FP64", "<f8"), ("FP32", "<f4"), ("FP16", "<f2"), ("UINT16", "<u2")])
def test_binary_tensors_are_decoded_and_encoded(server, model, datatype, dtype):
    rows = ROWS.astype(dtype)
    input_tensor = make_tensor(data=None, datatype=datatype, parameters={"binary_data_size": rows.nbytes})
    requested_outputs = [
        {"name": "reconstruction"},
        {"name": "anomaly_score", "parameters": {"binary_data": False}},
        {"name": "scores"},
    ]
    response = post_infer(
        server,
        model,
        input_tensor,
        binary_data=rows.tobytes(),
        outputs=requested_outputs,
        parameters={"binary_data_output": True},
    )
    assert len(response.content) - int(response.headers[LENGTH_HEADER]) == 8 * 3 * (4 + 2)
    assert_allclose(decode_outputs(response)["scores"], REFERENCE.transform(rows.astype(float)))


@pytest.mark.parametrize("row_count", [3, 20_000])
def test_binary_tensor_is_decoded_at_every_alignment(server, model, row_count):
    rows = make_rows(row_count, seed=2)
    tensor = {"name": "rows", "shape": rows.shape, "datatype": "FP64", "parameters": {"binary_data_size": rows.nbytes}}
    for id_length in range(8):
        response = post_infer(
            server, model, tensor, binary_data=rows.tobytes(), id="x" * id_length, outputs=[{"name": "scores"}]
        )
        assert_allclose(decode_outputs(response)["scores"], REFERENCE.transform(rows), atol=1e-9)


def test_missing_value_is_rejected_unless_imputed(server, model):
    for missing_value in (None, float("nan")):
        input_tensor = make_tensor(ROWS[:1], data=[10, missing_value, 7, 300])
        assert "column 'flow': The value is missing" in post_infer(server, model, input_tensor).json()["error"]
        response = post_infer(server, model, input_tensor, parameters={"missing": "impute"})
        assert decode_outputs(response)["scores"].shape == (1, 2)


def test_gzipped_empty_tensor_returns_empty_scores(server, model):
    body = gzip.compress(json.dumps({"inputs": [make_tensor(ROWS[:0])]}).encode())
    response = server.http.post(f"/v2/models/{model}/infer", content=body, headers={"Content-Encoding": "gzip"})
    assert decode_outputs(response)["scores"].shape == (0, 2)


@pytest.mark.parametrize(
    ("input_tensor", "fields", "status", "cause"),
    [
        (make_tensor(shape=[2, 4]), {}, 422, "takes 8 numbers"),
        (make_tensor(shape=[4, 3]), {}, 422, "wrong_width"),
        (make_tensor(shape=[1, 3, 4]), {}, 422, "shape"),
        (make_tensor(shape=[10**9, 4]), {}, 413, "too_many_cells"),
        (make_tensor(datatype="BYTES"), {}, 422, "datatype"),
        (make_tensor(ROWS[:2], data=[[1, 2, 3, 4, 5], [6, 7, 8]]), {}, 422, "ragged"),
        (make_tensor(ROWS[:1], data=[1, [2], 3, 4]), {}, 400, "bad_json"),
        (make_tensor(ROWS[:1], data=[1, True, 3, 4]), {}, 422, "neither a number"),
        (make_tensor(ROWS[:1], data=[1, 1e200, 3, 4]), {}, 422, "out of range"),
        (make_tensor(data=None), {}, 422, "needs either"),
        (
            make_tensor(data=None, parameters={"binary_data_size": 96}),
            {"binary_data": bytes(95)},
            422,
            "takes 96 bytes",
        ),
        (
            make_tensor(data=None, parameters={"binary_data_size": 96}),
            {"binary_data": bytes(99)},
            422,
            "3 bytes follow",
        ),
        (make_tensor(), {"outputs": [{"name": "labels"}]}, 422, "anomaly_score"),
        (make_tensor(), {"parameters": {"alfa": 0.1}}, 422, "alfa"),
        (make_tensor(), {"id": "x" * 2**23}, 413, "envelope_too_large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_request_returns_protocol_error(server, model, input_tensor, fields, status, cause):
    response = post_infer(server, model, input_tensor, **fields)
    assert (response.status_code, response.headers["content-type"]) == (status, "application/json")
    assert cause in response.json()["error"]


def test_monitor_counts_each_row_once(server, name):
    server.fit(make_rows(), name)
    post_infer(server, name, parameters={"monitor": False})
    post_infer(server, name)
    post_infer(server, name, make_tensor(shape=[4, 3]))

    def get_traffic():
        return server.http.get(f"/v1/models/{name}/monitor").json()

    wait_until(lambda: get_traffic()["rejected_requests"])
    assert (get_traffic()["rows"], get_traffic()["rejected_requests"]) == (3, 1)


def test_health_is_public_and_other_routes_accept_client_key(authenticated_server, name):
    authenticated_server.fit(make_rows(), name)

    def get_status(path, key):
        method, body = ("POST", {"inputs": [make_tensor()]}) if path.endswith("infer") else ("GET", None)
        return authenticated_server.http.request(method, path, json=body, headers={"Authorization": key}).status_code

    assert [get_status(f"/v2/health/{check}", "") for check in ("live", "ready")] == [200, 200]
    for path in ("", f"/models/{name}", f"/models/{name}/ready", f"/models/{name}/versions/1/infer"):
        assert (get_status(f"/v2{path}", ""), get_status(f"/v2{path}", "Bearer client-key")) == (401, 200)
    assert get_status(f"/v2/models/{name}/versions/9/ready", "Bearer client-key") == 404


def test_row_without_values_has_null_anomaly_score(server, model):
    inputs = make_tensor(ROWS[:1], data=[None] * 4)
    json_response = post_infer(server, model, inputs, parameters={"missing": "impute"})
    binary_response = post_infer(server, model, inputs, parameters={"missing": "impute", "binary_data_output": True})
    assert decode_outputs(json_response)["anomaly_score"].tolist() == [None]
    assert np.isnan(decode_outputs(binary_response)["anomaly_score"]).all()


@pytest.fixture(scope="module")
def mixed_model(server):
    """Fit a numeric, a categorical and a boolean feature. Return the model's name and its scores for MIXED_TABLE."""
    name, plans = make_unique_name(), ["a]", "é", "c"]
    rows = [[value, plans[index % 3], index % 4 == 0] for index, value in enumerate(make_rows()[:, 0].tolist())]
    options = {"categorical": "plan", "include": "active", "n_components": 2}
    server.http.post(f"/v1/models/{name}/fit", json=MIXED_TABLE | {"rows": rows}, params=options).raise_for_status()
    return name, server.http.post(f"/v1/models/{name}/transform", json=MIXED_TABLE).json()["rows"]


@pytest.mark.parametrize("is_binary", [False, True])
def test_categorical_and_boolean_inputs_match_rest_api(server, mixed_model, is_binary):
    name, expected_scores = mixed_model
    inputs = server.http.get(f"/v2/models/{name}").json()["inputs"]
    assert [tensor["datatype"] for tensor in inputs] == ["FP64", "BYTES", "BOOL"]
    buffers = [np.array([9.5, 11]).tobytes(), b"\2\0\0\0a]\2\0\0\0" + "é".encode(), b"\1\0"]
    for tensor, column, buffer in zip(inputs, zip(*MIXED_TABLE["rows"], strict=True), buffers, strict=True):
        tensor |= {"shape": [2]} | (
            {"parameters": {"binary_data_size": len(buffer)}} if is_binary else {"data": column}
        )
    response = post_infer(server, name, *inputs, binary_data=b"".join(buffers) if is_binary else None)
    assert_allclose(decode_outputs(response)["scores"], expected_scores)


@pytest.mark.parametrize(
    ("fields", "binary_data"),
    [
        ({"data": ["a"]}, None),
        ({"data": ["a", 1]}, None),
        ({"data": [1, 2]}, None),
        ({}, None),
        ({"parameters": {"binary_data_size": 9}}, b"\0\0\0\0\2\0\0\0a"),
        ({"parameters": {"binary_data_size": 9}}, b"\0\0\0\0\1\0\0\0\xff"),
    ],
    ids=["too few", "mixed", "numbers", "no data", "truncated", "not UTF-8"],
)
def test_malformed_bytes_tensor_is_rejected(server, mixed_model, fields, binary_data):
    tensor = {"name": "plan", "datatype": "BYTES", "shape": [2]} | fields
    response = post_infer(server, mixed_model[0], tensor, binary_data=binary_data)
    assert "does not hold 2 elements of datatype=BYTES" in response.json()["error"]
