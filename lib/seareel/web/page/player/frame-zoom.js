// Zooms and pans the frame with the wheel, a pinch or a drag.

import { setStyle } from "../core/dom.js";
import { clamp } from "../core/format.js";

export const MAX_ZOOM = 8;
const DRAG_THRESHOLD_PIXELS = 4;

/** Resizes `picture` within `stage`. It is resized rather than transformed, so that lines and text keep their size. */
export class FrameZoom {
  scale = 1;
  /** The point of the frame that is at the centre of the stage, as fractions of its width and height. */
  #centre = [0.5, 0.5];
  /** Maps the id of each pointer that is down to its [clientX, clientY]. */
  #pointers = new Map();
  #dragPixels = 0;
  #stage;
  #picture;
  #onChange;

  constructor(stage, picture, onChange, signal) {
    [this.#stage, this.#picture, this.#onChange] = [stage, picture, onChange];
    const onwheel = (event) => {
      // At the limit, the wheel scrolls the page.
      if (this.scale === 1 && event.deltaY >= 0 && !event.ctrlKey) return;
      event.preventDefault();
      // A touchpad reports a pinch as small wheel steps with Ctrl.
      const exponent = clamp(-event.deltaY / (event.ctrlKey ? 100 : 400), -0.5, 0.5);
      this.#moveFrame(Math.exp(exponent), [event.clientX, event.clientY]);
    };
    stage.addEventListener("wheel", onwheel, { passive: false });
    picture.addEventListener("pointerdown", (event) => {
      if (!this.#pointers.size) this.#dragPixels = 0;
      this.#pointers.set(event.pointerId, [event.clientX, event.clientY]);
    });
    addEventListener("pointermove", (event) => this.#handlePointerMove(event), { signal });
    for (const eventName of ["pointerup", "pointercancel"])
      addEventListener(eventName, (event) => this.#pointers.delete(event.pointerId), { signal });
    // The click that ends a drag must not pause the video.
    const onclick = (event) => this.#dragPixels > DRAG_THRESHOLD_PIXELS && event.stopPropagation();
    picture.addEventListener("click", onclick, { capture: true });
    const resizeObserver = new ResizeObserver(() => this.setView(this.scale));
    resizeObserver.observe(stage);
    signal.addEventListener("abort", () => resizeObserver.disconnect());
  }

  /** Shows the frame at `scale` around `centre`, both clamped so that it fills as much of the stage as it can. */
  setView(scale, centre = this.#centre) {
    this.scale = clamp(scale, 1, MAX_ZOOM);
    setStyle(this.#stage, { "--zoom": this.scale });
    const [stageSize, pictureSize] = [this.#stage, this.#picture].map(getSize);
    this.#centre = centre.map((fraction, axis) => {
      const margin = Math.min(0.5, stageSize[axis] / pictureSize[axis] / 2 || 0.5);
      return clamp(fraction, margin, 1 - margin);
    });
    setStyle(this.#picture, { translate: this.#centre.map((fraction) => `${-100 * fraction}%`).join(" ") });
    this.#stage.classList.toggle("zoomed", this.scale > 1);
    this.#onChange();
  }

  /** Multiplies the scale by `factor`, and moves the frame's point at client position `source` to `target`. */
  #moveFrame(factor, source, target = source) {
    const scale = clamp(this.scale * factor, 1, MAX_ZOOM);
    const { x, y, width, height } = this.#stage.getBoundingClientRect();
    const [stageCentre, size] = [[x + width / 2, y + height / 2], getSize(this.#picture)];
    const centre = this.#centre.map((fraction, axis) => {
      const [sourceOffset, targetOffset] = [source, target].map((point) => point[axis] - stageCentre[axis]);
      return fraction + (sourceOffset - (targetOffset * this.scale) / scale) / size[axis];
    });
    this.setView(scale, centre);
  }

  #handlePointerMove(event) {
    const previous = this.#pointers.get(event.pointerId);
    if (!previous) return;
    const current = [event.clientX, event.clientY];
    this.#pointers.set(event.pointerId, current);
    const other = [...this.#pointers.values()].find((point) => point !== current);
    // An overlay that captures one pointer is drawing with it.
    const isDrawing = event.target.closest?.(".drawing.active") && event.buttons === 1;
    if (!other && (this.scale === 1 || isDrawing)) return;
    this.#dragPixels += measureDistance(previous, current);
    if (!other) return this.#moveFrame(1, previous, current);
    const [source, target] = [previous, current].map(([x, y]) => [(x + other[0]) / 2, (y + other[1]) / 2]);
    this.#moveFrame(measureDistance(current, other) / measureDistance(previous, other) || 1, source, target);
  }
}

function getSize(element) {
  const { width, height } = element.getBoundingClientRect();
  return [width, height];
}

function measureDistance([x1, y1], [x2, y2]) {
  return Math.hypot(x1 - x2, y1 - y2);
}
