// Requests an export from the server and downloads the result.

import { buildApiUrl, sendRequest } from "../core/api.js";
import { h, saveFile, setChildren } from "../core/dom.js";
import { formatBytes } from "../core/format.js";

/**
 * Posts `exportRequest`, which may be a promise, and saves the file. `statusElement` shows a cancel button, then the
 * link or the error.
 */
export async function downloadExport(exportRequest, statusElement, signal) {
  const cancelController = new AbortController();
  setChildren(
    statusElement,
    "Making the export… ",
    h("button.quiet", { type: "button", onclick: () => cancelController.abort() }, "Cancel"),
  );
  try {
    const exportFile = await sendRequest(
      "POST",
      "exports",
      {},
      await exportRequest,
      AbortSignal.any([signal, cancelController.signal]),
    );
    const href = buildApiUrl("download", { id: exportFile.id });
    setChildren(
      statusElement,
      h("a", { href, download: exportFile.name }, exportFile.name),
      ` (${formatBytes(exportFile.bytes)})`,
    );
    saveFile(href, exportFile.name);
  } catch (error) {
    setChildren(statusElement, error.name !== "AbortError" && h("span.problem", { role: "alert" }, error.message));
  }
}
