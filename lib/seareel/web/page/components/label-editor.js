// The label editor of the review and audit views. One key labels an interval with a name, or as empty.

import { getJson, sendRequest, session } from "../core/api.js";
import { h, setChildren, showDialog } from "../core/dom.js";
import { MINUTE, SECOND, formatIsoTime, formatTime } from "../core/format.js";
import { registerShortcuts } from "../core/shortcuts.js";
import { formatLabel } from "./cards.js";
import { LabelForm, NAME_KEYS } from "./label-form.js";
import { getChangedLabel, showLabelHistory } from "./label-history.js";
import { showNotification } from "./notifications.js";
import { ShapeOverlay, getBoxCorners } from "./shape-overlay.js";
import { createActionQueue, describeChange, getAuthor, pushUndo, requireAuthor, undoLastChange } from "./teamwork.js";

/** A label on a whole interval may leave this much unplayed, as the reviewed counts let this much stay unlabelled. */
const MAX_UNPLAYED_US = 2 * MINUTE;
const MAX_LABELS = 10000;

/** Creates, lists and removes the labels of one interval. `overlay` goes over the player, for bounding boxes. */
export class LabelEditor {
  element = h("section.verdicts.panel");
  overlay;
  #form = new LabelForm((index, event) => this.#labelWithName(index, event));
  #hint = h("p.dim");
  #disagreement = h("p.disagreement", { role: "status" });
  #labelList = h("ul.labels");
  #markEmptyButton = h(
    "button",
    { type: "button", onclick: () => this.#markEmpty() },
    h("kbd", {}, "X"),
    " Nothing there",
  );
  #interval;
  #labels = [];
  /** The keys of the labels saved since the interval was opened, which another name does not replace. */
  #savedKeys = new Set();
  #draftBox;
  #finishedInterval;
  #labelsRequest = Promise.resolve();
  #enqueueSave = createActionQueue();

  /**
   * `intervalNoun` names the interval in messages, as in "event". `onSaved(interval, shouldAdvance)` is called after
   * the person has changed labels, and `onUndone(label)` after an undo, with a label that it affected.
   */
  constructor({ intervalNoun, onSaved, onUndone, signal }) {
    Object.assign(this, { intervalNoun, onSaved, onUndone, signal });
    const overlayHandlers = {
      onDragStart: () => this.player.pause(),
      onBox: (box) => this.#setDraftBox(box),
      onPoint: () => this.#handleOverlayClick(),
    };
    this.overlay = new ShapeOverlay(session.may_write ? overlayHandlers : {});
    const showHistory = () => showLabelHistory(() => this.onSaved(this.#interval, false));
    const historyButton = h("button.quiet", { onclick: showHistory }, "History");
    if (!session.may_write) {
      const header = h(
        "div.row.spread",
        {},
        h("p.dim", {}, "You may read labels, but not change them."),
        historyButton,
      );
      setChildren(this.element, header, this.#disagreement, this.#labelList);
      return;
    }
    const onsubmit = (event) => {
      event.preventDefault();
      document.activeElement.blur();
      this.#saveObservation(event.submitter?.name !== "stay");
    };
    const buttons = [
      h("button.primary", {}, h("kbd", {}, "Enter"), " Label and go on"),
      h("button", { name: "stay" }, "Label and stay"),
    ];
    const undoButton = h("button.quiet", { onclick: () => this.#undo() }, h("kbd", {}, "U"), " Undo");
    const form = h(
      "form",
      { onsubmit, oninput: () => this.#renderHint() },
      this.#form.element,
      h("div.row", {}, buttons, this.#hint),
    );
    const verdictButtons = h("div.row.needs-interval", {}, this.#markEmptyButton, this.#form.nameButtons);
    setChildren(
      this.element,
      h("div.row", {}, verdictButtons, h("div.row.end", {}, undoButton, historyButton)),
      form,
      this.#disagreement,
      this.#labelList,
    );
    registerShortcuts("Labels", this.#buildShortcuts(form), signal);
  }

  #buildShortcuts(form) {
    const typeCount = (digit) => {
      document.activeElement.blur();
      this.#form.typeCount(digit);
    };
    // The shortcut has cancelled the key's default action, which is to activate the focused control.
    const handleEnter = (_, { target, repeat }) => {
      if (target.matches("a, button, summary")) target.click();
      else if (!repeat) form.requestSubmit();
    };
    return [
      [["x"], "Nothing there, and go on", () => this.#markEmpty()],
      [
        NAME_KEYS,
        "Label with that name and go on; with Shift, stay",
        (index, event) => this.#labelWithName(index, event),
      ],
      [[..."0123456789"], "Type a count, for the next name key or Enter", typeCount],
      [["Backspace"], "Delete a digit of the count", () => typeCount()],
      [["Enter"], "Label with the name and count in the form, and go on", handleEnter],
      [["l"], "Type a name", () => this.#form.focusName()],
      [["u"], "Undo your last change", () => this.#undo()],
    ];
  }

  /** Connects `player`, whose current frame determines which bounding boxes are drawn. */
  attachPlayer(player) {
    this.player = player;
    player.addEventListener("framechange", () => this.#renderBoxes());
    for (const eventName of ["progress", "statechange"])
      player.addEventListener(eventName, () => (this.#markEmptyButton.ariaDisabled = Boolean(this.#findObstacle(0))));
  }

  /** Makes `interval`, which may be undefined, the target of new labels, and loads its existing ones. */
  async loadInterval(interval) {
    this.#interval = interval;
    this.#savedKeys.clear();
    this.#form.setDetails();
    this.#draftBox = undefined;
    this.element.classList.toggle("without-interval", !interval);
    this.#renderLabels([]);
    const { name } = this.#form.getValues();
    await (this.#labelsRequest = this.refreshInterval(interval));
    // A corrected count is then for the species that the person gave, and not for the last one that they used.
    const [ownLabel] = isSameInterval(interval, this.#interval) ? this.#listCorrectedLabels(name) : [];
    if (ownLabel && this.#form.getValues().name === name) this.#form.setName(ownLabel.name);
    this.#renderHint();
  }

  /** Shows `interval`, a newer version of the current one, and fetches its labels. The form keeps its values. */
  async refreshInterval(interval) {
    const isCurrent = () => isSameInterval(interval, this.#interval);
    if (!isCurrent()) return;
    this.#interval = interval;
    this.#disagreement.textContent = interval?.disagreement ? `Reviewers disagree. ${interval.disagreement}` : "";
    if (!interval) return;
    const labels = await getJson("labels", { ...buildRange(interval), limit: MAX_LABELS }, this.signal);
    // Rendering equal labels again would drop the focus, or a click in progress.
    if (isCurrent() && `${labels.map(getKey)}` !== `${this.#labels.map(getKey)}`) {
      this.#renderLabels(labels);
      this.player.reloadTracks();
    }
  }

  /** Discards the draft box if there is one, and otherwise toggles playback. */
  #handleOverlayClick() {
    if (this.#draftBox) this.#setDraftBox(undefined);
    else this.player.togglePlayback();
  }

  /** Sets the next label's bounding box, on the current frame. An undefined `box` clears it. */
  #setDraftBox(box) {
    const frame = this.player.currentFrame;
    this.#draftBox = box && frame && { box, timeUs: frame.timeUs, recording: frame.fragment.recording };
    this.#renderHint();
    this.#renderBoxes();
  }

  #renderHint() {
    const [replaced] = this.#listCorrectedLabels(this.#form.getValues().name);
    const replacement = replaced ? `Going on with this name replaces your ${formatLabel(replaced)}.` : "";
    this.#hint.textContent = this.#draftBox
      ? `For the box at ${formatTime(this.#draftBox.timeUs, 23).slice(11)}. Click the picture to drop it.`
      : `For the whole ${this.intervalNoun}. ${replacement || "Drag on the picture to box one animal."}`;
  }

  /** Draws the draft box, and the boxes that the current frame's recording has within a quarter of a second. */
  #renderBoxes() {
    const { timeUs, fragment } = this.player.currentFrame ?? {};
    const isVisible = ({ box, recording, start_us: startUs, end_us: endUs }) =>
      box &&
      (!recording || recording === fragment?.recording) &&
      startUs - SECOND / 4 <= timeUs &&
      timeUs < endUs + SECOND / 4;
    const shapes = this.#labels.filter(isVisible).map((label) => ({ points: getBoxCorners(label.box), kind: "saved" }));
    this.overlay.setShapes(
      this.#draftBox ? [...shapes, { points: getBoxCorners(this.#draftBox.box), kind: "draft" }] : shapes,
    );
  }

  /** Returns why a verdict that allows `maxUnplayedUs` of unplayed footage cannot be given, or else undefined. */
  #findObstacle(maxUnplayedUs) {
    const { player, intervalNoun } = this;
    if (!this.#interval) return `There is no ${intervalNoun} to label.`;
    if (player.errorMessage) return `Not saved, because the video has failed. Play this ${intervalNoun} again first.`;
    if (player.isLoading || !player.currentFrame) return "Not saved, because the video is still loading.";
    if (player.hasPlayedAll) return undefined;
    if (!maxUnplayedUs) return `Not saved. Watch all of this ${intervalNoun} first; ] plays it faster.`;
    const playedUs = player.getPlayedSpans().reduce((sum, span) => sum + span.end_us - span.start_us, 0);
    if (this.#interval.end_us - this.#interval.start_us - playedUs <= maxUnplayedUs) return undefined;
    return `Not saved. Watch more of this long ${intervalNoun} first, or box the animal.`;
  }

  /** Returns the person's sightings that lie within the interval. */
  #listOwnSightings() {
    const { start_us: startUs, end_us: endUs } = this.#interval ?? {};
    return this.#labels.filter(
      (label) => isOwnLabel(label) && label.verdict === "seen" && startUs <= label.start_us && label.end_us <= endUs,
    );
  }

  /** Returns the labels that `name` corrects: the person's one other name for the interval, from an earlier visit. */
  #listCorrectedLabels(name) {
    const labels = this.#listOwnSightings().filter((label) => isSameInterval(label, this.#interval));
    const isOtherName = labels.length === 1 && labels[0].name.toLowerCase() !== name.toLowerCase();
    return isOtherName && name && !this.#savedKeys.has(labels[0].key) ? labels : [];
  }

  #markEmpty() {
    const getFields = ({ note }) => ({ nothing: true, note, replaces: this.#listOwnSightings().map(getKey) });
    return this.#saveLabel(getFields, 0, true);
  }

  /** A key that is held down labels only once, since it would otherwise label each next interval at its first frame. */
  #labelWithName(index, { shiftKey, repeat }) {
    if (repeat || !this.#form.shortcutNames[index]) return;
    this.#form.setName(this.#form.shortcutNames[index]);
    this.#renderHint();
    return this.#saveObservation(!shiftKey);
  }

  /** Saves a label from the form and the draft box. */
  #saveObservation(shouldAdvance) {
    const draftBox = this.#draftBox;
    const getFields = (values) => {
      if (draftBox) {
        const { box, timeUs, recording } = draftBox;
        const dismissals = this.#labels.filter(
          (label) => isOwnLabel(label) && label.verdict === "nothing" && isSameInterval(label, this.#interval),
        );
        const replaces = values.count === 0 ? [] : dismissals.map(getKey);
        return { ...values, start: formatIsoTime(timeUs), end: null, box, recording, replaces };
      }
      const isCorrection = shouldAdvance && values.count !== 0;
      return { ...values, replaces: isCorrection ? this.#listCorrectedLabels(values.name).map(getKey) : [] };
    };
    return this.#saveLabel(getFields, draftBox ? Infinity : MAX_UNPLAYED_US, shouldAdvance);
  }

  /**
   * Saves the label that `getFields(values)` builds from the form's values, after any earlier save. During a save
   * that goes on, further ones for that interval are ignored. If nothing is saved, the form gets its values back.
   */
  async #saveLabel(getFields, maxUnplayedUs, shouldAdvance) {
    const [interval, values] = [this.#interval, this.#form.getValues()];
    const isCurrent = () => isSameInterval(interval, this.#interval);
    if (interval && isSameInterval(interval, this.#finishedInterval)) return;
    const obstacle = this.#findObstacle(maxUnplayedUs);
    if (obstacle) return showNotification(obstacle, "warning");
    if (shouldAdvance) this.#finishedInterval = interval;
    this.#form.setDetails();
    let isSaved = false;
    try {
      await this.#enqueueSave(async () => {
        const author = await requireAuthor();
        // Which labels it replaces depends on those that are there.
        await this.#labelsRequest.catch(() => {});
        if (!author) return;
        if (!isCurrent()) return showNotification(`Not saved, because you left that ${this.intervalNoun}.`, "warning");
        await this.#sendLabel(interval, { author, ...getFields(values) });
        isSaved = true;
        await this.onSaved(interval, shouldAdvance);
      });
    } finally {
      if (!isSaved && isCurrent()) this.#form.setDetails(values);
      if (shouldAdvance && this.#finishedInterval === interval) this.#finishedInterval = undefined;
    }
  }

  async #sendLabel(interval, fields) {
    const change = await sendRequest("POST", "label-changes/assign", {}, { ...buildRange(interval), ...fields });
    pushUndo(change.id);
    showNotification(`${formatTime(interval.start_us)}: ${change.id ? describeChange(change) : "labelled so already"}`);
    this.#form.rememberName(fields);
    if (!isSameInterval(interval, this.#interval)) return;
    // Saving an unchanged label again also means that it is to be kept.
    for (const label of change.id ? change.added.first : this.#labels) this.#savedKeys.add(label.key);
    if (this.#draftBox?.box === fields.box || fields.nothing) this.#setDraftBox(undefined);
  }

  async #undo() {
    const change = await undoLastChange();
    if (change) await (change.id ? this.onUndone(getChangedLabel(change)) : this.onSaved(this.#interval, false));
  }

  async #removeLabel(label) {
    const author = await requireAuthor();
    if (!author || (!isOwnLabel(label) && !(await confirmRemoval(label)))) return;
    try {
      const change = await sendRequest("POST", "label-changes/remove", {}, { keys: [label.key], author });
      pushUndo(change.id);
      showNotification(`Removed ${formatLabel(label)}. Undo restores it.`);
    } finally {
      // After a failure too, since somebody else may have removed it.
      await this.onSaved(this.#interval, false);
    }
  }

  #renderLabels(labels) {
    this.#labels = labels;
    const createListItem = (label) => {
      const details = [
        label.name && label.taxon,
        label.verdict && label.note,
        label.box && formatTime(label.start_us, 23).slice(11),
        label.author,
      ];
      return h(
        "li",
        {},
        h("b", {}, formatLabel(label)),
        h("span.dim", {}, details.filter(Boolean).join(" · ")),
        session.may_write && h("button.quiet", { onclick: () => this.#removeLabel(label) }, "Remove"),
      );
    };
    setChildren(this.#labelList, labels.map(createListItem));
    this.#renderHint();
    this.#renderBoxes();
  }
}

/** Returns whether two intervals or labels, which may be undefined, have the same camera, start and end. */
export function isSameInterval(first, second) {
  return ["camera", "start_us", "end_us"].every((key) => first?.[key] === second?.[key]);
}

function buildRange({ camera, start_us: startUs, end_us: endUs }) {
  return { camera, start: formatIsoTime(startUs), end: formatIsoTime(endUs) };
}

function getKey(label) {
  return label.key;
}

function isOwnLabel(label) {
  return !label.by_model && label.author === getAuthor();
}

/** Resolves to whether the person confirms the removal of somebody else's `label`. */
function confirmRemoval(label) {
  const dialog = showDialog(
    `Remove a label by ${label.author}?`,
    h("p", {}, `${formatLabel(label)}. Anyone can restore it from the history.`),
    h("button.primary", { onclick: () => dialog.close("remove") }, "Remove it"),
  );
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "remove")));
}
