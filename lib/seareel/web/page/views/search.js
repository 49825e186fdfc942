// The search view: searches the footage, shows the matches as a grid of crops, and plays them in sequence as a reel.

import { buildWatchLink, createThumbnail } from "../components/cards.js";
import { downloadExport } from "../components/export-download.js";
import {
  createCameraField,
  createField,
  createForm,
  createInput,
  createNoFootageState,
  createRangeFields,
  createSelect,
  submitForm,
} from "../components/forms.js";
import {
  createCollapsibleFilters,
  createExampleField,
  createLimitField,
  createPredictionLine,
  createTextQueryField,
  SearchResults,
} from "../components/search-controls.js";
import { ShapeOverlay, getBoxCorners } from "../components/shape-overlay.js";
import { buildApiUrl, getJson, session } from "../core/api.js";
import { createEmptyState, createImage, h, setChildren } from "../core/dom.js";
import { SECOND, formatDuration, formatTime } from "../core/format.js";
import { buildViewLink, navigateTo } from "../core/router.js";
import { registerShortcuts } from "../core/shortcuts.js";
import { Player, createIconButton } from "../player/player.js";

const KINDS = [
  ["", "Default"],
  ["dense", "Events"],
  ["sparse", "No change seen"],
];

/** Renders the filters and runs the search that `params` describes. */
export async function renderSearchView(root, params, signal) {
  const cameras = session.cameras.filter((camera) => camera.start_us != null);
  if (!cameras.length) return root.append(createNoFootageState());
  const vocabulary = await getJson("search/vocabulary", {}, signal);
  const listParams = ["colour", "shape", "texture", "region", "near"].map((name) => [
    name,
    params[name]?.split(/[\s,;]+/),
  ]);
  const results = new SearchResults({
    view: "search",
    params,
    path: "search",
    query: { ...params, ...Object.fromEntries(listParams) },
    noun: "result",
    onMatches: (matches) => {
      reel.matches = matches;
      actions.hidden = !matches.length;
      return matches.map((match, index) =>
        createResultCard(match, params, () => reel.playFrom(index), reel.currentKey),
      );
    },
    createNoMatchState: () =>
      createEmptyState("Nothing matches", "Every filter must hold. Remove one to widen the search."),
    signal,
  });
  const reel = new ReelPlayer(results.grid, signal);
  const exportStatus = h("span");
  const exportReel = () =>
    downloadExport({ kind: "reel", keys: reel.matches.map((match) => match.key) }, exportStatus, signal);
  const actions = h(
    "div.row",
    { hidden: true },
    exportStatus,
    h("button", { onclick: exportReel }, "Export the reel"),
    h("button.primary", { onclick: () => reel.playFrom(0) }, "Play all"),
  );
  const header = h("div.row.spread", {}, results.statusElement, actions);
  const resultsPanel = h("div.results", {}, reel.element, header, results.grid, results.footer);
  setChildren(
    root,
    h("div.finder", {}, createCollapsibleFilters(createFilterForm(params, vocabulary, cameras)), resultsPanel),
  );
  await results.run();
}

/** Creates the filter form from the server's search vocabulary. Submitting it navigates to the new search. */
function createFilterForm(params, { colours, shapes, textures, meaning: hasEmbeddingModel }, cameras) {
  let paramOverrides;
  const submitWithOverrides = (overrides) => {
    paramOverrides = overrides;
    filterForm.requestSubmit();
  };
  const createChipGroup = (title, name, values) => {
    const createChip = (value) => {
      const checkbox = h("input", {
        type: "checkbox",
        name,
        value,
        checked: params[name]?.split(",").includes(value),
        onchange: submitForm,
      });
      return h("label.chip", {}, checkbox, name === "colour" && h("i.dot", { style: { background: value } }), value);
    };
    return h("fieldset.field", {}, h("legend", {}, title), h("div.chips", {}, values.map(createChip)));
  };
  const filterForm = createForm(
    "filters.panel",
    (values) => navigateTo("search", { ...values, ...paramOverrides }),
    createTextQueryField(params, hasEmbeddingModel),
    createExampleField(
      params,
      hasEmbeddingModel,
      buildApiUrl("crop", { key: params.like, place: params.place }),
      submitWithOverrides,
    ),
    createCameraField(params.camera, { allowAll: true, onchange: submitForm }),
    createChipGroup("Colour", "colour", colours),
    createChipGroup("Shape", "shape", shapes),
    createChipGroup("Texture", "texture", textures),
    createRegionField(
      params,
      cameras.find((camera) => camera.name === params.camera) ?? cameras[0],
      submitWithOverrides,
    ),
    createField("Words in a label or note", createInput("note", params.note, { type: "search" })),
    createRangeFields(params),
    createField("Near (latitude, longitude, km)", createInput("near", params.near, { placeholder: "48.3, -126.1, 5" })),
    h(
      "div.two",
      {},
      createField("Kind", createSelect("kind", KINDS, params.kind, { onchange: submitForm })),
      createLimitField(params),
    ),
    h(
      "div.row.submit",
      {},
      h("button.primary", {}, "Search"),
      h("a.button", { href: buildViewLink("search") }, "Clear"),
    ),
    createInput("region", params.region, { type: "hidden" }),
  );
  return filterForm;
}

/** Creates the field in which a drag on the latest frame of `camera` selects the region to search. */
function createRegionField({ region }, camera, onChange) {
  const overlay = new ShapeOverlay({ onBox: (box) => onChange({ region: box.join(",") }) });
  if (region)
    overlay.setShapes([
      { points: getBoxCorners(region.split(",").map((coordinate) => Number(coordinate) || 0)), kind: "draft" },
    ]);
  const clearButton =
    region && h("button.quiet", { type: "button", onclick: () => onChange({ region: "" }) }, "Remove");
  const title = h("span.row.spread", {}, region ? "Region" : "Region: drag on the picture", clearButton);
  return h(
    "div.field",
    {},
    title,
    h("div.canvas", {}, createThumbnail(camera.name, camera.end_us - SECOND / 10, 480), overlay.element),
  );
}

/** Creates the card of one search match, highlighted if it has `currentKey`. `onclick` plays the reel from it. */
function createResultCard(match, params, onclick, currentKey) {
  const { key, place: sightingIndex, camera, recording, kind, start_us, end_us, sighting, guess: prediction } = match;
  // The match is clipped to the time range, but its animal's best frame may be outside that.
  const isSightingOutside = sighting && !(start_us <= sighting.time_us && sighting.time_us < end_us);
  const timeUs = sighting && !isSightingOutside ? sighting.time_us : start_us;
  const appearanceText = sighting && [...sighting.colours, sighting.shape, sighting.texture].join(", ");
  const example = { like: key, place: sightingIndex, picture: "", text: "", offset: "" };
  const image = isSightingOutside
    ? createThumbnail(camera, timeUs, 240, null, recording)
    : createImage(buildApiUrl("crop", { key, place: sightingIndex }));
  return h(
    "figure.result",
    { "data-key": key, "aria-current": key === currentKey && "true" },
    h(
      "button.crop",
      { onclick, title: "Play from here", "aria-label": "Play from here" },
      image,
      h("small.length", {}, formatDuration(end_us - start_us)),
    ),
    h(
      "figcaption",
      {},
      h(
        "a.target",
        { href: buildWatchLink(camera, timeUs, recording), title: "Show on the timeline" },
        formatTime(timeUs),
      ),
      h("small.dim", {}, camera),
      h("small.dim", { title: appearanceText }, kind === "dense" ? appearanceText : "no change seen"),
      isSightingOutside && h("small.warning", {}, "Best seen outside the range"),
      createPredictionLine(prediction),
      kind === "dense" &&
        h("a.more.target", { href: buildViewLink("search", { ...params, ...example }) }, "More like this"),
    ),
  );
}

/** Plays `matches` in sequence and highlights the current one in `grid`. The player is created on first use. */
class ReelPlayer {
  element = h("div.reel", { hidden: true });
  /** The matches in the grid, whose order changes while the server processes its backlog. */
  matches = [];
  currentKey;
  /** `matches` as they were when the playlist was opened. */
  #playlistMatches = [];
  #player;
  #positionLabel = h("span.dim");

  constructor(grid, signal) {
    Object.assign(this, { grid, signal });
  }

  playFrom(index, matches = this.matches) {
    this.#player ??= this.#createPlayer();
    this.#playlistMatches = matches;
    this.element.hidden = false;
    this.#player.openPlaylist(
      matches.map(({ camera, recording, start_us, end_us }) => ({ camera, recording, start: start_us, end: end_us })),
      { index },
    );
    this.#player.play();
    this.element.scrollIntoView({ block: "nearest" });
  }

  /** Plays the match at `offset` from the current one in the grid, or in the playlist if it has left the grid. */
  #playAdjacentMatch(offset) {
    const gridIndex = this.matches.findIndex((match) => match.key === this.currentKey);
    const [matches, index] =
      gridIndex < 0 ? [this.#playlistMatches, this.#player.position.index] : [this.matches, gridIndex];
    if (!matches[index + offset]) return;
    this.currentKey = matches[index + offset].key;
    this.playFrom(index + offset, matches);
  }

  #createPlayer() {
    const navigationButtons = [
      createIconButton("previous", "Previous result (P)", () => this.#playAdjacentMatch(-1)),
      createIconButton("next", "Next result (N)", () => this.#playAdjacentMatch(1)),
    ];
    const closeButton = h("button.quiet", { onclick: () => (player.pause(), (this.element.hidden = true)) }, "Close");
    const player = new Player(this.signal, { navigationButtons, extraControls: [this.#positionLabel, closeButton] });
    player.addEventListener("framechange", () => {
      const { index } = player.position;
      this.currentKey = this.#playlistMatches[index].key;
      this.#positionLabel.textContent = `${index + 1} of ${this.#playlistMatches.length}`;
      for (const card of this.grid.children) card.ariaCurrent = card.dataset.key === this.currentKey ? "true" : null;
    });
    registerShortcuts(
      "Reel",
      [[["p", "n"], "Previous or next result", (index) => this.#playAdjacentMatch(index ? 1 : -1)]],
      this.signal,
    );
    this.element.append(player.element);
    return player;
  }
}
