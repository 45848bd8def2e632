"""One transaction that merges a process's reports into the shared state, and evaluates the rules.

There is no leader: the process that holds a model's row lock evaluates that model.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import astuple
from sqlalchemy import and_, case, func, insert, select

from pcaserve.database.schema.monitoring import IS_FIRING, alerts, model_states, periods, version_states
from pcaserve.database.schema.registry import history, models, versions
from pcaserve.monitoring.alert_store import AlertKey, AlertStore
from pcaserve.monitoring.measurements import Measurement
from pcaserve.monitoring.rules import VERSION_RULES, RuleName, Rules, load_rules
from pcaserve.monitoring.sample_scoring import TrafficReport, VersionKey
from pcaserve.monitoring.statistics import TrafficStatistics, encode_json, load_statistics
from pcaserve.monitoring.upsert import upsert_rows
from pcaserve.monitoring.version_state import VersionState, load_version_state
from pcaserve.registry.aliases import build_model_not_found_error, read_alias_map
from pcaserve.registry.references import DEFAULT_ALIAS

# A model's maximum score is held for this long, so that a scrape cannot miss it.
MAX_SCORE_HOLD_SECONDS = 60
_ALIAS_EVENTS = ("alias_moved", "alias_deleted")


@dataclass(slots=True)
class _ModelState:
    rules_text: str | None = None
    totals: TrafficStatistics = field(default_factory=TrafficStatistics)
    last_row_at: float = 0.0
    max_score: float = 0.0
    max_score_at: float = 0.0

    @property
    def rules(self) -> Rules:
        return load_rules(self.rules_text)

    def add_report(self, report: TrafficReport) -> None:
        self.totals += report.statistics
        if report.statistics.scored_row_count:
            self.last_row_at = max(self.last_row_at, report.end)
            score = report.statistics.max_score
            if score >= self.max_score or report.end >= self.max_score_at + MAX_SCORE_HOLD_SECONDS:
                self.max_score, self.max_score_at = score, report.end

    def to_row(self) -> dict[str, Any]:
        times = {"last_row_at": self.last_row_at, "max_score_at": self.max_score_at}
        return {"rules": self.rules_text, "totals": encode_json(self.totals), "max_score": self.max_score} | times


class RuleEvaluation:
    """An evaluation of the rules of the named models, which it locks on construction. Deleted models are ignored."""

    def __init__(self, alert_store: AlertStore, model_names: Collection[str], clock: Callable[[], float]) -> None:
        self._alert_store = alert_store
        self._connection = connection = alert_store.connection
        # Locked in name order and before any version, as a deletion does, so that no deadlock is possible.
        lock_query = select(models.c.model).where(models.c.model.in_(model_names)).order_by(models.c.model)
        self._models = {name: _ModelState() for name in connection.scalars(lock_query.with_for_update(key_share=True))}
        for row in connection.execute(select(model_states).where(model_states.c.model.in_(list(self._models)))):
            self._models[row.model] = _ModelState(
                row.rules, load_statistics(row.totals), row.last_row_at, row.max_score, row.max_score_at
            )
        self._firing_rules: defaultdict[VersionKey, set[RuleName]] = defaultdict(set)
        self._no_data_versions: dict[str, int] = {}
        conditions = IS_FIRING, alerts.c.model.in_(list(self._models)), ~alerts.c.is_series_alert
        for name, version, rule in connection.execute(select(*alerts.c["model", "version", "rule"]).where(*conditions)):
            self._firing_rules[name, version].add(rule)
            if rule == "no_data":
                self._no_data_versions[name] = version
        self._now = clock()  # read after the locks are held, so that times increase from one evaluation to the next

    def set_rules(self, name: str, rules: Rules) -> None:
        """Replace a model's rules, and resolve the alerts of those that are disabled."""
        if not (model := self._models.get(name)):
            raise build_model_not_found_error(name)
        if rules.get_rule("no_data").enabled and not model.rules.get_rule("no_data").enabled:
            model.last_row_at = self._now
        model.rules_text = rules.model_dump_json()
        disabled_rules = [rule.name for rule in rules.items if not rule.enabled]
        self._alert_store.resolve_model_alerts(name, disabled_rules, "rule_disabled")

    def evaluate_versions(
        self, reports: Mapping[VersionKey, TrafficReport], due_keys: Collection[VersionKey] = ()
    ) -> None:
        """Evaluate the versions that have a report, are due, or have a firing alert, and store the new state."""
        version_rows, period_rows = [], []
        for key, row in self._lock_versions({*reports, *due_keys, *self._firing_rules}).items():
            name, version = key
            identity = {"model": name, "version": version}
            state, report = load_version_state(row.state), reports.get(key)
            alias_map = row.alias_moved_at and read_alias_map(self._connection, name)
            if row.alias_moved_at and not state.is_version_routed(version, alias_map, report):
                state.clear_windows(row.alias_moved_at)
                for rule in self._firing_rules.pop(key, set()).intersection(VERSION_RULES):
                    self._alert_store.resolve_alert(AlertKey(*key, rule), "alias_moved", self._now)
            elif report and row.due_at and row.due_at <= self._now:
                self._evaluate_version(key, state, None)  # before newer rows replace a window that is due
            if report:
                self._models[name].add_report(report)
                for step, start, statistics in map(astuple, state.update_periods(report)):
                    period_rows.append(identity | {"step": step, "start": start, "statistics": encode_json(statistics)})
            due_at = self._evaluate_version(key, state, report if report and state.accepts_report(report) else None)
            row_values = {"state": encode_json(state), "last_event_id": row.last_event_id, "due_at": due_at}
            version_rows.append(identity | row_values)
        model_rows = [
            {"model": name, "due_at": self._evaluate_no_data(name, model)} | model.to_row()
            for name, model in self._models.items()
        ]
        upsert_rows(self._connection, version_states, version_rows)
        upsert_rows(self._connection, model_states, model_rows)
        if period_rows:
            self._connection.execute(insert(periods), period_rows)

    def _evaluate_version(self, key: VersionKey, state: VersionState, report: TrafficReport | None) -> float | None:
        """Add `report` to the windows and apply each rule. Return when the version is next due without traffic."""
        rules, firing_rules, due_times = self._models[key[0]].rules, self._firing_rules[key], []
        if report:
            state.update_windows(report, rules, firing_rules)
        for rule in VERSION_RULES:
            result = state.evaluate_rule(rules.get_rule(rule), report, rule in firing_rules, self._now)
            if result.measurement:
                self._alert_store.fire_alert(AlertKey(*key, rule), result.measurement, self._now)
                firing_rules.add(rule)
            elif result.reason and rule in firing_rules:
                self._alert_store.resolve_alert(AlertKey(*key, rule), result.reason, self._now)
                firing_rules.remove(rule)
            due_times.append(result.due_at)
        return min(filter(None, due_times), default=None)

    def _evaluate_no_data(self, name: str, model: _ModelState) -> float | None:
        """Apply `no_data`, which covers all versions and names the default one. Return when it is next due."""
        rule, firing_version = model.rules.get_rule("no_data"), self._no_data_versions.get(name)
        if not rule.enabled:
            return None
        if self._now < (due_at := model.last_row_at + rule.after_seconds):
            if firing_version:
                self._alert_store.resolve_alert(AlertKey(name, firing_version, "no_data"), "recovered", self._now)
            return due_at
        if not firing_version:
            version = read_alias_map(self._connection, name).aliases[DEFAULT_ALIAS]
            measurement = Measurement(round(self._now - model.last_row_at, 3), rule.after_seconds)
            self._alert_store.fire_alert(AlertKey(name, version, "no_data"), measurement, self._now)
        return None

    def _lock_versions(self, keys: Collection[VersionKey]) -> dict[VersionKey, Any]:
        """Return, for each version that still exists, its stored state and the time of any new alias move from it."""
        # Two lists, because SQLite does not use the index for a list of pairs.
        conditions = versions.c.model.in_(list(self._models)), versions.c.version.in_({version for _, version in keys})
        identity = versions.c.model, versions.c.version
        lock_query = select(*identity).where(*conditions).with_for_update(read=True, key_share=True)
        existing_keys = {(name, version) for name, version in self._connection.execute(lock_query)}.intersection(keys)
        last_event_id = func.coalesce(version_states.c.last_event_id, 0)
        is_alias_move = and_(history.c.event.in_(_ALIAS_EVENTS), history.c.previous_version == versions.c.version)
        query = (
            select(*identity, version_states.c.state, version_states.c.due_at)
            .add_columns(func.max(case((is_alias_move, history.c.at))).label("alias_moved_at"))
            .add_columns(func.coalesce(func.max(history.c.id), last_event_id).label("last_event_id"))
            .select_from(versions.outerjoin(version_states))
            .outerjoin(history, and_(history.c.model == versions.c.model, history.c.id > last_event_id))
            .where(*conditions)
            .group_by(*identity, version_states.c.model, version_states.c.version)
        )
        rows = self._connection.execute(query)
        return {key: row for row in rows if (key := (row.model, row.version)) in existing_keys}
