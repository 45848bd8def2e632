// The tab that embeds a version's HTML report.

import { sendRequest } from "../api.js";
import { createActionButton, createEmptyState } from "../components.js";
import { downloadBlob, h } from "../dom.js";

export async function renderReportTab(version) {
  let report;
  try {
    report = await (await sendRequest(`${version.path}/report`)).blob();
  } catch (error) {
    if (error.status !== 403) throw error;
    const link = h("a", { href: `#/models/${version.reference}/plots` }, "plots of the components");
    return createEmptyState("The report shows training rows, so it needs an admin key. See the ", link, ".");
  }
  // The frame cannot run scripts. It is same-origin only so that its height can be read.
  const frame = h("iframe.report", { title: "Report", sandbox: "allow-same-origin", srcdoc: await report.text() });
  frame.onload = () => {
    const root = frame.contentDocument.documentElement;
    root.classList.add("framed");
    new ResizeObserver(() => requestAnimationFrame(() => (frame.height = root.offsetHeight + 1))).observe(root);
  };
  const downloadButton = createActionButton("Download", () => downloadBlob(report, `${version.fileStem}.html`));
  return h("div.card.report-card", downloadButton, frame);
}
