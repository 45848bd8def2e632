// The router, which selects a view by the URL fragment, and the header's controls.

import { clearKey, hasKey, sendRequest } from "./api.js";
import { createAsyncContainer, createEmptyState } from "./components.js";
import { setChildren } from "./dom.js";
import { renderAlertView } from "./views/alert.js";
import { renderAlertsView } from "./views/alerts.js";
import { renderFitView } from "./views/fit.js";
import { renderModelView } from "./views/model.js";
import { renderModelsView } from "./views/models.js";

const ROUTES = new Map([
  ["models", (reference, ...segments) => (reference ? renderModelView(reference, ...segments) : renderModelsView())],
  ["fit", renderFitView],
  ["alerts", (id) => (id ? renderAlertView(id) : renderAlertsView())],
]);
const clearKeyButton = document.querySelector("#clear-key");
let isKeyRequired = false;

function renderRoute() {
  const [page, ...segments] = (location.hash.slice(2) || "models").split("/");
  const renderView = ROUTES.get(page) ?? (() => createEmptyState("There is no such page."));
  for (const link of document.querySelectorAll(".top nav a")) {
    link.ariaCurrent = link.hash === `#/${page}` ? "page" : null;
  }
  document.title = [page === "alerts" ? page : (segments[0] ?? page), "pcaserve"].join(" · ");
  const content = createAsyncContainer(async () => renderView(...segments.map(decodeURIComponent)));
  setChildren(document.querySelector("main"), content);
}

async function updateFiringCount() {
  if (document.hidden || isKeyRequired) return;
  const badge = document.querySelector("#firing");
  try {
    const response = await sendRequest("alerts", { query: { state: "firing", limit: 99 }, shouldPrompt: false });
    const page = await response.json();
    badge.textContent = `${page.items.length}${page.next ? "+" : ""}`;
    badge.hidden = !page.items.length;
  } catch (error) {
    isKeyRequired = error.status === 401;
    badge.hidden = true;
  }
}

function handleKeyChange() {
  clearKeyButton.hidden = !hasKey();
  isKeyRequired = false;
  updateFiringCount();
}

clearKeyButton.onclick = () => {
  clearKey();
  location.reload();
};
addEventListener("hashchange", renderRoute);
addEventListener("keychange", handleKeyChange);
setInterval(updateFiringCount, 5000);
handleKeyChange();
renderRoute();
