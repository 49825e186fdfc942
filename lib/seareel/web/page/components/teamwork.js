// What several reviewers need: a name that signs their changes, leases on work, undo, and each other's changes.

import { buildApiUrl, coalesceCalls, getJson, repeatWhileVisible, sendRequest, session } from "../core/api.js";
import { h, setChildren, showDialog } from "../core/dom.js";
import { formatNumber } from "../core/format.js";
import { formatLabel } from "./cards.js";
import { createField, createForm, createInput } from "./forms.js";
import { showNotification } from "./notifications.js";

/** A third of the server's lease duration. */
const LEASE_RENEWAL_MS = 30_000;
const POLL_INTERVAL_MS = 1500;
/** Imports, and servers whose clocks lag, do not change the latest id. Every this many polls count as a change. */
const POLLS_PER_REFRESH = 20;
const MAX_UNDO_DEPTH = 200;

/** Identifies this tab to the leases. It survives a reload. */
export const HOLDER_ID = (sessionStorage.holder ??= crypto.getRandomValues(new Uint32Array(2)).join("-"));

/** Returns the name that signs this person's changes, or "" if they have not given one. */
export function getAuthor() {
  return session.viewer || normalizeName(localStorage.author ?? "");
}

/** Returns `name` as the server stores it, or "" if it has no visible character. */
function normalizeName(name) {
  return /[\p{L}\p{N}\p{P}\p{S}]/u.test(name) ? name.normalize().trim().replace(/\s+/g, " ") : "";
}

/** Resolves to the person's name, and asks for it if necessary. Resolves to undefined if they decline. */
export async function requireAuthor() {
  return getAuthor() || promptForName();
}

function promptForName() {
  const input = createInput("author", getAuthor(), { required: true, maxlength: 200, autofocus: true });
  const saveName = ({ author }) => {
    if (!normalizeName(author)) {
      input.value = "";
      return input.reportValidity();
    }
    localStorage.author = author;
    renderIdentity(document.querySelector("#viewer"));
    return dialog.close(getAuthor());
  };
  const form = createForm("stack", saveName, createField("Your name", input), h("button.primary", {}, "Continue"));
  const dialog = showDialog("Who is labelling?", h("p.dim", {}, "Your name signs your labels."), form);
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue || undefined)));
}

/** Shows in `container` who the person is, with a button to sign out or to change the name. */
export function renderIdentity(container) {
  const name = session.viewer || (session.may_write ? getAuthor() : "");
  const text = [name, !session.may_write && "read-only"].filter(Boolean).join(" · ");
  const onclick = session.is_signed_in ? signOut : promptForName;
  const button = h("button.quiet", { onclick }, session.is_signed_in ? "Sign out" : "Change name");
  setChildren(container, text && h("span", { title: text }, text), (session.is_signed_in || name) && button);
}

async function signOut() {
  await Promise.all([...openLeases].map((lease) => lease.release()));
  await sendRequest("DELETE", "session");
  sessionStorage.clear();
  location.reload();
}

const openLeases = new Set();
/** Lease requests are sent one at a time, so that a view's release cannot overtake the next view's claim. */
const enqueueLeaseRequest = createActionQueue();

/** This tab's lease on items of one queue. It is renewed while the page is visible, and released with its view. */
export class Lease {
  /** Maps each item that another person has to their name, as of the last request. */
  taken = {};
  #queue;
  #granted = [];

  constructor(queue, signal) {
    this.#queue = queue;
    if (signal.aborted) return;
    openLeases.add(this);
    const renew = () => this.#granted.length && this.#enqueueClaim(() => ({ items: this.#granted })).catch(() => {});
    repeatWhileVisible(LEASE_RENEWAL_MS, renew, signal);
    document.addEventListener("visibilitychange", () => document.hidden || renew(), { signal });
    addEventListener("pagehide", () => this.#sendRelease(), { signal });
    signal.addEventListener("abort", () => this.release());
  }

  /** Takes the first `count` free `items`, in place of the earlier ones. Returns {granted, taken}. */
  async claim(items, count = undefined) {
    if (!session.may_write || !openLeases.has(this)) return { granted: items.slice(0, count), taken: {} };
    return this.#enqueueClaim(() => ({ items, count }));
  }

  /** Gives up the lease for good. If the request fails, the lease expires. */
  release() {
    openLeases.delete(this);
    return enqueueLeaseRequest(() => this.#sendRelease());
  }

  #enqueueClaim(getFields) {
    return enqueueLeaseRequest(async () => {
      const claim = await sendRequest("PUT", "leases", {}, this.#buildBody(getFields()));
      [this.#granted, this.taken] = [claim.granted, claim.taken];
      return claim;
    });
  }

  async #sendRelease() {
    if (!this.#granted.length) return;
    this.#granted = [];
    const [headers, body] = [{ "Content-Type": "application/json" }, JSON.stringify(this.#buildBody({ items: [] }))];
    await fetch(buildApiUrl("leases"), { method: "PUT", headers, body, keepalive: true }).catch(() => {});
  }

  #buildBody(fields) {
    return { queue: this.#queue, holder: HOLDER_ID, author: getAuthor(), ...fields };
  }
}

/** Returns the [author, change id] pairs that this tab can undo, oldest first. */
function readUndoStack() {
  return JSON.parse(sessionStorage.undoStack ?? "[]");
}

/** Makes the change `changeId` the next one to undo. An empty id, which changed nothing, is ignored. */
export function pushUndo(changeId) {
  if (changeId)
    sessionStorage.undoStack = JSON.stringify([...readUndoStack(), [getAuthor(), changeId]].slice(-MAX_UNDO_DEPTH));
}

const enqueueUndo = createActionQueue();

/** Undoes this person's last change in this tab. Resolves as `undoChange` does, or to undefined if there is none. */
export function undoLastChange() {
  return enqueueUndo(() => {
    const [, changeId] = readUndoStack().findLast(([author]) => author === getAuthor()) ?? [];
    return changeId ? undoChange(changeId) : showNotification("There is nothing to undo.");
  });
}

/** Undoes the change `changeId`, reports the effect, and returns the change that had it. */
export async function undoChange(changeId) {
  const author = await requireAuthor();
  if (!author) return undefined;
  const dropFromStack = () => {
    sessionStorage.undoStack = JSON.stringify(readUndoStack().filter(([, id]) => id !== changeId));
  };
  const change = await sendRequest("POST", "label-changes/undo", {}, { id: changeId, author }).catch((error) => {
    // An id that the server rejects would block every earlier undo.
    if (error.status === 400) dropFromStack();
    throw error;
  });
  dropFromStack();
  showNotification(change.id ? `Undone: ${describeChange(change)}.` : "Nothing of that change was left to undo.");
  return change;
}

/** Describes a change as the API returns it, as in "cod ×2, replacing cod ×3". */
export function describeChange({ added, replaced, removed, undoes }) {
  const describeLabels = ({ count, first }) =>
    count > first.length ? `${formatNumber(count)} labels` : first.map(formatLabel).join(" and ");
  const parts = [
    added.count && `${undoes ? "restored " : ""}${describeLabels(added)}`,
    replaced.count && `${undoes ? "removed" : "replacing"} ${describeLabels(replaced)}`,
    removed.count && `removed ${describeLabels(removed)}`,
  ];
  return parts.filter(Boolean).join(", ");
}

/** Calls `callback` soon after anybody changes a label, until `signal` aborts. After a failure it is called again. */
export function watchLabelChanges(callback, signal) {
  let latestId;
  let pollCount = 0;
  const poll = coalesceCalls(async () => {
    const changeId = await getJson("label-changes/latest", {}, signal);
    if (changeId !== latestId || ++pollCount % POLLS_PER_REFRESH === 0) await callback();
    latestId = changeId;
  });
  repeatWhileVisible(POLL_INTERVAL_MS, () => poll().catch(() => {}), signal);
}

/** Returns a function that runs asynchronous actions one at a time, in order, and resolves to each one's result. */
export function createActionQueue() {
  let previous = Promise.resolve();
  return (action) => {
    const result = previous.then(action);
    previous = result.catch(() => {});
    return result;
  };
}

/** Describes who holds the items of `taken`, as in "ann and bob". */
export function formatHolders(taken) {
  const names = new Set(Object.values(taken).map((name) => name || "somebody else"));
  return new Intl.ListFormat("en-GB").format([...names].sort());
}
