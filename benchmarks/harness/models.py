"""The two models that every server loads, and their scikit-learn reference pipelines."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import joblib
import numpy as np
from sklearn.decomposition import PCA
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import data
from benchmarks.harness.data import NPY, Matrix
from benchmarks.harness.servers import Server, build_fit_request
from benchmarks.results import InvalidMeasurement

TRAINING_ROWS = 4_000


@dataclass(frozen=True)
class BenchmarkModel:
    name: str
    generate_table: Callable[[int, int, int], Matrix]
    column_count: int
    component_count: int

    @cached_property
    def training_rows(self) -> Matrix:
        return self.generate_table(TRAINING_ROWS, self.column_count, 0)

    @cached_property
    def reference_pipeline(self) -> Pipeline:
        return make_pipeline(StandardScaler(), PCA(self.component_count, svd_solver="full")).fit(self.training_rows)

    def generate_rows(self, row_count: int) -> Matrix:
        """Generate new rows from the distribution of the training rows."""
        return self.generate_table(row_count, self.column_count, 1)

    def fit_on_server(self, server: Server) -> None:
        server.send_request(
            build_fit_request(self.name, self.component_count, data.encode_table(self.training_rows, NPY), NPY)
        )

    def save_for_peers(self, directory: Path) -> None:
        scaler, pca = self.reference_pipeline
        weights = (pca.components_ / scaler.scale_).T
        np.savez(directory / self.name, weights=np.ascontiguousarray(weights), offset=-scaler.mean_ @ weights)
        joblib.dump(self.reference_pipeline, directory / f"{self.name}.joblib")

    def check_scores(self, server_name: str, rows: Matrix, scores: Matrix, ddof: int = 0) -> None:
        """Raise unless `scores` equal scikit-learn's, up to component signs and a scaler that divides by n − ddof."""
        expected_scores = self.reference_pipeline.transform(rows) * np.sqrt(1 - ddof / TRAINING_ROWS)
        if scores.shape != expected_scores.shape:
            raise InvalidMeasurement(
                f"{server_name} returned scores of shape {scores.shape}, not {expected_scores.shape}"
            )
        signs = np.sign((scores * expected_scores).sum(axis=0))
        relative_error = np.abs(scores * signs - expected_scores).max() / np.abs(expected_scores).max()
        if not relative_error <= 1e-9:
            raise InvalidMeasurement(f"{server_name} differs from scikit-learn by {relative_error:.1e} on {self.name}")


SENSORS = BenchmarkModel("sensors", data.generate_sensor_rows, column_count=52, component_count=10)
EMBEDDINGS = BenchmarkModel("embeddings", data.generate_embeddings, column_count=768, component_count=64)
