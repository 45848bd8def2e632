"""`AsyncClient` runs the same request logic as `Client`, without blocking the event loop."""

import asyncio
import socket

import pytest
from numpy.testing import assert_allclose

from pcaserve import AsyncClient
from pcaserve.errors import NotFound, Unavailable
from pcaserve_client import scoring
from tests.client.samples import ReferencePCA, make_rows


def test_concurrent_calls_fit_score_and_download(server, name, frame, tmp_path, monkeypatch):
    monkeypatch.setattr(scoring, "MAX_BATCH_BYTES", 2_000)
    frame.to_csv(tmp_path / "plant.csv", index=False)

    async def run_calls():
        async with AsyncClient(server.url) as client:
            await client.fit(name, tmp_path / "plant.csv", n_components=2, id_column="tag")
            with pytest.raises(NotFound):
                await client.describe(f"{name}@2")
            return await asyncio.gather(
                client.transform(name, frame), client.transform(name, make_rows()), client.download(name)
            )

    frame_scores, array_scores, local_model = asyncio.run(run_calls())
    assert frame_scores["tag"].equals(frame["tag"])
    for scores in (frame_scores[["PC1", "PC2"]], array_scores, local_model.transform(make_rows())):
        assert_allclose(scores, ReferencePCA(make_rows()).transform(make_rows()), atol=1e-10)


def test_pending_request_does_not_block_other_tasks_and_times_out(server):
    async def run_calls(unresponsive_url):
        async with AsyncClient(unresponsive_url, timeout=None) as stalled_client, AsyncClient(server.url) as client:
            pending_task = asyncio.create_task(stalled_client.health())
            assert (await client.health())["status"] == "ok"
            assert pending_task.cancel()
            await asyncio.wait([pending_task])
        async with AsyncClient(unresponsive_url, timeout=0.01) as client:
            await client.health()

    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(Unavailable) as error_info:
        asyncio.run(run_calls(f"http://127.0.0.1:{listener.getsockname()[1]}"))
    assert error_info.value.code == "timeout"
