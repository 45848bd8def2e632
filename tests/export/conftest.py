"""Models with every method and preprocessing step, and the server's results for unseen rows."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from pcaserve import Client
from tests.client.samples import make_rows
from tests.harness import make_unique_name

QUOTED_NAMES = ['size "in"', "o'clock; --", "x1", "back\\`tick` 温度"]
CATEGORIES = ["it's", 'a "b"', "back\\slash", "温"]
MIXED_OPTIONS = {"categorical": ["color", "code", "is_new"], "include": ["is_active"], "log": [QUOTED_NAMES[1]]}
# The columns of each model's table, and its fit options.
CASES = {
    "whitened": (QUOTED_NAMES, {"whiten": True}),
    "probabilistic": (QUOTED_NAMES, {"method": "probabilistic", "scale": False}),
    "sparse": (QUOTED_NAMES, {"method": "sparse", "sparsity": 0.3, "whiten": True}),
    "constant-column": ([*QUOTED_NAMES, "constant"], {}),
    "wide": ([f"noise.{index}" for index in range(70)], {}),
    "uncentered": (QUOTED_NAMES, {"center": False, "normalize": "both", "log": QUOTED_NAMES[:1]}),
    "mixed": ([*QUOTED_NAMES, "color", "code", "is_new", "is_active"], MIXED_OPTIONS | {"whiten": True}),
    "mixed-normalized": (
        ["color", "code", "is_new", "is_active", *QUOTED_NAMES],
        MIXED_OPTIONS | {"normalize": "input"},
    ),
}
KERNEL_CASES = {
    "rbf": (QUOTED_NAMES, {"method": "kernel", "whiten": True}),
    "poly": ([*QUOTED_NAMES, "color"], {"method": "kernel", "kernel": "poly", "categorical": ["color"]}),
}


def make_table(row_count, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(make_rows(row_count, seed) - [10, 50, 0, 0], columns=QUOTED_NAMES)
    noise = pd.DataFrame(rng.normal(size=(row_count, 70)), columns=CASES["wide"][0])
    return table.assign(
        constant=0.1,
        color=rng.choice(CATEGORIES, row_count),
        code=rng.choice([10, 20, 35], row_count),
        is_new=rng.random(row_count) < 0.5,
        is_active=rng.random(row_count) < 0.3,
    ).join(noise)


@pytest.fixture(scope="session")
def client(server):
    with Client(server.url) as client:
        yield client


@pytest.fixture(scope="session")
def fitted_cases(client):
    """Map each case to its `model`, the unseen `rows`, and the server's results for them."""
    rows = make_table(12, seed=1)
    rows.loc[1, ["color", "code"]] = "unseen", 99
    rows.loc[2, "constant"] = 0.2
    rows.loc[3, QUOTED_NAMES] = 0.0
    training_table, cases = make_table(120, seed=0), {}
    for case, (columns, options) in (CASES | KERNEL_CASES).items():
        table = training_table[columns].head(30 if case == "wide" else None)
        document = client.fit(model := make_unique_name(), table, n_components=3, **options)
        cases[case] = SimpleNamespace(
            model=model,
            document=document,
            rows=rows[document["features"]],
            scores=client.transform(model, rows, missing="error").to_numpy(),
            reconstruction=client.reconstruct(model, rows, missing="error"),
            anomaly_score=client.anomaly_score(model, rows)["score"].to_numpy(),
        )
    return cases


@pytest.fixture(params=CASES)
def linear_case(request, fitted_cases):
    return fitted_cases[request.param]


@pytest.fixture(params=CASES | KERNEL_CASES)
def case(request, fitted_cases):
    return fitted_cases[request.param]
