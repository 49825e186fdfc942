// The filter fields and the request loop shared by the footage search and the stills search.

import { getJson, sendRequest, session } from "../core/api.js";
import { createEmptyState, h, setChildren } from "../core/dom.js";
import { formatNumber } from "../core/format.js";
import { navigateTo } from "../core/router.js";
import { createField, createFileButton, createInput, createSelect, submitForm } from "./forms.js";
import { createPager, parseOffset } from "./pager.js";

const PAGE_SIZES = [50, 200, 1000];

/** Uploaded example images by id. The route holds only the id, in its `picture` parameter. */
const uploadedFiles = new Map();

/** Creates the text query field, which is disabled if the server has no embedding model. */
export function createTextQueryField(params, hasEmbeddingModel) {
  const placeholder = hasEmbeddingModel ? "a crab on the sand" : "needs the model on the server";
  return createField(
    "Described in words",
    createInput("text", params.text, { placeholder, disabled: !hasEmbeddingModel, type: "search" }),
  );
}

/**
 * Creates the query-by-example field. `previewUrl` is the image of `params.like`. `onChange` receives the route
 * parameters that change when an example is uploaded or removed.
 */
export function createExampleField(params, hasEmbeddingModel, previewUrl, onChange) {
  const file = uploadedFiles.get(params.picture);
  const clearedParams = { like: "", place: "", picture: "", by: "" };
  const onFiles = ([selectedFile]) => {
    const pictureId = Date.now().toString(36);
    uploadedFiles.set(pictureId, selectedFile);
    onChange({ ...clearedParams, picture: pictureId });
  };
  if (!params.like && !file)
    return h("div.field", {}, h("span", {}, "Like a picture"), createFileButton("Choose a picture…", onFiles));
  const hiddenValues = file ? { picture: params.picture } : { like: params.like, place: params.place };
  const src = file ? URL.createObjectURL(file) : previewUrl;
  const revokeUrl = () => URL.revokeObjectURL(src);
  const rankingChoices = [
    ["meaning", "by meaning"],
    ["looks", "by looks"],
  ].slice(hasEmbeddingModel ? 0 : 1);
  return h(
    "div.field",
    {},
    h("span", {}, "Like this picture"),
    h(
      "div.row.example",
      {},
      h("img", { src, alt: "The example", onload: revokeUrl, onerror: revokeUrl }),
      createSelect("by", rankingChoices, params.by, { onchange: submitForm, "aria-label": "Compare" }),
      h("button.quiet", { type: "button", onclick: () => onChange(clearedParams) }, "Remove"),
    ),
    Object.entries(hiddenValues).map(([name, value]) => createInput(name, value, { type: "hidden" })),
  );
}

/** Shows one page of a search's results in `grid`, with its pager and progress in `statusElement`. */
export class SearchResults {
  statusElement = h("div.row", { role: "status" });
  grid = h("div.grid");
  /** The pager that is repeated below the grid. */
  footer = h("div.row");
  #controller;

  /**
   * `path` is the API route, `query` its parameters, and `params` those of the route of `view`. `onMatches` receives
   * the page's matches whenever they change, and returns their cards. `createNoMatchState` is for a finished search.
   */
  constructor({ view, params, path, query = params, noun, onMatches, createNoMatchState, signal }) {
    Object.assign(this, { view, params, path, query, noun, onMatches, createNoMatchState, signal });
  }

  /** Runs the search, replacing any that is running, and shows the results or the error. */
  async run() {
    this.#controller?.abort();
    this.#controller = new AbortController();
    const signal = AbortSignal.any([this.signal, this.#controller.signal]);
    setChildren(this.statusElement, "Searching…");
    try {
      await this.#fetchUntilProcessed(signal);
    } catch (error) {
      if (signal.aborted) return;
      const retryButton = h("button.quiet", { onclick: () => this.run() }, "Try again");
      setChildren(this.statusElement, h("span.problem", { role: "alert" }, error.message), retryButton);
      this.grid.querySelector(".empty")?.remove();
    }
  }

  /**
   * With write access, repeats the query with `work` set, so that the server processes part of its backlog each time,
   * until the backlog is empty, makes no progress or the user stops it.
   */
  async #fetchUntilProcessed(signal) {
    const { picture: pictureId, ...query } = this.query;
    const file = uploadedFiles.get(pictureId);
    if (pictureId && !file) {
      setChildren(this.statusElement);
      const advice =
        "An uploaded picture is not kept after a reload or in a link. Choose it again, or search without it.";
      return setChildren(this.grid, createEmptyState("The picture is missing", advice));
    }
    let isStopped = !session.may_write;
    const stopButton = h("button.quiet", { onclick: () => ((isStopped = true), stopButton.remove()) }, "Stop");
    for (let work = false; ; work = true) {
      const workQuery = { ...query, offset: parseOffset(query.offset), work };
      const page = await (file
        ? sendRequest("POST", `${this.path}/picture`, workQuery, file, signal)
        : getJson(this.path, workQuery, signal));
      isStopped ||= work && !page.backlog.done;
      this.#renderPage(page, !isStopped && stopButton);
      if (!page.backlog.left || isStopped) return;
    }
  }

  /** `stopButton` is false unless the backlog is being processed. */
  #renderPage({ matches, total, is_lower_bound: isLowerBound, backlog }, stopButton) {
    const [offset, limit] = [parseOffset(this.params.offset), Number(this.params.limit ?? PAGE_SIZES[0])];
    const onChange = (newOffset) => navigateTo(this.view, { ...this.params, offset: newOffset || "" });
    const pagerOptions = { offset, limit, total, noun: this.noun, isLowerBound, onChange };
    const backlogText = `${formatNumber(backlog.left)} ${backlog.left === 1 ? "has" : "have"} not been searched yet`;
    setChildren(
      this.statusElement,
      total > 0 && createPager(pagerOptions),
      backlog.left > 0 && [h("span.warning", {}, backlogText), stopButton],
      backlog.problems.map((problem) => h("div.problem", {}, problem)),
    );
    setChildren(this.footer, total > limit && matches.length > 0 && createPager(pagerOptions));
    setChildren(this.grid, this.onMatches(matches));
    if (total) return;
    if (!backlog.left && !backlog.problems.length) this.grid.append(this.createNoMatchState());
    else if (backlog.left && stopButton) this.grid.append(createEmptyState("Searching…"));
    else this.grid.append(createEmptyState("No match so far", "The search is incomplete."));
  }
}

/** Creates the caption line for the model's `prediction`, if there is one. */
export function createPredictionLine(prediction) {
  return prediction && h("small", { title: prediction.model }, `Model's guess: ${prediction.name}`);
}

/** Creates the selector for the number of results on a page. */
export function createLimitField(params) {
  return createField(
    "Per page",
    createSelect(
      "limit",
      PAGE_SIZES.map((count) => [count, formatNumber(count)]),
      params.limit,
      { onchange: submitForm },
    ),
  );
}

/** Wraps the filters in a details element, collapsed on a narrow window so that the results are visible. */
export function createCollapsibleFilters(filterForm) {
  const open = matchMedia("(min-width: 861px)").matches;
  return h("details.folded", { open }, h("summary.button", {}, "Filters"), filterForm);
}
