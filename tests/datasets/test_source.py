"""A source that is read in blocks gives the same results as its rows in memory."""

import gzip
import os

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import feather
from sklearn.decomposition import PCA

from pcaserve.datasets.formats import get_file_format, parquet_decoding
from pcaserve.errors import PcaserveError
from pcaserve.limits import Limits
from pcaserve.model import FitOptions, fit_model_incrementally, fit_new_model
from pcaserve.tables import CSV, PARQUET, ExpectedColumns, OutputTable, ReadOptions, Table, read_table
from tests.jobs.support import (
    make_arrow_table,
    make_column_names,
    make_correlated_rows,
    open_source,
    read_source_values,
    write_parquet,
)

ROW_COUNT, COLUMN_COUNT = 12_000, 6
VALUES = make_correlated_rows(ROW_COUNT, COLUMN_COUNT)
FRAME = pd.DataFrame(VALUES, columns=make_column_names(COLUMN_COUNT))


def read_blocks(source):
    return source.reduce_blocks(lambda table, first_row: [table], list.__add__)


def capture_error(function, *arguments):
    with pytest.raises(PcaserveError) as exception_info:
        function(*arguments)
    return exception_info.value


def capture_fit_error(path, **options):
    return capture_error(lambda: fit_new_model(open_source(path), FitOptions(**options)))


def assert_same_fit(streamed_result, in_memory_result):
    actual, expected = streamed_result.model, in_memory_result.model
    assert actual.metadata.n_samples == expected.metadata.n_samples
    np.testing.assert_allclose(actual.metadata.explained_variance, expected.metadata.explained_variance, rtol=1e-9)
    np.testing.assert_allclose(list(actual.default_limits.values()), list(expected.default_limits.values()), rtol=1e-8)
    np.testing.assert_allclose(
        actual.projection.project_rows(VALUES[:50]), expected.projection.project_rows(VALUES[:50]), atol=1e-8
    )


def write_heterogeneous_files(path):
    path.mkdir()
    for index, rows in enumerate(np.split(np.arange(ROW_COUNT), [7, 7, *range(1_000, 11_000, 1_000)])):
        FRAME.iloc[rows, :: -1 if index % 2 else 1].to_parquet(path / f"part-{index}.parquet")


WRITERS = {
    "groups.parquet": lambda path: write_parquet(path, VALUES, row_group_size=700),
    "one-group.parquet": lambda path: write_parquet(path, VALUES),
    "batches.feather": lambda path: FRAME.to_feather(path, chunksize=1_700),
    "rows.npy": lambda path: np.save(path, VALUES),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(VALUES)),
    "big-endian.npy": lambda path: np.save(path, VALUES.astype(">f8")),
    "plain.csv": lambda path: FRAME.to_csv(path, index=False),
    "indexed.csv.gz": lambda path: FRAME.to_csv(path, compression={"method": "gzip", "compresslevel": 1}),
    "german.csv": lambda path: FRAME.to_csv(path, index=False, sep=";", decimal=",", encoding="utf-8-sig"),
    "tabs.tsv": lambda path: FRAME.to_csv(path, index=False, sep="\t", lineterminator="\r\n"),
    "old-mac.csv": lambda path: FRAME.to_csv(path, index=False, lineterminator="\r"),
    "directory": write_heterogeneous_files,
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_matches_in_memory_fit_and_scikit_learn(name, tmp_path):
    WRITERS[name](tmp_path / name)
    source, options = open_source(tmp_path / name), FitOptions(n_components=3)
    fit_result = fit_new_model(source, options)
    assert len(read_blocks(source)) > 10
    assert_same_fit(fit_result, fit_new_model(Table(VALUES), options))
    reference = PCA(3, svd_solver="full").fit((VALUES - VALUES.mean(axis=0)) / VALUES.std(axis=0, ddof=1))
    np.testing.assert_allclose(fit_result.model.metadata.explained_variance, reference.explained_variance_, rtol=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"missing": "drop"},
        {"missing": "impute"},
        {"missing": "drop", "outliers": "drop"},
        {"method": "probabilistic"},
        {"method": "sparse", "sparsity": 0.3, "missing": "drop"},
        {"method": "kernel", "landmarks": 30, "missing": "drop"},
    ],
    ids=str,
)
def test_multi_pass_fits_match_in_memory_fit(options, tmp_path):
    values = VALUES.copy()
    values[::97, 2], values[5::1_001, 4] = np.nan, 5_000
    write_parquet(tmp_path / "t.parquet", values, row_group_size=2_500)
    fit_options = FitOptions(n_components=2, **options)
    assert_same_fit(
        fit_new_model(open_source(tmp_path / "t.parquet"), fit_options), fit_new_model(Table(values), fit_options)
    )


def test_partial_fit_keeps_labels(tmp_path):
    frame = FRAME.assign(kind=[f"k{row % 7}" for row in range(ROW_COUNT)])
    frame[:11_000].to_parquet(tmp_path / "first.parquet")
    frame[11_000:].to_csv(tmp_path / "later.csv", index=False)
    options = FitOptions(n_components=2, label_column="kind")
    extended_result = fit_model_incrementally(
        open_source(tmp_path / "later.csv"), fit_new_model(open_source(tmp_path / "first.parquet"), options)
    )
    expected = fit_new_model(Table(VALUES), FitOptions(n_components=2)).model.metadata.explained_variance
    np.testing.assert_allclose(extended_result.model.metadata.explained_variance, expected, rtol=1e-9)
    assert extended_result.training_state.labels == [
        f"k{row % 7}" for row in extended_result.training_state.training.sample_indices
    ]


def test_counter_column_is_detected_across_small_files(tmp_path):
    (tmp_path / "days").mkdir()
    for day in range(12):
        FRAME[:5].assign(at=np.arange(5) + 5 * day).to_csv(tmp_path / f"days/{day}.csv", index=False)
    assert capture_fit_error(tmp_path / "days").fields["columns"] == ["at"]


def test_initially_empty_columns_are_typed_by_whole_source(tmp_path):
    frame = FRAME.assign(blank=None, comment=None, late=np.where(np.arange(ROW_COUNT) < 3_000, np.nan, VALUES[::-1, 0]))
    frame.loc[9_000, "comment"] = "valve changed"
    frame.to_csv(tmp_path / "t.csv", index=False)
    document = fit_new_model(open_source(tmp_path / "t.csv"), FitOptions(missing="drop")).model.metadata
    assert (document.features[-2:], document.ignored_columns) == (["c5", "late"], ["blank", "comment"])
    assert document.n_samples == 9_000
    assert capture_fit_error(tmp_path / "t.csv", features=["c0", "blank"]).code == "empty_column"


def test_numeric_column_that_starts_as_text_is_not_ignored(tmp_path):
    FRAME[:100].assign(note="none", speed="offline").to_csv(tmp_path / "1.csv", index=False)
    FRAME[100:1_000].assign(note="none", speed=VALUES[:900, 0]).to_csv(tmp_path / "2.csv", index=False)
    fields = capture_fit_error(tmp_path).fields
    assert (fields["column"], fields["line"], fields["file"]) == ("speed", 2, str(tmp_path / "1.csv"))
    assert fit_new_model(open_source(tmp_path), FitOptions(exclude=["speed"])).model.metadata.n_samples == 1_000


def test_list_column_expands_and_range_index_continues_across_blocks(tmp_path):
    frame = pd.DataFrame({"embedding": list(VALUES)}, index=pd.RangeIndex(10, 10 + 2 * ROW_COUNT, 2, name="key"))
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=5_000)
    blocks = read_blocks(open_source(tmp_path / "t.parquet"))
    assert max(block.values.size for block in blocks) <= 6_000
    assert [cell for block in blocks for cell in block.ids] == list(map(str, frame.index))
    np.testing.assert_array_equal(np.vstack([block.values for block in blocks]), VALUES)


@pytest.mark.parametrize("group_rows", [ROW_COUNT, 450])
def test_column_batches_are_joined_by_row(group_rows, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_decoding, "_MAX_DECODER_BYTES", 1)
    categories = [f"k{row % 7}" for row in range(ROW_COUNT)]
    frame = FRAME.assign(kind=pd.Categorical(categories), position=[{"x": 1, "y": 2}] * ROW_COUNT)
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=group_rows)
    blocks = read_blocks(open_source(tmp_path / "t.parquet"))
    assert blocks[0].other_columns == ("kind", "position")
    assert [cell for block in blocks for cell in block.read_text("kind")] == categories
    np.testing.assert_array_equal(np.vstack([block.values for block in blocks]), VALUES)


TEXT_CELLS = ["plain", "", '"a, b"', '"two\nlines"', '"say ""\n1,2,3\n"""', '5" pipe', "żółć", '"\n\n"']


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=12)
@given(
    text_cells=st.lists(st.sampled_from(TEXT_CELLS), min_size=1, max_size=4),
    blank_line=st.sampled_from(["", "\n", ",,\n", " \n"]),
    preamble=st.sampled_from(["", "Readings of the pump\n\n"]),
    file_suffix=st.sampled_from(["", "\n", "\n\n\nSource: the plant's own log\n"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
)
def test_partitioned_csv_equals_csv_read_at_once(tmp_path, text_cells, blank_line, preamble, file_suffix, line_end):
    sampled_cells = np.random.default_rng(0).choice(text_cells, 4_000)
    lines = [f"{blank_line * (row % 41 == 40)}{row % 13}.5,{cell},{row % 7}" for row, cell in enumerate(sampled_cells)]
    body = (preamble + "a,note,b\n" + "\n".join(lines) + file_suffix).replace("\n", line_end).encode()
    (tmp_path / "t.csv").write_bytes(body)
    expected_table = read_table(body, CSV, ReadOptions(), ExpectedColumns(), Limits())
    source = open_source(tmp_path / "t.csv")
    blocks = read_blocks(source)
    assert len(blocks) > 1
    assert source.row_count == len(expected_table.values) == 4_000
    for column in ("a", "note", "b"):
        assert [cell or "" for block in blocks for cell in block.read_text(column)] == [
            cell or "" for cell in expected_table.read_text(column)
        ]
    assert blocks[-1].get_line(len(blocks[-1].values) - 1) == expected_table.get_line(3_999)
    assert source.first_block.skipped_lines == expected_table.skipped_lines


@pytest.mark.parametrize(
    ("cell", "code"),
    [("#DIV/0!", "not_a_number"), ("", "missing_value"), ("1,2", "ragged_rows"), ("\xe9", "bad_encoding")],
)
def test_invalid_cell_location_is_relative_to_its_file(cell, code, tmp_path):
    lines = [f'"two\nlines",{row % 13},{cell if row == 4_321 else row % 7}' for row in range(5_000)]
    (tmp_path / "set").mkdir()
    (tmp_path / "set/1.csv").write_text("\n".join(["note,a,b", *lines[:3_000]]))
    (tmp_path / "set/2.csv").write_text("\n".join(["note,a,b", *lines]), encoding="latin-1")
    error = capture_fit_error(tmp_path / "set")
    assert (error.code, error.fields["file"]) == (code, str(tmp_path / "set/2.csv"))
    assert error.fields["line"] == 2 + 2 * 4_321 + (code == "bad_encoding")
    assert error.fields.get("row") == (None if code == "bad_encoding" else 4_321)
    assert error.detail.startswith(f"In {tmp_path}/set/2.csv, line {error.fields['line']}")


@pytest.mark.parametrize("row", [3, 11_500])
def test_error_message_and_field_report_same_row(row, tmp_path):
    cells = VALUES[:, 0].astype(str)
    cells[row] = "approx 12"
    pq.write_table(make_arrow_table(VALUES).append_column("text", pa.array(cells)), tmp_path / "t.parquet")
    error = capture_fit_error(tmp_path / "t.parquet")
    assert error.fields == {"file": str(tmp_path / "t.parquet"), "row": row, "column": "text"}
    assert f"row {row}, column 'text'" in error.detail


def test_schema_mismatch_names_the_file(tmp_path):
    write_parquet(tmp_path / "named/1.parquet", VALUES)
    write_parquet(tmp_path / "named/2.parquet", VALUES[:, :5])
    error = capture_fit_error(tmp_path / "named")
    assert (error.code, error.fields["column"], error.fields["file"][-9:]) == ("missing_feature", "c5", "2.parquet")
    (tmp_path / "unnamed").mkdir()
    np.save(tmp_path / "unnamed/1.npy", VALUES)
    np.save(tmp_path / "unnamed/2.npy", VALUES[:, :5])
    assert capture_fit_error(tmp_path / "unnamed", exclude=["x0"]).code == "wrong_width"


def truncate_file(path):
    os.truncate(path, path.stat().st_size - 100)


@pytest.mark.parametrize(
    ("name", "corrupt_file", "code"),
    [
        ("groups.parquet", truncate_file, "bad_parquet"),
        ("groups.parquet", lambda path: path.write_bytes(b""), "bad_parquet"),
        ("groups.parquet", lambda path: path.write_bytes(bytes(9_000) + path.read_bytes()[9_000:]), "bad_parquet"),
        ("batches.feather", truncate_file, "bad_arrow"),
        ("rows.npy", truncate_file, "bad_npy"),
        ("rows.npy", lambda path: path.write_text("a,b\n1,2\n"), "bad_npy"),
        ("rows.npy", lambda path: np.save(path, np.array([[{}]])), "not_numeric"),
        ("rows.npy", lambda path: np.save(path, VALUES[0]), "not_a_table"),
        ("rows.npy", lambda path: np.save(path, VALUES[:0]), "no_rows"),
        ("indexed.csv.gz", truncate_file, "bad_gzip"),
        ("plain.csv", lambda path: path.write_bytes(gzip.compress(b"a,b\n1,2\n")), "undeclared_gzip"),
        ("plain.csv", lambda path: path.write_text("a,b\n"), "no_rows"),
        ("plain.csv", lambda path: path.write_text(""), "empty_table"),
        ("plain.csv", lambda path: path.write_text("a,b\n" + "1,2\n" * 9_000 + '"3,4\n' + "1,2\n" * 9_000), "bad_csv"),
    ],
)
def test_corrupt_file_error_does_not_mention_request_body(name, corrupt_file, code, tmp_path):
    WRITERS[name](tmp_path / name)
    corrupt_file(tmp_path / name)
    error = capture_fit_error(tmp_path / name)
    assert error.code == code
    assert not {"curl", "body"} & set(error.detail.replace(",", "").split())


@pytest.mark.parametrize("modify_file", [lambda path: write_parquet(path, VALUES[::-1]), os.remove])
def test_source_modified_between_passes_is_rejected(modify_file, tmp_path):
    write_parquet(tmp_path / "t.parquet", VALUES)
    source = open_source(tmp_path / "t.parquet")
    read_blocks(source)
    modify_file(tmp_path / "t.parquet")
    assert capture_error(read_blocks, source).code == "source_changed"


@pytest.mark.parametrize("name", ["000000_0", "part.parquet.gzip", "part.parquet.gz", "part-0.snappy"])
def test_parquet_file_is_recognized_by_its_content(name, tmp_path):
    FRAME[:100].to_parquet(tmp_path / name, compression="gzip")
    FRAME[100:200].to_parquet(tmp_path / "second.parquet")
    np.testing.assert_array_equal(
        np.vstack([block.values for block in read_blocks(open_source(tmp_path))]), VALUES[:200]
    )


@pytest.mark.parametrize("charset", ["gb18030", "utf-16", "shift_jis"])
def test_charset_and_comment_options_apply_to_every_block(charset, tmp_path):
    lines = FRAME[:3_000].rename(columns={"c0": "温度"}).to_csv(index=False).splitlines()
    lines[500::700] = [f"# 点検\n{line}" for line in lines[500::700]]
    (tmp_path / "t.csv").write_text("\n".join(lines), encoding=charset)
    source = open_source(tmp_path / "t.csv", charset=charset, comment="#")
    assert source.first_block.columns[0] == "温度"
    np.testing.assert_array_equal(read_source_values(source), VALUES[:3_000])


SUMMARIES = {
    "none": lambda rows: rows[:0],
    "sum": lambda rows: rows.agg(["sum"]),
    "describe": lambda rows: rows.describe()[1:].round(4),
    "empty cell": lambda rows: rows.agg(["mean", "std"]).assign(c0=np.nan),
    "label in numeric column": lambda rows: rows.agg(["sum"]).assign(c0="Summe"),
}


@pytest.mark.parametrize("row_counts", [[40], [4_001], [30, 1_997, 600]], ids=str)
@pytest.mark.parametrize(
    ("summary", "media_type"), [*((summary, CSV) for summary in SUMMARIES), ("sum", PARQUET), ("describe", PARQUET)]
)
def test_summary_rows_of_each_file_are_excluded_as_in_request_body(summary, media_type, row_counts, tmp_path):
    expected_columns, bodies = ExpectedColumns(is_training=True), []
    for index, indices in enumerate(np.split(np.arange(ROW_COUNT), np.cumsum(row_counts))[:-1]):
        frame = pd.concat([FRAME.iloc[indices], SUMMARIES[summary](FRAME.iloc[indices])])
        path = tmp_path / (f"{index}.csv" if media_type == CSV else f"{index}.parquet")
        frame.to_csv(path, index=False) if media_type == CSV else frame.to_parquet(
            path, index=False, row_group_size=500
        )
        bodies.append(read_table(path.read_bytes(), media_type, ReadOptions(), expected_columns, Limits()))
    source, options = open_source(tmp_path, expected_columns), FitOptions(n_components=3)
    result = source.run_fit(lambda: fit_new_model(source, options))
    assert_same_fit(result, fit_new_model(Table(np.vstack([body.values for body in bodies])), options))
    assert result.model.metadata.n_samples == sum(row_counts)
    reported_rows = [*finding.rows for finding in result.model.metadata.findings if finding.code == "summary_rows"]
    assert len(reported_rows) == sum(len(body.summary_rows) for body in bodies)


@pytest.mark.parametrize("step", [1, -1], ids=["below groups", "above groups"])
def test_subtotals_in_later_file_are_excluded(step, tmp_path):
    groups = [pd.concat([rows, rows.agg(["sum"])][::step]) for _, rows in FRAME[1_000:].groupby(lambda row: row // 500)]
    FRAME[:1_000].to_csv(tmp_path / "1.csv", index=False)
    pd.concat(groups).to_csv(tmp_path / "2.csv", index=False)
    source, options = open_source(tmp_path, ExpectedColumns(is_training=True)), FitOptions(n_components=3)
    assert_same_fit(source.run_fit(lambda: fit_new_model(source, options)), fit_new_model(Table(VALUES), options))


def test_summary_rows_are_fitted_with_footer_zero(tmp_path):
    pd.concat([FRAME[:900], FRAME[:900].agg(["mean"])]).to_csv(tmp_path / "t.csv", index=False)
    source = open_source(tmp_path, ExpectedColumns(is_training=True), footer=0)
    assert source.run_fit(lambda: fit_new_model(source, FitOptions())).model.metadata.n_samples == 901


@pytest.mark.parametrize(
    ("name", "read_file"),
    [("t.feather", feather.read_table), ("t.arrow", pa.ipc.open_file), ("t.arrows", pa.ipc.open_stream)],
)
def test_arrow_output_opens_with_the_reader_of_its_extension(name, read_file, tmp_path):
    file_format = get_file_format(name)
    outputs = [
        OutputTable(
            VALUES[start : start + 2],
            make_column_names(COLUMN_COUNT),
            passthrough=[pl.Series("site", [site] * 2, pl.Categorical)],
        )
        for start, site in ((0, "north"), (2, "south"))
    ]
    with (tmp_path / name).open("wb") as stream:
        file_format.write_file(stream, (file_format.encode_block(output, "float64") for output in outputs), 4)
    result = read_file(tmp_path / name)
    table = result if isinstance(result, pa.Table) else result.read_all()
    assert table["site"].to_pylist() == ["north", "north", "south", "south"]
    np.testing.assert_array_equal(read_source_values(open_source(tmp_path / name)), VALUES[:4])


def test_scoring_keeps_empty_rows_and_total_ids_in_every_block(tmp_path):
    frame = FRAME[:4_000].assign(key=[*map("r{}".format, range(3_999)), "Total"]).astype(object)
    frame.iloc[499:3_999:500] = None
    frame.to_csv(tmp_path / "t.csv", index=False)
    source = open_source(tmp_path / "t.csv", ExpectedColumns(make_column_names(COLUMN_COUNT), ("key",)))
    np.testing.assert_array_equal(read_source_values(source), frame.drop(columns="key").to_numpy(float))
