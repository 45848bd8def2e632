"""ONNX Runtime behind MLServer, with its worker pool, metrics, compression and access log off."""

from pathlib import Path

import uvloop
from common import HOST, MAX_MESSAGE_BYTES, parse_arguments
from mlserver import MLModel, MLServer, ModelSettings, Settings
from mlserver.codecs import NumpyCodec
from mlserver.settings import ModelParameters
from mlserver.types import InferenceRequest, InferenceResponse
from onnx_model import Projection


class OnnxModel(MLModel):
    async def load(self) -> bool:
        self.projection = Projection(Path(self.settings.parameters.uri))
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        scores = self.projection(NumpyCodec.decode_input(payload.inputs[0]))
        return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("scores", scores)])


async def main() -> None:
    arguments = parse_arguments()
    settings = Settings(
        host=HOST,
        http_port=arguments.port,
        grpc_port=arguments.grpc_port,
        grpc_max_message_length=MAX_MESSAGE_BYTES,
        parallel_workers=0,
        metrics_endpoint=None,
        gzip_enabled=False,
        debug=False,
    )
    models = [
        ModelSettings(name=file.stem, implementation=OnnxModel, parameters=ModelParameters(uri=str(file)))
        for file in arguments.models.glob("*.npz")
    ]
    await MLServer(settings).start(models)


if __name__ == "__main__":
    uvloop.run(main())
