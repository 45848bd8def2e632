// The tab that shows a version's scoring traffic and its alerts.

import { fetchJson } from "../api.js";
import { BLUE, ORANGE, TIME_TOOLTIP, buildThresholdLayers, buildTimeEncoding, renderWideChart } from "../charts.js";
import { createAsyncContainer, createCard, createEmptyState, createSelect } from "../components.js";
import { createShareBars, createStatistics } from "../components.js";
import { h, setChildren } from "../dom.js";
import { formatInteger, formatPercent, formatValue } from "../format.js";
import { createAlertCards, fetchFiringAlerts, loadResolvedAlerts } from "./alerts.js";
import { createRuleTable, loadAlertRules } from "./rules.js";

const SPANS = { "": "Since the fit", hour: "The last hour", day: "The last day", month: "The last month" };
const MIN_PERIODS = 12;
const NO_TRAFFIC = "This version has scored no rows in this time span, other than with monitor=false.";

export async function renderMonitorTab({ model, path }) {
  const rules = await loadAlertRules(model);
  const spanSelect = createSelect({ ariaLabel: "Span" }, SPANS);
  const container = h("div");
  const renderContent = async () => {
    const [traffic, firingPage, resolvedList] = await Promise.all([
      fetchJson(`${path}/monitor`, { span: spanSelect.value }),
      fetchFiringAlerts({ model }),
      loadResolvedAlerts({ model }),
    ]);
    return [
      createAlertCards(firingPage),
      traffic.items.length ? await renderTraffic(traffic, rules) : createEmptyState(NO_TRAFFIC),
      resolvedList,
    ];
  };
  spanSelect.onchange = () => setChildren(container, createAsyncContainer(renderContent, "Rendering…", 5));
  spanSelect.onchange();
  return [
    h("div.row", spanSelect, h("small", "Refreshes every 5 seconds")),
    container,
    createCard("Alert rules", createRuleTable(rules)),
  ];
}

async function renderTraffic(traffic, rules) {
  const rateRule = rules.find((rule) => rule.name === "anomaly_rate" && rule.enabled);
  const flaggedLines = {
    distance: (period) => period.share_flagged,
    "reconstruction error": (period) => period.share_over_error_limit,
  };
  const errorLines = {
    median: (period) => period.reconstruction_error?.p50,
    "90th percentile": (period) => period.reconstruction_error?.p90,
    "99th percentile": (period) => period.reconstruction_error?.p99,
  };
  const errorAxis = { scale: { type: "sqrt" }, axis: { format: ",.4~g" } };
  const rateThreshold = rateRule && [rateRule.share, "anomaly_rate fires"];
  const errorThreshold = [traffic.limits.reconstruction_error, "limit"];
  const [flaggedChart, errorChart, rowChart] = await Promise.all([
    renderLineChart(traffic, flaggedLines, [ORANGE, BLUE], { axis: { format: ".1~%" } }, rateThreshold),
    renderLineChart(traffic, errorLines, ["#56b4e9", BLUE, "#332288"], errorAxis, errorThreshold),
    renderRowChart(traffic),
  ]);
  return [
    createStatistics({
      Rows: formatInteger(traffic.rows),
      Flagged: traffic.rows ? formatPercent(traffic.share_flagged ?? 0) : "–",
      "Maximum score": formatValue(traffic.max_score, 3),
      Requests: formatInteger(traffic.requests),
      Rejected: formatInteger(traffic.rejected_requests),
    }),
    createCard(`Fraction of rows above each limit (${formatPercent(traffic.alpha)} is normal)`, flaggedChart),
    createCard("Reconstruction error", errorChart),
    createCard("Rows", rowChart),
    traffic.top_features.length > 0 &&
      createCard("Largest contributions in flagged rows", createShareBars(traffic.top_features)),
  ];
}

/** Build the time axis that all charts share, from the first period to the current time. */
function buildTrafficAxis({ items, step_seconds: stepSeconds }) {
  const end = Math.max(Date.now(), Date.parse(items.at(-1).start) + 1000 * stepSeconds);
  return buildTimeEncoding(Math.min(Date.parse(items[0].start), end - 1000 * stepSeconds * MIN_PERIODS), end);
}

function renderLineChart(traffic, lines, colors, yEncoding, threshold) {
  const names = Object.keys(lines);
  const stepMs = 1000 * traffic.step_seconds;
  const starts = traffic.items.map((period) => Date.parse(period.start));
  let segment = 0; // a line is interrupted at periods without rows
  const values = traffic.items.flatMap((period, index) => {
    if (starts[index] - starts[index - 1] > stepMs) segment += 1;
    const time = starts[index] + stepMs / 2;
    return Object.entries(lines).map(([name, getValue]) => ({ time, segment, name, value: getValue(period) ?? null }));
  });
  const encoding = {
    x: buildTrafficAxis(traffic),
    y: { field: "value", type: "quantitative", title: null, ...yEncoding },
    color: { field: "name", scale: { domain: names, range: colors } },
    detail: { field: "segment" },
    tooltip: [TIME_TOOLTIP, { field: "name" }, { field: "value", format: yEncoding.axis.format }],
  };
  // The first line is the widest, so that it stays visible under the others.
  const buildSize = (firstSize, otherSize) => ({
    condition: { test: { field: "name", equal: names[0] }, value: firstSize },
    value: otherSize,
  });
  const thresholdLayers = threshold ? buildThresholdLayers(...threshold) : [];
  const line = { mark: "line", encoding: { ...encoding, strokeWidth: buildSize(3.5, 1.5) } };
  const points = { mark: { type: "circle", opacity: 1 }, encoding: { ...encoding, size: buildSize(60, 20) } };
  return renderWideChart({ data: { values }, layer: [line, points, ...thresholdLayers] });
}

function renderRowChart(traffic) {
  const values = traffic.items.map(({ start, rows, rejected_requests: rejectedCount }) => {
    const time = Date.parse(start);
    return { time, end: time + 900 * traffic.step_seconds, rows, rejectedCount };
  });
  const encoding = {
    x: buildTrafficAxis(traffic),
    x2: { field: "end" },
    y: { field: "rows", type: "quantitative", title: null },
    y2: { datum: 0 },
    tooltip: [TIME_TOOLTIP, { field: "rows", format: "," }, { field: "rejectedCount", title: "rejected requests" }],
  };
  return renderWideChart({ data: { values }, mark: { type: "rect", color: "#9ac6e3" }, encoding }, 100);
}
