"""Training blobs that are stored as deltas against an earlier version's."""

from contextlib import closing

import numpy as np
import pytest
from sqlalchemy import func, select, update

from pcaserve.database import Database
from pcaserve.database.migrate import migrate_database
from pcaserve.database.schema.registry import blobs, training_deltas
from pcaserve.errors import Damaged
from pcaserve.model import fit_model_incrementally
from pcaserve.registry import Registry, RegistryReader
from pcaserve.registry.commands import StoreOptions
from pcaserve.tables import Table
from tests.model.samples import fit_version, make_low_rank_rows

INITIAL_ROW_COUNT, VERSION_COUNT = 600, 9
ROWS = make_low_rank_rows(INITIAL_ROW_COUNT + VERSION_COUNT - 1, 40, 3)


@pytest.fixture(scope="module")
def fit_results():
    results = [fit_version(ROWS[:INITIAL_ROW_COUNT], n_components=3)]
    for row in ROWS[INITIAL_ROW_COUNT:]:
        results.append(fit_model_incrementally(Table(row[None]), results[-1]))
    return results


@pytest.fixture
def database(create_database, fit_results):
    with closing(Database(create_database())) as database:
        migrate_database(database)
        registry = Registry(database, lambda: None)
        for parent, result in enumerate(fit_results):
            registry.add_version(
                "m", result, "partial_fit" if parent else "fit", StoreOptions(promote=True), parent or None
            )
        yield database


def get_stored_sizes(database):
    query = select(blobs.c.version, func.sum(func.length(blobs.c.data))).filter_by(part="training")
    with database.read() as connection:
        return dict(connection.execute(query.group_by(blobs.c.version)).all())


def assert_samples_are_intact(database):
    for version in get_stored_sizes(database):
        sample = RegistryReader(database).load_training_state("m", version).training.sample
        np.testing.assert_array_equal(sample, ROWS[: INITIAL_ROW_COUNT + version - 1])


def test_partial_fit_does_not_store_parent_rows_again(database):
    sizes = get_stored_sizes(database)
    assert sizes.pop(1) > ROWS[:INITIAL_ROW_COUNT].nbytes
    assert max(sizes.values()) < ROWS.nbytes / 5
    assert_samples_are_intact(database)
    with database.read() as connection:
        base_versions = connection.scalars(
            select(training_deltas.c.base_version).order_by(training_deltas.c.version)
        ).all()
    assert base_versions == [1, 1, 3, 1, 5, 5, 7, 1]


def test_deltas_are_rebased_when_base_version_is_deleted(database):
    for version in (5, 1, 7, 2, 3, 8):
        Registry(database, lambda: None).delete_version("m", version)
        assert_samples_are_intact(database)
        assert sum(size > ROWS.nbytes / 5 for size in get_stored_sizes(database).values()) == 1


def test_corrupt_base_is_reported_and_can_be_deleted(database):
    with database.write() as connection:
        connection.execute(update(blobs).filter_by(version=5, part="training").values(data=b"corrupt"))
    reader = RegistryReader(database)
    for _ in range(2):
        with pytest.raises(Damaged, match="m@6"):
            reader.load_training_state("m", 6)
        assert len(reader.load_training_state("m", 9).training.sample) == len(ROWS)
        if 5 in get_stored_sizes(database):
            Registry(database, lambda: None).delete_version("m", 5)
