"""The three scoring calls in every format, implemented with FastAPI, pandas and scikit-learn."""

import io
from functools import partial

import joblib
import numpy as np
import orjson
import pandas as pd
import pyarrow as pa
from common import parse_arguments
from fastapi import FastAPI, Request, Response
from fastapi_app import run_server


def read_json(file: io.BytesIO) -> pd.DataFrame:
    return pd.DataFrame(orjson.loads(file.getvalue())["rows"])


def write_arrow(frame: pd.DataFrame, file: io.BytesIO) -> None:
    table = pa.table(frame)
    with pa.ipc.new_stream(file, table.schema) as stream:
        stream.write(table)


READERS = {
    "application/json": read_json,
    "application/x-ndjson": partial(pd.read_json, lines=True),
    "text/csv": pd.read_csv,
    "application/x-npy": np.load,
    "application/vnd.apache.arrow.stream": lambda file: pa.ipc.open_stream(file).read_pandas(),
    "application/vnd.apache.parquet": pd.read_parquet,
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": pd.read_excel,
}
WRITERS = {
    "application/json": lambda frame, file: file.write(
        orjson.dumps({"rows": np.ascontiguousarray(frame)}, option=orjson.OPT_SERIALIZE_NUMPY)
    ),
    "text/csv": partial(pd.DataFrame.to_csv, index=False),
    "application/x-npy": lambda frame, file: np.save(file, frame.to_numpy()),
    "application/vnd.apache.arrow.stream": write_arrow,
    "application/vnd.apache.parquet": pd.DataFrame.to_parquet,
}

arguments = parse_arguments()
models = {file.stem: joblib.load(file) for file in arguments.models.glob("*.joblib")}
app = FastAPI()


@app.post("/v1/models/{name}/{operation}")
async def score_table(name: str, operation: str, request: Request) -> Response:
    rows = np.asarray(READERS[request.headers["content-type"]](io.BytesIO(await request.body())))
    scaler, pca = models[name]
    scaled_rows = scaler.transform(rows)
    result = pca.transform(scaled_rows)
    if operation == "reconstruct":
        result = scaler.inverse_transform(pca.inverse_transform(result))
    elif operation == "anomaly-score":
        squared_residuals = (scaled_rows - pca.inverse_transform(result)) ** 2
        t2 = result**2 @ (1 / pca.explained_variance_)
        result = np.c_[squared_residuals.sum(axis=1), t2, np.argsort(-squared_residuals)[:, :3]]
    file, accept = io.BytesIO(), request.headers["accept"]
    WRITERS[accept](pd.DataFrame(result).rename(columns=str), file)
    return Response(file.getvalue(), media_type=accept)


if __name__ == "__main__":
    run_server(app, arguments.port)
