import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from pcaserve import Client, RemotePCA
from pcaserve.errors import Conflict, Invalid
from tests.client.samples import FEATURES, ReferencePCA, make_rows
from tests.harness import wait_until

WINE, CULTIVAR = load_wine(return_X_y=True, as_frame=True)


def run_grid_search(estimator):
    grid = {"remotepca__n_components": np.array([1, 3])}
    pipeline = make_pipeline(estimator, LogisticRegression())
    return GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(WINE, CULTIVAR)


def test_estimator_passes_sklearn_checks(server):
    results = estimator_checks.check_estimator(RemotePCA(server.url), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40
    assert {result["check_name"] for result in results if result["status"] != "passed"} <= {"check_array_api_input"}


@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
@pytest.mark.parametrize(
    "check_name",
    [
        "check_dataframe_column_names_consistency",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
    ],
)
def test_estimator_passes_feature_name_and_frame_checks(server, check_name):
    getattr(estimator_checks, check_name)("RemotePCA", RemotePCA(server.url, n_components=2))


def test_accuracy_matches_local_pipeline(server):
    estimator = make_pipeline(RemotePCA(server.url, n_components=3), LogisticRegression())
    local_pipeline = make_pipeline(StandardScaler(), PCA(3), LogisticRegression())
    accuracy = cross_val_score(estimator, WINE, CULTIVAR, error_score="raise")
    assert_array_equal(accuracy, cross_val_score(local_pipeline, WINE, CULTIVAR))
    assert accuracy.mean() > 0.95


def test_estimator_keeps_its_version_after_promotion(server, client, name, frame):
    estimator = RemotePCA(server.url, name, n_components=2).set_output(transform="pandas").fit(frame[FEATURES])
    client.fit(name, make_rows(seed=4) * 3, promote=True, force=True)
    scores, reference = estimator.transform(frame[FEATURES]), ReferencePCA(make_rows())
    assert (list(scores.columns), estimator.model_) == (["PC1", "PC2"], f"{name}@1")
    assert scores.index.equals(frame.index)
    assert_allclose(scores, reference.transform(make_rows()), atol=1e-10)
    assert_allclose(estimator.inverse_transform(scores), reference.reconstruct(make_rows()))
    assert_allclose(estimator.components_, reference.pca.components_)
    assert estimator.document_["features"] == FEATURES


def test_estimator_supports_missing_values_and_other_methods(server, frame):
    table = frame[FEATURES].copy()
    table.iloc[5, 1] = np.nan
    assert RemotePCA(server.url, n_components=2, method="probabilistic").fit_transform(table).shape == (120, 2)
    assert RemotePCA(server.url, n_components=3, method="kernel").fit(make_rows()).components_ is None
    with pytest.raises(ValueError, match="n_components") as error_info:
        RemotePCA(server.url, n_components=-1).fit(make_rows())
    assert isinstance(error_info.value, Invalid)


def test_api_key_is_not_in_repr_or_pickle(authenticated_server, monkeypatch):
    monkeypatch.setenv("PCASERVE_API_KEY", "admin-key")
    estimator = RemotePCA(authenticated_server.url).fit(make_rows())
    pickle_bytes = pickle.dumps(estimator)
    assert "admin-key" not in f"{pickle_bytes}{estimator!r}{clone(estimator).get_params()}{estimator._repr_html_()}"
    monkeypatch.setenv("PCASERVE_API_KEY", "client-key")
    assert_array_equal(pickle.loads(pickle_bytes).transform(make_rows()), estimator.transform(make_rows()))


def test_pickle_rejects_same_name_in_another_registry(server, authenticated_server, name, monkeypatch):
    monkeypatch.setenv("PCASERVE_API_KEY", "admin-key")
    monkeypatch.setenv("PCASERVE_URL", server.url)
    pickle_bytes = pickle.dumps(RemotePCA(name=name).fit(make_rows()))
    monkeypatch.setenv("PCASERVE_URL", authenticated_server.url)
    Client().fit(name, make_rows(seed=1))
    with pytest.raises(Conflict):
        pickle.loads(pickle_bytes).transform(make_rows())


def test_grid_search_moves_no_alias_and_is_not_monitored(server, client, name):
    client.fit(name, WINE)
    client.set_alias(name, "production", 1)
    best_estimator = run_grid_search(RemotePCA(server.url, name)).best_estimator_[0]
    scratch_estimator = RemotePCA(server.url, monitor=True).fit(WINE)
    scratch_estimator.transform(WINE)
    monitored_estimator = RemotePCA(server.url, name, monitor=True)
    monitored_estimator.fit_transform(WINE)
    monitored_estimator.transform(WINE[:7])
    assert wait_until(lambda: client.monitor(monitored_estimator.model_)["rows"]) == 7
    assert [client.monitor(f"{name}@{version}")["requests"] for version in range(1, 7)] == [0] * 6
    assert client.monitor(scratch_estimator.model_)["requests"] == 0
    assert client.models(name)[0]["aliases"] == {"default": 1, "production": 1}
    assert len(client.clear_scratch(name, keep=[best_estimator.model_])) == 5
    assert [version["version"] for version in client.versions(name)] == [1, 6]


def test_clear_scratch_keeps_published_version(server, name):
    trials = [
        RemotePCA(server.url, name, n_components=component_count).fit(make_rows()) for component_count in (1, 2, 3)
    ]
    trials[1].publish(name)
    assert Client(server.url).clear_scratch(name) == [f"{name}@2", f"{name}@3"]
    assert trials[1].transform(make_rows()).shape[1] == 2


def test_n_components_none_and_missing_drop_preserve_input_shape(server):
    rows = make_rows()
    rows[3, 0] = np.nan
    assert RemotePCA(server.url, n_components=None, missing="drop").fit_transform(rows).shape == rows.shape


def test_best_estimator_is_published_and_trials_are_deleted(authenticated_server, name, monkeypatch):
    monkeypatch.setenv("PCASERVE_API_KEY", "admin-key")
    client = Client(authenticated_server.url)
    client.fit(f"scratch-{name}", make_rows())
    grid_search = run_grid_search(RemotePCA(authenticated_server.url))
    probabilities, retained_estimator = (
        grid_search.predict_proba(WINE),
        RemotePCA(authenticated_server.url).fit(make_rows()),
    )
    assert grid_search.best_estimator_[0].publish(name)["version"] == 1
    assert len(client.clear_scratch(keep=[retained_estimator.model_])) >= 5
    assert {summary["model"] for summary in client.models("scratch-")} == {
        f"scratch-{name}",
        retained_estimator.document_["model"],
    }
    assert_array_equal(grid_search.predict_proba(WINE), probabilities)


def test_clear_scratch_keeps_versions_created_by_partial_fit(server, client, name):
    for _ in range(2):
        RemotePCA(server.url, name).fit(make_rows())
    scratch_model = RemotePCA(server.url).fit(make_rows()).document_["model"]
    for model in (name, scratch_model):
        client.partial_fit(model, make_rows(seed=1))
    assert client.clear_scratch(name) == [f"{name}@2"]
    assert scratch_model not in client.clear_scratch()


def test_from_version_keeps_version_through_fit_clone_and_pickle(server, client, name):
    client.fit(name, WINE, n_components=3, missing="impute")
    estimator, expected_scores = RemotePCA.from_version(name, url=server.url), client.transform(name, WINE.to_numpy())
    client.fit(name, WINE[::2], n_components=2, promote=True)
    table = WINE[WINE.columns[::-1]].assign(note="ignored")
    pipeline = make_pipeline(estimator, LogisticRegression()).set_output(transform="pandas")
    assert cross_val_score(pipeline, table, CULTIVAR, cv=2, error_score="raise").mean() > 0.9
    copies = clone(estimator), pickle.loads(pickle.dumps(estimator)), RemotePCA(**estimator.get_params()).fit(table)
    for estimator_copy in (pipeline.fit(table, CULTIVAR)[0], *copies):
        assert (estimator_copy.model_, estimator_copy.n_components) == (f"{name}@1", 3)
        assert_allclose(estimator_copy.transform(table), expected_scores, atol=1e-12)
    assert len(client.versions(name)) == 2


def test_estimator_and_client_select_same_features(server, client, name, frame):
    table = frame.drop(columns="tag").assign(is_open=frame["flow"] > 50)
    with pytest.warns(UserWarning, match=r"\['shift', 'is_open'\] are not features"):
        assert RemotePCA(server.url).fit(table).document_["features"] == client.fit(name, table)["features"] == FEATURES
    options = {"include": ["is_open"], "categorical": ["shift"], "log": ["heat"], "n_components": 3}
    estimator = RemotePCA(server.url, **options).fit(table)
    client.fit(f"{name}-mixed", table, **options)
    assert_array_equal(estimator.transform(table), client.transform(f"{name}-mixed", table))
    assert estimator.components_.shape == (3, 7)


def test_estimator_without_version_id_converts_booleans_to_floats(server, frame):
    table = frame[FEATURES].assign(is_open=frame["flow"] > 50)
    estimator = RemotePCA(server.url).fit(table.astype(float))
    expected_scores = estimator.transform(table.astype(float))
    del estimator.document_["version_id"], estimator.center
    restored_estimator = pickle.loads(pickle.dumps(estimator))
    assert_allclose(restored_estimator.transform(table), expected_scores, atol=1e-12)
    assert restored_estimator.get_params()["center"] is True
