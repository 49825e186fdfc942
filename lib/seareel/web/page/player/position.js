// A position is a camera, a capture time and a recording, because a camera's recordings may overlap in time.

import { formatIsoTime } from "../core/format.js";

/** Returns the route or API parameters of a position. `recording` is a recording's lineage, and is optional. */
export function buildPositionParams({ camera, timeUs, recording }) {
  return { camera, time: formatIsoTime(timeUs), recording };
}
