"""Synthetic fleets, and a model on a running server."""

import io
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from tests.harness import Server, make_unique_name

FEATURES = ["cpu", "memory", "disk", "network", "latency"]
START_SECONDS = 1_767_571_200  # 2026-01-05T00:00:00Z
TRAINING_STEPS = 1_000


def generate_values(step_count, seed):
    """Return correlated, autocorrelated features with a deviation near 1."""
    generator = np.random.default_rng(seed)
    noise = 0.8 * generator.normal(size=(step_count + 2, 1))
    noise = noise + 0.6 * generator.normal(size=(step_count + 2, len(FEATURES)))
    return 0.8 * noise[2:] + 0.5 * noise[1:-1] + 0.3 * noise[:-2]


def generate_fleet(first_step, step_count, hosts=range(3)):
    """Return one row per host and minute, in time order. Host `h3` has a level of 30 and a deviation near 1.3."""
    steps = np.arange(first_step, first_step + step_count)
    frames = [
        pl.DataFrame(10 * host + (1 + host / 10) * generate_values(step_count, [host, first_step]), FEATURES).select(
            pl.Series("time", START_SECONDS + 60 * steps), pl.lit(f"h{host}").alias("host"), pl.all()
        )
        for host in hosts
    ]
    return pl.concat(frames).sort("time", maintain_order=True)


def select_steps(host, first_step, stop_step=10**6):
    step_index = (pl.col("time") - START_SECONDS) // 60
    return (pl.col("host") == host) & step_index.is_between(first_step, stop_step, closed="left")


def add_fault(frame, host, feature, offset, first_step, stop_step=10**6):
    return frame.with_columns(pl.col(feature) + offset * select_steps(host, first_step, stop_step))


def make_arrow_body(frame):
    file = io.BytesIO()
    frame.write_ipc_stream(file)
    return {"content": file.getvalue(), "headers": {"Content-Type": "application/vnd.apache.arrow.stream"}}


def to_float_array(values):
    return np.array(values, float)


@dataclass(frozen=True)
class ModelClient:
    server: Server
    name: str

    @classmethod
    def fit_fleet(cls, server, hosts=range(3)):
        model = cls(server, make_unique_name())
        model.fit_rows(generate_fleet(0, TRAINING_STEPS, hosts))
        return model

    def bind_server(self, server):
        return replace(self, server=server)

    def send_request(self, method, path, expected_status=200, **arguments):
        response = self.server.http.request(method, f"/v1/models/{self.name}{path}", **arguments)
        assert response.status_code == expected_status, response.text
        return response.json() if response.content else None

    def fit_rows(self, frame, **options):
        options = {"time_column": "time", "series_column": "host"} | options
        options = {name: value for name, value in options.items() if value is not None}
        return self.send_request("POST", "/fit", 201, params=options, **make_arrow_body(frame))

    def observe_rows(self, frame, expected_status=200):
        return self.send_request("POST", "/observations", expected_status, **make_arrow_body(frame))

    def run_backtest(self, frame, **options):
        return self.send_request("POST", "/backtest", params=options, **make_arrow_body(frame))

    def list_items(self, path, **query):
        items = []
        while True:
            page = self.send_request("GET", path, params=query)
            items += page["items"]
            if page["next"] is None:
                return items
            query["cursor"] = page["next"]

    def get_states(self):
        return {item["series"]: item["state"] for item in self.list_items("/series")}

    def list_alerts(self, **query):
        """Return the alerts, oldest first."""
        response = self.server.http.get("/v1/alerts", params={"model": self.name, "order": "asc"} | query)
        return response.raise_for_status().json()["items"]

    def summarize_alerts(self, **query):
        return [(alert["rule"], alert["series"], alert["reason"]) for alert in self.list_alerts(**query)]
