"""The Open Inference Protocol: `infer` against the fastest route that KServe and MLServer have."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import orjson

from benchmarks.harness.data import JSON, Matrix, dump_json
from benchmarks.harness.load import Load, build_http_load
from benchmarks.harness.peers import INFERENCE_V2, PEERS
from benchmarks.harness.servers import Request, Server, start_pcaserve
from benchmarks.results import Result, selection
from benchmarks.suites.serving import BATCHES, PCASERVE_NAME, Batch, build_peer_loads, compare_throughput


def run_suite(quick: bool) -> list[Result]:
    batches = [batch for batch in BATCHES if selection.includes_case(batch.format_case("infer"))]
    if not batches:
        return []
    with tempfile.TemporaryDirectory() as directory, start_pcaserve() as server, ExitStack() as stack:
        for model in {batch.model for batch in batches}:
            model.fit_on_server(server)
            model.save_for_peers(Path(directory))
        model_servers = [peer for peer in PEERS if peer.grpc_messages and selection.includes_peer(peer.name)]
        peers = [stack.enter_context(peer.start_server(Path(directory))) for peer in model_servers]
        results = []
        for batch in batches:
            loads = {PCASERVE_NAME: build_infer_load(server, batch), **build_peer_loads(peers, batch)}
            results.append(compare_throughput(batch.format_case("infer"), batch, loads, batch.target, quick))
        return results


def add_json_length_header(server: Server, json_length: int) -> Server:
    """Return a view of `server` that adds the JSON length header required by binary tensors."""

    class BinaryTensorServer(Server):
        def build_headers(self, request: Request) -> dict[str, str]:
            return server.build_headers(request) | {"Inference-Header-Content-Length": str(json_length)}

    return BinaryTensorServer(server.name, server.port, server.directory, server.process, server.key)


def build_binary_request(server: Server, model: str, rows: Matrix, output: str) -> tuple[Server, Request]:
    tensor = {"name": "rows", "datatype": f"FP{8 * rows.itemsize}", "shape": rows.shape}
    tensor["parameters"] = {"binary_data_size": rows.nbytes}
    envelope = dump_json({"inputs": [tensor], "outputs": [{"name": output, "parameters": {"binary_data": True}}]})
    request = Request(INFERENCE_V2.path.format(model), envelope + rows.tobytes())
    return add_json_length_header(server, len(envelope)), request


def build_infer_load(server: Server, batch: Batch) -> Load:
    rows, path = batch.model.generate_rows(batch.row_count), INFERENCE_V2.path.format(batch.model.name)
    if batch.media_type == JSON:
        request = Request(path, dump_json(INFERENCE_V2.build_document(rows) | {"outputs": [{"name": "scores"}]}))
        scores = INFERENCE_V2.extract_scores(orjson.loads(server.send_request(request)))
    else:
        server, request = build_binary_request(server, batch.model.name, rows, "scores")
        score_bytes = server.send_request(request)[-8 * batch.row_count * batch.model.component_count :]
        scores = np.frombuffer(score_bytes).reshape(batch.row_count, -1)
    batch.model.check_scores(PCASERVE_NAME, rows, scores, ddof=1)
    return build_http_load(server, request)
