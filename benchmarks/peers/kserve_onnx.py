"""ONNX Runtime behind KServe. `ModelServer` listens on every address, so its servers are started here."""

import logging
from pathlib import Path
from typing import Any

import grpc
import uvloop
from common import HOST, MAX_MESSAGE_BYTES, parse_arguments
from kserve import InferRequest, InferResponse, Model, ModelServer
from kserve.constants.constants import FASTAPI_APP_IMPORT_STRING
from kserve.protocol.grpc.grpc_predict_v2_pb2_grpc import add_GRPCInferenceServiceServicer_to_server
from kserve.protocol.grpc.interceptors import ExceptionToStatusInterceptor
from kserve.protocol.grpc.servicer import InferenceServicer
from kserve.protocol.rest.server import RESTServer
from kserve.utils.utils import get_predict_response
from onnx_model import Projection


class OnnxModel(Model):
    def __init__(self, file: Path) -> None:
        super().__init__(file.stem)
        self.projection = Projection(file)
        self.ready = True

    async def predict(
        self, payload: InferRequest | dict[str, Any], headers: dict[str, str] | None = None
    ) -> InferResponse | dict[str, Any]:
        if isinstance(payload, InferRequest):
            return get_predict_response(payload, self.projection(payload.inputs[0].as_numpy()), self.name)
        # KServe serializes with orjson, which writes an array faster than it would a list.
        return {"predictions": self.projection(payload["instances"])}


async def main() -> None:
    arguments = parse_arguments()
    server = ModelServer(enable_latency_logging=False)
    logging.disable(logging.INFO)  # Its access and timing logs.
    for file in arguments.models.glob("*.npz"):
        server.register_model(OnnxModel(file))
    handlers = server.dataplane, server.model_repository_extension

    grpc_server = grpc.aio.server(
        interceptors=[ExceptionToStatusInterceptor()], options=[("grpc.max_receive_message_length", MAX_MESSAGE_BYTES)]
    )
    add_GRPCInferenceServiceServicer_to_server(InferenceServicer(*handlers), grpc_server)
    grpc_server.add_insecure_port(f"{HOST}:{arguments.grpc_port}")
    await grpc_server.start()

    rest_server = RESTServer(FASTAPI_APP_IMPORT_STRING, *handlers, arguments.port)
    rest_server.config.host, rest_server.config.access_log = HOST, False
    await rest_server.start()


if __name__ == "__main__":
    uvloop.run(main())
