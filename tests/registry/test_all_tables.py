"""Copying and deletion cover the tables of every feature."""

from contextlib import closing

import numpy as np
import pytest

from pcaserve.database import Database
from pcaserve.database.copy import copy_database
from pcaserve.database.schema import metadata
from tests.harness import Server
from tests.model.samples import make_low_rank_rows
from tests.system.production.support import read_all_tables

ROWS = np.column_stack([1_767_225_600 + 60 * np.arange(700), make_low_rank_rows(700, 12, 2)])
COLUMNS = ["time", *"abcdefghijkl"]
# These have no values from rows, and are retained for auditing after their model is deleted.
RETAINED_TABLES = {"names", "history", "alerts", "alert_groups", "tasks"}


def test_model_deletion_cascades_to_all_tables_except_retained_tables():
    def has_cascade_from_models(table):
        parents = [key.referred_table for key in table.foreign_key_constraints if key.ondelete == "CASCADE"]
        return table.name == "models" or any(map(has_cascade_from_models, parents))

    non_cascading_tables = {
        name for name, table in metadata.tables.items() if "model" in table.c and not has_cascade_from_models(table)
    }
    assert non_cascading_tables == RETAINED_TABLES | {"aliases"}  # `delete_model` deletes the aliases explicitly


@pytest.fixture(scope="module")
def source_url(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("source"), admin_keys="admin-key") as server:

        def send_request(method, path, body):
            server.http.request(method, f"/v1/{path}", json=body).raise_for_status()

        server.fit(ROWS[:600], "m", COLUMNS, time_column="time")
        faulty_rows = ROWS[600:650] + np.eye(13)[1] * 1_000
        send_request("POST", "models/m/observations", {"columns": COLUMNS, "rows": faulty_rows.tolist()})
        send_request("PUT", "models/m/component-names", {"PC1": "load"})
        send_request("POST", "silences", {"model": "m", "ends_at": "2100-01-01T00:00:00Z"})
        send_request("POST", "keys", {"name": "reader", "role": "client"})
        server.fit(ROWS[:600, 1:], "extended")
        send_request("POST", "models/extended/partial-fit", ROWS[600:620, 1:].tolist())
    return server.database_url


def test_copied_database_has_all_rows_and_accepts_writes(source_url, create_database, tmp_path):
    with closing(Database(source_url)) as source, closing(Database(target_url := create_database())) as target:
        row_counts = copy_database(source, target)
    populated_tables = [
        "observation_chunks",
        "series",
        "alerts",
        "silences",
        "api_keys",
        "component_names",
        "training_deltas",
    ]
    assert all(row_counts[name] for name in populated_tables), row_counts
    assert read_all_tables(target_url) == read_all_tables(source_url)

    with Server(tmp_path, target_url, admin_keys="admin-key") as server:
        table = {"columns": COLUMNS, "rows": ROWS[640:].tolist()}
        assert server.http.post("/v1/models/m/observations", json=table).json()["duplicate_count"] == 10
        for name in ("m", "extended"):
            assert server.http.delete(f"/v1/models/{name}").status_code == 204
    nonempty_tables = {name for name, rows in read_all_tables(target_url).items() if rows}
    assert nonempty_tables <= RETAINED_TABLES | {"generation", "api_keys"}
