// A dialog that lists everybody's changes to labels, each of which can be undone.

import { getJson, session } from "../core/api.js";
import { h, setChildren, showDialog } from "../core/dom.js";
import { formatTime } from "../core/format.js";
import { buildWatchLink } from "./cards.js";
import { createPager } from "./pager.js";
import { describeChange, undoChange } from "./teamwork.js";

const PAGE_SIZE = 20;

/** Returns a label that `change` affected. */
export function getChangedLabel({ added, replaced, removed }) {
  return [...added.first, ...replaced.first, ...removed.first][0];
}

/** Opens the dialog. `onUndone` is called after each undo. */
export async function showLabelHistory(onUndone) {
  const content = h("div.stack.history");

  async function renderPage(offset) {
    const { changes, has_more: hasMore } = await getJson("label-changes", { offset, limit: PAGE_SIZE });
    const total = offset + changes.length + Number(hasMore);
    const pager = { offset, limit: PAGE_SIZE, total, noun: "change", isLowerBound: hasMore, onChange: renderPage };
    setChildren(content, h("ul.labels", {}, changes.map(createListItem)), createPager(pager));
  }

  function createListItem(change) {
    const { camera, start_us: startUs, recording } = getChangedLabel(change);
    const onclick = async () => {
      await undoChange(change.id);
      await Promise.all([renderPage(0), onUndone()]);
    };
    const footageLink = h(
      "a",
      { href: buildWatchLink(camera, startUs, recording) },
      `camera ${camera}, ${formatTime(startUs)}`,
    );
    const origin = `${change.author}, ${formatTime(change.created_us, 16)} · `;
    return h(
      "li",
      {},
      h("div", {}, h("b", {}, describeChange(change)), h("p.dim", {}, origin, footageLink)),
      change.is_undone ? h("span.dim.end", {}, "Undone") : session.may_write && h("button", { onclick }, "Undo"),
    );
  }

  await renderPage(0);
  showDialog("Label history", content);
}
