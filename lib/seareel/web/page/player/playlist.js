// A playlist of time ranges, and the record of which parts of it have really been played.

import { getJson } from "../core/api.js";
import { SECOND, formatIsoTime } from "../core/format.js";

/** Timestamps are rounded, so spans this close together count as contiguous. */
const SPAN_TOLERANCE_US = SECOND / 50;

/** Divides each bounded item among its recordings, so that overlapping recordings play whole, one after the other. */
export class Playlist {
  /** Maps the index of a bounded item to its recordings' spans, once they are loaded. */
  #spansByItem = new Map();
  #playedSpans = [];
  #signal;

  /** Each of `items` is {camera, start, end, recording}. Only `camera` is required. */
  constructor(items, signal) {
    [this.items, this.#signal] = [items, signal];
  }

  /** Yields the ranges to play from a position on, each {camera, start, end, recording, itemIndex}. */
  async *iterateRanges({ index, timeUs, recording }) {
    for (let itemIndex = index; itemIndex < this.items.length; itemIndex += 1) {
      const ranges = await this.#listRanges(itemIndex);
      if (itemIndex !== index) {
        yield* ranges;
        continue;
      }
      const endsLater = ({ end = Infinity }) => timeUs < end;
      const first =
        ranges.find((range) => range.recording === recording && range.start <= timeUs && endsLater(range)) ??
        ranges.find(endsLater);
      if (!first) continue;
      yield { ...first, start: Math.max(first.start ?? timeUs, timeUs), recording: first.recording ?? recording };
      yield* ranges.slice(ranges.indexOf(first) + 1);
    }
  }

  /** The position at which a bounded playlist starts. */
  get firstPosition() {
    const [{ start, recording }] = this.items;
    const [span] = this.#spansByItem.get(0) ?? [];
    return { index: 0, timeUs: span?.start_us ?? start, recording: recording ?? span?.recording };
  }

  /** Records that the frames of `fragment` from `firstIndex` to `lastIndex`, inclusive, have been played. */
  addPlayedFrames({ camera, recording, pictures, start_us, end_us, times_us }, firstIndex, lastIndex) {
    if (pictures === "skimmed" || pictures === "missing") return;
    const span = {
      camera,
      recording,
      start_us: firstIndex ? times_us[firstIndex] : start_us,
      end_us: times_us[lastIndex + 1] ?? end_us,
    };
    const { touching = [], separate = [] } = Object.groupBy(this.#playedSpans, (other) =>
      other.recording === recording &&
      other.start_us <= span.end_us + SPAN_TOLERANCE_US &&
      span.start_us <= other.end_us + SPAN_TOLERANCE_US
        ? "touching"
        : "separate",
    );
    span.start_us = Math.min(span.start_us, ...touching.map((other) => other.start_us));
    span.end_us = Math.max(span.end_us, ...touching.map((other) => other.end_us));
    this.#playedSpans = [...separate, span];
  }

  /** Returns the played spans in order of start, each {camera, recording, start_us, end_us}. */
  getPlayedSpans() {
    return this.#playedSpans.toSorted((first, second) => first.start_us - second.start_us);
  }

  /** Whether all the footage of every item has been played. It is false if an item is unbounded or has none. */
  get hasPlayedAll() {
    const isPlayed = (span) =>
      this.#playedSpans.some(
        (played) =>
          played.recording === span.recording &&
          played.start_us <= span.start_us + SPAN_TOLERANCE_US &&
          span.end_us <= played.end_us + SPAN_TOLERANCE_US,
      );
    const spanLists = this.items.map((_, index) => this.#spansByItem.get(index));
    return spanLists.length > 0 && spanLists.every((spans) => spans?.length && spans.every(isPlayed));
  }

  async #listRanges(itemIndex) {
    const { camera, start, end, recording } = this.items[itemIndex];
    const wholeItem = { camera, start, end: end ?? undefined, recording: recording || undefined, itemIndex };
    if (start == null || end == null) return [wholeItem];
    if (!this.#spansByItem.has(itemIndex)) {
      const spans = await fetchRecordingSpans(camera, start, end, this.#signal);
      this.#spansByItem.set(
        itemIndex,
        spans.filter((span) => !recording || span.recording === recording),
      );
    }
    const spans = this.#spansByItem.get(itemIndex);
    // A track can go on into the next file, so an item is not limited to the recording that it names.
    if (recording) return spans.length ? [wholeItem] : [];
    return spans.map((span) => ({ ...wholeItem, start: span.start_us, end: span.end_us, recording: span.recording }));
  }
}

/** Returns the footage of each recording in the range, as {recording, file_name, start_us, end_us} in order of start. */
export function fetchRecordingSpans(camera, startUs, endUs, signal) {
  return getJson("recording-spans", { camera, start: formatIsoTime(startUs), end: formatIsoTime(endUs) }, signal);
}
