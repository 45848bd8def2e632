"""The rules on the fraction of rows or requests in a sliding window. No function reads a clock or a database."""

from itertools import pairwise
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from pcaserve.monitoring.measurements import Contribution, FeatureValues, Measurement, RuleResult
from pcaserve.monitoring.rules import NO_ROWS_TIMEOUT_SECONDS, RuleConfig
from pcaserve.monitoring.statistics import HitCount

_MAX_SEGMENTS = 32


class WindowSegment(Struct, array_like=True, frozen=True):
    start: float
    end: float
    count: HitCount


type ShareWindow = list[WindowSegment]  # oldest first


def extend_window(window: ShareWindow, new_segment: WindowSegment, rule: RuleConfig) -> ShareWindow:
    """Add a segment, and return the newest segments that contain `min_rows` and span `min_seconds`."""
    newest_segment, *older_segments = sorted([*window, new_segment], key=attrgetter("end"), reverse=True)
    retained_segments, total_count, start = [newest_segment], newest_segment.count.total, newest_segment.start
    for segment in older_segments:
        # Idle time counts toward the span, so that periodic batches are evaluated in separate windows.
        if max(newest_segment.end - start, start - segment.end) >= rule.min_seconds:
            if total_count >= rule.min_rows:
                break
            if total_count + segment.count.total > rule.min_rows:
                segment = replace(segment, count=segment.count.rescale_counts(rule.min_rows - total_count))
        retained_segments.append(segment)
        total_count, start = total_count + segment.count.total, min(start, segment.start)
    return _limit_segments(retained_segments[::-1])


def evaluate_share_window(
    window: ShareWindow, rule: RuleConfig, feature_values: FeatureValues, is_firing: bool, now: float
) -> RuleResult:
    """Compare the window's hit ratio with `share`, or with `resolve_share` while the alert is firing."""
    if not window or now >= (expires_at := window[-1].end + NO_ROWS_TIMEOUT_SECONDS):
        return RuleResult(reason="no_rows" if is_firing else None)
    row_count = sum(segment.count.total for segment in window)
    hit_ratio = HitCount(row_count, sum(segment.count.hits for segment in window)).hit_ratio
    if row_count < rule.min_rows or not (is_firing or hit_ratio >= rule.share):
        return RuleResult(due_at=expires_at if is_firing else None)
    is_exceeded = not is_firing or hit_ratio > rule.resolve_share
    # The state changes only once the window is `min_seconds` old, with or without further traffic.
    if is_exceeded != is_firing and now < (ready_at := min(segment.start for segment in window) + rule.min_seconds):
        return RuleResult(due_at=ready_at)
    if not is_exceeded:
        return RuleResult(reason="recovered")
    hit_count = sum((segment.count for segment in window), HitCount())
    contributions = [
        Contribution(name, share, *feature_values.get(name, (None, None)))
        for name, share in hit_count.get_top_contributions()
    ]
    return RuleResult(Measurement(hit_ratio, rule.share, hit_count.max_score or None, contributions), due_at=expires_at)


def _limit_segments(window: ShareWindow) -> ShareWindow:
    """Merge the adjacent pair with the smallest total if the window has more than `_MAX_SEGMENTS`."""
    if len(window) > _MAX_SEGMENTS:
        totals = [first.count.total + second.count.total for first, second in pairwise(window)]
        index = totals.index(min(totals))
        first, second = window[index : index + 2]
        window[index] = WindowSegment(min(first.start, second.start), second.end, first.count + second.count)
        del window[index + 1]
    return window
