"""Preambles, extra header rows, summary rows, comments and transposed tables."""

import io

import numpy as np
import pandas as pd
import pytest

from pcaserve.errors import Invalid, Unreadable
from pcaserve.model import FitOptions, fit_new_model
from pcaserve.tables import CSV, JSON, NPY, PARQUET, XLSX, ExpectedColumns
from pcaserve.tables.parsing.subtotal_rows import find_subtotal_rows
from tests.tables.support import build_workbook, capture_error, get_numeric_columns, read_input

TRAINING = ExpectedColumns(is_training=True)
SCORING = ExpectedColumns(("a", "b", "c"))
VALUES = np.random.default_rng(0).normal([3, 5, 4], [0.5, 1, 0.8], (15, 3)).round(2)
ROWS = [[f"s{index}", *row] for index, row in enumerate(VALUES.tolist())]
BODY = "".join(",".join(map(str, row)) + "\n" for row in ROWS)
HEADER = "name,a,b,c\n"
TEXT_HEADERS = {
    "units": HEADER + ",1/min,1,degC\n",
    "dimensionless units": HEADER + ",1,rpm,1\n",
    "station table": "Station,Lat,Lon,Elevation,Zone\nX1,40.1,-3.2,600,1\n" + HEADER,
    "many comments": "# key: value, and, more, words\n" * 250 + HEADER,
    "one unit": HEADER + ",,mm,\n",
    "second names": HEADER + "Name,Länge,Breite,Höhe\n",
    "logger": '"TOA5","Site","CR1000","12","Std.1","Table"\n' + HEADER + "TS,RN,Deg C,meters/second\n,,Avg,Smp\n",
    "pandas levels": HEADER + "Ticker,AAAA,AAAA,AAAA\nDate,,,\n",
    "metadata lines": '!title,"Study"\n!sample,"p","q","r"\n!channels,"1","1","1"\n!table_begin\n' + HEADER,
}


@pytest.mark.usefixtures("csv_parser")
@pytest.mark.parametrize("expected", [TRAINING, SCORING], ids=["training", "scoring"])
@pytest.mark.parametrize("case", TEXT_HEADERS)
def test_preamble_and_extra_header_rows_are_skipped(case, expected):
    table = read_input(TEXT_HEADERS[case] + BODY, expected=expected)
    assert get_numeric_columns(table) == dict(zip("abc", VALUES.T.tolist(), strict=True))
    assert len(table.skipped_lines) == TEXT_HEADERS[case].count("\n") - 1


@pytest.mark.parametrize("row", ["nm,450,500,550", "band,443,490,665", ",0.01,0.02,0.03"])
def test_numeric_second_header_row_is_skipped_only_in_training(row):
    assert read_input(f"{HEADER}{row}\n{BODY}", expected=TRAINING).values.tolist() == VALUES.tolist()
    assert len(read_input(f"{HEADER}{row}\n{BODY}", expected=SCORING).values) == len(VALUES) + 1


@pytest.mark.parametrize("expected", [TRAINING, SCORING], ids=["training", "scoring"])
@pytest.mark.parametrize("row", ["s,?,?,?", "s,n.d.,<LOD,--", "s9,900,20,700", "s,Bad,Bad,Bad\ns0,1,2,3\nt,Bad,1,2"])
def test_first_row_of_markers_or_outliers_is_not_a_header(row, expected):
    assert not read_input(f"{HEADER}{row}\n{BODY}", expected=expected).skipped_lines


def test_labelled_row_of_ordered_numbers_within_the_data_range_is_a_header():
    rows = np.random.default_rng(0).uniform(0, 120, (20, 5)).round(1).tolist()
    body = "".join(",".join(map(str, [f"s{index}", *row])) + "\n" for index, row in enumerate(rows))
    assert read_input("core,a,b,c,d,e\ndepth,5,10,20,50,100\n" + body, expected=TRAINING).values.tolist() == rows


def test_commented_header_of_a_whitespace_delimited_file_gives_the_names():
    assert get_numeric_columns(read_input("# run 4\n# a b c\n1 2.5 3\n4 5 7\n")) == {
        "a": [1, 4],
        "b": [2.5, 5],
        "c": [3, 7],
    }


def test_second_header_row_qualifies_repeated_names():
    table = read_input("name,Close,Close,High\nTicker,A,B,A\n" + BODY, expected=TRAINING)
    assert table.columns == ("Close A", "Close B", "High A")


@pytest.mark.parametrize(
    "body", ['1.5  20\t"p q"\n2.5   30\t"r s"\n', "1.5 20\n2.5\t \t30\n", "1.5,20,p\n2.5,30,p\n"], ids=range(3)
)
def test_headerless_file_is_recognized_by_whitespace_or_a_repeated_label(body):
    assert read_input(body).values.tolist() == [[1.5, 20], [2.5, 30]]


@pytest.mark.parametrize(
    "summaries",
    [
        [VALUES.sum(axis=0)],
        [VALUES.mean(axis=0)],
        [VALUES.mean(axis=0), VALUES.std(axis=0, ddof=1)],
        [VALUES.min(axis=0), VALUES.max(axis=0), VALUES.std(axis=0), [15, 15, 15]],
        [VALUES.mean(axis=0), 100 * VALUES.std(axis=0) / VALUES.mean(axis=0)],
        [[VALUES[:, 0].sum(), VALUES[:, 1].mean(), np.nan]],
    ],
    ids=["sum", "mean", "mean and deviation", "several", "derived", "mixed"],
)
@pytest.mark.parametrize("media_type", [CSV, XLSX, PARQUET])
def test_summary_rows_are_excluded_only_in_training(summaries, media_type):
    frame = pd.DataFrame([*ROWS, *(["合计", *np.round(row, 3)] for row in summaries)], columns=["name", *"abc"])
    writers = {CSV: frame.to_csv, XLSX: frame.to_excel, PARQUET: frame.to_parquet}
    writers[media_type](stream := io.BytesIO(), index=False)
    table = read_input(stream.getvalue(), media_type, expected=TRAINING)
    assert (table.values.tolist(), len(table.read_text("name"))) == (VALUES.tolist(), len(VALUES))
    assert list(table.summary_rows) == list(range(len(VALUES), len(frame)))
    assert len(read_input(stream.getvalue(), media_type, expected=SCORING).values) == len(frame)
    assert len(read_input(stream.getvalue(), media_type, expected=TRAINING, footer=0).values) == len(frame)


def test_label_of_a_summary_row_is_not_an_invalid_cell():
    body = HEADER + BODY.replace("s", "") + "Mittel," + ",".join(map(str, VALUES.mean(axis=0).round(3))) + "\n"
    assert get_numeric_columns(read_input(body, expected=TRAINING))["name"] == list(range(15))


def build_grouped_frame(statistics, group_sizes, is_above=False):
    """Return groups of rows, each with its `statistics`, which are labelled in the numeric column `year`."""
    rng, frames = np.random.default_rng(1), []
    for year, group_size in enumerate(group_sizes, 2001):
        group = pd.DataFrame(rng.uniform(10, 900, (group_size, 3)).round(2), columns=[*"abc"])
        summary = group.agg(statistics).round(2).assign(year=f"{year} Summe", name="subtotal")
        frames += [group.assign(year=str(year), name="data"), summary][:: -1 if is_above else 1]
    return pd.concat(frames, ignore_index=True)


@pytest.mark.parametrize(
    ("statistics", "group_sizes", "is_above"),
    [
        (["sum"], [4, 7, 3], False),
        (["sum"], [1, 5, 1, 120, 1], False),
        (["sum"], [4, 7, 3], True),
        (["mean"], [3, 3, 3, 3], False),
        (["mean", "std"], [5, 6, 5], False),
    ],
)
@pytest.mark.parametrize("has_grand_total", [False, True])
def test_subtotals_are_excluded_only_in_training(statistics, group_sizes, is_above, has_grand_total):
    frame = build_grouped_frame(statistics, group_sizes, is_above)
    expected = frame.query("name == 'data'")
    if has_grand_total:
        frame.loc[-1] = dict(expected[[*"abc"]].agg(statistics[0]).round(2), name="all")
        frame = frame.sort_index() if is_above else frame
    body, lines = frame.to_csv(index=False), np.flatnonzero(frame["name"] == "data") + 2
    table = read_input(body, expected=TRAINING)
    assert get_numeric_columns(table) == expected.drop(columns="name").astype(float).to_dict("list")
    assert table.read_text("name") == table.read_head("name", 200) == ["data"] * len(expected)
    assert list(map(table.get_line, range(len(expected)))) == lines.tolist()
    assert sorted([*lines, *table.summary_lines]) == list(range(2, len(frame) + 2))
    assert len(read_input(body, expected=SCORING).values) == len(frame)
    assert len(read_input(body, expected=TRAINING, footer=0).values) == len(frame)


def test_invalid_cell_after_a_subtotal_label_is_reported():
    frame = build_grouped_frame(["sum"], [4, 7, 3])
    frame.loc[6, "year"] = "?"
    with pytest.raises(Invalid) as error_info:
        fit_new_model(read_input(frame.to_csv(index=False), expected=TRAINING), FitOptions(include=["year"]))
    assert (error_info.value.code, error_info.value.fields["line"], "Summe" in error_info.value.detail) == (
        "not_a_number",
        8,
        False,
    )


@pytest.mark.parametrize("column_count", [1, 2, 5])
def test_counts_duplicates_and_quantized_values_are_not_subtotals(column_count):
    rng = np.random.default_rng(0)
    for _ in range(20):
        shape = rng.integers(5, 200), column_count
        random_walk = 20 + 0.03125 * rng.integers(-2, 3, shape).cumsum(axis=0)
        for values in (rng.poisson(1, shape), rng.normal(size=shape).repeat(2, axis=0), random_walk):
            assert not find_subtotal_rows(values.astype(float))


def test_center_point_of_a_factorial_design_is_data():
    design = [[2 * (run >> factor & 1) - 1 for factor in range(6)] for run in range(64)] + [[0] * 6]
    assert len(read_input(str(design), JSON, expected=TRAINING).values) == 65


@pytest.mark.usefixtures("csv_parser")
def test_comment_and_footer_options_skip_lines():
    body = f'; a "note\n{HEADER}; 1,2\n{BODY}; more\nend,1,2,3\n'
    assert read_input(body, comment=";", footer=1).values.tolist() == VALUES.tolist()
    assert capture_error(f"{HEADER}{BODY}% note\n{BODY}").remedies == (("comment", "%"),)


@pytest.mark.parametrize("media_type", [CSV, XLSX])
def test_transpose_takes_names_from_the_first_column_and_ids_from_the_header(media_type):
    rows = [["gene", "p", "q", "r"], ["group", "ctl", "ctl", "heat"], ["a", 1, 2, 3], ["b", 4, "?", 6], ["c", 7, 8, 9]]
    body = build_workbook(data=rows) if media_type == XLSX else "".join(",".join(map(str, row)) + "\n" for row in rows)
    table = read_input(body, media_type, transpose=True)
    assert (table.ids, table.columns, table.read_text("group")) == (
        ["p", "q", "r"],
        ("a", "b", "c"),
        ["ctl", "ctl", "heat"],
    )
    assert table.column_errors["b"].fields == {"row": 1, "column": "b"}
    table = read_input(body, media_type, transpose=True, na_values=["?"])
    assert get_numeric_columns(table) == {"a": [1, 2, 3], "b": [4, None, 6], "c": [7, 8, 9]}


def test_transpose_of_an_unnamed_matrix_is_positional():
    np.save(stream := io.BytesIO(), VALUES)
    table = read_input(stream.getvalue(), NPY, transpose=True)
    assert (table.values.tolist(), table.columns, table.ids) == (VALUES.T.tolist(), None, None)


def test_encoding_error_lists_the_correct_charset_as_a_remedy():
    body = "温度,湿度\n1,2\n".encode("gb18030")
    assert ("charset", "gb18030") in capture_error(body, error_class=Unreadable).remedies
    assert read_input(body, charset="gb18030").columns == ("温度", "湿度")
