// The fields of a new label, and the names that have shortcut keys. A taxon belongs to its name, and is remembered.

import { h, setChildren } from "../core/dom.js";
import { createField, createInput } from "./forms.js";

export const NAME_KEYS = ["q", "w", "e", "r", "t", "y"];

export class LabelForm {
  nameButtons = h("div.row");
  shortcutNames = JSON.parse(localStorage.getItem("names")) ?? ["animal"];
  #taxonByName = new Map(JSON.parse(localStorage.getItem("taxa")));
  #nameInput = createInput("name", null, { placeholder: "fish", maxlength: 200 });
  #countInput = createInput("count", null, { type: "number", min: 0, max: 1e9, step: 1 });
  #taxonInput = createInput("taxon", null, { maxlength: 200 });
  #noteInput = createInput("note", null, { maxlength: 10000 });
  element = h(
    "div.fields",
    {},
    createField("Name", this.#nameInput),
    createField("Count", this.#countInput),
    createField("Taxon", this.#taxonInput),
    createField("Note", this.#noteInput),
  );
  #onNameButton;

  /** `onNameButton(index, event)` is called for a click on the button of `shortcutNames[index]`. */
  constructor(onNameButton) {
    this.#onNameButton = onNameButton;
    this.#nameInput.addEventListener("input", () => this.#fillTaxon());
    this.setName(sessionStorage.labelName ?? this.shortcutNames[0]);
    this.#renderNameButtons();
  }

  /** Returns {name, count, taxon, note} as the API takes them. */
  getValues() {
    return {
      name: this.#nameInput.value.trim(),
      count: this.#countInput.value ? Number(this.#countInput.value) : null,
      taxon: this.#taxonInput.value.trim(),
      note: this.#noteInput.value,
    };
  }

  /** Enters `name` with its own taxon. If the name is there already, a taxon that was typed for it stays. */
  setName(name) {
    if (name === this.#nameInput.value.trim()) return;
    this.#nameInput.value = name;
    this.#fillTaxon();
  }

  focusName() {
    this.#nameInput.focus();
    this.#nameInput.select();
  }

  /** Appends `digit` to the count, or without `digit` deletes the last one. */
  typeCount(digit = undefined) {
    const text = this.#countInput.value;
    this.#countInput.value = digit === undefined ? text.slice(0, -1) : `${text}${digit}`.slice(0, 9);
  }

  /** Sets the count and the note, which describe one label. Without an argument, clears them. */
  setDetails({ count, note } = {}) {
    [this.#countInput.value, this.#noteInput.value] = [count ?? "", note ?? ""];
  }

  /** Remembers the name and taxon of a saved label, and gives a new name a shortcut key. */
  rememberName({ name, taxon }) {
    if (!name) return;
    sessionStorage.labelName = name;
    localStorage.setItem("taxa", JSON.stringify([...this.#taxonByName.set(name.toLowerCase(), taxon)]));
    if (this.shortcutNames.includes(name)) return;
    // Names keep their shortcut keys. Once all are assigned, only the last key is reassigned.
    this.shortcutNames = [...this.shortcutNames.slice(0, NAME_KEYS.length - 1), name];
    localStorage.setItem("names", JSON.stringify(this.shortcutNames));
    this.#renderNameButtons();
  }

  #fillTaxon() {
    this.#taxonInput.value = this.#taxonByName.get(this.#nameInput.value.trim().toLowerCase()) ?? "";
  }

  #renderNameButtons() {
    const createButton = (name, index) =>
      h(
        "button",
        { type: "button", onclick: (event) => this.#onNameButton(index, event) },
        h("kbd", {}, NAME_KEYS[index].toUpperCase()),
        ` ${name}`,
      );
    setChildren(this.nameButtons, this.shortcutNames.map(createButton));
  }
}
