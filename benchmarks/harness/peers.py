"""The peer servers: their installation, startup and transform requests."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from benchmarks.harness.data import Matrix, dump_json
from benchmarks.harness.load import Load, build_http_load
from benchmarks.harness.servers import HOST, RESPONSE_TIMEOUT_SECONDS, Request, Server, find_free_port, start_server

PROGRAMS_DIRECTORY = Path(__file__).parents[1] / "peers"
ENVIRONMENTS_DIRECTORY = Path(__file__).parents[1] / ".envs"
# glibc raises its mmap threshold only after it has freed large blocks, so a peer's speed would depend on earlier
# cases (KServe's more than doubled). These variables fix the thresholds at their faster values.
MALLOC_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}


@dataclass(frozen=True, slots=True)
class JsonProtocol:
    """A JSON request format for scores, and how to extract them from the response."""

    path: str
    build_document: Callable[[Matrix], object]
    extract_scores: Callable[[Any], object]


ROWS_PROTOCOL = JsonProtocol("/v1/models/{}/transform", lambda rows: {"rows": rows}, lambda response: response["rows"])
# KServe also supports version 2, which is slower because it validates every number.
INFERENCE_V1 = JsonProtocol(
    "/v1/models/{}:predict", lambda rows: {"instances": rows}, lambda response: response["predictions"]
)
INFERENCE_V2 = JsonProtocol(
    "/v2/models/{}/infer",
    lambda rows: {"inputs": [{"name": "rows", "datatype": "FP64", "shape": rows.shape, "data": rows.ravel()}]},
    lambda response: np.reshape(response["outputs"][0]["data"], response["outputs"][0]["shape"]),
)


@dataclass(frozen=True, slots=True)
class Peer:
    name: str
    # The name of its program, its requirements and its environment.
    stem: str
    protocol: JsonProtocol
    readiness_path: str = "/openapi.json"
    # The module with its gRPC messages, if it has a binary route. gRPC is the fastest of those:
    # KServe turns binary tensors sent over REST into lists, and MLServer does not accept them.
    grpc_messages: str | None = None
    # ONNX Runtime has no build for Python 3.15.
    python_version: str = "3.15"

    @property
    def python(self) -> Path:
        return ENVIRONMENTS_DIRECTORY / self.stem / "bin" / "python"

    def install_requirements(self) -> None:
        if not self.python.exists():
            subprocess.run(
                ["uv", "venv", "-q", "-p", self.python_version, ENVIRONMENTS_DIRECTORY / self.stem], check=True
            )
        requirements = PROGRAMS_DIRECTORY / "requirements" / f"{self.stem}.txt"
        subprocess.run(["uv", "pip", "sync", "-q", "-p", self.python, requirements], check=True)

    @contextmanager
    def start_server(self, directory: Path) -> Iterator[RunningPeer]:
        """Serve each pickled scikit-learn pipeline in `directory`, or the `.npz` of its weights."""
        self.install_requirements()
        grpc_port = find_free_port()
        command = [self.python, PROGRAMS_DIRECTORY / f"{self.stem}.py", "--models", directory, "--grpc-port", grpc_port]
        with start_server(self.name, command, self.readiness_path, MALLOC_ENVIRONMENT) as server:
            yield RunningPeer(self, server, f"{HOST}:{grpc_port}")


@dataclass(frozen=True, slots=True)
class RunningPeer:
    """A started peer. Each method returns the scores of `rows`, and a `Load` that repeats the request."""

    peer: Peer
    server: Server
    grpc_address: str

    def build_json_load(self, model: str, rows: Matrix) -> tuple[Matrix, Load]:
        protocol = self.peer.protocol
        request = Request(protocol.path.format(model), dump_json(protocol.build_document(rows)))
        scores = protocol.extract_scores(orjson.loads(self.server.send_request(request)))
        return np.asarray(scores), build_http_load(self.server, request)

    def build_grpc_load(self, model: str, rows: Matrix) -> tuple[Matrix, Load]:
        directory = self.server.directory / f"grpc-{model}-{len(rows)}"
        directory.mkdir()
        np.save(directory / "rows.npy", rows)
        client_command = [self.peer.python, PROGRAMS_DIRECTORY / "grpc_client.py", self.grpc_address, directory]
        command = [*client_command, "send-once", self.peer.grpc_messages, model]
        subprocess.run(list(map(str, command)), check=True, timeout=RESPONSE_TIMEOUT_SECONDS)
        load = Load(
            self.server,
            lambda seconds, connection_count: [*client_command, "send-repeatedly", seconds, connection_count],
        )
        return np.load(directory / "scores.npy"), load


SKLEARN = Peer("FastAPI + scikit-learn", "fastapi_sklearn", ROWS_PROTOCOL)
PEERS = (
    SKLEARN,
    Peer("FastAPI + ONNX Runtime", "fastapi_onnx", ROWS_PROTOCOL, python_version="3.14"),
    Peer("KServe", "kserve_onnx", INFERENCE_V1, "/v2/health/ready", "kserve.protocol.grpc.grpc_predict_v2_pb2", "3.14"),
    Peer("MLServer", "mlserver_onnx", INFERENCE_V2, "/v2/health/ready", "mlserver.grpc.dataplane_pb2", "3.14"),
)
