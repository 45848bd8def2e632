"""scikit-learn behind FastAPI. It also fits, and keeps the result in memory only."""

import io

import joblib
import numpy as np
import orjson
import pandas as pd
from common import parse_arguments
from fastapi import Request
from fastapi_app import create_scoring_app, run_server
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

READERS = {
    "application/json": lambda body: np.array(orjson.loads(body)["rows"]),
    "application/x-npy": lambda body: np.load(io.BytesIO(body)),
    "text/csv": lambda body: pd.read_csv(io.BytesIO(body)).to_numpy(),
}

arguments = parse_arguments()
models = {file.stem: joblib.load(file).transform for file in arguments.models.glob("*.joblib")}
app = create_scoring_app(models)


@app.post("/v1/models/{name}/fit", status_code=201)
async def fit_model(name: str, n_components: int, request: Request) -> dict[str, list[float]]:
    values = READERS[request.headers["content-type"]](await request.body())
    pipeline = make_pipeline(StandardScaler(), PCA(n_components)).fit(values)
    models[name] = pipeline.transform
    return {"explained_variance_ratio": pipeline[-1].explained_variance_ratio_.tolist()}


if __name__ == "__main__":
    run_server(app, arguments.port)
