// Playback state, seeking and frame stepping by capture time. The user interface is in player.js.
//
// Events: `framechange` when a frame is displayed, `statechange` when playback starts, stops or stalls, `progress` when
// more has been played, and `end` after the last frame.

import { sleep } from "../core/api.js";
import { h } from "../core/dom.js";
import { clamp } from "../core/format.js";
import { AudioPlayer } from "./audio-player.js";
import { fetchEarlierTime, fetchGapStates, fetchPreviousFrameTime } from "./footage-search.js";
import { FragmentBuffer } from "./fragment-buffer.js";
import { findFloorIndex, getFrameMediaTime } from "./fragments.js";
import { Playlist } from "./playlist.js";

/** A frame is reported up to one screen refresh before it is due. */
const MAX_LEAD_SECONDS = 0.04;

/** Plays a playlist of time ranges in a video element. */
export class Playback extends EventTarget {
  video = h("video", { playsinline: true });
  mode = "natural";
  speed = 60;
  /** The index in the source of the secondary video stream to play, or undefined for the primary one. */
  stream;
  /** The displayed frame: {fragment, frameIndex, timeUs}. */
  currentFrame;
  /** The target of the last seek, or the playback position once a frame is displayed: {index, timeUs, recording}. */
  position;
  isPlaying = false;
  isLoading = false;
  errorMessage = "";
  #playlist = new Playlist([]);
  #buffer;
  #signal;
  #deferredError = "";
  #navigationQueue = Promise.resolve();
  #pendingOffsetUs = 0;
  /** Whether a seek's frame has yet to be reported. The element's `seeking` is cleared before its `seeked` event. */
  #isSeeking = false;

  constructor(signal) {
    super();
    const { video } = this;
    video.muted = true;
    this.#signal = signal;
    this.#buffer = new FragmentBuffer(video, signal);
    this.audio = new AudioPlayer(video, this.#buffer, signal);
    let isPremature = false;
    const onVideoFrame = (_, { mediaTime }) => {
      // Firefox sometimes reports a frame that is ahead of its playback position.
      isPremature = !video.paused && mediaTime > video.currentTime + MAX_LEAD_SECONDS * video.playbackRate;
      if (!this.#isSeeking && !isPremature) this.#updateCurrentFrame(mediaTime);
      video.requestVideoFrameCallback(onVideoFrame);
    };
    video.requestVideoFrameCallback(onVideoFrame);
    video.addEventListener("seeked", () => {
      this.#isSeeking = video.seeking;
      this.#updateCurrentFrame(video.currentTime);
      if (this.isPlaying && !this.isLoading && video.paused) this.#startVideo();
    });
    video.addEventListener("pause", () => isPremature && this.#updateCurrentFrame(video.currentTime));
    video.addEventListener("timeupdate", () => this.#recordPlayedFrames());
    video.addEventListener("ended", () => this.#buffer.isComplete && this.#handleEnded());
    video.addEventListener("error", () => this.#retryWithTranscoding());
    for (const eventName of ["waiting", "playing", "seeking", "seeked"])
      video.addEventListener(eventName, () => this.#emitEvent("statechange"));
  }

  /** The ranges to play in order, each {camera, start, end, recording}. Only `camera` is required. */
  get playlist() {
    return this.#playlist.items;
  }

  /** Whether playback is loading, seeking or stalled, and has not failed. */
  get isWaiting() {
    const isStalled = this.isPlaying && this.video.readyState < HTMLMediaElement.HAVE_FUTURE_DATA;
    return !this.errorMessage && (this.isLoading || this.#isSeeking || isStalled);
  }

  /** Whether every frame of a bounded playlist has been played or stepped through. */
  get hasPlayedAll() {
    return this.#playlist.hasPlayedAll;
  }

  /** Returns what has been played or stepped through since `openPlaylist`: {camera, recording, start_us, end_us}. */
  getPlayedSpans() {
    return this.#playlist.getPlayedSpans();
  }

  /**
   * Replaces the playlist and loads it from `time` in the item at `index`. With `recording` the position is one frame,
   * which is shown even if the mode skips it.
   */
  openPlaylist(playlist, { index = 0, time = playlist[index].start, recording } = {}) {
    this.#playlist = new Playlist(playlist, this.#signal);
    this.#loadFrom({ index, timeUs: time, recording }, { isExact: Boolean(recording) });
    this.#emitEvent("progress");
  }

  /**
   * Seeks to capture time `requestedUs`, clamped to the playlist item at `index`, in `recording` if that has footage
   * there. With `isExact`, the frame is shown even if the mode skips it.
   */
  seek(requestedUs, { index = this.position.index, recording, isExact } = {}) {
    const { start = -Infinity, end = Infinity } = this.playlist[index];
    const position = { index, timeUs: Math.round(clamp(requestedUs, start, end - 1)), recording };
    const fragment = this.#findBufferedFragment(position);
    this.#recordPlayedFrames();
    if (!fragment) return this.#loadFrom(position, { isExact });
    Object.assign(this, { position: { ...position, recording: fragment.recording }, errorMessage: "" });
    this.#showFrame(fragment, findFloorIndex(fragment.times_us, position.timeUs));
    if (this.isPlaying) this.#startVideo();
  }

  /** Seeks by `offsetUs` within the current recording, and across gaps. Calls during a load add up. */
  seekBy(offsetUs) {
    this.#pendingOffsetUs += offsetUs;
    return this.enqueueNavigation(async () => {
      while (this.isWaiting && (this.isLoading || this.#isSeeking)) await sleep(5, this.#signal);
      const [totalUs, { position }] = [this.#pendingOffsetUs, this];
      this.#pendingOffsetUs = 0;
      if (!totalUs || !position) return;
      let timeUs = position.timeUs + totalUs;
      if (totalUs < 0 && !this.#findBufferedFragment({ ...position, timeUs }))
        timeUs = await fetchEarlierTime(this.#addCamera(position), -totalUs, this.mode, this.#signal);
      this.seek(timeUs, position);
    });
  }

  /** Runs the async `operation` after the queued ones, so that rapid key presses all apply. */
  enqueueNavigation(operation) {
    const result = this.#navigationQueue.then(operation);
    this.#navigationQueue = result.catch(() => {});
    return result;
  }

  /** Applies `settings`, which may hold `mode`, `speed` and `stream`, and reloads from the current position. */
  applySettings(settings) {
    Object.assign(this, settings);
    if (this.position) this.#loadFrom(this.position);
  }

  /** Starts playback. After the end, a bounded playlist restarts; after an error, the position is reloaded. */
  play() {
    if (!this.position) return;
    this.isPlaying = true;
    const { kind, pictures } = this.currentFrame?.fragment ?? {};
    const isSkippedByMode = this.mode !== "natural" && kind === "sparse" && pictures !== "skimmed";
    if (this.errorMessage) this.#loadFrom(this.position);
    else if (this.isLoading) return this.#emitEvent("statechange");
    else if (this.video.ended && this.#buffer.continuation) this.#loadContinuation();
    else if (this.video.ended && this.playlist[0].end != null) {
      const { firstPosition } = this.#playlist;
      this.seek(firstPosition.timeUs, firstPosition);
    }
    // A range without an end is reloaded, because more footage may have been archived since.
    else if (this.video.ended || isSkippedByMode) this.#loadFrom(this.position);
    else this.#startVideo();
    this.#emitEvent("statechange");
  }

  pause() {
    this.isPlaying = false;
    this.video.pause();
    this.#emitEvent("statechange");
  }

  togglePlayback() {
    if (this.isPlaying) this.pause();
    else this.play();
  }

  /** Pauses and steps one frame forward (1) or back (-1). */
  stepFrame(direction) {
    this.pause();
    return this.enqueueNavigation(async () => {
      await this.#recordSteppedFrame();
      if (!this.currentFrame) return;
      await this.#seekAdjacentFrame(direction);
      await this.#recordSteppedFrame();
    });
  }

  /** Seeks to the adjacent frame: in the same fragment, in the adjacent one, or outside the buffer. */
  async #seekAdjacentFrame(direction) {
    const { fragment, frameIndex } = this.currentFrame;
    const getAdjacentFragment = () => this.#buffer.fragments[this.#buffer.fragments.indexOf(fragment) + direction];
    if (frameIndex + direction in fragment.offsets_us) return this.#showFrame(fragment, frameIndex + direction);
    const isBuffered = () => this.#buffer.fragments.includes(fragment);
    while (direction > 0 && !getAdjacentFragment() && !this.#buffer.isComplete && !this.errorMessage && isBuffered())
      await sleep(20, this.#signal);
    if (!isBuffered()) return;
    if (getAdjacentFragment()) {
      this.#showFrame(getAdjacentFragment(), direction > 0 ? 0 : getAdjacentFragment().offsets_us.length - 1);
    } else if (direction < 0) {
      const { position } = this;
      const previousUs = await fetchPreviousFrameTime(this.#addCamera(position), this.stream, this.#signal);
      if (previousUs != null) this.seek(previousUs, { ...position, isExact: true });
    } else if (this.#buffer.continuation) {
      this.#loadContinuation();
    } else if (this.#deferredError) {
      this.#stopWithError(this.#deferredError);
    }
  }

  /** Returns the buffered fragment that has the very frame at a position, if any. */
  #findBufferedFragment({ index, timeUs, recording }) {
    if (this.isLoading || this.video.error) return undefined;
    return this.#buffer.fragments.find(
      (fragment) =>
        fragment.itemIndex === index &&
        (!recording || fragment.recording === recording) &&
        fragment.pictures !== "skimmed" &&
        fragment.start_us <= timeUs &&
        timeUs < fragment.end_us,
    );
  }

  #showFrame(fragment, frameIndex) {
    this.video.currentTime = getFrameMediaTime(fragment, frameIndex);
    this.#isSeeking = true;
    this.#emitEvent("statechange");
  }

  #addCamera(position) {
    return { ...position, camera: this.playlist[position.index].camera };
  }

  #loadContinuation() {
    this.#loadFrom(this.#buffer.continuation.position, this.#buffer.continuation);
  }

  /** Reloads the buffer from `position`. `options` may hold `isExact`, and a `preferredRecording` other than its own. */
  async #loadFrom(position, options = {}) {
    const { isExact, preferredRecording } = { preferredRecording: position.recording, ...options };
    Object.assign(this, { position, isLoading: true, errorMessage: "" });
    this.#deferredError = "";
    this.video.pause();
    const onFirstFragment = (fragment) => {
      [this.isLoading, this.currentFrame] = [false, undefined];
      this.#showFrame(fragment, findFloorIndex(fragment.times_us, fragment.range.start));
      if (this.isPlaying) this.#startVideo();
    };
    const loaded = this.#buffer.loadRanges({
      ranges: this.#playlist.iterateRanges({ ...position, recording: preferredRecording }),
      mode: this.mode,
      firstMode: isExact ? "natural" : undefined,
      speed: this.speed,
      stream: this.stream,
      onFirstFragment,
    });
    this.#emitEvent("statechange");
    try {
      await loaded;
      if (this.isLoading && this.position === position) await this.#handleMissingFootage(position);
    } catch (error) {
      if (error.name === "AbortError" || this.video.error) return;
      if (this.isLoading) return this.#stopWithError(error.message);
      // Play the buffered fragments first. #handleEnded then reports the error.
      this.#deferredError = error.message;
      await this.#buffer.endStream();
    }
  }

  /** Handles a load that found nothing to play. An unbounded item ends at its last frame before `position`. */
  async #handleMissingFootage(position) {
    const { camera, end } = this.playlist[position.index];
    const afterUs = position.timeUs + 1;
    const { isDeleted } = await fetchGapStates(camera, position.timeUs, end ?? afterUs, this.#signal);
    const hasLastFrame = end == null && !isDeleted && !position.isLastFrame;
    const timeUs = hasLastFrame
      ? await fetchPreviousFrameTime({ ...position, camera, timeUs: afterUs }, this.stream, this.#signal)
      : null;
    if (this.position !== position) return;
    if (timeUs == null)
      return this.#stopWithError(
        isDeleted ? "The video of this time has been deleted." : "There is no video of this time.",
      );
    this.isPlaying = false;
    this.#loadFrom({ ...position, timeUs, isLastFrame: true }, { isExact: true });
    this.#emitEvent("end");
  }

  /** Starts the element, or leaves that to the end of a seek. */
  #startVideo() {
    // If it starts before its first seek, Chromium may add the skipped frames to its `played` ranges.
    if (this.#isSeeking) return;
    // play() rejects only when a pause or a seek interrupts it.
    this.video.play().catch(() => {});
  }

  /** Sets `currentFrame` and `position` to the frame at `mediaTime`, and emits `framechange`. */
  #updateCurrentFrame(mediaTime) {
    const frame = !this.isLoading && this.#buffer.findFrame(mediaTime);
    if (!frame) return;
    const { fragment, frameIndex } = frame;
    this.currentFrame = { fragment, frameIndex, timeUs: fragment.times_us[frameIndex] };
    this.position = { index: fragment.itemIndex, timeUs: this.currentFrame.timeUs, recording: fragment.recording };
    this.#emitEvent("framechange");
  }

  /** Adds the buffered frames in the element's `played` ranges, which exclude whatever a seek has skipped. */
  #recordPlayedFrames() {
    const { played } = this.video;
    for (let rangeIndex = 0; rangeIndex < played.length; rangeIndex += 1) {
      for (const frames of this.#buffer.listFrames(played.start(rangeIndex), played.end(rangeIndex)))
        this.#playlist.addPlayedFrames(...frames);
    }
    this.#emitEvent("progress");
  }

  async #recordSteppedFrame() {
    while (this.isWaiting) await sleep(5, this.#signal);
    if (!this.currentFrame) return;
    const { fragment, frameIndex } = this.currentFrame;
    this.#playlist.addPlayedFrames(fragment, frameIndex, frameIndex);
    this.#emitEvent("progress");
  }

  #handleEnded() {
    const wasPlaying = this.isPlaying;
    this.#updateCurrentFrame(this.video.currentTime);
    this.#recordPlayedFrames();
    if (this.#deferredError) return this.#stopWithError(this.#deferredError);
    if (wasPlaying && this.#buffer.continuation) return this.#loadContinuation();
    this.pause();
    if (wasPlaying) this.#emitEvent("end");
  }

  /**
   * Handles a decoding error. A browser may report support for a codec and still fail on a camera's packets, so the
   * first error reloads with server-side transcoding. A second one stops playback.
   */
  #retryWithTranscoding() {
    if (this.#signal.aborted) return;
    if (!this.#buffer.supportedCodecs.length)
      return this.#stopWithError(`This browser cannot play this footage (${this.video.error.message}).`);
    this.#buffer.supportedCodecs = [];
    this.#loadFrom(this.position);
  }

  #stopWithError(errorMessage) {
    // After a failed load, the frame on screen is that of the previous position.
    if (this.isLoading) this.currentFrame = undefined;
    Object.assign(this, { errorMessage, isLoading: false });
    this.pause();
  }

  #emitEvent(eventName) {
    this.dispatchEvent(new Event(eventName));
  }
}
