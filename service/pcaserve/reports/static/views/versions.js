// The tab that lists a model's versions and history, and promotes, rolls back and deletes versions.

import { buildModelPath, sendRequest } from "../api.js";
import { createActionButton, createBadge, createCard, createField, createTable } from "../components.js";
import { confirmAction, showDialog } from "../components.js";
import { h, reloadView } from "../dom.js";
import { formatInteger, formatTime } from "../format.js";
import { loadPaginatedList } from "../pagination.js";
import { NAME_CONSTRAINTS } from "./fit.js";

const EVENT_DESCRIPTIONS = {
  fit: ({ version }) => `Version ${version} was fitted`,
  partial_fit: ({ version, previous_version: parent }) => `Version ${version} extended version ${parent}`,
  import: ({ version }) => `Version ${version} was imported`,
  alias_moved: ({ alias, version, previous_version: oldVersion }) =>
    oldVersion ? `${alias} moved from version ${oldVersion} to ${version}` : `${alias} was set to version ${version}`,
  alias_deleted: ({ alias }) => `${alias} was removed`,
  version_deleted: ({ version }) => `Version ${version} was deleted`,
  model_deleted: () => "The model was deleted",
};
const ALIAS_WARNING = "Callers get this version at once. Scores of two versions are not interchangeable.";

export async function renderVersionsTab({ model, reference }) {
  const query = { order: "desc", limit: 50 };
  const historyColumns = {
    Time: (item) => formatTime(item.at),
    Event: (item) => EVENT_DESCRIPTIONS[item.event]?.(item) ?? item.event,
    Key: (item) => item.actor,
  };
  const [versions, events] = await Promise.all([
    loadPaginatedList(`${buildModelPath(model)}/versions`, query, (items) => createVersionTable(model, items)),
    loadPaginatedList(`${buildModelPath(model)}/history`, query, (items) => createTable(historyColumns, items)),
  ]);
  const refitLink = h("a.button", { href: `#/fit/${reference}` }, "Fit a new version");
  return [
    createCard("Versions", versions, h("div.row", refitLink, createDeleteModelButton(model))),
    createCard("History", events),
  ];
}

function createVersionTable(model, items) {
  // A page without the default version has only newer versions, since the list is newest first.
  const defaultVersion = items.find((item) => item.aliases.includes("default"))?.version ?? 0;
  const createAliasBadge = (alias) =>
    createBadge([alias, alias !== "default" && createRemoveAliasButton(model, alias)]);
  const columns = {
    Version: ({ version }) =>
      h("strong", h("a", { href: `#/models/${model}@${version}/report` }, `${model}@${version}`)),
    Aliases: (item) => item.aliases.map(createAliasBadge),
    Method: (item) => [item.method, item.description && [h("br"), h("small", item.description)]],
    "Rows ": (item) => formatInteger(item.n_samples),
    "Features ": (item) => formatInteger(item.n_features),
    "Components ": (item) => formatInteger(item.n_components),
    Fitted: (item) => formatTime(item.created_at),
    " ": ({ version, aliases }) =>
      h(
        "span.row.end",
        version !== defaultVersion &&
          createPromoteButton(model, version, version > defaultVersion ? "Promote" : "Roll back"),
        createSetAliasButton(model, version),
        !aliases.length && createDeleteVersionButton(model, version),
      ),
  };
  return createTable(columns, items);
}

/** Send `request`, and reload the tab by the model's name, since the displayed version may have been deleted. */
async function applyChange(model, path, request) {
  await sendRequest(path, request);
  history.replaceState(null, "", `#/models/${model}/versions`);
  reloadView();
}

/** Move an alias. If the version needs features that current callers do not send, confirm before forcing it. */
async function moveAlias(model, alias, version, force) {
  try {
    await applyChange(model, `${buildModelPath(model)}/aliases/${alias}`, { method: "PUT", json: { version, force } });
  } catch (error) {
    if (error.code !== "incompatible_features") throw error;
    if (await confirmAction("Callers may break", error.message, "Move anyway", "danger"))
      await moveAlias(model, alias, version, true);
  }
}

const createPromoteButton = (model, version, label) =>
  createActionButton(label, async () => {
    if (await confirmAction(`Make version ${version} the default?`, ALIAS_WARNING, label))
      await moveAlias(model, "default", version);
  });

const createSetAliasButton = (model, version) =>
  createActionButton("Set alias", async () => {
    const input = h("input", { name: "alias", placeholder: "default, production, …", ...NAME_CONSTRAINTS });
    const field = createField("Alias", input, ALIAS_WARNING);
    const values = await showDialog(`Point an alias at version ${version}`, field, "Set");
    if (values) await moveAlias(model, values.alias, version);
  });

function createRemoveAliasButton(model, alias) {
  const removeAlias = async () => {
    const warning = `Calls to ${model}@${alias} will fail.`;
    if (!(await confirmAction(`Remove the alias ${alias}?`, warning, "Remove", "danger"))) return;
    await applyChange(model, `${buildModelPath(model)}/aliases/${alias}`, { method: "DELETE" });
  };
  return Object.assign(createActionButton("×", removeAlias, "borderless"), { ariaLabel: `Remove ${alias}` });
}

const createDeleteVersionButton = (model, version) =>
  createActionButton("Delete", async () => {
    if (!(await confirmAction(`Delete ${model}@${version}?`, "This cannot be undone.", "Delete", "danger"))) return;
    await applyChange(model, buildModelPath(`${model}@${version}`), { method: "DELETE" });
  });

const createDeleteModelButton = (model) =>
  createActionButton("Delete the model", async () => {
    const warning = "All of its versions and stored observations are deleted. This cannot be undone.";
    if (!(await confirmAction(`Delete ${model}?`, warning, "Delete", "danger"))) return;
    await sendRequest(buildModelPath(model), { method: "DELETE" });
    location.hash = "#/models";
  });
