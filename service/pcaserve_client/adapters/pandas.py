"""The adapter for pandas frames. Scoring does not send the index, and attaches it to the result."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pcaserve_client.adapters.base import NamedMatrix, ResultLayout, TableAdapter
from pcaserve_client.adapters.numpy import build_npy_upload, to_numeric_matrix
from pcaserve_client.adapters.pyarrow import build_arrow_upload, read_arrow_responses, stack_columns
from pcaserve_client.upload import Upload
from pcaserve_client.versions import VersionIdentity

# isort: split
import pyarrow as pa  # after `adapters.pyarrow`, whose error names the extra to install

_FLOAT_DTYPES = {np.dtype(np.float64), np.dtype(np.float32)}
_MAX_PROBED_ROWS = 8
_MAX_COPIED_ROWS = 2_000  # above this, copying a column takes longer than creating a Series for it


class PandasAdapter(TableAdapter):
    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame
        self._labels = frame.columns.tolist()
        # pandas numbers the columns of a frame that was created without names.
        self._is_unnamed = self._labels == list(range(len(self._labels)))
        if self._is_unnamed and not self._is_numeric:
            self._frame = frame.infer_objects()
        self._names = tuple(map("x{}".format if self._is_unnamed else str, self._labels))

    def __len__(self) -> int:
        return len(self._frame)

    @property
    def nbytes(self) -> int:
        return 8 * int(self._frame.size) if self._has_single_float_dtype else int(self._arrow_table.nbytes)

    def serialize_rows(self, rows: slice) -> Upload:
        if self._is_unnamed and self._is_numeric:
            return build_npy_upload(self._to_array(self._frame.iloc[rows]))
        return build_arrow_upload(self._arrow_table[rows])

    def serialize_rows_with_index(self) -> Upload:
        index, index_names = self._frame.index, []
        if self._is_unnamed or (isinstance(index, pd.RangeIndex) and index.name is None):
            return self.serialize_rows(slice(None))
        table = self._arrow_table
        for level, name in enumerate(index.names):
            is_unique_name = name is not None and str(name) not in table.column_names
            index_names.append(str(name) if is_unique_name else f"__index_level_{level}__")
            table = table.append_column(index_names[-1], _to_arrow_array(index.get_level_values(level)))
        return build_arrow_upload(table.replace_schema_metadata({"pandas": json.dumps({"index_columns": index_names})}))

    def drop_index_options(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        name = options.get("id_column")
        is_index_level = name and name not in self._names and name in self._frame.index.names
        return {**options, "id_column": None} if is_index_level else options

    def deserialize_table(self, contents: Sequence[bytes], layout: ResultLayout) -> pd.DataFrame:
        table = read_arrow_responses(contents, layout)
        names = table.column_names
        input_names = layout.select_input_columns(names, self._names)
        if not input_names and set(table.schema.types) == {pa.float64()}:
            return self.from_matrix(stack_columns(table), tuple(names), layout.version)
        columns = {
            name: self._frame.iloc[:, self._names.index(name)].array if name in input_names else _to_numpy(column)
            for name, column in zip(names, table.columns, strict=True)
        }
        return self.from_columns(columns, layout.version)

    def to_matrix(self) -> NamedMatrix | None:
        if self._is_unnamed and self._is_numeric:
            return self._to_array(self._frame), None
        if self._has_single_float_dtype and len(set(self._names)) == len(self._names):
            return self._frame.to_numpy(), self._names
        return None

    def from_matrix(self, values: NDArray[Any], names: tuple[str, ...], version: VersionIdentity) -> pd.DataFrame:
        return version.annotate_frame(pd.DataFrame(values, self._frame.index, self._get_labels(names), copy=False))

    def from_columns(self, columns: dict[str, NDArray[Any]], version: VersionIdentity) -> pd.DataFrame:
        if all(cells.dtype == np.float64 and cells.ndim == 1 for cells in columns.values()):
            return self.from_matrix(np.array(list(columns.values())).T, tuple(columns), version)
        # A matrix is a list column, such as `embedding`.
        result = pd.DataFrame(
            {name: list(cells.copy()) if cells.ndim > 1 else cells for name, cells in columns.items()}
        )
        result.index, result.columns = self._frame.index, self._get_labels(tuple(columns))
        return version.annotate_frame(result)

    def _get_labels(self, names: tuple[str, ...]) -> pd.Index:
        """Return the frame's labels for column names, so that a reconstruction aligns with non-string labels."""
        if names == self._names:
            return self._frame.columns
        if self._labels == list(self._names):
            return _build_index(names).view()
        labels = dict(zip(self._names, self._labels, strict=True))
        return pd.Index([labels.get(name, name) for name in names], tupleize_cols=False)

    @cached_property
    def _arrow_table(self) -> Any:
        if self._has_single_float_dtype:  # `DataFrame.items` creates a Series per column, at 20 µs each
            return pa.table(list(map(pa.array, self._frame.to_numpy().T)), list(self._names))
        if len(self._frame) > _MAX_COPIED_ROWS:
            return pa.table([_to_arrow_array(column) for _, column in self._frame.items()], list(self._names))
        float_mask = np.array([dtype == np.float64 for dtype in self._frame.dtypes.tolist()], bool)
        float_arrays = map(pa.array, self._frame.take(np.flatnonzero(float_mask), axis=1).to_numpy().T)
        other_arrays = (_to_arrow_array(self._frame.iloc[:, index]) for index in np.flatnonzero(~float_mask))
        arrays = [next(float_arrays if is_float else other_arrays) for is_float in float_mask]
        return pa.table(arrays, list(self._names))

    @property
    def _is_numeric(self) -> bool:
        return all(dtype.kind in "fiu" for dtype in set(self._frame.dtypes))

    @cached_property
    def _has_single_float_dtype(self) -> bool:
        # `DataFrame.dtypes` creates a Series, which takes longer than scoring a row. With copy-on-write, `to_numpy`
        # is read-only if it is a view, and only columns of one dtype have a common view.
        if len(self._frame) <= _MAX_PROBED_ROWS and not (values := self._frame.to_numpy()).flags.writeable:
            return values.dtype in _FLOAT_DTYPES
        dtypes = set(self._frame.dtypes.tolist())
        return len(dtypes) == 1 and dtypes <= _FLOAT_DTYPES

    def _to_array(self, frame: pd.DataFrame) -> Any:
        if self._has_single_float_dtype:
            return frame.to_numpy()
        return to_numeric_matrix(frame.to_numpy(float, na_value=np.nan))


@lru_cache(maxsize=64)
def _build_index(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)


def _to_numpy(column: pa.ChunkedArray) -> NDArray[Any]:
    """Return a response's column as an array. A fixed-size list column becomes a matrix."""
    if pa.types.is_fixed_size_list(column.type):
        return np.asarray(column.combine_chunks().flatten()).reshape(len(column), column.type.list_size)
    return np.asarray(column.to_numpy())


def _to_arrow_array(column: pd.Series | pd.Index) -> Any:
    if isinstance(column.dtype, pd.SparseDtype):
        column = pd.Series(column.to_numpy())
    try:
        # The server reads NaN as a missing value, so NumPy floats need no scan for nulls.
        is_numpy_float = isinstance(column.dtype, np.dtype) and column.dtype.kind == "f"
        array = pa.array(column.to_numpy() if is_numpy_float else column)
        return array.cast(pa.string()) if pa.types.is_decimal256(array.type) else array
    except (pa.ArrowException, OverflowError):
        return pa.array(column.astype("string"))  # mixed cells are parsed like CSV cells
