// The API client. The key is in session storage, which is cleared when the tab closes.

import { createField, showDialog } from "./components.js";
import { h } from "./dom.js";

const STORAGE_KEY = "pcaserve-key";
let pendingKeyPrompt = null;

export const hasKey = () => STORAGE_KEY in sessionStorage;
export const clearKey = () => sessionStorage.removeItem(STORAGE_KEY);

/** An error response, with the members of its problem document, such as `code` and `remedies`. */
export class ApiError extends Error {
  constructor(problem) {
    super(problem.detail);
    Object.assign(this, problem);
  }
}

/** Send a request to `path`, relative to /v1/. On a 401, prompt for a key and retry, if `shouldPrompt` is true. */
export async function sendRequest(path, { query = {}, headers = {}, json, shouldPrompt = true, ...request } = {}) {
  const pairs = query instanceof URLSearchParams ? [...query] : Object.entries(query);
  // The URL is relative, so that the pages work under a proxy's sub-path.
  const url = `v1/${path}?${new URLSearchParams(pairs.filter(([, value]) => value != null && value !== ""))}`;
  if (json) {
    request.body = JSON.stringify(json);
    headers["Content-Type"] = "application/json";
  }
  for (;;) {
    const authorization = hasKey() ? { Authorization: `Bearer ${sessionStorage[STORAGE_KEY]}` } : {};
    const response = await fetch(url, { ...request, headers: { ...headers, ...authorization } }).catch(() => {
      const hint = request.body instanceof File ? " The file may be too large, or changed since it was chosen." : "";
      throw new Error(`The server did not respond.${hint}`);
    });
    if (response.ok) return response;
    const problem = await response.json().catch(() => ({ detail: `The server returned status ${response.status}.` }));
    if (response.status !== 401 || !shouldPrompt || !(await promptForKey())) throw new ApiError(problem);
  }
}

export const fetchJson = async (path, query) => (await sendRequest(path, { query })).json();
export const sendJson = (method, path, json) => sendRequest(path, { method, json });
export const buildModelPath = (reference) => `models/${encodeURIComponent(reference)}`;

/** Prompt for a key and resolve to whether one was entered. Concurrent requests share one dialog. */
function promptForKey() {
  const reason = hasKey() ? "That key is not one of this server's." : "This server needs a key.";
  const input = h("input", { name: "key", type: "password", required: true, pattern: "[ -~]+", autocomplete: "off" });
  const content = [h("p", reason), createField("Key", input, "The key is kept until this tab closes.")];
  pendingKeyPrompt ??= showDialog("Enter a key", content, "Continue").then((values) => {
    pendingKeyPrompt = null;
    if (values) sessionStorage[STORAGE_KEY] = values.key.trim();
    dispatchEvent(new Event("keychange"));
    return Boolean(values);
  });
  return pendingKeyPrompt;
}
