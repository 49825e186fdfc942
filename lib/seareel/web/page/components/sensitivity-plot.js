// A heat map of the injected animals that a camera's model finds, by their length and contrast.

import { getJson } from "../core/api.js";
import { h, setChildren } from "../core/dom.js";
import { formatNumber, formatPercent } from "../core/format.js";

/** Creates the plot of `camera`, which fills itself in when the server has measured it. */
export function createSensitivityPlot(camera, signal) {
  const content = h("div");
  const showMessage = (...children) => setChildren(content, h("p.dim", {}, children));

  async function loadPlot() {
    showMessage("Measuring; this takes a few seconds.");
    try {
      const { sensitivity, reason } = await getJson("sensitivity", { camera }, signal);
      if (sensitivity) setChildren(content, createTable(sensitivity));
      else showMessage(reason);
    } catch (error) {
      showMessage(`Not measured: ${error.message} `, h("button", { onclick: loadPlot }, "Try again"));
    }
  }

  if (camera) loadPlot();
  else showMessage("Choose a camera to see how small and faint an animal it finds.");
  return h("section.panel.sensitivity", {}, h("h3", {}, "Sensitivity: injected animals found"), content);
}

function createTable({ lengths, contrasts, found_fractions: fractions, animals_per_cell, doubted_fraction }) {
  const createCell = (fraction) => h("td", { style: { "--found": fraction } }, `${formatNumber(100 * fraction)}%`);
  const createRow = (length, index) =>
    h("tr", {}, h("th", { scope: "row" }, formatPercent(length)), fractions[index].map(createCell));
  const createHeading = (text) => h("th", { scope: "col" }, text);
  const caption = [
    `Length in the frame (rows) and contrast in levels of 255 (columns), with ${animals_per_cell} animals in a cell.`,
    doubted_fraction > 0 && ` ${formatPercent(doubted_fraction)} of frames are kept anyway.`,
  ];
  return h(
    "table",
    {},
    h("caption.dim", {}, caption),
    h("thead", {}, h("tr", {}, h("td"), contrasts.map(createHeading))),
    h("tbody", {}, lengths.map(createRow)),
  );
}
