// The page's entry point: it renders the view that the URL fragment names, and again whenever the fragment changes.

import { showError } from "./components/notifications.js";
import { createStartGuide, reloadWhenFootageArrives } from "./components/start-guide.js";
import { renderIdentity } from "./components/teamwork.js";
import { getJson, session } from "./core/api.js";
import { createEmptyState, h } from "./core/dom.js";
import { activateCurrentRoute, buildViewLink } from "./core/router.js";
import { replaceViewAndScroll } from "./core/scroll-position.js";
import { showShortcutHelp } from "./core/shortcuts.js";
import { renderAuditView } from "./views/audit.js";
import { renderCountsView } from "./views/counts.js";
import { renderExportView } from "./views/exports.js";
import { renderMasksView } from "./views/masks.js";
import { renderOverview } from "./views/overview.js";
import { renderReviewView } from "./views/review.js";
import { renderSearchView } from "./views/search.js";
import { renderStillsView } from "./views/stills.js";
import { renderTracksView } from "./views/tracks.js";
import { renderWatchView } from "./views/watch.js";

/**
 * Maps a route name to [title, render]. `render(root, params, signal)` fills `root` from the route parameters, and
 * releases its resources when `signal` aborts.
 */
const VIEWS = {
  overview: ["Overview", renderOverview],
  watch: ["Watch", renderWatchView],
  review: ["Review", renderReviewView],
  tracks: ["Tracks", renderTracksView],
  counts: ["Counts", renderCountsView],
  search: ["Search", renderSearchView],
  stills: ["Stills", renderStillsView],
  audit: ["Audit", renderAuditView],
  masks: ["Masks", renderMasksView],
  export: ["Export", renderExportView],
};
const SINGLE_CAMERA_VIEWS = ["watch", "review", "tracks", "counts", "masks", "export"];

let viewController = new AbortController();
let lastCamera;

/** Aborts the previous view, reloads `session`, and renders the navigation and the current route's view. */
async function renderCurrentView() {
  viewController.abort();
  const { signal } = (viewController = new AbortController());
  const { view, params } = activateCurrentRoute();
  const [title, renderView] = Object.hasOwn(VIEWS, view) ? VIEWS[view] : ["No such view", renderUnknownView];
  // A camera of the stills view may have no footage, so it is not carried over to the other views.
  if (view !== "stills") lastCamera = params.camera ?? lastCamera;
  document.title = [params.camera, title, "Seareel"].filter(Boolean).join(" · ");
  renderNavigation(view, title);
  const root = h("div", { class: `view ${view}` });
  replaceViewAndScroll(() => document.querySelector("main").replaceChildren(root));
  try {
    const [serverInfo, archive] = await Promise.all([getJson("about", {}, signal), getJson("archive", {}, signal)]);
    Object.assign(session, serverInfo, {
      archive,
      cameras: archive.exists ? await getJson("cameras", {}, signal) : [],
    });
    renderIdentity(document.querySelector("#viewer"));
    if (!session.cameras.some((camera) => camera.start_us != null)) reloadWhenFootageArrives(signal);
    if (archive.exists) await renderView(root, params, signal);
    else root.append(createStartGuide());
  } catch (error) {
    if (signal.aborted) return;
    lastCamera = undefined;
    root.replaceChildren(
      createEmptyState(
        "This view cannot be shown",
        error.message,
        h("button", { onclick: renderCurrentView }, "Try again"),
      ),
    );
  }
}

/** Renders the links to the views. On a narrow window they are a popover, opened by a button that shows `title`. */
function renderNavigation(currentView, title) {
  const navigation = document.querySelector("#views");
  const onclick = () => navigation.togglePopover(false);
  document.querySelector("#menu").textContent = title;
  navigation.replaceChildren(
    ...Object.entries(VIEWS).map(([name, [text]]) => {
      const href = buildViewLink(name, SINGLE_CAMERA_VIEWS.includes(name) ? { camera: lastCamera } : {});
      return h("a", { href, onclick, "aria-current": name === currentView && "page" }, text);
    }),
  );
}

function renderUnknownView(root) {
  root.append(createEmptyState("No such view", "Choose one above."));
}

addEventListener("hashchange", renderCurrentView);
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  showError(event.reason);
});
document.querySelector("#help").addEventListener("click", showShortcutHelp);
renderCurrentView();
