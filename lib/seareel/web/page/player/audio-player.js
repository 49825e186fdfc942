// Plays the fragments' audio through Web Audio, synchronized with the video. Audio is fetched only while it is audible.

import { fetchResponse, repeatWhileVisible } from "../core/api.js";
import { SECOND, formatIsoTime } from "../core/format.js";

const AHEAD_SECONDS = 3;
const MAX_DRIFT_SECONDS = 0.08;

export class AudioPlayer {
  isEnabled = false;
  #video;
  #fragmentBuffer;
  #signal;
  #context;
  /** Maps a fragment to {audioStart, buffer}, or to null while it is being fetched or if it has no audio. */
  #decodedAudio = new WeakMap();
  /** Maps each scheduled fragment to {node, clockOffset}. */
  #activeSources = new Map();

  constructor(video, fragmentBuffer, signal) {
    [this.#video, this.#fragmentBuffer, this.#signal] = [video, fragmentBuffer, signal];
    for (const eventName of ["playing", "pause", "waiting", "seeking", "ratechange"]) {
      video.addEventListener(eventName, () => this.#syncWithVideo());
    }
    repeatWhileVisible(250, () => this.#syncWithVideo(), signal);
    signal.addEventListener("abort", () => this.#context?.close());
  }

  toggleEnabled() {
    this.isEnabled = !this.isEnabled;
    this.#context ??= new AudioContext();
    this.#syncWithVideo();
  }

  /** Stops the sources that are no longer due or have drifted, then fetches or schedules the due fragments. */
  #syncWithVideo() {
    const { currentTime: mediaTime, paused, seeking, playbackRate, readyState } = this.#video;
    const isAdvancing = !paused && !seeking && readyState >= HTMLMediaElement.HAVE_FUTURE_DATA;
    const isAudible = this.isEnabled && isAdvancing && playbackRate === 1;
    const dueFragments = isAudible
      ? this.#fragmentBuffer.fragments.filter(
          (fragment) =>
            fragment.sound && fragment.mediaEnd > mediaTime && fragment.mediaStart < mediaTime + AHEAD_SECONDS,
        )
      : [];
    // The AudioContext's time minus the media time, in seconds.
    const clockOffset = this.#context?.currentTime - mediaTime;
    for (const [fragment, source] of this.#activeSources) {
      if (dueFragments.includes(fragment) && Math.abs(source.clockOffset - clockOffset) < MAX_DRIFT_SECONDS) continue;
      source.node.stop();
      this.#activeSources.delete(fragment);
    }
    for (const fragment of dueFragments) {
      if (!this.#decodedAudio.has(fragment)) this.#fetchAudio(fragment);
      else if (this.#decodedAudio.get(fragment) && !this.#activeSources.has(fragment))
        this.#scheduleAudio(fragment, mediaTime, clockOffset);
    }
  }

  /** Fetches and decodes the audio of `fragment`. */
  async #fetchAudio(fragment) {
    this.#decodedAudio.set(fragment, null);
    const range = {
      camera: fragment.camera,
      recording: fragment.recording,
      time: formatIsoTime(fragment.start_us),
      end: formatIsoTime(fragment.end_us),
    };
    const response = await fetchResponse("sound", range, { signal: this.#signal });
    if (response.status === 204) return;
    const audioStart = fragment.mediaStart + (response.headers.get("Seareel-Time-Us") - fragment.start_us) / SECOND;
    this.#decodedAudio.set(fragment, {
      audioStart,
      buffer: await this.#context.decodeAudioData(await response.arrayBuffer()),
    });
    this.#syncWithVideo();
  }

  /** Schedules the part of the audio of `fragment` that follows `mediaTime`. */
  #scheduleAudio(fragment, mediaTime, currentClockOffset) {
    const { audioStart, buffer } = this.#decodedAudio.get(fragment);
    // Reuse the clock offset of an active source, so that consecutive fragments join without a click.
    const clockOffset = this.#activeSources.values().next().value?.clockOffset ?? currentClockOffset;
    const playFrom = Math.max(mediaTime, fragment.mediaStart, audioStart);
    const node = new AudioBufferSourceNode(this.#context, { buffer });
    node.connect(this.#context.destination);
    node.start(Math.max(0, playFrom + clockOffset), playFrom - audioStart, Math.max(0, fragment.mediaEnd - playFrom));
    this.#activeSources.set(fragment, { node, clockOffset });
  }
}
