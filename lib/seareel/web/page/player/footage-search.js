// Asks the server about the footage before a position, and about gaps.

import { getJson } from "../core/api.js";
import { formatIsoTime } from "../core/format.js";
import { fetchRecordingSpans } from "./playlist.js";
import { buildPositionParams } from "./position.js";

/** Returns the capture time of the last frame before `position`, across any gap, or null if there is none. */
export function fetchPreviousFrameTime(position, stream, signal) {
  return getJson("picture-before", { ...buildPositionParams(position), stream }, signal);
}

/** Returns {isDeleted, isUnrecorded}: whether the range has deleted video, and whether it has unrecorded time. */
export async function fetchGapStates(camera, startUs, endUs, signal) {
  const range = { camera, start: formatIsoTime(startUs), end: formatIsoTime(endUs) };
  const { stretches: intervals, bins } = await getJson("timeline", { ...range, bins: 200 }, signal);
  const [isDeleted, isUnrecorded] = ["deleted", "unrecorded"].map((state) =>
    intervals
      ? intervals.some((interval) => interval.state === state && startUs < interval.end_us && interval.start_us < endUs)
      : bins.some((bin) => bin[`${state}_us`]),
  );
  return { isDeleted, isUnrecorded };
}

/** Returns the time `distanceUs` before `position`. If `mode` skips that time, the rest is taken before the gap. */
export async function fetchEarlierTime(position, distanceUs, mode, signal) {
  const target = { ...position, timeUs: position.timeUs - distanceUs };
  if (mode === "events") {
    const { camera, time } = buildPositionParams(target);
    if (await getJson("event", { camera, time }, signal)) return target.timeUs;
    const event = await getJson("event", { camera, time, which: "previous" }, signal);
    return event ? Math.max(event.start_us, event.end_us - distanceUs) : target.timeUs;
  }
  const [span] = await fetchRecordingSpans(position.camera, target.timeUs, position.timeUs + 1, signal);
  const remainingUs = (span?.start_us ?? position.timeUs) - target.timeUs;
  const previousUs = remainingUs ? await fetchPreviousFrameTime(target, undefined, signal) : null;
  return previousUs == null ? target.timeUs : previousUs - remainingUs;
}
