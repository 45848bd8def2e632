"""The monitor's database operations, which all workers and replicas share."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import batched
from typing import Any

from sqlalchemy import exists, func, select

from pcaserve.database import Database
from pcaserve.database.pagination import Page
from pcaserve.database.schema.monitoring import IS_FIRING, alerts, model_states, version_states
from pcaserve.database.schema.registry import history, models, versions
from pcaserve.monitoring import schemas, silences
from pcaserve.monitoring.alert_groups import enqueue_group_messages
from pcaserve.monitoring.alert_queries import ModelGlobs, build_alert, list_alerts, read_alert, read_published_alerts
from pcaserve.monitoring.alert_store import AlertStore, match_outdated_silence
from pcaserve.monitoring.evaluation import RuleEvaluation
from pcaserve.monitoring.retention import delete_expired_records
from pcaserve.monitoring.rules import VERSION_RULES, Rules, load_rules
from pcaserve.monitoring.sample_scoring import TrafficReport, VersionKey
from pcaserve.monitoring.schemas import Alert, AlertDetail, AlertFilter, Silence, SilenceFilter, SilenceRequest, Traffic
from pcaserve.monitoring.timeline import read_alert_detail
from pcaserve.monitoring.traffic import read_traffic
from pcaserve.notifications.outbox import Outbox
from pcaserve.registry import LoadedModel
from pcaserve.registry.aliases import build_model_not_found_error
from pcaserve.settings import Settings

# Limits both the transaction count and the time for which SQLite's write lock is held.
_MODELS_PER_TRANSACTION = 200

_IS_VERSION_DELETED = ~exists().where(versions.c.model == alerts.c.model, versions.c.version == alerts.c.version)
# A model that was created after the alert's last update is a new model with the same name.
_IS_MODEL_DELETED = _IS_VERSION_DELETED & ~exists().where(
    models.c.model == alerts.c.model, models.c.created_at <= func.coalesce(alerts.c.updated_at, alerts.c.started_at)
)
_IS_ORPHANED = _IS_VERSION_DELETED & ~alerts.c.is_series_alert
_IS_VERSION_ALERT = alerts.c.rule.in_(VERSION_RULES) & ~alerts.c.is_series_alert
_HAS_NEW_HISTORY = exists().where(
    version_states.c.model == alerts.c.model,
    version_states.c.version == alerts.c.version,
    history.c.model == alerts.c.model,
    history.c.id > version_states.c.last_event_id,
)


class MonitoringRepository:
    def __init__(self, database: Database, settings: Settings, clock: Callable[[], float] = time.time) -> None:
        self._database = database
        self._clock = clock
        self.outbox = Outbox(settings, self._read_published_alerts)

    @contextmanager
    def begin_transaction(self) -> Iterator[AlertStore]:
        """Open a write transaction, and yield its alert store. Alert changes are logged after the commit."""
        with self._database.write() as connection:
            alert_store = AlertStore(connection, self.outbox, self._clock)
            yield alert_store
        alert_store.log_changes()

    def record_reports(self, reports: dict[VersionKey, TrafficReport]) -> None:
        """Store and evaluate `reports`. Stored entries are removed, so that a retry after a failure skips them."""
        for names, keys in _batch_keys_by_model((), reports):
            with self.begin_transaction() as alert_store:
                RuleEvaluation(alert_store, names, self._clock).evaluate_versions({key: reports[key] for key in keys})
            for key in keys:
                del reports[key]

    def record_job(self, key: VersionKey, report: TrafficReport) -> None:
        """Store and evaluate the report of a finished scoring job, as one batch at the current time."""
        now = self._clock()
        self.record_reports({key: replace(report, start=now, end=now)})

    def evaluate_due_rules(self) -> None:
        """Evaluate the rules that are due or affected by a registry change. If there are none, write nothing."""
        updated_names, now = self._update_outdated_alerts(), self._clock()
        due_models = select(model_states.c.model).where(model_states.c.due_at <= now)
        changed_models = select(alerts.c.model).where(IS_FIRING, _IS_VERSION_ALERT, _HAS_NEW_HISTORY)
        due_versions = select(version_states.c.model, version_states.c.version).where(version_states.c.due_at <= now)
        with self._database.read() as connection:
            due_names = connection.scalars(due_models.union(changed_models)).all()
            due_keys = [(name, version) for name, version in connection.execute(due_versions)]
        for names, keys in _batch_keys_by_model([*due_names, *updated_names], due_keys):
            with self.begin_transaction() as alert_store:
                RuleEvaluation(alert_store, names, self._clock).evaluate_versions({}, keys)

    def enqueue_group_messages(self) -> None:
        enqueue_group_messages(self._database, self.outbox, self._clock())

    def delete_expired_records(self) -> None:
        delete_expired_records(self._database, self._clock())

    def get_rules(self, name: str) -> Rules:
        query = select(model_states.c.rules).select_from(models.outerjoin(model_states)).where(models.c.model == name)
        with self._database.read() as connection:
            if (row := connection.execute(query).first()) is None:
                raise build_model_not_found_error(name)
        return load_rules(row.rules)

    def set_rules(self, name: str, rules: Rules) -> Rules:
        rules = rules.apply_defaults()
        with self.begin_transaction() as alert_store:
            evaluation = RuleEvaluation(alert_store, [name], self._clock)
            evaluation.set_rules(name, rules)
            evaluation.evaluate_versions({})
        return rules

    def get_traffic(self, loaded_model: LoadedModel, span: schemas.TrafficSpan | None) -> Traffic:
        with self._database.read() as connection:
            return read_traffic(connection, loaded_model, span, self._clock())

    def list_alerts(self, alert_filter: AlertFilter, globs: ModelGlobs = None) -> Page[Alert]:
        with self._database.read() as connection:
            return list_alerts(connection, alert_filter, globs)

    def get_alert(self, alert_id: int, globs: ModelGlobs = None) -> AlertDetail:
        with self._database.read() as connection:
            return read_alert_detail(connection, read_alert(connection, alert_id, globs), self._clock())

    def acknowledge_alert(
        self, alert_id: int, actor: str | None, comment: str | None, globs: ModelGlobs = None
    ) -> Alert:
        with self.begin_transaction() as alert_store:
            read_alert(alert_store.connection, alert_id, globs)
            return build_alert(alert_store.acknowledge_alert(alert_id, actor, comment))

    def create_silence(self, request: SilenceRequest, actor: str | None) -> Silence:
        with self.begin_transaction() as alert_store:
            silence = silences.create_silence(alert_store.connection, request, actor, self._clock())
            alert_store.apply_silences()
        return silence

    def list_silences(self, silence_filter: SilenceFilter, globs: ModelGlobs = None) -> Page[Silence]:
        with self._database.read() as connection:
            return silences.list_silences(connection, silence_filter, globs, self._clock())

    def expire_silence(self, silence_id: int, globs: ModelGlobs = None) -> None:
        with self.begin_transaction() as alert_store:
            silences.expire_silence(alert_store.connection, silence_id, globs, self._clock())
            alert_store.apply_silences()

    def _update_outdated_alerts(self) -> Collection[str]:
        """Resolve the alerts of deleted models and versions, and apply the silences that have started or ended.

        Return the names of the affected models, for which `no_data` may have to fire again with another version.
        """
        is_outdated = IS_FIRING & (_IS_MODEL_DELETED | _IS_ORPHANED | match_outdated_silence(self._clock()))
        with self._database.read() as connection:
            names = connection.scalars(select(alerts.c.model).where(is_outdated).distinct()).all()
        if names:
            with self.begin_transaction() as alert_store:
                alert_store.resolve_matching_alerts(_IS_MODEL_DELETED, reason="model_deleted")
                alert_store.resolve_matching_alerts(_IS_ORPHANED, reason="version_deleted")
                alert_store.apply_silences()
        return names

    def _read_published_alerts(self) -> list[dict[str, Any]]:
        with self._database.read() as connection:
            return read_published_alerts(connection)


def _batch_keys_by_model(
    names: Collection[str], keys: Collection[VersionKey]
) -> Iterator[tuple[tuple[str, ...], list[VersionKey]]]:
    """Yield batches of model names, drawn from `names` and `keys`, each with the keys of its models."""
    keys_by_model: dict[str, list[VersionKey]] = defaultdict(list, {name: [] for name in names})
    for key in keys:
        keys_by_model[key[0]].append(key)
    for batch in batched(keys_by_model, _MODELS_PER_TRANSACTION, strict=False):
        yield batch, [*keys_by_model[name] for name in batch]
