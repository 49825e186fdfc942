// The counts view: charts of one camera's MaxN, tracks and passages, with their intervals and the missing time.

import { buildWatchLink } from "../components/cards.js";
import { DELETED_TIME_PART, MISSING_TIME_PARTS, createCountChart } from "../components/count-chart.js";
import {
  createCameraField,
  createField,
  createForm,
  createRangeFields,
  createSelect,
  findCameraWithFootage,
  submitForm,
} from "../components/forms.js";
import { fetchResponse, getJson } from "../core/api.js";
import { createEmptyState, h, saveBlob, setChildren } from "../core/dom.js";
import { SECOND, formatCount, formatDuration, formatIsoTime, formatNumber, parseTime } from "../core/format.js";
import { buildViewLink, navigateTo } from "../core/router.js";

/** The API's name for the counts of all animals. */
const ANY_ANIMAL = "(any)";
const PERIODS = [
  ["1h", "Hour"],
  ["day", "Day"],
];
const MIN_MOUSE_SLOT_WIDTH = 6;
const MIN_TOUCH_SLOT_WIDTH = 44;
/** Each series names the field of a row that it draws, and the field of a bar that has its footage. */
const CHARTS = [
  { title: "MaxN", series: [{ field: "max_n", label: "MaxN", moment: "peak", colour: "--dense", sign: 1 }] },
  {
    title: "Passages",
    series: [
      { field: "forward", label: "forward", moment: "first_forward", colour: "--good", sign: 1 },
      { field: "back", label: "back", moment: "first_back", colour: "--sparse", sign: -1 },
    ],
  },
  { title: "Tracks", series: [{ field: "tracks", label: "tracks", moment: "peak", colour: "--link", sign: 1 }] },
];
const EXPLANATIONS = {
  MaxN: "The most in view at once. A bar leads to that moment.",
  Passages: "Crossings of the counting line: forward is up, and back is down. A bar leads to the first.",
  Tracks: "An animal that leaves and returns has a track each time.",
};

/** Renders the charts of `params.name` by `params.period`. Without a range, they show the camera's latest footage. */
export async function renderCountsView(root, params, signal) {
  const camera = findCameraWithFootage(root, params.camera);
  if (!camera) return;
  const { start, end, origin, name = ANY_ANIMAL, period = "1h", timezone = camera.timezone || "UTC" } = params;
  const query = { camera: camera.name, start, end, origin, name, period, timezone };
  const toolbar = createToolbar(query, camera);
  const body = h("div.stack", {}, h("p.dim", {}, "Counting…"));
  root.append(toolbar, body);
  let chart;
  try {
    chart = await getJson("counts", query, signal);
  } catch (error) {
    // The toolbar stays, so that a mistyped range can be corrected.
    if (error.status !== 400) throw error;
    return setChildren(body, h("p.problem", { role: "alert" }, error.message));
  }
  toolbar.replaceWith(createToolbar(query, camera, chart.names));
  if (!chart.bars.length) return setChildren(body, createEmptyState("No footage in this range"));
  const range = { start: toUtc(chart.bars[0].row.start), end: toUtc(chart.bars.at(-1).row.end) };
  const pageQuery = { ...query, ...range };
  const hasPassages = chart.bars.some(({ row }) => row.forward != null);
  const createPanel = (definition) =>
    definition.title === "Passages" && !hasPassages
      ? createNoPassagesPanel(camera.name)
      : createChartPanel(definition, chart.bars, pageQuery, signal);
  const summary = h("div.row.spread", {}, createSampleSummary(chart.bars, pageQuery), createPaging(chart, pageQuery));
  setChildren(body, summary, CHARTS.map(createPanel), createTable(chart.bars, pageQuery, hasPassages));
}

function toUtc(localTime) {
  return formatIsoTime(parseTime(localTime));
}

function formatName(name) {
  return name === ANY_ANIMAL ? "Any animal" : name;
}

function createToolbar(query, camera, names = []) {
  const createChoice = (label, name, choices) =>
    createField(label, createSelect(name, choices, query[name], { onchange: submitForm }));
  const nameChoices = [...new Set([ANY_ANIMAL, ...names, query.name])].map((name) => [name, formatName(name)]);
  const zones = [...new Set([camera.timezone || "UTC", "UTC", query.timezone])].map((zone) => [zone, zone]);
  const onSubmit = (values) => {
    const timezone = values.camera === camera.name ? values.timezone : undefined;
    navigateTo("counts", { ...values, timezone, origin: query.origin });
  };
  return createForm(
    "toolbar",
    onSubmit,
    createCameraField(camera.name, { onchange: submitForm }),
    createChoice("Name", "name", nameChoices),
    createChoice("By", "period", PERIODS),
    zones.length > 1 && createChoice("Time zone", "timezone", zones),
    createRangeFields(query),
    h("button", {}, "Show"),
  );
}

function buildSampleLink({ camera, start, end, origin }) {
  return buildViewLink("tracks", { camera, start, end, origin, queue: "sample" });
}

/** Says what the intervals mean, and links to the random sample while any track is unchecked. */
function createSampleSummary(bars, query) {
  if (!bars.some(({ row }) => row.period_tracks)) return h("p.dim", {}, "No tracks in this range.");
  if (bars.every(({ row }) => row.checked_tracks === row.period_tracks)) {
    return h("p.good", {}, "People have checked every track in this range.");
  }
  return h(
    "div.row",
    {},
    h("a.button", { href: buildSampleLink(query) }, "Check the random sample"),
    h("span.dim", {}, "A line on a bar is its 95% interval, which checking narrows. An arrow means “at least”."),
  );
}

function createPaging({ bars, has_earlier: hasEarlier, has_later: hasLater }, query) {
  const createButton = (text, isEnabled, range) =>
    h("button", { disabled: !isEnabled, onclick: () => navigateTo("counts", { ...query, ...range }) }, text);
  const [first, last] = [bars[0].row.start, bars.at(-1).row.start].map((time) => time.slice(0, 10));
  const periodCount = formatCount(bars.length, { "1h": "hour", day: "day" }[query.period] ?? "period");
  return h(
    "div.pager",
    {},
    h("span", {}, `${first === last ? first : `${first} to ${last}`}, ${periodCount}`),
    h(
      "div.segmented",
      {},
      createButton("‹ Earlier", hasEarlier, { start: undefined, end: query.start }),
      createButton("Later ›", hasLater, { start: query.end, end: undefined }),
    ),
  );
}

function createNoPassagesPanel(camera) {
  const link = h("a", { href: buildViewLink("masks", { camera }) }, "Draw a counting line");
  const text = ["No period here has both usable time and a counting line. ", link, " to count what crosses it."];
  return h("section.panel", {}, h("h3", {}, "Passages"), h("p.dim", {}, text));
}

/** Creates a chart that is drawn again whenever its width changes, with buttons that download it and its rows. */
function createChartPanel({ title, series }, bars, query, signal) {
  const startText = `from ${bars[0].row.start.slice(0, 10)}, ${query.timezone}`;
  const subtitle = [formatName(query.name), query.camera, startText].join(" · ");
  const describeBar = (bar, { field, label, moment }) => ({
    href: buildFootageLink(bar.row, bar[moment]),
    text: [formatPeriod(bar.row), `${label}: ${formatEstimate(bar.row, field)}`, formatTimeParts(bar.row)].join("\n"),
  });
  const container = h("div.count-chart");
  let drawnWidth;
  const observer = new ResizeObserver(() => {
    if (drawnWidth === container.clientWidth) return;
    drawnWidth = container.clientWidth;
    const isTouch = matchMedia("(max-width: 860px), (pointer: coarse)").matches;
    const minSlotWidth = isTouch ? MIN_TOUCH_SLOT_WIDTH : MIN_MOUSE_SLOT_WIDTH;
    setChildren(
      container,
      createCountChart({ title, subtitle, bars, series, describeBar, width: drawnWidth, minSlotWidth }),
    );
  });
  observer.observe(container);
  signal.addEventListener("abort", () => observer.disconnect());
  const fileStem = [query.camera, query.name, title, query.start.slice(0, 10)]
    .join("_")
    .replace(/[^\p{L}\p{N}_-]+/gu, "");
  const saveRows = async () => saveBlob(await (await fetchResponse("counts.csv", query)).blob(), `${fileStem}.csv`);
  const saveImage = () => {
    const image = container.firstChild.cloneNode(true);
    for (const link of image.querySelectorAll("a")) link.removeAttribute("href");
    saveBlob(new Blob([new XMLSerializer().serializeToString(image)], { type: "image/svg+xml" }), `${fileStem}.svg`);
  };
  const downloads = [
    h("button", { onclick: saveRows }, "Download CSV"),
    h("button", { onclick: saveImage }, "Download SVG"),
  ];
  const footer = h("div.row.spread", {}, h("small.dim", {}, EXPLANATIONS[title]), h("div.row", {}, downloads));
  return h("section.panel", { "aria-label": title }, container, footer);
}

/** Returns the link to `moment`, or else to the period's start, or undefined if the period has no video. */
function buildFootageLink(row, moment) {
  if (row.usable_seconds + row.blind_seconds <= row.deleted_seconds) return undefined;
  // A track's id starts with its recording.
  return buildWatchLink(row.camera, moment?.time_us ?? parseTime(row.start), moment?.track.split("-")[0]);
}

function formatPeriod({ start, end }) {
  const [date, startTime, endTime] = [start.slice(0, 10), start.slice(11, 16), end.slice(11, 16)];
  return startTime === "00:00" && endTime === "00:00" ? date : `${date} ${startTime}–${endTime}`;
}

/** Formats a count with its interval. A count that is unknown is never shown as 0. */
function formatEstimate(row, field) {
  const [value, low, high] = ["", "_low", "_high"].map((suffix) => row[field + suffix]);
  if (value == null) return "missing";
  if (low == null || (value === low && low === high)) return formatNumber(value);
  return `${formatNumber(value)} (${formatNumber(low)} ${high == null ? "or more" : `to ${formatNumber(high)}`})`;
}

function formatTimeParts(row) {
  return [["usable_seconds", "usable"], ...MISSING_TIME_PARTS, DELETED_TIME_PART]
    .filter(([field]) => row[field])
    .map(([field, label]) => `${formatDuration(row[field] * SECOND)} ${label}`)
    .join(", ");
}

/** Creates the table of all periods, each with a link to its own random sample. */
function createTable(bars, query, hasPassages) {
  const columns = {
    max_n: "MaxN",
    tracks: "Tracks",
    ...(hasPassages && { forward: "Forward", back: "Back", net: "Net" }),
  };
  const createRow = ({ row }) => {
    const checkedText = `${formatNumber(row.checked_tracks)} of ${formatNumber(row.period_tracks)}`;
    const href = buildSampleLink({ ...query, start: toUtc(row.start), end: toUtc(row.end) });
    const checked = row.checked_tracks < row.period_tracks ? h("a.target", { href }, checkedText) : checkedText;
    const estimates = Object.keys(columns).map((field) => formatEstimate(row, field));
    const cells = [formatPeriod(row), ...estimates, checked, formatTimeParts(row)].map((cell) => h("td", {}, cell));
    return h("tr", {}, cells);
  };
  const headers = [query.timezone, ...Object.values(columns), "Checked", "Time"].map((text) => h("th", {}, text));
  const table = h("table.numbers", {}, h("tr", {}, headers), bars.map(createRow));
  return h("details.panel", {}, h("summary", {}, "All periods as a table"), h("div.count-table", {}, table));
}
