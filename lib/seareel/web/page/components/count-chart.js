// A bar chart of counts with their intervals, above a strip of the time that could not be counted.
// Colours are attributes rather than styles, so that the SVG looks the same when it is saved.

import { createSvgElement } from "../core/dom.js";
import { formatNumber } from "../core/format.js";

const MARGIN = { left: 40, right: 8, top: 54 };
const PLOT_HEIGHT = 130;
const STRIP_HEIGHT = 14;
const HEIGHT = MARGIN.top + PLOT_HEIGHT + STRIP_HEIGHT + 56;
const MAX_SLOT_WIDTH = 72;
const MIN_LABEL_SPACING = 44;
const CHARACTER_WIDTH = 7;
/** The parts of the strip: [field of a row, label, colour token]. Deleted video overlaps the others. */
export const MISSING_TIME_PARTS = [
  ["unrecorded_seconds", "not recorded", "--line"],
  ["blind_seconds", "blind", "--blind"],
  ["untracked_seconds", "not tracked", "--firing"],
];
export const DELETED_TIME_PART = ["deleted_seconds", "video deleted", "--deleted"];

/**
 * Creates the chart of `bars`, at least `width` pixels wide and `minSlotWidth` for each bar. Each of `series` is
 * {field, colour, sign}: a field of the rows, a colour token, and 1 or -1 to draw it up or down. `describeBar(bar,
 * series)` returns {href, text}.
 */
export function createCountChart({ title, subtitle, bars, series, describeBar, width, minSlotWidth }) {
  const slotWidth = Math.min(
    MAX_SLOT_WIDTH,
    Math.max(minSlotWidth, (width - MARGIN.left - MARGIN.right) / bars.length),
  );
  const plotRight = MARGIN.left + slotWidth * bars.length;
  const chartWidth = Math.max(width, plotRight + MARGIN.right);
  const { ticks, getY } = computeScale(bars, series);
  const createGridLine = (tick) => [
    createSvgElement("path", {
      d: `M${MARGIN.left} ${getY(tick)}H${plotRight}`,
      stroke: getColour(tick ? "--raised" : "--dim"),
    }),
    createText(MARGIN.left - 6, getY(tick) + 4, formatNumber(Math.abs(tick)), { "text-anchor": "end" }),
  ];
  const createSlot = (bar, index) => {
    const slot = { left: MARGIN.left + index * slotWidth, width: slotWidth, getY };
    const links = series.map((entry) =>
      createBarLink(bar.row, entry, slot, describeBar(bar, entry), series.length > 1),
    );
    return [createMissingTimeStrip(bar.row, slot), links];
  };
  const attributes = {
    width: chartWidth,
    height: HEIGHT,
    "font-family": "sans-serif",
    "font-size": 12,
    "aria-label": title,
  };
  return createSvgElement(
    "svg",
    attributes,
    createSvgElement("rect", { width: chartWidth, height: HEIGHT, fill: getColour("--panel") }),
    createText(0, 14, title, { fill: getColour("--text"), "font-size": 14, "font-weight": 700 }),
    createText(0, 31, subtitle),
    ticks.map(createGridLine),
    bars.map(createSlot),
    createTimeLabels(bars, slotWidth),
    createLegend(bars),
  );
}

function getColour(token) {
  return getComputedStyle(document.documentElement).getPropertyValue(token);
}

function createText(x, y, text, attributes = {}) {
  return createSvgElement("text", { x, y, fill: getColour("--dim"), ...attributes }, text);
}

/** Returns whole-number `ticks` that span every count and interval, and `getY`, which maps a signed count to pixels. */
function computeScale(bars, series) {
  const extents = series.flatMap(({ field, sign }) =>
    bars.map(({ row }) => sign * (row[`${field}_high`] ?? row[field] ?? 0)),
  );
  const [min, max] = [Math.min(...extents, ...series.map(({ sign }) => Math.min(0, sign))), Math.max(1, ...extents)];
  const magnitude = 10 ** Math.max(0, Math.floor(Math.log10((max - min) / 4)));
  const step = magnitude * [1, 2, 5, 10].find((factor) => 4 * factor * magnitude >= max - min);
  const [first, last] = [Math.floor(min / step), Math.ceil(max / step)];
  return {
    ticks: Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step),
    getY: (count) => MARGIN.top + (PLOT_HEIGHT * (last - count / step)) / (last - first),
  };
}

/** Creates one bar with its interval, as a link that fills its column, or its half of it if `isTwoSided`. */
function createBarLink(row, { field, colour, sign }, { left, width, getY }, { href, text }, isTwoSided) {
  const [value, low, high] = ["", "_low", "_high"].map((suffix) => row[field + suffix]);
  const [top, bottom] = [MARGIN.top - 16, MARGIN.top + PLOT_HEIGHT + STRIP_HEIGHT + 6];
  const [areaTop, areaBottom] = !isTwoSided ? [top, bottom] : sign > 0 ? [top, getY(0)] : [getY(0), bottom];
  const area = { class: "area", x: left, y: areaTop, width, height: areaBottom - areaTop, fill: "transparent" };
  const shapes = [createSvgElement("title", {}, text), createSvgElement("rect", area)];
  const [centre, capWidth] = [left + width / 2, Math.min(8, width / 3)];
  if (value != null) {
    // A count of zero gets a stub, which distinguishes it from a count that is missing.
    const height = Math.max(2, Math.abs(getY(sign * value) - getY(0)));
    const bar = { x: left + 0.12 * width, y: sign > 0 ? getY(0) - height : getY(0), width: 0.76 * width, height };
    shapes.push(createSvgElement("rect", { ...bar, fill: getColour(colour), "fill-opacity": low === high ? 1 : 0.6 }));
  }
  const endY = high == null ? getY(sign * value) - sign * 12 : getY(sign * high);
  if (value != null && low !== high) {
    const drawCap = (y) => `M${centre - capWidth / 2} ${y}h${capWidth}`;
    const arrow = `M${centre - 3} ${endY + sign * 4}L${centre} ${endY}l3 ${sign * 4}`;
    const d = `${drawCap(getY(sign * low))}M${centre} ${getY(sign * low)}V${endY}${high == null ? arrow : drawCap(endY)}`;
    shapes.push(createSvgElement("path", { class: "interval", d, fill: "none", stroke: getColour("--text") }));
  }
  if (value && sign > 0 && high != null && width > CHARACTER_WIDTH * formatNumber(value).length + 6) {
    shapes.push(createText(centre, endY - 4, formatNumber(value), { "text-anchor": "middle", "font-size": 11 }));
  }
  return createSvgElement(href ? "a" : "g", { "aria-label": text, ...(href && { href }) }, shapes);
}

/** Creates the strip of one period, whose height is the period's length. Any missing time is at least a pixel. */
function createMissingTimeStrip(row, { left, width }) {
  const periodSeconds = (Date.parse(row.end) - Date.parse(row.start)) / 1000;
  const createPart = ([field, , colour], y, x, partWidth) => {
    const height = row[field] && Math.max(1, (STRIP_HEIGHT * row[field]) / periodSeconds);
    const part = height > 0 && createSvgElement("rect", { x, y, width: partWidth, height, fill: getColour(colour) });
    return [part, y + height];
  };
  const top = MARGIN.top + PLOT_HEIGHT + 6;
  let y = top;
  const parts = MISSING_TIME_PARTS.map((entry) => {
    const [part, bottom] = createPart(entry, y, left, width - 1);
    y = bottom;
    return part;
  });
  return [parts, createPart(DELETED_TIME_PART, top, left, (width - 1) / 2)[0]];
}

/** Labels as many periods as fit with their local date or, within a day, with their time. */
function createTimeLabels(bars, slotWidth) {
  const minStride = MIN_LABEL_SPACING / slotWidth;
  const stride = [1, 2, 3, 6, 12].find((count) => count >= minStride) ?? 24 * Math.ceil(minStride / 24);
  const isMidnight = ({ row }) => row.start.slice(11, 16) === "00:00";
  const anchorIndex = Math.max(0, bars.findIndex(isMidnight));
  return bars.map((bar, index) => {
    if ((index - anchorIndex) % stride) return undefined;
    const text = isMidnight(bar) ? bar.row.start.slice(5, 10) : bar.row.start.slice(11, 16);
    const attributes = { "text-anchor": "middle", fill: getColour(isMidnight(bar) ? "--text" : "--dim") };
    return createText(MARGIN.left + (index + 0.5) * slotWidth, HEIGHT - 34, text, attributes);
  });
}

/** Names the kinds of missing time that occur in `bars`. */
function createLegend(bars) {
  let x = MARGIN.left;
  const occurs = ([field]) => bars.some(({ row }) => row[field]);
  return [...MISSING_TIME_PARTS, DELETED_TIME_PART].filter(occurs).map(([, label, colour]) => {
    const swatch = createSvgElement("rect", { x, y: HEIGHT - 19, width: 11, height: 11, fill: getColour(colour) });
    const text = createText(x + 16, HEIGHT - 9, label);
    x += 28 + CHARACTER_WIDTH * 0.85 * label.length;
    return [swatch, text];
  });
}
