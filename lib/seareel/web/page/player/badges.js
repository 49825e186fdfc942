// The badges over the video: the kind of footage, and whatever playback has just skipped.

import { h, setChildren } from "../core/dom.js";
import { SECOND, formatDuration, formatNumber } from "../core/format.js";
import { fetchGapStates } from "./footage-search.js";

const MIN_REPORTED_JUMP_US = 2 * SECOND;
/** Maps each kind of reduced fragment to its description. */
export const REDUCTION_TEXT = {
  "time-lapse": "Reduced to a time-lapse",
  repeated: "Reduced: its first pictures repeat",
  skimmed: "Reduced",
};

/** Creates the list of badges for the current frame of `playback`, followed by `extraElements`. */
export function createBadgeList(playback, signal, ...extraElements) {
  const [footageBadges, jumpBadges] = [h("div"), h("div")];
  let previousFragment;
  playback.addEventListener("statechange", () => playback.isLoading && setChildren(jumpBadges));
  playback.addEventListener("framechange", () => {
    const { fragment, frameIndex } = playback.currentFrame;
    if (frameIndex) jumpBadges.querySelector(":not(.passing)")?.remove();
    if (fragment === previousFragment) return;
    const cameraBadge = playback.playlist.length > 1 && h("span.badge", {}, fragment.camera);
    setChildren(footageBadges, cameraBadge, createFootageBadges(fragment, playback.speed));
    const hasAdvanced = playback.isPlaying && previousFragment?.mediaStart < fragment.mediaStart;
    const jumpBadge = (hasAdvanced || !frameIndex) && createJumpBadge(fragment, playback, signal);
    if (jumpBadge || !hasAdvanced) setChildren(jumpBadges, jumpBadge);
    previousFragment = fragment;
  });
  return h("div.badges", {}, footageBadges, jumpBadges, extraElements);
}

/** Creates the badge for a jump in capture time at the start of `fragment`, or returns undefined if there is none. */
function createJumpBadge({ camera, start_us: startUs, previousEndUs, range }, { mode, isPlaying }, signal) {
  const badge = h(isPlaying ? "span.badge.passing" : "span.badge");
  if (previousEndUs - range.start > MIN_REPORTED_JUMP_US && startUs <= range.start)
    return setChildren(badge, "The same time, in another recording");
  if (startUs - previousEndUs <= MIN_REPORTED_JUMP_US) return undefined;
  badge.textContent = `Skipped ${formatDuration(startUs - previousEndUs)}`;
  if (mode === "events") return setChildren(badge, `${badge.textContent} to the next event`);
  // The badge gives no cause unless the server confirms one.
  fetchGapStates(camera, previousEndUs, startUs, signal).then(
    ({ isDeleted, isUnrecorded }) => {
      if (isDeleted) badge.append(isUnrecorded ? ", some of it deleted video" : " of deleted video");
      else if (isUnrecorded) badge.append(" not recorded");
    },
    () => {},
  );
  return badge;
}

/** Creates the badges that describe a fragment's classification, and whether it is reduced or transcoded. */
function createFootageBadges({ pictures: frameMode, kind, blind, held: retentionReason, reason }, speed) {
  const classification = blind ? `blind: ${blind}` : reason === "marked empty" ? reason : "no change seen";
  if (frameMode === "missing") return h("span.badge.blind", {}, "These pictures cannot be decoded");
  if (frameMode in REDUCTION_TEXT) {
    const speedText = frameMode === "skimmed" ? `, at ${formatNumber(speed)}×` : "";
    return h(
      `span.badge.${blind ? "blind" : "sparse"}`,
      {},
      `${REDUCTION_TEXT[frameMode]}${speedText} · ${classification}`,
    );
  }
  const text =
    kind === "dense"
      ? `Event${blind && ` · ${classification}`}${reason.includes(" in stream ") ? ` · ${reason}` : ""}`
      : `${retentionReason === "control" ? "Control" : "Intact"} · ${classification}`;
  return [h(`span.badge.${kind}`, {}, text), frameMode === "converted" && h("span.badge.dim", {}, "Converted to play")];
}
