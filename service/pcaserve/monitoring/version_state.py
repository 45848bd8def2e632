"""The monitoring state of one version, which is stored between evaluations."""

from collections.abc import Collection
from typing import NamedTuple

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from pcaserve.monitoring.feature_rules import FeatureWindow, evaluate_feature_window, extend_feature_window
from pcaserve.monitoring.measurements import FeatureValues, RuleResult
from pcaserve.monitoring.rules import FEATURE_RULES, SECONDS_PER_DAY, SHARE_RULES, RuleConfig, RuleName, Rules
from pcaserve.monitoring.sample_scoring import TrafficReport
from pcaserve.monitoring.schemas import TrafficSpan
from pcaserve.monitoring.share_rules import ShareWindow, WindowSegment, evaluate_share_window, extend_window
from pcaserve.monitoring.statistics import TrafficStatistics
from pcaserve.registry.aliases import AliasMap

# The time within which every process starts to use a moved alias.
_ALIAS_PROPAGATION_SECONDS = 0.5


class SpanRetention(NamedTuple):
    step_seconds: int
    retention_seconds: int


SPAN_RETENTION: dict[TrafficSpan, SpanRetention] = {
    "hour": SpanRetention(10, 3_600),
    "day": SpanRetention(300, SECONDS_PER_DAY),
    "month": SpanRetention(3_600, 30 * SECONDS_PER_DAY),
}


class PeriodStatistics(Struct, array_like=True, frozen=True):
    """The traffic statistics of one period. Stored by field order."""

    step: int
    start: int
    statistics: TrafficStatistics


class VersionState(Struct):
    """The windows and open periods of a version. Stored by field name, so a renamed field must keep its `name`."""

    share_windows: dict[RuleName, ShareWindow] = field(default_factory=dict, name="windows")
    periods: dict[int, PeriodStatistics] = {}  # the open period of each step
    alias_moved_at: float = field(default=0.0, name="left_at")  # when an alias last moved to another version
    selectors: dict[str, float] = {}  # when each alias or version number was last used by a request
    feature_values: FeatureValues = {}  # of the latest flagged row's top features
    feature_windows: dict[RuleName, FeatureWindow] = {}
    extreme_row_at: float = 0.0

    def is_version_routed(self, version: int, alias_map: AliasMap, report: TrafficReport | None) -> bool:
        """Return whether a selector used by the traffic in the windows, or in `report`, still selects `version`."""
        selectors = self.selectors.keys() | map(str, report.selectors if report else ())
        # A client pins the version number after the first request of a batch, so the aliases take precedence.
        if aliases := [selector for selector in selectors if not selector.isdigit()]:
            return any(alias_map.find_version(alias) == version for alias in aliases)
        return bool(selectors or alias_map.get_aliases(version))

    def clear_windows(self, alias_moved_at: float) -> None:
        """Discard the traffic before an alias move, which could open an alert that no later traffic resolves."""
        self.share_windows, self.feature_windows, self.selectors = {}, {}, {}
        self.alias_moved_at = alias_moved_at

    def accepts_report(self, report: TrafficReport) -> bool:
        return report.start >= self.alias_moved_at + _ALIAS_PROPAGATION_SECONDS

    def update_windows(self, report: TrafficReport, rules: Rules, firing_rules: Collection[RuleName]) -> None:
        counts = report.statistics.counts_by_rule
        for name in SHARE_RULES:
            if counts[name].total:
                segment, rule = WindowSegment(report.start, report.end, counts[name]), rules.get_rule(name)
                self.share_windows[name] = extend_window(self.share_windows.get(name, []), segment, rule)
        for name in FEATURE_RULES:
            window, rule = self.feature_windows.pop(name, FeatureWindow()), rules.get_rule(name)
            if report.features and rule.enabled:
                times, is_firing = (report.start, report.end), name in firing_rules
                self.feature_windows[name] = extend_feature_window(window, report.features, *times, rule, is_firing)
        self.feature_values = report.feature_values or self.feature_values
        selectors = self.selectors | {str(selector): report.end for selector in report.selectors}
        window_start = max((window[0].start for window in self.share_windows.values()), default=0)
        self.selectors = {selector: used_at for selector, used_at in selectors.items() if used_at >= window_start}

    def update_periods(self, report: TrafficReport) -> list[PeriodStatistics]:
        """Add `report` to the open periods, even if it is late, and return the periods that it closes."""
        closed_periods = []
        for step, _ in SPAN_RETENTION.values():
            start, open_period = int(report.end // step * step), self.periods.get(step)
            if open_period and start <= open_period.start:
                self.periods[step] = replace(open_period, statistics=open_period.statistics + report.statistics)
            else:
                closed_periods += [open_period] if open_period else []
                self.periods[step] = PeriodStatistics(step, start, report.statistics)
        return closed_periods

    def evaluate_rule(self, rule: RuleConfig, report: TrafficReport | None, is_firing: bool, now: float) -> RuleResult:
        """Evaluate one of `VERSION_RULES`. `report` is the one just added to the windows, if any."""
        if not rule.enabled:
            return RuleResult()
        if rule.name == "extreme_score":
            return self._evaluate_extreme_score(rule, report, is_firing, now)
        if rule.name in FEATURE_RULES:
            window = self.feature_windows.get(rule.name, FeatureWindow())
            result, self.feature_windows[rule.name] = evaluate_feature_window(window, rule, is_firing, now)
            return result
        result = evaluate_share_window(self.share_windows.get(rule.name, []), rule, self.feature_values, is_firing, now)
        if result.reason == "no_rows":
            self.share_windows.pop(rule.name, None)
        is_unchanged = is_firing and not (report and report.statistics.counts_by_rule[rule.name].total)
        return result._replace(measurement=None) if is_unchanged else result

    def _evaluate_extreme_score(
        self, rule: RuleConfig, report: TrafficReport | None, is_firing: bool, now: float
    ) -> RuleResult:
        if report and (row := report.extreme_row) and row.value >= (threshold := rule.threshold or row.threshold):
            self.extreme_row_at = now
            return RuleResult(replace(row, threshold=threshold), due_at=now + rule.after_seconds)
        resolves_at = self.extreme_row_at + rule.after_seconds
        return RuleResult(due_at=resolves_at) if is_firing and now < resolves_at else RuleResult(reason="recovered")


def load_version_state(text: str | None) -> VersionState:
    return msgspec.json.decode(text, type=VersionState) if text else VersionState()
