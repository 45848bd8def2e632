"""Column roles, the problems that reject a training table, and the findings about it."""

import numpy as np
import pytest
from sklearn import datasets

from pcaserve.errors import Invalid
from pcaserve.model import FitOptions, ScoreOptions
from pcaserve.model.column_roles.assignment import assign_roles
from pcaserve.tables import ExpectedColumns
from tests.model.samples import fit_model, get_findings, make_low_rank_rows, make_table, transform_rows
from tests.tables.support import read_input

ROWS = make_low_rank_rows(100, 4, 2)
RNG = np.random.default_rng(0)
TIMESTAMPS = 1.7e9 + 60 * np.arange(100)
COUNTS = RNG.integers(0, 5_000, 100)
CLASSES = RNG.integers(0, 3, 100)


def assign_roles_with_column(name, column, **options):
    return assign_roles(make_table(np.c_[ROWS, column], [*"abcd", name]), FitOptions(**options), is_complete=True)


def assign_roles_from_csv(text, **options):
    table = read_input(text, expected=ExpectedColumns(is_training=True))
    return assign_roles(table, FitOptions(**options), is_complete=True)


@pytest.mark.parametrize(
    ("options", "features"),
    [
        ({"features": ["c", " A"]}, ["c", "a"]),
        ({"exclude": ["b"]}, ["a", "c", "d"]),
        ({"id_column": "a", "label_column": "d"}, ["b", "c"]),
        ({"features": ["a", "b", "c"], "exclude": ["b"], "include": ["d"]}, ["a", "c", "d"]),
    ],
)
def test_column_options_select_the_features(options, features):
    metadata = fit_model(ROWS, "abcd", **options).metadata
    assert metadata.features == features
    assert sorted(metadata.features + metadata.ignored_columns) == list("abcd")


def test_every_suspect_column_is_listed_with_its_remedies():
    rows, names = np.c_[ROWS, TIMESTAMPS], ["a", "Target", "order_id", "grid", "time"]
    with pytest.raises(Invalid, match="include=") as exc_info:
        fit_model(rows, names)
    assert (exc_info.value.code, exc_info.value.fields["columns"]) == ("suspect_column", ["Target", "order_id", "time"])
    assert [error.remedies[0].option for error in exc_info.value.errors] == ["label_column", "id_column", "exclude"]
    model = fit_model(rows, names, label_column="Target", id_column="order_id", include=["time"])
    assert model.features == ("a", "grid", "time")


@pytest.mark.parametrize(
    ("name", "column", "role"),
    [
        *(
            (name, COUNTS, "id")
            for name in ("CustomerID", "Sample ID", "Unnamed: 0", "编号", "patientid", "Serial No.")
        ),
        ("subject#", CLASSES, "id"),
        ("Sample code number", COUNTS, "id"),
        ("n", RNG.permutation(100), "id"),
        ("n", np.sort(RNG.permutation(130)[:100]), "id"),
        ("n", np.r_[np.arange(40), np.arange(25), np.arange(35)], "id"),
        *((name, CLASSES, "label") for name in ("species", "WineClass", "true_label", "类别")),
        ("x", TIMESTAMPS[::-1], "time"),
        ("x", 1e3 * np.sort(RNG.uniform(1.7e9, 1.71e9, 100)), "time"),
        ("x", np.repeat(TIMESTAMPS[:25], 4), "time"),
        ("created_at", RNG.permutation(TIMESTAMPS), "time"),
        ("x", np.tile(45_300 + 14 * np.arange(10), 10), "time"),
        ("SaleDate", RNG.integers(44_000, 45_000, 100), "time"),
        ("x", 20_240_000 + 100 * RNG.integers(1, 13, 100) + RNG.integers(1, 29, 100), "time"),
        ("Time (s)", np.tile(np.arange(25) / 10, 4), "time"),
    ],
)
def test_id_label_or_timestamp_column_is_rejected_unless_included(name, column, role):
    _, roles, problems, _ = assign_roles_with_column(name, column)
    assert (roles[name][0], [problem.code for problem in problems]) == (role, ["suspect_column"])
    assert not assign_roles_with_column(name, column, include=[name]).problems


@pytest.mark.parametrize(
    ("name", "column"),
    [
        *((name, COUNTS) for name in ("target_temp", "class_size", "lipid", "NO", "cell_number", "lines_of_code")),
        ("temp_target", ROWS[::-1, 0]),
        ("reaction_time", np.sort(COUNTS)),
        ("age", np.sort(RNG.integers(18, 60, 100))),
        ("year", 2_000 + np.arange(100) // 6),
        ("income", RNG.integers(30_000, 55_000, 100)),
        ("sensor", np.minimum(COUNTS, 4_095)),
        ("sensor", np.minimum(COUNTS // 3, 999)),
        ("rain", np.where(CLASSES == 0, 500 + COUNTS / 100, 0)),
        ("rating", RNG.integers(-1, 9, 100)),
        ("sign", 2 * (CLASSES > 0) - 1),
    ],
)
def test_measurement_column_is_selected_as_a_feature(name, column):
    selection, _, problems, _ = assign_roles_with_column(name, column)
    assert (selection.features[-1], problems) == (name, [])


@pytest.mark.parametrize(
    ("column", "markers"),
    [
        (COUNTS, ["-200"]),
        (20 + COUNTS % 60, ["-1"]),
        (10 * ROWS[:, 0], ["-9999", "9999"]),
        (10 * ROWS[:, 0], ["-999.9", "-9999"]),
        (1 + COUNTS % 5, ["99"]),
    ],
)
def test_repeated_sentinel_value_is_rejected_as_a_missing_marker(column, markers):
    column = column.astype(float)
    column[10 : 10 + 2 * len(markers)] = np.repeat(list(map(float, markers)), 2)
    problems = assign_roles_with_column("x", column).problems
    assert {problem.code for problem in problems} == {"likely_missing_marker"}
    assert sorted(problem.remedies[0].value[0] for problem in problems) == sorted(markers)
    assert not assign_roles_with_column("x", column, include=["x"]).problems


@pytest.mark.parametrize("dataset_name", ["iris", "wine", "diabetes", "digits", "breast_cancer", "linnerud"])
def test_scikit_learn_datasets_have_no_column_problems(dataset_name):
    dataset = getattr(datasets, f"load_{dataset_name}")(as_frame=True)
    selection, _, problems, _ = assign_roles_from_csv(dataset.data.to_csv(index=False))
    assert (selection.features, problems) == (tuple(dataset.data.columns), [])
    assert not {"summary_rows", "skipped_lines"} & {finding.code for finding in selection.findings}


def test_count_skewed_and_zero_inflated_columns_have_no_column_problems():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        row_count = int(rng.choice([6, 12, 25, 60, 200]))
        columns = [
            rng.poisson(rng.choice([0.05, 1, 50]), row_count),
            rng.lognormal(3, 2, row_count).round(int(rng.integers(3))),
            np.where(rng.random(row_count) < 0.8, 0, rng.exponential(100, row_count).round(1)),
            rng.integers(1, 6, row_count),
            rng.normal(0, 5, row_count).round(),
        ]
        text = "a,b,c,d,e\n" + "".join(",".join(map(str, row)) + "\n" for row in np.transpose(columns).tolist())
        selection, _, problems, _ = assign_roles_from_csv(text)
        assert not problems, seed
        assert not {"summary_rows", "skipped_lines"} & {finding.code for finding in selection.findings}, seed


def test_all_column_problems_and_missing_markers_are_reported_together():
    lines = ["id,a,b,c", "1,?,2,3", "2,1,n.a.,", "3,2,3", "4,3,?,1"]
    lines += [f"{row},{row % 3},{row % 4},1" for row in range(5, 9)]
    problems = assign_roles_from_csv("\n".join(lines)).problems
    assert [(problem.code, problem.fields.get("line"), problem.fields.get("column")) for problem in problems] == [
        ("ragged_rows", 4, None),
        ("not_a_number", 2, "a"),
        ("not_a_number", 3, "b"),
        ("suspect_column", None, "id"),
        ("missing_value", 3, "c"),
    ]
    assert (problems[1].remedies[0].value, problems[1].remedies[1].value) == (["?"], ["a", "b"])


@pytest.mark.parametrize(
    ("cells", "code", "option"),
    [
        (["True", "False"], "boolean_column", "include"),
        (["male", "female"], "two_valued_column", "categorical"),
        (["01234", "90210", "10001"], "zero_padded_column", "include"),
        (["Bad", "Bad", "1.5"], "partly_numeric_column", "categorical"),
    ],
)
@pytest.mark.parametrize("repeat_count", [1, 10], ids=["python", "polars"])
def test_ignored_boolean_or_categorical_column_is_reported_in_a_finding(cells, code, option, repeat_count):
    values = np.tile(ROWS[:, 0], repeat_count)
    text = "x,a\n" + "".join(f"{cells[row % len(cells)]},{value}\n" for row, value in enumerate(values))
    selection = assign_roles_from_csv(text).selection
    assert selection.features == ("a",)
    assert [(finding.code, finding.columns) for finding in selection.findings] == [(code, ["x"])]
    assert assign_roles_from_csv(text, **{option: ["x"]}).selection.features == ("x", "a")
    assert not assign_roles_from_csv(text, exclude=["x"]).selection.findings


def test_unnamed_rows_are_accepted_with_or_without_the_excluded_column():
    model = fit_model(ROWS, exclude=["x1"])
    assert (transform_rows(model, ROWS) == transform_rows(model, ROWS[:, [0, 2, 3]])).all()
    with pytest.raises(Invalid, match="2 values"):
        transform_rows(model, ROWS[:, :2])


def test_exact_name_matches_take_precedence():
    model = fit_model(ROWS, ["t", "T", "Flow", "x"])
    reordered_table = make_table(np.c_[ROWS[:, ::-1], TIMESTAMPS], ["x", " flow ", "T", "t", "extra"])
    np.testing.assert_allclose(model.transform(reordered_table, ScoreOptions()).rows, transform_rows(model, ROWS))
    for table, code in [
        (make_table(ROWS[:, :3], ["t", "Flow", "x"]), "missing_feature"),
        (make_table(np.c_[ROWS, TIMESTAMPS], ["t", "T", "flow", "x", "FLOW"]), "ambiguous_column"),
    ]:
        with pytest.raises(Invalid) as exc_info:
            model.transform(table, ScoreOptions())
        assert exc_info.value.code == code


def test_empty_column_is_ignored():
    assert fit_model(np.c_[ROWS, np.full(100, np.nan)], "abcde").metadata.ignored_columns == ["e"]


def test_unknown_column_with_a_comma_suggests_repeating_the_option():
    with pytest.raises(Invalid, match="repeat the option"):
        fit_model(ROWS, "abcd", exclude=["a,b"])


SECOND_FACTOR = 0.3 * np.outer(make_low_rank_rows(400, 1, 1, seed=1), [1, -1, 0, 0, 1, 0])
CLEAN_ROWS = make_low_rank_rows(400, 6, 1, noise=0.8) + SECOND_FACTOR
OUTLIER_ROWS = np.tile([8, 8, 0, -8, 0, 8], (12, 1))
ROWS_WITH_OUTLIERS = np.random.default_rng(0).permutation(np.vstack([CLEAN_ROWS, OUTLIER_ROWS]))


@pytest.mark.parametrize(
    ("code", "rows", "options"),
    [
        ("row_number_column", np.c_[CLEAN_ROWS, np.arange(400)], {}),
        ("possible_category", np.c_[CLEAN_ROWS, np.tile(CLASSES, 4)], {}),
        ("dominant_feature", CLEAN_ROWS * [100, 1, 1, 1, 1, 1], {"scale": False}),
        ("collinear_features", np.c_[CLEAN_ROWS, CLEAN_ROWS[:, 0] - CLEAN_ROWS[:, 4] + CLEAN_ROWS[:, 1]], {}),
        ("few_rows", CLEAN_ROWS[:29], {}),
        ("weak_plane", np.random.default_rng(0).normal(size=(400, 12)), {}),
        ("close_components", np.random.default_rng(0).normal(size=(400, 12)), {}),
        ("outliers", ROWS_WITH_OUTLIERS, {}),
        ("dropped_rows", np.vstack([CLEAN_ROWS, [np.nan] * 6]), {"missing": "drop"}),
    ],
)
def test_finding_is_reported_only_for_its_condition(code, rows, options):
    assert code in get_findings(fit_model(rows, n_components=1, **options))
    assert code not in get_findings(fit_model(CLEAN_ROWS, n_components=1, **options))


def test_list_column_is_selected_by_its_own_name():
    names = ["vector_0", "vector_1", "vector_2", "price"]
    assert fit_model(ROWS, names, features=["vector"]).features == tuple(names[:3])
    assert fit_model(ROWS, names, exclude=["vector"]).features == ("price",)
