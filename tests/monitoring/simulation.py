"""Evaluates rules on one version's state, with a simulated clock and no database."""

from typing import NamedTuple

from pcaserve.monitoring.rules import FEATURE_RULES, Rule, Rules
from pcaserve.monitoring.statistics import encode_json
from pcaserve.monitoring.version_state import VersionState, load_version_state
from tests.monitoring.support import build_report


class Firing(NamedTuple):
    time: float
    rule: str
    features: list[str]


class RuleSimulation:
    """A simulation of the named rules, or the feature rules, with default parameters."""

    def __init__(self, model, *rule_names):
        self.model, self.rule_names = model, rule_names or FEATURE_RULES
        disabled_rules = [Rule(name=name, enabled=False) for name in FEATURE_RULES if name not in self.rule_names]
        self.rules, self.state, self.now = Rules(items=disabled_rules), VersionState(), 1
        self.firing_rules = set()

    def send_batches(self, *batches, interval=1):
        """Send one batch per `interval` seconds, then wait 5 seconds. Return every measurement that fired."""
        firings, start = [], self.now
        for rows in batches:
            firings += self._evaluate_rules(None, start)
            report = build_report(self.model, rows, start=self.now, end=self.now + 1)
            self.now += 1
            self.state.update_windows(report, self.rules, self.firing_rules)
            firings += self._evaluate_rules(report, start)
            self.now += interval - 1
        self.now += 5
        return firings + self._evaluate_rules(None, start)

    def _evaluate_rules(self, report, start):
        self.state, firings = load_version_state(encode_json(self.state)), []
        for name in self.rule_names:
            result = self.state.evaluate_rule(self.rules.get_rule(name), report, name in self.firing_rules, self.now)
            if result.measurement:
                self.firing_rules.add(name)
                features = [entry.name for entry in result.measurement.contributions]
                firings.append(Firing(self.now - start, name, features))
            elif result.reason:
                self.firing_rules.discard(name)
        return firings
