"""The commands against a real server, run in process except where the test needs a terminal or an exit code."""

import io
import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from pcaserve import Client, LocalModel, cli
from pcaserve.cli.output import print_table
from pcaserve.errors import Conflict, Invalid
from tests.client.samples import FEATURES, ReferencePCA, make_frame, make_rows
from tests.harness import Server, find_free_port

SCORES = ReferencePCA(make_rows()).transform(make_rows())
PROGRAM = [sys.executable, "-m", "pcaserve"]


@pytest.fixture
def run_command(server, tmp_path, monkeypatch, capfdbinary):
    monkeypatch.setenv("PCASERVE_URL", server.url)
    monkeypatch.delenv("PCASERVE_API_KEY", raising=False)
    monkeypatch.chdir(tmp_path)
    make_frame().to_csv("plant.csv", index=False)

    def run_command(command_line, stdin=b"", expected_status=0):
        monkeypatch.setattr(sys, "argv", ["pcaserve", *command_line.split()])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        stdout, stderr = capfdbinary.readouterr()
        assert exit_info.value.code == expected_status, stderr
        return SimpleNamespace(stdout_bytes=stdout, stdout=stdout.decode(errors="replace"), stderr=stderr.decode())

    return run_command


@pytest.fixture
def model(run_command, name):
    run_command(f"fit {name} plant.csv -n 2 --id-column tag")
    return name


def test_fit_prints_summary_or_json(run_command, model):
    stdout = run_command(f"fit {model} plant.csv -n 2 --exclude tag").stdout
    assert f"{ReferencePCA(make_rows()).pca.explained_variance_ratio_[0]:.1%}" in stdout
    assert f"pcaserve alias {model} default 2" in stdout
    document = json.loads(run_command(f"partial-fit {model} plant.csv --promote --json").stdout)
    assert (document["n_samples"], document["aliases"], document["features"]) == (240, ["default"], FEATURES)


def test_results_are_written_to_pipes_and_files(run_command, model, tmp_path):
    piped_scores = pl.read_csv(run_command(f"transform {model} -", (tmp_path / "plant.csv").read_bytes()).stdout_bytes)
    assert piped_scores["tag"].to_list() == make_frame()["tag"].tolist()
    assert_allclose(piped_scores["PC1", "PC2"], SCORES, atol=1e-10)
    assert f"{model}@1" in run_command(f"transform {model} plant.csv -o scores.npy").stderr
    assert_allclose(np.load("scores.npy"), SCORES, atol=1e-10)
    scores = run_command(f"transform {model} plant.csv --json").stdout_bytes
    run_command(f"reconstruct {model} - --format json --input scores -o reconstruction.parquet", scores)
    assert_allclose(
        pl.read_parquet("reconstruction.parquet")[FEATURES], ReferencePCA(make_rows()).reconstruct(make_rows())
    )
    assert json.loads(run_command(f"anomaly-score {model} plant.csv --alpha 0.2 --json").stdout)["alpha"] == 0.2


def test_existing_files_are_not_overwritten(run_command, model, tmp_path):
    original_bytes = (tmp_path / "plant.csv").read_bytes()
    run_command(f"transform {model} plant.csv -o ./plant.csv", expected_status=1)
    run_command(f"transform {model} - -o plant.csv", b"a,b\n1,2\n", expected_status=1)
    assert (tmp_path / "plant.csv").read_bytes() == original_bytes
    run_command(f"export {model}")
    assert "already exists" in run_command(f"export {model}", expected_status=1).stderr


def test_registry_commands_cover_model_lifecycle(run_command, model):
    archive = run_command(f"export {model} -o -").stdout_bytes
    assert f"{model}@2" in run_command(f"import {model} -", archive).stdout
    run_command(f"alias {model} live 2 --expected-version 0")
    assert "default=1, live=2" in run_command("models").stdout
    assert [summary["aliases"] for summary in json.loads(run_command(f"models {model} --json").stdout)] == [
        ["default"],
        ["live"],
    ]
    run_command(f"download {model}@live")
    assert LocalModel.load(f"{model}-2-scoring.npz").version == 2
    assert "is 0.0 degrees" in run_command(f"compare {model} {model}@2").stdout
    run_command(f"alias {model} live --delete")
    assert "--yes" in run_command(f"delete {model}@2", expected_status=1).stderr
    run_command(f"delete {model}@2 --yes")
    assert "version_deleted" in run_command(f"history {model}").stdout
    assert run_command(f"clear-scratch {model} --yes").stdout == "Deleted 0.\n"
    assert "No alerts match" in run_command(f"alerts {model}").stderr


def test_analysis_commands_write_reports_and_tables(run_command, model, tmp_path):
    run_command(f"report {model}")
    assert "pressure" in (tmp_path / f"{model}-1.html").read_text()
    assert "vega-lite" in json.loads(run_command(f"plot {model} scree --to json -o -").stdout)["$schema"]
    assert run_command(f"analysis {model}").stdout.split()[:5] == ["Feature", "PC1", "PC2", "Explained", "pressure"]


@pytest.mark.parametrize(
    ("command_line", "expected_text"),
    [
        ("fit any plant.csv", "--id-column=tag"),
        ("fit any absent.csv", "absent.csv: No such file"),
        ("fit any plant.doc", ".parquet"),
        ("fit any", "Exactly one of FILE"),
        ("fit any plant.csv -n many", "elbow"),
        ("transform absent plant.csv", "`pcaserve models`"),
        ("transform any plant.csv -o scores.xlsx", "output format must be"),
        ("models --url localhost", "http://"),
    ],
)
def test_errors_name_cause_and_remedy(run_command, command_line, expected_text):
    result = run_command(command_line, expected_status=1)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert expected_text in result.stderr


def test_api_key_is_read_from_environment(run_command, authenticated_server, monkeypatch):
    assert "PCASERVE_API_KEY" in run_command(f"models --url {authenticated_server.url}", expected_status=1).stderr
    monkeypatch.setenv("PCASERVE_API_KEY", "client-key")
    run_command(f"models --url {authenticated_server.url}")


def test_control_characters_in_names_are_escaped(run_command, name):
    stdout = run_command(
        f"fit {name} - --charset latin-1", "é\x1b[2J,[bold]b\n1,2\n2,1\n5,3\n".encode("latin-1")
    ).stdout
    assert "é\\x1b[2J, [bold]b" in stdout


def test_terminal_shows_progress_and_flagged_rows(model):
    make_frame(3).assign(power=[7, 70, 7]).to_csv("new.csv", index=False)
    master_fd, slave_fd = pty.openpty()
    command, terminal_output = [*PROGRAM, "anomaly-score", model, "new.csv"], b""
    with subprocess.Popen(command, stdout=slave_fd, stderr=slave_fd, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(slave_fd)
        with suppress(OSError), os.fdopen(master_fd, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4_096):
                terminal_output += chunk
    assert process.returncode == 0
    assert all(text in terminal_output for text in (b"scoring", b"of 3 rows", b"power 70 (expected"))


def test_connection_error_is_one_line():
    result = subprocess.run([*PROGRAM, "models", "--url", f"http://127.0.0.1:{find_free_port()}"], capture_output=True)
    assert (result.returncode, result.stderr.count(b"\n")) == (1, 1)


def test_help_imports_neither_numpy_nor_http_library():
    log = subprocess.run([sys.executable, "-X", "importtime", *PROGRAM[1:], "--help"], capture_output=True, check=True)
    assert b"anomaly-score" in log.stdout
    assert not {b"numpy", b"httpx2"} & set(log.stderr.split())


def test_jobs_are_started_awaited_and_cancelled(run_command, tmp_path):
    (tmp_path / "bad.csv").write_text("a,b\n1,2\n2,#DIV/0!\n5,3\n")
    with Server(tmp_path, data_roots=tmp_path) as server, Client(server.url) as client:
        source = f"--url {server.url} --source {tmp_path}/plant.csv"
        assert "plant@1 (default)" in run_command(f"fit plant {source} -n 2 --id-column tag").stdout
        job = run_command(f"transform plant {source} --destination {tmp_path}/scores.parquet --no-wait").stdout.strip()
        assert "Wrote 120 rows" in run_command(f"wait {job} --url {server.url}").stdout
        assert_allclose(pl.read_parquet("scores.parquet")["PC1", "PC2"], SCORES, atol=1e-10)

        failing_job, polled_jobs = client.start_fit("bad", str(tmp_path / "bad.csv")), []
        cancelled_job = client.start_partial_fit("plant", str(tmp_path / "plant.csv"))
        with pytest.raises(TimeoutError):
            client.wait(cancelled_job, timeout=0)
        assert "cancelled" in run_command(f"cancel {cancelled_job['id']} --url {server.url}").stdout
        with pytest.raises(Conflict, match="cancelled"):
            client.wait(cancelled_job)
        with pytest.raises(Invalid) as error_info:
            client.wait(failing_job, progress=polled_jobs.append)
        assert (error_info.value.fields["column"], polled_jobs[-1]["state"]) == ("b", "failed")
        states = [line.split()[1] for line in run_command(f"jobs --url {server.url}").stdout.splitlines()]
        assert states == ["State", "cancelled", "failed", "succeeded", "succeeded"]


@pytest.mark.parametrize("source", ["plant.csv", "-"])
def test_output_never_replaces_input(model, tmp_path, source):
    file = tmp_path / "plant.csv"
    original_bytes = file.read_bytes()
    with file.open("rb") as stdin:
        result = subprocess.run([*PROGRAM, "transform", model, source, "-o", file], stdin=stdin, capture_output=True)
    assert b"would replace" in result.stderr
    assert file.read_bytes() == original_bytes


@pytest.mark.parametrize("extension", ["data", "dat", "txt"])
def test_text_extensions_and_parsing_options_are_accepted(run_command, name, tmp_path, extension):
    (tmp_path / f"table.{extension}").write_text(
        "# 注释\n样本 a b c\n温度 1 2 5\n压力 2 1 3\n".replace(" ", "\t"), "gb18030"
    )
    stdout = run_command(f"fit {name} table.{extension} --charset gb18030 --comment # --transpose --json").stdout
    assert json.loads(stdout)["features"] == ["温度", "压力"]


def test_arrow_files_use_file_format_and_pipes_use_stream_format(run_command, model):
    for filename in ("scores.feather", "scores.arrow"):
        run_command(f"transform {model} plant.csv -o {filename}")
        assert_allclose(pa.ipc.open_file(filename).read_all()["PC1"], SCORES[:, 0], atol=1e-10)
    stream = run_command(f"transform {model} plant.csv --to arrow --output vector --passthrough shift").stdout_bytes
    assert pa.ipc.open_stream(stream).schema.names == ["tag", "shift", "embedding"]


def test_scale_default_follows_center(run_command, name):
    command = f"fit {name} plant.csv --exclude tag --categorical shift --json"
    flags = ("", "--no-center", "--no-center --scale", "--no-scale")
    scales = [json.loads(run_command(f"{command} {flag}").stdout)["options"]["scale"] for flag in flags]
    assert scales == [True, False, True, False]


def test_export_import_parameters_and_component_names_commands_succeed(run_command, model, tmp_path):
    run_command(f"export {model} --format onnx")
    assert b"anomaly_score" in (tmp_path / f"{model}-1.onnx").read_bytes()
    run_command(f"export {model} -o model.sql --dialect bigquery --table sales.plant")
    assert "FROM `sales`.`plant`" in (tmp_path / "model.sql").read_text()
    arrays = {"mean": np.zeros(4), "scale": np.ones(4), "components": np.eye(2, 4), "explained_variance": [2, 1]}
    np.savez("parameters.npz", rows=make_rows(), **arrays)
    assert "--force" in run_command(f"import-parameters {model} parameters.npz --promote", expected_status=1).stderr
    assert "(default)" in run_command(f"import-parameters {model} parameters.npz --promote --force").stdout
    document = json.loads(run_command(f"component-names {model} PC1=a=b --json").stdout)
    assert document["component_names"] == {"PC1": "a=b"}


def test_table_columns_are_aligned_by_terminal_width(capsys):
    print_table(("Name", "Rows"), [("温度计", 7), ("a", 12345)])
    assert capsys.readouterr().out.splitlines() == ["Name     Rows", "温度计      7", "a       12345"]
