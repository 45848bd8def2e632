// The tab that replays a file of past rows, and shows the alerts that they would have opened.

import { renderWideChart } from "../charts.js";
import { createActionButton, createAsyncContainer, createBadge, createCard, createEmptyState } from "../components.js";
import { createExpandableTable, createField, createStatistics } from "../components.js";
import { h } from "../dom.js";
import { formatCount, formatDuration, formatInteger, formatPercent, formatTime, formatValue } from "../format.js";
import { FormOptions, createParsingFields } from "../options.js";
import { createFilePicker, createUploadForm, sendFile } from "../upload.js";
import { loadAlertRules, updateAlertRule } from "./rules.js";

const FALSE_ALERT_RATES = [0.1, 0.25, 0.5, 1, 2, 3, 5, 10, 20];

export async function renderBacktestTab(version) {
  const rules = await loadAlertRules(version.model);
  const liveRate = rules.find((rule) => rule.name === "series_anomaly").false_alerts_per_week;
  const options = new FormOptions(version.time_series ? { false_alerts_per_week: liveRate } : {});
  const content = [
    createFilePicker(),
    h(
      "div.fields",
      options.createTextField("label_column", "Label column", { hint: "Optional: 1 during known incidents" }),
      version.time_series && createSensitivityField(options, liveRate),
    ),
    h("details", h("summary", "How the file is read"), h("div.fields", createParsingFields(options))),
  ];
  const submitFile = async (file, query) => {
    // The plot's `usermeta` is the backtest's summary, so one request returns both.
    query.set("plot", "json");
    const { layer, title, usermeta: result } = await (await sendFile(`${version.path}/backtest`, file, query)).json();
    const renderTimeline = async () => [await renderWideChart({ layer }, 260), h("small", title.subtitle.join(" "))];
    return [
      createSummary(result),
      createCard("Timeline", createAsyncContainer(renderTimeline, "Rendering…"), createApplyButton(version, result)),
      result.alerts.length
        ? createAlertCard(result.alerts)
        : createEmptyState("These rows would have opened no alert."),
    ];
  };
  return [
    h("p.muted", "A backtest stores no rows and sends no notifications."),
    createUploadForm(content, options, "Run backtest", submitFile),
  ];
}

/** Create a slider for `false_alerts_per_week`. Moving it repeats the backtest of the chosen file. */
function createSensitivityField(options, initialRate) {
  const rates = [...new Set([...FALSE_ALERT_RATES, initialRate])].sort((a, b) => a - b);
  const slider = h("input", { type: "range", min: 0, max: rates.length - 1, value: rates.indexOf(initialRate) });
  const description = h("output");
  slider.oninput = () =>
    (description.value = `About ${formatCount(rates[slider.value], "false alert")} per series per week`);
  slider.onchange = () => {
    options.applyValue("false_alerts_per_week", rates[slider.value]);
    if (slider.form.checkValidity()) slider.form.requestSubmit();
  };
  slider.oninput();
  return createField("Sensitivity", slider, description);
}

function createApplyButton(version, { false_alerts_per_week: rate }) {
  const status = h("small", { role: "status" });
  const applyRate = async () => {
    await updateAlertRule(version.model, "series_anomaly", { false_alerts_per_week: rate });
    status.textContent = `Live alerts of ${version.model} now use ${formatCount(rate, "false alert")} per series per week.`;
  };
  return (
    version.time_series && h("div.row", createActionButton("Use this sensitivity for live alerts", applyRate), status)
  );
}

const createSummary = ({ row_count: rowCount, alerts, metrics }) =>
  createStatistics({
    Rows: formatInteger(rowCount),
    Alerts: formatInteger(alerts.length),
    ...(metrics && {
      "Incidents detected": `${metrics.detected_count} of ${metrics.incident_count}`,
      "False alerts per week": formatValue(metrics.false_alerts_per_week, 2),
      "Normal time firing": formatPercent(metrics.firing_share ?? 0),
      "Median delay": metrics.median_delay_seconds == null ? "–" : formatDuration(metrics.median_delay_seconds),
    }),
  });

function createAlertCard(alerts) {
  const formatPosition = (time, row) => (time ? formatTime(time) : row == null ? "still firing" : `row ${row + 1}`);
  const columns = {
    Started: (alert) => formatPosition(alert.started_at, alert.start_row),
    Ended: (alert) => formatPosition(alert.resolved_at, alert.end_row),
    Rule: (alert) => h("code", alert.rule),
    ...(alerts.some((alert) => alert.series) && { Series: (alert) => alert.series }),
    "Peak score ": (alert) => formatValue(alert.peak_score, 3),
    "Top features": (alert) => alert.top_features.slice(0, 3).map(({ name }) => createBadge(name)),
  };
  return createCard("Alerts", createExpandableTable(columns, alerts));
}
