// The tab that shows any plot of any two components, and names the components.

import { fetchJson, sendJson, sendRequest } from "../api.js";
import { renderChart } from "../charts.js";
import { createActionButton, createAsyncContainer, createField, createSelect, showDialog } from "../components.js";
import { downloadBlob, h, reloadView, setChildren } from "../dom.js";

const PLOTS = {
  scree: "Scree",
  scores: "Scores",
  biplot: "Biplot",
  "correlation-circle": "Correlation circle",
  loadings: "Loadings",
  distances: "Distances",
};
const COMPONENT_PLOTS = ["scores", "biplot", "correlation-circle", "loadings"];
const MAX_NAME_FIELDS = 10;

export function renderPlotsTab(version) {
  const names = version.component_names ?? {};
  const columns = version.explained_variance.map((_, index) => `PC${index + 1}`);
  const choices = columns.map((column, index) => [index + 1, names[column] ? `${column}: ${names[column]}` : column]);
  const plotSelect = createSelect({}, PLOTS);
  const [xSelect, ySelect] = [1, 2].map((number) => createSelect({}, choices, number));
  const container = h("div.plot");
  const buildPath = (format) => `${version.path}/plots/${plotSelect.value}.${format}`;
  const buildQuery = () => (xSelect.disabled ? {} : { x: xSelect.value, y: ySelect.value });
  const renderPlot = () => {
    xSelect.disabled = ySelect.disabled = columns.length < 2 || !COMPONENT_PLOTS.includes(plotSelect.value);
    const loadChart = async () => renderChart(await fetchJson(buildPath("json"), buildQuery()));
    setChildren(container, createAsyncContainer(loadChart, "Rendering…"));
  };
  // The axes must differ, so selecting the other axis's component changes that axis.
  const createAxisHandler = (changedSelect, otherSelect) => () => {
    if (changedSelect.value === otherSelect.value) otherSelect.value = changedSelect.value === "1" ? 2 : 1;
    renderPlot();
  };
  plotSelect.onchange = renderPlot;
  xSelect.onchange = createAxisHandler(xSelect, ySelect);
  ySelect.onchange = createAxisHandler(ySelect, xSelect);
  const createDownloadButton = (format) =>
    createActionButton(format.toUpperCase(), async () => {
      const response = await sendRequest(buildPath(format), { query: buildQuery() });
      downloadBlob(await response.blob(), `${version.fileStem}-${plotSelect.value}.${format}`);
    });
  renderPlot();
  const namesButton = createActionButton("Name components", () => editComponentNames(version.path, columns, names));
  const controls = h(
    "div.stack",
    createField("Plot", plotSelect),
    createField("Horizontal axis", xSelect),
    createField("Vertical axis", ySelect),
    h("div.field", h("span", "Download"), h("div.row", ["svg", "png", "json"].map(createDownloadButton))),
    h("div.row", namesButton),
  );
  return h("div.card.explorer", controls, container);
}

async function editComponentNames(path, columns, names) {
  const fields = columns
    .slice(0, MAX_NAME_FIELDS)
    .map((name) => createField(name, h("input", { name, value: names[name] ?? "" })));
  const values = await showDialog("Name the components", fields, "Save");
  if (!values) return;
  const json = Object.fromEntries(Object.entries({ ...names, ...values }).filter(([, label]) => label.trim()));
  await sendJson("PUT", `${path}/component-names`, json);
  reloadView();
}
