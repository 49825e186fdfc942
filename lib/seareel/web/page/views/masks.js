// The masks view: edits the polygons of a camera's image that the detector ignores, and its counting line.

import { DrawingDraft } from "../components/drawing-draft.js";
import {
  createCameraField,
  createField,
  createForm,
  createInput,
  findCameraWithFootage,
  submitForm,
} from "../components/forms.js";
import { showNotification } from "../components/notifications.js";
import { ShapeOverlay, createLine, getBoxCorners } from "../components/shape-overlay.js";
import { buildApiUrl, session } from "../core/api.js";
import { createImage, h, setChildren, setStyle } from "../core/dom.js";
import { SECOND, formatCount, formatIsoTime, formatPercent, formatTime, parseTime } from "../core/format.js";
import { navigateTo, updateRoute } from "../core/router.js";
import { registerShortcuts } from "../core/shortcuts.js";

/** A click within this distance of a polygon's first point closes it, as a fraction of the image size. */
const CLOSING_DISTANCE = 0.03;
const TEXT_BY_SETTING = {
  masks: {
    tab: "Masks",
    effect:
      "An animal within a mask is not seen, and its footage may be reduced. What is archived already does not change.",
    instructions: "Drag a box, or click a polygon's corners and then its first corner again.",
    saved: "Saved. The masks apply to what is ingested from now on.",
    conflict:
      "Not saved: somebody else has changed the masks. Their changes are now merged with yours. Check, and save again.",
  },
  lines: {
    tab: "Counting line",
    effect: "A track that crosses the line is a passage. The line also applies to footage that is archived already.",
    instructions: "Drag a line, or click its two ends. The arrow points forward.",
    saved: "Saved. Passages are counted over this line.",
    conflict:
      "Not saved: somebody else has changed the line. Theirs is dashed. Save again to replace it, or discard yours.",
  },
};

/** Renders the editor over the frame at `params.time` or the latest one. `params.draw` is "line" for the line. */
export async function renderMasksView(root, params, signal) {
  const camera = findCameraWithFootage(root, params.camera);
  if (!camera) return;
  const draft = new DrawingDraft(camera.name, signal);
  await draft.loadStored();
  const editor = new DrawingEditor(draft, params.draw === "line" ? "lines" : "masks");
  const showPicture = (values) =>
    navigateTo("masks", {
      ...(values.camera === camera.name ? values : { camera: values.camera }),
      draw: editor.setting === "lines" && "line",
    });
  const toolbar = createForm(
    "toolbar",
    showPicture,
    createCameraField(camera.name, { onchange: submitForm }),
    createField(
      "Picture of (UTC)",
      createInput("time", params.time, { placeholder: formatTime(camera.end_us), size: 20 }),
    ),
    h("button", {}, "Show"),
  );
  const time = formatIsoTime(parseTime(params.time) ?? camera.end_us - SECOND / 10);
  const image = createImage(buildApiUrl("frame", { camera: camera.name, time }), "The camera's view");
  const imageContainer = h("div.canvas", {}, image, editor.overlay.element, editor.arrow);
  image.addEventListener("load", () =>
    setStyle(imageContainer, { "--aspect": image.naturalWidth / image.naturalHeight }),
  );
  image.addEventListener("error", () => imageContainer.after(h("p.problem", {}, `There is no picture of ${time}.`)));
  setChildren(root, toolbar, h("div.workspace", {}, h("div.main", {}, imageContainer), editor.sidebar));
  if (session.may_write)
    registerShortcuts("Masks", [[["Escape"], "Drop the shape being drawn", () => editor.dropPoints()]], signal);
}

class DrawingEditor {
  sidebar = h("section.panel.stack");
  /** Shows the line's forward direction. It is HTML, because the overlay does not keep angles. */
  arrow = h("span.forward-arrow", { "aria-hidden": "true" }, "➜");
  #draft;
  #points = [];
  #conflictMessage = "";
  #sinceInput = createInput("since", null, { placeholder: "the beginning", onchange: () => this.#applySince() });
  #header = h("div.stack");
  #details = h("div.stack");
  #saveButton = h("button.primary", {}, "Save");
  #discardButton = h("button", { type: "button", onclick: () => this.#discard() }, "Discard");

  constructor(draft, setting) {
    this.#draft = draft;
    const handlers = {
      onBox: (box) => this.#finishPolygon(getBoxCorners(box)),
      onLine: (line) => this.#setLine(line),
      onPoint: (point) => this.#addPoint(point),
    };
    this.overlay = new ShapeOverlay(session.may_write ? handlers : {});
    const form = createForm(
      "stack",
      () => this.#save(),
      createField("For footage taken since (UTC)", this.#sinceInput),
      h("div.two", {}, this.#saveButton, this.#discardButton),
    );
    setChildren(this.sidebar, this.#header, this.#details, session.may_write && form);
    this.#selectSetting(setting);
  }

  dropPoints() {
    this.#points = [];
    this.#render();
  }

  #selectSetting(setting) {
    [this.setting, this.overlay.drawsLine, this.#conflictMessage] = [setting, setting === "lines", ""];
    updateRoute("masks", { draw: setting === "lines" && "line" });
    const createTab = ([name, { tab }]) =>
      h("button", { "aria-pressed": `${name === setting}`, onclick: () => this.#selectSetting(name) }, tab);
    const { effect, instructions } = TEXT_BY_SETTING[setting];
    setChildren(
      this.#header,
      h("div.segmented", {}, Object.entries(TEXT_BY_SETTING).map(createTab)),
      h(setting === "masks" ? "p.warning" : "p", {}, effect),
      session.may_write && h("p.dim", {}, instructions),
    );
    this.#points = [];
    this.#showSince(this.#draft.getSince(setting));
  }

  #showSince(timeUs) {
    this.#sinceInput.value = formatIsoTime(timeUs) ?? "";
    this.#render();
  }

  /** Moves the unsaved changes to the date in the field. Throws if that is not a time. */
  #applySince() {
    this.#draft.setSince(this.setting, parseTime(this.#sinceInput.value.trim()));
    this.#render();
  }

  /** Adds `point` to the shape being drawn. It ends a line, and closes a polygon if it is near the first point. */
  #addPoint(point) {
    const [first] = this.#points;
    if (first && this.setting === "lines") return this.#setLine(createLine(first, point));
    if (this.#points.length >= 3 && Math.hypot(point[0] - first[0], point[1] - first[1]) < CLOSING_DISTANCE)
      return this.#finishPolygon(this.#points);
    this.#points.push(point);
    return this.#render();
  }

  #finishPolygon(points) {
    if (points.length >= 3) this.#draft.addMask(points);
    this.dropPoints();
  }

  #setLine(line) {
    if (line) this.#draft.setLine(line);
    this.dropPoints();
  }

  #discard() {
    this.#draft.discard(this.setting);
    this.#conflictMessage = "";
    this.dropPoints();
  }

  async #save() {
    const { setting } = this;
    this.#applySince();
    this.#finishPolygon(this.#points);
    if (!this.#draft.isChanged(setting)) return showNotification("There is no change to save.");
    // A shape drawn during the request would be discarded with the saved ones.
    this.sidebar.inert = true;
    this.overlay.element.classList.remove("active");
    try {
      const isSaved = await this.#draft.save(setting);
      this.#conflictMessage = isSaved ? "" : TEXT_BY_SETTING[setting].conflict;
      if (isSaved) showNotification(TEXT_BY_SETTING[setting].saved);
    } finally {
      this.sidebar.inert = false;
      this.overlay.element.classList.add("active");
      this.#render();
    }
  }

  #render() {
    const [draft, isLine] = [this.#draft, this.setting === "lines"];
    const isChanged = draft.isChanged(this.setting);
    this.overlay.setShapes([
      ...draft.masks.map((points) => ({ points, kind: draft.isStoredMask(points) ? "mask" : "mask unsaved" })),
      { points: draft.isChanged("lines") ? draft.storedLine : [], kind: "replaced-line" },
      { points: draft.line, kind: "line" },
      { points: this.#points, kind: "draft" },
    ]);
    this.#renderArrow();
    const otherSetting = isLine ? "masks" : "lines";
    setChildren(
      this.#details,
      this.#createVersionList(),
      h("ul.labels", {}, isLine ? this.#createLineItem() : this.#createMaskItems()),
      this.#conflictMessage && h("p.problem", { role: "alert" }, this.#conflictMessage),
      isChanged && !this.#conflictMessage && h("p.warning", {}, "These changes are not saved yet."),
      draft.isChanged(otherSetting) && h("p.warning", {}, `${TEXT_BY_SETTING[otherSetting].tab}: not saved yet.`),
    );
    this.#saveButton.disabled = this.#discardButton.disabled = !isChanged && this.#points.length < 3;
  }

  #renderArrow() {
    const [start, end] = this.#draft.line;
    this.arrow.hidden = !start;
    if (!start) return;
    const [x, y] = [0, 1].map((axis) => (start[axis] + end[axis]) / 2);
    setStyle(this.arrow, { "--x": x, "--y": y, "--dx": end[0] - start[0], "--dy": end[1] - start[1] });
  }

  /** Creates a button for each stored date of the setting, unless it has only one version, for all time. */
  #createVersionList() {
    const versions = this.#draft.stored[this.setting];
    if (versions.every((version) => version.since_us == null)) return undefined;
    const createButton = ({ since_us: sinceUs, masks = [], line = [] }) => {
      const summary = this.setting === "masks" ? formatCount(masks.length, "mask") : line.length ? "a line" : "no line";
      const onclick = () => {
        this.#draft.setSince(this.setting, sinceUs);
        this.#showSince(sinceUs);
      };
      const isSelected = sinceUs === this.#draft.getSince(this.setting);
      const text = `Since ${sinceUs == null ? "the beginning" : formatTime(sinceUs)}: ${summary}`;
      return h("button", { onclick, "aria-pressed": `${isSelected}` }, text);
    };
    const allVersions = versions[0].since_us == null ? versions : [{ since_us: null }, ...versions];
    return h("div.versions", { role: "group", "aria-label": "Dates" }, allVersions.map(createButton));
  }

  #createMaskItems() {
    const createItem = (points, index) => {
      const onclick = () => {
        this.#draft.removeMask(points);
        this.#render();
      };
      return h(
        "li",
        {},
        h("b", {}, `Mask ${index + 1}`),
        h("span.dim", {}, `${formatPercent(computePolygonArea(points))} of the view`),
        session.may_write && h("button.quiet", { onclick }, "Remove"),
      );
    };
    const { masks } = this.#draft;
    return masks.length ? masks.map(createItem) : h("li.dim", {}, `No masks${this.#describeDate()}.`);
  }

  #createLineItem() {
    const { line } = this.#draft;
    if (!line.length) return h("li.dim", {}, `No counting line${this.#describeDate()}.`);
    const buttons = [
      h("button.quiet", { onclick: () => this.#setLine(line.toReversed()) }, "Reverse"),
      h("button.quiet", { onclick: () => this.#setLine([]) }, "Remove"),
    ];
    return h("li", {}, h("b", {}, "Line"), session.may_write && h("span.end", {}, buttons));
  }

  #describeDate() {
    return this.#draft.stored[this.setting].some((version) => version.since_us != null) ? " for these dates" : "";
  }
}

/** Returns the area of the polygon `points` by the shoelace formula. */
function computePolygonArea(points) {
  const computeCrossProduct = ([x, y], index) => x * points.at(index - 1)[1] - y * points.at(index - 1)[0];
  return Math.abs(points.map(computeCrossProduct).reduce((sum, term) => sum + term)) / 2;
}
