"""`stuck_feature`, `missing_feature` and `feature_drift`, with default parameters."""

import numpy as np
import pytest

from pcaserve.model import ScoreOptions
from pcaserve.monitoring.feature_rules import FeatureWindow, extend_feature_window
from pcaserve.monitoring.measurements import Contribution
from pcaserve.monitoring.rules import Rules
from pcaserve.monitoring.sample_scoring import summarize_result
from tests.harness import make_npy_body, wait_until
from tests.model.samples import fit_model, make_table
from tests.monitoring.simulation import RuleSimulation
from tests.monitoring.support import FEATURES, generate_normal_rows, list_alerts, load_tennessee_eastman

COLUMNS = ["normal", "skewed", "level", "rare_flag", "often_zero", "often_missing", "total"]


def generate_mixed_rows(row_count, seed=1):
    generator = np.random.default_rng(seed)
    normal_values, uniform_values = generator.normal(size=(4, row_count)), generator.random((4, row_count))
    return np.column_stack(
        [
            normal_values[0],
            np.exp(normal_values[1]),
            generator.choice([0.1, 0.2, 0.7], row_count),
            uniform_values[0] < 0.005,
            np.where(uniform_values[1] < 0.5, 0, normal_values[2]),
            np.where(uniform_values[2] < 0.4, np.nan, normal_values[3]),
            (uniform_values[3] + 0.3 - uniform_values[3]) + 0.7,  # 1, up to rounding
        ]
    )


def replace_column(rows, index, values):
    rows = rows.copy()
    rows[:, index] = values
    return rows


def summarize_firings(firings):
    return {(firing.rule, firing.features[0]) for firing in firings}


@pytest.fixture(scope="module")
def model():
    return fit_model(generate_mixed_rows(1_000, seed=0), COLUMNS, missing="impute")


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("batch_count", [1, 100])
def test_100000_clean_rows_open_no_alert(model, dtype, batch_count):
    batches = np.split(generate_mixed_rows(100_000).astype(dtype), batch_count)
    assert RuleSimulation(model).send_batches(*batches, interval=3) == []


@pytest.mark.parametrize("row_count", [300, 5_000, 50_000])
def test_sorted_batch_opens_no_alert(model, row_count):
    rows = generate_mixed_rows(row_count)
    batches = [rows[np.argsort(sign * column)] for column in rows.T for sign in (1, -1)]
    assert RuleSimulation(model).send_batches(*batches, interval=60) == []


def test_run_at_end_of_sorted_batch_is_not_continued(model):
    rows = generate_mixed_rows(20_000)
    rows = rows[np.argsort(rows[:, COLUMNS.index("level")])]
    assert RuleSimulation(model).send_batches(rows, rows[-5:], interval=60) == []


def test_categorical_feature_is_reported_with_category_names():
    rows = generate_normal_rows(1_000)
    rows[:, 0] = np.random.default_rng(0).choice([10, 20, 30], len(rows))
    model = fit_model(rows, FEATURES, categorical=["a"], n_components=2)
    result = model.transform(make_table(replace_column(rows, 0, 30), FEATURES), ScoreOptions())
    summary, rule = summarize_result(model, result).features, Rules(items=[]).get_rule("stuck_feature")
    window = extend_feature_window(FeatureWindow(), summary, 0, 1, rule, False)
    assert window.measurement.contributions == [Contribution("a", 1, "30", "20")]


@pytest.mark.parametrize("column", ["normal", "skewed"])
def test_shift_of_one_deviation_opens_and_resolves_drift(model, column):
    simulation, rows, index = RuleSimulation(model), generate_mixed_rows(2_000), COLUMNS.index(column)
    simulation.send_batches(rows[:900])
    firings = simulation.send_batches(*np.split(replace_column(rows, index, rows[:, index] + rows[:, index].std()), 4))
    assert summarize_firings(firings) == {("feature_drift", column)}
    simulation.send_batches(rows)
    assert simulation.firing_rules == set()


def test_significant_but_small_shift_opens_no_alert(model):
    rows = generate_mixed_rows(100_000)
    batches = np.split(replace_column(rows, 0, rows[:, 0] + 0.2), 10)
    assert RuleSimulation(model).send_batches(*batches, interval=3) == []


@pytest.mark.parametrize("batch_size", [1, 40, 400])
@pytest.mark.parametrize("column", ["normal", "level", "often_zero", "often_missing"])
def test_constant_feature_opens_and_resolves_stuck_alert(model, column, batch_size):
    simulation, rows, index = RuleSimulation(model, "stuck_feature"), generate_mixed_rows(400), COLUMNS.index(column)
    stuck_rows = replace_column(rows, index, 0 * rows[:, index])
    assert summarize_firings(simulation.send_batches(*np.split(stuck_rows, 400 // batch_size))) == {
        ("stuck_feature", column)
    }
    simulation.send_batches(rows)
    assert simulation.firing_rules == set()


def test_most_recently_stuck_feature_is_listed_first(model):
    simulation, rows = RuleSimulation(model, "stuck_feature"), replace_column(generate_mixed_rows(400), 0, 0.5)
    assert simulation.send_batches(rows)[-1].features == ["normal"]
    assert simulation.send_batches(replace_column(rows, 1, 2.0))[-1].features == ["skewed", "normal"]


def test_missing_fraction_is_compared_with_training(model):
    simulation, rows = RuleSimulation(model), generate_mixed_rows(500)
    assert simulation.send_batches(*np.split(rows, 50)) == []
    assert summarize_firings(simulation.send_batches(replace_column(rows, 5, np.nan))) == {
        ("missing_feature", "often_missing")
    }
    rows[::3, 0] = np.nan
    assert summarize_firings(simulation.send_batches(rows)) == {("missing_feature", "normal")}


def test_alert_names_each_stuck_or_missing_feature(data_dir):
    columns, training_rows = load_tennessee_eastman(data_dir, "d00")
    model, rows = fit_model(training_rows, columns), load_tennessee_eastman(data_dir, "d00_te")[1]
    for batch_count in (1, 24):
        assert RuleSimulation(model).send_batches(*np.split(rows, batch_count) * 3) == []
    for index, column in enumerate(columns):
        for rule, value in (("stuck_feature", rows[479, index]), ("missing_feature", np.nan)):
            firings = RuleSimulation(model, rule).send_batches(
                np.vstack([rows[:480], replace_column(rows[480:], index, value)])
            )
            assert [firing.features for firing in firings] == [[column]]


def test_feature_rules_fire_on_scoring_requests(server, name):
    server.fit(generate_normal_rows(1_000, seed=0), name, FEATURES, n_components=2)
    rows = generate_normal_rows(2_000)
    rows[:, 0], rows[:, 1] = np.median(rows[:, 0]), rows[:, 1] + 3 * rows[:, 1].std()
    server.score(name, "transform", rows)
    incomplete_body = make_npy_body(replace_column(rows, 7, np.nan))
    assert server.http.post(f"/v1/models/{name}/transform", **incomplete_body).status_code == 422
    for rule, feature in (("stuck_feature", "a"), ("feature_drift", "b"), ("missing_feature", "h")):
        (alert,) = wait_until(lambda rule=rule: list_alerts(server, name, rule=rule))
        assert (alert["severity"], alert["top_features"][0]["name"]) == ("warning", feature)


def test_extreme_score_returns_row_id_only_in_detail(server, name):
    server.fit(generate_normal_rows(500), name, FEATURES, n_components=2)
    rows = generate_normal_rows(3_000)
    rows[1_234, 4] += 50
    table = {"columns": [*FEATURES, "id"], "rows": [[*row, f"row-{index}"] for index, row in enumerate(rows.tolist())]}
    server.http.post(f"/v1/models/{name}/anomaly-score?id_column=id", json=table).raise_for_status()
    (alert,) = wait_until(lambda: list_alerts(server, name, rule="extreme_score"))
    assert server.http.get(f"/v1/alerts/{alert['id']}").json()["row_id"] == "row-1234"
    assert "row-1234" not in str(alert) + server.http.get("/metrics").text
