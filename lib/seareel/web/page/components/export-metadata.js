// The fields that iFDO, Camtrap DP and Darwin Core need from the user. Values are remembered in local storage, except
// positions, which belong to one camera.

import { getJson, sendRequest, session } from "../core/api.js";
import { h, setChildren } from "../core/dom.js";
import { createField, createInput, createSelect } from "./forms.js";

const LONG_TEXT_FIELDS = ["image-abstract", "description"];
const OPTIONAL_FIELDS = ["coordinate-uncertainty-meters", "media-url", "identification-references"];
const KIND_BY_EXCLUSIVE_FIELD = {
  "sampling-design": "camtrap",
  "media-url": "camtrap",
  "identification-references": "dwc",
};
/** Each is [field of a position, label, maximum absolute value]. */
const POSITION_FIELDS = [
  ["latitude", "Latitude (degrees north)", 90],
  ["longitude", "Longitude (degrees east)", 180],
  ["depth_m", "Depth (m)", 11000],
];
const IFDO_FIELD_BY_NAME = {
  latitude: "image-latitude",
  longitude: "image-longitude",
  depth_m: "image-altitude-meters",
};

/** Fetches the descriptions of the fields and the cameras' positions, and returns the `MetadataFields` for them. */
export async function loadMetadataFields(signal) {
  const paths = ["ifdo-fields", "dataset-fields", "positions"];
  return new MetadataFields(...(await Promise.all(paths.map((path) => getJson(path, {}, signal)))));
}

/** The metadata section of the export form. */
class MetadataFields {
  element = h("div.stack");
  #kind;
  /** The inputs of each camera that lacks a position, by camera and then by field. */
  #positionInputs = new Map();

  constructor(ifdoDescriptions, datasetFields, positions) {
    Object.assign(this, { ifdoDescriptions, datasetFields, positions });
  }

  /** Shows the fields that the export `kind` needs for `camera`, which is "" for all cameras. */
  render(kind, camera) {
    this.#kind = kind;
    this.#positionInputs.clear();
    this.element.hidden = !["ifdo", "camtrap", "dwc"].includes(kind);
    if (this.element.hidden) return setChildren(this.element);
    const { taxa: _, ...datasetDescriptions } = this.datasetFields.descriptions;
    const descriptions = Object.entries(kind === "ifdo" ? this.ifdoDescriptions : datasetDescriptions);
    const fields = descriptions
      .filter(([name]) => (KIND_BY_EXCLUSIVE_FIELD[name] ?? kind) === kind)
      .map(([name, text]) => this.#createTextField(name, text));
    const cameras = Object.keys(this.positions).filter((name) => (camera ? name === camera : kind !== "ifdo"));
    setChildren(
      this.element,
      cameras.map((name) => this.#createPositionFields(name)),
      h("div.two", {}, fields),
      kind !== "ifdo" && this.#createTaxaFields(),
    );
  }

  /** Returns the `header` and `taxa` of the export request. For a data set, first saves the positions it needs. */
  async prepareRequest() {
    const controls = [...this.element.querySelectorAll("[data-field]")].filter((control) => control.value.trim());
    const header = Object.fromEntries(controls.map((control) => [control.dataset.field, control.value]));
    for (const [camera, inputs] of this.#positionInputs) {
      const filledInputs = Object.entries(inputs).filter(([, input]) => input.value);
      const values = filledInputs.map(([name, input]) => [name, input.valueAsNumber]);
      if (this.#kind === "ifdo") {
        for (const [name, value] of values) header[IFDO_FIELD_BY_NAME[name]] = `${name === "depth_m" ? -value : value}`;
      } else if (values.length) {
        const position = { ...this.positions[camera], ...Object.fromEntries(values) };
        await sendRequest("PUT", "position", { camera }, position);
        this.positions[camera] = position;
      }
    }
    const taxonRows = this.#listTaxonRows().filter(([commonName]) => commonName);
    return { header, taxa: Object.fromEntries(taxonRows.map(([commonName, name, id]) => [commonName, { name, id }])) };
  }

  #createTextField(name, description) {
    const storageKey = this.#kind === "ifdo" ? "ifdo" : "dataset";
    const value = readStoredJson(storageKey, {})[name];
    const oninput = ({ target }) =>
      writeStoredJson(storageKey, { ...readStoredJson(storageKey, {}), [name]: target.value });
    const attributes = { "data-field": name, required: !OPTIONAL_FIELDS.includes(name), oninput };
    const choices = { license: ["CC0", "CC-BY", "CC-BY-NC"], "sampling-design": this.datasetFields.sampling_designs }[
      name
    ];
    if (choices) {
      const options = ["", ...choices].map((choice) => [choice, choice]);
      return createField(
        name === "license" ? "Licence" : "Sampling design",
        createSelect(null, options, value, attributes),
      );
    }
    const control = LONG_TEXT_FIELDS.includes(name)
      ? h("textarea", { rows: 4, ...attributes }, value)
      : createInput(null, value, attributes);
    return createField([description, " ", h("code", {}, name)], control);
  }

  /**
   * Creates the fields for what the position of `camera` lacks, or returns false if it is complete. They may be left
   * blank, because the footage without a position may be outside the export's range.
   */
  #createPositionFields(camera) {
    const isIfdo = this.#kind === "ifdo";
    const missingFields = POSITION_FIELDS.filter(([name]) => this.positions[camera][name] == null);
    if (!missingFields.some(([name]) => isIfdo || name !== "depth_m")) return false;
    if (!isIfdo && !session.may_write) {
      return h("p.warning", {}, `Camera ${camera} has no position. Ask someone with write access to give it one.`);
    }
    const inputs = {};
    this.#positionInputs.set(camera, inputs);
    const fields = missingFields.map(([name, label, max]) => {
      inputs[name] = createInput(null, null, { type: "number", step: "any", min: -max, max });
      return createField(label, inputs[name]);
    });
    const note = isIfdo ? "It is used for this export only." : "Exporting saves it in the camera's settings.";
    return h(
      "fieldset.position",
      {},
      h("legend", {}, `Camera ${camera} needs a position. `, h("span.dim", {}, note)),
      h("div.toolbar", {}, fields),
    );
  }

  #createTaxaFields() {
    const labels = ["Name in the archive", "Scientific name", "AphiaID (optional)"];
    const createRow = (values = []) =>
      h(
        "div.taxon",
        {},
        labels.map((label, index) => createInput(null, values[index], { placeholder: label, "aria-label": label })),
      );
    const oninput = () => {
      const rows = this.#listTaxonRows();
      writeStoredJson(
        "taxa",
        rows.filter((values) => values.some(Boolean)),
      );
      if (rows.at(-1).some(Boolean)) fieldset.append(createRow());
    };
    const fieldset = h(
      "fieldset.field",
      { oninput },
      h("legend", {}, "Scientific names for the common ones that have no taxon ", h("code", {}, "taxa")),
      [...readStoredJson("taxa", []), []].map((values) => createRow(values)),
    );
    return fieldset;
  }

  #listTaxonRows() {
    return [...this.element.querySelectorAll(".taxon")].map((row) =>
      [...row.children].map((input) => input.value.trim()),
    );
  }
}

function readStoredJson(key, defaultValue) {
  return JSON.parse(localStorage.getItem(key)) ?? defaultValue;
}

function writeStoredJson(key, value) {
  localStorage.setItem(key, JSON.stringify(value));
}
