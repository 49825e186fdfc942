// The audit view: the user labels controls, which are random samples of sparse footage, to estimate the miss rate.
// Close calls, the highest-scoring sparse intervals, have their own tab and do not enter the estimate.

import {
  createCameraField,
  createForm,
  createNoFootageState,
  createRangeFields,
  submitForm,
} from "../components/forms.js";
import { isSameInterval } from "../components/label-editor.js";
import { showNotification } from "../components/notifications.js";
import { createPager } from "../components/pager.js";
import { ReviewWorkspace } from "../components/review-workspace.js";
import { createSensitivityPlot } from "../components/sensitivity-plot.js";
import { formatHolders } from "../components/teamwork.js";
import { getJson, session } from "../core/api.js";
import { createEmptyState, h, setChildren } from "../core/dom.js";
import { MINUTE, formatIsoTime, formatNumber, formatPercent, parseTime } from "../core/format.js";
import { buildViewLink, navigateTo, updateRoute } from "../core/router.js";
import { createFigureList } from "./overview.js";

const PAGE_SIZE = 30;
const MAX_CLOSE_CALLS = 100;
const SEARCH_MARGIN_US = 10 * MINUTE;
const CLOSE_CALL_EXPLANATION =
  "These sparse stretches scored highest, where 1 would have kept them. They are no fair sample, so they never enter the miss rate.";

/** Renders the controls, or the close calls if `params.list` is "close". */
export async function renderAuditView(root, params, signal) {
  if (!session.cameras.some((camera) => camera.start_us != null)) return root.append(createNoFootageState());
  const filters = { camera: params.camera, start: params.start, end: params.end };
  const showCloseCalls = params.list === "close";
  const createTab = (listName, text) =>
    h(
      "a",
      {
        href: buildViewLink("audit", { ...filters, list: listName }),
        "aria-current": Boolean(listName) === showCloseCalls && "page",
      },
      text,
    );
  const toolbar = createForm(
    "toolbar",
    (values) => navigateTo("audit", { ...values, list: params.list }),
    h("div.segmented", {}, createTab("", "Controls"), createTab("close", "Close calls")),
    createCameraField(params.camera, { allowAll: true, onchange: submitForm }),
    createRangeFields(params),
    h("button", {}, "Show"),
  );
  const audit = new IntervalAudit(filters, showCloseCalls, signal);
  const cameras = session.cameras.filter((camera) => camera.start_us != null);
  const plottedCamera = params.camera || (cameras.length === 1 ? cameras[0].name : undefined);
  const statistics = h("div.stack.statistics", {}, audit.summary);
  setChildren(root, toolbar, h("div.workspace", {}, statistics, audit.workspace.element, audit.sidebar));
  await audit.start(parseTime(params.time));
  // Measuring takes the server seconds, so it starts only after the first control has.
  if (!showCloseCalls) statistics.append(createSensitivityPlot(plottedCamera, signal));
}

class IntervalAudit {
  summary = h("section.panel.estimate", { hidden: true });
  #pager = h("div");
  #intervals = [];
  #offset = 0;
  #total = 0;

  constructor(filters, showCloseCalls, signal) {
    Object.assign(this, { filters, showCloseCalls, signal, noun: showCloseCalls ? "close call" : "control" });
    const formatDetail = ({ camera, score, place }) =>
      [!filters.camera && camera, showCloseCalls ? `score ${formatNumber(score, 2)}` : `no. ${place}`]
        .filter(Boolean)
        .join(" · ");
    const view = {
      queue: "audit",
      intervalNoun: this.noun,
      formatDetail,
      onOpen: (interval) => updateRoute("audit", { time: formatIsoTime(interval?.start_us) }),
      refresh: () => this.#refresh(),
      advance: (interval) =>
        isReviewed(interval) ? this.#openFreeInterval() : showNotification("Saved. It is no verdict on this footage."),
      reveal: (label) => this.#openAt(label.start_us, label.camera),
    };
    this.workspace = new ReviewWorkspace(view, signal);
    const heading = h("h3", {}, showCloseCalls ? "Closest first" : "Controls, in a shuffled order");
    this.sidebar = h("aside.panel", { hidden: true }, heading, this.#pager, this.workspace.cardList);
  }

  /** Opens the interval at `timeUs`, or else the first unreviewed one that nobody else has. */
  start(timeUs) {
    return this.workspace.enqueue(async () => {
      if (timeUs != null) {
        const [firstUnreviewed] = (await this.#fetchIntervals({ unreviewed: true })).intervals;
        await this.#showPage(firstUnreviewed ? getPageOffset(firstUnreviewed) : 0);
        if (await this.#openAt(timeUs, this.filters.camera)) return;
      }
      await this.#openFreeInterval();
    });
  }

  /** Returns {intervals, total, estimate}. `params` may hold `offset`, `unreviewed` and overrides of the filters. */
  async #fetchIntervals({ offset = 0, unreviewed = false, ...overrides } = {}) {
    const filters = { ...this.filters, ...overrides };
    if (!this.showCloseCalls) {
      const params = { ...filters, offset, unreviewed, limit: PAGE_SIZE };
      const { controls, estimate } = await getJson("audit", params, this.signal);
      return { intervals: controls, total: estimate.controls, estimate };
    }
    const calls = await getJson("close-calls", { ...filters, limit: MAX_CLOSE_CALLS }, this.signal);
    const selected = calls
      .map((call, index) => ({ ...call, place: index + 1 }))
      .filter((call) => !(unreviewed && isReviewed(call)));
    return { intervals: selected.slice(offset, offset + PAGE_SIZE), total: calls.length };
  }

  /** Returns the interval that contains `timeUs`, on `camera` if that is given, or undefined. */
  async #findInterval(timeUs, camera) {
    const containsTime = (interval) =>
      (!camera || interval.camera === camera) && interval.start_us <= timeUs && timeUs < interval.end_us;
    const listed = this.#intervals.find(containsTime);
    if (listed || (camera && this.filters.camera && camera !== this.filters.camera)) return listed;
    // A range clips the intervals at its ends, so this one is wider than any of them.
    const range = { start: formatIsoTime(timeUs - SEARCH_MARGIN_US), end: formatIsoTime(timeUs + SEARCH_MARGIN_US) };
    const found = (await this.#fetchIntervals({ camera, ...range })).intervals.find(containsTime);
    return found && { ...found, place: undefined };
  }

  /** Opens the interval at `timeUs` unless it is open, and returns whether there is one. */
  async #openAt(timeUs, camera) {
    const interval = await this.#findInterval(timeUs, camera);
    if (interval && !isSameInterval(interval, this.workspace.current)) await this.workspace.open(interval);
    return Boolean(interval);
  }

  /** Opens the first unreviewed interval that nobody else has, or else shows why there is none. */
  async #openFreeInterval() {
    let [interval, hasUnreviewed] = [undefined, false];
    for (let offset = 0; !interval; offset += PAGE_SIZE) {
      const { intervals } = await this.#fetchIntervals({ offset, unreviewed: true });
      hasUnreviewed ||= intervals.length > 0;
      interval = await this.workspace.claimFirstFree(intervals);
      if (intervals.length < PAGE_SIZE) break;
    }
    const offset = interval ? getPageOffset(interval) : this.#offset;
    await Promise.all([interval && this.workspace.open(interval), this.#showPage(offset)]);
    if (!interval) await this.workspace.showEmptyState(this.#createEmptyState(hasUnreviewed));
  }

  #createEmptyState(hasUnreviewed) {
    if (hasUnreviewed) {
      const holders = formatHolders(this.workspace.lease.taken);
      return createEmptyState(`The remaining ${this.noun}s are taken`, `They are being reviewed by ${holders}.`);
    }
    if (this.#total) return createEmptyState(`Every ${this.noun} is reviewed`);
    return createEmptyState(
      `No ${this.noun}s in this footage`,
      !this.showCloseCalls && "About 10 seconds in every 17 minutes of empty footage are kept intact as controls.",
    );
  }

  async #refresh() {
    const { current } = this.workspace;
    if (!current) return this.#openFreeInterval();
    await this.#showPage(this.#offset);
    await this.workspace.updateCurrent(await this.#findInterval(current.start_us, current.camera));
  }

  /** Lists the page at `offset`, and updates the summary. */
  async #showPage(offset) {
    const { intervals, total, estimate } = await this.#fetchIntervals({ offset });
    [this.#intervals, this.#offset, this.#total] = [intervals, offset, total];
    setChildren(this.summary, estimate ? createEstimateSummary(estimate) : CLOSE_CALL_EXPLANATION);
    const onChange = (newOffset) => this.workspace.enqueue(() => this.#showPage(newOffset));
    setChildren(this.#pager, createPager({ offset, limit: PAGE_SIZE, total, noun: this.noun, onChange }));
    [this.summary.hidden, this.sidebar.hidden] = [false, !total];
    this.workspace.renderCards(intervals);
  }
}

function getPageOffset({ place }) {
  return Math.floor((place - 1) / PAGE_SIZE) * PAGE_SIZE;
}

function isReviewed({ state }) {
  return state === "seen" || state === "nothing";
}

/** Creates the elements that show the miss rate, its confidence interval and the sample size. */
function createEstimateSummary({ controls, reviewed, misses, rate, low, high, statement }) {
  const figures = [
    [rate == null ? "unknown" : formatPercent(rate), "miss rate"],
    rate != null && [`${formatPercent(low)} to ${formatPercent(high)}`, "95% interval"],
    [`${formatNumber(reviewed)} of ${formatNumber(controls)}`, "controls watched"],
    [formatNumber(misses), "held something"],
  ];
  const instructions =
    "A control is a random piece of what was judged empty, kept at full quality. Watch it, and say whether anything is there.";
  return [
    createFigureList(figures.filter(Boolean)),
    h("p.dim", {}, statement, !reviewed && controls > 0 && ` ${instructions}`),
  ];
}
