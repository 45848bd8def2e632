"""The backtest of a model without `time_column`, which replays the share rules in row order."""

import operator
from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from pcaserve.model import AnomalyOptions, Model
from pcaserve.model.features.blocks import BlockSource
from pcaserve.model.time_series.segments import Segments
from pcaserve.monitoring.measurements import MAX_TOP_FEATURES
from pcaserve.monitoring.replay import replay_share_rules
from pcaserve.monitoring.rules import ALPHA, Rules
from pcaserve.monitoring.schemas import FeatureShare
from pcaserve.pca.core.arrays import Indices, Mask, Vector
from pcaserve.pca.methods.base import DISTANCE, RECONSTRUCTION_ERROR
from pcaserve.registry import LoadedModel
from pcaserve.tables import Table
from pcaserve.timeseries.backtest import BacktestResult
from pcaserve.timeseries.metrics import compute_metrics
from pcaserve.timeseries.schemas import BacktestAlert, BacktestSummary


def backtest_share_rules(
    loaded_model: LoadedModel, blocks: BlockSource, labels: Mask | None, rules: Rules
) -> BacktestResult:
    block_results = blocks.reduce_blocks(partial(_score_block, loaded_model.model), operator.add)
    score, distance_ratio, error_ratio, top_features = map(np.concatenate, zip(*block_results, strict=True))
    # As in the monitor, a row without values has no effect on the rules.
    scored_rows = np.flatnonzero(~np.isnan(score))
    flags: Any = {"anomaly_rate": distance_ratio[scored_rows] > 1, "reconstruction_error": error_ratio[scored_rows] > 1}
    alerting, alerts = np.zeros(len(score), bool), []
    for replayed_alert in replay_share_rules(rules, flags):
        start_row = int(scored_rows[replayed_alert.start_row])
        end_row = None if replayed_alert.end_row is None else int(scored_rows[replayed_alert.end_row])
        alerting[start_row:end_row] = True
        rows = scored_rows[
            replayed_alert.start_row + 1 - rules.get_rule(replayed_alert.rule).min_rows : replayed_alert.end_row
        ]
        alert = BacktestAlert(
            rule=replayed_alert.rule,
            **dict.fromkeys(("series", "started_at", "resolved_at")),
            start_row=start_row,
            end_row=end_row,
            reason=None if end_row is None else "recovered",
            peak_score=float(score[rows].max()),
            top_features=_count_top_features(top_features[rows], loaded_model.model),
        )
        alerts.append(alert)
    one_series = Segments(np.array([0]), np.array([len(score)]))
    summary = BacktestSummary(
        model=loaded_model.name,
        version=loaded_model.version,
        row_count=len(score),
        alert_threshold=None,
        false_alerts_per_week=None,
        alerts=alerts,
        metrics=None if labels is None else compute_metrics(labels, score, alerting, one_series, None, 0),
    )
    return BacktestResult(summary, score, alerting, labels)


def _score_block(model: Model, table: Table, first_row: int) -> list[tuple[Vector, Vector, Vector, Indices]]:
    """Return each row's score, its two statistics relative to the monitor's limits, and its top feature or -1."""
    result = model.anomaly_score(table, AnomalyOptions())
    ratios = result.statistics / model.calibration.compute_limits(ALPHA)[:, None]
    top_features = np.full(len(result.score), -1)
    if explanations := result.compute_explanations(feature_count=1):
        top_features[explanations.rows] = explanations.features[:, 0]
    return [(result.score, ratios[DISTANCE], ratios[RECONSTRUCTION_ERROR], top_features)]


def _count_top_features(top_features: Indices, model: Model) -> list[FeatureShare]:
    """Return the most frequent features in `top_features`, with their relative frequencies. -1 is ignored."""
    counts = Counter(top_features[top_features >= 0].tolist())
    return [
        FeatureShare(name=model.features[index], share=row_count / counts.total())
        for index, row_count in counts.most_common(MAX_TOP_FEATURES)
    ]
