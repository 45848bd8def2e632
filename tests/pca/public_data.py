"""Loaders and alarm rates for public data with labelled faults."""

import numpy as np

from tests.model.samples import add_missing_values, compute_flagged_fraction, fit_model

ADBENCH = ["6_cardio", "27_PageBlocks", "30_satellite", "38_thyroid", "40_vowels"]


class TennesseeEastman:
    """The Tennessee Eastman process data. In each faulty run, the fault starts at row 161."""

    def __init__(self, directory):
        names = ["d00", *(f"d{run:02}_te" for run in range(22))]
        tables = (np.loadtxt(directory / f"{name}.csv", delimiter=",", skiprows=1) for name in names)
        self.training, self.normal, *runs = tables
        self.faulty = np.vstack([run[160:] for run in runs])
        self.contaminated = np.vstack([self.training, runs[0][400:410]])

    def compute_rates(self, model, missing_fraction=0, seed=0):
        """Return the false-alarm rate and the detection rate."""
        tables = (add_missing_values(rows, missing_fraction, seed) for rows in (self.normal, self.faulty))
        return [compute_flagged_fraction(model, rows, missing="impute") for rows in tables]

    def compute_rates_with_missing_in_scoring(self, mask_count=10):
        model = fit_model(self.training)
        return np.mean([self.compute_rates(model, 0.1, seed) for seed in range(mask_count)], axis=0)

    def compute_rates_with_missing_in_training(self, mask_count=10):
        tables = (add_missing_values(self.training, 0.1, seed) for seed in range(mask_count))
        return np.mean([self.compute_rates(fit_model(rows, missing="impute")) for rows in tables], axis=0)


def compute_adbench_rates(directory, dataset_name, **options):
    """Return the mean false-alarm and detection rates of ten fits, each on a random half of the normal rows."""
    with np.load(directory / f"{dataset_name}.npz") as file:
        normal_rows, faulty_rows = (file["X"][file["y"] == label] for label in (0, 1))
    rates = []
    for seed in range(10):
        training_rows, test_rows = np.array_split(np.random.default_rng(seed).permutation(normal_rows), 2)
        model = fit_model(training_rows, **options)
        rates.append([compute_flagged_fraction(model, rows) for rows in (test_rows, faulty_rows)])
    return np.mean(rates, axis=0)
