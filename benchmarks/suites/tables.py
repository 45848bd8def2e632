"""Tables through REST: a few rows in each format against pcaserve's own JSON, and the preview of a large file."""

from functools import partial

import numpy as np
import polars as pl

from benchmarks.harness.servers import Request, pin_to_load_core, start_pcaserve
from benchmarks.results import Result, selection, time_call, time_pair
from benchmarks.suites.calls import NARROW, check_response, encode_body
from pcaserve.tables import ARROW, CSV, JSON, PARQUET

TARGETS = {"CSV": (CSV, 0.5), "Arrow": (ARROW, 0.5), "Parquet": (PARQUET, None)}
PREVIEW_CASE = "preview 100 MB CSV, upload included"


def run_suite(quick: bool) -> list[Result]:
    results = []
    with start_pcaserve() as server, server.open_connection() as connection:
        NARROW.fit_on_server(server)
        rows, path = NARROW.generate_rows(3), f"/v1/models/{NARROW.name}/transform"
        send_json = partial(server.send_request, Request(path, encode_body(rows, JSON), JSON, JSON), connection)
        with pin_to_load_core():
            for name, (media_type, target) in TARGETS.items():
                if selection.includes_case(case := f"transform 3x37 {name}"):
                    request = Request(path, encode_body(rows, media_type), media_type, media_type)
                    check_response(NARROW, server, request, rows)
                    seconds = time_pair(
                        partial(server.send_request, request, connection), send_json, 3 if quick else 15
                    )
                    results.append(Result(case, "REST", "pcaserve as JSON", *seconds, target=target))
            if selection.includes_case(PREVIEW_CASE):
                request = Request("/v1/tables/preview", build_large_csv(), CSV, JSON)
                seconds_per_call = min(time_call(partial(server.send_request, request, connection)) for _ in range(3))
                results.append(Result(PREVIEW_CASE, "REST", "limit", seconds_per_call, 1.0))
    return results


def build_large_csv() -> bytes:
    """Return 100 MB of CSV with a text id, a timestamp and 30 numeric columns."""
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(360_000, 30)).round(5))
    index = pl.int_range(frame.height)
    frame = frame.with_columns(id=pl.format("r{}", index), time=pl.from_epoch(1_700_000_000 + index))
    return frame.write_csv().encode()
