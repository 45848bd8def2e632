"""ONNX Runtime behind FastAPI."""

from common import parse_arguments
from fastapi_app import create_scoring_app, run_server
from onnx_model import Projection

if __name__ == "__main__":
    arguments = parse_arguments()
    run_server(
        create_scoring_app({file.stem: Projection(file) for file in arguments.models.glob("*.npz")}), arguments.port
    )
