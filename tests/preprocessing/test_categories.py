"""Categorical and boolean features, against Prince's FAMD and against manual encoding."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from pcaserve.errors import Invalid
from pcaserve.model import AnomalyOptions, ReconstructOptions, ScoreOptions, fit_model_incrementally
from pcaserve.model.serialization.archive import Archive, read_archive, write_archive
from tests.model.samples import assert_same_up_to_sign
from tests.preprocessing.mixed_tables import OPTIONS, fit_frame, make_customers, read_frame

METHODS = ["standard", "probabilistic", "sparse", "kernel"]
CUSTOMERS = make_customers()


def score_frame(model, frame, **options):
    return model.anomaly_score(read_frame(frame), AnomalyOptions(**options)).to_fields()


def test_mixed_table_matches_famd():
    import prince

    frame = CUSTOMERS.drop(columns="is_active")
    famd = prince.FAMD(n_components=4, engine="scipy").fit(frame)
    model = fit_frame(frame, categorical=["plan", "region"], n_components=4).model
    assert_allclose(model.metadata.explained_variance, famd.eigenvalues_, rtol=1e-9)
    scores = model.transform(read_frame(frame), ScoreOptions()).rows * np.sqrt(len(frame) / (len(frame) - 1))
    assert_same_up_to_sign(scores, famd.row_coordinates(frame).to_numpy())
    assert "collinear_features" not in [finding.code for finding in model.metadata.findings if "=" in finding.message]


@pytest.mark.parametrize("normalize", [None, "input"])
def test_full_rank_reconstruction_has_original_columns_and_units(normalize):
    model = fit_frame(CUSTOMERS, **OPTIONS, normalize=normalize, n_components=1 - 1e-12).model
    fields = model.reconstruct(read_frame(CUSTOMERS), ReconstructOptions()).to_fields()
    actual = pd.DataFrame(fields["rows"], columns=fields["columns"]).infer_objects()
    expected = CUSTOMERS.astype({"is_active": float})
    pd.testing.assert_frame_equal(actual[list(expected)], expected, atol=1e-7, check_dtype=False)


@pytest.mark.parametrize("method", METHODS)
def test_explanation_of_anomalous_category_names_original_column(method):
    model = fit_frame(CUSTOMERS, **OPTIONS, method=method).model
    rows = make_customers(60, seed=1).query("plan == 'basic'").assign(plan="pro's")
    explanations = score_frame(model, rows)["explanations"]
    assert len(explanations) == len(rows)
    top_features = [explanation["features"][0] for explanation in explanations]
    assert {
        (top_feature["name"], top_feature["observed"], top_feature["expected"]) for top_feature in top_features
    } == {("plan", "pro's", "basic")}


@pytest.mark.parametrize("statistic", ["distance", "reconstruction_error", "t2"])
def test_category_contribution_is_decrease_from_best_replacement(statistic):
    model = fit_frame(CUSTOMERS[["seats", "plan"]], categorical=["plan"], n_components=1).model
    row = pd.DataFrame({"seats": [80.0], "plan": ["basic" if statistic != "t2" else "pro's"]})
    result = score_frame(model, row, statistic=statistic, alpha=0.5)
    features = {feature["name"]: feature for feature in result["explanations"][0]["features"]}
    decreases = {
        name: result[statistic][0] - score_frame(model, row.assign(**{name: feature["expected"]}))[statistic][0]
        for name, feature in features.items()
    }
    assert decreases["plan"] > 0
    assert_allclose(features["plan"]["share"], decreases["plan"] / sum(decreases.values()))


def test_numeric_fault_in_log_feature_is_explained_in_original_units():
    model = fit_frame(CUSTOMERS, **OPTIONS).model
    row = CUSTOMERS.query("plan == 'plus'").head(1).assign(spend=5_000.0)
    top_feature = score_frame(model, row)["explanations"][0]["features"][0]
    assert (top_feature["name"], top_feature["observed"]) == ("spend", 5_000)
    assert_allclose(top_feature["expected"], np.exp(4), rtol=0.15)


@pytest.mark.parametrize("category_count", [4, 140])
def test_unseen_category_scores_above_every_seen_category(category_count):
    frame = CUSTOMERS.assign(region=[f"r{index % category_count}" for index in range(len(CUSTOMERS))])
    model = fit_frame(frame, **OPTIONS).model
    regions = [*frame["region"].unique(), "atlantis"]
    result = score_frame(model, frame.iloc[[0] * len(regions)].assign(region=regions))
    assert result["score"][-1] > max(*result["score"][:-1], 1)
    top_feature = result["explanations"][-1]["features"][0]
    assert (top_feature["name"], top_feature["observed"]) == ("region", "atlantis")


def test_false_alarm_and_detection_rates_with_singleton_categories():
    frame = make_customers(600)
    frame.loc[::150, "region"] = ["a", "b", "c", "d"]
    model, rows = fit_frame(frame, **OPTIONS).model, make_customers(3_000, seed=1)
    assert score_frame(model, rows, explain=0)["is_anomaly"].mean() < 0.02
    assert score_frame(model, rows.assign(seats=rows["seats"] + 25), explain=0)["is_anomaly"].mean() > 0.9


@pytest.mark.parametrize("method", ["standard", "probabilistic"])
def test_results_do_not_depend_on_chunking(method):
    model, rows = fit_frame(CUSTOMERS, **OPTIONS, method=method).model, make_customers(12_000, seed=1)
    rows.loc[11_995, "region"], rows.loc[11_997, "plan"] = "atlantis", None
    full_result, tail_result = (score_frame(model, frame, missing="impute") for frame in (rows, rows.tail(10)))
    for name in {"distance", "t2", "log_likelihood"} & tail_result.keys():
        assert_allclose(full_result[name][-10:], tail_result[name])
    with pytest.raises(Invalid, match="line 11999, column 'plan'"):
        model.reconstruct(read_frame(rows), ReconstructOptions(missing="error"))


def test_missing_category_is_rejected_by_name_or_imputed():
    model = fit_frame(CUSTOMERS, **OPTIONS, n_components=8).model
    # Linear imputation of indicators cannot select a category that lies between the others.
    customers = CUSTOMERS.query("plan != 'plus'").head(20)
    rows = customers.assign(plan=None)
    with pytest.raises(Invalid) as error_info:
        model.transform(read_frame(rows), ScoreOptions())
    assert (error_info.value.code, error_info.value.fields["column"]) == ("missing_value", "plan")
    result = model.reconstruct(read_frame(rows), ReconstructOptions(missing="impute"))
    assert result.categories[model.features.index("plan")] == customers["plan"].tolist()


@pytest.mark.parametrize(("row_count", "category_count"), [(300, 300), (3_000, 1_001)])
def test_column_with_too_many_categories_is_rejected_by_name(row_count, category_count):
    frame = make_customers(row_count).assign(region=[f"r{index % category_count}" for index in range(row_count)])
    with pytest.raises(Invalid, match="'region'") as error_info:
        fit_frame(frame, **OPTIONS)
    assert error_info.value.code == "too_many_categories"


@pytest.mark.parametrize("row_count", [300, 10_500], ids=["within the sample", "beyond the sample"])
def test_partial_fit_with_new_categories_equals_one_fit(row_count):
    initial_rows, batch = make_customers(row_count), make_customers(200, seed=1)
    batch.loc[::4, "region"], batch.loc[::9, "plan"] = "central", "trial"
    incremental_fit = fit_model_incrementally(read_frame(batch), fit_frame(initial_rows, **OPTIONS, n_components=3))
    expected = fit_frame(pd.concat([initial_rows, batch]), **OPTIONS, n_components=3).model
    model = read_archive(
        bytes(write_archive(Archive("m", 2, incremental_fit.model, incremental_fit.training_state)))
    ).model
    assert model.metadata.preprocessing.categories["region"] == ["east", "north", "south", "west", "central"]
    assert_same_up_to_sign(
        *(fitted_model.transform(read_frame(batch), ScoreOptions()).rows for fitted_model in (model, expected))
    )
    assert model.default_limits["distance"] < 3 * expected.default_limits["distance"]
