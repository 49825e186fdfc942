// The player, label editor and list that the review and audit views share. It leases the interval that is open.

import { h, setChildren } from "../core/dom.js";
import { Player } from "../player/player.js";
import { createIntervalCard, highlightCurrentCard } from "./cards.js";
import { LabelEditor, isSameInterval } from "./label-editor.js";
import { Lease, createActionQueue, watchLabelChanges } from "./teamwork.js";

/** Returns the lease item of an event, a control or a close call. */
function getItemId({ camera, start_us: startUs }) {
  return `${camera}/${startUs}`;
}

export class ReviewWorkspace {
  /** The interval that is open, if any. */
  current;
  cardList = h("div.stretches");
  /** Runs an action after the earlier ones, so that a refresh never overtakes a move to another interval. */
  enqueue = createActionQueue();
  #emptyState = h("div", { hidden: true });
  #holderNotice = h("p.warning", { role: "status", hidden: true });
  #listedIntervals = [];
  #cardBySignature = new Map();
  #editor;
  #view;

  /**
   * `view` has {queue, intervalNoun, navigationButtons} and these functions: `onOpen(interval)`; `refresh()`, after
   * anybody's label change; `advance(interval)`, after a label on it; `reveal(label)`, after an undo; and
   * `formatDetail(interval)`, for its card.
   */
  constructor(view, signal) {
    this.#view = view;
    this.lease = new Lease(view.queue, signal);
    const refresh = async () => {
      if (this.current) await this.#claimCurrent();
      await view.refresh();
    };
    const onSaved = (interval, shouldAdvance) =>
      this.enqueue(async () => {
        await refresh();
        if (shouldAdvance && isSameInterval(interval, this.current)) await view.advance(this.current);
      });
    const onUndone = (label) => this.enqueue(() => refresh().then(() => view.reveal(label)));
    this.#editor = new LabelEditor({ intervalNoun: view.intervalNoun, onSaved, onUndone, signal });
    this.player = new Player(signal, {
      overlay: this.#editor.overlay.element,
      navigationButtons: view.navigationButtons,
    });
    this.#editor.attachPlayer(this.player);
    this.element = h("div.main", {}, this.#emptyState, this.#holderNotice, this.player.element, this.#editor.element);
    watchLabelChanges(() => this.enqueue(refresh), signal);
  }

  /** Plays `interval` and loads its labels. If somebody else has it, says so. */
  async open(interval) {
    this.#setCurrent(interval);
    this.player.openPlaylist([{ camera: interval.camera, start: interval.start_us, end: interval.end_us }]);
    this.player.play();
    await Promise.all([this.#editor.loadInterval(interval), this.#claimCurrent()]);
  }

  /** Shows `content` instead of the player. */
  async showEmptyState(content) {
    setChildren(this.#emptyState, content);
    this.#setCurrent(undefined);
    this.player.pause();
    await Promise.all([this.#editor.loadInterval(undefined), this.#claimCurrent()]);
  }

  /** Shows `interval`, a newer version of the open one, without interrupting playback or the form. */
  async updateCurrent(interval) {
    if (isSameInterval(interval, this.current)) this.current = interval;
    await this.#editor.refreshInterval(this.current);
  }

  /** Leases and returns the first of `intervals` that nobody else has, or returns undefined. */
  async claimFirstFree(intervals) {
    const { granted } = await this.lease.claim(intervals.map(getItemId), 1);
    return intervals.find((interval) => getItemId(interval) === granted[0]);
  }

  /** Lists `intervals`. A card that has not changed keeps its element, so that its thumbnail does not flicker. */
  renderCards(intervals = this.#listedIntervals) {
    const onclick = (interval) =>
      this.enqueue(() => {
        this.player.element.scrollIntoView({ block: "nearest" });
        return this.open(interval);
      });
    const cards = intervals.map((interval) => {
      const holder = this.#getHolder(interval);
      const detail = [this.#view.formatDetail?.(interval), holder && `with ${holder}`].filter(Boolean).join(" · ");
      const signature = JSON.stringify([interval, detail]);
      return [signature, this.#cardBySignature.get(signature) ?? createIntervalCard(interval, { onclick, detail })];
    });
    [this.#listedIntervals, this.#cardBySignature] = [intervals, new Map(cards)];
    const elements = [...this.#cardBySignature.values()];
    const { children, scrollTop } = this.cardList;
    if (elements.length !== children.length || elements.some((element, index) => element !== children[index]))
      setChildren(this.cardList, elements).scrollTop = scrollTop;
    highlightCurrentCard(this.cardList, this.current?.start_us);
  }

  #setCurrent(interval) {
    this.current = interval;
    [this.#emptyState.hidden, this.player.element.hidden] = [Boolean(interval), !interval];
    this.#holderNotice.hidden = true;
    this.#view.onOpen(interval);
  }

  #getHolder(interval) {
    const name = this.lease.taken[getItemId(interval)];
    return name === "" ? "somebody else" : name;
  }

  async #claimCurrent() {
    await this.lease.claim(this.current ? [getItemId(this.current)] : []);
    const holder = this.current && this.#getHolder(this.current);
    this.#holderNotice.hidden = !holder;
    this.#holderNotice.textContent = holder ? `This ${this.#view.intervalNoun} is being reviewed by ${holder}.` : "";
    this.renderCards();
  }
}
