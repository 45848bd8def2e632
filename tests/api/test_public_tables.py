"""Published tables, as their authors saved them, against the figures of R and PLS_Toolbox."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pcaserve.tables import get_media_type
from tests.harness import make_unique_name
from tests.model.samples import assert_same_up_to_sign


@pytest.fixture(scope="module")
def post_file(server, data_dir):
    def post_file(model, operation, file_name):
        content, headers = (data_dir / "tables" / file_name).read_bytes(), {"Content-Type": get_media_type(file_name)}
        response = server.http.post(f"/v1/models/{model}/{operation}", content=content, headers=headers)
        assert response.is_success, response.text
        return response.json()

    return post_file


@pytest.fixture(scope="module")
def reference(data_dir):
    return json.loads((data_dir / "tables/reference.json").read_text())


@pytest.mark.parametrize(
    ("key", "file_name", "query"),
    [
        ("usarrests", "USArrests.csv", ""),
        ("usarrests_unscaled", "USArrests.csv", "scale=false"),
        ("penguins_complete_measurements", "penguins.csv", "missing=drop&exclude=year"),
    ],
)
def test_results_match_prcomp(server, post_file, reference, name, key, file_name, query):
    expected = reference[key]
    document = post_file(name, f"fit?n_components=4&{query}", file_name)
    parameters = server.http.get(f"/v1/models/{name}/parameters").json()
    response = post_file(name, "transform?missing=impute", file_name)
    assert_allclose(document["explained_variance"], expected["eigenvalues"], rtol=1e-9)
    assert_allclose(parameters["mean"], expected["center"], rtol=1e-9)
    assert_same_up_to_sign(np.transpose(parameters["components"]), np.array(expected["rotation"]["values"]))
    assert_same_up_to_sign(
        np.array(response["rows"])[~np.array(response["imputed"])], np.array(expected["scores"]["values"])
    )
    if "ids" in response:
        assert response["ids"] == expected["scores"]["rows"]


def test_results_match_factominer(post_file, reference, name):
    expected = reference["decathlon"]
    document = post_file(name, "fit?n_components=10&exclude=Rank&exclude=Points", "decathlon_prince.csv")
    assert_allclose(document["explained_variance"], np.array(expected["eig"]["values"])[:, 0], rtol=1e-9)
    coordinates = np.array(expected["ind"]["coord"]["values"])
    scores = np.array(post_file(name, "transform", "decathlon_prince.csv")["rows"]) * np.sqrt(41 / 40)
    assert_same_up_to_sign(scores[:, : coordinates.shape[1]], coordinates)


@pytest.mark.parametrize(
    ("component_count", "q_limit", "t2_limit", "mean_q"),
    [
        (1, 13.98208375, 4.15961510, 5.39623603),
        (2, 8.91523789, 6.85271430, 3.22376502),
        (3, 4.86682122, 9.40913034, 1.65661907),
        (4, 1.81125667, 12.01947857, 0.68981822),
    ],
)
def test_textbook_limits_equal_pls_toolbox(post_file, name, component_count, q_limit, t2_limit, mean_q):
    limits = post_file(name, f"fit?n_components={component_count}&alpha=0.05", "People.csv")["textbook_limits"]
    errors = post_file(name, "reconstruct", "People.csv")["reconstruction_error"]
    assert_allclose(
        [limits["reconstruction_error"], limits["t2"], np.mean(errors)], [q_limit, t2_limit, mean_q], rtol=1e-7
    )


@pytest.mark.parametrize(
    ("file_name", "query", "shape"),
    [
        ("Beer.csv", "exclude=Extract", (60, 926)),
        ("decathlon_prince.csv", "", (41, 12)),
        ("penguins.csv", "missing=drop", (342, 5)),
        ("kamyr.csv", "header=false&missing=impute", (96, 10)),
        ("winequality-red.csv", "label_column=quality", (1_599, 11)),
        ("deaths.xlsx", "sheet=arts&header=5", (10, 1)),
    ],
)
def test_other_public_files_are_fitted(post_file, file_name, query, shape):
    document = post_file(make_unique_name(), f"fit?{query}", file_name)
    assert (document["n_samples"], len(document["features"])) == shape
