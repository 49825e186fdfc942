// Starts the classifier, and shows the progress and the result of the server's latest run, whoever started it.

import { coalesceCalls, getJson, repeatWhileVisible, sendRequest, session } from "../core/api.js";
import { h, setChildren, showDialog } from "../core/dom.js";
import { formatCount, formatNumber, formatPercent, formatTime } from "../core/format.js";
import { requireAuthor } from "./teamwork.js";

const POLL_INTERVAL_MS = 1000;
/** While nothing runs, only every this many polls are sent. */
const IDLE_POLL_DIVISOR = 5;

/**
 * Returns the panel's `element`, and `startTraining`, which predicts the tracks of `scope`. `onFinish` is called when a
 * run that the panel has shown stops, since it may have changed predictions.
 */
export function createTrainingPanel(scope, onFinish, signal) {
  const element = h("div.training.row", { role: "status" });
  let status = {};
  let pollCount = 0;

  function renderStatus(newStatus) {
    if (JSON.stringify(newStatus) === JSON.stringify(status)) return;
    const hasFinished = status.state === "running" && newStatus.state !== "running";
    status = newStatus;
    const button = status.state === "running" ? stopButton : startButton;
    // The button stays in the document, so that a progress update does not cancel a click on it.
    if (!button.isConnected) setChildren(element, description, session.may_write && button);
    setChildren(description, describeStatus(status));
    if (hasFinished) onFinish();
  }

  async function startTraining() {
    const author = await requireAuthor();
    if (author) renderStatus(await sendRequest("POST", "training", {}, { ...scope, author }));
  }

  const description = h("span.row");
  const startButton = h("button", { onclick: startTraining }, "Retrain ", h("kbd", {}, "T"));
  const stopButton = h(
    "button",
    { onclick: async () => renderStatus(await sendRequest("DELETE", "training")) },
    "Stop",
  );
  const poll = coalesceCalls(async () => {
    const unknownStatus = { ...status, isUnknown: true };
    renderStatus(await getJson("training", {}, signal).catch(() => unknownStatus));
  });
  const pollIfDue = () => (status.state === "running" || ++pollCount % IDLE_POLL_DIVISOR === 0) && poll();
  repeatWhileVisible(POLL_INTERVAL_MS, pollIfDue, signal);
  poll();
  return { element, startTraining };
}

function describeStatus({ state, author, done_count, total_count, report, accuracy, error, started_us, isUnknown }) {
  if (isUnknown) return h("span.problem", {}, "The classifier's status is unavailable.");
  if (state === "failed") return h("span.problem", {}, `Retraining failed: ${error}`);
  if (state === "stopped") return h("span.dim", {}, "Retraining was stopped; some tracks have older predictions.");
  if (state === "running") {
    const progress = h("progress", { max: total_count || 1, value: done_count < total_count && done_count });
    return [h("span", {}, `Retraining, started by ${author}`), progress];
  }
  if (state !== "done") return undefined;
  const parts = [
    `Predicted ${formatCount(report.predicted_count, "track")}`,
    report.method === "words" && "from words",
    accuracy != null && `at ${formatPercent(accuracy)} accuracy`,
  ];
  const messages = [...new Set([...report.problems, ...report.warnings])];
  const onclick = () => showReport(report, messages, `${author}, ${formatTime(started_us, 16)} UTC`);
  return [
    h("span.dim", {}, parts.filter(Boolean).join(" ")),
    h(
      "button.quiet",
      { onclick },
      messages.length ? h("span.warning", {}, formatCount(messages.length, "warning")) : "Details",
    ),
  ];
}

function showReport({ method, names }, messages, byline) {
  const createRow = ({ name, example_count, tested_count, correct_count }) => {
    const accuracy = tested_count ? formatPercent(correct_count / tested_count) : "not tested";
    const cells = [name, formatNumber(example_count), accuracy].map((text) => h("td", {}, text));
    return h("tr", {}, cells);
  };
  const headers = ["Name", "Examples", "Accuracy"].map((text) => h("th", {}, text));
  showDialog(
    "Retraining",
    h("p.dim", {}, `Started by ${byline}. Accuracy is measured on recordings that the classifier did not learn from.`),
    method === "words" && h("p", {}, "The labels give fewer than two names, so it chose from a list of words."),
    names.length > 0 && h("table.numbers", {}, h("tr", {}, headers), names.map(createRow)),
    messages.map((message) => h("p.warning", {}, message)),
  );
}
