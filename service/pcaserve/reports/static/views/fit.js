// The form that fits a file, as a new model or as a new version of an existing one.

import { buildModelPath, fetchJson } from "../api.js";
import { createField, createHeading } from "../components.js";
import { h } from "../dom.js";
import { FormOptions, createParsingFields } from "../options.js";
import { ROLE_OPTIONS, createPreview } from "../preview.js";
import { createFilePicker, createUploadForm, sendFile } from "../upload.js";

export const NAME_CONSTRAINTS = {
  required: true,
  pattern: "[a-z][a-z0-9_\\-]{0,62}",
  title: "Lower-case letters, digits, - or _",
};
const METHODS = { standard: "standard", probabilistic: "probabilistic", sparse: "sparse", kernel: "kernel" };
const MISSING_POLICIES = { "": "report them", drop: "drop those rows", impute: "impute them" };

/** Render the form. With `reference`, it starts from that version's options. */
export async function renderFitView(reference) {
  const baseVersion = reference && (await fetchJson(buildModelPath(reference)));
  const options = new FormOptions(baseVersion ? getRefitOptions(baseVersion) : {});
  const nameInput = h("input", { value: baseVersion?.model ?? "", ...NAME_CONSTRAINTS });
  const preview = createPreview(options);
  const isCentered = () => options.getBoolean("center", true);
  const handleFile = (file) => {
    nameInput.value ||= suggestModelName(file?.name ?? "");
    // Roles name the previous file's columns. A refit expects the same columns, so it keeps them.
    if (!baseVersion) options.update((query) => ROLE_OPTIONS.forEach((option) => query.delete(option)));
    preview.setFile(file);
  };
  const content = [
    createFilePicker(handleFile),
    preview.element,
    h("details", h("summary", "How the file is read"), h("div.fields", createParsingFields(options))),
    h(
      "div.fields",
      createField("Model name", nameInput, "An existing name gets a new version"),
      options.createTextField("n_components", "Components", {
        placeholder: "0.95",
        hint: "A count, a fraction of the variance, elbow or cv",
      }),
      options.createSelectField("missing", "Missing values", MISSING_POLICIES),
    ),
    options.createCheckboxField("scale", "Scale the features, so that their units do not matter", isCentered),
    options.createCheckboxField("promote", "Make this the default version, if the model has others"),
    h("details", h("summary", "More options"), createAdvancedFields(options)),
    // Options without a control of their own, such as a refit's gamma, and every assigned role.
    options.createChips(
      (name) => !options.labels.has(name),
      (name, value) => `${name.replaceAll("_", " ")}: ${value}`,
    ),
  ];
  const submitFile = async (file, query) => {
    const { model, version } = await (await sendFile(`${buildModelPath(nameInput.value)}/fit`, file, query)).json();
    if (nameInput.isConnected) location.hash = `#/models/${model}@${version}/report`;
  };
  const title = baseVersion ? `Refit with the options of ${baseVersion.model}@${baseVersion.version}` : "Fit a file";
  return [createHeading(title), createUploadForm(content, options, "Fit", submitFile)];
}

/** Return a version's options as form values. The form's default for `missing` is the server's `error`. */
function getRefitOptions({ options }) {
  return { ...options, missing: options.missing === "error" ? null : options.missing };
}

const suggestModelName = (fileName) =>
  fileName
    .toLowerCase()
    .split(".")[0]
    .replace(/[^a-z0-9_-]+/g, "-")
    .replace(/^[^a-z]+/, "")
    .slice(0, 63) || "model";

const createAdvancedFields = (options) =>
  h(
    "div.fields",
    options.createSelectField("method", "Method", METHODS),
    options.createSelectField("outliers", "Outliers", { keep: "keep them", drop: "drop them" }),
    options.createTextField("alpha", "Alpha", {
      placeholder: "0.01",
      hint: "The fraction of normal rows that may be flagged",
    }),
    options.createTextField("description", "Description"),
    options.createListField("log", "Log-transformed columns", { hint: "For skewed columns. Enter adds another" }),
    options.createCheckboxField("whiten", "Whiten: give every score unit variance"),
    options.createCheckboxField("center", "Center the features", () => true),
  );
