// Draws the boxes and names of tracks over the video.

import { getJson } from "../core/api.js";
import { h, setChildren, setStyle } from "../core/dom.js";
import { SECOND, formatIsoTime, formatNumber } from "../core/format.js";
import { findFloorIndex } from "./fragments.js";
import { WindowCache } from "./window-cache.js";

const MAX_TRACK_COUNT = 2000;
/** Boxes are sampled about four times a second, so the first and last also stand for the frames next to them. */
const EDGE_TOLERANCE_US = SECOND / 8;

export class TrackOverlay {
  element = h("div.track-boxes");
  /** Says why boxes are missing. It belongs among the player's badges. */
  notice = h("span.badge", { hidden: true });
  /** The boxes on the current frame, each [left, top, right, bottom], with the highlighted track's first. */
  boxes = [];
  #elementByTrack = new WeakMap();
  #cache;
  #playback;
  #origin;

  /** A playlist item's `track` is the id of the track to highlight, and its `origin` is whose tracks to show. */
  constructor(playback, signal) {
    this.#playback = playback;
    const fetchTracks = (camera, startUs, endUs) => {
      const [start, end] = [startUs - EDGE_TOLERANCE_US, endUs + EDGE_TOLERANCE_US].map(formatIsoTime);
      return getJson(
        "tracks",
        { camera, start, end, origin: this.#origin, boxes: true, limit: MAX_TRACK_COUNT },
        signal,
      );
    };
    this.#cache = new WindowCache(fetchTracks, () => this.#render());
    playback.addEventListener("framechange", () => this.#render());
  }

  /** Shows the boxes if they are hidden, or hides them. Returns whether they are shown. */
  toggleVisibility() {
    this.element.hidden = !this.element.hidden;
    this.#render();
    return !this.element.hidden;
  }

  reloadTracks() {
    this.#cache.clear();
    this.#render();
  }

  #render() {
    const { currentFrame, isLoading, playlist } = this.#playback;
    if (!currentFrame || isLoading) return;
    const { fragment, timeUs } = currentFrame;
    const { track: highlightedId, origin } = playlist[fragment.itemIndex];
    if (origin !== this.#origin) this.#cache.clear();
    this.#origin = origin;
    const isEnabled = !this.element.hidden && fragment.pictures !== "skimmed";
    const { value, error } = isEnabled ? this.#cache.getEntry(fragment.camera, timeUs) : {};
    this.notice.hidden = !error && !value?.has_more;
    this.notice.textContent = error ? "The boxes could not be loaded" : "Too many tracks: some have no box";
    const elements = [];
    this.boxes = [];
    for (const track of value?.tracks ?? []) {
      const box = findBox(track, fragment.recording, timeUs);
      if (!box) continue;
      if (!this.#elementByTrack.has(track)) this.#elementByTrack.set(track, createBoxElement(track));
      const element = this.#elementByTrack.get(track);
      const isHighlighted = track.pieces.some((piece) => piece.id === highlightedId);
      const [left, top, right, bottom] = box;
      setStyle(element, { inset: [top, 1 - right, 1 - bottom, left].map((side) => `${100 * side}%`).join(" ") });
      element.classList.toggle("highlighted", isHighlighted);
      element.classList.toggle("near-top", top < 0.1);
      element.classList.toggle("near-right", left > 0.6);
      elements.push(element);
      this.boxes[isHighlighted ? "unshift" : "push"](box);
    }
    setChildren(this.element, elements);
  }
}

/** Returns the interpolated box of `track` at `timeUs` in `recording`, or undefined if it has none there. */
function findBox(track, recording, timeUs) {
  const piece = track.pieces.find(
    (candidate) =>
      candidate.recording === recording &&
      candidate.start_us - EDGE_TOLERANCE_US <= timeUs &&
      timeUs < candidate.end_us + EDGE_TOLERANCE_US,
  );
  if (!piece) return undefined;
  piece.timesUs ??= piece.boxes.map(([sampleUs]) => sampleUs);
  const index = findFloorIndex(piece.timesUs, timeUs);
  const [[beforeUs, ...before], [afterUs, ...after]] = [
    piece.boxes[index],
    piece.boxes[index + 1] ?? piece.boxes[index],
  ];
  const weight = timeUs > beforeUs && afterUs > beforeUs ? (timeUs - beforeUs) / (afterUs - beforeUs) : 0;
  return before.map((side, sideIndex) => side + weight * (after[sideIndex] - side));
}

function createBoxElement({ id, name, named_by: namedBy, confidence, is_animal: isAnimal, is_disputed: isDisputed }) {
  const modelNote = confidence == null ? "model" : `model, ${formatNumber(100 * confidence)}%`;
  const note = namedBy === "model" ? modelNote : isDisputed && "disputed";
  return h(
    `div.track-box.${namedBy || "unnamed"}${isAnimal ? "" : ".rejected"}`,
    { "data-track": id },
    name && h("span", {}, h("bdi", {}, name), note && ` (${note})`),
  );
}
