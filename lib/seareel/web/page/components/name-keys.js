// The names that the keys 1 to 9 give to tracks. A name keeps its key in this browser for as long as there is room.

import { h, showDialog } from "../core/dom.js";
import { createField, createForm, createInput } from "./forms.js";

export const NOT_AN_ANIMAL = "not an animal";
export const NAME_KEYS = [..."123456789"];

/** Returns the {name, taxon} of each key that has one. */
export function listKeyedNames() {
  return JSON.parse(localStorage.trackNames ?? "[]");
}

/** Gives the free keys to those of `names` that have none. */
export function fillFreeKeys(names) {
  const keyed = listKeyedNames();
  const isNew = (name) => name && name !== NOT_AN_ANIMAL && !keyed.some((entry) => entry.name === name);
  const added = [...new Set(names)].filter(isNew).map((name) => ({ name }));
  localStorage.trackNames = JSON.stringify([...keyed, ...added].slice(0, NAME_KEYS.length));
}

/** Records that `name` was just used. If it has no key, it takes a free one, or else the least recently used. */
export function recordNameUse({ name, taxon }) {
  if (name === NOT_AN_ANIMAL) return;
  const keyed = listKeyedNames();
  const useTimes = keyed.map((entry) => entry.usedAt ?? 0);
  const spareIndex = keyed.length < NAME_KEYS.length ? keyed.length : useTimes.lastIndexOf(Math.min(...useTimes));
  const index = keyed.findIndex((entry) => entry.name === name);
  keyed[index < 0 ? spareIndex : index] = { name, taxon, usedAt: Date.now() };
  localStorage.trackNames = JSON.stringify(keyed);
}

/** Asks for a name and an optional taxon, suggesting `knownNames`. Resolves to undefined if the person cancels. */
export function promptForTrackName(title, knownNames) {
  const { promise, resolve } = Promise.withResolvers();
  const nameAttributes = { required: true, pattern: ".*\\S.*", maxlength: 200, autofocus: true, list: "track-names" };
  const submitName = ({ name, taxon }) => {
    resolve({ name: name.trim().replace(/\s+/g, " "), taxon });
    dialog.close();
  };
  const options = [...new Set(knownNames)].filter(Boolean).map((value) => h("option", { value }));
  const form = createForm(
    "stack",
    submitName,
    createField("Name", createInput("name", "", nameAttributes)),
    createField("Taxon (optional)", createInput("taxon", "", { maxlength: 200 })),
    h("datalist", { id: "track-names" }, options),
    h("button.primary", {}, "Save"),
  );
  const dialog = showDialog(title, form);
  dialog.addEventListener("close", () => resolve(undefined));
  return promise;
}
