// Charts of a series' score, and of its features' observed and expected values, over time.

import { BLUE, GRAY, ORANGE, TIME_TOOLTIP } from "./charts.js";
import { buildScoreScale, buildThresholdLayers, buildTimeEncoding, renderWideChart } from "./charts.js";
import { createCard } from "./components.js";

const MIN_PADDING_MS = 1000;

/**
 * Render one card for the score and one per feature, on a shared time axis.
 * `timeline` is `{timestamps, score, features: [{name, observed, expected}]}` with parallel arrays, oldest first.
 * `highlight` is an optional `[start, end]` to shade, where a null end means the present.
 */
export function renderHistoryCards({ timestamps, score, features }, threshold, highlight) {
  const times = timestamps.map(Date.parse);
  const padding = Math.max((times.at(-1) - times[0]) / 100, MIN_PADDING_MS);
  const [start, end] = [times[0] - padding, times.at(-1) + padding];
  const x = buildTimeEncoding(start, end);
  const [highlightStart, highlightEnd] = (highlight ?? []).map(Date.parse);
  const backgroundLayers = highlight ? [buildHighlightLayer(x, highlightStart, highlightEnd || end)] : [];
  const point = times.length <= 60 && { size: 22 };

  const renderScoreCard = async () => {
    const scale = buildScoreScale(score);
    const y = { field: "score", type: "quantitative", title: null, scale, axis: { format: ",.3~g" } };
    const scoreLine = {
      data: { values: times.map((time, index) => ({ time, score: score[index] })) },
      mark: { type: "line", color: BLUE, strokeWidth: 1.5, point: point && { ...point, color: BLUE } },
      encoding: { x, y, tooltip: [TIME_TOOLTIP, { field: "score", format: ".3~g" }] },
    };
    const thresholdLayers = buildThresholdLayers(threshold ?? 1, threshold ? "alert threshold" : "limit");
    const layer = [...backgroundLayers, scoreLine, ...thresholdLayers];
    return createCard("Anomaly score", await renderWideChart({ layer }, 140));
  };

  const renderFeatureCard = async (feature) => {
    const domain = ["expected", "observed"];
    const values = domain.flatMap((line) => times.map((time, index) => ({ time, line, value: feature[line][index] })));
    const isCategorical = values.some(({ value }) => typeof value === "string");
    const y = isCategorical
      ? { type: "nominal" }
      : { type: "quantitative", scale: { zero: false, padding: 6 }, axis: { format: ",.5~g" } };
    const encoding = {
      x,
      y: { field: "value", title: null, ...y },
      color: { field: "line", scale: { domain, range: [GRAY, ORANGE] } },
      tooltip: [TIME_TOOLTIP, { field: "line" }, { field: "value" }],
    };
    const lines = { data: { values }, mark: { type: "line", strokeWidth: 1.5, point }, encoding };
    return createCard(feature.name, await renderWideChart({ layer: [...backgroundLayers, lines] }, 120));
  };

  return Promise.all([renderScoreCard(), ...features.map(renderFeatureCard)]);
}

const buildHighlightLayer = (x, time, end) => ({
  data: { values: [{ time, end }] },
  mark: { type: "rect", color: ORANGE, opacity: 0.1, clip: true, aria: false },
  encoding: { x, x2: { field: "end" } },
});
