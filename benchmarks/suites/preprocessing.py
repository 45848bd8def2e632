"""Fits and scoring of a table with categorical columns, in process, from a parsed data frame."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import prince
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.harness import data
from benchmarks.results import InvalidMeasurement, Result, selection, time_pair
from pcaserve.model import FitOptions, ScoreOptions, fit_new_model
from pcaserve.tables import read_polars_frame

ROW_COUNT, NUMERIC_COUNT, COMPONENT_COUNT = 100_003, 11, 5
CHECKED_ROW_COUNT = 2_000
CATEGORY_COUNTS = {"plan": 3, "region": 12, "channel": 7, "product": 60}
SKLEARN_PIPELINE = "OneHotEncoder + StandardScaler + PCA"


def generate_mixed_frame() -> pd.DataFrame:
    """Return numeric columns, and categorical columns that each depend on one of them."""
    frame = pd.DataFrame(data.generate_sensor_rows(ROW_COUNT, NUMERIC_COUNT)).add_prefix("x")
    for index, (name, category_count) in enumerate(CATEGORY_COUNTS.items()):
        frame[name] = pd.cut(frame[f"x{index}"].rank() ** 2, category_count, labels=False).map(f"{name} {{}}".format)
    return frame


def run_suite(quick: bool) -> list[Result]:
    frame, categorical_names = generate_mixed_frame(), list(CATEGORY_COUNTS)
    polars_frame, options = (
        pl.from_pandas(frame),
        FitOptions(categorical=categorical_names, n_components=COMPONENT_COUNT),
    )
    encoder = make_column_transformer(
        (OneHotEncoder(sparse_output=False), categorical_names), remainder=StandardScaler()
    )
    pipeline = make_pipeline(encoder, PCA(COMPONENT_COUNT))
    famd = prince.FAMD(n_components=COMPONENT_COUNT, random_state=0)
    with threadpool_limits(1):
        model = fit_new_model(read_polars_frame(polars_frame), options).model
        pipeline.fit(frame)
        # The default engine, which is timed, is randomized and so only approximate.
        exact_famd = prince.FAMD(n_components=COMPONENT_COUNT, engine="scipy").fit(frame[:CHECKED_ROW_COUNT])
        checked_model = fit_new_model(read_polars_frame(polars_frame[:CHECKED_ROW_COUNT]), options).model
        if not np.allclose(checked_model.metadata.explained_variance, exact_famd.eigenvalues_, rtol=1e-9):
            raise InvalidMeasurement("the eigenvalues differ from those of Prince's FAMD")

        def fit_table() -> object:
            return fit_new_model(read_polars_frame(polars_frame), options)

        def transform_table(row_count: int) -> object:
            return model.transform(read_polars_frame(polars_frame.head(row_count)), ScoreOptions())

        cases: list[tuple[str, str, Callable[[], object], Callable[[], object]]] = [
            (f"fit {ROW_COUNT:,} mixed rows", "Prince's FAMD", fit_table, partial(famd.fit, frame)),
            (f"fit {ROW_COUNT:,} mixed rows", SKLEARN_PIPELINE, fit_table, partial(pipeline.fit, frame)),
        ]
        for row_count in (3, ROW_COUNT):
            functions = partial(transform_table, row_count), partial(pipeline.transform, frame.head(row_count))
            cases.append((f"transform {row_count:,} mixed rows", SKLEARN_PIPELINE, *functions))
        return [
            Result(case, "in process", peer, *time_pair(run_pcaserve, run_peer, 1 if quick else 3))
            for case, peer, run_pcaserve, run_peer in cases
            if selection.includes_case(case)
        ]
