"""A bounded random sample of the rows sent to a version. This is the only monitoring work done during a request."""

import math
import random
import time
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from pcaserve.model.scoring.results import AnomalyResult, ScoringResult
from pcaserve.monitoring.statistics import HitCount
from pcaserve.pca.core.arrays import FloatArray, Matrix, Vector
from pcaserve.pca.methods.base import DISTANCE

_MIN_CAPACITY, _PREFERRED_MIN_CAPACITY, _MAX_CAPACITY = 32, 128, 512
_MAX_CELLS = 2**21  # sampled rows are dense, even if the input is sparse
_MULTIPLICATIONS_PER_SAMPLE = 2**26  # the budget for scoring one sample

_generator = np.random.default_rng()


class ScoredRow(NamedTuple):
    distance: float
    values: FloatArray  # shape (1, n_features)
    row_id: Any


class TrafficSample:
    """A Bernoulli sample in arrival order. Its probability is halved whenever it exceeds its capacity.

    Systematic sampling is faster, but selects only some series if the series are sent in a fixed order.
    """

    def __init__(self, feature_count: int, model_bytes: int = 0) -> None:
        self.started_at = time.time()
        self.accepted_count = self.row_count = 0
        self.rejections: Counter[str] = Counter()  # by error code
        self.selectors: set[int | str | None] = set()
        self.max_distance_row: ScoredRow | None = None  # among all rows sent to `anomaly-score`
        self.observations = HitCount()
        # Rows that count only for `missing_feature`: those of rejected requests and of observations.
        self.unsampled_row_count = 0
        self.unsampled_missing_counts: Vector | float = 0.0
        self._feature_count = feature_count
        budget_row_count = max(_MULTIPLICATIONS_PER_SAMPLE // (model_bytes // 8 + 1), _PREFERRED_MIN_CAPACITY)
        self._capacity = max(min(budget_row_count, _MAX_CELLS // feature_count, _MAX_CAPACITY), _MIN_CAPACITY)
        self._chunks: list[FloatArray] = []
        self._sampled_count = 0
        self._probability = 1.0
        self._next_index = 0  # of the next row to sample

    @property
    def size_bytes(self) -> int:
        return self._sampled_count and self._sampled_count * self._chunks[0][:1].nbytes

    def add_result(self, result: ScoringResult) -> None:
        """Add the rows of one scoring request. The sample keeps no reference to them."""
        batch = result.batch
        self.add_rows(batch.rows)
        if type(result) is AnomalyResult and len(distances := result.statistics[DISTANCE]):
            distance = distances.item(index := distances.argmax())
            if distance != distance:  # NaN, for a row with no values
                distances = np.nan_to_num(distances)
                distance = distances.item(index := distances.argmax())
            if self.max_distance_row is None or distance > self.max_distance_row.distance:
                row_id = None if batch.ids is None else batch.ids[index]
                self.max_distance_row = ScoredRow(distance, _copy_rows(batch.rows, [int(index)]), row_id)

    def add_rows(self, rows: FloatArray) -> None:
        self.accepted_count += 1
        self.row_count += rows.shape[0]
        if self.row_count > self._next_index:
            self._sample_rows(rows, self.row_count - self._next_index - 1)

    def add_missing_counts(self, row_count: int, missing_counts: Vector) -> None:
        self.unsampled_row_count += row_count
        self.unsampled_missing_counts = self.unsampled_missing_counts + missing_counts

    def to_matrix(self) -> Matrix:
        """Return the sampled rows, with shape (n_sampled, n_features)."""
        return np.concatenate([np.empty((0, self._feature_count)), *self._chunks], dtype=np.float64)

    def _sample_rows(self, rows: FloatArray, remaining_count: int) -> None:
        """Sample from a batch in which one row is already selected and `remaining_count` rows follow it.

        The selected row determines only the sample size. By symmetry, every subset of that size is equally likely.
        """
        new_count = 1 + (remaining_count and _generator.binomial(remaining_count, self._probability))
        retained_count = self._sampled_count
        while retained_count + new_count > self._capacity:
            new_count, retained_count = _generator.binomial((new_count, retained_count), 0.5).tolist()
            self._probability /= 2
        if retained_count < self._sampled_count:
            self._chunks = [_choose_rows(np.concatenate(self._chunks), retained_count)] if retained_count else []
        if new_count:
            self._chunks.append(_choose_rows(rows, new_count))
        self._sampled_count = retained_count + new_count
        skipped_count = int(random.expovariate(-math.log1p(-self._probability))) if self._probability < 1 else 0
        self._next_index = self.row_count + skipped_count


def _choose_rows(rows: FloatArray, row_count: int) -> FloatArray:
    """Return a copy of `row_count` random rows, in their original order."""
    if row_count == rows.shape[0] and type(rows) is np.ndarray:
        return rows.copy()
    # Most calls choose one or two rows, for which NumPy's `choice` takes ten times as long.
    return _copy_rows(rows, sorted(random.sample(range(rows.shape[0]), row_count)))


def _copy_rows(rows: Any, indices: list[int]) -> FloatArray:
    """Return the selected rows of a dense or sparse matrix as a new dense array."""
    selected_rows: FloatArray = rows[indices] if isinstance(rows, np.ndarray) else rows[indices].toarray()
    return selected_rows
