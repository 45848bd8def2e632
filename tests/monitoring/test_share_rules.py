"""The share rules at different traffic rates, with no clock and no database."""

import numpy as np
import pytest

from pcaserve.monitoring.replay import replay_share_rules
from pcaserve.monitoring.rules import Rule, Rules
from pcaserve.monitoring.share_rules import WindowSegment, evaluate_share_window, extend_window
from pcaserve.monitoring.statistics import HitCount
from tests.monitoring.support import DAY


def simulate_transitions(traffic, **parameters):
    """Return the times at which the rule fires or resolves. `traffic` has triples of time, row count and hits."""
    rule = Rules(items=[Rule(name="reconstruction_error", **parameters)]).get_rule("reconstruction_error")
    window, transitions, due_at = [], [], None

    def evaluate_window(now):
        is_firing = len(transitions) % 2 == 1
        result = evaluate_share_window(window, rule, {}, is_firing, now)
        if result.reason or (result.measurement and not is_firing):
            transitions.append((now, result.reason or "fired"))
        return result.due_at

    for now, row_count, hits in traffic:
        while due_at and due_at <= now:
            due_at = evaluate_window(due_at)
        window = extend_window(window, WindowSegment(now, now, HitCount(row_count, hits)), rule)
        assert len(window) <= 32
        due_at = evaluate_window(now)
    while due_at:
        due_at = evaluate_window(due_at)
    return transitions


def generate_traffic(interval, row_count, hit_ratios):
    return [(interval * step, row_count, row_count * ratio) for step, ratio in enumerate(hit_ratios, 1)]


def test_one_row_per_minute_uses_last_50_rows():
    (fired_at, _), (resolved_at, reason) = simulate_transitions(
        generate_traffic(60, 1, [0] * 100 + [1] * 100 + [0] * 100)
    )
    assert (fired_at, reason) == (110 * 60, "recovered")
    assert resolved_at / 60 == pytest.approx(248, abs=2)


def test_daily_batch_is_evaluated_without_previous_batch():
    batches = [(DAY, 10**6, 0), (2 * DAY, 1_000, 250), (3 * DAY, 10**6, 900_000), (4 * DAY, 100, 0)]
    assert simulate_transitions(batches) == [(2 * DAY + 5, "fired"), (4 * DAY + 5, "recovered")]


def test_high_rate_uses_last_five_seconds():
    traffic = generate_traffic(1, 100_000, [0] * 60 + [1] * 60 + [0] * 60)
    assert simulate_transitions(traffic) == [(62, "fired"), (126, "recovered")]


@pytest.mark.parametrize("preceding_seconds", [0, 60])
def test_one_second_spike_opens_no_alert(preceding_seconds):
    assert simulate_transitions(generate_traffic(1, 100_000, [0.01] * preceding_seconds + [0.9] + [0.01] * 60)) == []


@pytest.mark.parametrize("interval", [0.5, 1, 2.5, 4.99, 5, 5.01, 7, 3_600])
def test_rule_fires_at_every_batch_interval(interval):
    assert simulate_transitions(generate_traffic(interval, 100, [0.3] * 20))[0] == (
        pytest.approx(interval + 5),
        "fired",
    )


def test_window_below_min_rows_is_not_evaluated():
    assert simulate_transitions([(1, 49, 49)]) == []
    assert simulate_transitions([(1, 50, 9)]) == []
    assert simulate_transitions([(1, 50, 10)]) == [(6, "fired"), (1 + 2 * DAY, "no_rows")]


def test_old_batch_contributes_at_most_min_rows_to_window():
    single_rows = [(60 * minute, 1, 1) for minute in range(1, 20)]
    assert simulate_transitions([(1, 10**6, 0), *single_rows])[0] == (600, "fired")


def test_ratio_fluctuating_around_threshold_opens_one_alert():
    hit_ratios = np.random.default_rng(0).uniform(0.1, 0.3, 1_000)
    assert [change for _, change in simulate_transitions(generate_traffic(10, 100, hit_ratios))] == ["fired", "no_rows"]


def test_long_window_is_bounded_and_accurate():
    (fired_at, _), _ = simulate_transitions(generate_traffic(1, 10, [0] * 4_000 + [1] * 1_000), min_seconds=3_600.0)
    assert fired_at == pytest.approx(4_000 + 720, abs=60)


@pytest.mark.parametrize("row_count", [0, 49, 50, 3_000, 3_500])
def test_replay_matches_row_by_row_evaluation(row_count):
    flags = np.random.default_rng(0).random(row_count) < np.where(np.arange(row_count) // 500 % 2, 0.01, 0.3)
    expected, is_firing = [], False
    for row in range(49, row_count):
        ratio = flags[row - 49 : row + 1].mean()
        if (ratio <= 0.05) if is_firing else (ratio >= 0.2):
            expected.append(row)
            is_firing = not is_firing
    alerts = replay_share_rules(Rules(items=[]), {"anomaly_rate": flags})
    assert [row for alert in alerts for row in (alert.start_row, alert.end_row) if row is not None] == expected
