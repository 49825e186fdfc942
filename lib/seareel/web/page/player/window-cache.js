// Loads what the player shows beside the video, one window of capture time at a time.

import { SECOND } from "../core/format.js";

const WINDOW_US = 30 * SECOND;
const MAX_WINDOW_COUNT = 8;
const RETRY_MILLISECONDS = 3000;

export class WindowCache {
  /** Maps a camera and a window's start to {value} once loaded, {error} if that failed, or {} meanwhile. */
  #entries = new Map();
  #fetchWindow;
  #onChange;

  /** `fetchWindow(camera, startUs, endUs)` returns a promise. `onChange` is called when an entry should be read again. */
  constructor(fetchWindow, onChange) {
    [this.#fetchWindow, this.#onChange] = [fetchWindow, onChange];
  }

  /** Returns the entry for `timeUs`. Starts to load it, and the next one when that is near, unless they are cached. */
  getEntry(camera, timeUs) {
    const [entry] = [timeUs, timeUs + WINDOW_US / 3].map((time) =>
      this.#loadEntry(camera, Math.floor(time / WINDOW_US) * WINDOW_US),
    );
    return entry;
  }

  clear() {
    this.#entries.clear();
  }

  #loadEntry(camera, startUs) {
    const key = `${startUs} ${camera}`;
    if (this.#entries.has(key)) return this.#entries.get(key);
    const entry = {};
    this.#entries.set(key, entry);
    if (this.#entries.size > MAX_WINDOW_COUNT) this.#entries.delete(this.#entries.keys().next().value);
    this.#fetchWindow(camera, startUs, startUs + WINDOW_US).then(
      (value) => {
        entry.value = value;
        this.#onChange();
      },
      (error) => {
        if (error.name === "AbortError") return;
        entry.error = error;
        this.#onChange();
        setTimeout(() => (this.#entries.delete(key), this.#onChange()), RETRY_MILLISECONDS);
      },
    );
    return entry;
  }
}
