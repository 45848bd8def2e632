// The view of one alert: its summary, its top features over time, and the on-call actions.

import { buildModelPath, fetchJson, sendJson } from "../api.js";
import { createActionButton, createAsyncContainer, createCard, createField, createHeading } from "../components.js";
import { createErrorBox, createSelect, createShareBars, confirmAction, showDialog } from "../components.js";
import { h, reloadView, setChildren } from "../dom.js";
import { formatTime, formatValue } from "../format.js";
import { renderHistoryCards } from "../history.js";
import { createStateBadges, formatAlertSubject, formatResolution, listAlertCauses } from "./alerts.js";

const REFRESH_SECONDS = 15;
const SILENCE_HOURS = { 1: "1 hour", 4: "4 hours", 24: "1 day", 168: "1 week" };
// The threshold of these rules is an anomaly score. That of the others is a fraction or a duration.
const SCORE_RULES = ["series_anomaly", "extreme_score"];

/** Render the alert `id`. The summary does not await the charts, whose library is slow to load. */
export function renderAlertView(id) {
  const timelineContainer = h("div.stack");
  let latestAlert;
  const loadAlert = async () => {
    const alert = (latestAlert = await fetchJson(`alerts/${encodeURIComponent(id)}`));
    const showTimeline = (cards) => alert === latestAlert && setChildren(timelineContainer, cards);
    renderTimeline(alert).catch(createErrorBox).then(showTimeline);
    return renderSummary(alert);
  };
  return [createAsyncContainer(loadAlert, "Loading…", REFRESH_SECONDS), timelineContainer];
}

const renderSummary = (alert) => [
  createHeading(formatAlertSubject(alert), createContextLink(alert)),
  h(
    `section.card.alert.${alert.state === "firing" ? alert.severity : "normal"}`,
    h("h2", h("code", alert.rule), h("span", createStateBadges(alert))),
    h("p", alert.message),
    createShareBars(listAlertCauses(alert)),
    createDetails(alert),
    alert.state === "firing" && createActions(alert),
  ),
];

async function renderTimeline(alert) {
  const { timeline } = alert;
  const threshold = SCORE_RULES.includes(alert.rule) ? alert.threshold : null;
  const isRestricted = alert.top_features.length > 0 && !timeline.features.length;
  return [
    timeline.timestamps.length > 0 &&
      (await renderHistoryCards(timeline, threshold, [alert.started_at, alert.resolved_at])),
    isRestricted && createCard(null, h("p.muted", "No observed values are available. They require the operator role.")),
  ];
}

function createContextLink({ model, version, series }) {
  if (series == null) return h("a", { href: `#/models/${model}@${version}/monitor` }, "Open the monitor");
  return h("a", { href: `#/models/${model}/fleet/${encodeURIComponent(series)}` }, "Open the series");
}

function createDetails(alert) {
  const { acknowledged_at: acknowledgedAt, acknowledged_by: actor, acknowledgement_comment: comment } = alert;
  const details = {
    Started: formatTime(alert.started_at),
    Resolved: alert.resolved_at && `${formatTime(alert.resolved_at)} (${formatResolution(alert)})`,
    "Peak score": alert.peak_score && formatValue(alert.peak_score, 3),
    "Row id": alert.row_id,
    Acknowledged: acknowledgedAt && [formatTime(acknowledgedAt), actor && ` by ${actor}`, comment && `: ${comment}`],
  };
  const entries = Object.entries(details).filter(([, value]) => value != null);
  const items = entries.map(([name, value]) => [h("dt", name), h("dd", value)]);
  return h("dl.details", items);
}

const createActions = (alert) =>
  h(
    "div.row",
    !alert.acknowledged_at && createActionButton("Acknowledge", () => acknowledgeAlert(alert), "primary"),
    !alert.silenced && createActionButton("Silence", () => silenceAlert(alert)),
    alert.is_series_alert && alert.rule !== "stale_series" && createResetButton(alert.model, alert.series),
  );

const createCommentField = () => createField("Comment", h("input", { name: "comment", maxLength: 1000 }), "Optional");

async function acknowledgeAlert({ id }) {
  const values = await showDialog("Acknowledge this alert", createCommentField(), "Acknowledge");
  if (!values) return;
  await sendJson("POST", `alerts/${id}/acknowledge`, { comment: values.comment || undefined });
  reloadView();
}

async function silenceAlert({ model, series, rule }) {
  const scopes = {
    alert: "This alert only",
    ...(series != null && { series: `Every rule of ${series}` }),
    model: `Everything in ${model}`,
  };
  const content = [
    h("p", "A silenced alert is recorded but not sent. If it is still firing when the silence ends, it is sent then."),
    createField("Duration", createSelect({ name: "hours" }, SILENCE_HOURS)),
    createField("Scope", createSelect({ name: "scope" }, scopes)),
    createCommentField(),
  ];
  const values = await showDialog("Silence notifications", content, "Silence");
  if (!values) return;
  const matchers = { alert: { series, rule }, series: { series }, model: {} }[values.scope];
  const endsAt = new Date(Date.now() + values.hours * 3_600_000);
  await sendJson("POST", "silences", { model, ...matchers, ends_at: endsAt, comment: values.comment || undefined });
  reloadView();
}

export const createResetButton = (model, series) =>
  createActionButton("Accept as normal", async () => {
    const text = `The current level of ${series ?? model} becomes its baseline, and its alerts resolve. Use this after a planned change.`;
    if (!(await confirmAction("Accept this level as normal?", text, "Accept"))) return;
    await sendJson("POST", `${buildModelPath(model)}/series/reset`, { series: series ?? undefined });
    reloadView();
  });
