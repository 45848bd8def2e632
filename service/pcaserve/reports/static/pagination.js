// Cursor pagination for list calls.

import { fetchJson } from "./api.js";
import { createActionButton } from "./components.js";
import { h, setChildren } from "./dom.js";

/** Load the first page of `path` into `renderItems`, with a button that appends the next page. */
export async function loadPaginatedList(path, query, renderItems) {
  const container = h("div.stack");
  const items = [];
  const loadPage = async (cursor) => {
    const page = await fetchJson(path, { ...query, cursor });
    items.push(...page.items);
    const button = page.next && createActionButton("Show more", () => loadPage(page.next));
    return setChildren(container, renderItems(items), h("div.row", button));
  };
  return loadPage();
}
