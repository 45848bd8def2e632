"""The Python client and the command line, against equivalent hand-written code."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import httpx2
import numpy as np
import pandas as pd
from sklearn.base import clone

from benchmarks.harness import data
from benchmarks.harness.models import SENSORS
from benchmarks.harness.peers import SKLEARN
from benchmarks.harness.servers import RESPONSE_TIMEOUT_SECONDS, Server, pin_to_load_core, start_pcaserve
from benchmarks.results import InvalidMeasurement, Result, selection, time_call, time_pair
from pcaserve import Client

PROGRAM = Path(sys.executable).with_name("pcaserve")
PEER_SCRIPT = Path(__file__).parents[1] / "peers" / "sklearn_script.py"
COLUMN_NAMES = [f"sensor_{number}" for number in range(SENSORS.column_count)]
LARGE_ROW_COUNT, SMALL_ROW_COUNT = 100_000, 200
COMMAND_LINE = "command line"
OPERATIONS = ("fit", "transform", "reconstruct", "anomaly-score")


def run_suite(quick: bool) -> list[Result]:
    rounds = 1 if quick else 5
    with (
        start_pcaserve() as server,
        Client(server.url, server.key) as client,
        tempfile.TemporaryDirectory() as directory,
    ):
        client.fit(
            SENSORS.name,
            pd.DataFrame(SENSORS.training_rows, columns=COLUMN_NAMES),
            n_components=SENSORS.component_count,
        )
        with pin_to_load_core():
            return [
                *measure_large_frame(client, Path(directory), rounds),
                *measure_one_row(client, rounds),
                *measure_startup(),
                *measure_commands(server, Path(directory), rounds),
            ]


def measure_large_frame(client: Client, directory: Path, rounds: int) -> Iterator[Result]:
    case = f"Client.transform {data.format_shape(LARGE_ROW_COUNT, SENSORS.column_count)} frame"
    if not (selection.includes_case(case) and selection.includes_peer(SKLEARN.name)):
        return
    rows = SENSORS.generate_rows(LARGE_ROW_COUNT)
    frame = pd.DataFrame(rows, columns=COLUMN_NAMES)
    SENSORS.save_for_peers(directory)
    with (
        SKLEARN.start_server(directory) as peer,
        httpx2.Client(base_url=peer.server.url, timeout=RESPONSE_TIMEOUT_SECONDS) as http_client,
    ):

        def call_peer() -> pd.DataFrame:
            response = http_client.post(
                SKLEARN.protocol.path.format(SENSORS.name), json={"rows": frame.to_numpy().tolist()}
            )
            return pd.DataFrame(response.raise_for_status().json()["rows"], frame.index)

        call_pcaserve = partial(client.transform, SENSORS.name, frame)
        yield compare_calls(case, f"JSON to {SKLEARN.name}", rows, call_pcaserve, call_peer, 10, rounds)


def measure_one_row(client: Client, rounds: int) -> Iterator[Result]:
    model, row = client.download(SENSORS.name), SENSORS.generate_rows(1)
    for table_type, make_table in (("array", np.asarray), ("frame", partial(pd.DataFrame, columns=COLUMN_NAMES))):
        if selection.includes_case(case := f"downloaded transform {data.format_shape(*row.shape)} {table_type}"):
            pipeline = clone(SENSORS.reference_pipeline).set_output(
                transform="pandas" if table_type == "frame" else "default"
            )
            pipeline, table = pipeline.fit(make_table(SENSORS.training_rows)), make_table(row)
            call_pcaserve, call_peer = partial(model.transform, table), partial(pipeline.transform, table)
            yield compare_calls(case, "scikit-learn's pipeline", row, call_pcaserve, call_peer, 20, 5 * rounds)


def compare_calls(
    case: str, peer: str, rows: data.Matrix, call_pcaserve: Callable, call_peer: Callable, target: float, rounds: int
) -> Result:
    SENSORS.check_scores("pcaserve", rows, np.asarray(call_pcaserve()), ddof=1)
    SENSORS.check_scores(peer, rows, np.asarray(call_peer()))
    return Result(case, "Python", peer, *time_pair(call_pcaserve, call_peer, rounds), target=target)


def measure_startup() -> Iterator[Result]:
    commands = {
        "pcaserve --help": [PROGRAM, "--help"],
        "import pcaserve_client": [sys.executable, "-c", "from pcaserve_client import Client"],
    }
    for case, command in commands.items():
        if selection.includes_case(case):
            call = partial(subprocess.check_output, command)
            yield Result(case, COMMAND_LINE, "limit", statistics.median(time_call(call) for _ in range(9)), 0.3)


def build_command_runner(server: Server, directory: Path) -> Callable[[list[object]], object]:
    environment = os.environ | {"PCASERVE_URL": server.url, "PCASERVE_API_KEY": server.key or ""}
    return partial(subprocess.run, cwd=directory, env=environment, check=True, capture_output=True)


def measure_commands(server: Server, directory: Path, rounds: int) -> Iterator[Result]:
    """Time each command from CSV to CSV, including process startup."""
    run_command = build_command_runner(server, directory)
    for row_count in (SMALL_ROW_COUNT, LARGE_ROW_COUNT):
        name, shape = f"rows{row_count}", data.format_shape(row_count, SENSORS.column_count)
        cases = {operation: f"pcaserve {operation} {shape} CSV" for operation in OPERATIONS}
        if not any(map(selection.includes_case, cases.values())):
            continue
        pd.DataFrame(SENSORS.generate_rows(row_count), columns=COLUMN_NAMES).to_csv(directory / "rows.csv", index=False)
        for operation, case in cases.items():
            options = ["-n", str(SENSORS.component_count)] if operation == "fit" else ["-o", "pcaserve.csv"]
            call_pcaserve = partial(run_command, [PROGRAM, operation, name, "rows.csv", *options])
            call_peer = partial(
                run_command,
                [sys.executable, PEER_SCRIPT, operation, "rows.csv", "peer.csv", str(SENSORS.component_count)],
            )
            if operation == "fit" or selection.includes_case(case):
                call_pcaserve(), call_peer()
            if selection.includes_case(case):
                if operation != "fit":
                    check_files(case, directory)
                yield Result(
                    case, COMMAND_LINE, "pandas + scikit-learn script", *time_pair(call_pcaserve, call_peer, rounds)
                )


def check_files(case: str, directory: Path) -> None:
    """Raise `InvalidMeasurement` unless the columns of the two CSV results are equal up to sign and scale."""
    our_table, peer_table = pd.read_csv(directory / "pcaserve.csv"), pd.read_csv(directory / "peer.csv")
    if not (our_table[peer_table.columns].corrwith(peer_table).abs() > 1 - 1e-9).all():
        raise InvalidMeasurement(f"{case}: the two results differ")
