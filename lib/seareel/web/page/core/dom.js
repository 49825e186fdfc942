// Builds DOM elements. Strings become text nodes, so user input is never parsed as HTML.

/**
 * Creates an HTML element in hyperscript notation: `h("a.card", {href, onclick, style: {"--x": 1}}, ...children)`.
 * Attributes and children that are null, undefined or false are omitted.
 */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const [key, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "style") setStyle(element, value);
    else element.setAttribute(key, value === true ? "" : value);
  }
  return setChildren(element, ...children);
}

/** Replaces the children of `element` and returns it. Arrays are flattened; falsy children except 0 are omitted. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** Sets inline CSS `properties`, including custom properties, on `element`. */
export function setStyle(element, properties) {
  for (const [name, value] of Object.entries(properties)) element.style.setProperty(name, value);
}

/** Creates an element in the SVG namespace. */
export function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  return setChildren(element, ...children);
}

/** Creates the placeholder that a view shows when it has no content. Falsy `paragraphs` are omitted. */
export function createEmptyState(title, ...paragraphs) {
  return h(
    "div.empty",
    {},
    h("h2", {}, title),
    paragraphs.map((paragraph) => paragraph && h("p", {}, paragraph)),
  );
}

/** Creates a lazily loaded image that is replaced by a blank tile if it fails to load. */
export function createImage(src, alt = "") {
  return h("img", { src, alt, loading: "lazy", onerror: ({ target }) => target.replaceWith(h("span.no-picture")) });
}

/** Makes the browser download `href` as `fileName`. */
export function saveFile(href, fileName) {
  h("a", { href, download: fileName }).click();
}

/** Makes the browser save `blob` as `fileName`. */
export function saveBlob(blob, fileName) {
  const objectUrl = URL.createObjectURL(blob);
  saveFile(objectUrl, fileName);
  setTimeout(() => URL.revokeObjectURL(objectUrl), 60_000);
}

/** Opens a modal dialog in the current view and returns it. The element is removed when it closes. */
export function showDialog(title, ...children) {
  const closeButton = h("button.quiet", { onclick: () => dialog.close() }, "Close");
  const header = h("div.row.spread", {}, h("h2", {}, title), closeButton);
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, header, children);
  document.querySelector(".view").append(dialog);
  dialog.showModal();
  return dialog;
}
