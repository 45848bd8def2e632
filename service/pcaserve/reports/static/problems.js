// Renders the problems of a table, with each remedy as a button that sets the form's options.

import { h } from "./dom.js";
import { formatList } from "./format.js";

const MAX_GROUP_MESSAGES = 5;

const quoteValues = (value) => formatList([value].flat().map((item) => `“${item}”`));

const REMEDY_LABELS = {
  na_values: (value) => `Treat ${quoteValues(value)} as missing`,
  exclude: (value) => `Ignore ${quoteValues(value)}`,
  include: (value) => `Use ${quoteValues(value)} as a feature, as it is`,
  categorical: (value) => `Use ${quoteValues(value)} as a category`,
  id_column: (value) => `Use ${quoteValues(value)} as the row id`,
  label_column: (value) => `Use ${quoteValues(value)} as the label`,
  time_column: (value) => `Use ${quoteValues(value)} as the time`,
  series_column: (value) => `Use ${quoteValues(value)} as the series`,
  missing: (value) => (value === "drop" ? "Drop rows with missing values" : "Impute missing values"),
  header: (value) =>
    ({ true: "The first row is a header", false: "The first row is data" })[value] ?? `Line ${value} is the header`,
  footer: (value) => (value ? `Skip the last ${value === 1 ? "row" : `${value} rows`}` : "Keep the last rows as data"),
  decimal: (value) => `The decimal mark is a ${value === "," ? "comma" : "point"}`,
  charset: (value) => `Read as ${value}`,
  sheet: (value) => `Read sheet ${quoteValues(value)}`,
  transpose: (value) => (value ? "Samples are columns" : "Samples are rows"),
};

/**
 * Create the boxes for `errors`, which are `ApiError`s, preview problems or network errors.
 * Problems with the same remedies share one box.
 */
export function createProblemBoxes(errors, options, form) {
  const problems = errors.flatMap((error) => (error.errors?.length ? error.errors : [error]));
  const groups = Map.groupBy(problems, ({ code, option, remedies }) => JSON.stringify([code, option, remedies]));
  return [...groups.values()].map((group) => {
    const messages = group.slice(0, MAX_GROUP_MESSAGES).map((problem) => h("p", formatProblem(problem, options)));
    const omittedCount = group.length - messages.length;
    const content = h("div", messages, omittedCount > 0 && h("p", `There are ${omittedCount} more of this kind.`));
    return h("div.problem", { role: "alert" }, content, createRemedyButtons(group[0], options, form));
  });
}

/** Create a button for each remedy of a problem or finding, or one that focuses the control of `option`. */
export function createRemedyButtons({ option, remedies }, options, form) {
  const alternatives = remedies?.length ? remedies : option ? [{ option, value: null }] : [];
  const buttons = alternatives.map((remedy) => createRemedyButton(remedy, options, form));
  return h("div.row", buttons);
}

function formatProblem(problem, options) {
  const label = options.labels.get(problem.option);
  return [formatLocation(problem), label && `${label}:`, problem.message, problem.hint].filter(Boolean).join(" ");
}

/** Format a problem's `line`, or else its `row` counted from 1, and its `column`. */
function formatLocation({ line, row, column }) {
  const position = line ? `Line ${line}` : row != null && `Row ${row + 1}`;
  return position && `${position}${column ? `, column ${quoteValues(column)}` : ""}:`;
}

function createRemedyButton({ option, value }, options, form) {
  const label = options.labels.get(option) ?? option;
  if (value != null) {
    const onclick = () => {
      options.applyValue(option, value);
      form.dispatchEvent(new Event("remedy"));
    };
    const text = REMEDY_LABELS[option]?.(value) ?? `Set ${label} to ${quoteValues(value)}`;
    return h("button", { type: "button", onclick }, text);
  }
  const control = form.elements[option];
  const onclick = () => {
    control.closest("details")?.setAttribute("open", "");
    control.focus();
  };
  return control && h("button", { type: "button", onclick }, `Edit “${label}”`);
}
