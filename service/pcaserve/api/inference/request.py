"""Decode an inference request into a table, without creating a Python object per number."""

import json
import math
import re
from types import NoneType
from typing import Any

import numpy as np
import orjson
import simdjson
from pydantic import ValidationError
lazy import polars as pl

from pcaserve.api.inference.schemas import InferenceRequest, InputTensor
from pcaserve.errors import Invalid, TooLarge, Unreadable
from pcaserve.limits import MAX_COLUMNS, Limits
from pcaserve.memory_budget import reserve_memory
from pcaserve.model import Model
from pcaserve.pca.core.arrays import FloatArray
from pcaserve.schemas import build_option_error
from pcaserve.tables import JSON, ExpectedColumns, ReadOptions, Table, read_polars_frame, read_table
from pcaserve.tables.context import CHUNK_BYTES, OBJECT_BYTES, ReadContext
from pcaserve.tables.parsing.blocks import pack_numeric_rows

MAX_ENVELOPE_BYTES = 2**23

_DATA_ARRAY_START = re.compile(rb'"data"\s*:\s*(\[)\s*(\[)?')
_NESTED_ARRAY_END = re.compile(rb"\]\s*\]")
_DTYPES = frozendict(
    (f"{prefix}{bits}", np.dtype(f"<{type_code}{bits // 8}"))
    for prefix, type_code, bit_widths in (
        ("FP", "f", (16, 32, 64)),
        ("INT", "i", (8, 16, 32, 64)),
        ("UINT", "u", (8, 16, 32, 64)),
    )
    for bits in bit_widths
) | {"BOOL": np.dtype(np.uint8)}
_TEXT_DATATYPES = ("BYTES", "BOOL")
_DEFAULT_READ_ARGUMENTS = ReadOptions(), ExpectedColumns()


class InferenceBody:
    """A request body. The constructor parses its JSON envelope, and `read_table` decodes its tensors."""

    def __init__(self, body: bytes, json_length: str | None, start: int) -> None:
        """Parse the envelope, which begins at offset `start` of `body`."""
        self._body, size = body, len(body) - start
        self._binary_offset = len(body)  # of the next binary tensor
        if json_length is not None:
            if not re.fullmatch("[0-9]{1,12}", json_length) or int(json_length) > size:
                message = f"Inference-Header-Content-Length must be an integer from 0 to the body size, {size:,}."
                raise Unreadable("bad_tensor", message)
            self._binary_offset = start + int(json_length)
        self._data_ranges: list[tuple[int, int, bool]] = []  # start, stop, is_nested
        self.request = _parse_envelope(self._extract_envelope(start))

    def read_table(self, model: Model, limits: Limits) -> Table:
        """Decode the tensors. A single 1-D tensor is one row, unless `model` has only one feature."""
        inputs, read_context = self.request.inputs, ReadContext(*_DEFAULT_READ_ARGUMENTS, limits)
        has_text = any(tensor.datatype in _TEXT_DATATYPES for tensor in inputs)
        if has_text and not model.reader.text_features:
            raise Invalid("bad_tensor", "datatype must be numeric: the model has no categorical or boolean feature.")
        if len(inputs) == 1 and not has_text:
            shape = inputs[0].shape
            if len(shape) == 1:
                shape = [shape[0], 1] if len(model.features) == 1 else [1, shape[0]]
            read_context.check_shape(*shape)
            table = Table(self._decode_tensor(inputs[0], limits).reshape(shape), is_positional=True)
        else:
            names, row_count = tuple(tensor.name for tensor in inputs), inputs[0].shape[0]
            read_context.check_shape(row_count, len(inputs), OBJECT_BYTES if has_text else 16)
            column_shapes = [row_count], [row_count, 1]
            if len(set(names)) < len(names) or any(tensor.shape not in column_shapes for tensor in inputs):
                raise Invalid(
                    "bad_tensor",
                    "Multiple inputs are the columns of one table, so each must have a unique name and the shape "
                    f"[{row_count}] or [{row_count}, 1].",
                )
            if has_text:
                table = read_polars_frame(pl.DataFrame([self._decode_series(tensor, limits) for tensor in inputs]))
            else:
                table = Table(np.array([self._decode_tensor(tensor, limits) for tensor in inputs]).T, names)
        if trailing_bytes := len(self._body) - self._binary_offset:
            message = f"{trailing_bytes:,} bytes follow the last tensor."
            raise Invalid("bad_tensor", message, hint="Check each binary_data_size.")
        return table

    def _extract_envelope(self, offset: int) -> bytes:
        """Return the JSON from `offset`, with each `data` array that has no strings replaced by its range's index."""
        body, end, remaining_bytes = self._body, self._binary_offset, MAX_ENVELOPE_BYTES
        segments: list[bytes] = []
        while len(segments) <= MAX_COLUMNS and (
            match := _DATA_ARRAY_START.search(body, offset, min(end, offset + remaining_bytes))
        ):
            start, is_nested = match.start(1), bool(match[2])
            nested_end = _NESTED_ARRAY_END.search(body, start, end) if is_nested else None
            stop = nested_end.end() if nested_end else body.find(b"]", start, end) + 1
            if not stop:
                break
            if body.find(b'"', start, stop) >= 0:
                stop = start
                segments.append(body[offset:start])
            else:
                segments.append(b"%b[%d]" % (body[offset:start], len(self._data_ranges)))
                self._data_ranges.append((start, stop, is_nested))
            offset, remaining_bytes = stop, remaining_bytes - (start - offset)
        if end - offset > remaining_bytes:
            message = f"The JSON around the tensors exceeds the limit of {MAX_ENVELOPE_BYTES:,} bytes."
            raise TooLarge("envelope_too_large", message)
        return b"".join([*segments, body[offset:end]])

    def _decode_tensor(self, tensor: InputTensor, limits: Limits) -> FloatArray:
        """Return the tensor's elements as a 1-D array."""
        element_count = math.prod(tensor.shape)
        binary_size = tensor.parameters.binary_data_size if tensor.parameters else None
        if binary_size is not None and tensor.data is None:
            return self._decode_binary_data(tensor, element_count, binary_size)
        if binary_size is not None or not (data_range := self._find_data_range(tensor)):
            raise _build_tensor_error(tensor, "needs either numbers in data or binary_data_size")
        start, stop, is_nested = data_range
        if is_nested:
            table = read_table(self._body[start:stop], JSON, *_DEFAULT_READ_ARGUMENTS, limits)
            if table.column_errors:
                raise next(iter(table.column_errors.values()))
            if (data_shape := list(table.values.shape)) != tensor.shape:
                raise _build_tensor_error(tensor, f"has shape={tensor.shape}, but data has the shape {data_shape}")
            return table.values.ravel()
        values = self._decode_flat_data(tensor, start + 1, stop - 1, element_count)
        if len(values) != element_count:
            actual_count = "more" if len(values) > element_count else f"{len(values):,}"
            problem = f"has shape={tensor.shape}, which takes {element_count:,} numbers, but data has {actual_count}"
            raise _build_tensor_error(tensor, problem)
        return values

    def _find_data_range(self, tensor: InputTensor) -> tuple[int, int, bool] | None:
        match tensor.data:
            case [float(index)] if index in range(len(self._data_ranges)):
                return self._data_ranges[int(index)]
        return None

    def _decode_series(self, tensor: InputTensor, limits: Limits) -> pl.Series:
        """Decode a tensor that holds one column, of any datatype."""
        binary_size = tensor.parameters.binary_data_size if tensor.parameters and tensor.data is None else None
        if tensor.datatype not in _TEXT_DATATYPES:
            return pl.Series(tensor.name, self._decode_tensor(tensor, limits))
        if tensor.datatype == "BOOL" and binary_size is not None:
            return pl.Series(tensor.name, self._decode_tensor(tensor, limits) != 0)
        try:
            if binary_size is not None:
                elements: Any = self._decode_binary_strings(tensor.shape[0], binary_size)
            elif data_range := self._find_data_range(tensor):
                reserve_memory(OBJECT_BYTES // 2 * (data_range[1] - data_range[0]))
                elements = orjson.loads(self._body[data_range[0] : data_range[1]])
            else:
                elements = tensor.data
            column = np.array(elements, object).reshape(tensor.shape[0]).tolist()
            if not {str if tensor.datatype == "BYTES" else bool, NoneType}.issuperset(map(type, column)):
                raise ValueError
        except ValueError:
            problem = f"does not hold {tensor.shape[0]:,} elements of datatype={tensor.datatype}"
            raise _build_tensor_error(tensor, problem) from None
        return pl.Series(tensor.name, column, pl.String if tensor.datatype == "BYTES" else pl.Boolean)

    def _decode_binary_strings(self, element_count: int, size: int) -> list[str]:
        """Decode UTF-8 strings that are each preceded by a 4-byte length. Raise `ValueError` if malformed."""
        strings: list[str] = []
        offset, end = self._binary_offset, self._binary_offset + size
        while offset < min(end, len(self._body)) and len(strings) < element_count:
            start = offset + 4
            offset = start + int.from_bytes(self._body[offset:start], "little")
            strings.append(self._body[start:offset].decode())
        if not offset == end <= len(self._body):
            raise ValueError
        self._binary_offset = end
        return strings

    def _decode_binary_data(self, tensor: InputTensor, element_count: int, size: int) -> FloatArray:
        dtype, remaining_bytes = _DTYPES[tensor.datatype], len(self._body) - self._binary_offset
        if not element_count * dtype.itemsize == size <= remaining_bytes:
            raise _build_tensor_error(
                tensor,
                f"takes {element_count * dtype.itemsize:,} bytes, but binary_data_size={size} and {remaining_bytes:,} "
                "bytes follow the JSON, whose length is the header Inference-Header-Content-Length",
            )
        values = np.frombuffer(self._body, dtype, element_count, self._binary_offset)
        self._binary_offset += size
        return values if dtype.char in "fd" else values.astype(np.float64)

    def _decode_flat_data(self, tensor: InputTensor, start: int, stop: int, remaining_count: int) -> FloatArray:
        """Parse the comma-separated numbers in `body[start:stop]` in chunks, because the parser holds the GIL."""
        chunks, body = [], memoryview(self._body)
        while start <= stop and remaining_count >= 0:
            comma_offset = self._body.find(b",", start + CHUNK_BYTES, stop)
            end = stop if comma_offset < 0 else comma_offset
            chunks.append(_parse_numbers(tensor, b"".join((b"[", body[start:end], b"]"))))
            start, remaining_count = end + 1, remaining_count - len(chunks[-1])
        return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)


def _parse_envelope(envelope: bytes) -> InferenceRequest:
    try:
        return InferenceRequest.model_validate_json(envelope)
    except ValidationError as error:
        first_error = error.errors()[0]
        if first_error["type"] == "json_invalid":
            raise Unreadable(
                "bad_json",
                f"The body is not valid JSON: {first_error['ctx']['error']}.",
                hint="If binary tensors follow the JSON, send its length in Inference-Header-Content-Length.",
            ) from None
        raise build_option_error(first_error | {"loc": first_error["loc"] or ("The body",)}) from None


def _parse_numbers(tensor: InputTensor, text: bytes) -> FloatArray:
    try:
        return np.frombuffer(simdjson.Parser().parse(text).as_buffer(of_type="d"))  # type: ignore[union-attr]
    except TypeError, ValueError, RuntimeError:
        pass
    try:
        cells = json.loads(text)  # accepts the NaN that Triton's client writes for a missing value
    except ValueError, RecursionError:
        raise Unreadable("bad_json", f"The data of the input {tensor.name!r} is not a JSON array of numbers.") from None
    values = pack_numeric_rows([cells], len(cells))
    if values is None:
        raise _build_tensor_error(tensor, "has data that is neither a number nor null")
    return values.ravel()


def _build_tensor_error(tensor: InputTensor, problem: str) -> Invalid:
    return Invalid("bad_tensor", f"The input {tensor.name!r} {problem}.")
