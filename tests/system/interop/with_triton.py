"""Run inference with Triton's client, and print the results as JSON."""

import json
import sys

import numpy as np
from tritonclient import http

OUTPUTS = ("scores", "reconstruction", "reconstruction_error", "anomaly_score")

inputs = json.load(sys.stdin)
name, rows, headers = inputs["name"], np.array(inputs["rows"]), {"Authorization": f"Bearer {inputs['key']}"}
client = http.InferenceServerClient(inputs["url"].removeprefix("http://"))


def run_inference(model, version, is_binary):
    (input_metadata,) = client.get_model_metadata(model, version, headers)["inputs"]
    input_tensor = http.InferInput(input_metadata["name"], rows.shape, input_metadata["datatype"]).set_data_from_numpy(
        rows, is_binary
    )
    # With outputs=None, the client requests all outputs as binary data.
    outputs = None if is_binary else [http.InferRequestedOutput(output, False) for output in OUTPUTS]
    result = client.infer(model, [input_tensor], version, outputs, headers=dict(headers))  # it modifies the dict
    was_binary = "data" not in result.get_output("scores")
    return {"was_binary": was_binary} | {output: result.as_numpy(output).tolist() for output in OUTPUTS}


def run_compressed_inference(algorithm):
    input_tensor = http.InferInput("rows", rows.shape, "FP64").set_data_from_numpy(rows)
    compression = {"request_compression_algorithm": algorithm, "response_compression_algorithm": algorithm}
    return client.infer(name, [input_tensor], "3", headers=dict(headers), **compression).as_numpy("scores").tolist()


results = {
    "configuration": client.get_model_config(name, "3", headers),
    "compressed_scores": [run_compressed_inference(algorithm) for algorithm in ("deflate", "gzip")],
    "responses": [
        run_inference(*model_and_version, is_binary)
        for model_and_version in ((name, "3"), (f"{name}@3", ""))
        for is_binary in (False, True)
    ],
    "ready": {
        "live": client.is_server_live(),
        "server": client.is_server_ready(),
        "model": client.is_model_ready(name, "3", headers),
        "absent model": client.is_model_ready(name, "9", headers),
    },
}
try:
    run_inference(name, "9", False)
except http.InferenceServerException as error:
    results["error"] = error.message()
print(json.dumps(results))
