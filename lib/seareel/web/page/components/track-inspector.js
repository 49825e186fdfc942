// Plays one track beside the grid, and offers to split it or to merge it with a neighbour.

import { getJson, session } from "../core/api.js";
import { createImage, h, setChildren } from "../core/dom.js";
import { SECOND, formatDuration, formatIsoTime } from "../core/format.js";
import { Player } from "../player/player.js";
import { buildWatchLink } from "./cards.js";
import { showError } from "./notifications.js";
import { buildCropUrl, describeNaming } from "./track-grid.js";

const PLAYBACK_MARGIN_US = SECOND / 2;
const NEIGHBOUR_RANGE_US = 30 * SECOND;
/** The server's limit on how much two merged tracks may overlap in time. */
const MAX_OVERLAP_US = SECOND;
const MAX_NEIGHBOURS = 6;

/** `element` is the panel, which is hidden until a track is opened. */
export class TrackInspector {
  element = h("aside.inspector.panel", { hidden: true, "aria-label": "Track" });
  track;
  #options;
  #signal;
  #player;
  #openController;
  #title = h("p.title");
  #neighbours = h("div.neighbours");
  #splitButton = h("button", { onclick: () => this.requestSplit() }, "Split here ", h("kbd", {}, "/"));
  #watchLink = h("a.target", {}, "Open in Watch");

  /**
   * `options` are {origin, isConcealed, onChange(track), onSplit(track, timeUs), onMerge(tracks)}. `isConcealed` hides
   * predictions, and `onChange` receives the open track, or undefined.
   */
  constructor(options, signal) {
    [this.#options, this.#signal] = [options, signal];
    this.element.classList.toggle("concealed", options.isConcealed);
  }

  get #isEditable() {
    return session.may_write && !this.#options.origin && !this.track.is_video_deleted;
  }

  /** Plays `track`, or pauses or resumes it if it is open already. */
  toggleTrack(track) {
    return track.id === this.track?.id ? this.#player.togglePlayback() : this.openTrack(track);
  }

  openTrack(track) {
    if (this.element.hidden) this.#createPlayer();
    this.#options.onChange((this.track = track));
    const { camera, id, pieces } = track;
    const playlist = pieces.map(({ recording, start_us, end_us }, index) => ({
      camera,
      recording,
      track: id,
      origin: this.#options.origin,
      start: start_us - (index === 0 ? PLAYBACK_MARGIN_US : 0),
      end: end_us + (index === pieces.length - 1 ? PLAYBACK_MARGIN_US : 0),
    }));
    this.#player.openPlaylist(playlist);
    this.#player.play();
    this.#watchLink.href = buildWatchLink(camera, track.best[0], track.recording);
    this.#splitButton.hidden = !this.#isEditable;
    this.updateTracks([track]);
    setChildren(this.#neighbours);
    if (this.#isEditable) this.#loadNeighbours(track).catch(showError);
  }

  /** Shows the current name of the open track, if it is among `tracks`. */
  updateTracks(tracks) {
    const track = tracks.find(({ id }) => id === this.track?.id);
    if (!track) return;
    const isConcealed = this.#options.isConcealed && !track.is_checked;
    const duration = formatDuration(track.end_us - track.start_us);
    this.#title.textContent = [!isConcealed && describeNaming(track), track.camera, duration]
      .filter(Boolean)
      .join(" · ");
    this.#player.reloadTracks();
  }

  close() {
    this.#openController?.abort();
    [this.track, this.element.hidden] = [undefined, true];
    setChildren(this.element);
    this.#options.onChange(undefined);
  }

  /** Asks for a split before the displayed frame, if that lies within the track. */
  requestSplit() {
    if (!this.track || this.#splitButton.hidden || this.#splitButton.disabled) return;
    this.#player.pause();
    this.#options.onSplit(this.track, this.#player.currentFrame.timeUs);
  }

  #createPlayer() {
    this.#openController = new AbortController();
    this.#player = new Player(AbortSignal.any([this.#signal, this.#openController.signal]));
    const renderSplitButton = () => {
      const timeUs = this.#player.currentFrame?.timeUs;
      this.#splitButton.disabled = !(timeUs > this.track?.start_us && timeUs < this.track?.end_us);
    };
    for (const type of ["framechange", "statechange"]) this.#player.addEventListener(type, renderSplitButton);
    const closeButton = h("button.quiet", { onclick: () => this.close() }, "Close");
    const actions = h("div.row.spread", {}, this.#splitButton, this.#watchLink);
    const header = h("div.heading", {}, this.#title, closeButton);
    setChildren(this.element, header, this.#player.element, actions, this.#neighbours).hidden = false;
  }

  /** Lists the tracks that end shortly before `track` or begin shortly after it, the nearest first. */
  async #loadNeighbours(track) {
    const [start, end] = [track.start_us - NEIGHBOUR_RANGE_US, track.end_us + NEIGHBOUR_RANGE_US].map(formatIsoTime);
    const { tracks } = await getJson("tracks", { camera: track.camera, start, end }, this.#signal);
    if (track !== this.track) return;
    const measureGap = (other) => Math.max(other.start_us - track.end_us, track.start_us - other.end_us);
    const isMergeable = (other) =>
      measureGap(other) >= -MAX_OVERLAP_US && (other.start_us - track.start_us) * (other.end_us - track.end_us) > 0;
    const createButton = (other) => {
      const side = other.start_us < track.start_us ? "before" : "after";
      const text = `${formatDuration(Math.max(0, measureGap(other)))} ${side}`;
      const attributes = {
        onclick: () => this.#options.onMerge([track, other]),
        title: `Merge with the track ${text}`,
      };
      return h("button", attributes, createImage(buildCropUrl(other)), h("small", {}, text));
    };
    const nearest = tracks.filter(isMergeable).sort((first, second) => measureGap(first) - measureGap(second));
    const buttons = nearest.slice(0, MAX_NEIGHBOURS).map(createButton);
    setChildren(this.#neighbours, buttons.length > 0 && [h("small.dim", {}, "Merge with the same animal:"), buttons]);
  }
}
