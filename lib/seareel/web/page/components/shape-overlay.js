// An SVG overlay for drawing boxes, lines and polygons on an image. Coordinates are fractions of its width and height.

import { createSvgElement, setChildren } from "../core/dom.js";
import { clamp } from "../core/format.js";

const MIN_BOX_SIZE = 0.01;
const MIN_LINE_LENGTH = 0.02;

/** Converts a box to the four points of a polygon. */
export function getBoxCorners([left, top, right, bottom]) {
  return [
    [left, top],
    [right, top],
    [right, bottom],
    [left, bottom],
  ];
}

export class ShapeOverlay {
  element = createSvgElement("svg", { class: "drawing", viewBox: "0 0 1 1", preserveAspectRatio: "none" });
  /** Whether a drag draws a line, for `onLine`, instead of a box. */
  drawsLine = false;
  #shapes = [];

  /**
   * A drag calls `onDragStart` on each move and `onBox(box)` or `onLine(points)` at its end; a click calls
   * `onPoint(point)`. Without `onBox` the overlay is read-only.
   */
  constructor({ onDragStart, onBox, onLine, onPoint } = {}) {
    if (!onBox) return;
    let dragStart;
    const createShape = (event) =>
      (this.drawsLine ? createLine : createBox)(dragStart, this.#getPointerPosition(event));
    this.element.classList.add("active");
    this.element.addEventListener("pointerdown", (event) => {
      if (event.button) return;
      this.element.setPointerCapture(event.pointerId);
      dragStart = this.#getPointerPosition(event);
    });
    this.element.addEventListener("pointermove", (event) => {
      const shape = dragStart && createShape(event);
      if (!shape) return;
      onDragStart?.();
      this.#renderShapes([...this.#shapes, { points: this.drawsLine ? shape : getBoxCorners(shape), kind: "draft" }]);
    });
    this.element.addEventListener("pointercancel", () => {
      dragStart = undefined;
      this.#renderShapes(this.#shapes);
    });
    this.element.addEventListener("pointerup", (event) => {
      if (!dragStart) return;
      const shape = createShape(event);
      this.#renderShapes(this.#shapes);
      if (shape) (this.drawsLine ? onLine : onBox)(shape);
      else onPoint?.(dragStart);
      dragStart = undefined;
    });
  }

  /** Replaces the displayed shapes. Each is {points, kind}, where `kind` is a CSS class. */
  setShapes(shapes) {
    this.#renderShapes((this.#shapes = shapes));
  }

  #renderShapes(shapes) {
    setChildren(
      this.element,
      shapes.map(({ points, kind }) => createSvgElement("polygon", { points: points.join(" "), class: kind })),
    );
  }

  #getPointerPosition({ clientX, clientY }) {
    const { left, top, width, height } = this.element.getBoundingClientRect();
    return [(clientX - left) / width, (clientY - top) / height].map((fraction) =>
      Number(clamp(fraction, 0, 1).toFixed(4)),
    );
  }
}

/** Returns [start, end], or undefined if they are closer than MIN_LINE_LENGTH. */
export function createLine(start, end) {
  return Math.hypot(start[0] - end[0], start[1] - end[1]) < MIN_LINE_LENGTH ? undefined : [start, end];
}

/** Returns [left, top, right, bottom] for two opposite corners, or undefined if a side is below MIN_BOX_SIZE. */
function createBox([x1, y1], [x2, y2]) {
  if (Math.abs(x1 - x2) < MIN_BOX_SIZE || Math.abs(y1 - y2) < MIN_BOX_SIZE) return undefined;
  return [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
}
