// The tab that scores a file and explains its flagged rows.

import { BLUE, ORANGE, buildScoreScale, buildThresholdLayers, renderWideChart } from "../charts.js";
import { createActionButton, createAsyncContainer, createCard, createEmptyState } from "../components.js";
import { createExpandableTable, createShareBars, createStatistics } from "../components.js";
import { downloadBlob, h } from "../dom.js";
import { formatInteger, formatList, formatPercent, formatValue } from "../format.js";
import { FormOptions, createParsingFields } from "../options.js";
import { createFilePicker, createUploadForm, sendFile } from "../upload.js";

const MAX_POINTS = 2000;
const STATISTICS = { distance: "distance", reconstruction_error: "reconstruction error", t2: "T²" };

export function renderScoreTab(version) {
  const options = new FormOptions({ monitor: false });
  const fields = h(
    "div.fields",
    options.createSelectField("missing", "Missing values", { "": "as in the fit", impute: "impute them" }),
    options.createSelectField("statistic", "Flag by", STATISTICS),
    options.createTextField("alpha", "Alpha", {
      placeholder: version.alpha,
      hint: "The fraction of normal rows that may be flagged",
    }),
    options.createTextField("id_column", "Id column", { placeholder: version.id_column ?? "" }),
    createParsingFields(options),
  );
  const content = [
    createFilePicker(),
    options.createCheckboxField("monitor", "Count these rows in the monitor, where they can open alerts"),
    h("details", h("summary", "More options"), fields),
  ];
  return createUploadForm(content, options, "Score", async (file, query) => {
    const scoringQuery = new URLSearchParams([...query, ["describe_input", true]]);
    const result = await (await sendFile(`${version.path}/anomaly-score`, file, scoringQuery)).json();
    if (!result.score.length) return createEmptyState("The file has no rows.");
    // Text files and spreadsheets have line numbers. Other formats are numbered by row, from 1.
    const { lines, ignored_columns: ignoredColumns } = result.input;
    const position = { title: lines ? "Line" : "Row", getNumber: (row) => lines?.[row] ?? row + 1 };
    const chart = createAsyncContainer(() => renderScoreChart(result, position), "Rendering…");
    return [
      createSummary(result),
      ignoredColumns.length > 0 &&
        h("p.finding", `Ignored columns, which are not features of the model: ${formatList(ignoredColumns)}.`),
      createCard("Score of each row", chart, createDownloadButtons(version, file, query)),
      createFlaggedCards(result, position),
      createImputedCard(result, position),
    ];
  });
}

function createSummary({ score, explanations, alpha, input }) {
  const imputedCount = input.imputed_cells.reduce((sum, { columns }) => sum + columns.length, 0);
  return createStatistics({
    Rows: formatInteger(score.length),
    Flagged: `${formatInteger(explanations.length)} (${formatPercent(explanations.length / score.length)})`,
    "Expected of normal rows": `${formatValue(100 * alpha, 3)}%`,
    ...(imputedCount && { "Imputed cells": formatInteger(imputedCount) }),
  });
}

function createDownloadButtons(version, file, query) {
  const createButton = (label, operation, excludedOptions) =>
    createActionButton(label, async () => {
      const downloadQuery = new URLSearchParams([...query].filter(([name]) => !excludedOptions.includes(name)));
      downloadQuery.set("monitor", false); // the first request already counted these rows
      const response = await sendFile(`${version.path}/${operation}`, file, downloadQuery, { accept: "text/csv" });
      downloadBlob(await response.blob(), `${file.name.split(".")[0]}-${operation}.csv`);
    });
  return h(
    "div.row",
    createButton("Download anomaly scores", "anomaly-score", []),
    createButton("Download component scores", "transform", ["statistic", "alpha"]),
  );
}

/** Plot the scores. Above `MAX_POINTS` rows, each point is the maximum of a bucket of consecutive rows. */
function renderScoreChart({ score, statistic }, position) {
  const bucketSize = Math.ceil(score.length / MAX_POINTS);
  const values = [];
  score.forEach((value, row) => {
    const bucket = Math.floor(row / bucketSize);
    if (!(values[bucket]?.score > value)) values[bucket] = { position: position.getNumber(row), score: value };
  });
  const title = position.title + (bucketSize > 1 ? `: the maximum of every ${formatInteger(bucketSize)}` : "");
  const axis = { tickCount: Math.min(10, Math.max(values.length - 1, 1)), grid: false };
  const scale = buildScoreScale(score);
  const points = {
    mark: { type: "circle", size: 22, opacity: 0.8, aria: false },
    encoding: {
      x: { field: "position", type: "quantitative", title, scale: { nice: false, zero: false }, axis },
      y: { field: "score", type: "quantitative", title: `${STATISTICS[statistic]} ÷ limit`, scale },
      color: { condition: { test: "datum.score > 1", value: ORANGE }, value: BLUE },
      tooltip: [
        { field: "position", title: position.title },
        { field: "score", format: ".3~g" },
      ],
    },
  };
  return renderWideChart({ data: { values }, layer: [points, ...buildThresholdLayers(1, "limit")] }, 220);
}

const buildPositionColumns = (ids, position) => ({
  [`${position.title} `]: ({ row }) => position.getNumber(row),
  ...(ids && { Id: ({ row }) => ids[row] }),
});

function createFlaggedCards({ explanations, score, ids }, position) {
  if (!explanations.length) return createEmptyState("No row is flagged: all are like the training rows.");
  const createContribution = ({ name, share, observed, expected }) =>
    h(
      "span.contribution",
      h("b", name),
      ` is ${formatValue(observed)}`,
      h("small", `expected ${formatValue(expected)} · ${formatPercent(share)} of the score`),
    );
  const columns = {
    ...buildPositionColumns(ids, position),
    "Score ": ({ row }) => h("strong", formatValue(score[row], 3)),
    "Largest contributions": ({ features }) => h("div.contributions", features.map(createContribution)),
  };
  const groups = Map.groupBy(explanations, ({ features }) => features[0]?.name ?? "(no values)");
  const shares = [...groups].map(([name, rows]) => ({ name, share: rows.length / explanations.length }));
  const topShares = shares.sort((a, b) => b.share - a.share).slice(0, 5);
  const sortedExplanations = explanations.toSorted((a, b) => score[b.row] - score[a.row]);
  return [
    createCard("Top feature of the flagged rows", createShareBars(topShares)),
    createCard("Flagged rows, highest score first", createExpandableTable(columns, sortedExplanations)),
  ];
}

function createImputedCard({ input: { imputed_cells: cells }, ids }, position) {
  const columns = { ...buildPositionColumns(ids, position), Columns: (item) => formatList(item.columns) };
  return cells.length > 0 && createCard("Imputed cells", createExpandableTable(columns, cells, 10));
}
