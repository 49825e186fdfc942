// Saves names, splits and merges of tracks, and undoes them. The tab's undo stack survives a reload.

import { sendRequest } from "../core/api.js";
import { formatIsoTime } from "../core/format.js";
import { showNotification } from "./notifications.js";
import { getAuthor, pushUndo, undoChange } from "./teamwork.js";

const MAX_UNDO_DEPTH = 200;

/**
 * Returns the undoable changes, oldest first. Each has its `author`, and the `group` and `ids` of the resulting tracks.
 * A naming has a `changeId`. A split or merge has the `oldIds` that it replaced, and a merge their `startsUs`.
 */
function readStack() {
  return JSON.parse(sessionStorage.trackChanges ?? "[]");
}

function writeStack(changes) {
  sessionStorage.trackChanges = JSON.stringify(changes.slice(-MAX_UNDO_DEPTH));
}

function recordChange(group, tracks, fields) {
  writeStack([...readStack(), { author: getAuthor(), group, ids: listIds(tracks), ...fields }]);
}

export function listIds(tracks) {
  return tracks.map((track) => track.id);
}

export function canUndo() {
  return readStack().some((change) => change.author === getAuthor());
}

/** Gives `tracks` of the group called `group` a name, and returns them as they are now. */
export async function nameTracks(group, tracks, { name, taxon }) {
  const body = { tracks: listIds(tracks), name, taxon, author: getAuthor() };
  const result = await sendRequest("POST", "track-review/name", {}, body);
  pushUndo(result.change_id);
  if (result.change_id) recordChange(group, tracks, { changeId: result.change_id });
  return result.tracks;
}

/** Splits `track` at `timeUs`, and returns its parts. */
export async function splitTrack(group, track, timeUs) {
  const parts = await requestSplit(track.id, timeUs);
  recordChange(group, parts, { oldIds: [track.id] });
  return parts;
}

/** Merges `tracks`, and returns the result in an array. */
export async function mergeTracks(group, tracks) {
  const ordered = tracks.toSorted((first, second) => first.start_us - second.start_us);
  const merged = await requestMerge(listIds(ordered));
  recordChange(group, merged, { oldIds: listIds(ordered), startsUs: ordered.map((track) => track.start_us) });
  return merged;
}

/** Undoes this person's last change, and returns it, with the `restoredTracks` of a split or merge. */
export async function undoTrackChange() {
  const stack = readStack();
  const index = stack.findLastIndex((change) => change.author === getAuthor());
  if (index < 0) return showNotification("There is nothing to undo.");
  const [change] = stack.splice(index, 1);
  try {
    if (change.changeId) await undoChange(change.changeId);
    else change.restoredTracks = await reverseEdit(change);
  } catch (error) {
    // A change that the server refuses to undo would block every earlier one.
    if (error.status === 400) writeStack(stack);
    throw error;
  }
  // A restored track has other crops, and so another id, by which the earlier changes must refer to it.
  const renameId = (id) => change.restoredTracks?.[change.oldIds.indexOf(id)]?.id ?? id;
  writeStack(stack.map((earlier) => ({ ...earlier, ids: earlier.ids.map(renameId) })));
  return change;
}

async function reverseEdit({ ids, startsUs }) {
  let tracks = startsUs ? [{ id: ids[0] }] : await requestMerge(ids);
  for (const startUs of startsUs?.slice(1) ?? []) {
    tracks = [...tracks.slice(0, -1), ...(await requestSplit(tracks.at(-1).id, startUs))];
  }
  showNotification(`Undone: the ${startsUs ? "merge" : "split"}.`);
  return tracks;
}

function requestSplit(id, timeUs) {
  return sendRequest("POST", "track-review/split", {}, { track: id, time: formatIsoTime(timeUs) });
}

async function requestMerge(ids) {
  return [await sendRequest("POST", "track-review/merge", {}, { tracks: ids })];
}
