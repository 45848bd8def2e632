// The lists of firing alerts, silences and resolved alerts.

import { fetchJson, sendRequest } from "../api.js";
import { createActionButton, createAsyncContainer, createBadge, createCard, createEmptyState } from "../components.js";
import { createHeading, createShareBars, createTable } from "../components.js";
import { h, reloadView } from "../dom.js";
import { formatTime } from "../format.js";
import { loadPaginatedList } from "../pagination.js";

const MAX_FIRING_CARDS = 50;
const RESOLUTION_REASONS = {
  recovered: "recovered",
  alias_moved: "its alias moved",
  version_deleted: "the version was deleted",
  model_deleted: "the model was deleted",
  no_rows: "no more rows arrived",
  rule_disabled: "the rule was disabled",
  reset: "accepted as normal",
  refitted: "the model was refitted",
};

export async function renderAlertsView() {
  // Both lists refresh together, so that an alert that resolves moves to the second list and does not disappear.
  const resolvedList = h("div");
  let previousIds;
  const renderFiringAlerts = async () => {
    const page = await fetchFiringAlerts();
    const ids = `${page.items.map((alert) => alert.id)}`;
    if (ids !== previousIds) resolvedList.replaceChildren(await loadResolvedAlerts());
    previousIds = ids;
    return page.items.length ? createAlertCards(page) : createEmptyState("No alert is firing.");
  };
  return [
    createHeading("Alerts"),
    createAsyncContainer(renderFiringAlerts, "Loading…", 3),
    await loadSilences(),
    resolvedList,
  ];
}

export const fetchFiringAlerts = (filters) =>
  fetchJson("alerts", { ...filters, state: "firing", limit: MAX_FIRING_CARDS });

/** Create a card for each alert of a page: critical ones first, and acknowledged or silenced ones last. */
export function createAlertCards({ items, next }) {
  const getRank = (alert) => 2 * Boolean(alert.acknowledged_at || alert.silenced) + (alert.severity !== "critical");
  const cards = items.toSorted((first, second) => getRank(first) - getRank(second)).map(createAlertCard);
  const limitNotice = next && h("small", `Only the newest ${MAX_FIRING_CARDS} firing alerts are shown.`);
  return items.length > 0 && [h("div.alerts", cards), limitNotice];
}

export const loadResolvedAlerts = (filters) =>
  loadPaginatedList("alerts", { ...filters, state: "resolved", limit: 50 }, createResolvedCard);

export const formatAlertSubject = ({ model, version, series }) =>
  series == null ? `${model}@${version}` : `${series} · ${model}`;
export const formatResolution = (alert) => RESOLUTION_REASONS[alert.reason] ?? alert.reason;
export const listAlertCauses = (alert) => [
  ...alert.top_features,
  ...alert.top_errors.map(({ code, share }) => ({ name: code, share })),
];

export const createStateBadges = (alert) => [
  alert.state === "firing" ? createBadge(alert.severity, alert.severity) : createBadge("resolved", "normal"),
  alert.acknowledged_at && createBadge("acknowledged"),
  alert.silenced && createBadge("silenced"),
];

const listTopCauses = (alert) => listAlertCauses(alert).slice(0, 3);
const createAlertLink = (alert) => h("a", { href: `#/alerts/${alert.id}` }, formatAlertSubject(alert));

const createAlertCard = (alert) =>
  h(
    `section.card.alert.${alert.severity}`,
    h("h2", createAlertLink(alert), h("code", alert.rule), h("span", createStateBadges(alert))),
    h("p", alert.message),
    createShareBars(listTopCauses(alert)),
    h("small", `Since ${formatTime(alert.started_at)}`),
  );

function createResolvedCard(alerts) {
  const columns = {
    Alert: createAlertLink,
    Rule: (alert) => h("code", alert.rule),
    "Top causes": (alert) => listTopCauses(alert).map(({ name }) => createBadge(name)),
    Started: (alert) => formatTime(alert.started_at),
    Resolved: (alert) => [formatTime(alert.resolved_at), h("br"), h("small", formatResolution(alert))],
  };
  return alerts.length > 0 && createCard("Resolved", createTable(columns, alerts));
}

async function loadSilences() {
  const pages = await Promise.all(["active", "pending"].map((state) => fetchJson("silences", { state, limit: 1000 })));
  const silences = pages.flatMap((page) => page.items);
  const endSilence = ({ id }) => sendRequest(`silences/${id}`, { method: "DELETE" }).then(reloadView);
  const columns = {
    Matches: ({ model, series, rule }) => [model, series, rule].map((matcher) => matcher && createBadge(matcher)),
    From: (silence) => formatTime(silence.starts_at),
    Until: (silence) => formatTime(silence.ends_at),
    Comment: (silence) => [silence.comment, silence.created_by && [h("br"), h("small", silence.created_by)]],
    " ": (silence) => createActionButton("End silence", () => endSilence(silence)),
  };
  return silences.length > 0 && createCard("Silences", createTable(columns, silences));
}
