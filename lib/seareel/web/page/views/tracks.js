// The tracks view: a grid of crops, grouped by name, in which many tracks are confirmed, renamed or rejected at once.

import {
  createCameraField,
  createForm,
  createNoFootageState,
  createRangeFields,
  findCameraWithFootage,
  submitForm,
} from "../components/forms.js";
import {
  NAME_KEYS,
  NOT_AN_ANIMAL,
  fillFreeKeys,
  listKeyedNames,
  promptForTrackName,
  recordNameUse,
} from "../components/name-keys.js";
import { showError, showNotification } from "../components/notifications.js";
import { createPager, parseOffset } from "../components/pager.js";
import { HOLDER_ID, Lease, requireAuthor, watchLabelChanges } from "../components/teamwork.js";
import { canUndo, listIds, mergeTracks, nameTracks, splitTrack, undoTrackChange } from "../components/track-changes.js";
import { TrackGrid } from "../components/track-grid.js";
import { TrackInspector } from "../components/track-inspector.js";
import { createTrainingPanel } from "../components/training-panel.js";
import { getJson, session } from "../core/api.js";
import { createEmptyState, h, setChildren } from "../core/dom.js";
import { formatCount, formatNumber } from "../core/format.js";
import { buildViewLink, navigateTo, updateRoute } from "../core/router.js";
import { registerShortcuts } from "../core/shortcuts.js";

const PAGE_SIZE = 120;
/** The API's name for the group of unnamed tracks. */
const UNNAMED = "(unnamed)";
/** Another reviewer may lease a page's tracks between its listing and this tab's claim. */
const MAX_CLAIM_ATTEMPTS = 3;
/** Maps each queue to [title, text when it is empty]. */
const QUEUES = {
  unchecked: ["To check", "Every track here is checked"],
  sample: ["Sample", "Every counted track here is checked"],
  disputed: ["Disagreements", "No disagreements here"],
  checked: ["Checked", "No track here is checked yet"],
};
const ARROW_STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** Renders the tracks of `params.camera`, or of every camera if `params.cameras` is "all". */
export async function renderTracksView(root, params, signal) {
  const isAllCameras = params.cameras === "all";
  if (isAllCameras && !session.cameras.length) return root.append(createNoFootageState());
  const camera = isAllCameras ? undefined : findCameraWithFootage(root, params.camera)?.name;
  if (camera || isAllCameras) await new TrackReview(root, { ...params, camera }, signal).open();
}

class TrackReview {
  #root;
  #params;
  #signal;
  #scope;
  #queue;
  #page;
  #offset;
  #grid;
  #inspector;
  #training;
  #lease;
  #pendingRequests = Promise.resolve();
  #queueTabs = h("div.segmented.queues");
  #groupTabs = h("div.groups");
  #nameButtons = h("div.names");
  #hint = h("p.hint.dim");
  #footer = h("div.row.spread");
  #targetText = h("span.targets.dim");
  #buttons = {
    advance: h("button.primary", { onclick: () => this.#confirmAndAdvance() }),
    reject: createKeyButton("Reject", "X", () => this.#nameTargets({ name: NOT_AN_ANIMAL })),
    rename: createKeyButton("Name…", "N", () => this.#promptForName()),
    merge: createKeyButton("Merge", "J", () => this.#mergeTracks(this.#grid.selectedTracks)),
    select: h("button", { onclick: () => this.#toggleAll() }),
    undo: createKeyButton("Undo", "U", () => this.#undo()),
  };

  constructor(root, params, signal) {
    const { camera, start, end, origin } = params;
    [this.#root, this.#params, this.#signal] = [root, params, signal];
    this.#scope = { camera, start, end, origin };
    this.#queue = Object.hasOwn(QUEUES, params.queue) ? params.queue : "unchecked";
    this.#lease = new Lease("tracks", signal);
    const onPlay = (track) => this.#inspector.toggleTrack(track);
    this.#grid = new TrackGrid({ onChange: () => this.#renderButtons(), onPlay }, signal);
    const onSplit = (track, timeUs) => this.#editTracks([track], () => splitTrack(this.#groupName, track, timeUs));
    const onMerge = (tracks) => this.#mergeTracks(tracks);
    const [isConcealed, onChange] = [this.#queue === "sample", (track) => this.#grid.setPlaying(track)];
    this.#inspector = new TrackInspector({ origin, isConcealed, onChange, onSplit, onMerge }, signal);
    this.#training = createTrainingPanel(this.#scope, () => this.#showNewPredictions(), signal);
  }

  get #groupName() {
    return this.#page.group.name || UNNAMED;
  }

  /** Whether the queue is divided among reviewers. Its tracks leave it as they are checked. */
  get #isLeased() {
    return ["unchecked", "sample"].includes(this.#queue);
  }

  async open() {
    const { advance, reject, rename, merge, select, undo } = this.#buttons;
    const commands = h("div.commands", {}, advance, reject, rename, merge, select, undo, this.#targetText);
    const actionBar = session.may_write && h("div.action-bar", {}, commands, this.#nameButtons);
    const gridColumn = h("div.stack.grid-column", {}, this.#grid.element, this.#footer);
    this.#root.append(h("p.dim", {}, "Reading the tracks…"));
    await this.#loadPage(this.#params.name, parseOffset(this.#params.offset));
    setChildren(
      this.#root,
      this.#createFilterForm(),
      h("div.row.tabs", {}, this.#queueTabs, this.#groupTabs),
      h("div.row.spread", {}, this.#hint, this.#training.element),
      actionBar,
      h("div.track-workspace", {}, gridColumn, this.#inspector.element),
    );
    // After a mouse click, Enter and Space must reach the shortcuts instead of repeating the click.
    this.#root.addEventListener("click", ({ detail, target }) => detail && target.closest("button, a")?.blur());
    registerShortcuts("Tracks", this.#buildShortcuts(), this.#signal);
    watchLabelChanges(() => this.#enqueue(() => this.#refreshTracks()), this.#signal);
  }

  #createFilterForm() {
    const onSubmit = ({ camera, start, end }) => {
      const { queue, origin } = this.#params;
      navigateTo("tracks", { camera, cameras: !camera && "all", start, end, queue, origin });
    };
    const cameraField = createCameraField(this.#scope.camera, { allowAll: true, onchange: submitForm });
    return createForm("toolbar", onSubmit, cameraField, createRangeFields(this.#scope), h("button", {}, "Show"));
  }

  #buildShortcuts() {
    const grid = this.#grid;
    const moveCurrent = (_, { key, shiftKey }) => {
      grid.moveCurrent(...ARROW_STEPS[key], shiftKey);
      if (this.#inspector.track && grid.currentTrack) this.#inspector.openTrack(grid.currentTrack);
    };
    const playCurrent = () => {
      const track = grid.currentTrack ?? grid.selectedTracks[0] ?? this.#inspector.track;
      if (track) this.#inspector.toggleTrack(track);
    };
    const navigation = [
      [Object.keys(ARROW_STEPS), "Move between tracks; with Shift, select", moveCurrent],
      [[" "], "Play the current track", playCurrent],
      [["v"], "Select or deselect the current track", () => grid.toggleCurrent()],
      [["a"], "Select all, or none", () => this.#toggleAll()],
      [["Escape"], "Deselect all, or close the player", () => this.#cancel()],
    ];
    const nameByKey = (keyIndex) => listKeyedNames()[keyIndex] && this.#nameTargets(listKeyedNames()[keyIndex]);
    const advance = (_, { target, repeat }) =>
      target.matches("a, button, summary") ? target.click() : repeat || this.#confirmAndAdvance();
    const editing = [
      [["Enter"], "Confirm the selection, or else all that you have seen and go on", advance],
      [
        ["c"],
        "Confirm the selection, or else the playing or the current track",
        () => this.#confirmTracks(grid.targetTracks),
      ],
      [NAME_KEYS, "Give it the name with that key", nameByKey],
      [["n"], "Give it another name", () => this.#promptForName()],
      [["x", "0"], "Reject it as not an animal", () => this.#nameTargets({ name: NOT_AN_ANIMAL })],
      [["j"], "Merge the selected tracks", () => this.#mergeTracks(grid.selectedTracks)],
      [["/"], "Split the playing track at this frame", () => this.#inspector.requestSplit()],
      [["u"], "Undo", () => this.#undo()],
      [["t"], "Retrain the classifier", () => this.#training.startTraining()],
    ];
    return session.may_write ? [...editing, ...navigation] : navigation;
  }

  /**
   * Runs `request` after the earlier ones, so that quick keys are neither lost nor reordered. It is async so that a
   * failure rejects a promise without a handler, which the page then reports.
   */
  async #enqueue(request) {
    const result = this.#pendingRequests.then(request);
    this.#pendingRequests = result.catch(() => {});
    return result;
  }

  #fetchPage(name, offset, limit) {
    const holder = this.#isLeased && session.may_write && HOLDER_ID;
    return getJson("track-review", { ...this.#scope, queue: this.#queue, name, offset, limit, holder }, this.#signal);
  }

  /** Displays and leases a page of the group `name`. An empty page gives way to the first, or to the largest group. */
  async #loadPage(name, offset, attempt = 1) {
    const page = await this.#fetchPage(name, offset, PAGE_SIZE);
    if (!page.tracks.length && (offset || name)) return this.#loadPage(offset ? name : undefined, 0);
    if (this.#isLeased) {
      const { granted } = await this.#lease.claim(listIds(page.tracks));
      const isContested = granted.length < page.tracks.length;
      if (isContested && attempt < MAX_CLAIM_ATTEMPTS) return this.#loadPage(name, offset, attempt + 1);
      page.tracks = page.tracks.filter((track) => granted.includes(track.id));
    }
    [this.#page, this.#offset] = [page, offset];
    updateRoute("tracks", { name: page.tracks.length > 0 && this.#groupName, offset: offset > 0 && offset });
    fillFreeKeys(page.groups.map((group) => group.name));
    this.#inspector.close();
    this.#grid.showTracks(page.group, page.tracks);
    this.#renderGroups();
    this.#renderFooter();
    if (this.#hint.getBoundingClientRect().bottom < 0) this.#hint.scrollIntoView();
  }

  #showPage(name, offset) {
    return this.#enqueue(() => this.#loadPage(name, offset));
  }

  /** Updates the totals and the displayed tracks, which anybody may have named, split or merged. */
  async #refreshTracks() {
    const ids = listIds(this.#grid.tracks);
    const [{ groups }, tracks] = await Promise.all([
      this.#fetchPage(undefined, 0, 0),
      ids.length ? getJson("track-review/tracks", { tracks: ids }, this.#signal) : [],
    ]);
    const removedIds = ids.filter((id) => !listIds(tracks).includes(id));
    if (removedIds.length) this.#grid.replaceTracks(removedIds, []);
    this.#page.groups = groups;
    this.#showTracks(tracks);
    this.#renderGroups();
    if (!ids.length) await this.#loadPage(undefined, 0);
  }

  #showTracks(tracks) {
    this.#grid.updateTracks(tracks);
    this.#inspector.updateTracks(tracks);
  }

  /** Regroups the tracks, unless that would discard a selection or interrupt a playing track. */
  #showNewPredictions() {
    const isInUse = this.#grid.selectedTracks.length || this.#inspector.track;
    return isInUse ? this.#enqueue(() => this.#refreshTracks()) : this.#showPage(this.#groupName, 0);
  }

  #renderGroups() {
    const { groups, group: shownGroup } = this.#page;
    const createQueueTab = ([queue, [title]]) => {
      const href = buildViewLink("tracks", { ...this.#params, queue, name: undefined, offset: undefined });
      const total = queue !== "sample" && h("small", {}, formatNumber(sumTotals(groups, queue)));
      return h("a", { href, "aria-current": queue === this.#queue && "true" }, title, " ", total);
    };
    const createGroupTab = ({ name, total }) => {
      const attributes = {
        "aria-pressed": `${name === shownGroup.name}`,
        onclick: () => this.#showPage(name || UNNAMED, 0),
      };
      return h("button", attributes, h("bdi", {}, name || "Unnamed"), " ", h("small", {}, formatNumber(total)));
    };
    const namedGroups = groups.filter(({ queue }) => queue === this.#queue && queue !== "sample");
    replaceIfChanged(this.#queueTabs, Object.entries(QUEUES).map(createQueueTab));
    replaceIfChanged(this.#groupTabs, namedGroups.map(createGroupTab));
    setChildren(this.#hint, this.#grid.tracks.length > 0 && this.#describeOrder());
    this.#renderNameButtons();
  }

  #describeOrder() {
    const { camera, start, end, origin } = this.#scope;
    if (this.#queue === "sample") {
      const link = h("a", { href: buildViewLink("counts", { camera, start, end, origin }) }, "the counts");
      return [
        "A random sample. Name it in order, and skip none, to narrow the intervals of ",
        link,
        ". Predictions are hidden.",
      ];
    }
    if (this.#queue === "disputed") return "People gave these different names. Yours replaces only your own.";
    if (this.#queue === "checked") return "People have named these. Yours replaces only your own.";
    return this.#page.group.name
      ? "Least certain first. Rename or reject the wrong ones, then confirm the rest."
      : "Clearest first. Name a few of each kind and reject a few false ones, then retrain to sort the rest.";
  }

  #renderNameButtons() {
    const createButton = (entry, index) =>
      createKeyButton(h("bdi", {}, entry.name), NAME_KEYS[index], () => this.#nameTargets(entry));
    replaceIfChanged(this.#nameButtons, listKeyedNames().map(createButton));
  }

  #renderFooter() {
    const { groups, group, skipped, tracks } = this.#page;
    const skippedEntries = Object.entries(skipped);
    const leaseText = skippedEntries
      .map(([reviewer, count]) => `${reviewer || "Another reviewer"} is checking ${formatCount(count, "other track")}.`)
      .join(" ");
    if (!tracks.length) {
      const isQueueEmpty = !sumTotals(groups, this.#queue);
      const emptyText = groups.length ? QUEUES[this.#queue][1] : "No tracks here";
      const fillHint = ["Footage that was archived without tracks needs ", h("code", {}, "seareel tracks fill"), "."];
      const title = isQueueEmpty ? emptyText : "Other reviewers have all of these tracks";
      return setChildren(this.#footer, createEmptyState(title, leaseText, !groups.length && fillHint));
    }
    const total = group.total - skippedEntries.reduce((sum, [, count]) => sum + count, 0);
    const onChange = (offset) => {
      // The tracks that were checked on this page have left the queue, so the later ones have moved up.
      const checkedCount = this.#isLeased ? this.#grid.tracks.filter((track) => track.is_checked).length : 0;
      return this.#showPage(this.#groupName, offset > this.#offset ? offset - checkedCount : offset);
    };
    const pager = createPager({ offset: this.#offset, limit: PAGE_SIZE, total, noun: "track", onChange });
    return setChildren(this.#footer, pager, h("span.dim", {}, leaseText));
  }

  #renderButtons() {
    if (!this.#page) return;
    const { advance, reject, rename, merge, select, undo } = this.#buttons;
    const { selectedTracks, targetTracks, tracks } = this.#grid;
    const confirmedCount = this.#listTracksToConfirm().length;
    const subject = `${formatNumber(confirmedCount)} ${selectedTracks.length ? "selected" : "seen"}`;
    const advanceText = confirmedCount ? `Confirm ${subject}` : "Go on";
    replaceIfChanged(advance, [h("span", {}, advanceText), " ", h("kbd", {}, "Enter")]);
    replaceIfChanged(select, [selectedTracks.length ? "Select none " : "Select all ", h("kbd", {}, "A")]);
    advance.hidden = !confirmedCount && !this.#isLeased;
    advance.disabled = select.disabled = !tracks.length;
    for (const button of [reject, rename, ...this.#nameButtons.children]) button.disabled = !targetTracks.length;
    merge.disabled = selectedTracks.length < 2;
    undo.disabled = !canUndo();
    this.#targetText.textContent = selectedTracks.length ? `${formatNumber(selectedTracks.length)} selected` : "";
  }

  #toggleAll() {
    this.#grid.setSelected(this.#grid.tracks, !this.#grid.selectedTracks.length);
  }

  #cancel() {
    return this.#grid.selectedTracks.length ? this.#toggleAll() : this.#inspector.close();
  }

  #listTracksToConfirm() {
    const { selectedTracks, confirmableTracks } = this.#grid;
    if (!this.#page.group.name) return [];
    return selectedTracks.length || !this.#isLeased ? selectedTracks : confirmableTracks;
  }

  /** Confirms the selection. Without one, confirms the tracks that have been displayed, and loads the next ones. */
  async #confirmAndAdvance() {
    const [tracks, name] = [this.#listTracksToConfirm(), this.#groupName];
    const isAdvancing = this.#isLeased && !this.#grid.selectedTracks.length;
    if (tracks.length && !(await this.#confirmTracks(tracks))) return;
    if (isAdvancing) await this.#showPage(name, this.#offset);
  }

  #confirmTracks(tracks) {
    const { name } = this.#page.group;
    if (!name) return showNotification("These tracks have no name to confirm. Press N to give one.");
    const taxa = new Set(tracks.map((track) => (track.name === name ? track.taxon : "")));
    return this.#nameTracks(tracks, { name, taxon: taxa.size === 1 ? [...taxa][0] : "" });
  }

  async #promptForName() {
    const tracks = this.#grid.targetTracks;
    if (!tracks.length) return this.#nameTracks(tracks);
    const knownNames = [...listKeyedNames(), ...this.#page.groups].map(({ name }) => name);
    const naming = await promptForTrackName(`Name ${formatCount(tracks.length, "track")}`, knownNames);
    return naming && this.#nameTargets(naming, tracks);
  }

  async #nameTargets(naming, tracks = this.#grid.targetTracks) {
    if (!(await this.#nameTracks(tracks, naming))) return;
    recordNameUse(naming);
    this.#renderNameButtons();
    this.#renderButtons();
  }

  /** Saves a name, and resolves to whether it did. After a failure the tracks are selected, for another attempt. */
  async #nameTracks(tracks, naming) {
    if (!tracks.length) return showNotification("Point at a track, or select some, first.");
    const [grid, group] = [this.#grid, this.#groupName];
    grid.setSelected(tracks, false);
    grid.setBusy(tracks, true);
    const saveName = async () => {
      if (!(await requireAuthor())) return false;
      this.#showTracks(await nameTracks(group, tracks, naming));
      return true;
    };
    const isSaved = await this.#enqueue(saveName).catch(showError);
    grid.setBusy(tracks, false);
    if (!isSaved) grid.setSelected(tracks, true);
    return isSaved;
  }

  #mergeTracks(tracks) {
    if (tracks.length < 2) return showNotification("Select the tracks of one animal first.");
    return this.#editTracks(tracks, () => mergeTracks(this.#groupName, tracks));
  }

  /** Runs `edit`, which resolves to the tracks that replace `oldTracks`. */
  #editTracks(oldTracks, edit) {
    return this.#enqueue(async () => {
      if (!(await requireAuthor())) return;
      const newTracks = await edit();
      showNotification(newTracks.length > 1 ? "Split into 2 tracks." : `Merged ${oldTracks.length} tracks.`);
      await this.#replaceTracks(listIds(oldTracks), newTracks);
    });
  }

  async #replaceTracks(oldIds, newTracks) {
    this.#grid.replaceTracks(oldIds, newTracks);
    if (oldIds.includes(this.#inspector.track?.id)) this.#inspector.openTrack(newTracks.at(-1));
    if (this.#isLeased) await this.#lease.claim(listIds(this.#grid.tracks));
    await this.#refreshTracks();
    this.#page.group.total += newTracks.length - oldIds.length;
    this.#renderFooter();
  }

  #undo() {
    return this.#enqueue(async () => {
      const change = await undoTrackChange().finally(() => this.#renderButtons());
      if (!change) return undefined;
      if (!listIds(this.#grid.tracks).includes(change.ids[0])) return this.#loadPage(change.group, 0);
      return change.restoredTracks ? this.#replaceTracks(change.ids, change.restoredTracks) : this.#refreshTracks();
    });
  }
}

function createKeyButton(content, key, onclick) {
  return h("button", { onclick }, content, " ", h("kbd", {}, key));
}

function sumTotals(groups, queue) {
  return groups.reduce((sum, group) => sum + (group.queue === queue ? group.total : 0), 0);
}

/** Sets the children of `element` unless they would look the same, so that a refresh does not cancel a click. */
function replaceIfChanged(element, children) {
  const replacement = h("div", {}, children);
  if (element.template?.isEqualNode(replacement)) return;
  element.template = replacement.cloneNode(true);
  setChildren(element, [...replacement.childNodes]);
}
