"""Seeded tables with realistic correlations and numbers of digits."""

import io
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

Matrix = NDArray[np.floating[Any]]

JSON = "application/json"
NPY = "application/x-npy"
BLOCK_ROWS = 10_000


def generate_correlated_rows(row_count: int, column_count: int, seed: int) -> Matrix:
    """Generate factors of decreasing variance plus noise. The distribution depends only on `column_count`."""
    factor_count = min(max(column_count // 3, 1), 256)
    loadings = np.random.default_rng(column_count).standard_normal((factor_count, column_count))
    loadings /= np.arange(1, factor_count + 1)[:, None] ** 0.6
    generator = np.random.default_rng([seed, column_count, 1])
    values = generator.normal(scale=0.4, size=(row_count, column_count))
    for start in range(0, row_count, BLOCK_ROWS):
        block = values[start : start + BLOCK_ROWS]
        block += generator.standard_normal((len(block), factor_count)) @ loadings
    return values


def generate_sensor_rows(row_count: int, column_count: int, seed: int = 0) -> Matrix:
    """Generate measurements of five or six digits, with column means from 0.1 to 10,000."""
    generator = np.random.default_rng([column_count, 2])
    values = generate_correlated_rows(row_count, column_count, seed)
    values *= generator.uniform(200, 2_000, column_count)
    values += generator.uniform(20_000, 99_000, column_count)
    np.rint(values, out=values)
    values /= 10.0 ** generator.integers(1, 6, column_count)
    return values


def generate_embeddings(row_count: int, column_count: int, seed: int = 0) -> Matrix:
    """Generate unit-length rows with nine decimals, as embedding services return them."""
    values = generate_correlated_rows(row_count, column_count, seed)
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    return values.round(9, out=values)


def dump_json(document: object) -> bytes:
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)


def encode_table(values: Matrix, media_type: str) -> bytes:
    if media_type == JSON:
        return dump_json({"rows": values})
    buffer = io.BytesIO()
    np.save(buffer, values)
    return buffer.getvalue()


def decode_table(body: bytes, media_type: str) -> Matrix:
    return np.asarray(orjson.loads(body)["rows"] if media_type == JSON else np.load(io.BytesIO(body)))


def format_shape(row_count: int, column_count: int) -> str:
    """Format a shape for a case name, with an ASCII x that can be typed after `--case`."""
    return f"{row_count:,}x{column_count:,}"
