"""Fits with `time_column`, and the scores of their detectors."""

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import load_breast_cancer, load_iris, load_wine

from pcaserve.errors import Invalid
from pcaserve.model import FitOptions, fit_new_model
from pcaserve.model.time_series.drift import find_drift
from pcaserve.tables import read_polars_frame
from pcaserve.timeseries.alert_rules import RuleSettings
from pcaserve.timeseries.scoring import SeriesGroup, SeriesModel, score_series
from tests.timeseries.support import FEATURES, START_SECONDS, add_fault, generate_fleet, select_steps


def fit_frame(frame, **options):
    result = fit_new_model(
        read_polars_frame(frame), FitOptions(**{"time_column": "time", "series_column": "host"} | options)
    )
    return SeriesModel(result.model, result.training_state.time_series)


def score_frame(model, frame):
    rows, _, record_indices = model.reader.read_rows(read_polars_frame(frame)).sort_distinct_rows()
    settings = RuleSettings(1, model.detector.compute_alert_threshold(1), True, True)
    return score_series(model, rows, SeriesGroup.from_training(model.detector, rows.names), settings)[0][record_indices]


def get_finding_codes(model):
    return {finding.code for finding in model.model.metadata.findings}


@pytest.fixture(scope="module")
def fleet_model():
    return fit_frame(generate_fleet(0, 2_000))


def test_summary_has_interval_series_count_and_time_range(fleet_model):
    metadata = fleet_model.model.metadata
    assert metadata.features == FEATURES
    assert metadata.time_series.model_dump(exclude={"alert_threshold"}) == {
        "time_column": "time",
        "series_column": "host",
        "interval_seconds": 60,
        "series_count": 3,
        "seasonal_period_seconds": None,
        "start": "2026-01-05T00:00:00Z",
        "end": "2026-01-06T09:19:00Z",
    }


def test_row_order_and_repeated_rows_do_not_change_the_detector(fleet_model):
    frame, new_rows = generate_fleet(0, 2_000), generate_fleet(2_000, 100)
    model = fit_frame(pl.concat([frame, frame[:2_000]]).sample(fraction=1, shuffle=True, seed=0))
    np.testing.assert_allclose(score_frame(model, new_rows)["score"], score_frame(fleet_model, new_rows)["score"])
    assert "duplicate_timestamps" in get_finding_codes(model)


@pytest.mark.parametrize("alpha", [0.01, 0.05])
def test_alpha_is_the_fraction_of_normal_rows_flagged(alpha):
    records = score_frame(fit_frame(generate_fleet(0, 2_000), alpha=alpha), generate_fleet(2_000, 4_000))
    assert alpha / 2 < np.mean(records["score"] > 1) < alpha * 1.6


def test_missing_cells_and_irregular_rows_alert_only_on_fault(fleet_model):
    generator, frame = np.random.default_rng(0), add_fault(generate_fleet(2_000, 1_500), "h0", "cpu", 10, 3_480)
    frame = frame.with_columns(pl.when(pl.Series(generator.random(len(frame)) > 0.2)).then(name) for name in FEATURES)
    frame = frame.filter(generator.random(len(frame)) < 0.7).filter(~select_steps("h1", 2_200, 3_000))
    alerting_rows = frame.filter(score_frame(fleet_model, frame)["alerting"])
    assert len(alerting_rows) >= 10
    assert alerting_rows.equals(alerting_rows.filter(select_steps("h0", 3_480)))


def test_training_rows_may_have_missing_cells():
    generator, frame = np.random.default_rng(0), generate_fleet(0, 2_000)
    frame = frame.with_columns(pl.when(pl.Series(generator.random(len(frame)) > 0.15)).then(name) for name in FEATURES)
    model = fit_frame(frame.with_columns(pl.when(pl.col("host") != "h2").then("disk")))
    assert np.mean(score_frame(model, generate_fleet(2_000, 2_000))["score"] > 1) < 0.025


@pytest.mark.parametrize("scale", [0.2, 1, 30])
def test_fault_in_new_series_is_detected_at_any_scale(fleet_model, scale):
    frame = add_fault(generate_fleet(2_000, 220, hosts=[9]), "h9", "disk", 10 * 1.9, 2_200)
    records = score_frame(fleet_model, frame.with_columns(pl.col(FEATURES) * scale + 5_000))
    assert 200 <= records["alerting"].argmax() < 205


def test_fault_is_detected_despite_extreme_training_value():
    model = fit_frame(add_fault(generate_fleet(0, 1_000, hosts=[0]), "h0", "cpu", 1e6, 500, 501))
    frame = add_fault(generate_fleet(1_000, 20, hosts=[0]), "h0", "cpu", 10, 1_010)
    assert score_frame(model, frame)["alerting"].argmax() == 10


def test_feature_that_was_constant_alerts_when_it_changes():
    model = fit_frame(generate_fleet(0, 500, hosts=[0]).with_columns(errors=0.0))
    frame = generate_fleet(500, 20, hosts=[0]).with_columns(errors=select_steps("h0", 510).cast(float))
    records = score_frame(model, frame)
    assert (records["alerting"].argmax(), records["top_features"][10, 0]) == (10, 5)


@pytest.mark.parametrize(("day_count", "weekend_level", "period_days"), [(5, 1, 1), (29, 1, 1), (29, 0.2, 7)])
def test_seasonal_profile_detects_value_at_wrong_phase(day_count, weekend_level, period_days):
    frame = generate_fleet(0, 48 * (day_count + 7), hosts=[0]).with_columns(time=START_SECONDS + 1_800 * pl.row_index())
    day = (pl.col("time") - START_SECONDS) / 86_400
    load = 20 * (day % 1).is_between(0.3, 0.7) * pl.when(day % 7 >= 5).then(weekend_level).otherwise(1)
    frame = frame.with_columns(pl.col(FEATURES) + load)
    training_rows, new_rows = frame[: 48 * day_count], frame[48 * day_count :]
    model = fit_frame(training_rows)
    assert model.model.metadata.time_series.seasonal_period_seconds == period_days * 86_400
    new_rows = new_rows.with_columns(pl.col(FEATURES) + 20 * (pl.row_index() == 48 * 6 + 2))
    assert score_frame(model, new_rows)["alerting"].argmax() == 48 * 6 + 2


@pytest.mark.parametrize(
    ("frame", "options", "code"),
    [
        (generate_fleet(0, 100), {"series_column": None}, "duplicate_timestamps"),
        (generate_fleet(0, 15, hosts=[0]), {}, "too_few_rows"),
        (generate_fleet(0, 3, hosts=range(20)), {}, "too_few_rows"),
    ],
)
def test_invalid_time_series_is_rejected(frame, options, code):
    with pytest.raises(Invalid) as error:
        fit_frame(frame, **options)
    assert error.value.code == code


def test_fit_without_time_column_reports_drift():
    def find_drifting_columns(frame):
        findings = fit_new_model(read_polars_frame(frame), FitOptions(include=FEATURES)).model.metadata.findings
        return [*finding.columns for finding in findings if finding.code == "drifting_rows"]

    frame = generate_fleet(0, 1_000, hosts=[0]).select(FEATURES)
    assert find_drifting_columns(frame) == []
    assert find_drifting_columns(frame.with_columns(pl.col("disk").sort())) == []
    assert find_drifting_columns(frame.with_columns(pl.col("disk") + pl.row_index() / 200)) == ["disk"]


@pytest.mark.parametrize("load_dataset", [load_wine, load_iris, load_breast_cancer])
def test_rows_sorted_by_class_have_no_drift_finding(load_dataset):
    rows, labels = load_dataset(return_X_y=True)
    assert find_drift(rows[np.argsort(labels, kind="stable")], list(map(str, range(rows.shape[1])))) is None


def test_random_walk_with_step_has_drift_finding():
    walk = np.random.default_rng(0).normal(size=(1_000, 2)).cumsum(axis=0) + 100 * (np.arange(1_000) > 500)[:, None]
    assert find_drift(walk, ["a", "b"]).columns == ["a", "b"]
