"""Scores a sample, and reduces it to a report that merges with other reports."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from pcaserve.model import Model
from pcaserve.model.scoring.results import ScoringResult
from pcaserve.monitoring.feature_rules import FeatureSummary, summarize_features
from pcaserve.monitoring.measurements import MAX_TOP_FEATURES, Contribution, FeatureLabels, FeatureValues, Measurement
from pcaserve.monitoring.rules import ALPHA, MIN_EXTREME_SCORE
from pcaserve.monitoring.sampling import ScoredRow, TrafficSample
from pcaserve.monitoring.statistics import BINS_PER_DOUBLING, MAX_CONTRIBUTORS, HitCount, TrafficStatistics
from pcaserve.pca.core.arrays import Matrix, Vector, get_strided_slice
from pcaserve.pca.methods.base import DISTANCE, RECONSTRUCTION_ERROR

type VersionKey = tuple[str, int]  # a model name and a version number

_MAX_EXPLAINED_ROWS = 24
_RATIO_RANGE = 2.0**-20, 2.0**30
_MAX_ABSOLUTE_VALUE = 1e100  # a larger value would overflow when squared, and its contribution would be lost
# By default, a score is extreme if the fitted tail gives it this probability, and it is at least the minimum.
_EXTREME_ALPHA = 1e-7
_MIN_DEFAULT_EXTREME_SCORE = 10.0


@dataclass(frozen=True, slots=True)
class TrafficReport:
    """The traffic that one process recorded for one version between two times."""

    start: float
    end: float
    statistics: TrafficStatistics
    selectors: frozenset[int | str] = frozenset()  # the aliases and version numbers that the requests used
    feature_values: FeatureValues = field(default_factory=dict)  # observed and expected
    extreme_row: Measurement | None = None  # with the default threshold, which its score may be below
    features: FeatureSummary | None = None

    def __add__(self, other: TrafficReport) -> TrafficReport:
        extreme_rows = filter(None, (self.extreme_row, other.extreme_row))
        return TrafficReport(
            min(self.start, other.start),
            max(self.end, other.end),
            self.statistics + other.statistics,
            self.selectors | other.selectors,
            other.feature_values or self.feature_values,
            max(extreme_rows, key=lambda measurement: measurement.value, default=None),
            self.features and other.features and self.features + other.features,
        )


@np.errstate(all="ignore")
def summarize_sample(model: Model, sample: TrafficSample, ended_at: float) -> TrafficReport:
    rows, limits = sample.to_matrix(), model.calibration.compute_limits(ALPHA)
    statistics, feature_values = _score_rows(model, rows, sample.row_count, limits)
    rejected_count = sample.rejections.total()
    top_errors: dict[str, float] = dict(sample.rejections.most_common(MAX_CONTRIBUTORS))
    requests = HitCount(sample.accepted_count + rejected_count, rejected_count, top_errors)
    statistics = replace(statistics, requests=requests, observations=sample.observations)
    extreme_row = sample.max_distance_row and _measure_extreme_row(model, sample.max_distance_row, limits)
    if extreme_row and extreme_row.value > statistics.distance.max_score:
        statistics = replace(statistics, distance=replace(statistics.distance, max_score=extreme_row.value))
    labels, reference = FeatureLabels.from_model(model), model.feature_statistics
    features = summarize_features(labels, reference, rows, sample) if reference else None
    selectors = frozenset(filter(None, sample.selectors))
    return TrafficReport(sample.started_at, ended_at, statistics, selectors, feature_values, extreme_row, features)


def summarize_result(model: Model, result: ScoringResult) -> TrafficReport:
    """Summarize one block of a scoring job. Add the reports of the blocks in row order."""
    sample = TrafficSample(len(model.features))
    sample.add_result(result)
    return summarize_sample(model, sample, sample.started_at)


def _score_rows(
    model: Model, sampled_rows: Matrix, row_count: int, limits: Vector
) -> tuple[TrafficStatistics, FeatureValues]:
    """Estimate the statistics of `row_count` rows from their sample, and return the top features' values."""
    # A row with no values has no score, so it must neither open nor resolve an alert.
    rows = sampled_rows[~np.isnan(sampled_rows).all(axis=1)].clip(-_MAX_ABSOLUTE_VALUE, _MAX_ABSOLUTE_VALUE)
    if not len(rows):
        return TrafficStatistics(empty_row_count=row_count), {}
    scored_count = round(row_count * len(rows) / len(sampled_rows))
    weight = scored_count / len(rows)
    ratios = (model.compute_statistics(rows) / limits).clip(*_RATIO_RANGE)
    counts: dict[int, HitCount] = {}
    feature_values: FeatureValues = {}
    for statistic in (RECONSTRUCTION_ERROR, DISTANCE):
        scores = ratios[:, statistic]
        flagged_indices = np.flatnonzero(scores > 1)
        flagged_indices = flagged_indices[np.argsort(-scores[flagged_indices])]
        hits = weight * len(flagged_indices)
        explained_indices = flagged_indices[get_strided_slice(len(flagged_indices), _MAX_EXPLAINED_ROWS)]
        contributions = _explain_rows(model, rows[explained_indices])
        hits_by_feature = {contribution.name: hits * contribution.share for contribution in contributions}
        counts[statistic] = HitCount(scored_count, hits, hits_by_feature, float(scores.max()))
        feature_values |= {entry.name: (entry.observed, entry.expected) for entry in contributions}

    error_ratios = ratios[:, RECONSTRUCTION_ERROR]
    bin_counts = Counter(np.ceil(BINS_PER_DOUBLING * np.log2(error_ratios)).astype(int).tolist())
    return TrafficStatistics(
        distance=counts[DISTANCE],
        reconstruction_error=counts[RECONSTRUCTION_ERROR],
        error_ratio_bins={bin_index: round(weight * bin_count, 3) for bin_index, bin_count in bin_counts.items()},
        error_ratio_sum=weight * float(error_ratios.sum()),
        empty_row_count=row_count - scored_count,
    ), feature_values


def _explain_rows(model: Model, rows: Matrix) -> list[Contribution]:
    """Return the features with the largest mean share of `distance`, with their values in the first row.

    Contributions to the reconstruction error are not used, because they distribute a fault over normal features.
    """
    if not len(rows):
        return []
    shares, expected = model.compute_contributions(rows)
    mean_shares, labels = np.nan_to_num(shares).mean(axis=0), FeatureLabels.from_model(model)
    return [
        labels.build_contribution(index, mean_shares[index], rows[0, index], expected[0, index])
        for index in np.argsort(-mean_shares, kind="stable")[:MAX_CONTRIBUTORS].tolist()
        if mean_shares[index] > 0
    ]


def _measure_extreme_row(model: Model, row: ScoredRow, limits: Vector) -> Measurement | None:
    """Return the `extreme_score` measurement of `row`, or None if its score is below `MIN_EXTREME_SCORE`."""
    score = float(row.distance / limits[DISTANCE])
    if score < MIN_EXTREME_SCORE:
        return None
    tail_score = float(model.calibration.compute_limits(_EXTREME_ALPHA)[DISTANCE] / limits[DISTANCE])
    values = row.values.astype(np.float64).clip(-_MAX_ABSOLUTE_VALUE, _MAX_ABSOLUTE_VALUE)
    contributions = _explain_rows(model, values)[:MAX_TOP_FEATURES]
    row_id = row.row_id if isinstance(row.row_id, int | float | None) else str(row.row_id)
    return Measurement(score, max(tail_score, _MIN_DEFAULT_EXTREME_SCORE), score, contributions, row_id)
