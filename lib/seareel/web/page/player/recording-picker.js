// Lets the user choose among the recordings that overlap at the current frame.

import { h, setChildren } from "../core/dom.js";
import { JOIN_TOLERANCE_US } from "./fragment-buffer.js";
import { fetchRecordingSpans } from "./playlist.js";
import { WindowCache } from "./window-cache.js";

/** Returns an element that is hidden unless the frame of `playback` is at a time that has several recordings. */
export function createRecordingPicker(playback, signal) {
  const caption = h("span");
  const select = h("select", { "aria-label": "Recording" });
  const element = h("label.recording-picker", { hidden: true }, caption, select);
  // The margin keeps an overlap from seeming shorter at the edge of a window.
  const fetchSpans = (camera, startUs, endUs) =>
    fetchRecordingSpans(camera, startUs - 2 * JOIN_TOLERANCE_US, endUs + 2 * JOIN_TOLERANCE_US, signal);
  const cache = new WindowCache(fetchSpans, renderPicker);

  function renderPicker() {
    if (!playback.currentFrame) return;
    const { fragment, timeUs } = playback.currentFrame;
    const canChoose = fragment.pictures !== "skimmed" && !playback.playlist[fragment.itemIndex]?.recording;
    const spans = ((canChoose && cache.getEntry(fragment.camera, timeUs).value) || []).filter(
      (span) => span.start_us <= timeUs && timeUs < span.end_us,
    );
    const current = spans.find((span) => span.recording === fragment.recording);
    const overlapsCurrent = (span) =>
      span !== current &&
      Math.min(span.end_us, current.end_us) - Math.max(span.start_us, current.start_us) > JOIN_TOLERANCE_US;
    element.hidden = !current || !spans.some(overlapsCurrent);
    if (element.hidden) return;
    const recordings = spans.map((span) => span.recording).join();
    if (select.dataset.recordings !== recordings) {
      select.dataset.recordings = recordings;
      caption.textContent = `${spans.length} recordings overlap`;
      setChildren(
        select,
        spans.map((span) => h("option", { value: span.recording }, span.file_name)),
      );
    }
    if (document.activeElement !== select) select.value = fragment.recording;
  }

  select.addEventListener("focus", () => playback.pause());
  select.addEventListener("change", () => {
    playback.seek(playback.position.timeUs, { recording: select.value, isExact: true });
    select.blur();
  });
  playback.addEventListener("framechange", renderPicker);
  return element;
}
