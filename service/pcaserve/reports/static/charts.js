// Vega-Lite rendering. The library is large, so it is imported when the first chart is rendered.

import { h } from "./dom.js";

export const BLUE = "#0072b2";
export const ORANGE = "#d55e00";
export const GRAY = "#5b6675";
export const TIME_TOOLTIP = { field: "time", type: "temporal", format: "%b %d %H:%M:%S" };

const CONFIG = {
  font: "system-ui, sans-serif",
  view: { stroke: null },
  axis: { gridColor: "#eef1f4", domainColor: "#b4bcc6", tickColor: "#b4bcc6", labelColor: GRAY, labelFontSize: 11 },
  axisX: { titleFontWeight: "normal", labelOverlap: "greedy", labelSeparation: 12 },
  axisY: { titleFontWeight: "normal", tickCount: 4, domain: false, minExtent: 44 },
  legend: { orient: "top", title: null, labelFontSize: 12, labelLimit: 300 },
};
// The Content Security Policy allows neither eval nor injected styles, so expressions are interpreted.
const EMBED_OPTIONS = {
  ast: true,
  actions: false,
  defaultStyle: false,
  renderer: "svg",
  tooltip: { disableDefaultStyle: true },
};

export async function renderChart(spec) {
  await import("./vega.js");
  const container = h("div.chart");
  const { view } = await window.vegaEmbed(container, spec, EMBED_OPTIONS);
  // A detached chart's listeners would keep it in memory, and its tooltip would stay visible.
  new ResizeObserver((_, observer) => {
    if (container.isConnected) return;
    observer.disconnect();
    view.finalize();
    document.querySelector("#vg-tooltip-element")?.classList.remove("visible");
  }).observe(container);
  return container;
}

/** Render a chart at the width of a card. */
export function renderWideChart(spec, height = 170) {
  const width = Math.max(Math.floor(0.93 * document.querySelector("main").clientWidth) - 26, 280);
  return renderChart({ ...spec, width, height, autosize: { type: "fit-x", contains: "padding" }, config: CONFIG });
}

/** Build the layers of a labelled, dashed horizontal line at `value`. */
export function buildThresholdLayers(value, label) {
  const baseLayer = { data: { values: [{}] }, encoding: { y: { datum: value } } };
  return [
    { ...baseLayer, mark: { type: "rule", strokeDash: [5, 4], color: GRAY } },
    { ...baseLayer, mark: { type: "text", text: label, x: 4, dy: -7, align: "left", color: "#1c2430" } },
  ];
}

/** Build the encoding of the field `time` on an axis from `start` to `end`, in epoch milliseconds. */
export function buildTimeEncoding(start, end) {
  const hours = (end - start) / 3_600_000;
  const format = hours < 2 ? "%H:%M:%S" : hours < 48 ? "%a %H:%M" : "%b %d %H:%M";
  // A plain number would compile to datetime(ms), which Vega's interpreter reads as a year.
  const scale = { domainMin: { expr: `${start}` }, domainMax: { expr: `${end}` } };
  return { field: "time", type: "temporal", title: null, scale, axis: { format, grid: false, tickCount: 8 } };
}

/** Build the scale for `scores`: logarithmic if one exceeds 30, so that small scores stay distinguishable. */
export const buildScoreScale = (scores) =>
  scores.some((score) => score > 30) ? { type: "log", domainMin: 0.01, clamp: true } : { type: "sqrt" };
