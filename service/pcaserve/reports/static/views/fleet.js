// The fleet tab of a time-series model: every series, highest score first, and the recent observations of one.

import { buildModelPath, fetchJson } from "../api.js";
import { createAsyncContainer, createBadge, createCard, createEmptyState } from "../components.js";
import { createSelect, createTable } from "../components.js";
import { h, setChildren } from "../dom.js";
import { formatTime, formatValue } from "../format.js";
import { renderHistoryCards } from "../history.js";
import { createResetButton } from "./alert.js";
import { createAlertCards, fetchFiringAlerts, loadResolvedAlerts } from "./alerts.js";

const STATE_VARIANTS = {
  alerting: "critical",
  shifted: "warning",
  stale: "warning",
  learning: "default",
  normal: "normal",
};
const MAX_SERIES = 200;
const MAX_OBSERVATIONS = 500;
const MAX_FEATURE_CHARTS = 4;

/** Render the fleet, or one series if `series` is given. An empty string selects the only series of the model. */
export function renderFleetTab(version, series) {
  if (series !== undefined)
    return createAsyncContainer(() => renderSeries(version, series || undefined), "Loading…", 15);
  const states = [["", "All series"], ...Object.keys(STATE_VARIANTS).map((state) => [state, state])];
  const stateSelect = createSelect({ ariaLabel: "State" }, states);
  const container = h("div");
  const renderContent = () => renderFleet(version, stateSelect.value);
  stateSelect.onchange = () => setChildren(container, createAsyncContainer(renderContent, "Loading…", 5));
  stateSelect.onchange();
  return [h("div.row", stateSelect, h("small", "Highest score first. Refreshes every 5 seconds")), container];
}

async function renderFleet({ model, time_series: timeSeries }, state) {
  const query = { sort: "score", state, limit: MAX_SERIES };
  const { items, next } = await fetchJson(`${buildModelPath(model)}/series`, query);
  if (!items.length)
    return createEmptyState(state ? `No series is ${state}.` : "No observation has been sent to this model.");
  const createLink = ({ series }) =>
    h("a", { href: `#/models/${model}/fleet/${encodeURIComponent(series ?? "")}` }, series ?? model);
  const columns = {
    Series: (item) => h("strong", createLink(item)),
    State: (item) => createBadge(item.state, STATE_VARIANTS[item.state]),
    "Score ": (item) => formatValue(item.score, 3),
    "Top feature": (item) => item.top_feature,
    "Last row": (item) => formatTime(item.last_timestamp),
  };
  const threshold = formatValue(timeSeries.alert_threshold, 3);
  const caption = `A score above 1 is anomalous; the default alert threshold is ${threshold}.`;
  const limitNotice = next && ` Only the ${MAX_SERIES} series with the highest scores are shown.`;
  return createCard(null, createTable(columns, items), h("small", caption, limitNotice));
}

async function renderSeries({ model, features }, series) {
  const [{ items }, firingPage, resolvedList] = await Promise.all([
    fetchJson(`${buildModelPath(model)}/observations`, { series, order: "desc", limit: MAX_OBSERVATIONS }),
    fetchFiringAlerts({ model, series }),
    loadResolvedAlerts({ model, series }),
  ]);
  const rows = items.toReversed();
  const histories = features.map((name) => ({
    name,
    observed: rows.map((row) => row.values[name]),
    expected: rows.map((row) => row.expected?.[name]),
  }));
  const timeline = {
    timestamps: rows.map((row) => row.timestamp),
    score: rows.map((row) => row.score),
    features: selectDeviatingFeatures(histories),
  };
  return [
    h("div.heading", h("h2", series ?? model), createResetButton(model, series)),
    createAlertCards(firingPage),
    rows.length ? await renderHistoryCards(timeline) : createEmptyState("This series has no stored observation."),
    resolvedList,
  ];
}

/** Select the features whose largest residual is highest relative to their median residual. */
function selectDeviatingFeatures(histories) {
  const computeDeviation = ({ observed, expected }) => {
    const residuals = Float64Array.from(observed, (value, index) => Math.abs(value - expected[index]) || 0).sort();
    return residuals.at(-1) / (residuals[residuals.length >> 1] + residuals.at(-1) / 100) || 0;
  };
  return histories.toSorted((a, b) => computeDeviation(b) - computeDeviation(a)).slice(0, MAX_FEATURE_CHARTS);
}
