// The cameras, ranked by their rate. All rows and pages share one scale for the bars and one for the cells.

import { buildApiUrl, getJson } from "../core/api.js";
import { createImage, h, setChildren } from "../core/dom.js";
import { formatIsoTime, formatTime } from "../core/format.js";
import {
  createBinElement,
  createCellLegend,
  describeBin,
  findMaxRate,
  formatBinStart,
  formatRate,
  getBinState,
} from "./activity-charts.js";
import { buildWatchLink } from "./cards.js";

const CROP_COUNT = 4;

/** Returns `cameras` by descending rate. Those with an unknown rate follow, and last those without footage. */
export function rankCameras(cameras, measure) {
  const getRank = ({ total }) => measure.getRate(total) ?? (getBinState(total, measure) === "unrecorded" ? -2 : -1);
  return cameras.toSorted((first, second) => getRank(second) - getRank(first));
}

/**
 * Creates the table of `pageCameras`, a page of `comparison.cameras`. `onSelect` receives a camera's name, and
 * `buildLastFootageLink` returns the link for a camera that has no footage in the period.
 */
export function createCameraRanking(comparison, pageCameras, { measure, onSelect, buildLastFootageLink, signal }) {
  const { cameras, bin_hours: binHours, period } = comparison;
  const allBins = cameras.flatMap((series) => series.bins);
  const maxBinRate = findMaxRate(allBins, measure);
  const maxTotalRate = findMaxRate(
    cameras.map((series) => series.total),
    measure,
  );
  const createRow = (series) => {
    const { camera, timezone, total, bins, footage } = series;
    const nameButton = h(
      "button.name",
      { title: camera, onclick: () => onSelect(camera) },
      h("b", {}, camera),
      h("small.recorder-state"),
    );
    const row = h("li.camera", { "data-camera": camera }, nameButton);
    if (getBinState(total, measure) === "unrecorded") {
      const link = h("a.target", { href: buildLastFootageLink(series) }, `Last: ${footage.last_day}`);
      return setChildren(row, nameButton, h("p.absent.dim", {}, "No footage. ", link));
    }
    const rate = measure.getRate(total);
    const rateBar = createBinElement(
      "rate",
      total,
      { camera, measure, maxRate: maxTotalRate, caption: camera },
      h("b", {}, rate == null ? "–" : formatRate(rate)),
      h("small.dim", {}, describeBin(total, measure, true)),
    );
    const cells = bins.map((bin) => {
      const caption = `${formatBinStart(bin, binHours)} ${timezone}`;
      return createBinElement("cell", bin, { camera, measure, maxRate: maxBinRate, caption });
    });
    return setChildren(row, nameButton, rateBar, h("div.cells", {}, cells), createCropList(series, signal));
  };
  const binText = binHours < 24 ? [binHours, "hour"] : [binHours / 24, "day"];
  const header = h(
    "div.ranking-header.dim",
    {},
    h("small.name", {}, "Camera"),
    h("small.rate", {}, `${measure.noun}s per usable hour`),
    h(
      "small.cells",
      {},
      h("span", {}, period.first_day),
      h("span", {}, binText[0] === 1 ? `by ${binText[1]}` : `by ${binText.join(" ")}s`),
      h("span", {}, period.last_day),
    ),
    h("small.crops", {}, "Newest animals"),
  );
  return [header, h("ol", {}, pageCameras.map(createRow)), createCellLegend(allBins, measure, maxBinRate)];
}

/** Creates the list of a camera's newest animals in the period, and fills it once they have loaded. */
function createCropList({ camera, total }, signal) {
  const list = h("div.crops");
  const createCropLink = ({ id, name, named_by: namedBy, best: [timeUs], recording }) => {
    const title = `${name || "Unnamed"}${namedBy === "model" ? " (model)" : ""}, ${formatTime(timeUs)} UTC`;
    const href = buildWatchLink(camera, timeUs, recording);
    return h("a", { href, title }, createImage(buildApiUrl("track/crop", { track: id }), title));
  };
  const range = { start: formatIsoTime(total.start_us), end: formatIsoTime(total.end_us) };
  if (total.animals) {
    getJson("tracks/newest", { camera, ...range, limit: CROP_COUNT }, signal).then(
      (tracks) => setChildren(list, tracks.map(createCropLink)),
      (error) => setChildren(list, h("small.problem", { title: error.message }, "Could not be loaded")),
    );
  }
  return list;
}
