"""Scored observations as a NumPy record array, which is also their stored form."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

type Records = NDArray[np.void]

MAX_TOP_FEATURES = 5
_NO_FEATURE = -1


@cache
def get_record_dtype(feature_count: int) -> np.dtype[np.void]:
    """Return the layout of one observation. It is stored in the database, so it must not change."""
    return np.dtype(
        [
            ("timestamp", "<i8"),
            ("score", "<f8"),  # NaN for a row without values
            ("values", "<f8", (feature_count,)),
            ("expected", "<f8", (feature_count,)),
            # For an anomalous row: the features with the largest contributions, or -1, and their fractions.
            ("shares", "<f4", (MAX_TOP_FEATURES,)),
            ("top_features", "<i2", (MAX_TOP_FEATURES,)),
            # Whether `series_anomaly` is open after this row, and whether `baseline_shift` or `stuck_feature` is.
            ("alerting", "?"),
            ("warning", "?"),
        ]
    )


def create_records(row_count: int, feature_count: int) -> Records:
    """Return records with no score, values or top features."""
    record = np.zeros(1, get_record_dtype(feature_count))
    record["score"] = record["values"] = record["expected"] = np.nan
    record["top_features"] = _NO_FEATURE
    return np.tile(record.view(np.uint8), row_count).view(record.dtype)  # one pass, instead of one per field


def convert_records(records: Records, stored_features: Sequence[str], features: Sequence[str]) -> Records:
    """Return `records` with the columns of `features`. A feature that was not stored is missing."""
    if tuple(stored_features) == tuple(features):
        return records
    indices = {name: index for index, name in enumerate(features)}
    targets = np.array([*(indices.get(name, _NO_FEATURE) for name in stored_features), _NO_FEATURE])
    sources = np.flatnonzero(targets != _NO_FEATURE)
    converted_records = create_records(len(records), len(features))
    for name in ("timestamp", "score", "shares", "alerting", "warning"):
        converted_records[name] = records[name]
    for name in ("values", "expected"):
        converted_records[name][:, targets[sources]] = records[name][:, sources]
    converted_records["top_features"] = targets[records["top_features"]]
    return converted_records


def list_contributions(records: Records, features: Sequence[str], top_count: int) -> list[list[dict[str, str | float]]]:
    """Return, for each record, its `top_count` top features with `name`, `share`, `observed` and `expected`."""
    indices = records["top_features"][:, :top_count].astype(np.intp)
    observed, expected = (np.take_along_axis(records[name], indices, axis=1) for name in ("values", "expected"))
    is_listed = (indices != _NO_FEATURE) & (~np.isnan(observed) | (records["shares"][:, :top_count] > 0))
    shares = records["shares"][:, :top_count].astype(float).round(6)
    columns = (matrix[is_listed].tolist() for matrix in (indices, shares, observed, expected))
    entries = [
        {"name": features[index], "share": share, "observed": observed_value, "expected": expected_value}
        for index, share, observed_value, expected_value in zip(*columns, strict=True)
    ]
    ends = is_listed.sum(axis=1).cumsum().tolist()
    return [entries[start:end] for start, end in zip([0, *ends], ends, strict=False)]
