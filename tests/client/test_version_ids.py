"""Scores and estimators are rejected by another version that has the same name and number."""

import pickle

import pytest
from numpy.testing import assert_allclose

from pcaserve import Client, RemotePCA
from pcaserve.errors import Conflict
from tests.client.samples import FEATURES, make_rows


@pytest.fixture
def other_client(authenticated_server):
    with Client(authenticated_server.url, "admin-key") as client:
        yield client


def test_score_frame_is_rejected_by_version_with_same_number(client, other_client, model, frame):
    other_client.fit(model, frame[FEATURES] * 2, n_components=2)
    for scores in (client.transform(model, frame), client.download(model).transform(frame)):
        with pytest.raises(Conflict, match="version_id"):
            other_client.reconstruct(model, scores, input="scores")
        with pytest.raises(Conflict, match="version_id"):
            other_client.download(model).reconstruct(scores, input="scores")


def test_pickled_estimator_is_rejected_by_version_with_same_training_digest(
    server, other_client, name, frame, monkeypatch
):
    monkeypatch.setenv("PCASERVE_API_KEY", "admin-key")
    estimator = pickle.loads(pickle.dumps(RemotePCA(server.url, name).fit(frame[FEATURES])))
    scores = estimator.transform(frame[FEATURES])
    # The same numbers under reversed column names give the same digest and variances, but another model.
    RemotePCA(other_client.url, name).fit(frame[FEATURES].set_axis(FEATURES[::-1], axis=1))
    estimator.url = other_client.url
    for method, argument in (("transform", frame[FEATURES]), ("inverse_transform", scores), ("publish", name)):
        with pytest.raises(Conflict):
            getattr(estimator, method)(argument)


def test_estimator_attributes_follow_column_order_of_input(server, client, name, frame):
    client.fit(name, frame[FEATURES])
    estimator = RemotePCA(server.url, name, n_components=4)
    scores = estimator.fit_transform(frame[FEATURES[::-1]])
    assert_allclose(estimator.mean_, make_rows().mean(axis=0)[::-1])
    assert_allclose(estimator.inverse_transform(scores), make_rows()[:, ::-1])
