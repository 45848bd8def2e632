"""The time-series calls of the Python client. The documentation tests cover the commands."""

from datetime import UTC, datetime

import pandas as pd
import pytest

from pcaserve import Client
from pcaserve.errors import NotFound
from tests.timeseries.support import START_SECONDS, add_fault, generate_fleet


def to_indexed_frame(frame):
    """Return a frame with a timestamp index in a time zone other than UTC."""
    table = frame.to_pandas()
    return table.set_index(pd.to_datetime(table.pop("time"), unit="s", utc=True).dt.tz_convert("Asia/Kolkata"))


def test_time_series_calls_accept_frames_with_datetime_index(server, name):
    client, rows = Client(server.url), to_indexed_frame(add_fault(generate_fleet(300, 60), "h1", "disk", 20, 350))
    client.fit(name, to_indexed_frame(generate_fleet(0, 300)), time_column="time", series_column="host")
    assert client.observe(name, rows)["score"] == pytest.approx(client.backtest(name, rows)["score"])
    assert [item["series"] for item in client.series(name, state="alerting")] == ["h1"]

    start = datetime.fromtimestamp(START_SECONDS + 60 * 358, UTC)
    items = client.observations(name, "h1", start=start)
    assert [item["values"]["disk"] for item in items] == rows.query("host == 'h1'")["disk"].tolist()[-2:]
    assert client.refit(name, end=start)["n_samples"] == 2 * 59 + 40
    assert client.reset_series(name) == {"reset_count": 3}
    client.delete_series(name, "h1")
    with pytest.raises(NotFound):
        client.reset_series(name, "h1")
    client.delete_source(name)
    assert not client.source(name)["enabled"]
