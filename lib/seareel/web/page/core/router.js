// The URL fragment holds the view and its state, as in #/watch?camera=CAM7&time=2026-01-31T14:30:00Z.

import { buildQuery } from "./api.js";

/** The URL fragment that the displayed view was rendered from, or last wrote. */
let activeHash;

/** Parses the URL fragment into {view, params}. */
function getCurrentRoute() {
  const [, view, queryString] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { view: view || "overview", params: Object.fromEntries(new URLSearchParams(queryString)) };
}

/** Returns the current route, and records that it is the one being rendered. */
export function activateCurrentRoute() {
  activeHash = location.hash;
  return getCurrentRoute();
}

/** Returns the URL fragment for `view` with `params`. Colons and commas stay unescaped, for readability. */
export function buildViewLink(view, params = {}) {
  const queryString = buildQuery(params).toString().replaceAll("%3A", ":").replaceAll("%2C", ",");
  return `#/${view}${queryString && "?"}${queryString}`;
}

/** Renders the current route's view again. */
export function reloadView() {
  dispatchEvent(new HashChangeEvent("hashchange"));
}

/** Navigates to `view`, adding a history entry. If the route is unchanged, renders the view again instead. */
export function navigateTo(view, params) {
  if (location.hash === buildViewLink(view, params)) reloadView();
  else location.hash = buildViewLink(view, params);
}

/** Merges `changes` into the route parameters without rendering. Does nothing unless `view` is the current view. */
export function updateRoute(view, changes, addHistoryEntry = false) {
  // The fragment changes before the hashchange event aborts the previous view.
  if (location.hash !== activeHash || getCurrentRoute().view !== view) return;
  const hash = buildViewLink(view, { ...getCurrentRoute().params, ...changes });
  if (hash !== location.hash) history[addHistoryEntry ? "pushState" : "replaceState"](history.state, "", hash);
  activeHash = location.hash;
}
