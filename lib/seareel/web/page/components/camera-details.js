// One camera in the overview's period: its calendar, its coverage and storage, and its newest events and firings.

import { getJson } from "../core/api.js";
import { h, setChildren } from "../core/dom.js";
import { formatBytes, formatCount, formatDuration, formatIsoTime, formatTime } from "../core/format.js";
import { buildViewLink } from "../core/router.js";
import {
  buildRangeParams,
  createBinElement,
  createCellLegend,
  findMaxRate,
  formatBinStart,
} from "./activity-charts.js";
import { buildWatchLink, createIntervalCard, formatFiring } from "./cards.js";
import { createPager } from "./pager.js";

const RECENT_ITEM_COUNT = 2;
const DAYS_PER_PAGE = 7;
const TEXT_BY_COVERAGE_STATE = {
  usable: "Usable",
  blind: "Blind",
  unrecorded: "Not recorded",
  deleted: "Video deleted",
};

/**
 * Creates the details of `series`, a camera of the comparison. The calendar starts at the day with index `dayOffset`,
 * and `onDayOffsetChange` receives the index of another page.
 */
export function createCameraDetails(series, { period, measure, dayOffset, onDayOffsetChange, signal }) {
  const { camera, timezone, total } = series;
  const range = { camera, start: formatIsoTime(total.start_us), end: formatIsoTime(total.end_us) };
  const linkRange = buildRangeParams(camera, total);
  const links = ["Watch", "Review", "Tracks", "Counts"].map((text) => {
    const params = text === "Review" ? { camera, time: linkRange.start } : linkRange;
    return h("a.button", { href: buildViewLink(text.toLowerCase(), params) }, text);
  });
  const calendarElement = h("div.stack");
  const loadCalendar = (offset) =>
    loadInto(calendarElement, async () => {
      const query = { camera, ...period, timezone, offset, limit: DAYS_PER_PAGE };
      const calendar = await getJson("calendar", query, signal);
      if (!calendar.day_count) return h("p.dim", {}, "No footage in this period.");
      const onChange = (newOffset) => (onDayOffsetChange(newOffset), loadCalendar(newOffset));
      return [
        createCalendar(calendar, series, measure),
        calendar.day_count > DAYS_PER_PAGE &&
          createPager({ offset, limit: DAYS_PER_PAGE, total: calendar.day_count, noun: "recorded day", onChange }),
      ];
    });
  loadCalendar(dayOffset);
  return [
    h("div.row.spread", {}, h("h2", {}, camera), h("div.segmented", {}, links)),
    h("div.live", { "data-camera": camera }),
    total.untracked_us > 0 && loadInto(h("div"), () => createUntrackedNote(total, range, signal)),
    calendarElement,
    h(
      "div.facts",
      {},
      loadInto(h("div"), () => createTotals(total, range, signal)),
      loadInto(h("div.newest"), () => createRecentItems(total, range, signal)),
    ),
  ];
}

/** Returns `element`, and fills it with the result of `createChildren`, or with its error and a way to retry. */
function loadInto(element, createChildren) {
  const retryButton = h("button.quiet", { onclick: () => loadInto(element, createChildren) }, "Try again");
  createChildren().then(
    (children) => setChildren(element, children),
    (error) => setChildren(element, h("p.problem", { role: "alert" }, error.message, " ", retryButton)),
  );
  return element;
}

/** Creates the grid of days and hours, headed by a bar for each hour of the day. */
function createCalendar({ hours, days }, { camera, timezone }, measure) {
  const [maxHourRate, maxCellRate] = [hours, days.flat()].map((bins) => findMaxRate(bins, measure));
  const createHourBar = (bin) => {
    const caption = `${bin.name}:00 ${timezone} on all days (opens the busiest)`;
    return createBinElement("hour", bin, { camera, measure, maxRate: maxHourRate, caption }, h("small", {}, bin.name));
  };
  const createCell = (bin) => {
    const caption = `${formatBinStart(bin, 1)} ${timezone}`;
    return createBinElement("cell", bin, { camera, measure, maxRate: maxCellRate, caption });
  };
  const createDayLabel = ({ name }) => h("small.day", {}, h("span", {}, name.slice(0, 5)), name.slice(5, 10));
  return [
    h("h3", {}, `${measure.noun}s per usable hour`, h("small.dim", {}, ` · hours in ${timezone}`)),
    h(
      "div.calendar",
      { style: { "--day-count": days.length } },
      h("small.day", {}, "All days"),
      hours.map(createHourBar),
      days.map((day) => [createDayLabel(day[0]), day.map(createCell)]),
    ),
    createCellLegend(days.flat(), measure, maxCellRate),
  ];
}

async function createUntrackedNote(total, range, signal) {
  const recordingCount = await getJson("untracked", range, signal);
  return h(
    "p.warning",
    {},
    `${formatDuration(total.untracked_us)} of events ${recordingCount ? "has no tracks yet" : "could not be tracked"}, `,
    "so the animals in it are not counted.",
    recordingCount > 0 && [
      " Run ",
      h("code", {}, "seareel tracks fill"),
      ` to track ${formatCount(recordingCount, "recording")}.`,
    ],
  );
}

/** Creates the table of the period's time by state, and of its storage. */
async function createTotals(total, range, signal) {
  const [stats] = await getJson("overview", range, signal);
  const durations = Object.entries(TEXT_BY_COVERAGE_STATE).map(([state, text]) => [text, total[`${state}_us`]]);
  const rows = durations.filter(([, durationUs]) => durationUs).map(([text, us]) => [text, formatDuration(us)]);
  if (stats) rows.push(["Stored", formatBytes(stats.stored_bytes)], ["Source files", formatBytes(stats.source_bytes)]);
  return h(
    "dl.pairs",
    {},
    rows.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/** Creates the cards of the period's newest events, and the links to its newest cue firings. */
async function createRecentItems(total, range, signal) {
  const { camera } = range;
  const events = [];
  for (let beforeUs = total.end_us; events.length < Math.min(RECENT_ITEM_COUNT, total.events);) {
    const event = await getJson("event", { camera, time: formatIsoTime(beforeUs), which: "previous" }, signal);
    if (!event) break;
    events.push(event);
    beforeUs = event.start_us;
  }
  const firings = await getJson("firings", { ...range, limit: RECENT_ITEM_COUNT }, signal);
  const createFiringLink = (firing) =>
    h(
      "a.firing-line.target",
      { href: buildWatchLink(camera, firing.time_us) },
      h("i.swatch.firing"),
      `${formatTime(firing.time_us)} ${formatFiring(firing)}`,
    );
  return [
    events.length + firings.length > 0 && h("small.dim", {}, "Newest events, in UTC"),
    events.map((event) => createIntervalCard(event)),
    firings.map(createFiringLink),
  ];
}
