// A grid of track crops, with a selection and a current tile, which follows the mouse pointer and the arrow keys.

import { buildApiUrl } from "../core/api.js";
import { h, setChildren } from "../core/dom.js";
import { clamp, formatDuration, formatPercent, formatTime } from "../core/format.js";

/** The part of a tile that must be in the viewport for it to count as displayed. */
const MIN_VISIBLE_FRACTION = 0.6;

export function buildCropUrl(track) {
  return buildApiUrl("track/crop", { track: track.id });
}

/** Returns who has called `track` what, as in "ann: cod; bob: ling", or else the model's name and confidence. */
export function describeNaming({ name, opinions, is_checked, named_by, author, confidence }) {
  if (is_checked) return opinions.map((opinion) => `${opinion.author}: ${opinion.name}`).join("; ");
  if (named_by === "person") return `${name}, from ${author}'s label on its time`;
  return name ? `${name} (model${confidence == null ? "" : `, ${formatPercent(confidence)}`})` : "unnamed";
}

/** `element` is the grid. It calls `onChange` when the selection, the current tile or the displayed tiles change. */
export class TrackGrid {
  element = h("div.track-grid", { role: "listbox", "aria-multiselectable": "true", "aria-label": "Tracks" });
  #tiles = [];
  #current;
  #playingId;
  #anchor;
  #dragOrigin;
  #group;
  #observer;
  #onChange;
  #onPlay;

  constructor({ onChange, onPlay }, signal) {
    [this.#onChange, this.#onPlay] = [onChange, onPlay];
    const markVisible = (entries) => {
      for (const { target, intersectionRatio } of entries) {
        if (intersectionRatio >= MIN_VISIBLE_FRACTION) target.dataset.visited = "";
      }
      onChange();
    };
    this.#observer = new IntersectionObserver(markVisible, { threshold: MIN_VISIBLE_FRACTION });
    signal.addEventListener("abort", () => this.#observer.disconnect());
    addEventListener("pointerup", () => (this.#dragOrigin = undefined), { signal });
    this.element.addEventListener("pointerleave", () => this.#setCurrent(undefined));
  }

  get tracks() {
    return this.#tiles.map((tile) => tile.track);
  }

  get selectedTracks() {
    return this.#tiles.filter((tile) => tile.isSelected).map((tile) => tile.track);
  }

  get currentTrack() {
    return this.#current?.track;
  }

  /**
   * The tracks that a command applies to: the selected ones, or else the playing one, or else the current one. Opening
   * the player moves the tiles, so the pointer is then on another track.
   */
  get targetTracks() {
    const tile = this.#tiles.find(({ track }) => track.id === this.#playingId) ?? this.#current;
    return this.selectedTracks.length || !tile ? this.selectedTracks : [tile.track];
  }

  /** The tracks that nobody has checked, that have the group's name, and whose crop has been on the screen. */
  get confirmableTracks() {
    const isConfirmable = ({ track, element }) =>
      !track.is_checked &&
      track.name === this.#group.name &&
      element.matches("[data-visited][data-loaded]:not([aria-busy=true])");
    return this.#tiles.filter(isConfirmable).map((tile) => tile.track);
  }

  /** Displays the `tracks` of `group`. Predictions are hidden in the random sample, where they would bias a reviewer. */
  showTracks(group, tracks) {
    this.#observer.disconnect();
    [this.#group, this.#current, this.#anchor] = [group, undefined, undefined];
    this.#setTiles(tracks.map((track) => this.#createTile(track)));
  }

  /** Updates the tiles of those `tracks` that are displayed. */
  updateTracks(tracks) {
    const trackById = new Map(tracks.map((track) => [track.id, track]));
    for (const tile of this.#tiles.filter(({ track }) => trackById.has(track.id))) {
      tile.track = trackById.get(tile.track.id);
      this.#renderCaption(tile);
    }
    this.#onChange();
  }

  /** Removes the tiles of `oldIds`, and puts those of `newTracks` at the position of the first. */
  replaceTracks(oldIds, newTracks) {
    const isOld = (tile) => oldIds.includes(tile.track.id);
    const index = Math.max(0, this.#tiles.findIndex(isOld));
    if (this.#current && isOld(this.#current)) this.#current = undefined;
    const newTiles = newTracks.map((track) => this.#createTile(track));
    this.#setTiles(this.#tiles.filter((tile) => !isOld(tile)).toSpliced(index, 0, ...newTiles));
  }

  /** Marks the tiles of `tracks` as being saved, or as no longer so. */
  setBusy(tracks, isBusy) {
    for (const tile of this.#findTiles(tracks)) tile.element.ariaBusy = isBusy;
    this.#onChange();
  }

  /** Marks `track` as the one that is playing, or none if it is undefined. */
  setPlaying(track) {
    this.#playingId = track?.id;
    for (const tile of this.#tiles) tile.element.classList.toggle("playing", tile.track.id === track?.id);
    this.#onChange();
  }

  setSelected(tracks, isSelected) {
    this.#select(this.#findTiles(tracks), isSelected);
  }

  toggleCurrent() {
    if (this.#current) this.#select([this.#current], !this.#current.isSelected);
  }

  /** Moves the current tile by `columnStep` and `rowStep`. With `isExtending`, the tiles passed over are selected. */
  moveCurrent(columnStep, rowStep, isExtending) {
    if (!this.#tiles.length) return;
    const columnCount = getComputedStyle(this.element).gridTemplateColumns.split(" ").length;
    const origin = this.#current;
    const index = origin ? this.#tiles.indexOf(origin) + columnStep + rowStep * columnCount : 0;
    this.#setCurrent(this.#tiles[clamp(index, 0, this.#tiles.length - 1)]);
    this.#current.element.focus();
    if (isExtending) this.#selectRange(origin, this.#current);
  }

  #findTiles(tracks) {
    const ids = new Set(tracks.map((track) => track.id));
    return this.#tiles.filter((tile) => ids.has(tile.track.id));
  }

  #setTiles(tiles) {
    this.#tiles = tiles;
    setChildren(
      this.element,
      tiles.map((tile) => tile.element),
    );
    this.#onChange();
  }

  #createTile(track) {
    const tile = { track, isSelected: false, caption: h("span.caption") };
    const image = h("img", {
      src: buildCropUrl(track),
      alt: "",
      loading: "lazy",
      draggable: "false",
      onload: () => {
        tile.element.dataset.loaded = "";
        this.#onChange();
      },
      onerror: () => image.replaceWith(h("span.no-picture", {}, h("span", {}, "No crop"))),
    });
    const playTrack = (event) => {
      event.stopPropagation();
      this.#onPlay(tile.track);
    };
    const playButton = h("button.play", {
      onclick: playTrack,
      tabindex: -1,
      "aria-label": "Play",
      title: "Play (Space)",
    });
    const attributes = {
      role: "option",
      tabindex: -1,
      "aria-selected": "false",
      "data-id": track.id,
      onclick: ({ shiftKey }) =>
        shiftKey ? this.#selectRange(this.#anchor, tile) : this.#select([tile], !tile.isSelected),
      onpointerdown: () => (this.#dragOrigin = tile),
      onpointermove: (event) => this.#followPointer(tile, event),
    };
    tile.element = h("div.track-tile", attributes, image, tile.caption, playButton);
    this.#renderCaption(tile);
    this.#observer.observe(tile.element);
    return tile;
  }

  #followPointer(tile, { pointerType, buttons }) {
    if (pointerType === "touch") return;
    this.#setCurrent(tile);
    if (buttons && this.#dragOrigin && this.#dragOrigin !== tile) this.#selectRange(this.#dragOrigin, tile);
  }

  #renderCaption({ track, element, caption }) {
    const isConcealed = this.#group.queue === "sample" && !track.is_checked;
    const duration = formatDuration(track.end_us - track.start_us);
    const position = `${track.camera}, ${formatTime(track.start_us)} UTC, ${duration}`;
    element.title = element.ariaLabel = isConcealed ? position : `${describeNaming(track)}\n${position}`;
    const checkedState = track.is_disputed ? "disputed" : track.is_animal ? "named" : "rejected";
    element.dataset.state = track.is_checked ? checkedState : "";
    if (track.is_checked) {
      const createLine = ({ name, author }) => [h("bdi", {}, name), " ", h("bdi.dim", {}, author)];
      setChildren(caption, track.is_disputed && h("strong", {}, "Disagreement"), track.opinions.map(createLine));
    } else {
      const confidence = track.confidence != null && `${Math.floor(100 * track.confidence)}%`;
      const parts = [track.name !== this.#group.name && track.name, confidence];
      setChildren(caption, !isConcealed && parts.filter(Boolean).join(" "));
    }
  }

  #setCurrent(tile) {
    if (tile === this.#current) return;
    this.#current?.element.classList.remove("current");
    (this.#current = tile)?.element.classList.add("current");
    this.#onChange();
  }

  #selectRange(first, last) {
    const lastIndex = this.#tiles.indexOf(last);
    const firstIndex = this.#tiles.includes(first) ? this.#tiles.indexOf(first) : lastIndex;
    this.#select(this.#tiles.slice(Math.min(firstIndex, lastIndex), Math.max(firstIndex, lastIndex) + 1), true);
    this.#anchor = last;
  }

  #select(tiles, isSelected) {
    for (const tile of tiles) tile.element.ariaSelected = tile.isSelected = isSelected;
    this.#anchor = tiles.at(-1);
    this.#onChange();
  }
}
