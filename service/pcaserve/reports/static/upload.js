// Forms that send a file with options.

import { sendRequest } from "./api.js";
import { createSpinner } from "./components.js";
import { h, setChildren } from "./dom.js";
import { formatInteger } from "./format.js";
import { createProblemBoxes } from "./problems.js";

const MEDIA_TYPES = await (await fetch("static/formats.json")).json();
const PROMPT = "Choose a file, or drop it here";

export function createFilePicker(onSelect = () => {}) {
  const input = h("input", { type: "file", required: true, ariaLabel: "File" });
  const title = h("strong", PROMPT);
  const subtitle = h("small", "CSV, Excel, Parquet, Arrow, JSON or NumPy: one row for each observation");
  input.onchange = () => {
    const [file] = input.files;
    title.textContent = file?.name ?? PROMPT;
    subtitle.textContent = file ? `${formatInteger(Math.ceil(file.size / 1000))} kB` : "";
    onSelect(file);
  };
  return h("div.drop", title, subtitle, input);
}

/** POST `file` to `path`, with the media type of its extension. */
export function sendFile(path, file, query, { accept = "application/json", signal } = {}) {
  const name = file.name.toLowerCase();
  const mediaType = MEDIA_TYPES[name.replace(/\.gz$/, "").match(/\.[^.]*$/)?.[0]];
  const extensions = Object.keys(MEDIA_TYPES).join(", ");
  if (!mediaType) throw new Error(`The format of ${file.name} is unknown. Its name must end in ${extensions}.`);
  const headers = { "Content-Type": mediaType, Accept: accept };
  if (name.endsWith(".gz")) headers["Content-Encoding"] = "gzip";
  return sendRequest(path, { method: "POST", body: file, query, headers, signal });
}

/**
 * Create a form and a container for the result of `submitFile(file, query)`, or for its problems.
 * A remedy that is chosen in that container submits the form again. Choosing another file clears the container.
 */
export function createUploadForm(content, options, submitLabel, submitFile) {
  const button = h("button.primary", submitLabel);
  const form = h("form.card.stack", content, h("div.row", button));
  const output = h("div.stack");
  let submissionCount = 0;
  form.addEventListener("change", (event) => {
    if (event.target.type !== "file") return;
    submissionCount += 1;
    setChildren(output);
  });
  form.addEventListener("remedy", () => output.querySelector(".problem") && form.requestSubmit());
  form.onsubmit = async (event) => {
    event.preventDefault();
    const submissionNumber = ++submissionCount;
    button.disabled = true;
    setChildren(output, createSpinner("Working…"));
    const file = form.querySelector("[type=file]").files[0];
    const result = await submitFile(file, new URLSearchParams(options.query)).catch((error) =>
      createProblemBoxes([error], options, form),
    );
    button.disabled = false;
    if (submissionNumber === submissionCount)
      setChildren(output, result).firstChild?.scrollIntoView({ block: "nearest" });
  };
  return [form, output];
}
