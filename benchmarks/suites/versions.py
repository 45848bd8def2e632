"""Storing versions, in process on SQLite: the bytes of a one-row `partial-fit`, and the time that a small fit adds."""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from functools import partial

from sqlalchemy import func, select

from benchmarks.harness import data
from benchmarks.results import Result, time_pair
from pcaserve.database.migrate import migrate_database
from pcaserve.database.schema.registry import blobs
from pcaserve.model import FitOptions, fit_new_model
from pcaserve.operations.fitting import fit_and_store_version
from pcaserve.operations.options import FitRequest, PartialFitRequest
from pcaserve.operations.service import Service
from pcaserve.registry.commands import StoreOptions
from pcaserve.settings import Settings
from pcaserve.tables import Table

SHAPES = ((1_000, 52), (9_900, 52), (50_000, 52))


def run_suite(quick: bool) -> list[Result]:
    with tempfile.TemporaryDirectory(prefix="benchmark-") as directory:
        service = Service(Settings.model_validate({"database_url": f"sqlite:///{directory}/registry.db"}))
        with closing(service.database):
            migrate_database(service.database)
            return [
                *measure_partial_fit_sizes(service, 4 if quick else 16),
                time_small_fit(service, 3 if quick else 15),
            ]


def measure_partial_fit_sizes(service: Service, fit_count: int) -> Iterator[Result]:
    """Compare the mean stored size of `fit_count` one-row partial fits with that of the first fit."""
    for row_count, column_count in SHAPES:
        name, rows = f"m{row_count}", data.generate_sensor_rows(row_count + fit_count, column_count)
        fit_and_store_version(service, name, Table(rows[:row_count]), FitRequest(), StoreOptions())
        for row in rows[row_count:]:
            fit_and_store_version(service, name, Table(row[None]), PartialFitRequest(), StoreOptions())
        query = select(func.sum(func.length(blobs.c.data))).filter_by(model=name)
        with service.database.read() as connection:
            first_bytes, *delta_bytes = connection.scalars(query.group_by(blobs.c.version).order_by(blobs.c.version))
        case = f"stored by a one-row partial-fit after {data.format_shape(row_count, column_count)}"
        yield Result(
            case,
            "in process",
            "the first fit",
            sum(delta_bytes) / len(delta_bytes) / 1e6,
            first_bytes / 1e6,
            "MB",
            target=None,
        )


def time_small_fit(service: Service, round_count: int) -> Result:
    table = Table(data.generate_sensor_rows(500, 52))
    fit_and_store = partial(fit_and_store_version, service, "small", table, FitRequest(), StoreOptions())
    fit_only = partial(fit_new_model, table, FitOptions())
    fit_and_store(), fit_only()
    seconds = time_pair(fit_and_store, fit_only, round_count)
    return Result("refit and store 500x52", "in process", "our fit alone", *seconds, target=None, note="with fsync")
