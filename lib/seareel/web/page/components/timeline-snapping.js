// Decides what a pointer on the timeline selects. A mark may be far narrower than the pixels that draw it.

import { BARS_TOP_Y, BASELINE_Y, SPARSE_BAR_HEIGHT } from "./timeline-renderer.js";

/** The states that have a bar, in the order in which they win a tie. */
const BAR_STATES = ["dense", "blind", "sparse", "deleted"];

/**
 * Returns what is selected at `timeUs` and height `y` in the timeline's `data`:
 * - `timeUs` and `recording`: the position to open.
 * - `state`: the state of the footage there, or undefined if it has not been loaded.
 * - `mark`: the interval or bin that the pointer snapped to, if any, and `isBin`: whether that is a bin.
 * - `labels` and `firings`: those within `toleranceUs` of the pointer.
 */
export function findSnapTarget(data, { timeUs, y, toleranceUs }) {
  const measureDistance = ({ start_us, end_us }) => Math.max(0, start_us - timeUs, timeUs - end_us + 1);
  const findNearby = (marks) =>
    marks
      .filter((mark) => measureDistance(mark) <= toleranceUs)
      .sort((first, second) => measureDistance(first) - measureDistance(second));
  const labels = findNearby(data.labels);
  const firings = findNearby(
    data.firings.map((firing) => ({ ...firing, start_us: firing.time_us, end_us: firing.time_us + 1 })),
  );
  const bars = listBars(data);
  const findState = (time) => bars.find((bar) => bar.start_us <= time && time < bar.end_us)?.state;

  const [point] =
    y < BARS_TOP_Y ? findNearby([...labels.filter((label) => label.verdict !== "nothing"), ...firings]) : [];
  if (point) {
    const state = data.stretches ? findState(point.start_us) : undefined;
    return { timeUs: point.start_us, recording: point.recording, state, labels, firings };
  }

  const nearbyBars = findNearby(bars.filter((bar) => bar.state !== "unrecorded"));
  const isNarrow = (bar) => !data.stretches || bar.end_us - bar.start_us <= 2 * toleranceUs;
  // Above the low bars, a narrow event attracts the pointer even from within other footage.
  const isAboveLowBars = y < BASELINE_Y - SPARSE_BAR_HEIGHT;
  const bar =
    nearbyBars.find(
      (candidate) =>
        isAboveLowBars && candidate.state === "dense" && (isNarrow(candidate) || !measureDistance(candidate)),
    ) ?? nearbyBars[0];
  if (!bar || (!isNarrow(bar) && !measureDistance(bar))) return { timeUs, state: findState(timeUs), labels, firings };
  // Beyond the end of a wide bar, its last moment is nearer than its start.
  if (!isNarrow(bar) && timeUs >= bar.end_us) return { timeUs: bar.end_us - 1, state: bar.state, labels, firings };
  return { timeUs: bar.start_us, state: bar.state, mark: bar, isBin: !data.stretches, labels, firings };
}

const barsByData = new WeakMap();

/** Returns the intervals of `data` or, if it has none, its bins, each with `end_us` and its foremost `state`. */
function listBars(data) {
  if (data.stretches) return data.stretches;
  if (!barsByData.has(data)) {
    const convertBin = (bin) => ({
      ...bin,
      end_us: bin.start_us + data.bin_us,
      state: BAR_STATES.find((state) => bin[`${state}_us`]) ?? "unrecorded",
    });
    barsByData.set(data, data.bins.map(convertBin));
  }
  return barsByData.get(data);
}
