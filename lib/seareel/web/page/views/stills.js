// The stills view: searches still images and uploads new ones.

import { createField, createForm, createInput, createRangeFields } from "../components/forms.js";
import {
  createCollapsibleFilters,
  createExampleField,
  createLimitField,
  createPredictionLine,
  createTextQueryField,
  SearchResults,
} from "../components/search-controls.js";
import { createUploadPanel } from "../components/still-uploader.js";
import { buildApiUrl, getJson, session } from "../core/api.js";
import { createEmptyState, createImage, h, setChildren, showDialog } from "../core/dom.js";
import { formatTime } from "../core/format.js";
import { buildViewLink, navigateTo, updateRoute } from "../core/router.js";

/** Renders the filters and results. The route parameters `open` and `original` name a still to show enlarged. */
export async function renderStillsView(root, { open: openStillName, original, ...params }, signal) {
  const { meaning: hasEmbeddingModel } = await getJson("search/vocabulary", {}, signal);
  let paramOverrides;
  const submitWithOverrides = (overrides) => {
    paramOverrides = overrides;
    filterForm.requestSubmit();
  };
  const filterForm = createForm(
    "filters.panel",
    (values) => navigateTo("stills", { ...values, ...paramOverrides }),
    createTextQueryField(params, hasEmbeddingModel),
    createExampleField(params, hasEmbeddingModel, buildThumbnailUrl(params.like, 120), submitWithOverrides),
    createField("Camera", createInput("camera", params.camera, { placeholder: "any" })),
    createRangeFields(params),
    createLimitField(params),
    h(
      "div.row.submit",
      {},
      h("button.primary", {}, "Search"),
      h("a.button", { href: buildViewLink("stills") }, "Clear"),
    ),
  );

  const createNoMatchState = () => {
    if (Object.keys(params).some((name) => name !== "limit")) return createEmptyState("Nothing matches");
    const uploadHint = ["Add pictures here, or with ", h("code", {}, "seareel stills add DIRECTORY"), "."];
    return createEmptyState("No stills yet", session.may_write && uploadHint);
  };
  const results = new SearchResults({
    view: "stills",
    params,
    path: "stills/search",
    noun: "still",
    onMatches: (matches) => matches.map((match) => createResultCard(match, params)),
    createNoMatchState,
    signal,
  });
  const uploadPanel = session.may_write && createUploadPanel(() => results.run(), signal);
  const sidebar = h("div.stack", {}, createCollapsibleFilters(filterForm), uploadPanel);
  const resultsPanel = h("div.results", {}, results.statusElement, results.grid, results.footer);
  setChildren(root, h("div.finder", {}, sidebar, resultsPanel));
  if (openStillName) showStillDialog({ name: openStillName, original });
  await results.run();
}

function buildThumbnailUrl(name, sidePixels) {
  return buildApiUrl("still/thumbnail", { name, side: sidePixels });
}

/** Shows a still in a dialog, and records it in the route while the dialog is open. */
function showStillDialog({ name, original }) {
  updateRoute("stills", { open: name, original });
  const title = original ?? "Still";
  const image = h("img.large", { src: buildThumbnailUrl(name, 1600), alt: title });
  const dialog = showDialog(
    title,
    image,
    h("p", {}, h("a.button", { href: buildApiUrl("still", { name, original }) }, "Download the original")),
  );
  dialog.addEventListener("close", () => updateRoute("stills", { open: "", original: "" }));
}

/** Creates the card of one search match. */
function createResultCard({ still, guess: prediction }, params) {
  return h(
    "figure.result",
    {},
    h(
      "button.crop",
      { onclick: () => showStillDialog(still) },
      createImage(buildThumbnailUrl(still.name, 320), still.original),
    ),
    h(
      "figcaption",
      {},
      h("span", { title: still.original }, still.original),
      h("small.dim", {}, still.camera ?? "no camera"),
      h("small.dim", {}, still.time_us == null ? "undated" : formatTime(still.time_us)),
      createPredictionLine(prediction),
      h(
        "a.more.target",
        { href: buildViewLink("stills", { ...params, like: still.name, picture: "", text: "", offset: "" }) },
        "More like this",
      ),
    ),
  );
}
