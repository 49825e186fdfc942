// Cards, captions and legends for events, labels and cue firings.

import { buildApiUrl } from "../core/api.js";
import { createImage, h } from "../core/dom.js";
import { formatDuration, formatIsoTime, formatNumber, formatTime } from "../core/format.js";
import { buildViewLink } from "../core/router.js";
import { buildPositionParams } from "../player/position.js";

const REVIEW_STATE_TEXT = {
  unreviewed: "Not reviewed",
  partial: "Partly reviewed",
  nothing: "Nothing there",
  seen: "Seen",
};

/** Creates a thumbnail of the frame of `camera` at `timeUs`, or of the animal in `event`, in its best frame. */
export function createThumbnail(camera, timeUs, width = 240, event = null, recording = undefined) {
  const range = event && { event_start: formatIsoTime(event.start_us), event_end: formatIsoTime(event.end_us) };
  return createImage(
    buildApiUrl("thumbnail", { ...buildPositionParams({ camera, timeUs, recording }), width, ...range }),
  );
}

/** Returns the link that opens the watch view of `camera` at `timeUs`, in `recording` if that is given. */
export function buildWatchLink(camera, timeUs, recording = undefined) {
  return buildViewLink("watch", buildPositionParams({ camera, timeUs, recording }));
}

/** Returns the one-line summary of a label. */
export function formatLabel({ verdict, name, taxon, count, note, by_model }) {
  const description =
    verdict === "nothing"
      ? REVIEW_STATE_TEXT.nothing
      : [name || taxon, count != null && `× ${count}`].filter(Boolean).join(" ");
  return (description || note || REVIEW_STATE_TEXT.seen) + (by_model ? " (model)" : "");
}

/**
 * Creates the card of an event, a control or a close call. It links to the watch view; `onclick`, if given, handles an
 * unmodified click instead. An event begins with padding, so without an animal the thumbnail is from later in it.
 */
export function createIntervalCard(interval, { onclick, detail } = {}) {
  const { camera, start_us, end_us, peak_us = start_us, state, labels = [], recording } = interval;
  const observations = labels.filter((label) => label.verdict === "seen" && !label.by_model);
  const stateText = [
    [...new Set(observations.map(formatLabel))].join(", ") || REVIEW_STATE_TEXT[state],
    state === "seen" && interval.is_reviewed === false && "partly reviewed",
  ];
  const handleClick = (event) => {
    if (!onclick || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    onclick(interval);
    // On a phone the list is below the player.
    document.querySelector(".player")?.scrollIntoView({ block: "nearest" });
  };
  return h(
    "a.stretch",
    { href: buildWatchLink(camera, start_us, recording), onclick: handleClick, "data-start": start_us },
    createThumbnail(camera, Math.min((peak_us + end_us) / 2, peak_us + 5e6), 240, interval, recording),
    h(
      "span",
      {},
      h("time", {}, formatTime(start_us)),
      h("small", {}, [formatDuration(end_us - start_us), detail].filter(Boolean).join(" · ")),
      interval.disagreement
        ? h("small.state.disputed", { title: interval.disagreement }, "Disputed")
        : h(`small.state.${state}`, {}, stateText.filter(Boolean).join(" · ")),
    ),
  );
}

/** Returns the one-line summary of a cue firing: its scores, its threshold and any failed actions. */
export function formatFiring({ cue, score, threshold, scores, actions }) {
  const patternScores = scores
    .map((patternScore) => `${patternScore.pattern} ${formatNumber(patternScore.score, 2)}`)
    .join(", ");
  const failures = actions
    .filter((result) => !result.ok)
    .map((result) => `; ${result.action} failed: ${result.message}`);
  return `${cue}: ${formatNumber(score, 2)} against ${formatNumber(threshold, 2)} (${patternScores})${failures.join("")}`;
}

/** Highlights the card in `list` that starts at `startUs`, and scrolls to it if it was not highlighted before. */
export function highlightCurrentCard(list, startUs) {
  for (const card of list.querySelectorAll(".stretch")) {
    const isCurrent = Number(card.dataset.start) === startUs;
    if (isCurrent && !card.ariaCurrent) list.scrollTop = card.offsetTop - list.offsetTop - list.clientHeight / 3;
    card.ariaCurrent = isCurrent ? "true" : null;
  }
}

/** Creates a legend with a swatch for each of `states`. */
export function createLegend(...states) {
  const stateText = {
    dense: "Events",
    sparse: "No change seen",
    blind: "Blind",
    deleted: "Video deleted",
    unrecorded: "Not recorded",
    missing: "No usable footage",
    label: "Label",
    firing: "Cue fired",
  };
  return h(
    "ul.legend",
    {},
    states.map((state) => h("li", {}, h(`i.swatch.${state}`), stateText[state])),
  );
}
