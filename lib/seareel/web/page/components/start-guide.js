// The guide that an archive without footage shows in place of a view.

import { getJson, repeatWhileVisible, session } from "../core/api.js";
import { h } from "../core/dom.js";
import { reloadView } from "../core/router.js";

/** Creates the guide to adding footage. A viewer who may not write sees no commands. */
export function createStartGuide() {
  const { exists, location } = session.archive;
  const title = h("h2", {}, "No footage yet");
  if (!location) return h("div.empty", {}, title, h("p", {}, "It appears here once it has been archived."));
  const archiveOption = `--archive ${quoteShellWord(location)}`;
  const createStep = (heading, text, command) =>
    h("section.panel.stack", {}, h("h3", {}, heading), h("p.dim", {}, text), h("pre", {}, command));
  return h(
    "div.start-guide.stack",
    {},
    title,
    h(
      "p.dim",
      {},
      exists ? "" : `There is no archive at ${location}. Either command creates it. `,
      "Run one in a terminal.",
    ),
    createStep(
      "Archive video files",
      "A name such as CAM7_20260101T000000Z.mp4 gives the camera and the time. Otherwise add --camera and --start. " +
        "The files are only read.",
      `seareel ingest DIRECTORY ${archiveOption}`,
    ),
    createStep(
      "Record a live camera",
      "It runs until it is stopped, and reconnects by itself.",
      `seareel watch rtsp://HOST/STREAM --camera CAM7 ${archiveOption}`,
    ),
    h(
      "p.dim",
      {},
      "With no footage at hand, ",
      h("code", {}, "seareel demo"),
      " makes an archive of a synthetic scene.",
    ),
  );
}

/** Renders the current view again once the archive has been created or has footage. Stops when `signal` aborts. */
export function reloadWhenFootageArrives(signal) {
  const checkArchive = async () => {
    const hasChanged = session.archive.exists
      ? (await getJson("cameras", {}, signal)).some((camera) => camera.start_us != null)
      : (await getJson("archive", {}, signal)).exists;
    if (hasChanged) reloadView();
  };
  repeatWhileVisible(2000, checkArchive, signal);
}

function quoteShellWord(word) {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}
