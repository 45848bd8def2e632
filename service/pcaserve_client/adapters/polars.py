"""The adapter for Polars frames, which are sent as Arrow streams."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pcaserve_client.adapters.base import NamedMatrix, ResultLayout, TableAdapter
from pcaserve_client.errors import Invalid
from pcaserve_client.media_types import ARROW
from pcaserve_client.upload import Upload
from pcaserve_client.versions import VersionIdentity


class PolarsAdapter(TableAdapter):
    def __init__(self, frame: pl.DataFrame) -> None:
        self._frame, self._dtypes = frame, frame.dtypes
        if pl.Object in map(type, self._dtypes):
            name = frame.columns[self._dtypes.index(pl.Object())]
            raise Invalid("not_numeric", f"Column {name!r} has dtype Object.", hint="Drop or cast it.", column=name)

    def __len__(self) -> int:
        return self._frame.height

    @property
    def nbytes(self) -> int:
        return int(self._frame.estimated_size())

    def serialize_rows(self, rows: slice) -> Upload:
        stream = io.BytesIO()
        self._frame[rows].write_ipc_stream(stream, compat_level=pl.CompatLevel.oldest())
        return Upload(stream.getvalue(), ARROW)

    def deserialize_table(self, contents: Sequence[bytes], layout: ResultLayout) -> pl.DataFrame:
        result = pl.concat(map(pl.read_ipc_stream, contents))
        for name in layout.select_input_columns(result.columns, self._frame.columns):
            result.replace_column(result.get_column_index(name), self._frame[name])
        return result[layout.select_columns(result.columns)] if layout.drops_error else result

    def to_matrix(self) -> NamedMatrix | None:
        if set(map(type, self._dtypes)) in ({pl.Float64}, {pl.Float32}):
            return self._frame.to_numpy(), tuple(self._frame.columns)
        return None

    def from_matrix(self, values: NDArray[Any], names: tuple[str, ...], version: VersionIdentity) -> pl.DataFrame:
        if np.isnan(values).any():
            return self.from_columns(dict(zip(names, values.T, strict=True)), version)
        return pl.DataFrame(values, list(names), orient="row")

    def from_columns(self, columns: dict[str, NDArray[Any]], version: VersionIdentity) -> pl.DataFrame:
        return pl.DataFrame([_to_series(name, cells) for name, cells in columns.items()])


def _to_series(name: str, cells: NDArray[Any]) -> pl.Series:
    if cells.dtype == object:
        return pl.Series(name, cells.tolist(), pl.String)
    return pl.Series(name, cells, nan_to_null=True)
