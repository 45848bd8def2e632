"""The interface of a table adapter."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from pcaserve_client.errors import Invalid
from pcaserve_client.media_types import ARROW
from pcaserve_client.upload import Upload
from pcaserve_client.versions import VersionIdentity

NamedMatrix = tuple[NDArray[Any], tuple[str, ...] | None]


class ResultLayout(NamedTuple):
    """The mapping from a scoring response to the caller's result."""

    version: VersionIdentity
    drops_error: bool = False  # whether to omit `reconstruction_error`
    input_column_count: int = 0  # the number of leading columns that repeat the input: the ids and `passthrough`

    def select_input_columns(self, names: Sequence[str], input_names: Sequence[str]) -> list[str]:
        """Return the response's columns to take from the input table, where they have their original types."""
        return [name for name in names[: self.input_column_count] if name in input_names]

    def select_columns(self, names: Sequence[str]) -> list[str]:
        """Return the names of the response's columns that belong in the result."""
        if not self.drops_error:
            return list(names)
        # The server appends underscores to the name if a feature has it.
        error_names = [name for name in names if name.rstrip("_") == "reconstruction_error"]
        return [name for name in names if name not in error_names[-1:]]


class TableAdapter(ABC):
    """Serializes one type of table, and builds results of that type."""

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """The approximate size of the serialized table in bytes."""

    @abstractmethod
    def serialize_rows(self, rows: slice) -> Upload:
        """Return a range of rows as a request body."""

    def serialize_rows_with_index(self) -> Upload:
        """Return all rows as a request body, including the index if the table has one."""
        return self.serialize_rows(slice(None))

    def drop_index_options(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return `options` without references to index levels, which are not sent and stay on the result."""
        return options

    def get_response_type(self, operation: str) -> str:
        """Return the media type to request for a scoring operation."""
        return ARROW

    @abstractmethod
    def deserialize_table(self, contents: Sequence[bytes], layout: ResultLayout) -> Any:
        """Return the bodies of consecutive responses as one table."""

    def to_matrix(self) -> NamedMatrix | None:
        """Return the values and column names for in-process scoring, or None if they are not one numeric matrix."""
        return None

    def from_matrix(self, values: NDArray[Any], names: tuple[str, ...], version: VersionIdentity) -> Any:
        """Return an in-process result that consists of one numeric matrix."""
        return self.from_columns(dict(zip(names, values.T, strict=True)), version)

    @abstractmethod
    def from_columns(self, columns: dict[str, NDArray[Any]], version: VersionIdentity) -> Any:
        """Return an in-process result from columns of floats, booleans or strings. NaN and None are null."""


def build_table_type_error(description: str) -> Invalid:
    return Invalid(
        "not_a_table",
        f"table must be a data frame, a 2-D array, a sparse matrix or a list of rows, not {description}.",
        hint="For one row, pass frame.iloc[[0]] or array[[0]]; for dicts, a DataFrame; for a file, call score_file.",
    )
