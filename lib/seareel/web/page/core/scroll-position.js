// Restores the window's scroll position on Back, Forward and reload. The browser's own restoration runs before the
// view has loaded its content, when the document is too short to scroll.

const STORAGE_PREFIX = "scroll/";

/** The id of the history entry whose view is displayed. */
let activeEntryId;

/** Returns the id of the current history entry, and assigns one if the entry is new. */
function getEntryId() {
  if (!history.state?.entryId) history.replaceState({ entryId: `${Date.now()}-${Math.random()}` }, "");
  return history.state.entryId;
}

/** Calls `replaceView`, then scrolls to the saved position of the current history entry, or to the top. */
export function replaceViewAndScroll(replaceView) {
  saveScrollPosition();
  activeEntryId = getEntryId();
  const scrollTop = Number(sessionStorage.getItem(STORAGE_PREFIX + activeEntryId));
  document.body.style.minHeight = scrollTop ? `${scrollTop + innerHeight}px` : "";
  replaceView();
  scrollTo(0, scrollTop);
}

function saveScrollPosition() {
  if (activeEntryId) sessionStorage.setItem(STORAGE_PREFIX + activeEntryId, scrollY);
}

history.scrollRestoration = "manual";
addEventListener("pagehide", saveScrollPosition);
