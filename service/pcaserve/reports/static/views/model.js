// The heading and tabs of a model.

import { buildModelPath, fetchJson } from "../api.js";
import { createAsyncContainer, createBadge, createEmptyState, createHeading, createSelect } from "../components.js";
import { h, reloadView } from "../dom.js";
import { formatCount } from "../format.js";
import { renderBacktestTab } from "./backtest.js";
import { renderFleetTab } from "./fleet.js";
import { renderMonitorTab } from "./monitor.js";
import { renderPlotsTab } from "./plots.js";
import { renderReportTab } from "./report.js";
import { renderScoreTab } from "./score.js";
import { renderVersionsTab } from "./versions.js";

const TABS = new Map([
  ["report", ["Report", renderReportTab]],
  ["plots", ["Plots", renderPlotsTab]],
  ["score", ["Score a file", renderScoreTab]],
  ["fleet", ["Fleet", renderFleetTab]],
  ["monitor", ["Monitor", renderMonitorTab]],
  ["backtest", ["Backtest", renderBacktestTab]],
  ["versions", ["Versions", renderVersionsTab]],
]);
const LIVE_TABS = ["fleet", "monitor"];
const ALIAS_POLL_MS = 3000;

export async function renderModelView(reference, tab = "report", ...segments) {
  const metadata = await fetchJson(buildModelPath(reference));
  // Requests name the version by number, so that one page never mixes two versions when an alias moves.
  const pinnedReference = `${metadata.model}@${metadata.version}`;
  const fileStem = `${metadata.model}-${metadata.version}`;
  const version = { ...metadata, reference: pinnedReference, path: buildModelPath(pinnedReference), fileStem };
  // Links keep the reference as given, so that an alias is resolved again on every tab.
  const links = [...TABS]
    .filter(([name]) => name !== "fleet" || metadata.time_series)
    .map(([name, [title]]) =>
      h("a", { href: `#/models/${reference}/${name}`, ariaCurrent: name === tab ? "page" : null }, title),
    );
  const counts = { row: metadata.n_samples, feature: metadata.features.length, component: metadata.n_components };
  const countTexts = Object.entries(counts).map(([noun, count]) => formatCount(count, noun));
  const summary = [metadata.method, ...countTexts].join(" · ");
  const renderTab = TABS.get(tab)?.[1] ?? (() => createEmptyState("There is no such page."));
  const title = [metadata.model, metadata.aliases.map((alias) => createBadge(alias))];
  const heading = createHeading(title, h("span.muted", summary), await createVersionSelect(metadata, tab));
  if (LIVE_TABS.includes(tab) && !/@\d+$/.test(reference)) pollAlias(reference, metadata.version, heading);
  return [
    heading,
    h("nav.tabs", { ariaLabel: "This version" }, links),
    createAsyncContainer(async () => renderTab(version, ...segments)),
  ];
}

/** Reload the view when `reference` resolves to another version, while `element` is in the document. */
function pollAlias(reference, shownVersion, element) {
  const timer = setInterval(async () => {
    if (!element.isConnected) return clearInterval(timer);
    if (document.hidden) return;
    const target = await fetchJson(buildModelPath(reference)).catch(() => null);
    if (target && target.version !== shownVersion && element.isConnected) reloadView();
  }, ALIAS_POLL_MS);
}

async function createVersionSelect(metadata, tab) {
  const { items } = await fetchJson(`${buildModelPath(metadata.model)}/versions`, { order: "desc" });
  if (!items.some((item) => item.version === metadata.version)) items.push(metadata);
  const choices = items.map(({ version, aliases }) => [version, [`Version ${version}`, ...aliases].join(", ")]);
  const onchange = (event) => (location.hash = `#/models/${metadata.model}@${event.target.value}/${tab}`);
  return createSelect({ ariaLabel: "Version", onchange }, choices, metadata.version);
}
