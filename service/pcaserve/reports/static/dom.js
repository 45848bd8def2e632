// DOM construction. Strings always become text nodes, so user text cannot become markup.

/** Create an element, hyperscript style: `h("a.button", {href}, "text", node, [nodes])`. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  return setChildren(element, children);
}

/** Replace the children of `element`. Nested arrays are flattened; null, undefined and false are skipped. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export function downloadBlob(blob, fileName) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Render the current route again, and refetch its data. */
export const reloadView = () => dispatchEvent(new Event("hashchange"));
