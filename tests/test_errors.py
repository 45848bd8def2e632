import json
import pickle

import pytest

from pcaserve.errors import Invalid, Remedy, combine_errors

CELL_ERROR = Invalid(
    "not_a_number",
    "'row 1' is not a number.",
    hint="Correct the cell.",
    remedies=[Remedy("na_values", ["?", "--"]), Remedy("header", False)],
    row=1,
    column="a",
)
COLUMN_ERROR = Invalid("suspect_column", "Column 'id' is named like an id.", column="id")


def test_detail_joins_location_message_hint_and_remedies():
    assert CELL_ERROR.detail == (
        "In row 1, column 'a': 'row 1' is not a number. Correct the cell. "
        "Set na_values=? and na_values=--, or header=false."
    )
    assert CELL_ERROR.format_detail(lambda option, value: f"--{option} {value}").endswith("or --header false.")
    assert COLUMN_ERROR.detail == COLUMN_ERROR.message


def test_row_offset_and_file_do_not_change_message():
    error = combine_errors([CELL_ERROR, COLUMN_ERROR]).offset_row(10).replace(file="x.csv")
    assert error.fields == {"row": 11, "column": "a", "file": "x.csv"}
    first_line, second_line = error.detail.splitlines()
    assert first_line.startswith("In x.csv, row 11, column 'a': 'row 1' is not")
    assert second_line == "In x.csv: Column 'id' is named like an id."


@pytest.mark.parametrize("error", [CELL_ERROR, combine_errors([COLUMN_ERROR, CELL_ERROR])])
def test_error_round_trips_through_json_and_pickle(error):
    for restored_error in (
        Invalid.from_dict(json.loads(json.dumps(error.to_dict()))),
        pickle.loads(pickle.dumps(error)),
    ):
        assert (type(restored_error), restored_error.to_dict()) == (Invalid, error.to_dict())


def test_detail_without_message_is_not_formatted_again():
    assert Invalid.from_dict({"code": "x", "detail": "Row 3 is empty.", "row": 3}).detail == "Row 3 is empty."
