// The list of models.

import { createBadge, createCard, createEmptyState, createHeading, createTable } from "../components.js";
import { h, setChildren } from "../dom.js";
import { formatInteger, formatTime } from "../format.js";
import { loadPaginatedList } from "../pagination.js";

export async function renderModelsView() {
  const container = h("div.stack");
  const searchInput = h("input", { type: "search", placeholder: "Name starts with…", ariaLabel: "Search" });
  const loadModels = async () => {
    const searchText = searchInput.value;
    const prefix = searchText
      .toLowerCase()
      .replace(/[^a-z0-9_-]/g, "")
      .slice(0, 63);
    const emptyText = prefix
      ? "No model's name starts with that."
      : "No models yet. Fit a file of normal rows to create the first.";
    const list = await loadPaginatedList("models", { prefix }, (items) =>
      items.length ? createModelTable(items) : createEmptyState(emptyText),
    );
    if (searchText === searchInput.value) setChildren(container, list);
  };
  searchInput.oninput = loadModels;
  await loadModels();
  return [createHeading("Models", searchInput, h("a.button.primary", { href: "#/fit" }, "Fit a file")), container];
}

function createModelTable(items) {
  const createLink = (item, tab, text) => h("a", { href: `#/models/${item.model}/${tab}` }, text);
  const columns = {
    Name: (item) => h("strong", createLink(item, "report", item.model)),
    Aliases: (item) => Object.entries(item.aliases).map(([alias, version]) => createBadge(`${alias} → ${version}`)),
    "Versions ": (item) => createLink(item, "versions", formatInteger(item.n_versions)),
    "Newest ": (item) => item.latest_version,
    Created: (item) => formatTime(item.created_at),
    " ": (item) => h("span.row.end", createLink(item, "score", "Score"), createLink(item, "monitor", "Monitor")),
  };
  return createCard(null, createTable(columns, items));
}
