// Shows the state of the `seareel watch` process of each live camera.

import { h, setChildren } from "../core/dom.js";
import { formatCount, formatNumber, formatPercent, formatTime } from "../core/format.js";

/**
 * Renders `states` within `root`: a word in each camera's row, the whole state in the selected camera's details, and in
 * `alertList` each recorder that has a problem or no footage yet, since those may have no row on the displayed page.
 */
export function renderRecorderStates(root, alertList, states, camerasWithFootage) {
  const findState = (element) => states.find((state) => state.camera === element.dataset.camera);
  for (const row of root.querySelectorAll(".camera")) {
    const state = findState(row);
    setChildren(row.querySelector(".recorder-state"), state && createStateLabel(state));
  }
  for (const element of root.querySelectorAll(".live[data-camera]")) {
    const state = findState(element);
    setChildren(element, state && [createStateLabel(state), h("small.dim", {}, describeRecorder(state))]);
  }
  const createAlert = (state) =>
    h(
      "li.live",
      {},
      h("b", {}, state.camera),
      createStateLabel(state),
      h("span.dim", {}, `since ${formatTime(state.since_us, 16)} UTC`),
      state.problem && h("span.problem", {}, state.problem),
    );
  const alertStates = states.filter((state) => state.problem || !camerasWithFootage.includes(state.camera));
  setChildren(alertList, alertStates.map(createAlert));
}

function createStateLabel({ state, problem }) {
  const isHealthy = (state === "recording" || state === "waiting") && !problem;
  return h(`span.${isHealthy ? "good" : "problem"}`, {}, `${isHealthy ? "●" : "▲"} ${state}`);
}

function describeRecorder(state) {
  const details = [
    `since ${formatTime(state.since_us, 16)} UTC`,
    state.state === "recording" &&
      `${state.width}×${state.height}, ${formatNumber(state.pictures_per_second)} frames/s, ${formatNumber(state.bits_per_second / 1e6, 1)} Mbit/s`,
    state.reconnects && formatCount(state.reconnects, "reconnection"),
    `spool ${formatPercent(state.spool_share)} full`,
    `${state.source} on ${state.host}`,
  ];
  return details.filter(Boolean).join(" · ");
}
