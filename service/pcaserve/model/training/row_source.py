"""The adapter from the blocks of a training table to the encoded matrices that `pca` fits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import or_

import numpy as np
from xxhash import xxh3_64_intdigest

from pcaserve.errors import Invalid, Remedy
from pcaserve.memory_budget import reserve_memory
from pcaserve.model.features.blocks import BlockSource
from pcaserve.model.features.cell_errors import build_cell_error
from pcaserve.model.features.matching import get_column_names, select_columns
from pcaserve.model.features.reader import FeatureReader
from pcaserve.model.features.statistics import BlockStatistics, StatisticsSampler
from pcaserve.pca.core.arrays import FloatArray, Vector
from pcaserve.pca.core.config import FitConfig
from pcaserve.pca.training.row_source import InvalidCellError
from pcaserve.tables import Table

# One-hot encoding can make a block many times larger, so it is encoded in chunks.
_MAX_ENCODED_CELLS = 2**23
_MAX_WEIGHT = 1e100


@dataclass(frozen=True)
class BlockEncoder:
    """The encoder of one block of a table for `pca`. It is pickled to the workers of a job."""

    reader: FeatureReader
    weight_column: str | None
    missing_value_remedies: tuple[Remedy, ...]

    def configure_fit(self, config: FitConfig) -> FitConfig:
        """Return `config` with the weight column and the indicator columns of the encoded rows."""
        indicator_columns = self.reader.preprocessor.indicator_indices if self.reader.preprocessor else ()
        return replace(config, weighted=self.weight_column is not None, indicator_columns=indicator_columns)

    def summarize_block[T](
        self,
        summarize: Callable[[FloatArray, int], T],
        merge: Callable[[T, T], T],
        sampler: StatisticsSampler | None,
        table: Table,
        start: int,
    ) -> tuple[T, BlockStatistics | None]:
        rows = self.reader.read_rows(table)
        weights = None if self.weight_column is None else _read_weights(table, self.weight_column)
        row_count = rows.shape[0]
        is_chunked = self.reader.preprocessor and table.sparse is None
        chunk_size = max(_MAX_ENCODED_CELLS // len(self.reader.encoded_features), 1) if is_chunked else row_count
        if is_chunked:
            reserve_memory(rows.nbytes + 16 * min(chunk_size, row_count) * len(self.reader.encoded_features))

        def summarize_chunk(offset: int) -> T:
            chunk = rows if chunk_size >= row_count else rows[offset : offset + chunk_size]
            encoded_rows = self.reader.encode_rows(chunk)
            if weights is not None:
                encoded_rows = np.column_stack([encoded_rows, weights[offset : offset + chunk_size]])
            try:
                return summarize(encoded_rows, start + offset)
            except InvalidCellError as error:
                index = self.reader.get_feature_index(error.column)
                name, value = self.reader.features[index], float(chunk[error.row, index])
                raise build_cell_error(table, offset + error.row, name, value, self.missing_value_remedies) from None

        summary = reduce(merge, map(summarize_chunk, range(0, row_count, chunk_size)))
        return summary, sampler.summarize_block(rows, start) if sampler else None


@dataclass
class TrainingRows:
    """A `RowSource` of encoded rows, followed by their weights if they have any.

    The first pass also computes `statistics`, so that a job does not read its files again.
    """

    blocks: BlockSource
    encoder: BlockEncoder
    sampler: StatisticsSampler | None
    statistics: BlockStatistics | None = None

    @property
    def row_count(self) -> int:
        return self.blocks.row_count

    def reduce_blocks[T](self, summarize: Callable[[FloatArray, int], T], merge: Callable[[T, T], T]) -> T:
        sampler = None if self.statistics else self.sampler
        summarize_block = partial(self.encoder.summarize_block, summarize, merge, sampler)
        summary, statistics = self.blocks.reduce_blocks(summarize_block, partial(_merge_summaries, merge))
        self.statistics = self.statistics or statistics
        return summary  # type: ignore[no-any-return]

    def count_distinct_rows(self, max_count: int) -> int:
        """Return the number of distinct feature rows, up to `max_count` per block."""
        hashes: set[int] = self.blocks.reduce_blocks(partial(_hash_distinct_rows, self.encoder.reader, max_count), or_)
        return len(hashes)


def _merge_summaries[T](
    merge: Callable[[T, T], T], first: tuple[T, BlockStatistics | None], second: tuple[T, BlockStatistics | None]
) -> tuple[T, BlockStatistics | None]:
    return merge(first[0], second[0]), first[1] and second[1] and first[1].merge_statistics(second[1])


def _read_weights(table: Table, column: str) -> Vector:
    weights = select_columns(table, (column,), len(get_column_names(table)), "weight column")[:, 0].astype(np.float64)
    if not (is_valid := (weights >= 0) & (weights <= _MAX_WEIGHT)).all():
        row_index = int(is_valid.argmin())
        weight_text = "missing" if np.isnan(weights[row_index]) else f"{weights[row_index]:g}"
        message = f"The weight is {weight_text}, but must be a number from 0 to {_MAX_WEIGHT:g}."
        raise Invalid("invalid_weight", message, **table.get_location(row_index, column))
    return weights


def _hash_distinct_rows(reader: FeatureReader, max_count: int, table: Table, start: int) -> set[int]:
    hashes: set[int] = set()
    for row in reader.read_rows(table):
        hashes.add(xxh3_64_intdigest(row.tobytes()))
        if len(hashes) == max_count:
            break
    return hashes
