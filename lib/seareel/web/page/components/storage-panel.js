// The sizes of the local video and of each tier, and the days until the archive's disk is full.

import { getJson } from "../core/api.js";
import { h, setChildren, setStyle } from "../core/dom.js";
import { formatBytes, formatCount, formatNumber } from "../core/format.js";

/** With fewer days left and no policy, the forecast is shown as a warning. */
const WARNING_DAYS = 14;

/** Creates the panel, which loads its own data. `signal` cancels the request. */
export function createStoragePanel(signal) {
  const panel = h("section.storage.panel.stack", { "aria-label": "Storage" });
  const render = (...children) => setChildren(panel, h("h3", {}, "Storage"), ...children);

  async function load() {
    render(h("p.dim", { role: "status" }, "Measuring…"));
    try {
      render(...createContent(await getJson("storage", {}, signal)));
    } catch (error) {
      if (signal?.aborted) return;
      const retryButton = h("button", { type: "button", onclick: load }, "Try again");
      render(h("p.storage-warning", { role: "alert" }, `Storage could not be measured: ${error.message} `, retryButton));
    }
  }

  load();
  return panel;
}

function createContent(storage) {
  const rows = [
    [[storage.disk_bytes > 0 && h("span.disk-key"), "Local video"], formatBytes(storage.local_bytes)],
    ...storage.tiers.map((tier) => [
      `Tier ${tier.url.replace(/^file:\/\//, "")}`,
      `${formatBytes(tier.bytes)} in ${formatCount(tier.objects, "object")}`,
    ]),
  ];
  if (storage.disk_bytes) {
    rows.push(["Free on the disk", `${formatBytes(storage.free_bytes)} of ${formatBytes(storage.disk_bytes)}`]);
  }
  return [
    storage.disk_bytes > 0 && createDiskBar(storage),
    h(
      "dl",
      {},
      rows.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
    ),
    storage.days_until_full != null && createForecast(storage),
    storage.has_policy
      ? h("p.dim", {}, "A retention policy is set. ", h("code", {}, "seareel retention show"), " prints it.")
      : h("p.dim", {}, "No retention policy is in effect. ", h("code", {}, "seareel retention set"), " sets one."),
  ];
}

/** Creates a bar that divides the disk into local video, other files and free space. */
function createDiskBar({ disk_bytes: diskBytes, free_bytes: freeBytes, local_bytes: localBytes }) {
  const otherBytes = Math.max(0, diskBytes - freeBytes - localBytes);
  const createPart = (className, name, byteCount) => {
    const part = h(`span.${className}`, { title: `${name}: ${formatBytes(byteCount)}` });
    setStyle(part, { width: `${(100 * byteCount) / diskBytes}%` });
    return part;
  };
  const label = `The disk is ${formatNumber((100 * (diskBytes - freeBytes)) / diskBytes)}% full`;
  return h(
    "div.disk-bar",
    { role: "img", "aria-label": label },
    createPart("video-part", "Local video", localBytes),
    createPart("other-part", "Other files", otherBytes),
  );
}

function createForecast({ days_until_full: days, bytes_per_day: bytesPerDay, has_policy: hasPolicy }) {
  let daysText = days < 1 ? "less than a day" : formatCount(Math.floor(days), "day");
  if (days > 3653) daysText = "more than 10 years";
  return h(
    days < WARNING_DAYS && !hasPolicy ? "p.storage-warning" : "p",
    {},
    "The disk will be full in ",
    h("strong", {}, daysText),
    ` at ${formatBytes(bytesPerDay)} a day, if nothing is freed.`,
  );
}
