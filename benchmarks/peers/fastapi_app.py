"""A scoring route as in FastAPI's documentation: typed request and response, and `async def` to avoid a thread."""

from collections.abc import Callable, Mapping

import numpy as np
import uvicorn
from common import HOST
from fastapi import FastAPI
from numpy.typing import NDArray
from pydantic import BaseModel

Transform = Callable[[NDArray[np.float64]], NDArray[np.float64]]


class Rows(BaseModel):
    rows: list[list[float]]


def create_scoring_app(models: Mapping[str, Transform]) -> FastAPI:
    app = FastAPI()

    @app.post("/v1/models/{name}/transform")
    async def transform_rows(name: str, table: Rows) -> Rows:
        return Rows(rows=models[name](np.array(table.rows)).tolist())

    return app


def run_server(app: FastAPI, port: int) -> None:
    uvicorn.run(app, host=HOST, port=port, loop="uvloop", http="httptools", access_log=False)
