// Reusable elements: layout, tables, form controls and dialogs.

import { h, setChildren } from "./dom.js";
import { formatPercent } from "./format.js";

export const createCard = (title, ...content) => h("section.card", title && h("h2", title), content);
export const createHeading = (title, ...controls) => h("div.heading", h("h1", title), controls);
export const createEmptyState = (...content) => h("div.empty", content);
export const createSpinner = (text) => h("div.empty.loading", { role: "status" }, text);
export const createBadge = (text, variant = "default") => h(`span.badge.${variant}`, text);
export const createErrorBox = (error, ...content) =>
  h("div.problem", { role: "alert" }, h("p", error.message), content);

/** Create a table. `columns` maps each heading to a cell renderer; a heading with a trailing space is right-aligned. */
export function createTable(columns, items) {
  const entries = Array.isArray(columns) ? columns : Object.entries(columns);
  const createCell = (tag, heading, content) => h(heading.endsWith(" ") ? `${tag}.right` : tag, content);
  const headings = entries.map(([heading]) => createCell("th", heading, heading));
  const rows = items.map((item, index) => {
    const cells = entries.map(([heading, renderCell]) => createCell("td", heading, renderCell(item, index)));
    return h("tr", cells);
  });
  return h("div.scroll", h("table", h("thead", h("tr", headings)), h("tbody", rows)));
}

/** Create a table that initially shows `pageSize` items, with a button that shows more. */
export function createExpandableTable(columns, items, pageSize = 25) {
  const container = h("div.stack");
  const showItems = (visibleCount) => {
    const button = visibleCount < items.length && createActionButton("Show more", () => showItems(visibleCount * 4));
    return setChildren(container, createTable(columns, items.slice(0, visibleCount)), h("div.row", button));
  };
  return showItems(pageSize);
}

export function createStatistics(values) {
  const items = Object.entries(values).map(([name, value]) => h("div", h("dt", name), h("dd", value)));
  return h("dl.statistics", items);
}

/** Create a horizontal bar for each `{name, share}`. */
export function createShareBars(items) {
  const bars = items.map(({ name, share }) => [h("span", name), h("progress", { value: share }), formatPercent(share)]);
  return h("div.shares", bars);
}

export const createField = (label, control, hint) =>
  h("div.field", h("label", h("span", label), control), hint && h("small", hint));

export const createCheckbox = (label, properties) =>
  h("label.check", h("input", { type: "checkbox", ...properties }), label);

/** Create a select. `choices` maps each value to its label, as an object or as a list of pairs. */
export function createSelect(properties, choices, selectedValue) {
  const entries = Array.isArray(choices) ? choices : Object.entries(choices);
  const options = entries.map(([value, label]) =>
    h("option", { value, selected: `${value}` === `${selectedValue}` }, label),
  );
  return h("select", properties, options);
}

/** Create a button that is disabled while `runAction` runs, and shows its error at the top of the page. */
export function createActionButton(label, runAction, variant = "default") {
  const button = h(`button.${variant}`, { type: "button" }, label);
  button.onclick = async () => {
    const main = document.querySelector("main");
    main.querySelector(":scope > .problem")?.remove();
    button.disabled = true;
    try {
      await runAction();
    } catch (error) {
      main.prepend(createErrorBox(error));
      scrollTo(0, 0);
    }
    button.disabled = false;
  };
  return button;
}

/** Create a container for the result of `renderContent`. With `refreshSeconds`, it refreshes while visible. */
export function createAsyncContainer(renderContent, loadingText = "Loading…", refreshSeconds = 0) {
  const container = h("div.stack", createSpinner(loadingText));
  const loadContent = async () => {
    setChildren(container, await renderContent().catch(createErrorBox));
    if (refreshSeconds) setTimeout(refreshContent, 1000 * refreshSeconds);
  };
  const refreshContent = () =>
    container.isConnected && (document.hidden ? setTimeout(refreshContent, 1000) : loadContent());
  loadContent();
  return container;
}

/** Show a modal form. Resolve to its values on submit, or to null on cancel. */
export function showDialog(title, content, submitLabel, variant = "primary") {
  const cancelButton = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const buttons = h("div.row.end", cancelButton, h(`button.${variant}`, { value: "submit" }, submitLabel));
  const form = h("form.stack", { method: "dialog" }, h("h2", title), content, buttons);
  const dialog = document.body.appendChild(h("dialog", { ariaLabel: title }, form));
  const { promise, resolve } = Promise.withResolvers();
  dialog.onclose = () => {
    dialog.remove();
    resolve(dialog.returnValue ? Object.fromEntries(new FormData(form)) : null);
  };
  dialog.showModal();
  return promise;
}

/** Show a confirmation dialog with the text `message`. Resolve to whether the user confirmed. */
export const confirmAction = async (title, message, submitLabel, variant) =>
  Boolean(await showDialog(title, h("p", message), submitLabel, variant));
