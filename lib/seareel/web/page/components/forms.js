// Form controls shared by the views, and the placeholder for an archive without footage.

import { session } from "../core/api.js";
import { createEmptyState, h } from "../core/dom.js";
import { createStartGuide } from "./start-guide.js";

/** Wraps `control` in a label. */
export function createField(labelText, control) {
  return h("label.field", {}, h("span", {}, labelText), control);
}

/** Creates an input with autocomplete turned off. */
export function createInput(name, value, attributes = {}) {
  return h("input", { name, value, autocomplete: "off", ...attributes });
}

/** Creates a select element from `choices`, an array of [value, text] pairs. */
export function createSelect(name, choices, selectedValue, attributes = {}) {
  const options = choices.map(([value, text]) =>
    h("option", { value, selected: `${value}` === `${selectedValue ?? ""}` }, text),
  );
  return h("select", { name, ...attributes }, options);
}

/** Creates the camera selector. `allowAll` adds an "All cameras" option, whose value is "". */
export function createCameraField(selectedCamera, { allowAll = false, onchange } = {}) {
  const names = new Set([...session.cameras.map((camera) => camera.name), ...(selectedCamera ? [selectedCamera] : [])]);
  const choices = [...(allowAll ? [["", "All cameras"]] : []), ...[...names].map((name) => [name, name])];
  return createField("Camera", createSelect("camera", choices, selectedCamera, { onchange }));
}

/** Creates the `start` and `end` fields of a time range. */
export function createRangeFields({ start, end }) {
  return [
    createField("From (UTC)", createInput("start", start, { placeholder: "2026-01-31 14:30", size: 20 })),
    createField("To", createInput("end", end, { placeholder: "the end", size: 20 })),
  ];
}

/** Creates a form that passes its values, by field name, to `onSubmit`. Values with one name are joined by commas. */
export function createForm(className, onSubmit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    const formData = new FormData(event.target);
    onSubmit(Object.fromEntries([...formData.keys()].map((key) => [key, formData.getAll(key).join(",")])));
  };
  return h(`form.${className}`, { onsubmit }, children);
}

/** An event listener that submits the form of the event's target. */
export function submitForm({ target }) {
  target.form.requestSubmit();
}

/** Creates a button that opens an image file picker and passes the array of selected files to `onFiles`. */
export function createFileButton(text, onFiles, multiple = false) {
  const onchange = () => {
    onFiles([...fileInput.files]);
    fileInput.value = "";
  };
  const fileInput = h("input", { type: "file", accept: "image/*", multiple, hidden: true, onchange });
  return h("span", {}, h("button", { type: "button", onclick: () => fileInput.click() }, text), fileInput);
}

/**
 * Returns the camera called `name` or, without `name`, the first that has footage. If there is no footage, appends a
 * placeholder to `root` and returns undefined. Throws if `name` is unknown.
 */
export function findCameraWithFootage(root, name) {
  const camera = session.cameras.find((candidate) => (name ? candidate.name === name : candidate.start_us != null));
  if (name && !camera) throw new Error(`${name}: the archive has no such camera; choose one in the overview`);
  if (camera?.start_us != null) return camera;
  root.append(createNoFootageState(name));
}

/** Creates the placeholder for a camera, or without `name` an archive, that has no footage. */
export function createNoFootageState(name) {
  if (!name) return createStartGuide();
  const commands = [h("code", {}, "seareel ingest"), ", or a stream with ", h("code", {}, "seareel watch"), "."];
  return createEmptyState(`${name} has no footage yet`, ["Archive files with ", commands]);
}
