"""Conversion of callers' tables to request bodies, and of responses to tables of the same type."""

import sys
from typing import Any

import numpy as np

from pcaserve_client.adapters.base import ResultLayout, TableAdapter, build_table_type_error
from pcaserve_client.adapters.numpy import NumpyAdapter

__all__ = ["ResultLayout", "TableAdapter", "get_adapter"]


def get_adapter(table: Any) -> TableAdapter:
    """Return the adapter for a table, without importing a frame library that the caller has not imported."""
    if type(table) is np.ndarray:
        return NumpyAdapter(table)
    if (pandas := sys.modules.get("pandas")) and isinstance(table, pandas.DataFrame):
        from pcaserve_client.adapters.pandas import PandasAdapter

        return PandasAdapter(table)
    if (polars := sys.modules.get("polars")) and isinstance(table, polars.DataFrame):
        from pcaserve_client.adapters.polars import PolarsAdapter

        return PolarsAdapter(table)
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(table):
        from pcaserve_client.adapters.scipy import SparseAdapter

        return SparseAdapter(table)
    return NumpyAdapter(table) if isinstance(table, list | tuple | np.ndarray) else _get_narwhals_adapter(table)


def _get_narwhals_adapter(table: Any) -> TableAdapter:
    import narwhals as nw

    frame = nw.from_native(table, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        return get_adapter(frame.collect().to_native())
    if isinstance(frame, nw.DataFrame):
        from pcaserve_client.adapters.pyarrow import ArrowAdapter

        backend: Any = frame.implementation
        return ArrowAdapter(frame.to_arrow(), lambda result: nw.from_arrow(result, backend=backend).to_native())
    # Converted to an array, an unsupported frame would lose its column names and be matched by position.
    if hasattr(type(table), "columns"):
        raise build_table_type_error(type(table).__name__)
    return NumpyAdapter(table)
