import csv

import pandas as pd
import pytest

from pcaserve.errors import Unreadable, UnsupportedType
from pcaserve.tables import TSV, ExpectedColumns
from tests.tables.support import capture_error, get_numeric_columns, read_input

pytestmark = pytest.mark.usefixtures("csv_parser")

CLEAN_CSV = "name,a,b\nx,1.5,-2\ny,3,4\nz,5,6\n"
NUMBERS = {"a": [1.5, 3, 5], "b": [-2, 4, 6]}
VARIANTS = {
    "bom": "\ufeff" + CLEAN_CSV,
    "crlf": CLEAN_CSV.replace("\n", "\r\n"),
    "cr": CLEAN_CSV.replace("\n", "\r"),
    "doubled cr": CLEAN_CSV.replace("\n", "\r\r\n"),
    "no last line end": CLEAN_CSV.strip(),
    "end of file mark": CLEAN_CSV + "\x1a",
    "semicolons": CLEAN_CSV.replace(",", ";"),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "pipes": CLEAN_CSV.replace(",", "|"),
    "spaces": CLEAN_CSV.replace(",", "   "),
    "decimal commas": CLEAN_CSV.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN_CSV.replace("1.5", '"1,5"'),
    "sep line": "sep=;\n" + CLEAN_CSV.replace(",", ";"),
    "quoted": '"name","a","b"\n"x","1.5","-2"\n"y","3","4"\n"z","5","6"\n',
    "padded": CLEAN_CSV.replace(",", " , "),
    "padded quotes": 'name, "a", "b"\nx, "1.5" , -2\ny, 3, "4"\nz, 5, 6\n',
    "empty rows": "\n\n" + CLEAN_CSV.replace("y,", "\n,,\ny,") + ",,\n,,\n",
    "trailing delimiters": CLEAN_CSV.replace("\n", ",\n"),
    "trailing delimiters in rows": CLEAN_CSV.replace("\n", ",\n").replace("b,", "b"),
    "trailing delimiter in header": CLEAN_CSV.replace("b\n", "b,\n"),
    "margin": "".join(f",{line}\n" for line in CLEAN_CSV.splitlines()),
    "title": "Results\n" + CLEAN_CSV,
    "padded title": "Results 2024,,\n,,\n" + CLEAN_CSV,
    "title with commas": "Results, north, final\n\n" + CLEAN_CSV,
    "preamble": "Exported,2024-01-01\nRate,100\n\n" + CLEAN_CSV,
    "comments": "# by hand, at night, twice\n# again\n" + CLEAN_CSV,
    "commented header": "# " + CLEAN_CSV,
    "group header": ",Sizes,\n" + CLEAN_CSV,
    "units": CLEAN_CSV.replace("b\n", "b\n,mm,[kPa]\n"),
    "footer text": CLEAN_CSV + "\nProvisional\nSource: Smith, Jones, Brown, 2020\n",
    "padded footer": CLEAN_CSV + "Source: survey,,\n",
    "count below": CLEAN_CSV + "\nRows:,3\n",
    "totals": CLEAN_CSV + "Total,9.5,8\n",
    "code fence": "```csv\n" + CLEAN_CSV + "```\n",
    "inch marks": CLEAN_CSV.replace("x,", '5" pipe,'),
    "line end in a cell": CLEAN_CSV.replace("y,", '"y\n1,2",'),
    "nul in a cell": CLEAN_CSV.replace("y,", "y\0,"),
    "wide digits": CLEAN_CSV.replace("1.5", "１．５"),
    "typographic minus": CLEAN_CSV.replace("-", "−"),
}


@pytest.mark.parametrize("case", VARIANTS)
def test_dialect_or_layout_variant_equals_clean_file(case):
    table = read_input(VARIANTS[case])
    assert get_numeric_columns(table) == NUMBERS
    assert table.other_columns == ("name",)


def test_skipped_lines_are_reported_and_counted_in_line_numbers():
    table = read_input("Results\n\na,b\n1,2\n\n3,x\n5,6\n\nSource: survey\n")
    assert table.skipped_lines == (1, 9)
    assert table.column_errors["b"].fields == {"row": 1, "line": 6, "column": "b"}


@pytest.mark.parametrize("last_line", ["w,,", "w,NA,NA", "w,the sensor was off all day,", "w,x,y"])
def test_last_row_without_numbers_is_not_a_footer(last_line):
    assert len(read_input(f"{CLEAN_CSV}{last_line}\n").values) == 4


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["12%", "7.3 %"], [0.12, 0.073]),
        (["$1,234.50", "($20.00)", "-$3"], [1234.5, -20, -3]),
        (["1.234,5 €", "2.000 €"], [1234.5, 2000]),
        (["1 234,5", "7"], [1234.5, 7]),
        (["1'234.5", "1,00,000.5"], [1234.5, 100000.5]),
        (["4,50E+04", ",5"], [45000, 0.5]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["NA", "", "#N/A", "nan", "1"], [None, None, None, None, 1]),
    ],
)
def test_formatted_numbers_are_parsed(cells, numbers):
    assert get_numeric_columns(read_input("a\tb\n" + "".join(f"{cell}\t1\n" for cell in cells), TSV))["a"] == numbers


@pytest.mark.parametrize(
    ("body", "decimal", "numbers"),
    [
        ("a;b\n1.234;1\n2.500;2\n", ",", [1234, 2500]),
        ("a;b\n1,234;1\n2,500;2\n", ",", [1.234, 2.5]),
        ('a,b\n"1,234",1\n7,2\n', ".", [1234, 7]),
        ("a;b\n1,5;1\n1.234;2\n", ",", [1.5, 1234]),
    ],
)
def test_ambiguous_separator_requires_decimal_option(body, decimal, numbers):
    error = read_input(body).column_errors["a"]
    assert (error.code, "decimal=," in error.detail) == ("ambiguous_number", True)
    assert get_numeric_columns(read_input(body, decimal=decimal))["a"] == numbers


def test_decimal_separator_is_inferred_from_another_column():
    assert get_numeric_columns(read_input("a;b\n1.234;0,5\n7;2\n")) == {"a": [1234, 7], "b": [0.5, 2]}


def test_single_column_with_decimal_commas_requires_decimal_option():
    assert capture_error("v\n1,5\n2,5\n").code == "ambiguous_number"
    assert get_numeric_columns(read_input("v\n1,5\n2,5\n", decimal=",")) == {"v": [1.5, 2.5]}


@pytest.mark.parametrize("cell", ["#DIV/0!", "approx 12", "true", "1_0", "5%", "inf x"])
@pytest.mark.parametrize("row", [0, 2])
def test_invalid_cell_reports_location_and_column_stays_numeric(cell, row):
    cells = ["1", "2"]
    cells.insert(row, cell)
    table = read_input("a,b\n" + "".join(f"{cell},7\n" for cell in cells))
    assert table.columns == ("a", "b")
    assert table.column_errors["a"].fields == {"row": row, "line": row + 2, "column": "a"}
    assert cell in table.column_errors["a"].detail


def test_column_of_spreadsheet_errors_is_numeric():
    assert read_input("a,b\n#REF!,1\n#REF!,2\n3,3\n").columns == ("a", "b")


def test_na_values_match_text_and_numbers():
    table = read_input("a,b\n?,-999.0\n1,2\n", na_values=["?", "-999"])
    assert get_numeric_columns(table) == {"a": [None, 1], "b": [None, 2]}


@pytest.mark.parametrize(
    ("body", "marker", "expected"),
    [
        ('a,b\n"1,000",0.5\n1.0,2\n1000,3\n', "1,000", [None, 1, None]),
        ("a;b\n1.000;0,5\n1,0;2\n1000;3\n", "1.000", [None, 1, None]),
        ("a;b\n1,000;0,5\n1,0;2\n1000;3\n", "1,000", [None, None, 1000]),
        ("a;b\n-9,9;0,5\n-99;2\n", "-9.9", [None, -99]),
    ],
)
def test_na_values_are_parsed_with_the_decimal_separator_of_the_file(body, marker, expected):
    assert get_numeric_columns(read_input(body, na_values=[marker]))["a"] == expected


@pytest.mark.parametrize("body", ["a,b\n1,2\n3\n5,6\n", "a,b\n1,2\n3,4,5\n5,6\n", "a,b\n1,2\n3\n"])
def test_ragged_row_is_rejected(body):
    error = capture_error(body)
    assert (error.code, error.fields) == ("ragged_rows", {"row": 1, "line": 3})


@pytest.mark.parametrize("next_cell", ["z", '"z"'])
def test_unclosed_quote_is_rejected_with_its_line(next_cell):
    assert capture_error(f'a,b\n1,x\n2,"y\n3,{next_cell}\n4,w\n').fields["line"] == 3


@pytest.mark.parametrize(
    "body",
    [
        "1,2\n3,4\n",
        "x,1,2\ny,3,4\n",
        "1,x,3\n4,5,6\n",
        "x,NA\ny,1\n",
        "1,2,3,4,5,6\n9,5,2,9,3,1\n",
        "x,1,2,3\n9,5,2,9\n",
        "0,1,2\n.5,.1,.7\n",
    ],
)
def test_ambiguous_first_row_requires_header_option(body):
    assert "header=false" in capture_error(body, expected=ExpectedColumns(("x0", "x1"))).detail
    assert len(read_input(body, header="false").values) == 2
    assert len(read_input(body, header="true").values) == 1


@pytest.mark.parametrize("header", ["fat,400,402,404", ",2019,2020,2021"])
def test_evenly_spaced_numbers_are_a_header(header):
    assert read_input(f"{header}\n7,1.5,9,2\n8,4,1,3\n").columns[-3:] == tuple(header.split(",")[1:])


def test_model_features_identify_a_numeric_header():
    assert get_numeric_columns(read_input("17,4\n1,2\n", expected=ExpectedColumns(("4", "17")))) == {
        "17": [1],
        "4": [2],
    }


def test_header_option_selects_a_line():
    table = read_input('"1,2\n\n3;4\n5;6\n', header="3")
    assert (get_numeric_columns(table), table.skipped_lines) == ({"3": [5], "4": [6]}, (1,))
    assert capture_error("a\n1\n", header=9).code == "bad_header"


def test_headerless_table_has_positional_names():
    assert read_input("1,2\n", header=False).columns is None
    table = read_input("007,p,2\n", header=False)
    assert (table.columns, table.other_columns, table.is_positional) == (("x0", "x2"), ("x1",), True)
    assert table.read_text("x0") == ["007"]


def test_missing_line_endings_error_names_the_curl_option():
    assert "--data-binary" in capture_error(CLEAN_CSV.replace("\n", "")).detail
    assert read_input("1,2", header=False).values.tolist() == [[1, 2]]


def test_single_row_single_column_and_empty_tables_are_read():
    assert get_numeric_columns(read_input("a,b\n1,2")) == {"a": [1], "b": [2]}
    assert get_numeric_columns(read_input("a b\n1\n2.5\n")) == {"a b": [1, 2.5]}
    assert get_numeric_columns(read_input("a,b\n")) == {"a": [], "b": []}
    assert read_input("a,b\nx,y\n").other_columns == ("a", "b")


@pytest.mark.parametrize(
    "writer_options", [{}, {"index_label": False, "quoting": csv.QUOTE_NONNUMERIC}], ids=["pandas", "R"]
)
def test_row_names_are_ids(writer_options):
    table = read_input(pd.DataFrame(NUMBERS, index=["007", "8", "9"]).to_csv(**writer_options))
    assert (get_numeric_columns(table), table.ids, table.other_columns) == (NUMBERS, ["007", "8", "9"], ())


@pytest.mark.parametrize("text_columns", [(), ("id",)])
def test_read_text_returns_cells_unchanged(text_columns):
    ids = ["007", "9007199254740993", "1.50", "NA"]
    table = read_input(
        "id,a\n" + "".join(f"{cell},1.5\n" for cell in ids), expected=ExpectedColumns(text_columns=text_columns)
    )
    assert table.read_text("id") == ids


def test_duplicate_and_empty_names_are_column_errors():
    table = read_input("a,b,a,,c\n1,2,3,4,5\n")
    assert {name: error.code for name, error in table.column_errors.items()} == {
        "a": "duplicate_column",
        "x3": "unnamed_column",
    }
    assert table.values[0, table.columns.index("c")] == 5


def test_list_cells_expand_to_columns():
    assert get_numeric_columns(read_input('e,a\n"[1, 2.5]",3\n[4. 5.],6\n')) == {
        "e_0": [1, 4],
        "e_1": [2.5, 5],
        "a": [3, 6],
    }


def test_charset_is_applied_and_never_guessed():
    body = "größe,b\n1,2\n"
    for charset in ("windows-1252", "utf-16"):
        assert read_input(body.encode(charset), f"text/csv; charset={charset}").columns == ("größe", "b")
        assert "charset" in capture_error(body.encode(charset), error_class=Unreadable).detail
    assert "charset" in capture_error(CLEAN_CSV.encode("utf-16-le"), error_class=Unreadable).detail
    capture_error(body, "text/csv; charset=zlib", UnsupportedType)


def test_cell_with_zlib_magic_bytes_is_not_decompressed():
    assert read_input("n,b\nx^2,1\n").read_text("n") == ["x^2"]
