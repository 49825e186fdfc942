// The review view: plays a camera's events one at a time, to be labelled with one key each.

import {
  createCameraField,
  createField,
  createForm,
  createSelect,
  findCameraWithFootage,
  submitForm,
} from "../components/forms.js";
import { showNotification } from "../components/notifications.js";
import { ReviewWorkspace } from "../components/review-workspace.js";
import { formatHolders } from "../components/teamwork.js";
import { coalesceCalls, getJson } from "../core/api.js";
import { createEmptyState, h, setChildren } from "../core/dom.js";
import { formatCount, formatIsoTime, parseTime } from "../core/format.js";
import { buildViewLink, navigateTo, updateRoute } from "../core/router.js";
import { registerShortcuts } from "../core/shortcuts.js";
import { createIconButton } from "../player/player.js";

const PAGE_SIZE = 30;
/** Maps the route parameter `show` to its menu text, API filter, suffix of the total, and text for no events. */
const FILTERS = new Map([
  ["", ["Not yet reviewed", { unreviewed: true }, " to review", "Every event is reviewed"]],
  ["disputed", ["Disagreements", { disputed: true }, " disputed", "Reviewers disagree on no event"]],
  ["all", ["All events", {}, "", "This camera has no events"]],
]);

/** Renders the view, starting at `params.time` or at the first event that `params.show` selects and nobody else has. */
export async function renderReviewView(root, params, signal) {
  const camera = findCameraWithFootage(root, params.camera)?.name;
  if (!camera) return;
  const show = FILTERS.has(params.show) ? params.show : "";
  const choices = [...FILTERS].map(([value, [text]]) => [value, text]);
  const toolbar = createForm(
    "toolbar",
    (values) => navigateTo("review", values),
    createCameraField(camera, { onchange: submitForm }),
    createField("Show", createSelect("show", choices, show, { onchange: submitForm })),
  );
  const review = new EventReview(camera, show, signal);
  setChildren(root, toolbar, review.element);
  await review.start(parseTime(params.time));
}

class EventReview {
  #total = h("h3", {}, "Events");
  #pageButtons = h("div.segmented");
  #disputeLink = h("p");
  /** The events of the sidebar's page. One that has been labelled stays until the page changes. */
  #listedEvents = [];
  /** The `after` bound of each page that led to the current one, and then of that one. */
  #pageCursors = [undefined];
  #hasNextPage = false;
  #updateTotals = coalesceCalls(() => this.#renderTotals());

  constructor(camera, show, signal) {
    const [, filter, totalSuffix, emptyTitle] = FILTERS.get(show);
    Object.assign(this, { camera, filter, totalSuffix, emptyTitle, signal });
    const move = (isForward) => this.workspace.enqueue(() => (isForward ? this.#openNext() : this.#openPrevious()));
    const view = {
      queue: `events/${camera}`,
      intervalNoun: "event",
      navigationButtons: [
        createIconButton("previous", "Previous event (P)", () => move(false)),
        createIconButton("next", "Next event (N)", () => move(true)),
      ],
      onOpen: (event) => updateRoute("review", { camera, time: formatIsoTime(event?.start_us) }),
      refresh: () => this.#refresh(),
      advance: (event) => this.#advance(event),
      reveal: (label) => label.camera === camera && this.#openAt(label.start_us),
    };
    this.workspace = new ReviewWorkspace(view, signal);
    const { player, cardList } = this.workspace;
    player.addEventListener("end", () => player.play());
    registerShortcuts("Review", [[["p", "n"], "Previous or next event", (index) => move(index === 1)]], signal);
    const header = h("div.row.spread", {}, this.#total, this.#pageButtons);
    const sidebar = h("aside.panel", {}, header, this.#disputeLink, cardList);
    this.element = h("div.workspace", {}, this.workspace.element, sidebar);
  }

  /** Opens the event at `timeUs`, or else the next free one. */
  start(timeUs) {
    return this.workspace.enqueue(async () => {
      if (timeUs == null || !(await this.#openAt(timeUs))) await this.#openFreeEvent(timeUs);
      this.#refreshTotals();
    });
  }

  #fetchEvents(params) {
    return getJson("events", { camera: this.camera, ...params }, this.signal);
  }

  #fetchEvent(timeUs, which = "at") {
    return getJson("event", { camera: this.camera, time: formatIsoTime(timeUs), which }, this.signal);
  }

  #fetchPage(afterUs, limit = PAGE_SIZE) {
    return this.#fetchEvents({ ...this.filter, after: formatIsoTime(afterUs), limit });
  }

  async #open(event) {
    await this.workspace.open(event);
    if (!this.#listedEvents.length) await this.#showPage([undefined]);
    if (!this.#listedEvents.some((listed) => listed.start_us === event.start_us))
      await this.#showPage([...this.#pageCursors, event.start_us - 1]);
  }

  /** Opens the event at `timeUs` unless it is open, and returns whether there is one. */
  async #openAt(timeUs) {
    const event = await this.#fetchEvent(timeUs);
    if (event && event.start_us !== this.workspace.current?.start_us) await this.#open(event);
    return Boolean(event);
  }

  /** Leases and returns the first selected event after `afterUs` that nobody else has, or returns undefined. */
  async #claimFreeEvent(afterUs) {
    for (let cursorUs = afterUs; ;) {
      const events = await this.#fetchPage(cursorUs);
      if (!events.length) return undefined;
      // Only unreviewed events are work to divide.
      if (!this.filter.unreviewed) return events[0];
      const claimed = await this.workspace.claimFirstFree(events);
      // Its last holder may have labelled it since it was listed.
      const event = claimed && (await this.#fetchEvent(claimed.start_us));
      if (event && !event.is_reviewed) return event;
      cursorUs = (claimed ?? events.at(-1)).start_us;
    }
  }

  /** Opens the first free event after `afterUs`, or else from the beginning, or else shows why there is none. */
  async #openFreeEvent(afterUs) {
    const event = (await this.#claimFreeEvent(afterUs)) ?? (afterUs != null && (await this.#claimFreeEvent()));
    if (event) return this.#open(event);
    const [remaining, [anyEvent]] = await Promise.all([this.#fetchPage(), this.#fetchEvents({ limit: 1 })]);
    const createLink = (view, params, text) =>
      h("a.target", { href: buildViewLink(view, { camera: this.camera, ...params }) }, text);
    const title = remaining.length ? "The remaining events are taken" : this.emptyTitle;
    await this.workspace.showEmptyState(
      createEmptyState(
        anyEvent ? title : FILTERS.get("all").at(-1),
        remaining.length > 0 && `They are being reviewed by ${formatHolders(this.workspace.lease.taken)}.`,
        anyEvent && createLink("review", { show: "all" }, "See all events"),
        createLink("audit", {}, "Audit what was judged empty"),
      ),
    );
    if (!this.#listedEvents.length) await this.#showPage([undefined]);
  }

  /** Opens the previous event, reviewed or not, so that the person can return to one just labelled. */
  async #openPrevious() {
    const timeUs = this.workspace.current?.start_us;
    const event = timeUs == null ? this.#listedEvents.at(-1) : await this.#fetchEvent(timeUs, "previous");
    await (event ? this.#open(event) : showNotification("There is no earlier event."));
  }

  async #openNext() {
    const { current } = this.workspace;
    const event = current && (await this.#claimFreeEvent(current.start_us));
    if (event) return this.#open(event);
    if (current) await this.workspace.claimFirstFree([current]);
    showNotification(`There is no later event${this.filter.unreviewed ? " to review" : " in this list"}.`);
  }

  /** Moves on from `event`, which has just been labelled, unless its review is unfinished. */
  async #advance(event) {
    if (!event.is_reviewed)
      return showNotification(
        "Saved, but this event is not yet reviewed: label all of it, or go on with N.",
        "warning",
      );
    if (this.filter.unreviewed) return this.#openFreeEvent(event.start_us);
    const nextEvent = await this.#claimFreeEvent(event.start_us);
    if (nextEvent) await this.#open(nextEvent);
    else showNotification("Saved. That was the last event in this list.");
  }

  /** Fetches the open and the listed events again. */
  async #refresh() {
    const { current } = this.workspace;
    const [currentEvent] = await Promise.all([current && this.#fetchEvent(current.start_us), this.#refreshList()]);
    await (current ? this.workspace.updateCurrent(currentEvent) : this.#openFreeEvent());
    this.#refreshTotals();
  }

  async #refreshList() {
    if (!this.#listedEvents.length) return;
    const [first, last] = [this.#listedEvents[0], this.#listedEvents.at(-1)];
    const range = { start: formatIsoTime(first.start_us), end: formatIsoTime(last.end_us), limit: 1000 };
    const eventByStart = new Map((await this.#fetchEvents(range)).map((event) => [event.start_us, event]));
    // A page of a filter can span more events than one request returns.
    const getUpdatedEvent = async (event) =>
      eventByStart.get(event.start_us) ?? (await this.#fetchEvent(event.start_us)) ?? event;
    this.#listedEvents = await Promise.all(this.#listedEvents.map(getUpdatedEvent));
    this.workspace.renderCards(this.#listedEvents);
  }

  /** Lists the page after the last of `cursors`, with the open event if that is where the page begins. */
  async #showPage(cursors) {
    const [afterUs, { current }] = [cursors.at(-1), this.workspace];
    const [events, [firstEvent]] = await Promise.all([
      this.#fetchPage(afterUs, PAGE_SIZE + 1),
      this.#fetchPage(undefined, 1),
    ]);
    const isFirstPage = afterUs == null || !(firstEvent?.start_us <= afterUs);
    if (current?.start_us === afterUs + 1 && events[0]?.start_us !== current.start_us) events.unshift(current);
    [this.#pageCursors, this.#hasNextPage] = [isFirstPage ? [undefined] : cursors, events.length > PAGE_SIZE];
    this.#listedEvents = events.slice(0, PAGE_SIZE);
    this.workspace.renderCards(this.#listedEvents);
    this.#renderPageButtons();
  }

  #renderPageButtons() {
    const [cursors, hasPreviousPage] = [this.#pageCursors, this.#pageCursors.length > 1];
    const createButton = (symbol, label, newCursors) => {
      const onclick = () => this.workspace.enqueue(() => this.#showPage(newCursors));
      return h("button", { title: label, "aria-label": label, disabled: !newCursors, onclick }, symbol);
    };
    this.#pageButtons.hidden = !hasPreviousPage && !this.#hasNextPage;
    setChildren(
      this.#pageButtons,
      createButton("‹", "Previous page", hasPreviousPage && cursors.slice(0, -1)),
      createButton("›", "Next page", this.#hasNextPage && [...cursors, this.#listedEvents.at(-1).start_us]),
    );
  }

  /** Updates the totals in the background, since counting may take longer than labelling should wait. */
  #refreshTotals() {
    this.#updateTotals().catch(() => (this.#total.textContent = "Events"));
  }

  async #renderTotals() {
    const countEvents = async (filter) => {
      const total = await getJson("events/count", { camera: this.camera, ...filter }, this.signal);
      return total.count ? `${total.is_lower_bound ? "Over " : ""}${formatCount(total.count, "event")}` : "";
    };
    this.#total.textContent = `${(await countEvents(this.filter)) || "No events"}${this.totalSuffix}`;
    // Finding disagreements reads all of the camera's events, so it waits until there is nothing else to do.
    const disputedText = this.filter.unreviewed && !this.workspace.current && (await countEvents({ disputed: true }));
    const href = buildViewLink("review", { camera: this.camera, show: "disputed" });
    setChildren(this.#disputeLink, disputedText && h("a.target", { href }, `${disputedText} disputed`));
  }
}
