import numpy as np
import pandas as pd
import pytest

from pcaserve.tables import XLSX
from pcaserve.tables.parsing.subtotal_rows import find_subtotal_rows
from tests.tables.support import capture_error, get_numeric_columns, read_input

# The options that pandas and pcaserve need for each file.
FILES = {
    "USArrests.csv": ({"index_col": 0}, {}),
    "decathlon_prince.csv": ({"index_col": 0}, {}),
    "People.csv": ({"sep": ";", "decimal": ","}, {}),
    "Beer.csv": ({"sep": ";", "decimal": ",", "skipinitialspace": True}, {}),
    "penguins.csv": ({}, {}),
    "kamyr.csv": ({"header": None}, {"header": False}),
    "winequality-red.csv": ({"sep": ";"}, {}),
}


@pytest.mark.usefixtures("csv_parser")
@pytest.mark.parametrize("name", FILES)
def test_public_csv_matches_pandas(data_dir, name):
    path, (pandas_options, options) = data_dir / "tables" / name, FILES[name]
    frame = pd.read_csv(path, **pandas_options).select_dtypes("number")
    table = read_input(path.read_bytes(), **options)
    np.testing.assert_array_equal(table.values, frame.to_numpy(float))
    assert table.columns == (None if options else tuple(frame.columns))
    assert table.ids == (list(frame.index) if "index_col" in pandas_options else None)
    assert set(table.column_errors) == set(table.other_columns)


def test_ambiguous_public_files_require_an_option(data_dir):
    assert capture_error((data_dir / "tables/kamyr.csv").read_bytes()).code == "ambiguous_header"
    workbook_body = (data_dir / "tables/deaths.xlsx").read_bytes()
    assert capture_error(workbook_body, XLSX).code == "ambiguous_sheet"
    assert get_numeric_columns(read_input(workbook_body, XLSX, sheet="arts", header=5)) == {
        "Age": [69, 60, 90, 61, 57, 69, 82, 89, 99, 53]
    }
    assert len(read_input(workbook_body, XLSX, sheet="other").values) == 10


def test_smooth_correlated_server_metrics_have_no_subtotals(data_dir):
    values = pd.read_parquet(data_dir / "servers/omi-1-train.parquet").select_dtypes("number").to_numpy(float)
    assert not [*find_subtotal_rows(values[start:]) for start in range(0, len(values), 345)]
