"""A small test table, and reference results from scikit-learn."""

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

FEATURES = ["pressure", "flow", "power", "heat"]


def make_rows(row_count=120, seed=0):
    rng = np.random.default_rng(seed)
    mixing_matrix = np.array([[1.0, 2, -1, 0.5], [0.3, -1, 0.4, 2]])
    return (
        rng.normal(size=(row_count, 2)) @ mixing_matrix + rng.normal(scale=0.1, size=(row_count, 4)) + [10, 50, 7, 300]
    )


def make_frame(row_count=120, seed=0):
    """Return a frame with a shuffled index, integer ids above 2**53, and a text column."""
    index = pd.Index(np.random.default_rng(seed).permutation(row_count) + 1_000, name="sample")
    frame = pd.DataFrame(make_rows(row_count, seed), index, FEATURES)
    return frame.assign(tag=2**53 + 1 + 2 * np.arange(row_count), shift=np.resize(["day", "night"], row_count))


class ReferencePCA:
    def __init__(self, training_rows, n_components=2):
        self.mean, self.scale = training_rows.mean(axis=0), training_rows.std(axis=0, ddof=1)
        self.pca = PCA(n_components, svd_solver="full").fit((training_rows - self.mean) / self.scale)

    def transform(self, rows):
        return self.pca.transform((rows - self.mean) / self.scale)

    def reconstruct(self, rows):
        return self.pca.inverse_transform(self.transform(rows)) * self.scale + self.mean

    def compute_reconstruction_error(self, rows):
        return (((rows - self.reconstruct(rows)) / self.scale) ** 2).sum(axis=1)
