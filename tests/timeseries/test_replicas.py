"""Observations across replicas and crashes, and their limits."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial

import httpx2
import polars as pl
import pytest

from pcaserve.operations.service import Service
from pcaserve.settings import Settings
from pcaserve.timeseries.maintenance import SeriesMaintenance
from tests.harness import Server
from tests.timeseries.support import ModelClient, add_fault, generate_fleet


def test_observations_match_backtest_across_replicas_and_sigkill(fleet, tmp_path):
    frame = add_fault(add_fault(generate_fleet(1_000, 240), "h1", "disk", 12, 1_050, 1_130), "h2", "cpu", 20, 1_200)
    expected, scores = fleet.run_backtest(frame), []

    def observe_until_killed(model, batch):
        with suppress(httpx2.TransportError):
            return model.observe_rows(batch)

    with Server(tmp_path, fleet.server.database_url) as server, ThreadPoolExecutor() as executor:
        replica = fleet.bind_server(server)
        for index, batch in enumerate(frame.iter_slices(40)):
            future = executor.submit(observe_until_killed, replica, batch)
            if index == 8:
                server.kill()
            response = fleet.observe_rows(batch)
            scores += response["score"]
            if index < 8:
                assert future.result()["score"] == response["score"]
                assert future.result()["duplicate_count"] + response["duplicate_count"] == 40

    assert scores == pytest.approx(expected["score"], rel=1e-9)
    assert [item["row_count"] for item in fleet.list_items("/series")] == [240] * 3
    fields = "series", "started_at", "resolved_at"
    assert len(expected["alerts"]) == 2
    assert [[alert[field] for field in fields] for alert in fleet.list_alerts()] == [
        [alert[field] for field in fields] for alert in expected["alerts"]
    ]


def test_series_count_row_count_and_age_are_limited(create_database, tmp_path):
    limits = {"max_series": 3, "max_stored_observations": 300}
    with Server(tmp_path, create_database(), **limits) as server:
        model = ModelClient.fit_fleet(server)
        frame = add_fault(generate_fleet(1_000, 150), "h1", "disk", 20, 1_140)
        model.observe_rows(frame[:240])
        model.observe_rows(frame[240:])
        row_counts = pl.DataFrame(model.list_items("/observations", limit=1_000)).group_by("series").len()
        assert all(95 < row_count <= 102 for row_count in row_counts["len"])
        assert row_counts["len"].sum() <= 300
        assert model.observe_rows(frame[:3])["late_count"] == 3
        assert model.observe_rows(generate_fleet(1_150, 1, hosts=[0, 5]), 413)["code"] == "too_many_series"
        assert [item["row_count"] for item in model.list_items("/series")] == [150] * 3

        service = Service(Settings(database_url=server.database_url))
        with closing(service.database):
            for days, series_count in ((34, 3), (36, 0)):
                clock = partial(float, time.time() + days * 86_400)
                SeriesMaintenance(
                    service.settings, service.database, service.monitor, clock
                ).delete_expired_observations()
                assert len(model.list_items("/series")) == series_count
        assert model.list_items("/observations") == []
        assert model.summarize_alerts() == [("series_anomaly", "h1", "series_deleted")]
