// A person's unsaved changes to a camera's masks and counting line. They are kept as a difference from what is stored,
// so they merge with other people's saves. They stay in the tab through a reload or a visit to another view.

import { getJson, sendRequest } from "../core/api.js";
import { formatIsoTime } from "../core/format.js";

/** Returns the last of the dated `versions` that applies at `timeUs`, where null is the beginning. */
export function findVersionAt(versions, timeUs) {
  return versions.findLast(({ since_us: sinceUs }) => sinceUs == null || (timeUs != null && sinceUs <= timeUs));
}

function includesPolygon(polygons, polygon) {
  return polygons.some((candidate) => `${candidate}` === `${polygon}`);
}

export class DrawingDraft {
  /** The response of `drawings`. */
  stored;
  /** `line` is undefined if unchanged. A setting's entry in `sinceUs` is absent until the person has chosen a date. */
  #changes = { addedMasks: [], removedMasks: [], line: undefined, lineRevision: undefined, sinceUs: {} };

  constructor(camera, signal) {
    Object.assign(this, { camera, signal, storageKey: `drawings/${camera}` });
    Object.assign(this.#changes, JSON.parse(sessionStorage.getItem(this.storageKey)));
  }

  async loadStored() {
    this.stored = await getJson("drawings", { camera: this.camera }, this.signal);
  }

  /** Returns the date being edited of `setting`, "masks" or "lines". It defaults to that of the latest version. */
  getSince(setting) {
    const { sinceUs } = this.#changes;
    return setting in sinceUs ? sinceUs[setting] : (this.stored[setting].at(-1)?.since_us ?? null);
  }

  setSince(setting, timeUs) {
    this.#update({ sinceUs: { ...this.#changes.sinceUs, [setting]: timeUs ?? null } });
  }

  get storedMasks() {
    return findVersionAt(this.stored.masks, this.getSince("masks"))?.masks ?? [];
  }

  get masks() {
    const kept = this.storedMasks.filter((polygon) => !includesPolygon(this.#changes.removedMasks, polygon));
    return [...kept, ...this.#changes.addedMasks.filter((polygon) => !includesPolygon(kept, polygon))];
  }

  get storedLine() {
    return findVersionAt(this.stored.lines, this.getSince("lines"))?.line ?? [];
  }

  get line() {
    return this.#changes.line ?? this.storedLine;
  }

  isChanged(setting) {
    const [value, storedValue] = setting === "masks" ? [this.masks, this.storedMasks] : [this.line, this.storedLine];
    return JSON.stringify(value) !== JSON.stringify(storedValue);
  }

  isStoredMask(polygon) {
    return includesPolygon(this.storedMasks, polygon);
  }

  addMask(polygon) {
    this.#edit("masks", { addedMasks: [...this.#changes.addedMasks, polygon] });
  }

  removeMask(polygon) {
    const addedMasks = this.#changes.addedMasks.filter((added) => !includesPolygon([polygon], added));
    this.#edit("masks", { addedMasks, removedMasks: [...this.#changes.removedMasks, polygon] });
  }

  /** Replaces the line. Two lines cannot be merged, so the draft keeps the revision that the person was looking at. */
  setLine(line) {
    this.#edit("lines", { line, lineRevision: this.stored.line_revision });
  }

  discard(setting) {
    this.#update(setting === "masks" ? { addedMasks: [], removedMasks: [] } : { line: undefined });
  }

  /** Saves `setting`, and returns true. If somebody else has changed it, loads their version and returns false. */
  async save(setting) {
    const [path, body] =
      setting === "masks"
        ? ["masks", { masks: this.masks, revision: this.stored.masks_revision }]
        : ["counting-line", { line: this.line, revision: this.#changes.lineRevision }];
    const since = formatIsoTime(this.getSince(setting));
    try {
      await sendRequest("PUT", path, { camera: this.camera }, { ...body, since });
    } catch (error) {
      if (error.status !== 409) throw error;
      await this.loadStored();
      if (setting === "lines") this.setLine(this.line);
      return false;
    }
    await this.loadStored();
    this.discard(setting);
    return true;
  }

  /** Applies `changes` to `setting`, and fixes its date, so that another person's later version does not move it. */
  #edit(setting, changes) {
    this.setSince(setting, this.getSince(setting));
    this.#update(changes);
  }

  #update(changes) {
    sessionStorage.setItem(this.storageKey, JSON.stringify(Object.assign(this.#changes, changes)));
  }
}
