"""A registry of many models: listings against the plain SQL query, and scoring spread over all of them."""

import json
import sqlite3
from contextlib import closing
from functools import partial
from itertools import cycle

from benchmarks.harness import data
from benchmarks.harness.data import JSON, NPY
from benchmarks.harness.servers import Request, build_fit_request, pin_to_load_core, start_pcaserve
from benchmarks.results import Result, time_pair

LISTINGS = {
    "list 100 of 1,000 models": ("", "SELECT model, count(*), max(version) FROM versions GROUP BY model LIMIT 100"),
    "list 1,000 models": ("?limit=1000", "SELECT model, count(*), max(version) FROM versions GROUP BY model"),
    "list 100 versions": ("/m0/versions", "SELECT version, summary FROM versions WHERE model = 'm0' LIMIT 100"),
    "list 100 events": ("/m0/history", "SELECT * FROM history WHERE model = 'm0' LIMIT 100"),
    "get a document": ("/m0", "SELECT document FROM versions WHERE model = 'm0' AND version = 1"),
}


def run_suite(quick: bool) -> list[Result]:
    round_count, rows = 1 if quick else 5, data.generate_sensor_rows(101, 9)
    with start_pcaserve() as server, pin_to_load_core(), server.open_connection() as connection:
        send_request = partial(server.send_request, connection=connection)
        for index in [*range(1_000), *[0] * 150]:
            send_request(build_fit_request(f"m{index}", 3, data.encode_table(rows, NPY), NPY))
        results = []
        with closing(sqlite3.connect(server.directory / "pcaserve.db")) as database:

            def run_query(query: str) -> str:
                return json.dumps(database.execute(query).fetchall())

            for case, (path, query) in LISTINGS.items():
                seconds = time_pair(
                    partial(send_request, Request(f"/v1/models{path}")), partial(run_query, query), round_count
                )
                results.append(
                    Result(case, "REST", "plain sqlite3 query", *seconds, target=None, note="the baseline has no HTTP")
                )
        body = data.encode_table(rows[:1], JSON)
        requests = [Request(f"/v1/models/m{index}/transform", body) for index in range(1_000)]
        for request in requests:
            send_request(request)
        request_cycle = cycle(requests)
        seconds = time_pair(
            lambda: send_request(next(request_cycle)), partial(send_request, requests[0]), 3 * round_count
        )
        return [
            *results,
            Result("transform 1x9 over 1,000 models", "REST", "pcaserve on one model", *seconds, target=None),
        ]
