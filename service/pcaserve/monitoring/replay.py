"""Replay of the share rules on a table, for backtests of models without a time column."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pcaserve.monitoring.rules import RuleName, Rules
from pcaserve.pca.core.arrays import Mask


class ReplayedAlert(NamedTuple):
    rule: RuleName
    start_row: int  # the row that opened the alert
    end_row: int | None  # the row that resolved it


def replay_share_rules(rules: Rules, flags: Mapping[RuleName, Mask]) -> list[ReplayedAlert]:
    """Return the alerts that the rules would open, in row order, with windows of exactly `min_rows`.

    `flags[rule]` has shape (n_rows,), and is true where a row exceeds the rule's limit at `rules.ALPHA`.
    """
    alerts = []
    for name, is_flagged in flags.items():
        rule = rules.get_rule(name)
        if not rule.enabled:
            continue
        cumulative_counts = np.concatenate([[0], np.cumsum(is_flagged)])
        # ratios[i] belongs to the window that ends at row i + min_rows - 1.
        ratios = (cumulative_counts[rule.min_rows :] - cumulative_counts[: -rule.min_rows]) / rule.min_rows
        threshold_indices = np.flatnonzero((ratios >= rule.share) | (ratios <= rule.resolve_share))
        transitions = threshold_indices[np.diff(ratios[threshold_indices] >= rule.share, prepend=False)].tolist()
        offset = rule.min_rows - 1
        for start, end in zip(transitions[::2], [*transitions[1::2], None], strict=False):
            alerts.append(ReplayedAlert(name, start + offset, None if end is None else end + offset))
    return sorted(alerts, key=lambda alert: alert.start_row)
