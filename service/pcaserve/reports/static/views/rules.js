// A model's alert rules.

import { buildModelPath, fetchJson, sendJson } from "../api.js";
import { createTable } from "../components.js";
import { h } from "../dom.js";
import { formatDuration, formatInteger, formatPercent } from "../format.js";

const describeShareRule = (event) => (rule) =>
  `${formatPercent(rule.share)} of at least ${formatInteger(rule.min_rows)} ${event}, over at least ${rule.min_seconds} s`;

const RULE_DESCRIPTIONS = {
  reconstruction_error: describeShareRule("rows exceed the reconstruction error limit"),
  anomaly_rate: describeShareRule("rows are flagged"),
  rejected_requests: describeShareRule("requests are rejected"),
  no_data: (rule) => `No row arrives for ${formatDuration(rule.after_seconds)}`,
  extreme_score: () => "One row scores far above the limit",
  stuck_feature: () => "A feature is constant for far longer than in training",
  missing_feature: () => "A feature is missing far more often than in training",
  feature_drift: () => "A feature's distribution has moved from training",
  series_anomaly: (rule) => `A series exceeds the threshold for ${rule.false_alerts_per_week} false alerts per week`,
  baseline_shift: () => "A series' baseline leaves the training range",
  stale_series: () => "A series stops reporting",
};

export const loadAlertRules = async (model) => (await fetchJson(`${buildModelPath(model)}/alert-rules`)).items;

/** Apply `changes` to the rule `name`. The PUT replaces all of a model's rules, so the others are sent unchanged. */
export async function updateAlertRule(model, name, changes) {
  const items = (await loadAlertRules(model)).map((rule) => (rule.name === name ? { ...rule, ...changes } : rule));
  await sendJson("PUT", `${buildModelPath(model)}/alert-rules`, { items });
}

export function createRuleTable(rules) {
  const columns = {
    Rule: (rule) => h("code", rule.name),
    "Fires when": (rule) => (rule.enabled ? RULE_DESCRIPTIONS[rule.name](rule) : h("span.muted", "off")),
  };
  return createTable(columns, rules);
}
