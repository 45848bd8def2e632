"""Analysis and reports of models with categories, logarithms, weights, normalization and sparse input."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from tests.harness import make_csv_body


def test_feature_weights_apply_to_encoded_columns(server, fit_frame, wine):
    frame = wine[["alcohol", "proline", "cultivar"]]
    model = fit_frame(frame, categorical="cultivar", log="proline", n_components=3)
    scores = server.http.post(f"{model}/transform", **make_csv_body(frame.to_csv(index=False))).json()["rows"]
    result = server.http.post(f"{model}/feature-weights", json={"weights": [1, -2, 3]}).json()
    encoded_frame = pd.get_dummies(frame, prefix_sep="=", dtype=float).assign(
        **{"log(proline)": np.log1p(frame.proline)}
    )
    assert_allclose(
        encoded_frame[result["features"]] @ result["weights"] + result["intercept"], np.dot(scores, [1, -2, 3])
    )


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"categorical": "cultivar", "log": "proline", "weight_column": "magnesium"}, "cultivar=Barolo"),
        ({"center": False, "normalize": "both"}, "Root mean square"),
    ],
)
def test_report_describes_encoded_columns(get_response, fit_frame, wine, options, expected_text):
    report = get_response(f"{fit_frame(wine, n_components=3, **options)}/report").text
    assert expected_text in report
    assert report.count("<figure>") == 6


def test_normalized_model_has_no_linear_mapping(server, get_response, fit_frame, wine, wine_model):
    model = fit_frame(wine, normalize="output", n_components=2)
    assert server.http.post(f"{model}/feature-weights", json={"weights": [1, 2]}).json()["code"] == "not_linear"
    assert "normalize=output" in get_response(f"{wine_model}/compare/{model.rpartition('/')[2]}", 422).json()["detail"]


def test_sparse_fit_has_exact_loadings_and_a_report(server, get_response, name):
    rows, file = sparse.random_array((300, 40), density=0.2, rng=0, format="csr"), io.BytesIO()
    sparse.save_npz(file, rows)
    headers = {"Content-Type": "application/x-scipy-sparse"}
    server.http.post(
        f"/v1/models/{name}/fit?n_components=3", content=file.getvalue(), headers=headers
    ).raise_for_status()
    analysis = get_response(f"/v1/models/{name}/analysis").json()
    correlation = np.corrcoef(rows.toarray().T)
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    assert_allclose(analysis["cos2"], (eigenvectors**2 * eigenvalues)[:, :-4:-1], atol=1e-3)
    if analysis["correlation"] is not None:
        assert_allclose(analysis["correlation"], correlation, atol=1e-6)
    assert get_response(f"/v1/models/{name}/report").text.count("<figure>") == 6
