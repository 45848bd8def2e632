"""The alert rules: their names, severities, parameters and defaults."""

from functools import cached_property, lru_cache
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import ConfigDict, Field

from pcaserve.errors import Invalid
from pcaserve.schemas import Options

RuleName = Literal[
    "reconstruction_error",
    "anomaly_rate",
    "rejected_requests",
    "no_data",
    "extreme_score",
    "stuck_feature",
    "missing_feature",
    "feature_drift",
    "series_anomaly",
    "baseline_shift",
    "stale_series",
]
Severity = Literal["critical", "warning"]

SHARE_RULES: tuple[RuleName, ...] = ("reconstruction_error", "anomaly_rate", "rejected_requests")
FEATURE_RULES: tuple[RuleName, ...] = ("stuck_feature", "missing_feature", "feature_drift")
# The rules that are evaluated on the scoring traffic of one version.
VERSION_RULES: tuple[RuleName, ...] = (*SHARE_RULES, "extreme_score", *FEATURE_RULES)

# Independent of the fit's alpha: with limits that 5% of normal rows exceed, the rules would fire on normal data.
ALPHA = 0.01
MIN_EXTREME_SCORE = 2.0
SECONDS_PER_DAY = 86_400
# An alert resolves with the reason `no_rows` after this time without traffic.
NO_ROWS_TIMEOUT_SECONDS = 2 * SECONDS_PER_DAY


class RuleDefinition(NamedTuple):
    severity: Severity
    defaults: dict[str, float | None]  # every parameter of the rule; None if it has no constant default
    threshold_range: tuple[float, float] = (0, 1)


_SHARE_DEFAULTS: dict[str, float | None] = {"share": 0.2, "resolve_share": None, "min_rows": 50, "min_seconds": 5.0}
RULE_DEFINITIONS: dict[RuleName, RuleDefinition] = {
    "reconstruction_error": RuleDefinition("critical", _SHARE_DEFAULTS),
    "anomaly_rate": RuleDefinition("critical", _SHARE_DEFAULTS),
    "rejected_requests": RuleDefinition("critical", _SHARE_DEFAULTS | {"min_rows": 20}),
    "no_data": RuleDefinition("critical", {"after_seconds": None}),
    "extreme_score": RuleDefinition("warning", {"threshold": None, "after_seconds": 300.0}, (MIN_EXTREME_SCORE, 1e100)),
    "stuck_feature": RuleDefinition("warning", {"threshold": 10.0, "min_rows": 100, "min_seconds": 2.0}, (1, 1e9)),
    "missing_feature": RuleDefinition("warning", {"threshold": 0.2, "min_rows": 50, "min_seconds": 2.0}),
    "feature_drift": RuleDefinition("warning", {"threshold": 0.25, "min_rows": 1_000, "min_seconds": 2.0}),
    "series_anomaly": RuleDefinition("critical", {"false_alerts_per_week": 1.0}),
    "baseline_shift": RuleDefinition("warning", {}),
    "stale_series": RuleDefinition("warning", {"after_seconds": None}),
}


class Rule(Options):
    """One alert rule. An omitted parameter takes its default. A parameter that the rule does not have is null."""

    model_config = ConfigDict(strict=True)

    name: RuleName
    enabled: bool | None = None
    """Default: true, except that `no_data` is enabled only if it has `after_seconds`."""
    share: Annotated[float, Field(gt=0, le=1)] | None = None
    """Fire when at least this fraction of the window exceeds the limit, or is rejected. Default: 0.2."""
    resolve_share: Annotated[float, Field(ge=0, lt=1)] | None = None
    """Resolve at or below this fraction. Default: a quarter of `share`."""
    min_rows: Annotated[int, Field(ge=1, le=10**9)] | None = None
    """The minimum row count of a window. For `rejected_requests`, the minimum request count; for `stuck_feature`,
    the minimum run length."""
    min_seconds: Annotated[float, Field(ge=0, le=SECONDS_PER_DAY)] | None = None
    """The minimum duration of a window."""
    after_seconds: Annotated[float, Field(ge=1, le=366 * SECONDS_PER_DAY)] | None = None
    """`no_data` and `stale_series` fire after this time without rows. `extreme_score` resolves after this time
    without an extreme row."""
    threshold: Annotated[float, Field(gt=0)] | None = None
    """For `extreme_score`, the score (default: from the fitted tail). For `stuck_feature`, the multiple of the
    longest training run. For `missing_feature`, the excess missing fraction. For `feature_drift`, the
    Kolmogorov-Smirnov distance."""
    false_alerts_per_week: Annotated[float, Field(ge=0.001, le=1_000)] | None = None
    """For `series_anomaly`: the rate, per series, that the threshold is calibrated for. Default: 1."""

    def apply_defaults(self) -> Self:
        """Return the rule with its omitted parameters set to their defaults. Raise `Invalid` if they conflict."""
        definition = RULE_DEFINITIONS[self.name]
        explicit_values = self.model_dump(exclude_none=True)
        if name := min(explicit_values.keys() - {"name", "enabled", *definition.defaults}, default=None):
            supported_names = ", ".join(["enabled", *definition.defaults])
            raise _build_error(name, f"{self.name} has no {name}. Its parameters are {supported_names}.")
        minimum, maximum = definition.threshold_range
        if self.threshold and not minimum <= self.threshold <= maximum:
            message = f"threshold={self.threshold:g} of {self.name} must be between {minimum:g} and {maximum:g}."
            raise _build_error("threshold", message)
        is_configured = self.name != "no_data" or self.after_seconds is not None
        if self.enabled and not is_configured:
            raise _build_error("after_seconds", "no_data requires after_seconds, the maximum time without rows.")
        values = definition.defaults | {"enabled": is_configured} | explicit_values
        if share := values.get("share"):
            values["resolve_share"] = resolve_share = explicit_values.get("resolve_share", share / 4)
            if resolve_share >= share:
                message = f"resolve_share={resolve_share:g} of {self.name} must be below share={share:g}."
                raise _build_error("resolve_share", message)
        return self.model_validate(values)


class RuleConfig(NamedTuple):
    """A rule with its defaults applied. A parameter that is unset, or that the rule does not have, is 0."""

    name: RuleName
    enabled: bool
    share: float = 0
    resolve_share: float = 0
    min_rows: int = 0
    min_seconds: float = 0
    after_seconds: float = 0
    threshold: float = 0
    false_alerts_per_week: float = 0


class Rules(Options):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"items": [{"name": "reconstruction_error", "share": 0.3, "min_rows": 100}]}]}
    )

    items: list[Rule]

    def apply_defaults(self) -> Self:
        """Return every rule, with its omitted parameters set to their defaults."""
        rules_by_name: dict[RuleName, Rule] = {}
        for rule in self.items:
            if rules_by_name.setdefault(rule.name, rule) is not rule:
                raise _build_error("items", f"items contains the rule {rule.name} twice.")
        rules = (rules_by_name.get(name, Rule(name=name)) for name in RULE_DEFINITIONS)
        return type(self)(items=[rule.apply_defaults() for rule in rules])

    def get_rule(self, name: RuleName) -> RuleConfig:
        return self._configs[name]

    @cached_property
    def _configs(self) -> dict[RuleName, RuleConfig]:
        return {rule.name: RuleConfig(**rule.model_dump(exclude_none=True)) for rule in self.apply_defaults().items}


@lru_cache(maxsize=1_024)
def load_rules(text: str | None) -> Rules:
    """Parse stored rules. `text` is None for the defaults, and lacks the rules added since it was stored."""
    return (Rules.model_validate_json(text) if text else Rules(items=[])).apply_defaults()


def _build_error(option: str, message: str) -> Invalid:
    return Invalid("invalid_option", message, option=option)
