"""Versions, aliases, history and deletion, on both databases."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.harness import Server, wait_until
from tests.model.samples import SMALL_ROWS, make_low_rank_rows


@pytest.fixture
def server(any_server):
    return any_server


@pytest.fixture(scope="module")
def replica(any_server, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("replica"), any_server.database_url) as started_server:
        yield started_server


def get_served_version(server, model):
    response = server.http.post(f"/v1/models/{model}/transform", json=[[1, 2]])
    return response.json().get("version") or response.json()["code"]


def set_alias(server, name, alias, **body):
    return server.http.put(f"/v1/models/{name}/aliases/{alias}", json=body)


def test_refit_is_not_served_until_promoted(server, name):
    first_document, second_document = (
        server.fit(SMALL_ROWS, name, description="née \x00", tags=["a", "b"]),
        server.fit(SMALL_ROWS * 2, name),
    )
    assert server.http.get(f"/v1/models/{name}").json() == first_document
    assert (first_document["aliases"], first_document["description"], first_document["tags"]) == (
        ["default"],
        "née \x00",
        ["a", "b"],
    )
    assert (
        f"{name}@2" in {finding["code"]: finding for finding in second_document["findings"]}["not_promoted"]["message"]
    )
    assert [get_served_version(server, name + selector) for selector in ("", "@2", "@latest", "@default")] == [
        1,
        2,
        2,
        1,
    ]
    assert server.fit(SMALL_ROWS, name, promote=True)["aliases"] == ["default"]
    assert get_served_version(server, name) == 3


def test_unknown_and_invalid_references_are_reported(server, name):
    assert get_served_version(server, name) == "model_not_found"
    server.fit(SMALL_ROWS, name)
    codes = [
        get_served_version(server, name + selector) for selector in ("@2", "@other", "@0", "@", "!", "@" + "9" * 30)
    ]
    assert codes == ["version_not_found", "alias_not_found", *["invalid_name"] * 4]


def test_rejected_fit_stores_nothing(server, name):
    assert server.http.post(f"/v1/models/{name}/fit", json=[[1, 1]] * 4).status_code == 422
    assert server.http.get(f"/v1/models/{name}/history").status_code == 404


def test_aliases_can_be_set_conditionally_and_deleted(server, name):
    server.fit(SMALL_ROWS, name), server.fit(SMALL_ROWS, name)
    assert set_alias(server, name, "live", version=3).status_code == 404
    assert set_alias(server, name, "latest", version=1).status_code == 422
    assert set_alias(server, name, "live", version=2, expected_version=1).status_code == 409
    assert set_alias(server, name, "live", version=2, expected_version=0).status_code == 200
    assert set_alias(server, name, "live", version=1, expected_version=0).status_code == 409
    assert get_served_version(server, f"{name}@live") == 2
    assert set_alias(server, name, "live", version=1, expected_version=2).json()["previous_version"] == 2
    assert get_served_version(server, f"{name}@live") == 1
    statuses = [
        server.http.delete(f"/v1/models/{name}/aliases/{alias}").status_code for alias in ("default", "live", "live")
    ]
    assert statuses == [409, 204, 404]
    assert get_served_version(server, f"{name}@live") == "alias_not_found"


def test_deletion_keeps_history_and_does_not_reuse_numbers(server, name):
    def delete_reference(selector):
        return server.http.delete(f"/v1/models/{name}{selector}").status_code

    for _ in range(3):
        server.fit(SMALL_ROWS, name)
    set_alias(server, name, "live", version=2)
    assert get_served_version(server, f"{name}@3") == 3
    assert [delete_reference(selector) for selector in ("@1", "@2", "@live", "", "@3", "@3")] == [
        409,
        409,
        422,
        409,
        204,
        404,
    ]
    assert [get_served_version(server, name + selector) for selector in ("@3", "@latest")] == ["version_not_found", 2]
    server.http.delete(f"/v1/models/{name}/aliases/live")
    assert (delete_reference(""), get_served_version(server, name)) == (204, "model_not_found")
    assert server.fit(SMALL_ROWS, name)["version"] == get_served_version(server, name) == 4
    events = [event["event"] for event in server.http.get(f"/v1/models/{name}/history").json()["items"]]
    assert (
        " ".join(events)
        == "fit alias_moved fit fit alias_moved version_deleted alias_deleted model_deleted fit alias_moved"
    )


def test_listings_are_paginated(server, name):
    def iterate_pages(path, key, **query):
        while True:
            page = server.http.get(path, params=query | {"limit": 2}).json()
            yield [item[key] for item in page["items"]]
            if not (cursor := page["next"]):
                return
            query["cursor"] = cursor

    names = [name + suffix for suffix in ("", "-z", "0", "_a")]
    for model in [*names, *[name] * 4]:
        server.fit(SMALL_ROWS, model)
    assert list(iterate_pages("/v1/models", "model", prefix=name)) == [names[:2], names[2:]]
    assert list(iterate_pages("/v1/models", "model", prefix=name + "_")) == [names[3:]]
    assert list(iterate_pages(f"/v1/models/{name}/versions", "version", order="desc")) == [[5, 4], [3, 2], [1]]
    assert server.http.get(f"/v1/models/{name}/versions?cursor=after-x").status_code == 422


def test_retry_returns_first_response(server, replica, name):
    def send_fit(target_server, endpoint="fit", rows=SMALL_ROWS):
        return target_server.http.post(
            f"/v1/models/{name}/{endpoint}", json=rows.tolist(), headers={"Idempotency-Key": name}
        )

    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(send_fit, [server, replica] * 2))
    assert {(response.status_code, response.text) for response in responses} == {(201, responses[0].text)}
    conflicts = (
        send_fit(server, rows=SMALL_ROWS * 2),
        send_fit(server, "fit?scale=false"),
        send_fit(server, "partial-fit"),
    )
    assert {response.json()["code"] for response in conflicts} == {"idempotency_key_reused"}
    assert get_served_version(server, f"{name}@latest") == 1


def test_concurrent_fits_get_distinct_numbers(server, replica, name):
    with ThreadPoolExecutor(8) as pool:
        documents = list(pool.map(lambda target_server: target_server.fit(SMALL_ROWS, name), [server, replica] * 4))
    assert sorted(document["version"] for document in documents) == list(range(1, 9))


def test_concurrent_partial_fits_lose_no_rows(server, replica, name):
    first_batch, *batches = np.split(make_low_rank_rows(900, 4, 2), 9)
    server.fit(first_batch, name, n_components=2, scale=False)

    def send_partial_fit(target_server, batch):
        return target_server.http.post(f"/v1/models/{name}/partial-fit", json=batch.tolist()).json()

    with ThreadPoolExecutor(8) as pool:
        documents = sorted(
            pool.map(send_partial_fit, [server, replica] * 4, batches), key=lambda document: document["version"]
        )
    assert [(item["parent"], item["n_samples"]) for item in documents] == [(n, 100 * n + 100) for n in range(1, 9)]
    expected_variances = np.linalg.eigvalsh(np.cov(np.vstack([first_batch, *batches]).T))[:1:-1]
    assert_allclose(documents[-1]["explained_variance"], expected_variances, rtol=1e-9)


def test_replica_observes_alias_move_and_deletion(server, replica, name):
    server.fit(SMALL_ROWS, name), server.fit(SMALL_ROWS, name)
    assert get_served_version(replica, name) == 1
    set_alias(server, name, "default", version=2)
    wait_until(lambda: get_served_version(replica, name) == 2, timeout=5)
    server.http.delete(f"/v1/models/{name}")
    server.fit(SMALL_ROWS, name)
    wait_until(lambda: get_served_version(replica, name) == 3, timeout=5)
    assert get_served_version(replica, f"{name}@2") == "version_not_found"


@pytest.mark.parametrize("selector", ["", "@2"])
def test_retry_after_deletion_is_rejected(server, name, selector):
    server.fit(SMALL_ROWS, name)
    request = {"url": f"/v1/models/{name}/fit", "json": SMALL_ROWS.tolist(), "headers": {"Idempotency-Key": name}}
    assert server.http.post(**request).status_code == 201
    assert server.http.delete(f"/v1/models/{name}{selector}").status_code == 204
    response = server.http.post(**request)
    assert (response.status_code, response.json()["code"]) == (409, "version_deleted")


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("method", ["standard", "probabilistic", "sparse"])
def test_parameters_reproduce_scores(server, method, whiten):
    rows = make_low_rank_rows(60, 5, 2)
    name = server.fit(rows, method=method, whiten=whiten, n_components=2)["model"]
    parameters = server.http.get(f"/v1/models/{name}/parameters").json()
    standardized_rows = (rows - parameters["mean"]) / parameters["scale"]
    scores = standardized_rows @ np.transpose(parameters["components"]) / parameters["score_scale"]
    assert parameters["whiten"] == whiten
    assert_allclose(scores, server.score(name, "transform", rows)["rows"], atol=1e-9)


def test_alias_move_to_version_with_new_features_requires_force(server, name):
    rows = make_low_rank_rows(30, 3, 2)
    server.fit(rows[:, :2], name, columns="ab"), server.fit(rows, name, columns="abc")
    response = set_alias(server, name, "default", version=2)
    assert (response.status_code, response.json()["code"]) == (409, "incompatible_features")
    assert response.json()["columns"] == ["c"]
    assert get_served_version(server, name) == 1
    assert set_alias(server, name, "new", version=2).status_code == 200
    assert set_alias(server, name, "default", version=2, force=True).status_code == 200
    assert set_alias(server, name, "default", version=1).status_code == 200
    assert server.http.put(f"/v1/models/{name}/aliases/default?force=true", json={"version": 2}).status_code == 200


def test_promotion_with_new_features_is_rejected_and_stores_nothing(server, name):
    server.fit(SMALL_ROWS, name, columns="ab")
    table = {"columns": ["a", "c"], "rows": SMALL_ROWS.tolist()}
    assert server.http.post(f"/v1/models/{name}/fit?promote=true", json=table).json()["code"] == "incompatible_features"
    assert get_served_version(server, f"{name}@latest") == 1


def test_alias_move_to_imported_version_with_reordered_features_is_rejected(server, name):
    server.fit(SMALL_ROWS, name, columns="ab")
    archive = server.http.get(f"/v1/models/{server.fit(SMALL_ROWS, columns='ba')['model']}/export").content
    server.http.post(f"/v1/models/{name}/import", content=archive).raise_for_status()
    assert "another order" in set_alias(server, name, "default", version=2).json()["detail"]


def test_component_names_are_replaced_per_version(server, name):
    def set_names(names):
        return server.http.put(f"/v1/models/{name}/component-names", json=names)

    server.fit(SMALL_ROWS, name, n_components=2), server.fit(SMALL_ROWS, name, n_components=2)
    assert set_names({"PC1": "body", "PC2": "colour"}).status_code == 200
    assert set_names({"PC2": "酸度\x00"}).json()["component_names"] == {"PC2": "酸度\x00"}
    assert [set_names(names).status_code for names in ({"PC3": "x"}, {"PC1": ""}, {"PC1": 1}, ["x"])] == [422] * 4
    documents = [server.http.get(f"/v1/models/{name}@{version}").json() for version in (1, 2)]
    assert [document["component_names"] for document in documents] == [{"PC2": "酸度\x00"}, {}]
    assert server.score(name, "transform", SMALL_ROWS)["columns"] == ["PC1", "PC2"]
    assert server.http.delete(f"/v1/models/{name}").status_code == 204
