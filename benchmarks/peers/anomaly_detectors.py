"""Score `test` and `train` of each .npz file in a directory with three detectors at their default settings."""

import sys
from pathlib import Path

import numpy as np
from pyod.models.pca import PCA
from river.anomaly import HalfSpaceTrees
from sklearn.ensemble import IsolationForest


def score_isolation_forest(train: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return -IsolationForest(random_state=0).fit(train).score_samples(rows)


def score_half_space_trees(train: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Score each row before learning it. The trees expect features from 0 to 1."""
    minimums, ranges = train.min(axis=0), np.ptp(train, axis=0)
    trees, scores = HalfSpaceTrees(seed=0), []
    for values in ((rows - minimums) / np.where(ranges > 0, ranges, 1)).tolist():
        row = dict(enumerate(values))
        scores.append(trees.score_one(row))
        trees.learn_one(row)
    return np.array(scores)


def score_pca(train: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Score `rows` without the constant and collinear directions, for which PyOD's score is infinite."""
    is_variable = train.std(axis=0) > 1e-12
    rank = np.linalg.matrix_rank(np.corrcoef(train[:, is_variable].T), tol=1e-9)
    return PCA(n_components=int(rank)).fit(train[:, is_variable]).decision_function(rows[:, is_variable])


DETECTORS = {
    "IsolationForest": score_isolation_forest,
    "River HalfSpaceTrees": score_half_space_trees,
    "PyOD PCA": score_pca,
}

if __name__ == "__main__":
    for file in Path(sys.argv[1]).glob("*.npz"):
        with np.load(file) as archive:
            train, rows = archive["train"], np.vstack([archive["train"], archive["test"]])
        np.savez(file, **{name: score(train, rows) for name, score in DETECTORS.items()})
