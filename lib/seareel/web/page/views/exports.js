// The export view: exports clips, tables, and bundles for annotation tools and data centres.

import { downloadExport } from "../components/export-download.js";
import { loadMetadataFields } from "../components/export-metadata.js";
import {
  createCameraField,
  createField,
  createForm,
  createInput,
  createNoFootageState,
  createRangeFields,
  createSelect,
} from "../components/forms.js";
import { session } from "../core/api.js";
import { h, setChildren } from "../core/dom.js";
import { updateRoute } from "../core/router.js";

/** Maps a heading to its export kinds, and each kind to [title, description]. */
const KINDS_BY_GROUP = {
  Tables: {
    events: ["Events", "A row for each event, with what people said of it."],
    tracks: ["Tracks", "A row for each track, with its name, speed and length."],
    counts: ["Counts by period", "The most seen at once, with usable time and true zeros."],
    labels: ["Labels", "Every label and note."],
  },
  Video: {
    clip: ["Clip", "One video, with a file that maps its time to capture time."],
    biigle: ["BIIGLE", "Clips for a video volume, with their metadata."],
    viame: ["VIAME", "Clips for VIAME or DIVE, each with its annotations."],
    coco: ["COCO", "Clips, frames and boxes for training a model."],
  },
  Publishing: {
    ifdo: ["iFDO", "Clips with FAIR metadata and annotations."],
    camtrap: ["Camtrap DP", "Deployments, event clips and observations."],
    dwc: ["Darwin Core", "Occurrences by period and taxon, for OBIS and GBIF."],
  },
};
const SINGLE_CAMERA_KINDS = ["clip", "biigle", "viame", "coco", "ifdo"];
const PERIOD_KINDS = ["counts", "dwc"];
/** Maps the name of a select to [label, the export kinds that use it, its choices by value]. */
const SELECT_OPTIONS = {
  footage: ["Footage", SINGLE_CAMERA_KINDS, { "": "Events only", all: "All of it" }],
  container: ["Container", ["clip"], { mp4: ".mp4", mkv: ".mkv", mov: ".mov", bin: ".bin" }],
  ends: ["Ends", ["clip"], { "": "At keyframes", exact: "Exact" }],
  tracks: [
    "Animals from",
    ["counts", "viame", "coco", "ifdo", "camtrap", "dwc"],
    { "": "People's labels", yes: "Automatic tracks too" },
  ],
  period: ["Period", PERIOD_KINDS, { "15min": "15 minutes", "1h": "Hour", "1d": "Day", week: "Week", month: "Month" }],
};

/** Renders the export form. The route holds its options, and local storage its metadata. */
export async function renderExportView(root, params, signal) {
  const firstCamera = session.cameras.find((camera) => camera.start_us != null);
  if (!firstCamera) return root.append(createNoFootageState());
  const metadataFields = await loadMetadataFields(signal);
  const statusElement = h("span", { role: "status" });
  const exportButton = h("button.primary", {}, "Export");
  const isKnownKind = Object.values(KINDS_BY_GROUP).some((kinds) => Object.hasOwn(kinds, params.kind));
  const optionFields = createOptionFields({ period: params.kind === "dwc" ? "1d" : "1h", ...params });

  /** Shows only the fields that the selected kind and camera need. */
  function updateVisibleFields() {
    const { kind, camera } = exportForm.elements;
    for (const [kinds, field] of optionFields) field.hidden = !kinds.includes(kind.value);
    camera.options[0].disabled = SINGLE_CAMERA_KINDS.includes(kind.value);
    if (camera.selectedOptions[0].disabled) camera.value = firstCamera.name;
    metadataFields.render(kind.value, camera.value);
    if (!exportButton.disabled) setChildren(statusElement);
  }

  async function submitExport({
    kind,
    camera,
    start,
    end,
    footage,
    container,
    ends,
    stream,
    tracks,
    period,
    timezone,
  }) {
    const createRequest = async () => ({
      ...{ kind, camera: camera || null, start: start || null, end: end || null, dense_only: !footage },
      ...{ container, exact: Boolean(ends), stream: stream ? Number(stream) : null },
      ...{ tracks: Boolean(tracks), period, timezone },
      ...(await metadataFields.prepareRequest()),
    });
    exportButton.disabled = true;
    await downloadExport(createRequest(), statusElement, signal);
    exportButton.disabled = false;
  }

  const selectedCamera = params.all ? "" : (params.camera ?? firstCamera.name);
  const exportForm = createForm(
    "panel.stack",
    submitExport,
    h("div.kinds", { onchange: updateVisibleFields }, createKindGroups(isKnownKind ? params.kind : "clip")),
    h(
      "div.toolbar",
      {},
      createCameraField(selectedCamera, { allowAll: true, onchange: updateVisibleFields }),
      createRangeFields(params),
      optionFields.map(([, field]) => field),
    ),
    metadataFields.element,
    h("div.row", {}, exportButton, statusElement),
  );
  exportForm.addEventListener("change", () => {
    const values = Object.fromEntries(new FormData(exportForm));
    updateRoute("export", { ...values, all: !values.camera });
  });
  updateVisibleFields();
  setChildren(root, exportForm);
}

function createKindGroups(selectedKind) {
  const createKindOption = ([value, [title, text]]) =>
    h(
      "label.kind",
      {},
      h("input", { type: "radio", name: "kind", value, checked: value === selectedKind }),
      h("b", {}, title),
      h("small.dim", {}, text),
    );
  return Object.entries(KINDS_BY_GROUP).map(([heading, kinds]) => [
    h("h3", {}, heading),
    Object.entries(kinds).map(createKindOption),
  ]);
}

/** Returns pairs of [export kinds, the field that applies to them]. */
function createOptionFields(params) {
  const streamInput = createInput("stream", params.stream, { type: "number", min: 0, placeholder: "primary" });
  return [
    ...Object.entries(SELECT_OPTIONS).map(([name, [label, kinds, choices]]) => [
      kinds,
      createField(label, createSelect(name, Object.entries(choices), params[name])),
    ]),
    [["clip"], createField("Stream", streamInput)],
    [PERIOD_KINDS, createField("Time zone", createInput("timezone", params.timezone ?? "UTC"))],
  ];
}
