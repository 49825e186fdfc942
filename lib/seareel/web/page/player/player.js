// The player's user interface: the video, badges for the kind of footage, the clock, the controls and their shortcuts.

import { createSelect } from "../components/forms.js";
import { showNotification } from "../components/notifications.js";
import { fetchResponse } from "../core/api.js";
import { createSvgElement, h, saveBlob, setChildren, setStyle } from "../core/dom.js";
import { MINUTE, SECOND, clamp, formatIsoTime, formatTime } from "../core/format.js";
import { registerShortcuts } from "../core/shortcuts.js";
import { REDUCTION_TEXT, createBadgeList } from "./badges.js";
import { FrameZoom, MAX_ZOOM } from "./frame-zoom.js";
import { Playback } from "./playback.js";
import { buildPositionParams } from "./position.js";
import { createRecordingPicker } from "./recording-picker.js";
import { TrackOverlay } from "./track-overlay.js";

const PLAYBACK_RATES = [0.25, 0.5, 1, 2, 4, 8];
const ICON_PATHS = {
  play: "M7 4l13 8-13 8z",
  pause: "M6 4h4v16H6zM14 4h4v16h-4z",
  back: "M14 7l-7 5 7 5zM16 7h2v10h-2z",
  forward: "M10 7l7 5-7 5zM6 7h2v10H6z",
  previous: "M4 5h2v14H4zM13 6v12l-7-6zM20 6v12l-7-6z",
  next: "M18 5h2v14h-2zM11 6v12l7-6zM4 6v12l7-6z",
  sound: "M3 9h4l5-4v14l-5-4H3zM15 8a5 5 0 0 1 0 8zM16 3.5a9.5 9.5 0 0 1 0 17v-2.2a7.5 7.5 0 0 0 0-12.6z",
  mute: "M3 9h4l5-4v14l-5-4H3zM15 10l1-1 6 6-1 1zM21 9l1 1-6 6-1-1z",
  photo: "M11 3h2v9l3-3 1.4 1.4L12 16l-5.4-5.6L8 9l3 3zM4 18h16v2H4z",
  boxes: "M2 5h20v14H2zM4 7v10h16V7zM6 9.5l3 1.8q5-4.3 9 .7-4 5-9 .7l-3 1.8z",
  zoomIn:
    "M10 3a7 7 0 1 0 4.2 12.6l5.4 5.4 1.4-1.4-5.4-5.4A7 7 0 0 0 10 3zM10 5a5 5 0 0 1 0 10 5 5 0 0 1 0-10zM9 7v2H7v2h2v2h2v-2h2V9h-2V7z",
  zoomOut:
    "M10 3a7 7 0 1 0 4.2 12.6l5.4 5.4 1.4-1.4-5.4-5.4A7 7 0 0 0 10 3zM10 5a5 5 0 0 1 0 10 5 5 0 0 1 0-10zM7 9v2h6V9z",
  full: "M4 4h6v2H6v4H4zM14 4h6v6h-2V6h-4zM4 14h2v4h4v2H4zM18 14h2v6h-6v-2h4z",
};

/** Creates a button that shows `icon`, a key of ICON_PATHS. */
export function createIconButton(icon, title, onclick) {
  return setIcon(h("button.icon", { onclick }), icon, title);
}

/** Sets the icon and title of `button`, unless it already has `title`, and returns it. */
function setIcon(button, icon, title) {
  if (button.title === title) return button;
  button.title = button.ariaLabel = title;
  return setChildren(
    button,
    createSvgElement("svg", { viewBox: "0 0 24 24" }, createSvgElement("path", { d: ICON_PATHS[icon] })),
  );
}

/** A Playback with controls. `element` is its root element. */
export class Player extends Playback {
  #message = h("div.message", { role: "status" });
  #clock = h("time.clock");
  #seekBar = h("input.scrub", { type: "range", max: 1, step: "any", value: 0, hidden: true, "aria-label": "Position" });
  #playButton = createIconButton("play", "Play (Space)", () => this.togglePlayback());
  #muteButton = createIconButton("mute", "Turn the sound on (M)", () => this.#toggleAudio());
  #boxesButton = createIconButton("boxes", "Show or hide the boxes (B)", () => this.#toggleBoxes());
  #zoomButton = createIconButton("zoomIn", "Zoom in (Z)", () => this.#zoomBy(this.#zoom.scale > 1 ? 1 / MAX_ZOOM : 3));
  #rateSelect = createSelect(
    "rate",
    PLAYBACK_RATES.map((rate) => [rate, `${rate}×`]),
    1,
    { "aria-label": "Speed", title: "Speed ([ and ])" },
  );
  #streamSelect = createSelect("stream", [], "", { hidden: true, "aria-label": "Video stream" });
  #renderedFragment;
  #trackOverlay;
  #zoom;

  /**
   * `overlay` is an element that covers the video. `navigationButtons` are the [previous, next] buttons on either side
   * of the frame step buttons, and `extraControls` go before the speed selector.
   */
  constructor(signal, { overlay, navigationButtons = [], extraControls = [] } = {}) {
    super(signal);
    this.#trackOverlay = new TrackOverlay(this, signal);
    this.videoContainer = h("div.picture", {}, this.video, this.#trackOverlay.element, overlay);
    const badges = createBadgeList(this, signal, this.#trackOverlay.notice, createRecordingPicker(this, signal));
    this.stage = h("div.stage", {}, this.videoContainer, badges, this.#message, h("div.spinner"));
    this.#zoom = new FrameZoom(this.stage, this.videoContainer, () => this.#renderZoom(), signal);
    this.#boxesButton.ariaPressed = true;
    const backButton = createIconButton("back", "One picture back (,)", () => this.stepFrame(-1));
    const forwardButton = createIconButton("forward", "One picture on (.)", () => this.stepFrame(1));
    const saveButton = createIconButton("photo", "Save this picture (S)", () => this.#saveFrame());
    const fullScreenButton = createIconButton("full", "Full screen (F)", () => this.#toggleFullScreen());
    const selects = [this.#streamSelect, this.#rateSelect];
    const viewButtons = [this.#boxesButton, this.#zoomButton, this.#muteButton, saveButton, fullScreenButton];
    const controls = h(
      "div.controls",
      {},
      h("div.group", {}, navigationButtons[0], backButton, this.#playButton, forwardButton, navigationButtons[1]),
      this.#clock,
      h("div.group.end", {}, extraControls, selects, viewButtons),
    );
    this.element = h("section.player", {}, this.stage, this.#seekBar, controls);
    this.video.addEventListener("click", () => this.togglePlayback());
    this.#rateSelect.addEventListener("change", () => this.#selectRate(this.#rateSelect.selectedIndex));
    this.#streamSelect.addEventListener("change", () => {
      this.applySettings({ stream: this.#streamSelect.value || undefined });
      this.#streamSelect.blur();
    });
    this.#seekBar.addEventListener("input", () => {
      const { start, end } = this.playlist[this.position.index];
      this.seek(start + this.#seekBar.value * (end - start), this.position);
    });
    this.addEventListener("framechange", () => this.#renderFrameInfo());
    this.addEventListener("statechange", () => this.#renderState());
    registerShortcuts("Player", this.#buildShortcuts(), signal);
  }

  /** Fetches the tracks again, to show a name that has changed. */
  reloadTracks() {
    this.#trackOverlay.reloadTracks();
  }

  #buildShortcuts() {
    const seekRelative = (keyIndex, { shiftKey }) =>
      this.seekBy((keyIndex ? 1 : -1) * (shiftKey ? MINUTE : 5 * SECOND));
    return [
      [[" ", "k"], "Play or pause", () => this.togglePlayback()],
      [["ArrowLeft", "ArrowRight"], "5 seconds back or on; with Shift, a minute", seekRelative],
      [[",", "."], "One picture back or on", (keyIndex) => this.stepFrame(keyIndex ? 1 : -1)],
      [
        ["[", "]"],
        "Slower or faster",
        (keyIndex) => this.#selectRate(this.#rateSelect.selectedIndex + (keyIndex ? 1 : -1)),
      ],
      [["z"], "Zoom in on the animal; with Shift, out", (_, { shiftKey }) => this.#zoomBy(shiftKey ? 1 / 2 : 2)],
      [["b"], "Boxes on or off", () => this.#toggleBoxes()],
      [["m"], "Sound on or off", () => this.#toggleAudio()],
      [["s"], "Save this picture at full quality", () => this.#saveFrame()],
      [["f"], "Full screen", () => this.#toggleFullScreen()],
    ];
  }

  #renderState() {
    setIcon(this.#playButton, ...(this.isPlaying ? ["pause", "Pause (Space)"] : ["play", "Play (Space)"]));
    this.stage.ariaBusy = this.isWaiting;
    if (this.#message.firstChild?.textContent !== this.errorMessage) {
      const retryButton = h("button", { onclick: () => this.play() }, "Try again");
      setChildren(this.#message, this.errorMessage && [h("p", {}, this.errorMessage), retryButton]);
    }
    if (this.errorMessage && !this.currentFrame) setChildren(this.#clock).removeAttribute("datetime");
    if (this.isLoading) this.#renderedFragment = undefined;
  }

  /** Updates the clock and the seek bar and, when the fragment changes, the aspect ratio and the rotation. */
  #renderFrameInfo() {
    const { fragment, timeUs } = this.currentFrame;
    const { start, end } = this.playlist[fragment.itemIndex];
    this.#clock.dateTime = formatIsoTime(timeUs);
    setChildren(
      this.#clock,
      h("span.dim", {}, formatTime(timeUs, 10)),
      ` ${formatTime(timeUs, 23).slice(11)} `,
      h("span.dim", {}, "UTC"),
    );
    this.#seekBar.hidden = end == null;
    if (end != null) this.#seekBar.value = (timeUs - start) / (end - start);
    if (fragment === this.#renderedFragment) return;
    const { aspect, turns, mirrored } = fragment;
    setStyle(this.videoContainer, { "--aspect": aspect, "--turns": turns, "--flip": mirrored ? -1 : 1 });
    this.#renderStreams(fragment);
    this.videoContainer.classList.toggle("sideways", fragment.turns % 2 === 1);
    this.stage.dataset.pictures = fragment.pictures;
    this.#muteButton.classList.toggle("dim", !fragment.sound);
    this.#zoom.setView(this.#zoom.scale);
    this.#renderedFragment = fragment;
  }

  /** Offers the recording's video streams. Boxes belong to the primary one, so the overlay is hidden on the others. */
  #renderStreams({ stream, secondary_streams: secondaryStreams }) {
    const select = this.#streamSelect;
    const isSecondary = secondaryStreams.includes(stream);
    if (select.dataset.streams !== secondaryStreams.join()) {
      select.dataset.streams = secondaryStreams.join();
      const options = secondaryStreams.map((index) => h("option", { value: `${index}` }, `Stream ${index}`));
      setChildren(select, h("option", { value: "" }, "Primary stream"), options);
    }
    select.hidden = !secondaryStreams.length;
    select.value = isSecondary ? stream : "";
    this.videoContainer.classList.toggle("secondary", isSecondary);
  }

  #selectRate(rateIndex) {
    this.#rateSelect.selectedIndex = clamp(rateIndex, 0, PLAYBACK_RATES.length - 1);
    this.video.defaultPlaybackRate = this.video.playbackRate = Number(this.#rateSelect.value);
    this.#rateSelect.blur();
  }

  #toggleBoxes() {
    this.#boxesButton.ariaPressed = this.#trackOverlay.toggleVisibility();
  }

  /** Multiplies the frame's scale by `factor`. Zooming in centres it on a track's box, if there is one. */
  #zoomBy(factor) {
    const [box] = factor > 1 ? this.#trackOverlay.boxes : [];
    this.#zoom.setView(this.#zoom.scale * factor, box && [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2]);
  }

  #renderZoom() {
    setIcon(
      this.#zoomButton,
      ...(this.#zoom.scale > 1 ? ["zoomOut", "Show the whole picture"] : ["zoomIn", "Zoom in (Z)"]),
    );
  }

  #toggleAudio() {
    this.audio.toggleEnabled();
    setIcon(
      this.#muteButton,
      this.audio.isEnabled ? "sound" : "mute",
      `Turn the sound ${this.audio.isEnabled ? "off" : "on"} (M)`,
    );
    if (this.audio.isEnabled && !this.currentFrame?.fragment.sound) showNotification("This footage has no sound.");
  }

  #toggleFullScreen() {
    return document.fullscreenElement ? document.exitFullscreen() : this.element.requestFullscreen();
  }

  /** Downloads the current frame as a PNG file. For reduced footage the server may return an earlier frame. */
  async #saveFrame() {
    if (!this.currentFrame) return;
    const { fragment, timeUs } = this.currentFrame;
    const response = await fetchResponse("frame", {
      ...buildPositionParams({ ...fragment, timeUs }),
      format: "png",
      stream: this.stream,
    });
    const frameUs = Number(response.headers.get("Seareel-Time-Us"));
    if (timeUs - frameUs > SECOND / 10) {
      const cause = fragment.pictures in REDUCTION_TEXT ? "This footage is reduced" : "This picture cannot be decoded";
      showNotification(`${cause}. Saved the last full picture, of ${formatTime(frameUs)}.`);
    }
    const nameParts = [
      fragment.camera,
      formatIsoTime(frameUs).replace(/[-:]/g, ""),
      response.headers.get("Seareel-Recording"),
    ];
    saveBlob(await response.blob(), `${nameParts.join("_")}.png`);
  }
}
