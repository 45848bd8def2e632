"""Dask-ML's `StandardScaler` + `PCA` on a glob of Parquet files. Prints the elapsed seconds and variance ratios."""

import argparse
import glob
import json
import time

import dask.dataframe as dd
import pyarrow.parquet as pq
from dask_ml.decomposition import PCA
from dask_ml.preprocessing import StandardScaler
from distributed import Client


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("scheduler", "glob", "components", "solver"):
        parser.add_argument(name)
    arguments = parser.parse_args()
    with Client(arguments.scheduler):
        start = time.perf_counter()
        # Lengths from the footers save one pass. The rows are read once and persisted in the cluster's memory.
        files = sorted(glob.glob(arguments.glob))  # noqa: PTH207
        lengths = [pq.read_metadata(file).num_rows for file in files]
        frame = dd.read_parquet(files, split_row_groups=False)
        rows = frame.to_dask_array(lengths=lengths).persist()
        pca = PCA(int(arguments.components), svd_solver=arguments.solver, random_state=0)
        pca.fit(StandardScaler().fit_transform(rows))
        print(json.dumps({"seconds": time.perf_counter() - start, "ratios": pca.explained_variance_ratio_.tolist()}))


if __name__ == "__main__":
    main()
