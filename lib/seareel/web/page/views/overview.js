// The overview: the totals of a period, the cameras ranked by their animals, and one camera's calendar.

import { MEASURES, getBinState } from "../components/activity-charts.js";
import { createCameraDetails } from "../components/camera-details.js";
import { createCameraRanking, rankCameras } from "../components/camera-ranking.js";
import { createField, createForm, createInput, createSelect, submitForm } from "../components/forms.js";
import { createPager, parseOffset } from "../components/pager.js";
import { renderRecorderStates } from "../components/recorder-states.js";
import { createStartGuide } from "../components/start-guide.js";
import { createStoragePanel } from "../components/storage-panel.js";
import { coalesceCalls, getJson, repeatWhileVisible, session } from "../core/api.js";
import { h, setChildren } from "../core/dom.js";
import { DAY, formatDuration, formatNumber, formatTime, parseTime } from "../core/format.js";
import { buildViewLink, navigateTo, updateRoute } from "../core/router.js";

const PERIODS = [
  [1, "Day"],
  [7, "Week"],
  [30, "30 days"],
  [90, "90 days"],
  [365, "Year"],
  ["all", "All"],
];
/** On a touch screen, cells are as wide as a finger and rows are taller. */
const TOUCH_LAYOUT = matchMedia("(max-width: 860px), (pointer: coarse)");
/** With at most this many days of footage, summed over the cameras, the default period is all of it. */
const MAX_DAYS_OF_SMALL_ARCHIVE = 100;
const STATE_POLL_MS = 5000;
const MIN_RELOAD_INTERVAL_MS = 60000;

/** Renders the period that `params` selects, or the guide to adding footage, and polls the live cameras. */
export async function renderOverview(root, params, signal) {
  const cameras = session.cameras.filter((camera) => camera.start_us != null);
  const spanUs = cameras.reduce((totalUs, camera) => totalUs + camera.end_us - camera.start_us, 0);
  const days = params.days ?? (spanUs <= MAX_DAYS_OF_SMALL_ARCHIVE * DAY ? "all" : "7");
  const view = new OverviewView(root, { ...params, days }, signal);
  await view.load();
  repeatWhileVisible(
    STATE_POLL_MS,
    coalesceCalls(() => view.pollStates()),
    signal,
  );
}

/** Creates a list of headline figures from [value, caption] pairs. */
export function createFigureList(figures) {
  return h(
    "dl.figures",
    {},
    figures.map(([value, text]) => h("div", {}, h("dd", {}, value), h("dt", {}, text))),
  );
}

/** Keeps the ranking's page, the selected camera and the route synchronized. */
class OverviewView {
  #alertList = h("ul.alerts");
  #ranking = h("section.ranking.panel", { "aria-label": "Cameras" });
  #details = h("section.details.panel.stack", { "aria-label": "The selected camera" });
  #storagePanel;
  #comparison;
  #rankedCameras = [];
  #measure;
  #states = [];
  #loadedAtMs;
  #loadedArchivedUs;

  constructor(root, params, signal) {
    Object.assign(this, { root, params, signal });
  }

  /** Fetches the period's totals and the recorders' states, and renders everything. */
  async load() {
    const { root, params, signal } = this;
    if (!root.hasChildNodes()) root.append(h("p.dim", { role: "status" }, "Counting…"));
    const query = {
      days: params.days !== "all" && params.days,
      last_day: params.days !== "all" && params.last_day,
      timezone: params.zone === "utc" && "UTC",
      bins: TOUCH_LAYOUT.matches ? 7 : 31,
    };
    [this.#comparison, this.#states] = await Promise.all([
      getJson("comparison", query, signal),
      getJson("states", {}, signal),
    ]);
    [this.#loadedAtMs, this.#loadedArchivedUs] = [Date.now(), this.#sumArchivedUs()];
    const { cameras, period } = this.#comparison;
    if (period) {
      const isUntracked = ({ total }) => total.untracked_us > 0 && total.animals == null;
      const hasOnlyEvents = cameras.some(isUntracked) && !cameras.some(({ total }) => total.animals);
      const defaultMeasure = hasOnlyEvents ? "events" : "animals";
      const measureName = Object.hasOwn(MEASURES, params.count) ? params.count : defaultMeasure;
      this.#measure = MEASURES[measureName];
      this.#storagePanel ??= createStoragePanel(signal);
      this.#rankedCameras = rankCameras(cameras, this.#measure);
      setChildren(
        root,
        h("div.row.spread", {}, createFigureList(this.#listFigures()), this.#createOptionsForm(measureName)),
        this.#alertList,
        h("div.columns", {}, this.#ranking, h("div.stack", {}, this.#details, this.#storagePanel)),
      );
      this.#renderRanking();
      this.#renderDetails();
    } else setChildren(root, this.#alertList, createStartGuide());
    this.#renderStates();
  }

  /** Updates the recorders' states, and from time to time the totals if more footage has been archived. */
  async pollStates() {
    this.#states = await getJson("states", {}, this.signal);
    const isReloadDue = Date.now() - this.#loadedAtMs > MIN_RELOAD_INTERVAL_MS;
    if (isReloadDue && this.#sumArchivedUs() !== this.#loadedArchivedUs) await this.load();
    else this.#renderStates();
  }

  #sumArchivedUs() {
    return this.#states.reduce((totalUs, state) => totalUs + state.archived_us, 0);
  }

  #listFigures() {
    const totals = this.#rankedCameras.map((series) => series.total);
    const sumField = (name) => totals.reduce((sum, total) => sum + total[name], 0);
    const [animalCount, eventCount] = [sumField("animals"), sumField("events")];
    const isLowerBound = totals.some((total) => total.is_lower_bound);
    const recordedCount = totals.filter((total) => getBinState(total, this.#measure) !== "unrecorded").length;
    const isAnimalCountKnown = animalCount > 0 || (sumField("usable_us") > 0 && !isLowerBound);
    return [
      isAnimalCountKnown
        ? [`${isLowerBound ? "≥ " : ""}${formatNumber(animalCount)}`, animalCount === 1 ? "animal" : "animals"]
        : ["–", isLowerBound ? "animals: not tracked" : "animals"],
      [formatNumber(eventCount), eventCount === 1 ? "event" : "events"],
      [formatDuration(sumField("usable_us")), "usable"],
      [`${formatNumber(recordedCount)} of ${formatNumber(totals.length)}`, "cameras recorded"],
    ];
  }

  #createOptionsForm(measureName) {
    const { params } = this;
    const { period } = this.#comparison;
    const isAll = params.days === "all";
    const navigate = (changes) => navigateTo("overview", { ...params, offset: "", day_offset: "", ...changes });
    const createStepButton = (symbol, label, direction) => {
      const onclick = () =>
        navigate({ last_day: formatTime(parseTime(period.last_day) + direction * params.days * DAY, 10) });
      const isLatest = this.#rankedCameras.every(({ footage }) => footage.last_day <= period.last_day);
      const isEarliest = this.#rankedCameras.every(({ footage }) => footage.first_day >= period.first_day);
      const disabled = direction > 0 ? isLatest : isEarliest;
      return h("button", { type: "button", onclick, disabled, title: label, "aria-label": label }, symbol);
    };
    const createOption = (label, name, choices, value) =>
      createField(
        label,
        createSelect(name, choices, value, { onchange: ({ target }) => navigate({ [name]: target.value }) }),
      );
    // Each typed digit fires a change event, so a typed date is submitted by Enter or by leaving the field.
    let isTyping = false;
    const dayAttributes = {
      type: "date",
      onkeydown: () => (isTyping = true),
      onpointerdown: () => (isTyping = false),
      onchange: (event) => isTyping || submitForm(event),
      onblur: (event) => isTyping && event.target.value !== period.last_day && submitForm(event),
    };
    return createForm(
      "toolbar",
      ({ last_day }) => ((isTyping = false), navigate({ last_day })),
      createOption("Period", "days", PERIODS, params.days),
      !isAll && [
        createField("Up to", createInput("last_day", period.last_day, dayAttributes)),
        h("div.segmented", {}, createStepButton("‹", "Previous period", -1), createStepButton("›", "Next period", 1)),
      ],
      createOption(
        "Count",
        "count",
        [
          ["animals", "Animals"],
          ["events", "Events"],
        ],
        measureName,
      ),
      createOption(
        "Time zone",
        "zone",
        [
          ["", "Each camera's"],
          ["utc", "UTC"],
        ],
        params.zone,
      ),
    );
  }

  #updateParams(changes) {
    Object.assign(this.params, changes);
    updateRoute("overview", changes);
  }

  #renderRanking() {
    const offset = parseOffset(this.params.offset);
    const [total, limit] = [this.#rankedCameras.length, TOUCH_LAYOUT.matches ? 5 : 10];
    const onChange = (newOffset) => {
      this.#updateParams({ offset: newOffset || "" });
      this.#renderRanking();
      this.#renderStates();
    };
    const onSelect = (camera) => {
      this.#updateParams({ camera, day_offset: "" });
      this.#renderDetails();
      this.#renderStates();
      if (this.#details.offsetTop > this.#ranking.offsetTop) this.#details.scrollIntoView();
    };
    const buildLastFootageLink = ({ camera, footage }) =>
      buildViewLink("overview", { ...this.params, camera, last_day: footage.last_day, offset: "", day_offset: "" });
    const pageCameras = this.#rankedCameras.slice(offset, offset + limit);
    const options = { measure: this.#measure, onSelect, buildLastFootageLink, signal: this.signal };
    setChildren(
      this.#ranking,
      createCameraRanking(this.#comparison, pageCameras, options),
      (total > limit || offset > 0) && createPager({ offset, limit, total, noun: "camera", onChange }),
    );
    this.#highlightSelectedRow();
  }

  #getSelectedSeries() {
    return this.#rankedCameras.find((series) => series.camera === this.params.camera) ?? this.#rankedCameras[0];
  }

  #highlightSelectedRow() {
    const { camera } = this.#getSelectedSeries();
    for (const row of this.#ranking.querySelectorAll(".camera")) {
      row.ariaCurrent = row.dataset.camera === camera ? "true" : null;
    }
  }

  #renderDetails() {
    const details = createCameraDetails(this.#getSelectedSeries(), {
      period: this.#comparison.period,
      measure: this.#measure,
      dayOffset: parseOffset(this.params.day_offset),
      onDayOffsetChange: (offset) => this.#updateParams({ day_offset: offset || "" }),
      signal: this.signal,
    });
    setChildren(this.#details, details);
    this.#highlightSelectedRow();
  }

  #renderStates() {
    const cameraNames = this.#rankedCameras.map((series) => series.camera);
    renderRecorderStates(this.root, this.#alertList, this.#states, cameraNames);
  }
}
