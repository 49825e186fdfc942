// The cells, bars and legend that show a calendar bin's rate. A bin whose rate is unknown never looks like a zero.

import { session } from "../core/api.js";
import { h } from "../core/dom.js";
import { DAY, HOUR, formatCount, formatDuration, formatIsoTime, formatNumber } from "../core/format.js";
import { buildViewLink } from "../core/router.js";

/** What can be counted, by route parameter. `getCount` and `getRate` take a bin, and return null if it is unknown. */
export const MEASURES = {
  animals: { noun: "animal", getCount: (bin) => bin.animals, getRate: (bin) => bin.animals_per_hour },
  events: {
    noun: "event",
    getCount: (bin) => (bin.usable_us ? bin.events : null),
    getRate: (bin) => (bin.usable_us ? (bin.events * HOUR) / bin.usable_us : null),
  },
};

const TEXT_BY_STATE = {
  zero: "None",
  untracked: "Not tracked",
  blind: "Blind",
  unrecorded: "Not recorded",
};

/** Returns "some" if the bin's rate is positive, and otherwise a key of TEXT_BY_STATE. */
export function getBinState(bin, measure) {
  const rate = measure.getRate(bin);
  if (rate != null) return rate ? "some" : "zero";
  return bin.usable_us ? "untracked" : bin.blind_us ? "blind" : "unrecorded";
}

/** Returns the highest rate of `bins`, or 0 if none is known. */
export function findMaxRate(bins, measure) {
  return bins.reduce((maxRate, bin) => Math.max(maxRate, measure.getRate(bin)), 0);
}

/** Formats a rate so that a small positive one is not rounded to zero. */
export function formatRate(rate) {
  return rate < 10 ? rate.toLocaleString("en", { maximumSignificantDigits: 2 }) : formatNumber(rate);
}

/**
 * Returns the bin's count and usable time, such as "12 animals in 3 h", or the reason why the count is unknown.
 * `isBrief` omits the noun.
 */
export function describeBin(bin, measure, isBrief = false) {
  const [state, count] = [getBinState(bin, measure), measure.getCount(bin)];
  if (state === "untracked" && !isBrief) return `Not tracked, ${formatCount(bin.events, "event")}`;
  if (count == null) return TEXT_BY_STATE[state];
  const prefix = measure === MEASURES.animals && bin.is_lower_bound ? "≥ " : "";
  return `${prefix}${isBrief ? formatNumber(count) : formatCount(count, measure.noun)} in ${formatDuration(bin.usable_us)}`;
}

/** Returns the route parameters of a bin of `camera`. A bin of several days is narrowed to the camera's footage. */
export function buildRangeParams(camera, { start_us: startUs, end_us: endUs }) {
  const footage = session.cameras.find(({ name }) => name === camera);
  if (endUs - startUs > 1.5 * DAY && footage?.start_us < endUs && footage.end_us > startUs) {
    // Whole hours are removed, so that the range still starts on a local hour.
    startUs += HOUR * Math.max(0, Math.floor((footage.start_us - startUs) / HOUR));
    endUs -= HOUR * Math.max(0, Math.floor((endUs - footage.end_us) / HOUR));
  }
  return { camera, start: formatIsoTime(startUs), end: formatIsoTime(endUs) };
}

/**
 * Creates the cell or bar of `bin`, as `className` selects. It links to the footage, if there is any. The CSS property
 * `--fraction` is its rate over `maxRate`. `caption` says which time it is.
 */
export function createBinElement(className, bin, { camera, measure, maxRate, caption }, ...children) {
  const [state, rate] = [getBinState(bin, measure), measure.getRate(bin)];
  const details = [
    describeBin(bin, measure),
    rate && `${formatRate(rate)} per hour`,
    bin.deleted_us && `${formatDuration(bin.deleted_us)} of video deleted`,
  ];
  const text = `${caption}: ${details.filter(Boolean).join(", ")}`;
  const attributes = { title: text, "aria-label": text, style: { "--fraction": rate ? rate / maxRate : 0 } };
  if (state === "unrecorded") return h(`span.${className}.${state}`, { ...attributes, role: "img" }, children);
  const selector = `a.${className}.${state}${bin.deleted_us ? ".has-deleted-video" : ""}`;
  const href = buildViewLink("watch", { ...buildRangeParams(camera, bin), mode: bin.events > 0 && "events" });
  return h(selector, { ...attributes, href }, children);
}

/** Formats the local time at which `bin` starts: its day, and its hour if bins of `binHours` are under a day. */
export function formatBinStart(bin, binHours) {
  return binHours < 24 ? `${bin.name.replace("T", " ")}:00` : bin.name.slice(0, 10);
}

/** Creates the legend of the cells of `bins`: the colour scale up to `maxRate`, and the other states that occur. */
export function createCellLegend(bins, measure, maxRate) {
  const states = new Set(bins.map((bin) => getBinState(bin, measure)));
  return h(
    "ul.legend",
    {},
    maxRate > 0 && h("li", {}, h("i.colour-scale"), `up to ${formatRate(maxRate)} per hour`),
    Object.entries(TEXT_BY_STATE).map(([state, text]) => states.has(state) && h("li", {}, h(`i.cell.${state}`), text)),
    bins.some((bin) => bin.deleted_us) && h("li", {}, h("i.cell.has-deleted-video"), "Video deleted"),
  );
}
