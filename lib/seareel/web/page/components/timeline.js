// A camera's interactive timeline. It zooms from years to seconds, snaps to its marks, and previews what a click opens.

import { buildApiUrl, coalesceCalls, fetchResponse, getJson } from "../core/api.js";
import { h, setChildren, setStyle } from "../core/dom.js";
import { DAY, HOUR, MINUTE, SECOND, clamp, formatDuration, formatIsoTime, formatTime } from "../core/format.js";
import { registerShortcuts } from "../core/shortcuts.js";
import { buildPositionParams } from "../player/position.js";
import { createLegend, formatFiring, formatLabel } from "./cards.js";
import { drawTimeline } from "./timeline-renderer.js";
import { findSnapTarget } from "./timeline-snapping.js";

const SPAN_LIMITS_US = [2 * SECOND, 40 * 365 * DAY];
const START_LIMITS_US = [Date.UTC(1930, 0) * 1000, Date.UTC(2130, 0) * 1000];
const ZOOM_PRESETS = [
  ["Year", 365 * DAY],
  ["Month", 30 * DAY],
  ["Day", DAY],
  ["Hour", HOUR],
  ["Minute", MINUTE],
];
const STATE_TEXT = {
  dense: "event",
  sparse: "no change seen",
  blind: "blind",
  deleted: "video deleted",
  unrecorded: "not recorded",
};
const MAX_MARK_COUNT = 1000;
const SNAP_PIXELS = { mouse: 6, touch: 22 };

/** Shows the coverage, labels and cue firings of one camera between `start` and `end`, in microseconds. */
export class Timeline {
  #canvas = h("canvas", { role: "img", "aria-label": "Timeline. Click to seek, drag to pan, and scroll to zoom." });
  #playhead = h("div.playhead", { hidden: true });
  #cursor = h("div.cursor", { hidden: true });
  #previewImage = h("img", { alt: "", hidden: true });
  #tooltipCaption = h("div");
  #previewError = h("div.problem");
  #tooltip = h("div.hover", { hidden: true }, this.#previewImage, this.#tooltipCaption, this.#previewError);
  #rangeLabel = h("span.dim");
  #errorBar = h("div.row.problem", { hidden: true, role: "alert" });
  #data = { bins: [], labels: [], firings: [] };
  /** What a click at the pointer would open, or undefined while there is no tooltip. */
  #hoverTarget;
  #previewedTarget;
  #playheadUs;

  /**
   * `onSeek(timeUs, recording)` is called on a click. `onRangeChange` is called after the visible range is loaded and
   * drawn.
   */
  constructor(camera, [start, end], { onSeek, onRangeChange, signal }) {
    Object.assign(this, { camera, onSeek, onRangeChange, signal });
    const createZoomButton = (text, title, onclick) => h("button.quiet", { onclick, title }, text);
    const zoomButtons = [
      createZoomButton("All", "All the footage (0)", () => this.zoomToFit()),
      ZOOM_PRESETS.map(([text, spanUs]) => createZoomButton(text, null, () => this.#zoomToSpan(spanUs))),
      createZoomButton("−", "Zoom out (-)", () => this.#zoomToSpan(3 * this.spanUs)),
      createZoomButton("+", "Zoom in (+)", () => this.#zoomToSpan(this.spanUs / 3)),
    ];
    this.element = h(
      "section.timeline",
      {},
      h("div.row.spread", {}, this.#rangeLabel, h("div.zooms", {}, zoomButtons)),
      h("div.track", {}, this.#canvas, this.#cursor, this.#playhead, this.#tooltip),
      this.#errorBar,
      createLegend("dense", "sparse", "blind", "deleted", "unrecorded", "label", "firing"),
    );
    this.#addCanvasListeners();
    this.setRange(start, end);
    const shortcuts = [
      [["-", "+", "="], "Zoom out or in", (index) => this.#zoomToSpan(index ? this.spanUs / 3 : this.spanUs * 3)],
      [["0"], "Show all the footage", () => this.zoomToFit()],
    ];
    registerShortcuts("Timeline", shortcuts, signal);
  }

  get spanUs() {
    return this.end - this.start;
  }

  /** Sets the visible range, clamped to the limits, and reloads its data. */
  setRange(start, end) {
    const spanUs = clamp(end - start, ...SPAN_LIMITS_US);
    this.start = Math.round(clamp((start + end - spanUs) / 2, ...START_LIMITS_US));
    this.end = Math.round(this.start + spanUs);
    this.#rangeLabel.textContent = `${formatTime(this.start, spanUs < DAY ? 19 : 10)} UTC + ${formatDuration(spanUs)}`;
    this.#renderCanvas();
    this.reloadData();
  }

  zoomToFit() {
    this.setRange(...getPaddedRange(this.camera));
  }

  /**
   * Moves the playhead to `timeUs`. If that is outside the visible range, scrolls to it only when the playhead was
   * visible before or `forceScroll` is set, so that playback does not undo the user's panning.
   */
  movePlayhead(timeUs, forceScroll = false) {
    const isInRange = (time) => time >= this.start && time <= this.end;
    const shouldScroll = !isInRange(timeUs) && (forceScroll || isInRange(this.#playheadUs));
    this.#playheadUs = timeUs;
    if (shouldScroll) this.setRange(timeUs - this.spanUs / 10, timeUs + 0.9 * this.spanUs);
    this.#positionPlayhead();
  }

  /** Reloads and redraws the visible range, or shows why that failed. */
  reloadData = coalesceCalls(async () => {
    try {
      await this.#loadData();
      this.#errorBar.hidden = true;
    } catch (error) {
      const retryButton = h("button", { onclick: () => this.reloadData() }, "Try again");
      setChildren(this.#errorBar, `The timeline is out of date: ${error.message}`, retryButton).hidden = false;
    }
  });

  /** Fetches the data for the visible range, plus a quarter of it on each side, and redraws. */
  async #loadData() {
    const [start, end] = [formatIsoTime(this.start - this.spanUs / 4), formatIsoTime(this.end + this.spanUs / 4)];
    const range = { camera: this.camera.name, start, end };
    const [timeline, labels, ...firings] = await Promise.all([
      getJson("timeline", { ...range, bins: clamp(Math.round(innerWidth * 0.75), 100, 2000) }, this.signal),
      getJson("labels", { ...range, limit: MAX_MARK_COUNT }, this.signal),
      ...[range.camera, ""].map((camera) =>
        getJson("firings", { ...range, camera, limit: MAX_MARK_COUNT }, this.signal),
      ),
    ]);
    const marksTruncated = [labels, ...firings].some((marks) => marks.length === MAX_MARK_COUNT);
    this.#data = { ...timeline, labels, firings: firings.flat(), marksTruncated };
    this.#renderCanvas();
    await this.onRangeChange(this.#data);
  }

  /** Zooms to `spanUs`, centred on the playhead if it is visible and otherwise on the middle of the range. */
  #zoomToSpan(spanUs) {
    const centre =
      this.#playheadUs >= this.start && this.#playheadUs <= this.end ? this.#playheadUs : this.start + this.spanUs / 2;
    this.setRange(centre - spanUs / 2, centre + spanUs / 2);
  }

  #renderCanvas() {
    drawTimeline(this.#canvas, this.start, this.end, this.#data);
    this.#positionPlayhead();
  }

  #positionPlayhead() {
    this.#positionLine(this.#playhead, this.#playheadUs);
  }

  #positionLine(element, timeUs) {
    const fraction = (timeUs - this.start) / this.spanUs;
    element.hidden = !(fraction >= 0 && fraction <= 1);
    setStyle(element, { left: `${100 * fraction}%` });
  }

  /** Returns what the pointer of `event` selects. */
  #findTarget(event) {
    const usPerPixel = this.spanUs / this.#canvas.clientWidth;
    const toleranceUs = (SNAP_PIXELS[event.pointerType] ?? SNAP_PIXELS.mouse) * usPerPixel;
    return findSnapTarget(this.#data, { timeUs: this.#getPointerTime(event), y: event.offsetY, toleranceUs });
  }

  /** Opens `target`. A bin does not say where its events are, so the first of them is looked up. */
  async #seekToTarget({ timeUs, state, mark, isBin, recording }) {
    if (!isBin || state !== "dense") return this.onSeek(timeUs, recording);
    const range = { start: formatIsoTime(mark.start_us), end: formatIsoTime(mark.end_us) };
    const [event] = await getJson("events", { camera: this.camera.name, ...range, limit: 1 }, this.signal);
    this.onSeek(Math.max(timeUs, event?.start_us ?? timeUs));
  }

  #getPointerTime({ clientX }) {
    const { left, width } = this.#canvas.getBoundingClientRect();
    return Math.round(this.start + ((clientX - left) / width) * this.spanUs);
  }

  /** Handles resizing, click to seek, drag to pan, hover, and wheel to zoom. */
  #addCanvasListeners() {
    const canvas = this.#canvas;
    const resizeObserver = new ResizeObserver(() => this.#renderCanvas());
    resizeObserver.observe(canvas);
    this.signal.addEventListener("abort", () => resizeObserver.disconnect());
    let drag;
    canvas.addEventListener("pointerdown", (event) => {
      if (event.button) return;
      canvas.setPointerCapture(event.pointerId);
      drag = { x: event.clientX, timeUs: this.#getPointerTime(event), target: this.#findTarget(event), moved: false };
    });
    canvas.addEventListener("pointermove", (event) => {
      if (!drag) return this.#showTooltip(event);
      drag.moved ||= Math.abs(event.clientX - drag.x) > 4;
      const shiftUs = drag.timeUs - this.#getPointerTime(event);
      if (drag.moved) this.setRange(this.start + shiftUs, this.end + shiftUs);
      if (drag.moved) this.#hideTooltip();
    });
    canvas.addEventListener("pointerup", () => {
      if (drag && !drag.moved) this.#seekToTarget(drag.target);
      drag = undefined;
    });
    canvas.addEventListener("pointercancel", () => (drag = undefined));
    canvas.addEventListener("pointerleave", () => this.#hideTooltip());
    const onwheel = (event) => {
      event.preventDefault();
      const pivotUs = this.#getPointerTime(event);
      const factor =
        clamp(this.spanUs * Math.exp(clamp(event.deltaY, -200, 200) / 300), ...SPAN_LIMITS_US) / this.spanUs;
      const start = pivotUs - (pivotUs - this.start) * factor + (event.deltaX / canvas.clientWidth) * this.spanUs;
      this.setRange(start, start + this.spanUs * factor);
      this.#hideTooltip();
    };
    canvas.addEventListener("wheel", onwheel, { passive: false });
  }

  /** Shows the time, state, labels, firings and thumbnail of what the pointer of `event` selects. */
  #showTooltip(event) {
    const target = (this.#hoverTarget = this.#findTarget(event));
    const { timeUs, state, mark, isBin, labels, firings } = target;
    const binStates = Object.keys(STATE_TEXT).filter((binState) => isBin && mark[`${binState}_us`]);
    const lines = [
      h("time", {}, formatTime(timeUs)),
      isBin
        ? binStates.map((binState) => `${formatDuration(mark[`${binState}_us`])} ${STATE_TEXT[binState]}`)
        : STATE_TEXT[state],
      labels.slice(0, 3).map(formatLabel),
      firings.slice(0, 3).map(formatFiring),
    ];
    setChildren(
      this.#tooltipCaption,
      lines.flat().map((line) => h("div", {}, line)),
    );
    setStyle(this.#tooltip, { left: `${clamp(event.offsetX, 100, this.#canvas.clientWidth - 100)}px` });
    this.#positionLine(this.#cursor, timeUs);
    this.#tooltip.hidden = false;
    // Along one bar, the last preview stays until the next is loaded. That of another bar would mislead.
    if (this.#previewedTarget?.mark !== mark || this.#previewedTarget?.state !== state)
      [this.#previewImage.hidden, this.#previewError.textContent] = [true, ""];
    this.#loadPreview();
  }

  #hideTooltip() {
    this.#hoverTarget = undefined;
    this.#tooltip.hidden = this.#cursor.hidden = true;
  }

  #loadPreview = coalesceCalls(async () => {
    const target = this.#hoverTarget;
    if (!["dense", "sparse", "blind"].includes(target?.state)) return;
    const { timeUs, state, mark, isBin, recording } = target;
    const params = { ...buildPositionParams({ camera: this.camera.name, timeUs, recording }), width: 240 };
    // A bin may contain both footage and gaps, so any frame in it is accepted.
    if (isBin) params.end = formatIsoTime(mark.end_us);
    if (mark && state === "dense")
      [params.event_start, params.event_end] = [mark.start_us, mark.end_us].map(formatIsoTime);
    const url = buildApiUrl("thumbnail", params);
    if (this.#previewImage.src !== url || !this.#previewImage.naturalWidth) this.#previewImage.src = url;
    // An image does not reveal why it failed to load, such as that its tier is offline, so the request is repeated.
    const errorMessage = await this.#previewImage
      .decode()
      .catch(() => fetchResponse("thumbnail", params, { signal: this.signal }))
      .then(
        () => "",
        (error) => error.message,
      );
    this.#previewedTarget = target;
    if (this.#hoverTarget?.mark !== mark || this.#hoverTarget?.state !== state) return;
    this.#previewImage.hidden = !this.#previewImage.naturalWidth;
    this.#previewError.textContent = errorMessage;
  });
}

/** Returns [start, end] in microseconds, with a margin of 2% on each side. */
export function getPaddedRange({ start_us, end_us }) {
  const margin = (end_us - start_us) / 50;
  return [start_us - margin, end_us + margin];
}
