// The preview of a table before a fit: its problems, each column's role, and its first rows.

import { createBadge, createExpandableTable, createSelect, createSpinner, createTable } from "./components.js";
import { h, setChildren } from "./dom.js";
import { formatCount, formatInteger, formatList } from "./format.js";
import { createProblemBoxes, createRemedyButtons } from "./problems.js";
import { sendFile } from "./upload.js";

/** For each role, its label and the fit option that assigns it. */
const ROLES = {
  feature: ["Feature", "include"],
  category: ["Category", "categorical"],
  id: ["Row id", "id_column"],
  label: ["Label, for colors", "label_column"],
  time: ["Time", "time_column"],
  series: ["Series", "series_column"],
  weight: ["Row weight", "weight_column"],
  ignored: ["Ignored", "exclude"],
};
const ROLE_CHOICES = Object.entries(ROLES).map(([role, [label]]) => [role, label]);
export const ROLE_OPTIONS = [...Object.values(ROLES).map(([, option]) => option), "features"];
// These options cannot change how the table is parsed, so changing them does not upload the file again.
const MODEL_OPTIONS = ["n_components", "alpha", "scale", "whiten", "promote", "description", "outliers"];
const MAX_ROWS = 5;
const MAX_COLUMNS = 30;

/** Create the preview's container. `setFile(file)` loads it, and it reloads when `options` change. */
export function createPreview(options) {
  const element = h("div.stack.preview");
  let file, controller, loadedQuery;

  async function loadPreview() {
    const query = new URLSearchParams([...options.query].filter(([name]) => !MODEL_OPTIONS.includes(name)));
    if (!file || `${query}` === loadedQuery) return;
    loadedQuery = `${query}`;
    controller?.abort();
    const { signal } = (controller = new AbortController());
    const form = element.closest("form");
    element.ariaBusy = "true";
    let content;
    try {
      content = renderPreview(await (await sendFile("tables/preview", file, query, { signal })).json(), options, form);
    } catch (error) {
      content = createProblemBoxes([error], options, form);
    }
    if (!signal.aborted) setChildren(element, content).ariaBusy = "false";
  }

  function setFile(newFile) {
    [file, loadedQuery] = [newFile, undefined];
    controller?.abort();
    setChildren(element, file && createSpinner("Reading the file…"));
    loadPreview();
  }

  options.addEventListener("change", loadPreview);
  return { element, setFile };
}

function renderPreview(preview, options, form) {
  const { columns, problems, findings, row_count: rowCount, skipped_lines: skippedLines } = preview;
  const problemBoxes = createProblemBoxes(problems, options, form);
  if (!columns.length) return problemBoxes;
  const featureCount = columns.filter((column) => column.role === "feature").length;
  const skippedText = ` Skipped as not data: line${skippedLines.length > 1 ? "s" : ""} ${formatList(skippedLines)}.`;
  const summary = [
    h("strong", `${formatCount(rowCount, "row")} and ${formatCount(featureCount, "feature")}.`),
    skippedLines.length > 0 && skippedText,
    !problems.length && [" ", createBadge("Ready to fit", "normal")],
  ];
  return [
    h("p", summary),
    problemBoxes,
    findings.map((finding) =>
      h("div.finding.row", h("p", finding.message), createRemedyButtons(finding, options, form)),
    ),
    createColumnTable(preview, options),
    h("details", h("summary", "First rows, as read"), createRowTable(preview)),
  ];
}

function createColumnTable({ columns, rows }, options) {
  const createRoleSelect = ({ name, role }) => {
    const onchange = (event) => options.update((query) => assignRole(query, name, event.target.value));
    const selectedRole = options.query.has("categorical", name) ? "category" : role;
    return createSelect({ ariaLabel: `Role of ${name}`, onchange }, ROLE_CHOICES, selectedRole);
  };
  const listValues = (index) => rows.slice(0, 3).map((row) => row[index] ?? "(missing)");
  const renderers = {
    Column: (column) => [h("strong", column.name), h("br"), h("small", column.type)],
    Role: createRoleSelect,
    Reason: (column) => h("small", column.reason),
    "Missing ": (column) => (column.missing_count ? formatInteger(column.missing_count) : ""),
    "First values": (_, index) => h("small.values", listValues(index).join("  ·  ")),
  };
  return createExpandableTable(renderers, columns, 40);
}

function assignRole(query, column, role) {
  const hasFeatureList = query.has("features");
  for (const option of ROLE_OPTIONS) query.delete(option, column);
  const option = ROLES[role][1];
  if (option.endsWith("_column")) query.set(option, column);
  else query.append(option, column);
  if (hasFeatureList && ["feature", "category"].includes(role)) query.append("features", column);
}

function createRowTable({ columns, rows, lines }) {
  const positionColumn = [lines ? "Line " : "Row ", (_, index) => h("small", `${lines?.[index] ?? index + 1}`)];
  const cellColumns = columns.slice(0, MAX_COLUMNS).map(({ name }, index) => [name.trim(), (row) => row[index]]);
  return createTable([positionColumn, ...cellColumns], rows.slice(0, MAX_ROWS));
}
