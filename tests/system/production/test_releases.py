"""Registries of earlier releases, recorded by `record_registry.py`, on both backends."""

import json
import shutil
from contextlib import closing
from importlib.metadata import version
from typing import get_args

import numpy as np
import pytest
from sqlalchemy import insert

from pcaserve.database import Database
from pcaserve.database.copy import copy_database
from pcaserve.database.migrate import migrate_database
from pcaserve.database.schema.monitoring import alerts
from pcaserve.database.task_queue import enqueue_task
from pcaserve.errors import Conflict, Misconfigured
from pcaserve.pca.core.config import Method
from pcaserve.registry import Reference, Registry, RegistryReader
from pcaserve.registry.commands import StoreOptions
from tests.harness import Server
from tests.model.samples import SMALL_ROWS, fit_version
from tests.system.production.record_registry import RELEASES, send_request
from tests.system.production.support import open_write_transaction, read_all_tables

CURRENT_RELEASE = version("pcaserve")
# These may differ for a version that a later release creates, whose calibration may have improved.
CALIBRATED_FIELDS = ("limits", "score", "is_anomaly", "explanations")


def load_recorded_responses(release):
    entries = map(json.loads, (RELEASES / release / "answers.jsonl").read_text().splitlines())
    # Release 0.1.0 imputed a kernel model's missing values by copying training rows.
    return [entry for entry in entries if entry["ask"][1] != "/kernel/anomaly-score?missing=impute"]


def upgrade_release_registry(release, directory):
    url = f"sqlite:///{shutil.copy(RELEASES / release / 'registry.sqlite', directory)}"
    with closing(Database(url)) as database:
        migrate_database(database)
    return url


def copy_registry(source, target):
    with closing(Database(source)) as source_database, closing(Database(target)) as target_database:
        copy_database(source_database, target_database)
    return target


def assert_compatible(actual, expected, path):
    """Compare recursively, allowing new fields, reworded messages and rounding differences."""
    if "kernel" in path and path.endswith("explanations features"):
        # Release 0.1.0 computed these from the nearest landmark, which disclosed that training row.
        assert actual[0]["name"] == expected[0]["name"], path
    elif path == "/kernel/reconstruct rows":
        # Release 0.1.0 interpolated the training rows, so that repeated reconstruction converged to them.
        assert np.abs(np.subtract(actual, expected)).mean() < 0.25 * np.std(expected), path
    elif isinstance(expected, dict):
        for key in expected.keys() - {"message", "title"}:
            assert_compatible(actual[key], expected[key], f"{path} {key}")
    elif isinstance(expected, list):
        if path.endswith("alert-rules items"):  # later releases append rules
            actual = actual[: len(expected)]
        for item, expected_item in zip(actual, expected, strict=True):
            assert_compatible(item, expected_item, path)
    else:
        assert actual == (pytest.approx(expected, rel=1e-9, abs=1e-10) if isinstance(expected, float) else expected), (
            path
        )


def test_current_release_recorded_every_method():
    assert {entry["answer"].get("method") for entry in load_recorded_responses(CURRENT_RELEASE)} >= set(
        get_args(Method)
    )


@pytest.mark.parametrize("release", sorted(path.name for path in RELEASES.iterdir()))
def test_released_registry_returns_recorded_responses(release, create_database, tmp_path):
    url, target = upgrade_release_registry(release, tmp_path), create_database()
    with Server(tmp_path, url if target.startswith("sqlite") else copy_registry(url, target)) as server:
        is_extended = False
        for entry in load_recorded_responses(release):
            path, expected = entry["ask"][1], entry["answer"]
            if is_extended := is_extended or path.endswith("/partial-fit"):
                expected = {key: value for key, value in expected.items() if key not in CALIBRATED_FIELDS}
            assert_compatible(send_request(server, *entry["ask"]), expected, path)


def test_round_trip_copy_preserves_every_row(create_database, tmp_path):
    source = upgrade_release_registry(CURRENT_RELEASE, tmp_path)
    alert = {"model": "m", "version": 1, "rule": "no_data", "started_at": 1, "value": 0, "threshold": 1}
    alert |= {column.key: [["flow", 0.5]] for column in alerts.c if column.name == "blamed"}
    with open_write_transaction(source) as connection:
        enqueue_task(connection, "jobs", {"source": "größe\0.csv"})
        connection.execute(insert(alerts).values(id=7, resolved_at=2, **alert))
    copy_url = copy_registry(source, create_database())
    round_trip_url = copy_registry(copy_url, f"sqlite:///{tmp_path}/back.db")
    assert read_all_tables(source) == read_all_tables(copy_url) == read_all_tables(round_trip_url)
    with open_write_transaction(copy_url) as connection:
        assert connection.scalar(insert(alerts).values(**alert).returning(alerts.c.id)) == 8


def test_copy_to_nonempty_database_is_rejected(create_database, tmp_path):
    source = upgrade_release_registry(CURRENT_RELEASE, tmp_path)
    target = copy_registry(source, create_database())
    for nonempty_url in (target, source):
        initial_tables = read_all_tables(nonempty_url)
        with pytest.raises(Conflict, match="already holds a registry"):
            copy_registry(source, nonempty_url)
        assert read_all_tables(nonempty_url) == initial_tables


def test_copy_from_missing_registry_is_rejected(create_database, tmp_path):
    with pytest.raises(Misconfigured, match=r"There is no database|holds no registry"):
        copy_registry(create_database(), f"sqlite:///{tmp_path}/copy.db")
    assert not list(tmp_path.iterdir())


def test_version_ids_are_preserved_by_restore_and_not_reused(tmp_path):
    def add_version(url):
        with closing(Database(url)) as database:
            previous_document = RegistryReader(database).get_document(Reference("standard", "latest"))
            return previous_document, Registry(database, lambda: None).add_version(
                "standard", fit_version(SMALL_ROWS), "fit", StoreOptions()
            )

    (tmp_path / "backup").mkdir()
    (original_document, lost_document), (restored_document, refitted_document) = map(
        add_version,
        (upgrade_release_registry("0.1.0", tmp_path), upgrade_release_registry("0.1.0", tmp_path / "backup")),
    )
    assert original_document.version_id == restored_document.version_id
    assert lost_document.version == refitted_document.version
    assert len({original_document.version_id, lost_document.version_id, refitted_document.version_id}) == 3
