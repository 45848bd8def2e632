import weakref

import numpy as np
import pytest

from tests.model.samples import add_missing_values, fit_model, score_anomalies
from tests.monitoring.support import FEATURES, build_report, build_sample, generate_faulty_rows, generate_normal_rows


@pytest.mark.parametrize(
    "batch_sizes", [[1] * 6_000, [6_000], [1] * 2_000 + [4_000], [4_000] + [1] * 2_000, [30] * 200]
)
def test_sample_is_uniform_and_ordered(batch_sizes):
    batches = np.split(np.arange(6_000.0)[:, None], np.cumsum(batch_sizes)[:-1])
    samples = [build_sample(*batches).to_matrix().ravel() for _ in range(20)]
    assert all(200 < len(rows) <= 512 and (np.diff(rows) > 0).all() for rows in samples)
    indices = np.concatenate(samples).astype(int)
    # The sample is uniform over the quarters of the stream, and over four hosts that report in a fixed order.
    for groups in (indices // 1_500, indices % 4):
        np.testing.assert_allclose(np.bincount(groups) / len(indices), 0.25, atol=0.025)


@pytest.mark.parametrize("row_count", [1, 100, 100_000])
def test_sample_keeps_no_reference_to_request_body(row_count):
    body = np.zeros((row_count, 4), np.float32)
    body.flags.writeable = False
    sample, reference = build_sample(body[:, :3]), weakref.ref(body)
    del body
    assert reference() is None
    assert sample.row_count == row_count


def test_small_batch_is_counted_exactly(sensor_fit):
    rows = np.vstack([generate_normal_rows(400), generate_faulty_rows(100)])
    statistics = build_report(sensor_fit.model, rows).statistics
    for statistic in ("distance", "reconstruction_error"):
        result, hit_count = score_anomalies(sensor_fit.model, rows, statistic=statistic), getattr(statistics, statistic)
        assert (hit_count.total, hit_count.hits) == (500, result.is_anomaly.sum())
        assert hit_count.max_score == pytest.approx(result.score.max())
    for probability in (0.1, 0.5, 0.9):
        expected = np.quantile(result.score, probability)
        assert statistics.estimate_ratio_quantile(probability) == pytest.approx(expected, rel=0.1)


def test_rows_have_equal_weight_regardless_of_batch_size(sensor_fit):
    batches = [*np.split(generate_faulty_rows(1_000), 1_000), generate_normal_rows(99_000)]
    statistics = build_report(sensor_fit.model, *batches).statistics
    assert statistics.row_count == 100_000
    assert statistics.reconstruction_error.hit_ratio < 0.05


@pytest.mark.parametrize("method", ["standard", "probabilistic", "sparse", "kernel"])
def test_faulty_feature_has_largest_contribution(method):
    model = fit_model(generate_normal_rows(300), FEATURES, method=method, n_components=2)
    rows, huge_rows = generate_faulty_rows(60), generate_faulty_rows(60, offset=1e200)
    incomplete_batches = [
        np.hstack([batch[:, :3], add_missing_values(batch[:, 3:], 0.2)]) for batch in (rows, huge_rows)
    ]
    for batch in (rows, rows.astype(np.float32), huge_rows, *incomplete_batches):
        statistics = build_report(model, batch).statistics
        assert statistics.distance.hit_ratio > 0.95
        assert statistics.distance.get_top_contributions()[0][0] == "c"
        assert np.isfinite([statistics.error_ratio_sum, statistics.estimate_ratio_quantile(0.99)]).all()


def test_full_rank_model_has_no_reconstruction_error():
    model = fit_model(generate_normal_rows(300), n_components=len(FEATURES))
    statistics = build_report(model, generate_faulty_rows(50)).statistics
    assert (statistics.reconstruction_error.hit_ratio, statistics.distance.hit_ratio) == (0, 1)
