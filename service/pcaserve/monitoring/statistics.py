"""Traffic statistics that merge across time and across processes.

The structs are stored as JSON arrays, by field order: only append fields.
"""

from heapq import nlargest
from operator import itemgetter

import msgspec
from msgspec import Struct, field

from pcaserve.monitoring.measurements import MAX_TOP_FEATURES
from pcaserve.monitoring.rules import RuleName

# Bin b counts reconstruction errors in (2^((b-1)/4), 2^(b/4)] times the limit.
BINS_PER_DOUBLING = 4
MAX_CONTRIBUTORS = 8


class HitCount(Struct, array_like=True, frozen=True):
    """A count of rows and of those that exceeded a limit, or of requests and of those that were rejected."""

    total: int = 0
    hits: float = 0.0
    contributions: dict[str, float] = {}  # `hits`, divided among features or error codes
    max_score: float = 0.0

    def __add__(self, other: HitCount) -> HitCount:
        if not other.total:
            return self
        hits_by_name = _sum_values_by_key(self.contributions, other.contributions)
        contributions = dict(_select_top_contributions(hits_by_name, MAX_CONTRIBUTORS))
        max_score = max(self.max_score, other.max_score)
        return HitCount(self.total + other.total, self.hits + other.hits, contributions, max_score)

    @property
    def hit_ratio(self) -> float:
        return round(self.hits / self.total, 9)

    def rescale_counts(self, row_count: int) -> HitCount:
        """Return the same proportions for `row_count` rows."""
        factor = row_count / self.total
        contributions = {name: hits * factor for name, hits in self.contributions.items()}
        return HitCount(row_count, self.hits * factor, contributions, self.max_score)

    def get_top_contributions(self) -> list[tuple[str, float]]:
        """Return the largest contributors and their fractions of `hits`, in descending order."""
        top_contributions = _select_top_contributions(self.contributions, MAX_TOP_FEATURES)
        return [(name, round(hits / self.hits, 4)) for name, hits in top_contributions]


class TrafficStatistics(Struct, array_like=True, frozen=True):
    requests: HitCount = field(default_factory=HitCount)
    distance: HitCount = field(default_factory=HitCount)
    reconstruction_error: HitCount = field(default_factory=HitCount)
    error_ratio_bins: dict[int, float] = {}  # a histogram of the reconstruction error divided by its limit
    error_ratio_sum: float = 0.0
    empty_row_count: int = 0  # rows with no values, which have no score
    observations: HitCount = field(default_factory=HitCount)  # time-series rows, which the share rules exclude

    def __add__(self, other: TrafficStatistics) -> TrafficStatistics:
        return TrafficStatistics(
            self.requests + other.requests,
            self.distance + other.distance,
            self.reconstruction_error + other.reconstruction_error,
            _sum_values_by_key(self.error_ratio_bins, other.error_ratio_bins),
            self.error_ratio_sum + other.error_ratio_sum,
            self.empty_row_count + other.empty_row_count,
            self.observations + other.observations,
        )

    @property
    def scored_row_count(self) -> int:
        return self.distance.total + self.observations.total

    @property
    def row_count(self) -> int:
        return self.scored_row_count + self.empty_row_count

    @property
    def max_score(self) -> float:
        return max(self.distance.max_score, self.observations.max_score)

    @property
    def counts_by_rule(self) -> dict[RuleName, HitCount]:
        return {
            "reconstruction_error": self.reconstruction_error,
            "anomaly_rate": self.distance,
            "rejected_requests": self.requests,
        }

    def estimate_ratio_quantile(self, probability: float) -> float:
        """Interpolate a quantile of the reconstruction error divided by its limit. The histogram must not be empty."""
        remaining_count = probability * sum(self.error_ratio_bins.values())
        for bin_index, row_count in sorted(self.error_ratio_bins.items()):  # noqa: B007
            if (remaining_count := remaining_count - row_count) <= 0:
                break
        return float(2 ** ((bin_index + remaining_count / row_count) / BINS_PER_DOUBLING))


def encode_json(value: object) -> str:
    """Serialize structs and built-in types. NumPy scalars become floats, and NaN becomes null."""
    return msgspec.json.encode(value, enc_hook=float).decode()


def load_statistics(text: str | None) -> TrafficStatistics:
    return msgspec.json.decode(text, type=TrafficStatistics) if text else TrafficStatistics()


def _sum_values_by_key[Key](first: dict[Key, float], second: dict[Key, float]) -> dict[Key, float]:
    return first | {key: first.get(key, 0) + value for key, value in second.items()}


def _select_top_contributions(contributions: dict[str, float], top_count: int) -> list[tuple[str, float]]:
    return nlargest(top_count, contributions.items(), key=itemgetter(1)) if contributions else []
