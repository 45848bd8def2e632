"""Operations on Arrow tables that the Parquet and Arrow formats share."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import orjson
import pyarrow as pa

from pcaserve.errors import Invalid
from pcaserve.tables import Dtype, OutputTable
from pcaserve.tables.formats.arrow_writer import build_arrow_table


def encode_block(output: OutputTable, dtype: Dtype) -> Any:
    return build_arrow_table(output, dtype, preserve_id_type=True)


def slice_range_index(table: Any, first_row: int, file_row_count: int) -> Any:
    """Restrict a pandas RangeIndex, which the metadata describes for the whole file, to the rows of `table`."""
    pandas_metadata = (table.schema.metadata or {}).get(b"pandas")
    if not pandas_metadata:
        return table
    levels = []
    for level in orjson.loads(pandas_metadata)["index_columns"]:
        if isinstance(level, dict):
            ids = range(level["start"], level["stop"], level["step"])
            if len(ids) != file_row_count or (ids == range(file_row_count) and not level.get("name")):
                continue
            ids = ids[first_row : first_row + table.num_rows]
            level = level | {"start": ids.start, "stop": ids.stop}
        levels.append(level)
    return table.replace_schema_metadata({b"pandas": orjson.dumps({"index_columns": levels})})


def cast_to_first_schema(tables: Iterable[Any]) -> Iterator[Any]:
    """Cast each table to the column types of the first, since the files of a source may differ in their id types."""
    schema = None
    for table in tables:
        schema = schema or pa.schema([field.with_type(_get_output_type(field.type)) for field in table.schema])
        yield pa.Table.from_arrays(list(map(_cast_column, table.columns, schema, strict=True)), schema=schema)


def _get_output_type(arrow_type: Any) -> Any:
    """Return `arrow_type`, widening null and dictionary types, which can differ between blocks."""
    if pa.types.is_dictionary(arrow_type):
        return arrow_type.value_type
    return pa.large_string() if pa.types.is_null(arrow_type) else arrow_type


def _cast_column(column: Any, field: Any) -> Any:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if column.type == field.type:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), field.type)
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        if (converted_column := column.cast(field.type)).cast(column.type).equals(column):
            return converted_column
    raise Invalid(
        "mixed_columns",
        f"Column {field.name!r} has type {field.type} in the first file, and {column.type} values in a later file "
        "that do not convert to it exactly.",
        hint="Use one type in all files.",
        column=field.name,
    )
