// Draws a timeline on a canvas. States differ in height and pattern, so they are distinguishable without colour.

import { DAY, HOUR, MINUTE, SECOND, formatTime } from "../core/format.js";

const MARKS_Y = 3;
export const [BARS_TOP_Y, BASELINE_Y] = [20, 66];
export const SPARSE_BAR_HEIGHT = 16;
/** Minimum heights in pixels, so that a camera that records a few minutes a day is visible across a year. */
const MIN_BAR_HEIGHT = { dense: 10, other: 6 };
/** The height of each state's bar, in drawing order. Events are last, so that no other bar can cover a narrow one. */
const BAR_HEIGHTS = {
  deleted: SPARSE_BAR_HEIGHT / 2,
  sparse: SPARSE_BAR_HEIGHT,
  blind: 1.75 * SPARSE_BAR_HEIGHT,
  dense: BASELINE_Y - BARS_TOP_Y,
};
const MIN_BAR_WIDTH = 2;
const MIN_TICK_SPACING_PIXELS = 90;
const TICK_STEPS_US = [
  ...[0.2, 0.5, 1, 2, 5, 10, 30].map((count) => count * SECOND),
  ...[1, 2, 5, 10, 30].map((count) => count * MINUTE),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 7, 14].map((count) => count * DAY),
];

/**
 * Draws the range from `start` to `end`: ticks, state bars, labels and firings. Bars come from the exact intervals if
 * the server sent them, and otherwise from `bins`.
 */
export function drawTimeline(
  canvas,
  start,
  end,
  { start_us: loadedStartUs, end_us: loadedEndUs, bins, bin_us, stretches: intervals, labels, firings, marksTruncated },
) {
  const { clientWidth: width, clientHeight: height } = canvas;
  if (!width) return;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  const style = getComputedStyle(canvas);
  const getColour = (name) => style.getPropertyValue(`--${name}`);
  const timeToX = (timeUs) => Math.min(width + 20, Math.max(-20, ((timeUs - start) / (end - start)) * width));
  const fillStyles = {
    dense: getColour("dense"),
    sparse: getColour("sparse"),
    blind: createHatchPattern(context, getColour("blind")),
    deleted: getColour("deleted"),
  };
  const drawBar = (state, startUs, endUs, bottom, barHeight) => {
    context.fillStyle = fillStyles[state];
    const [left, right] = [startUs, endUs].map(timeToX);
    const barWidth = Math.max(MIN_BAR_WIDTH, Math.round(right) - Math.round(left));
    context.fillRect(Math.round((left + right - barWidth) / 2), BASELINE_Y - bottom - barHeight, barWidth, barHeight);
  };

  context.font = `12px ${style.fontFamily}`;
  for (const [timeUs, text] of generateTicks(start, end, width)) {
    context.fillStyle = getColour("line");
    context.fillRect(Math.round(timeToX(timeUs)), BARS_TOP_Y, 1, height - BARS_TOP_Y);
    context.fillStyle = getColour("dim");
    if (timeToX(timeUs) + 8 + context.measureText(text).width < width)
      context.fillText(text, timeToX(timeUs) + 5, height - 5);
  }
  // The dots mean "not recorded", so time that has not been loaded stays blank.
  for (let dotX = Math.ceil(timeToX(loadedStartUs) / 6) * 6; dotX < timeToX(loadedEndUs); dotX += 6)
    context.fillRect(dotX, BASELINE_Y - 2, 2, 2);

  if (intervals) {
    for (const [state, barHeight] of Object.entries(BAR_HEIGHTS)) {
      for (const interval of intervals)
        if (interval.state === state) drawBar(state, interval.start_us, interval.end_us, 0, barHeight);
    }
  } else {
    for (const bin of bins) {
      let bottom = 0;
      for (const state of Object.keys(BAR_HEIGHTS)) {
        const fraction = bin[`${state}_us`] / bin_us;
        if (!fraction) continue;
        const barHeight =
          state === "dense"
            ? Math.max(MIN_BAR_HEIGHT.dense, (BASELINE_Y - BARS_TOP_Y - bottom) * Math.sqrt(fraction))
            : Math.max(MIN_BAR_HEIGHT.other, SPARSE_BAR_HEIGHT * fraction);
        drawBar(state, bin.start_us, bin.start_us + bin_us, bottom, barHeight);
        bottom += barHeight + 1;
      }
    }
  }

  context.fillStyle = getColour("label");
  for (const label of labels.filter((candidate) => candidate.verdict !== "nothing")) {
    context.beginPath();
    context.arc(timeToX(label.start_us), MARKS_Y + 7, 4, 0, 2 * Math.PI);
    context.fill();
    context.fillRect(timeToX(label.start_us), MARKS_Y + 6, timeToX(label.end_us) - timeToX(label.start_us), 2);
  }
  context.fillStyle = getColour("firing");
  for (const { time_us } of firings) context.fill(new Path2D(`M${timeToX(time_us) - 6} ${MARKS_Y}h12l-6 13z`));
  if (marksTruncated) {
    const text = "Zoom in to see every label and firing";
    context.clearRect(0, 0, context.measureText(text).width + 12, BARS_TOP_Y - 2);
    context.fillStyle = getColour("text");
    context.fillText(text, 4, 13);
  }
}

/** Returns a canvas pattern of diagonal lines in `colour`. */
function createHatchPattern(context, colour) {
  const tile = new OffscreenCanvas(6, 6).getContext("2d");
  Object.assign(tile, { strokeStyle: colour, lineWidth: 1.5 });
  tile.stroke(new Path2D("M-1 7L7 -1M-1 1L1 -1M5 7L7 5"));
  return context.createPattern(tile.canvas, "repeat");
}

/** Yields [timeUs, text] for each axis tick, at round UTC times spaced to fit `width` pixels. */
function* generateTicks(start, end, width) {
  const minStepUs = ((end - start) / width) * MIN_TICK_SPACING_PIXELS;
  const step = TICK_STEPS_US.find((stepUs) => stepUs >= minStepUs);
  if (step) {
    for (let timeUs = Math.ceil(start / step) * step; timeUs < end; timeUs += step) {
      yield [
        timeUs,
        timeUs % DAY
          ? formatTime(timeUs, step < SECOND ? 21 : step < MINUTE ? 19 : 16).slice(11)
          : formatTime(timeUs, 10),
      ];
    }
    return;
  }
  const stepMonths = [1, 2, 3, 6, 12, 24, 60].find((count) => count * 30 * DAY >= minStepUs) ?? 120;
  const year = Math.floor(new Date(start / 1000).getUTCFullYear() / 10) * 10;
  for (let month = 0, timeUs; (timeUs = Date.UTC(year, month) * 1000) < end; month += stepMonths) {
    if (timeUs >= start) yield [timeUs, formatTime(timeUs, stepMonths < 12 ? 7 : 4)];
  }
}
