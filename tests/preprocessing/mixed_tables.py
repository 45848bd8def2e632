"""A seeded table with numeric, categorical and boolean columns, and in-process fits of data frames."""

import numpy as np
import pandas as pd

from pcaserve.limits import Limits
from pcaserve.model import FitOptions, fit_new_model
from pcaserve.tables import CSV, ExpectedColumns, ReadOptions, read_table

PLANS = np.array(["basic", "plus", "pro's"])
OPTIONS = {"categorical": ["plan", "region"], "include": ["is_active"], "log": ["spend"]}


def make_customers(row_count=300, seed=0):
    """Return customers whose plan determines their seats, storage and spend."""
    rng = np.random.default_rng(seed)
    plan_indices = rng.choice(3, row_count, p=[0.5, 0.3, 0.2])
    return pd.DataFrame(
        {
            "seats": 10 * plan_indices + rng.normal(size=row_count),
            "plan": PLANS[plan_indices],
            "storage": 5 * plan_indices + rng.normal(size=row_count),
            "spend": np.exp(3 + plan_indices + 0.1 * rng.normal(size=row_count)),
            "region": rng.choice(["east", "north", "south", "west"], row_count),
            "is_active": rng.random(row_count) < 0.6,
            "age": rng.normal(40, 5, row_count),
        }
    )


def read_frame(frame):
    return read_table(frame.to_csv(index=False).encode(), CSV, ReadOptions(), ExpectedColumns(), Limits())


def fit_frame(frame, **options):
    return fit_new_model(read_frame(frame), FitOptions(**options))
