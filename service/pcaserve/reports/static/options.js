// The query options of an upload form, and the controls that are bound to them.

import { createCheckbox, createField, createSelect } from "./components.js";
import { h, setChildren } from "./dom.js";

const DELIMITERS = { "": "detect", ",": "comma", ";": "semicolon", tab: "tab", "|": "bar" };
const CHARSETS = {
  "": "UTF-8",
  "windows-1252": "Western European (windows-1252)",
  gb18030: "Chinese (gb18030)",
  big5: "Traditional Chinese (big5)",
  shift_jis: "Japanese (shift_jis)",
  "euc-kr": "Korean (euc-kr)",
  "utf-16": "UTF-16",
};

/** Query options that dispatch `change` when they are modified. Controls and remedy buttons modify them. */
export class FormOptions extends EventTarget {
  query = new URLSearchParams();
  /** The form label of each option that has a control. */
  labels = new Map();

  constructor(initialValues = {}) {
    super();
    for (const [name, value] of Object.entries(initialValues)) {
      for (const item of [value ?? []].flat()) this.query.append(name, item);
    }
  }

  /** Apply `editQuery` to the query, and notify the listeners once. */
  update(editQuery) {
    editQuery(this.query);
    this.dispatchEvent(new Event("change"));
  }

  /** Append the items of an array to the option's values, or replace them with any other value. */
  applyValue(name, value) {
    this.update((query) => {
      if (Array.isArray(value)) for (const item of value) query.has(name, item) || query.append(name, item);
      else if (value === "") query.delete(name);
      else query.set(name, value);
    });
  }

  /** Call `listener` now and after every change. */
  subscribe(listener) {
    this.addEventListener("change", listener);
    listener();
  }

  createTextField(name, label, { hint, placeholder = "" } = {}) {
    return createField(label, this.#bindControl(name, label, h("input", { placeholder, autocomplete: "off" })), hint);
  }

  createSelectField(name, label, choices, hint) {
    return createField(label, this.#bindControl(name, label, createSelect({}, choices), Object.keys(choices)[0]), hint);
  }

  /** Return the value of the boolean option `name`, or `defaultValue` if it is not set. */
  getBoolean(name, defaultValue) {
    return (this.query.get(name) ?? `${defaultValue}`) === "true";
  }

  /** Create a checkbox. `getDefault` returns the server's default, which may depend on other options. */
  createCheckboxField(name, label, getDefault = () => false) {
    const element = createCheckbox(label, { name, onchange: (event) => this.applyValue(name, event.target.checked) });
    this.labels.set(name, label);
    this.subscribe(() => (element.control.checked = this.getBoolean(name, getDefault())));
    return element;
  }

  /** Create an input that appends to a list option, with a removable chip for each value. */
  createListField(name, label, { hint, placeholder = "" } = {}) {
    const input = h("input", { name, placeholder, autocomplete: "off" });
    input.onchange = () => {
      if (input.value) this.applyValue(name, [input.value]);
      input.value = "";
    };
    input.onkeydown = (event) => event.key === "Enter" && (event.preventDefault(), input.onchange());
    this.labels.set(name, label);
    const field = createField(label, input, hint);
    const isIncluded = (option) => option === name;
    field.append(this.createChips(isIncluded, (_, value) => value));
    return field;
  }

  /** Create removable chips for the values of the options that `isIncluded` accepts. */
  createChips(isIncluded, formatChip) {
    const container = h("div.row.chips");
    const createChip = ([name, value]) => {
      const onclick = () => this.update((query) => query.delete(name, value));
      const text = formatChip(name, value);
      return h(
        "span.badge",
        text,
        h("button.borderless", { type: "button", ariaLabel: `Remove ${text}`, onclick }, "×"),
      );
    };
    this.subscribe(() => setChildren(container, [...this.query].filter(([name]) => isIncluded(name)).map(createChip)));
    return container;
  }

  #bindControl(name, label, control, defaultValue = "") {
    this.labels.set(name, label);
    this.subscribe(() => (control.value = this.query.get(name) ?? defaultValue));
    return Object.assign(control, { name, onchange: () => this.applyValue(name, control.value) });
  }
}

/** Create the controls for the options that determine how a file is parsed. */
export const createParsingFields = (options) => [
  options.createTextField("header", "Header line", { placeholder: "detect", hint: "A line number, or false for none" }),
  options.createTextField("footer", "Footer rows", { placeholder: "detect", hint: "Final rows that are not data" }),
  options.createSelectField("delimiter", "Delimiter", DELIMITERS),
  options.createSelectField("decimal", "Decimal mark", { "": "detect", ".": "point", ",": "comma" }),
  options.createSelectField("charset", "Text encoding", CHARSETS),
  options.createTextField("sheet", "Excel sheet"),
  options.createTextField("comment", "Comment prefix", { hint: "Lines that start with it are skipped" }),
  options.createListField("na_values", "Missing-value markers", { hint: "Such as -999. Enter adds another" }),
  options.createCheckboxField("transpose", "Samples are columns, and features are rows"),
];
