"""Throughput of the scoring calls: against the fastest peer, against each other, and with monitoring off."""

import statistics
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import orjson

from benchmarks.harness import data
from benchmarks.harness.data import JSON, NPY
from benchmarks.harness.load import Load, build_http_load, measure_concurrent_throughput
from benchmarks.harness.models import EMBEDDINGS, SENSORS, BenchmarkModel
from benchmarks.harness.peers import PEERS, RunningPeer
from benchmarks.harness.report import format_number
from benchmarks.harness.servers import Request, Server, start_pcaserve
from benchmarks.results import InvalidMeasurement, Result, run_interleaved_trials, selection

OPERATIONS = ("transform", "reconstruct", "anomaly-score")
PCASERVE_NAME = "pcaserve"
MONITORING_TARGET = 0.9


@dataclass(frozen=True, slots=True)
class Batch:
    model: BenchmarkModel
    row_count: int
    media_type: str
    # `transform` against the fastest peer, and `anomaly-score` against pcaserve's `transform`.
    target: float
    anomaly_target: float | None = None

    @property
    def connection_count(self) -> int:
        """The number of connections that saturates one core. More would only be interrupted at the end of a round."""
        return 16 if self.row_count == 1 else 3

    def format_case(self, operation: str) -> str:
        format_name = "JSON" if self.media_type == JSON else "binary"
        return f"{operation} {data.format_shape(self.row_count, self.model.column_count)} {format_name}"

    def build_request(self, operation: str) -> Request:
        body = data.encode_table(self.model.generate_rows(self.row_count), self.media_type)
        return Request(f"/v1/models/{self.model.name}/{operation}", body, self.media_type, accept=self.media_type)


BATCHES = (
    Batch(SENSORS, 1, JSON, target=3, anomaly_target=1 / 1.3),
    Batch(SENSORS, 1_000, JSON, target=3, anomaly_target=1 / 1.3),
    Batch(EMBEDDINGS, 256, JSON, target=3, anomaly_target=1 / 2),
    Batch(EMBEDDINGS, 256, NPY, target=1.8),
    Batch(SENSORS, 10_000, NPY, target=1.8),
)


def run_suite(quick: bool) -> list[Result]:
    batches = [batch for batch in BATCHES if selection.includes_case(batch.format_case("transform"))]
    with start_pcaserve() as server, start_pcaserve() as second_server:
        for model, target_server in product((SENSORS, EMBEDDINGS), (server, second_server)):
            model.fit_on_server(target_server)
        return [
            *compare_with_peers(server, batches, quick),
            *compare_anomaly_score_with_transform(server, second_server, quick),
            *measure_monitoring_cost(server, second_server, quick),
        ]


def compare_with_peers(server: Server, batches: Sequence[Batch], quick: bool) -> Iterator[Result]:
    if not batches:
        return
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for model in {batch.model for batch in batches}:
            model.save_for_peers(directory)
        peers = [
            stack.enter_context(peer.start_server(directory)) for peer in PEERS if selection.includes_peer(peer.name)
        ]
        for batch in batches:
            loads = {PCASERVE_NAME: build_transform_load(server, batch), **build_peer_loads(peers, batch)}
            yield compare_throughput(batch.format_case("transform"), batch, loads, batch.target, quick)


def build_transform_load(server: Server, batch: Batch) -> Load:
    request = batch.build_request("transform")
    scores = data.decode_table(server.send_request(request), batch.media_type)
    batch.model.check_scores(PCASERVE_NAME, batch.model.generate_rows(batch.row_count), scores, ddof=1)
    return build_http_load(server, request)


def build_peer_loads(peers: Sequence[RunningPeer], batch: Batch) -> dict[str, Load]:
    rows, loads = batch.model.generate_rows(batch.row_count), {}
    for running_peer in peers:
        if batch.media_type == JSON:
            name, build_load = running_peer.peer.name, running_peer.build_json_load
        elif running_peer.peer.grpc_messages:
            name, build_load = f"{running_peer.peer.name}, gRPC", running_peer.build_grpc_load
        else:
            continue
        scores, loads[name] = build_load(batch.model.name, rows)
        batch.model.check_scores(name, rows, scores)
    return loads


def compare_anomaly_score_with_transform(server: Server, second_server: Server, quick: bool) -> Iterator[Result]:
    for batch in BATCHES:
        case = batch.format_case("anomaly-score")
        if batch.anomaly_target and selection.includes_case(case):
            request = batch.build_request("anomaly-score")
            flagged_fraction = statistics.fmean(orjson.loads(server.send_request(request))["is_anomaly"])
            if flagged_fraction > 0.05:
                raise InvalidMeasurement(f"{case}: {flagged_fraction:.0%} of the normal rows were flagged")
            requests = [request, batch.build_request("transform")]
            rates = measure_concurrent_throughput([server, second_server], requests, batch.connection_count, quick)
            yield Result(case, "REST", "transform", *rates, "req/s", batch.anomaly_target)


def measure_monitoring_cost(server: Server, second_server: Server, quick: bool) -> Iterator[Result]:
    for operation in OPERATIONS:
        for batch in BATCHES:
            case = f"monitoring, {batch.format_case(operation)}"
            if selection.includes_case(case):
                requests = [batch.build_request(operation), batch.build_request(f"{operation}?monitor=false")]
                rates = measure_concurrent_throughput([server, second_server], requests, batch.connection_count, quick)
                yield Result(case, "REST", "monitor=false", *rates, "req/s", MONITORING_TARGET)


def compare_throughput(case: str, batch: Batch, loads: Mapping[str, Load], target: float, quick: bool) -> Result:
    """Compare pcaserve with the fastest peer in `loads`, and list the slower peers in the result's `note`."""
    trials = {name: partial(load.measure_throughput, 1, batch.connection_count) for name, load in loads.items()}
    rates = run_interleaved_trials(trials, 1 if quick else 9)
    peer_names = sorted(rates.keys() - {PCASERVE_NAME}, key=rates.__getitem__, reverse=True)
    note_parts = [f"{name} {format_number(rates[name])}" for name in peer_names[1:]]
    for name in [PCASERVE_NAME, *peer_names[:1]]:
        if (utilization := statistics.median(loads[name].cpu_utilization)) < 0.9:
            note_parts.append(f"{name} used only {utilization:.0%} of its core")
    peer = peer_names[0] if peer_names else ""
    return Result(case, "REST", peer, rates[PCASERVE_NAME], rates.get(peer), "req/s", target, "; ".join(note_parts))
