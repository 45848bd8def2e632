"""One-row throughput with a stored key that has model globs, against a server with no keys."""

from concurrent.futures import ThreadPoolExecutor
from statistics import median

import orjson

from benchmarks.harness.load import Load, build_http_load
from benchmarks.harness.servers import Request, start_pcaserve
from benchmarks.results import Result, selection
from benchmarks.suites.serving import BATCHES

BATCH = BATCHES[0]
CASE = f"stored key, {BATCH.format_case('transform')}"
TARGET = 0.97


def run_suite(quick: bool) -> list[Result]:
    if not selection.includes_case(CASE):
        return []
    with start_pcaserve() as server, start_pcaserve(admin_keys="", client_keys="") as keyless_server:
        servers = server, keyless_server
        for target_server in servers:
            BATCH.model.fit_on_server(target_server)
        key_request = {"name": "benchmark", "role": "client", "models": ["other-*", f"{BATCH.model.name}*"]}
        server.key = orjson.loads(server.send_request(Request("/v1/keys", orjson.dumps(key_request))))["key"]
        loads = [build_http_load(target_server, BATCH.build_request("transform")) for target_server in servers]
        # Both servers share one core at the same time, so that drift in the machine's speed affects them equally.
        with ThreadPoolExecutor(len(loads)) as pool:
            rounds = [list(pool.map(measure_rate_per_core, loads)) for _ in range(2 if quick else 9)]
    rate, keyless_rate = map(median, zip(*rounds, strict=True))
    return [Result(CASE, "REST", "no keys", rate, keyless_rate, "req/s", TARGET)]


def measure_rate_per_core(load: Load) -> float:
    return load.measure_throughput(2, BATCH.connection_count) / load.cpu_utilization[-1]
