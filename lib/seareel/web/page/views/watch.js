// The watch view: one camera's player, its timeline, and the events in the timeline's visible range.

import { createIntervalCard, highlightCurrentCard } from "../components/cards.js";
import {
  createCameraField,
  createField,
  createForm,
  createInput,
  createSelect,
  findCameraWithFootage,
} from "../components/forms.js";
import { showNotification } from "../components/notifications.js";
import { createPager } from "../components/pager.js";
import { Timeline, getPaddedRange } from "../components/timeline.js";
import { getJson, repeatWhileVisible } from "../core/api.js";
import { h, setChildren } from "../core/dom.js";
import { formatIsoTime, formatNumber, parseTime } from "../core/format.js";
import { buildViewLink, navigateTo, updateRoute } from "../core/router.js";
import { registerShortcuts } from "../core/shortcuts.js";
import { Player, createIconButton } from "../player/player.js";
import { buildPositionParams } from "../player/position.js";

const MODES = { natural: "Natural time", events: "Events only", fast: "Fast through empty" };
const SPEEDS = [30, 60, 300, 1800, 7200];
const MAX_LISTED_EVENTS = 1000;
const EVENTS_PER_PAGE = 50;

/** Renders the view for `params.camera`, or for the first camera that has footage. */
export function renderWatchView(root, params, signal) {
  const camera = findCameraWithFootage(root, params.camera);
  if (camera) new WatchView(root, camera, params, signal);
}

/** Keeps the player, the timeline, the event list and the route synchronized. */
class WatchView {
  #eventList = h("div.stretches");
  #pager = h("div");
  #events;
  #pageOffset = 0;
  #currentEvent;

  constructor(root, camera, params, signal) {
    Object.assign(this, { camera, signal });
    const [time, start, end] = [params.time, params.start, params.end].map(parseTime);
    const navigationButtons = [
      createIconButton("previous", "Previous event (P)", () => this.#seekToAdjacentEvent("previous")),
      createIconButton("next", "Next event (N)", () => this.#seekToAdjacentEvent("next")),
    ];
    const player = (this.player = new Player(signal, { navigationButtons }));
    player.mode = Object.hasOwn(MODES, params.mode) ? params.mode : "natural";
    player.speed = SPEEDS.find((speed) => speed === Number(params.speed)) ?? player.speed;
    const defaultRange = time == null ? getPaddedRange(camera) : getPaddedRange(getSurroundingRange(camera, time));
    this.timeline = new Timeline(camera, [start ?? defaultRange[0], end ?? defaultRange[1]], {
      onSeek: (timeUs, recording) => this.#seekTo(timeUs, recording),
      onRangeChange: () => this.#reloadEvents(),
      signal,
    });
    const sidebar = h("aside.panel", {}, h("h3", {}, "Events in view"), this.#eventList, this.#pager);
    setChildren(
      root,
      this.#createToolbar(),
      h("div.workspace", {}, h("div.main", {}, player.element, this.timeline.element), sidebar),
    );

    player.addEventListener("framechange", () => this.#handleFrameChange());
    player.addEventListener("statechange", () => player.isPlaying || player.isWaiting || this.#saveRoute());
    player.addEventListener("end", () =>
      showNotification(player.mode === "events" ? "That was the last event." : "The footage ends here."),
    );
    player.openPlaylist([{ camera: camera.name }], {
      time: time ?? start ?? camera.start_us,
      recording: params.recording,
    });
    if (params.recording) this.#warnUnlessShown(params.recording);
    // Browsers rate-limit history updates, so playback updates the route only once a second.
    repeatWhileVisible(1000, () => this.#saveRoute(), signal);
    repeatWhileVisible(30000, () => this.#reloadCamera(), signal);
    const modeNames = Object.keys(MODES);
    const shortcuts = [
      [["p", "n"], "Previous or next event", (index) => this.#seekToAdjacentEvent(index ? "next" : "previous")],
      [
        ["v"],
        "Next mode",
        () => this.#applySettings({ mode: modeNames[(modeNames.indexOf(player.mode) + 1) % modeNames.length] }),
      ],
    ];
    registerShortcuts("Watch", shortcuts, signal);
  }

  #createToolbar() {
    const { player, camera } = this;
    const createModeButton = ([name, text]) =>
      h("button", { "data-mode": name, onclick: () => this.#applySettings({ mode: name }) }, text);
    this.modeButtons = h(
      "div.segmented",
      { role: "group", "aria-label": "Mode" },
      Object.entries(MODES).map(createModeButton),
    );
    const onchange = ({ target }) => (target.blur(), this.#applySettings({ speed: Number(target.value) }));
    this.speedField = createField(
      "Empty at",
      createSelect(
        "speed",
        SPEEDS.map((speed) => [speed, `${formatNumber(speed)}×`]),
        player.speed,
        { onchange },
      ),
    );
    this.#renderMode();
    const seekToTypedTime = async ({ time }) => {
      if (time) this.#seekTo(parseTime(time));
      document.activeElement.blur();
    };
    const createNavigationHandler = (view, getParams) => () =>
      navigateTo(view, { camera: camera.name, ...getParams() });
    const getPositionParams = () => this.#getPositionParams();
    const getRangeParams = () => ({ start: formatIsoTime(this.timeline.start), end: formatIsoTime(this.timeline.end) });
    return h(
      "div.toolbar",
      {},
      createCameraField(camera.name, {
        onchange: ({ target }) => navigateTo("watch", { camera: target.value, mode: player.mode }),
      }),
      this.modeButtons,
      this.speedField,
      createForm(
        "inline",
        seekToTypedTime,
        createField("Go to (UTC)", createInput("time", null, { placeholder: "2026-01-31 14:30", size: 18 })),
      ),
      h(
        "div.row.end",
        {},
        h("button", { onclick: () => this.#copyLink() }, "Copy link"),
        h("button", { onclick: createNavigationHandler("review", getPositionParams) }, "Review from here"),
        h("button", { onclick: createNavigationHandler("export", getRangeParams) }, "Export range in view"),
      ),
    );
  }

  #renderMode() {
    for (const button of this.modeButtons.children) button.ariaPressed = button.dataset.mode === this.player.mode;
    this.speedField.hidden = this.player.mode !== "fast";
  }

  #applySettings(settings) {
    this.player.applySettings(settings);
    this.#renderMode();
    this.#saveRoute();
  }

  /** Says so if the first frame is not of `recording`, as when the link predates a correction of its time. */
  #warnUnlessShown(recording) {
    const { player } = this;
    const checkFrame = () =>
      player.position.recording === recording ||
      showNotification("The recording in this link has no video at its time. This is another recording.");
    player.addEventListener("framechange", checkFrame, { once: true });
  }

  #getPositionParams() {
    return buildPositionParams({ ...this.player.position, camera: this.camera.name });
  }

  /** Returns the route parameters that restore the current position, mode and timeline range. */
  #getRouteParams() {
    const { player, timeline } = this;
    const mode = player.mode === "natural" ? "" : player.mode;
    const range = { start: formatIsoTime(timeline.start), end: formatIsoTime(timeline.end) };
    return {
      ...this.#getPositionParams(),
      mode,
      speed: mode === "fast" && player.speed,
      ...range,
    };
  }

  #saveRoute(addHistoryEntry = false) {
    if (!this.signal.aborted) updateRoute("watch", this.#getRouteParams(), addHistoryEntry);
  }

  /** Seeks to `timeUs` and adds a history entry, so that the back button returns to the previous position. */
  #seekTo(timeUs, recording = undefined) {
    this.#saveRoute();
    this.player.seek(timeUs, { recording, isExact: Boolean(recording) });
    this.timeline.movePlayhead(timeUs, true);
    this.#saveRoute(true);
  }

  /** Moves the playhead and highlights the event that contains the current frame. */
  #handleFrameChange() {
    const { timeUs } = this.player.currentFrame;
    this.timeline.movePlayhead(timeUs);
    const index = this.#events?.findIndex((event) => event.start_us <= timeUs && timeUs < event.end_us);
    const event = this.#events?.[index];
    // The list follows playback to another page, but does not undo the user's paging within one event.
    const hasChanged = event?.start_us !== this.#currentEvent?.start_us;
    this.#currentEvent = event;
    const pageOffset = index - (index % EVENTS_PER_PAGE);
    if (event && hasChanged && pageOffset !== this.#pageOffset) this.#renderEventPage(pageOffset);
    highlightCurrentCard(this.#eventList, event?.start_us);
  }

  /** Seeks to the start of the adjacent event. `direction` is "previous" or "next". */
  #seekToAdjacentEvent(direction) {
    const fetchEvent = (params) => getJson("event", { camera: this.camera.name, ...params }, this.signal);
    return this.player.enqueueNavigation(async () => {
      const { timeUs } = this.player.position;
      // Inside an event, "previous" means the preceding event, not the start of the current one.
      const currentEvent = direction === "previous" && (await fetchEvent({ time: formatIsoTime(timeUs) }));
      const event = await fetchEvent({ time: formatIsoTime(currentEvent?.start_us ?? timeUs), which: direction });
      if (event) this.#seekTo(event.start_us);
      else showNotification(`There is no ${direction === "next" ? "later" : "earlier"} event.`);
    });
  }

  /** Lists the events in the timeline's visible range, leaving the list untouched if they are unchanged. */
  async #reloadEvents() {
    const range = {
      camera: this.camera.name,
      start: formatIsoTime(this.timeline.start),
      end: formatIsoTime(this.timeline.end),
    };
    const events = await getJson("events", { ...range, limit: MAX_LISTED_EVENTS }, this.signal);
    if (JSON.stringify(events) === JSON.stringify(this.#events)) return;
    const isSameList = events[0]?.start_us === this.#events?.[0]?.start_us && this.#pageOffset < events.length;
    this.#events = events;
    if (!isSameList) this.#currentEvent = undefined;
    this.#renderEventPage(isSameList ? this.#pageOffset : 0);
    if (this.player.currentFrame) this.#handleFrameChange();
  }

  #renderEventPage(offset) {
    const total = this.#events.length;
    const isLowerBound = total === MAX_LISTED_EVENTS;
    const playEvent = (event) => (this.#seekTo(event.start_us), this.player.play());
    setChildren(
      this.#eventList,
      this.#events
        .slice(offset, offset + EVENTS_PER_PAGE)
        .map((event) => createIntervalCard(event, { onclick: playEvent })),
      isLowerBound && offset + EVENTS_PER_PAGE >= total && h("p.dim", {}, "Zoom in on the timeline for later events."),
      !total && h("p.dim", {}, "None in this range."),
    );
    if (offset !== this.#pageOffset) this.#eventList.scrollTop = 0;
    this.#pageOffset = offset;
    const onChange = (newOffset) => this.#renderEventPage(newOffset);
    const pager = createPager({ offset, limit: EVENTS_PER_PAGE, total, noun: "event", isLowerBound, onChange });
    setChildren(this.#pager, total > 0 && pager);
    highlightCurrentCard(this.#eventList, this.#currentEvent?.start_us);
  }

  /** Reloads the camera's extent and the timeline, to show newly archived footage. */
  async #reloadCamera() {
    Object.assign(
      this.camera,
      (await getJson("cameras", {}, this.signal)).find((camera) => camera.name === this.camera.name),
    );
    await this.timeline.reloadData();
  }

  async #copyLink() {
    const url = location.origin + location.pathname + buildViewLink("watch", this.#getRouteParams());
    // The Clipboard API exists only in a secure context.
    if (!navigator.clipboard) return prompt("The link to this moment:", url);
    await navigator.clipboard.writeText(url);
    showNotification("Copied the link to this moment.");
  }
}

/** Returns the range of up to 30 minutes of the camera's footage on each side of `timeUs`. */
function getSurroundingRange({ start_us, end_us }, timeUs) {
  const radiusUs = 1800e6;
  return {
    start_us: Math.min(timeUs, Math.max(start_us, timeUs - radiusUs)),
    end_us: Math.max(timeUs, Math.min(end_us, timeUs + radiusUs)),
  };
}
