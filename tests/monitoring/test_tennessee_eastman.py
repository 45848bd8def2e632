"""The default rules on the Tennessee Eastman process, with a simulated clock."""

import numpy as np
import pytest

from tests.model.samples import fit_model
from tests.monitoring.simulation import RuleSimulation
from tests.monitoring.support import load_tennessee_eastman

FAULT_START_SECONDS = 4  # row 160, at 40 rows per second


@pytest.fixture(scope="module")
def runs(data_dir):
    return [load_tennessee_eastman(data_dir, f"d{fault:02}_te")[1] for fault in range(22)]


@pytest.mark.parametrize("options", [{}, {"alpha": 0.05}, {"n_components": 11}], ids=str)
def test_share_rules_fire_on_faults_only(data_dir, runs, options):
    columns, training_rows = load_tennessee_eastman(data_dir, "d00")
    model = fit_model(training_rows, columns, **options)
    firings = [
        RuleSimulation(model, "reconstruction_error", "anomaly_rate").send_batches(*np.split(rows, 24)) for rows in runs
    ]
    assert firings[0] == []
    assert sum(map(bool, firings[1:])) >= 18
    assert firings[1][0].time - FAULT_START_SECONDS <= 3
    assert {firing.features[0] for firing in firings[4]} == {"xmv_10"}
