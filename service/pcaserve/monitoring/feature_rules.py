"""The rules that compare each feature with its training statistics: stuck, missing and drifting features.

Each rule accumulates counts in a tumbling window, which is evaluated once it has `min_rows` and is `min_seconds` old.
No function reads a clock or a database.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field
from numpy.typing import ArrayLike

from pcaserve.model.features.statistics import FeatureStatistics
from pcaserve.monitoring.measurements import MAX_TOP_FEATURES, FeatureLabels, Measurement, RuleResult
from pcaserve.monitoring.rules import FEATURE_RULES, NO_ROWS_TIMEOUT_SECONDS, RuleConfig, RuleName
from pcaserve.monitoring.sampling import TrafficSample
from pcaserve.pca.core.arrays import Matrix, Vector

_DECILE_PROBABILITIES = np.arange(1, 10)[:, None] / 10
_MEDIAN_INDEX = 4
# Values within float32 rounding of a training decile are treated as equal to it.
_RELATIVE_TOLERANCE = 2e-7
_CONFIDENCE_Z_SCORE = 4.0
_DRIFT_SIGNIFICANCE = 1e-4  # per window, over all features
_RUN_SIGNIFICANCE = 1e-9  # of a run of equal values among independent rows
_RESOLVE_RATIO = 0.8  # a firing alert resolves below this fraction of its threshold
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class FeatureCounts(Struct, array_like=True, frozen=True):
    """One rule's counts for consecutive rows. Stored by field order."""

    row_count: int = 0
    sample_count: int = 0  # the number of sampled rows from which the counts are estimated
    matrix_bytes: bytes = b""  # a float32 matrix with one column per feature

    def get_matrix(self, feature_count: int) -> Matrix:
        return np.frombuffer(self.matrix_bytes, np.float32).reshape(-1, feature_count).astype(np.float64)


class _Runs(NamedTuple):
    """The trailing run of equal values in each feature. Every field has shape (n_features,)."""

    value_hashes: Vector
    lengths: Vector  # estimated, in rows
    sampled_lengths: Vector
    is_constant: Vector  # 1 if the run covers all the rows


@dataclass(frozen=True, slots=True)
class FeatureSummary:
    """The counts of every feature rule for one report, with the training statistics needed to evaluate them."""

    labels: FeatureLabels
    reference: FeatureStatistics
    counts: Mapping[RuleName, FeatureCounts]
    medians: Vector  # the median of the latest sample; NaN for a feature without values
    last_values: Vector

    def __add__(self, other: FeatureSummary) -> FeatureSummary:
        merge_counts = partial(_merge_counts, feature_count=len(self.medians))
        counts = {name: merge_counts(name, self.counts[name], other.counts[name]) for name in self.counts}
        return replace(other, counts=counts)


class FeatureWindow(Struct, array_like=True, frozen=True):
    """The open window of one rule. Stored by field order."""

    start: float = 0.0
    end: float = 0.0
    counts: FeatureCounts = field(default_factory=FeatureCounts)
    is_full: bool = False
    measurement: Measurement | None = None  # computed in advance, since the evaluation has no access to the model
    carried_runs: bytes = b""  # the runs that continue into the next window


def summarize_features(
    labels: FeatureLabels, reference: FeatureStatistics, sample: Matrix, traffic: TrafficSample
) -> FeatureSummary:
    """Count missing values, trailing runs and values below each training decile.

    `sample` has shape (n_sampled, n_features), and contains the sampled rows of `traffic` in arrival order.
    """
    row_count, unsampled_count = traffic.row_count, traffic.unsampled_row_count
    sample_count, weight = len(sample), row_count / max(len(sample), 1)
    is_present = ~np.isnan(sample)
    present_counts = is_present.sum(axis=0)
    missing_counts = weight * (sample_count - present_counts) + traffic.unsampled_missing_counts
    counts = dict.fromkeys(FEATURE_RULES, FeatureCounts())
    total_counts = row_count + unsampled_count, sample_count + unsampled_count
    counts["missing_feature"] = _pack_counts(*total_counts, missing_counts)
    if not sample_count:
        return FeatureSummary(labels, reference, counts, *np.full((2, sample.shape[1]), np.nan))

    columns = np.arange(sample.shape[1])
    last_values = sample[sample_count - 1 - is_present[::-1].argmax(axis=0), columns]
    has_changed = np.logical_or.accumulate(((sample != last_values) & is_present)[::-1])
    sampled_lengths = (is_present[::-1] & ~has_changed).sum(axis=0)
    is_constant = ~has_changed[-1]
    run_lengths = np.where(is_constant, weight * sampled_lengths, 1 + weight * (sampled_lengths - 1))
    # A 24-bit hash is exact in float32, and avoids storing the values in the database.
    value_hashes = (last_values + 0.0).view(np.uint64) * _HASH_MULTIPLIER >> np.uint64(40)
    runs = np.array([value_hashes, run_lengths, sampled_lengths, is_constant])  # the fields of `_Runs`
    counts["stuck_feature"] = _pack_counts(row_count, sample_count, runs)

    tolerance = _RELATIVE_TOLERANCE * np.abs(reference.deciles)
    edges = np.concatenate([reference.deciles - tolerance, np.nextafter(reference.deciles + tolerance, np.inf)])
    below_counts = (sample < edges[:, None]).sum(axis=1, dtype=np.uint16)
    counts["feature_drift"] = _pack_counts(row_count, sample_count, weight * np.vstack([below_counts, present_counts]))
    medians = np.sort(sample, axis=0)[present_counts // 2, columns]  # NaN sorts last
    return FeatureSummary(labels, reference, counts, medians, last_values)


def extend_feature_window(
    window: FeatureWindow, summary: FeatureSummary, start: float, end: float, rule: RuleConfig, is_firing: bool
) -> FeatureWindow:
    """Add the counts of a report that covers the times `start` to `end`, and recompute the measurement."""
    new_counts = summary.counts[rule.name]
    if not new_counts.row_count:
        return window
    is_stuck_rule = rule.name == "stuck_feature"
    if not is_stuck_rule and new_counts.row_count >= rule.min_rows and start >= window.start + rule.min_seconds:
        window = FeatureWindow()  # an older, partial window is not merged with a batch of `min_rows` rows
    counts = _merge_counts(rule.name, window.counts, new_counts, len(summary.medians))
    is_full = is_stuck_rule or counts.row_count >= rule.min_rows
    measurement = _measure_features(counts, summary, rule, is_firing) if is_full else None
    start = min(window.start, start) if window.counts.row_count else start
    runs = _select_unexpected_runs(counts, summary.reference).astype(np.float32).tobytes() if is_stuck_rule else b""
    return FeatureWindow(start, max(window.end, end), counts, is_full, measurement, runs)


def evaluate_feature_window(
    window: FeatureWindow, rule: RuleConfig, is_firing: bool, now: float
) -> tuple[RuleResult, FeatureWindow]:
    """Return the rule's result and its next window, which is empty if `window` was due."""
    expires_at = window.end + NO_ROWS_TIMEOUT_SECONDS
    if not window.is_full:
        if is_firing and now >= expires_at:
            return RuleResult(reason="no_rows"), FeatureWindow()
        return RuleResult(due_at=expires_at if is_firing else None), window
    if now < (ready_at := window.start + rule.min_seconds):
        # If the state would not change, the window can be closed when the next report arrives.
        return RuleResult(due_at=ready_at if is_firing or window.measurement else None), window
    result = RuleResult(window.measurement, due_at=expires_at) if window.measurement else RuleResult(reason="recovered")
    return result, FeatureWindow(end=window.end, counts=FeatureCounts(matrix_bytes=window.carried_runs))


def _pack_counts(row_count: int, sample_count: int, matrix: ArrayLike) -> FeatureCounts:
    return FeatureCounts(row_count, sample_count, np.asarray(matrix, np.float32).tobytes())


def _merge_counts(rule: RuleName, first: FeatureCounts, second: FeatureCounts, feature_count: int) -> FeatureCounts:
    if not first.matrix_bytes or not second.matrix_bytes:
        return second if second.matrix_bytes else first
    matrices = first.get_matrix(feature_count), second.get_matrix(feature_count)
    merged_matrix = _merge_runs(*matrices) if rule == "stuck_feature" else np.add(*matrices)
    return _pack_counts(first.row_count + second.row_count, first.sample_count + second.sample_count, merged_matrix)


def _merge_runs(first: Matrix, second: Matrix) -> Matrix:
    """Concatenate the trailing runs of consecutive rows. Each argument has one row per field of `_Runs`."""
    first_runs, second_runs = _Runs(*first), _Runs(*second)
    is_continued = (second_runs.is_constant > 0) & (
        (second_runs.value_hashes == first_runs.value_hashes) | (first_runs.lengths == 0)
    )
    merged_runs = _Runs(
        second_runs.value_hashes,
        second_runs.lengths + is_continued * first_runs.lengths,
        second_runs.sampled_lengths + is_continued * first_runs.sampled_lengths,
        is_continued * first_runs.is_constant,
    )
    return np.where(second_runs.sampled_lengths > 0, merged_runs, first)  # missing values neither extend nor end a run


def _select_unexpected_runs(counts: FeatureCounts, reference: FeatureStatistics) -> Matrix:
    """Return the runs, with zeros for those that sorting the window by their feature would produce.

    In a batch that is sorted by a discrete feature, all the rows with its last value form one run.
    """
    matrix = counts.get_matrix(len(reference.mode_fraction))
    mode_bound = _compute_upper_bound(reference.mode_fraction, reference.row_count)
    present_counts = counts.row_count * (1 - reference.missing_fraction)
    is_unexpected = _Runs(*matrix).lengths >= present_counts * _compute_upper_bound(mode_bound, counts.sample_count)
    return np.where(is_unexpected, matrix, 0)


def _measure_features(
    counts: FeatureCounts, summary: FeatureSummary, rule: RuleConfig, is_firing: bool
) -> Measurement | None:
    """Return the measurement of the features that reach their thresholds, or None if there are none."""
    with np.errstate(all="ignore"):
        values, thresholds = _STATISTICS[rule.name](counts, summary.reference, rule)
    is_stuck_rule = rule.name == "stuck_feature"
    indices = np.flatnonzero(values >= thresholds * (_RESOLVE_RATIO if is_firing and not is_stuck_rule else 1))
    if not len(indices):
        return None
    max_index = indices[values[indices].argmax()]
    # Stuck features contribute equally, and the one with the shortest run is listed first.
    shares = np.ones(len(values)) if is_stuck_rule else values
    sorted_indices = indices[np.argsort(values[indices] if is_stuck_rule else -values[indices], kind="stable")]
    observed_values = summary.last_values if is_stuck_rule else summary.medians
    total_share, medians = shares[indices].sum(), summary.reference.deciles[_MEDIAN_INDEX]
    contributions = [
        summary.labels.build_contribution(index, shares[index] / total_share, observed_values[index], medians[index])
        for index in sorted_indices[:MAX_TOP_FEATURES].tolist()
    ]
    return Measurement(round(float(values[max_index]), 4), round(float(thresholds[max_index]), 4), None, contributions)


def _compute_run_lengths(
    counts: FeatureCounts, reference: FeatureStatistics, rule: RuleConfig
) -> tuple[Vector, Vector]:
    """Return each feature's trailing run length in rows, and the length at which it counts as stuck."""
    runs = _Runs(*_select_unexpected_runs(counts, reference))
    mode_bound = _compute_upper_bound(reference.mode_fraction, reference.row_count)
    # Independent rows with a frequent value, such as a rare flag's zero, produce long runs by chance.
    is_significant = mode_bound**runs.sampled_lengths <= _RUN_SIGNIFICANCE
    first_decile, last_decile = reference.deciles[[0, -1]]
    is_rounding_noise = (last_decile - first_decile <= _RELATIVE_TOLERANCE * np.abs(last_decile)) & (mode_bound < 0.9)
    thresholds = np.maximum(rule.threshold * reference.max_run_length, rule.min_rows)
    return np.where(is_significant & ~is_rounding_noise, runs.lengths, 0), thresholds


def _compute_missing_fractions(
    counts: FeatureCounts, reference: FeatureStatistics, rule: RuleConfig
) -> tuple[Vector, Vector]:
    """Return each feature's missing fraction, and the fraction at which it counts as missing."""
    expected_fraction = reference.missing_fraction
    (missing_counts,) = counts.get_matrix(len(expected_fraction))
    # A feature that was never missing in training has no sampling error.
    noise_bound = _compute_upper_bound(expected_fraction, min(reference.row_count, counts.sample_count)) * (
        expected_fraction > 0
    )
    thresholds = np.maximum(expected_fraction + rule.threshold * (1 - expected_fraction), noise_bound)
    return missing_counts / counts.row_count, thresholds


def _compute_drift_distances(
    counts: FeatureCounts, reference: FeatureStatistics, rule: RuleConfig
) -> tuple[Vector, Vector]:
    """Return each feature's Kolmogorov-Smirnov distance at the training deciles, and its threshold.

    A training quantile x of probability q satisfies P(X < x) <= q <= P(X <= x), so ties do not add to the distance.
    """
    feature_count = reference.deciles.shape[1]
    matrix = counts.get_matrix(feature_count)
    fraction_below, fraction_at_or_below = np.split(matrix[:-1] / matrix[-1], 2)
    differences = np.maximum(fraction_below - _DECILE_PROBABILITIES, _DECILE_PROBABILITIES - fraction_at_or_below)
    sampled_counts = counts.sample_count * matrix[-1] / counts.row_count
    training_counts = reference.row_count * (1 - reference.missing_fraction)
    # The critical value of the two-sample test, with a Bonferroni correction, applies when either sample is small.
    variance = 1 / sampled_counts + 1 / training_counts
    critical_values = np.sqrt(np.log(2 * feature_count / _DRIFT_SIGNIFICANCE) / 2 * variance)
    return differences.max(axis=0), np.maximum(rule.threshold, critical_values)


def _compute_upper_bound(fraction: Vector, sample_count: int) -> Vector:
    """Return the upper end of the Wilson confidence interval of a proportion."""
    weight = _CONFIDENCE_Z_SCORE**2 / sample_count
    bound: Vector = (fraction + weight / 2 + np.sqrt(weight * (fraction * (1 - fraction) + weight / 4))) / (1 + weight)
    return np.minimum(bound, 1)


_STATISTICS = {
    "stuck_feature": _compute_run_lengths,
    "missing_feature": _compute_missing_fractions,
    "feature_drift": _compute_drift_distances,
}
