"""Export, import and download."""

import io
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pcaserve import Client, LocalModel
from pcaserve.errors import Forbidden, Invalid
from tests.client.samples import make_rows

METHODS = ["standard", "probabilistic", "sparse", "kernel"]
REGISTRY_FIELDS = {"created_at": None, "version_id": None}


def score_all_operations(server, model):
    """Return the results of all scoring calls, for rows that include a missing value and an outlier."""
    rows = make_rows(20, seed=9).astype(object)
    rows[3, 1], rows[4, 2] = None, 40
    operations = ("transform", "reconstruct", "anomaly-score")
    return [
        server.score(model, operation, rows, missing="impute") | dict.fromkeys(("model", "version", "version_id"))
        for operation in operations
    ]


@pytest.mark.parametrize("method", METHODS)
def test_imported_version_scores_identically(client, server, any_server, name, frame, method):
    frame.iloc[7, 0] = np.nan
    options = {"n_components": 2, "whiten": True, "missing": "impute", "id_column": "tag", "label_column": "shift"}
    fitted_document = client.fit(name, frame, method=method, **options)
    archive, other_client = client.export_version(name), Client(any_server.url)
    imported_document = other_client.import_version(name, archive)
    assert imported_document | REGISTRY_FIELDS == fitted_document | REGISTRY_FIELDS
    assert score_all_operations(any_server, name) == score_all_operations(server, name)
    assert other_client.export_version(name) == archive
    assert other_client.history(name)[0]["event"] == "import"
    if method != "kernel":
        variances = [
            registry_client.partial_fit(name, make_rows(30, seed=2))["explained_variance"]
            for registry_client in (client, other_client)
        ]
        assert variances[0] == variances[1]


def test_import_creates_next_version_and_promotes_only_on_request(client, model, tmp_path):
    client.export_version(model, tmp_path / "model.npz")
    assert client.import_version(model, tmp_path / "model.npz")["aliases"] == []
    promoted_document = client.import_version(model, tmp_path / "model.npz", promote=True)
    assert (promoted_document["version"], promoted_document["aliases"]) == (3, ["default"])


def test_numpy_loads_archive_without_pickle(client, model):
    with np.load(io.BytesIO(client.export_version(model)), allow_pickle=False) as file:
        assert {file[name].dtype.kind for name in file} == set("fiub")
        assert_allclose(file["model.projection.spectrum.mean"], make_rows().mean(axis=0))


@pytest.mark.parametrize(
    "corrupt_archive",
    [lambda content: content[:-1], lambda content: content[:999] + b"!" + content[1_000:], lambda _: b""],
)
def test_corrupt_archive_is_rejected_and_not_stored(client, server, model, corrupt_archive):
    response = server.http.post(
        f"/v1/models/{model}-copy/import", content=corrupt_archive(client.export_version(model))
    )
    assert (response.status_code, response.json()["code"]) == (422, "bad_archive")
    assert client.models(f"{model}-copy") == []


@pytest.mark.parametrize("method", METHODS)
def test_downloaded_model_matches_server(client, name, method, tmp_path):
    client.fit(name, make_rows(), method=method, n_components=2)
    client.download(name).save(tmp_path / "model.npz")
    local_model, rows = pickle.loads(pickle.dumps(LocalModel.load(tmp_path / "model.npz"))), make_rows(9, seed=1)
    assert (local_model.name, local_model.version, local_model.document["method"]) == (name, 1, method)
    assert_allclose(local_model.transform(rows), client.transform(name, rows), atol=1e-12)
    assert_allclose(local_model.reconstruct(rows), client.reconstruct(name, rows), rtol=1e-12)
    assert_allclose(local_model.anomaly_score(rows)["score"], client.anomaly_score(name, rows)["score"], rtol=1e-9)
    with pytest.raises(Invalid, match="from download"):
        client.import_version(name, tmp_path / "model.npz")


def test_client_key_cannot_read_training_rows(authenticated_server, name, frame):
    admin_client, scoring_client = (
        Client(authenticated_server.url, "admin-key"),
        Client(authenticated_server.url, "client-key"),
    )
    admin_client.fit(name, frame, id_column="tag")
    admin_client.fit(name, frame, id_column="tag", method="kernel")
    archive = admin_client.export_version(name)
    scoring_archive = authenticated_server.http.get(f"/v1/models/{name}/download").content
    for training_bytes in (make_rows()[17].tobytes(), str(frame["tag"].iloc[17]).encode()):
        assert training_bytes in archive
        assert training_bytes not in scoring_archive
    assert (scoring_client.download(name).version, admin_client.download(f"{name}@2").version) == (1, 2)
    for call in (scoring_client.download, scoring_client.export_version):
        with pytest.raises(Forbidden):
            call(f"{name}@2")
    with pytest.raises(Forbidden):
        scoring_client.import_version(name, archive)


def test_files_with_training_rows_are_readable_by_owner_only(client, name, tmp_path):
    client.fit(name, make_rows(), method="kernel")
    client.export_version(name, tmp_path / "export.npz")
    client.download(name).save(tmp_path / "download.npz")
    assert [file.stat().st_mode & 0o777 for file in tmp_path.iterdir()] == [0o600, 0o600]
