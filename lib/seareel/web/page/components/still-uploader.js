// Uploads stills one at a time. The queue belongs to the page and not to a view, so it survives navigation.

import { sendRequest } from "../core/api.js";
import { h, setChildren } from "../core/dom.js";
import { formatCount, formatNumber } from "../core/format.js";
import { buildViewLink } from "../core/router.js";
import { createField, createFileButton, createInput } from "./forms.js";

const TEXT_BY_OUTCOME = {
  known: "already stored",
  updated: "already stored, and given a camera or a time",
  mended: "already stored, and repaired",
};

/** Dispatches "change" after each upload, and "finish" when it becomes idle. */
class UploadQueue extends EventTarget {
  /** The uploads of the current batch that have not ended, as {file, options}. The first is being sent. */
  pending = [];
  /** The uploads that failed, each with its `message`. */
  failures = [];
  /** The server's responses. */
  results = [];
  cancelledCount = 0;

  /** Adds `uploads` to the running batch, or starts a new one. */
  async add(uploads) {
    const isRunning = this.pending.length > 0;
    if (!isRunning) Object.assign(this, { failures: [], results: [], cancelledCount: 0 });
    this.pending = this.pending.concat(uploads);
    this.dispatchEvent(new Event("change"));
    if (isRunning) return;
    while (this.pending.length) {
      const { file, options } = this.pending[0];
      try {
        this.results.push(await sendRequest("POST", "stills", { file_name: file.name, ...options }, file));
      } catch ({ message }) {
        this.failures.push({ file, options, message });
      }
      this.pending.shift();
      this.dispatchEvent(new Event("change"));
    }
    this.dispatchEvent(new Event("finish"));
  }

  /** Drops the uploads that have not started. The current one ends, so that its outcome is known. */
  cancel() {
    this.cancelledCount += this.pending.splice(1).length;
    this.dispatchEvent(new Event("change"));
  }

  /** Returns the progress of the batch, or once it has ended its outcomes. */
  describe() {
    const endedCount = this.results.length + this.failures.length;
    if (this.pending.length) {
      return `Uploading still ${formatNumber(endedCount + 1)} of ${formatNumber(endedCount + this.pending.length)}…`;
    }
    const countOutcome = (name) => this.results.filter((result) => result.outcome === name).length;
    const counts = [
      ...Object.entries(TEXT_BY_OUTCOME).map(([outcome, text]) => [countOutcome(outcome), text]),
      [this.results.filter((result) => result.time_us == null).length, "undated"],
      [this.failures.length, "failed"],
      [this.cancelledCount, "cancelled"],
    ];
    const parts = counts.filter(([count]) => count).map(([count, text]) => `${formatNumber(count)} ${text}`);
    const addedCount = countOutcome("added");
    return endedCount
      ? `${[addedCount ? `Added ${formatCount(addedCount, "still")}` : "No new stills", ...parts].join("; ")}.`
      : "";
  }
}

const uploadQueue = new UploadQueue();
/** Follows the batch in the other views, until it is dismissed. The stills view hides it. */
const progressNotice = h("p.upload-progress", { onclick: () => uploadQueue.pending.length || progressNotice.remove() });
const optionValues = { camera: "", timezone: "" };

uploadQueue.addEventListener("change", () => {
  const link = h("a.target", { href: buildViewLink("stills") }, "Show");
  document.querySelector("#notices").append(setChildren(progressNotice, uploadQueue.describe(), " ", link));
  progressNotice.classList.toggle("has-failures", uploadQueue.failures.length > 0);
});
addEventListener("beforeunload", (event) => uploadQueue.pending.length && event.preventDefault());

/** Creates the panel that starts uploads and shows the latest batch. `onFinish` is called when a batch ends. */
export function createUploadPanel(onFinish, signal) {
  const [statusElement, failureList] = [h("span", { role: "status" }), h("div.problem")];
  const cancelButton = h("button.quiet", { onclick: () => uploadQueue.cancel() }, "Cancel the rest");
  const retryButton = h("button", { onclick: () => uploadQueue.add(uploadQueue.failures) }, "Retry the failed files");
  const renderBatch = () => {
    const { pending, failures } = uploadQueue;
    statusElement.textContent = uploadQueue.describe();
    cancelButton.hidden = pending.length < 2;
    retryButton.hidden = pending.length > 0 || !failures.length;
    const formatFailure = ({ file, message }) => (message.includes(file.name) ? message : `${file.name}: ${message}`);
    setChildren(
      failureList,
      failures.map((failure) => h("p", {}, formatFailure(failure))),
    );
    if (!pending.length) progressNotice.remove();
  };
  uploadQueue.addEventListener("change", renderBatch, { signal });
  uploadQueue.addEventListener("finish", onFinish, { signal });
  renderBatch();
  const createOptionField = (label, name, placeholder) => {
    const oninput = ({ target }) => (optionValues[name] = target.value.trim());
    return createField(label, createInput(`upload-${name}`, optionValues[name], { placeholder, oninput }));
  };
  const uploadFiles = (files) => uploadQueue.add(files.map((file) => ({ file, options: { ...optionValues } })));
  return h(
    "section.filters.panel.uploader",
    {},
    h("h3", {}, "Add stills"),
    h(
      "div.two",
      {},
      createOptionField("Camera", "camera", "from each name"),
      createOptionField("Time zone", "timezone", "such as UTC"),
    ),
    createFileButton("Choose pictures…", uploadFiles, true),
    h("p", {}, statusElement, cancelButton),
    failureList,
    retryButton,
  );
}
