// Streams fragments into a video element through Media Source Extensions. Fragments are contiguous in media time (the
// element's `currentTime`) whatever their capture times, so gaps, camera changes and codec changes are handled alike.

import { sleep } from "../core/api.js";
import { SECOND, formatIsoTime } from "../core/format.js";
import { MediaSourceClass, buildMimeType, fetchFragment, findFloorIndex, getPlayableCodecs } from "./fragments.js";
import { buildPositionParams } from "./position.js";

const AHEAD_SECONDS = { playing: 12, paused: 3 };
const BEHIND_SECONDS = 30;
/** A decoder delays its output until it has received later frames, so at least this many are buffered. */
const MIN_FRAMES_AHEAD = 20;
const MAX_BYTES = { ahead: 30e6, behind: 25e6 };
const ROUNDING_SECONDS = 0.0005;
/** File names give a start to the second, so consecutive files may seem to overlap by this much. */
export const JOIN_TOLERANCE_US = 1.5 * SECOND;

/** Fetches fragments ahead of the playback position and evicts the played ones. */
export class FragmentBuffer {
  /**
   * The buffered fragments, in order. Each has the server's metadata plus `mediaStart` and `mediaEnd` in seconds of
   * media time, its `range`, `itemIndex` in the playlist, `camera`, `bytes`, and `previousEndUs`, the capture time at
   * which the preceding fragment of that item ended, or else the range started.
   */
  fragments = [];
  /** Whether the last fragment has been appended. */
  isComplete = false;
  /**
   * {position, preferredRecording} to load when the buffer has played, if the footage goes on in the middle of another
   * recording's GOP. Only a seek can enter a GOP there without showing its earlier frames.
   */
  continuation;
  #video;
  #mediaSource;
  #sourceBuffer;
  #codec;
  #mediaEnd = 0;
  #loadController = new AbortController();
  #operationQueue = Promise.resolve();

  constructor(video, signal) {
    this.#video = video;
    this.supportedCodecs = getPlayableCodecs();
    // ManagedMediaSource, the only implementation on an iPhone, does not open while remote playback is enabled.
    video.disableRemotePlayback = true;
    signal.addEventListener("abort", () => {
      this.#loadController.abort();
      video.removeAttribute("src");
      video.load();
    });
  }

  /**
   * Aborts any previous load, and buffers `ranges`, an async iterable of {camera, start, end, recording, itemIndex}.
   * `firstMode` overrides `mode` for the first fragment. `onFirstFragment` is called with that fragment once it is
   * appended. Resolves when the last fragment has been appended.
   */
  async loadRanges({ ranges, mode, firstMode = mode, speed, stream, onFirstFragment }) {
    if (!getPlayableCodecs().length)
      throw new Error("This browser cannot play H.264. Use Chrome, Edge, Firefox or Safari.");
    this.#loadController.abort();
    const { signal } = (this.#loadController = new AbortController());
    [this.fragments, this.isComplete, this.continuation] = [[], false, undefined];
    let previous;
    // An aborted load must not report its errors, nor end the stream of the next one.
    try {
      for await (const range of ranges) {
        const { camera, start, end, recording, itemIndex } = range;
        for (let nextUs = start; nextUs != null;) {
          while (previous && this.#isFull()) await sleep(100, signal);
          const params = {
            ...buildPositionParams({ camera, timeUs: nextUs, recording }),
            end: formatIsoTime(end),
            mode: previous ? mode : firstMode,
            speed,
            stream,
            plays: this.supportedCodecs.join() || "none",
          };
          const { data, ...fragment } = await fetchFragment(params, signal);
          if (data.length && previous?.range === range && repeatsPlayedTime(fragment, previous, nextUs)) {
            const timeUs = fragment.times_us.find((frameUs) => frameUs >= nextUs);
            this.continuation = timeUs && {
              position: { index: itemIndex, timeUs, recording: fragment.recording },
              preferredRecording: recording,
            };
            if (this.continuation) return await this.endStream();
          } else if (data.length) {
            const previousEndUs = previous?.itemIndex === itemIndex ? previous.end_us : start;
            Object.assign(fragment, { camera, itemIndex, range, previousEndUs, bytes: data.length });
            await this.#enqueueOperation(signal, () => this.#appendFragment(fragment, data, !previous, signal));
            if (!previous) onFirstFragment(fragment);
            previous = fragment;
          }
          nextUs = fragment.next_us;
        }
      }
    } finally {
      signal.throwIfAborted();
    }
    if (previous) await this.endStream();
  }

  /** Signals the end of the stream, so that the element plays the remaining buffered frames. */
  async endStream() {
    await this.#enqueueOperation(
      this.#loadController.signal,
      () => this.#mediaSource.readyState === "open" && this.#mediaSource.endOfStream(),
    );
    this.isComplete = true;
  }

  /** Returns {fragment, frameIndex} of the frame displayed at `mediaTime`, or undefined before the first fragment. */
  findFrame(mediaTime) {
    const time = mediaTime + ROUNDING_SECONDS;
    const fragment = this.fragments.findLast((candidate) => candidate.mediaStart <= time);
    return (
      fragment && { fragment, frameIndex: findFloorIndex(fragment.offsets_us, (time - fragment.mediaStart) * SECOND) }
    );
  }

  /** Returns [fragment, first frame index, last frame index] for each fragment in a range of media time. */
  listFrames(startTime, endTime) {
    return this.fragments
      .filter((fragment) => startTime < fragment.mediaEnd && fragment.mediaStart < endTime)
      .map((fragment) => [
        fragment,
        ...[startTime, endTime].map((time) =>
          findFloorIndex(fragment.offsets_us, (time - fragment.mediaStart) * SECOND),
        ),
      ]);
  }

  /**
   * Runs `operation` after the queued ones, and throws if `signal` has aborted. A SourceBuffer allows one update at a
   * time, so an update started by an aborted load must finish first.
   */
  async #enqueueOperation(signal, operation) {
    const result = this.#operationQueue.then(() => signal.aborted || operation());
    this.#operationQueue = result.catch(() => {});
    await result;
    signal.throwIfAborted();
  }

  /** Assigns `fragment` the next range of media time and appends `data`. The first of a load clears the buffer. */
  async #appendFragment(fragment, data, isFirst, signal) {
    if (!this.#mediaSource || this.#video.error) await this.#openMediaSource(fragment.codec);
    if (isFirst) {
      // Start in an unused range of media time, so that the old frame stays visible until the new one is decoded.
      await this.#removeBefore(Infinity);
      this.#mediaEnd = Math.ceil(this.#mediaEnd) + 60;
    } else {
      await this.#evictPlayedFragments();
    }
    if (fragment.codec !== this.#codec) this.#sourceBuffer.changeType(buildMimeType((this.#codec = fragment.codec)));
    fragment.mediaStart = this.#mediaEnd;
    fragment.mediaEnd = this.#mediaEnd += fragment.duration_us / SECOND;
    if (!signal.aborted) this.fragments.push(fragment);
    this.#sourceBuffer.timestampOffset = fragment.mediaStart - fragment.first_seconds;
    await this.#updateSourceBuffer(() => this.#sourceBuffer.appendBuffer(data));
  }

  async #openMediaSource(codec) {
    this.#mediaSource = new MediaSourceClass();
    const objectUrl = (this.#video.src = URL.createObjectURL(this.#mediaSource));
    await new Promise((resolve) => this.#mediaSource.addEventListener("sourceopen", resolve, { once: true }));
    URL.revokeObjectURL(objectUrl);
    this.#sourceBuffer = this.#mediaSource.addSourceBuffer(buildMimeType((this.#codec = codec)));
  }

  /** Starts `operation` on the SourceBuffer and resolves when the update ends. */
  #updateSourceBuffer(operation) {
    operation();
    return new Promise((resolve) => this.#sourceBuffer.addEventListener("updateend", resolve, { once: true }));
  }

  async #removeBefore(mediaTime) {
    if (this.#sourceBuffer.buffered.length)
      await this.#updateSourceBuffer(() => this.#sourceBuffer.remove(0, mediaTime));
  }

  /** Removes played fragments, oldest first, until the rest are within BEHIND_SECONDS and MAX_BYTES.behind. */
  async #evictPlayedFragments() {
    const currentTime = this.#video.currentTime;
    let played = this.fragments.filter((fragment) => fragment.mediaEnd < currentTime);
    const playedCount = played.length;
    while (
      played.length &&
      (played[0].mediaEnd < currentTime - BEHIND_SECONDS || sumBytes(played) > MAX_BYTES.behind)
    ) {
      played = played.slice(1);
    }
    if (played.length === playedCount) return;
    this.fragments.splice(0, playedCount - played.length);
    await this.#removeBefore(this.fragments[0].mediaStart - ROUNDING_SECONDS);
  }

  /** Returns whether enough is buffered ahead of the playback position to pause fetching. */
  #isFull() {
    const { currentTime, paused, playbackRate } = this.#video;
    const fragmentsAhead = this.fragments.filter((fragment) => fragment.mediaStart > currentTime);
    const framesAhead = this.fragments.flatMap((fragment) =>
      fragment.offsets_us.filter((offsetUs) => fragment.mediaStart + offsetUs / SECOND > currentTime),
    );
    const targetSeconds = paused ? AHEAD_SECONDS.paused : AHEAD_SECONDS.playing * Math.max(1, playbackRate / 2);
    const hasReachedLimit = this.#mediaEnd - currentTime > targetSeconds || sumBytes(fragmentsAhead) > MAX_BYTES.ahead;
    return hasReachedLimit && framesAhead.length >= MIN_FRAMES_AHEAD;
  }
}

/** Returns whether `fragment`, which was requested at `requestedUs` to follow `previous`, starts before that time. */
function repeatsPlayedTime(fragment, previous, requestedUs) {
  const isNextFile = fragment.recording !== previous.recording && fragment.starts_recording;
  return requestedUs - fragment.start_us > (isNextFile ? JOIN_TOLERANCE_US : 2 * ROUNDING_SECONDS * SECOND);
}

function sumBytes(fragments) {
  return fragments.reduce((sum, fragment) => sum + fragment.bytes, 0);
}
