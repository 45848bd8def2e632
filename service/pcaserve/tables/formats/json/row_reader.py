"""Converts chunks of JSON rows to blocks, with the fastest parser that each chunk allows."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import batched, chain, islice
from typing import Any

import numpy as np

from pcaserve.errors import Invalid, TooLarge
from pcaserve.memory_budget import reserve_memory
from pcaserve.tables.array_utils import format_cell
from pcaserve.tables.context import OBJECT_BYTES, ReadContext, count_byte
from pcaserve.tables.formats.json.object_rows import decode_objects, find_keys
from pcaserve.tables.formats.json.parser import JsonChunk, parse_json, parse_matrix
from pcaserve.tables.parsing.blocks import BATCH_CELLS, Block, NonNumericCells, build_block, gather_column
from pcaserve.tables.parsing.number_format import NumberFormat
from pcaserve.tables.parsing.table_builder import TableSource, build_table
from pcaserve.tables.table import Cells, Table

# An absent key is a cell that takes no bytes, so a small body could describe a very large table.
_BASE_CELL_LIMIT, _CELLS_PER_BYTE = 2**20, 4


class RowReader:
    """Collects rows, which are all arrays or all objects, into a `Table`."""

    def __init__(
        self, names: Sequence[str] | None, context: ReadContext, get_line: Callable[[int], int] | None = None
    ) -> None:
        self.row_count = 0
        self._names, self._context, self._get_line = names, context, get_line
        self._row_type: type | None = None
        self._array_length = None if names is None else len(names)
        self._key_indices: dict[str, int] = {}
        self._blocks: list[Block] = []
        self._max_cells = _BASE_CELL_LIMIT

    @property
    def column_count(self) -> int:
        return len(self._key_indices) or self._array_length or 0

    def add_chunk(self, chunk: JsonChunk, max_object_count: int) -> None:
        """Parse and add the rows in `chunk`."""
        self._max_cells += _CELLS_PER_BYTE * len(chunk.text)
        text, first_block_index, first_row_index = chunk.text, len(self._blocks), self.row_count
        if block := self._parse_arrays(text) or self._parse_objects(text, max_object_count):
            self._add_block(block)
        else:
            self.add_rows(parse_json(chunk))
        if any(block.non_numeric_cells for block in self._blocks[first_block_index:]):
            # Lists and objects inside cells are kept until the type of their column is inferred.
            row_count = self.row_count - first_row_index
            item_count = count_byte(text, b",") - row_count * self.column_count
            container_count = count_byte(text, b"[") + count_byte(text, b"{") - row_count
            reserve_memory(OBJECT_BYTES * (container_count + max(item_count, 0) // 2))

    def add_rows(self, rows: list[Any]) -> None:
        """Validate and add rows that are already parsed."""
        if not rows:
            return
        self._row_type = self._row_type or type(rows[0])
        if self._row_type is list and self._array_length is None:
            self._array_length = len(rows[0])
        for index, row in enumerate(rows, self.row_count):
            if not isinstance(row, list | dict) or type(row) is not self._row_type:
                message = "The rows must be all arrays or all objects. A single row is written [[1, 2]]."
                raise self._build_row_error("not_a_table", message, index)
            if self._row_type is list and len(row) != self._array_length:
                length_source = "`columns`" if self._names is not None else "the first row"
                message = f"The row has {len(row)} cells, and {length_source} has {self._array_length}."
                raise self._build_row_error("ragged_rows", message, index)
        if self._row_type is dict:
            self._add_keys(chain.from_iterable(rows), len(rows))
        for batch in batched(rows, BATCH_CELLS // (self.column_count + 1) + 1, strict=False):
            cells = [list(map(row.get, self._key_indices)) for row in batch] if self._row_type is dict else batch
            self._add_block(build_block(cells, self.column_count))

    def build_table(self, parse_rows: Callable[[bool], Iterable[Any]]) -> Table:
        """Build the table. `parse_rows` parses the rows again, with their numbers as text if its argument is true."""
        names = list(self._key_indices) if self._row_type is dict else self._names
        if self._row_type is dict and self._names is not None and set(self._names) != set(self._key_indices):
            raise Invalid("not_a_table", "`columns` differs from the keys of the rows.", hint="Omit `columns`.")
        non_numeric_by_block = [block.non_numeric_cells for block in self._blocks]
        integer_columns = self._gather_integer_columns(names)

        @cache
        def read_first_rows(row_limit: int) -> list[Any]:
            return list(islice(parse_rows(True), row_limit))

        def read_text(index: int, row_limit: int | None) -> Cells:
            if row_limit:
                return list(map(format_cell, get_cells(read_first_rows(row_limit), index)))
            if all(index in columns for columns in non_numeric_by_block):
                cells = [*columns[index].cells for columns in non_numeric_by_block]
                if {str, type(None)}.issuperset(map(type, cells)):
                    return cells
            if index in integer_columns:
                return list(map(str, integer_columns[index].tolist()))
            return list(map(format_cell, get_cells(parse_rows(True), index)))

        def read_native_column(index: int) -> list[Any]:
            return get_cells(parse_rows(False), index)

        def get_cells(rows: Iterable[Any], index: int) -> list[Any]:
            key = list(self._key_indices)[index] if self._row_type is dict else None
            return [row[index] if key is None else row.get(key) for row in rows]

        number_format = NumberFormat.from_options(self._context.options)
        column_count = self.column_count if names is None else len(names)
        source = TableSource(column_count, names, number_format, read_text, self._get_line, read_native_column)
        return build_table(self._blocks, source, self._context)

    def _gather_integer_columns(self, names: Sequence[str] | None) -> dict[int, Any]:
        """Return the expected text columns that hold integers exact in float64, which need no second parse."""
        integer_columns = {}
        for name in self._context.expected.text_columns:
            if self._blocks and names and name in names:
                column = gather_column(self._blocks, names.index(name))
                if np.all((np.abs(column) < 2**53) & (np.floor(column) == column)):
                    integer_columns[names.index(name)] = column.astype(np.int64)
        return integer_columns

    def _add_block(self, block: Block) -> None:
        self._blocks.append(block)
        self.row_count += len(block.values)
        self._context.check_shape(self.row_count, self.column_count)

    def _add_keys(self, keys: Iterable[str], new_row_count: int) -> None:
        for key in dict.fromkeys(keys):
            self._key_indices.setdefault(key, len(self._key_indices))
        row_count = self.row_count + new_row_count
        self._context.check_shape(row_count, len(self._key_indices))
        if row_count * len(self._key_indices) > self._max_cells:
            message = f"The rows share so few keys that the table exceeds the limit of {self._max_cells:,} cells."
            raise TooLarge("too_many_cells", message, hint="Give every row the same keys.")

    def _parse_arrays(self, text: bytes) -> Block | None:
        if self._row_type is dict or b"{" in text:
            return None
        values = parse_matrix(text)
        if values is None or self._array_length not in (None, values.shape[1]):
            return None
        self._row_type, self._array_length = list, values.shape[1]
        return Block(values, range(values.shape[1]))

    def _parse_objects(self, text: bytes, max_row_count: int) -> Block | None:
        keys = None if self._row_type is list else find_keys(text, max_row_count)
        if not keys or not (values_and_columns := decode_objects(text, keys)):
            return None
        values, columns = values_and_columns
        self._row_type = dict
        self._add_keys(keys.names, len(values))
        cells_by_column = {
            self._key_indices[key]: NonNumericCells(range(len(values)), cells)
            for key, cells in zip(keys.non_numeric_names, columns, strict=True)
        }
        return Block(values, [self._key_indices[key] for key in keys.numeric_names], cells_by_column)

    def _build_row_error(self, code: str, message: str, row_index: int) -> Invalid:
        return Invalid(code, message, row=row_index, line=self._get_line(row_index) if self._get_line else None)
