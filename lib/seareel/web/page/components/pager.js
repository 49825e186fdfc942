// The total of a list, and the buttons that move between its pages.

import { h } from "../core/dom.js";
import { formatCount, formatNumber } from "../core/format.js";

/** Parses the route parameter that holds the index of a page's first item. Anything invalid is the first page. */
export function parseOffset(text) {
  return /^\d{1,9}$/.test(text) ? Number(text) : 0;
}

/**
 * Creates a pager such as "51–100 of 1,234 tracks" for the page of `limit` items that starts at index `offset`.
 * `onChange` receives the offset of the requested page. With `isLowerBound`, the list has at least `total` items.
 * A list that fits on one page shows only its total.
 */
export function createPager({ offset, limit, total, noun, isLowerBound = false, onChange }) {
  const totalText = `${isLowerBound ? "at least " : ""}${formatCount(total, noun)}`;
  if (!offset && total <= limit) return h("div.pager", {}, h("span", {}, totalText));
  const lastOffset = Math.max(0, Math.ceil(total / limit) - 1) * limit;
  const createButton = (symbol, label, newOffset, isEnabled) =>
    h(
      "button",
      { type: "button", title: label, "aria-label": label, disabled: !isEnabled, onclick: () => onChange(newOffset) },
      symbol,
    );
  const rangeText =
    offset < total ? `${formatNumber(offset + 1)}–${formatNumber(Math.min(total, offset + limit))}` : "Past the end";
  return h(
    "div.pager",
    {},
    h("span", {}, `${rangeText} of ${totalText}`),
    h(
      "div.segmented",
      {},
      createButton("«", "First page", 0, offset > 0),
      createButton("‹", "Previous page", Math.min(lastOffset, Math.max(0, offset - limit)), offset > 0),
      createButton("›", "Next page", offset + limit, offset + limit < total),
      !isLowerBound && createButton("»", "Last page", lastOffset, offset < lastOffset),
    ),
  );
}
