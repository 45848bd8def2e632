"""Monitoring state as release 0.1.0 stored it. A missed rename would reset it without an error."""

from pcaserve.monitoring.rules import RULE_DEFINITIONS, load_rules
from pcaserve.monitoring.statistics import HitCount, encode_json, load_statistics
from pcaserve.monitoring.version_state import load_version_state

STATISTICS = '[[3,1.0,{"bad_json":1.0}],[90,9.0,{"a":8.0}],[90,18.0,{"b":17.0}],{"-2":72.0,"5":18.0},95.5]'
STATE = '{"windows":{"anomaly_rate":[[10.0,11.0,[90,9.0,{"a":8.0}]]]},"periods":{"10":[10,20,%s]},"left_at":7.0}'
RULES = (
    '{"items":[{"name":"anomaly_rate","enabled":true,"share":0.5,"resolve_share":0.125,"min_rows":50,'
    '"min_seconds":5.0,"after_seconds":null}]}'
)


def test_released_statistics_load():
    statistics = load_statistics(STATISTICS)
    assert statistics.requests == HitCount(total=3, hits=1, contributions={"bad_json": 1})
    assert (statistics.row_count, statistics.distance.hits, statistics.reconstruction_error.hits) == (90, 9, 18)
    assert (statistics.error_ratio_bins, statistics.error_ratio_sum) == ({-2: 72, 5: 18}, 95.5)


def test_released_version_state_loads():
    state = load_version_state(STATE % STATISTICS)
    (segment,), period = state.share_windows["anomaly_rate"], state.periods[10]
    assert (segment.start, segment.end, segment.count.total, state.alias_moved_at) == (10, 11, 90, 7)
    assert (period.step, period.start, period.statistics) == (10, 20, load_statistics(STATISTICS))
    assert load_version_state(encode_json(state)) == state


def test_released_rules_load_with_defaults_for_new_rules():
    rules = load_rules(RULES)
    assert [rule.name for rule in rules.items] == list(RULE_DEFINITIONS)
    assert (rules.get_rule("anomaly_rate").share, rules.get_rule("feature_drift").enabled) == (0.5, True)
