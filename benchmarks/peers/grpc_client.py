"""Load generator for the peers' gRPC endpoint, which wrk does not support.

    grpc_client.py ADDRESS DIRECTORY send-once MODULE MODEL               rows.npy -> request.bin, scores.npy
    grpc_client.py ADDRESS DIRECTORY send-repeatedly SECONDS CONNECTIONS  sends request.bin in a loop

Like wrk, the loop sends serialized bytes and decodes no response, so that the server is the bottleneck.
"""

import importlib
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from common import MAX_MESSAGE_BYTES

METHOD = "/inference.GRPCInferenceService/ModelInfer"
OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.use_local_subchannel_pool", 1),  # A connection for each channel.
    ("grpc.enable_http_proxy", 0),
]


def send_single_request(address: str, directory: Path, module_name: str, model: str) -> None:
    import numpy as np

    messages = importlib.import_module(module_name)
    rows = np.load(directory / "rows.npy")
    request = messages.ModelInferRequest(
        model_name=model,
        inputs=[{"name": "rows", "datatype": "FP64", "shape": rows.shape}],
        raw_input_contents=[rows.tobytes()],
    ).SerializeToString()
    with grpc.insecure_channel(address, OPTIONS) as channel:
        response = messages.ModelInferResponse.FromString(channel.unary_unary(METHOD)(request))
    (directory / "request.bin").write_bytes(request)
    np.save(directory / "scores.npy", np.frombuffer(response.raw_output_contents[0]).reshape(len(rows), -1))


def send_repeated_requests(address: str, directory: Path, seconds: str, connection_count: str) -> None:
    request = (directory / "request.bin").read_bytes()

    def count_responses(_: int) -> int:
        response_count = 0
        with grpc.insecure_channel(address, OPTIONS) as channel:
            call_infer = channel.unary_unary(METHOD)
            while time.perf_counter() - start_time < int(seconds):
                call_infer(request)
                response_count += 1
        return response_count

    start_time = time.perf_counter()
    with ThreadPoolExecutor(int(connection_count)) as pool:
        response_count = sum(pool.map(count_responses, range(int(connection_count))))
    # An error status raises, so the error count is 0 here.
    print(json.dumps({"responses": response_count, "seconds": time.perf_counter() - start_time, "errors": 0}))


if __name__ == "__main__":
    address, directory, operation, *arguments = sys.argv[1:]
    {"send-once": send_single_request, "send-repeatedly": send_repeated_requests}[operation](
        address, Path(directory), *arguments
    )
