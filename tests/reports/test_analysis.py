import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression

from tests.harness import make_csv_body, make_npy_body

METHODS = [{}, {"whiten": True}, {"scale": False}, {"method": "sparse"}, {"method": "probabilistic"}]


def assert_equal_up_to_sign(actual, expected, tolerance=1e-6):
    actual, expected = np.array(actual), np.array(expected)
    assert_allclose(actual * np.sign((actual * expected).sum(axis=0)), expected, atol=tolerance, rtol=0)


@pytest.fixture
def r_reference(data_dir):
    return json.loads((data_dir / "tables/reference.json").read_text())


@pytest.fixture
def analyze_file(server, get_response, data_dir, name):
    def analyze_csv(file, fit_query, **options):
        server.http.post(
            f"/v1/models/{name}/fit?{fit_query}", **make_csv_body((data_dir / "tables" / file).read_bytes())
        )
        return get_response(f"/v1/models/{name}/analysis", **options).json()

    return analyze_csv


@pytest.fixture(scope="module")
def rows(wine):
    return wine.drop(columns="cultivar").to_numpy()


def test_decathlon_matches_factominer(analyze_file, r_reference):
    actual = analyze_file("decathlon_prince.csv", "exclude=Rank&exclude=Points&n_components=10")
    expected = r_reference["decathlon"]["var"]
    assert actual["features"] == expected["coord"]["rows"]
    assert_allclose(actual["eigenvalues"], np.array(r_reference["decathlon"]["eig"]["values"])[:, 0], atol=1e-6, rtol=0)
    assert_equal_up_to_sign(actual["loadings"], expected["coord"]["values"])
    assert_allclose(actual["contributions"], expected["contrib"]["values"], atol=1e-6, rtol=0)
    assert_allclose(actual["cos2"], expected["cos2"]["values"], atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("reference_name", "file", "fit_query"),
    [
        ("usarrests", "USArrests.csv", ""),
        ("usarrests_unscaled", "USArrests.csv", "scale=false"),
        ("penguins_complete_measurements", "penguins.csv", "missing=drop&exclude=year"),
    ],
)
def test_eigenvectors_match_prcomp(analyze_file, r_reference, reference_name, file, fit_query):
    actual, expected = analyze_file(file, f"n_components=4&{fit_query}"), r_reference[reference_name]
    assert_allclose(actual["eigenvalues"], expected["eigenvalues"], atol=1e-6, rtol=0)
    assert_equal_up_to_sign(actual["eigenvectors"], expected["rotation"]["values"])
    assert_equal_up_to_sign(actual["loadings"], np.multiply(expected["rotation"]["values"], expected["sdev"]))


def test_varimax_matches_r(analyze_file, r_reference):
    actual = analyze_file("USArrests.csv", "n_components=4", rotation="varimax", n_components=2)
    assert_equal_up_to_sign(
        actual["loadings"], r_reference["usarrests_varimax"]["scaled_loadings_converged"]["loadings"]["values"]
    )


def test_wine_matches_scikit_learn(get_response, wine_model, rows):
    response = get_response(f"{wine_model}/analysis", top=2)
    actual, standardized_rows = response.json(), (rows - rows.mean(axis=0)) / rows.std(axis=0, ddof=1)
    expected = PCA(svd_solver="full").fit(standardized_rows)
    assert response.headers["Model-Version"] == str(actual["version"]) == "1"
    assert_allclose(actual["eigenvalues"], expected.explained_variance_)
    assert_equal_up_to_sign(actual["loadings"], (expected.components_.T * np.sqrt(expected.explained_variance_))[:, :3])
    assert_allclose(actual["correlation"], np.corrcoef(rows.T), atol=1e-12)
    assert_allclose(actual["vif"], np.linalg.inv(np.corrcoef(rows.T)).diagonal())
    assert [feature["name"] for feature in actual["top_features"][0]] == ["flavanoids", "total_phenols"]
    assert actual["poorly_shown"] == ["ash", "alcalinity_of_ash", "magnesium"]
    assert actual["suggested_components"] == {
        "elbow": 3,
        "kaiser": 3,
        "variance_80": 5,
        "variance_90": 8,
        "variance_95": 10,
    }


@pytest.mark.parametrize("options", METHODS, ids=str)
def test_cos2_and_communality_match_regression_on_scores(server, get_response, rows, options):
    model = server.fit(rows, n_components=4, **options)["model"]
    scores = np.array(server.score(model, "transform", rows)["rows"])
    actual = get_response(f"/v1/models/{model}/analysis", x=3, y=1).json()

    def compute_r_squared(predictors):
        return LinearRegression().fit(predictors, rows).predict(predictors).var(axis=0) / rows.var(axis=0)

    assert_allclose(actual["cos2"], np.corrcoef(rows.T, scores.T)[:13, 13:] ** 2, atol=1e-9)
    assert_allclose(actual["communality"], compute_r_squared(scores), atol=1e-9)
    assert_allclose(actual["plane_communality"], compute_r_squared(scores[:, [2, 0]]), atol=1e-9)


def test_varimax_preserves_subspace_and_ignores_constant_column(server, get_response, rows, wine_model):
    unrotated_analysis = get_response(f"{wine_model}/analysis").json()
    rotated_analysis = get_response(f"{wine_model}/analysis", rotation="varimax").json()
    assert rotated_analysis["components"] == ["RC1", "RC2", "RC3"]
    assert_allclose(
        np.dot(unrotated_analysis["loadings"], rotated_analysis["rotation_matrix"]),
        rotated_analysis["loadings"],
        atol=1e-12,
    )
    assert_allclose(rotated_analysis["communality"], unrotated_analysis["communality"])
    assert_allclose(rotated_analysis["plane_communality"], np.square(rotated_analysis["loadings"])[:, :2].sum(axis=1))
    assert (np.diff(rotated_analysis["explained_variance"]) < 0).all()

    model = server.fit(np.column_stack([rows, np.full(len(rows), 14.62)]), n_components=3)["model"]
    padded_analysis = get_response(f"/v1/models/{model}/analysis", rotation="varimax").json()
    assert_allclose(padded_analysis["loadings"], [*rotated_analysis["loadings"], [0, 0, 0]], atol=1e-8)
    assert (padded_analysis["vif"][-1], padded_analysis["communality"][-1]) == (None, 0)


def test_sum_and_summands_form_collinear_group(get_response, fit_frame, wine):
    model = fit_frame(wine.assign(total=wine.alcohol + wine.malic_acid))
    assert get_response(f"{model}/analysis").json()["collinear_groups"] == [["alcohol", "malic_acid", "total"]]


def test_wide_model_response_is_bounded(server, get_response, name):
    server.http.post(f"/v1/models/{name}/fit", **make_npy_body(np.random.default_rng(0).normal(size=(30, 20_000))))
    actual = get_response(f"/v1/models/{name}/analysis").json()
    assert (np.shape(actual["loadings"]), len(actual["eigenvalues"])) == ((20_000, 13), 29)
    assert actual["correlation"] is actual["vif"] is actual["collinear_groups"] is None
    assert "n_components=13" in get_response(f"/v1/models/{name}/analysis", 422, rotation="varimax").json()["detail"]


@pytest.mark.parametrize("options", [{"x": 4}, {"x": 2, "y": 2}, {"y": 0}, {"n_components": 4}, {"rotate": "varimax"}])
def test_invalid_option_is_named_in_error(get_response, wine_model, options):
    assert get_response(f"{wine_model}/analysis", 422, **options).json()["option"] in options


@pytest.mark.parametrize("options", METHODS, ids=str)
def test_feature_weights_match_regression_on_scores(server, rows, options):
    features, target = rows[:, 1:], rows[:, 0]
    model = server.fit(features, n_components=5, **options)["model"]
    scores = server.score(model, "transform", features)["rows"]
    regression = LinearRegression().fit(scores, target)
    body = {"weights": regression.coef_.tolist(), "intercept": regression.intercept_}
    feature_weights = server.http.post(f"/v1/models/{model}/feature-weights", json=body).json()
    assert_allclose(
        features @ feature_weights["weights"] + feature_weights["intercept"],
        regression.predict(scores),
        atol=1e-9,
        rtol=0,
    )
    assert_allclose(feature_weights["standardised_weights"], feature_weights["weights"] * features.std(axis=0, ddof=1))


@pytest.mark.parametrize(
    ("weights", "expected_code"),
    [([1, 2], "wrong_width"), ([1e308] * 3, "invalid_option"), ([1, "2", 3], "invalid_option")],
)
def test_invalid_weights_are_rejected(server, wine_model, weights, expected_code):
    response = server.http.post(f"{wine_model}/feature-weights", json={"weights": weights})
    assert (response.status_code, response.json()["code"]) == (422, expected_code)


def test_kernel_model_returns_not_linear(server, get_response, fit_frame, wine, wine_model):
    model = fit_frame(wine, method="kernel", n_components=2)
    responses = [
        *(get_response(f"{model}/{call}", 422) for call in ("analysis", "plots/loadings.svg", "plots/biplot.json")),
        get_response(f"{wine_model}/compare/{model.rpartition('/')[2]}", 422),
        server.http.post(f"{model}/feature-weights", json={"weights": [1, 2]}),
    ]
    assert {response.json()["code"] for response in responses} == {"not_linear"}
