"""The keys that are stored, printed as JSON or served. A renamed key would silently read back as its default."""

import dataclasses
import json
from pathlib import Path

import msgspec
import pytest
from fastapi import FastAPI

from seareel.catalog.cameras import Camera
from seareel.catalog.corrections import Correction, CorrectionPlan
from seareel.catalog.deletion_extent import DeletionExtent
from seareel.catalog.dirty_markers import IntentRecord
from seareel.catalog.events import CameraStats
from seareel.catalog.labels.history import ChangeEntry, ChangePart
from seareel.catalog.labels.leases import Lease, LeaseQueue
from seareel.catalog.labels.moves import LabelMove
from seareel.catalog.labels.rows import Label
from seareel.catalog.labels.service import ImportReport
from seareel.catalog.live_rows import ActionResult, CameraState, Firing, Grace, PatternScore, Reading
from seareel.catalog.records import (
    DeletedSpan,
    Destination,
    Payload,
    Recording,
    RecordingManifest,
    RecordingRef,
    Rollback,
    SegmentRow,
    SourceRecord,
    VersionReservation,
)
from seareel.catalog.segments import StoredSegment
from seareel.catalog.sensors.rows import SeriesBlock
from seareel.catalog.stills.rows import Still
from seareel.catalog.superseding import Supersession
from seareel.catalog.tiers.claims import Claim
from seareel.catalog.tiers.records import (
    ArchiveInstance,
    ObjectMembers,
    ObjectWriter,
    TierList,
    TierObject,
    VideoReference,
)
from seareel.catalog.tracks.records import LineageLocation, PieceRecord, TrackSet
from seareel.catalog.tracks.set_store import UndoRecord
from seareel.catalog.write_lease import WriteLease
from seareel.core.files.discovery import DiscoveredFile, Problem
from seareel.core.image.sighting import Sighting
from seareel.core.settings import CameraSettings, Options, ResolvedOptions
from seareel.ingest.messages import FileOutcome, IngestRequest
from seareel.ingest.repair_settings import IngestSettings
from seareel.ingest.report import IngestReport
from seareel.ingest.sources import Source
from seareel.maintenance.findings import Finding
from seareel.orm.index_updater import IndexState
from seareel.orm.journal import LogPosition
from seareel.orm.rows import get_schema
from seareel.orm.stores.hbase_schema import StorageLayout
from seareel.plan import Sizing, Speedup
from seareel.playback.streaming.fragments import FragmentMetadata, FragmentVideo
from seareel.search.text_scoring import Phrase
from seareel.video.packets import Track
from seareel.video.spoolfile import SpoolHeader
from seareel.vision.motion.camera_model import CameraModel, View
from seareel.vision.motion.sensitivity import Sensitivity
from seareel.web.routes import ROUTERS

# The order matters too, because some encoded records are hashed.
RECORD_KEYS = {
    RecordingRef: ("camera start_us id"),
    Recording: (
        "ref version source start_from duration_us gaps origin_us tracks size checksum digest "
        "settled_packets settled_digest fault method camera_settings detector models all_dense retimed lineage "
        "analysed_streams"
    ),
    VersionReservation: ("version request models deleted labelled dense"),
    RecordingManifest: ("ref committed pending versions reach_us deleted untidy moved_to deleted_spans rollback"),
    DeletedSpan: "offset_us duration_us dense blind reason score position",
    Rollback: "version previous intervals",
    DeletionExtent: "start_us end_us reach_us",
    Payload: ("chunks bytes crc"),
    VideoReference: ("tier object generation chunks"),
    TierList: ("urls"),
    TierObject: ("name tier state writer size crc32 revision"),
    ObjectWriter: ("host pid start_us"),
    ObjectMembers: ("keys"),
    ArchiveInstance: ("id location inode clone"),
    Claim: ("archive borrowed"),
    SegmentRow: (
        "recording version offset_us duration_us dense reason score blind held track size source_bytes "
        "payloads repeats position time_unreliable preset"
    ),
    PieceRecord: ("origin aspect boxes best confidences class_name external_id crowded crops"),
    UndoRecord: ("token previous"),
    TrackSet: ("origin revision pieces erased fingerprint edits"),
    LineageLocation: ("recording"),
    Sighting: ("time_us box colours shape texture score motion"),
    SourceRecord: ("recording size modified fault"),
    Camera: ("name changes longest_us renamed_to"),
    IntentRecord: ("recording head version start_us payloads column"),
    Correction: ("camera start_us end_us to_camera shift_us"),
    CorrectionPlan: ("move mark covered recordings"),
    Supersession: ("source target"),
    ChangeEntry: "action label anchor",
    Lease: "holder name items expires_us",
    LeaseQueue: "leases",
    LabelMove: ("original moved_spans remaining_spans existing_keys"),
    Destination: ("camera shift_us"),
    PatternScore: ("pattern score weight"),
    ActionResult: ("action ok message seconds"),
    Options: ("profile look_every sensitivity detail q threshold continuity drop_audio keep_all smallest_animal"),
    CameraSettings: (
        "timezone latitude longitude depth_m masks options since_us counting_line sensors license "
        "path_pattern capture_interval header_clock"
    ),
    ResolvedOptions: (
        "profile look_every sensitivity detail q threshold continuity drop_audio keep_all smallest_animal"
    ),
    IngestSettings: ("method changes dense model"),
    IngestRequest: ("options replace dry_run report_progress"),
    FileOutcome: ("path status message warning recording rows scores threshold sightings"),
    Source: ("file camera start_us start_from copy camera_from capture_interval"),
    DiscoveredFile: ("path size modified"),
    Problem: ("path message"),
    IngestReport: (
        "archived skipped seconds dense_seconds doubted_seconds events source_bytes stored_bytes "
        "problems warnings ignored reanalysable_seconds detections sensitivities"
    ),
    WriteLease: ("id holder open_packs"),
    Track: (
        "stream kind codec time_base extradata tag width height pixel_format bits_per_sample frame_rate "
        "aspect colour interlaced field_order display_matrix parameter_sets sample_rate layout"
    ),
    SpoolHeader: ("camera source start_from anchor_us tracks watched options grace_seconds context_bytes"),
    CameraModel: ("views resting_since_us"),
    View: ("background activity threshold_offsets doubt preset clear_misfit seen_us threshold_reductions"),
    Sensitivity: ("camera lengths contrasts found_fractions animals_per_cell frame_count doubted_fraction"),
    LogPosition: ("number name"),
    IndexState: ("declaration mark notes spaces damaged"),
    StorageLayout: ("placement files"),
    CameraStats: (
        "camera start end recordings segments events usable_seconds dense_seconds sparse_seconds "
        "blind_seconds unrecorded_seconds control_seconds source_bytes stored_bytes shrinkable_bytes "
        "moved_bytes deleted_seconds"
    ),
    Finding: ("subject ok message offline"),
    ImportReport: ("added known ignored_columns removed"),
    Speedup: ("speedup limit groups servers_total"),
    Sizing: (
        "cameras sample_seconds dense_share bits_per_second core_seconds_per_second cores_busy cores "
        "source_terabytes_per_year terabytes_per_year grace_terabytes spool_gigabytes_per_hour "
        "doubted_share"
    ),
    FragmentMetadata: (
        "start_us end_us pictures kind blind held key recording starts_recording mirrored turns aspect sound reason "
        "stream secondary_streams"
    ),
    FragmentVideo: ("data codec first_seconds offsets_us times_us duration_us"),
}
ROW_CELLS = {
    StoredSegment: (
        "data:crops data:likeness data:se property:co property:le property:lo property:n "
        "property:recognised property:row property:sh property:sightings property:te"
    ),
    Label: (
        "property:author property:box property:by_model property:camera property:count property:created_us "
        "property:end_us property:key property:name property:note property:recording property:start_us "
        "property:taxon property:verdict"
    ),
    ChangePart: "property:author property:created_us property:entries property:key property:undoes",
    CameraState: (
        "property:archived_us property:bits_per_second property:camera property:height property:host "
        "property:picture_us property:pictures_per_second property:problem property:reconnects "
        "property:reported_us property:since_us property:source property:spool_bytes "
        "property:spool_share property:state property:width"
    ),
    Firing: (
        "property:actions property:camera property:cue property:key property:retimed property:score "
        "property:scores property:threshold property:time_us"
    ),
    SeriesBlock: ("property:key property:times_us property:values"),
    Reading: ("property:key property:time_us property:value"),
    Grace: ("property:key property:recording"),
    Still: (
        "data:likeness data:se property:camera property:format property:height property:key "
        "property:name property:recognised property:retimed property:shift_us property:size "
        "property:source property:time_from property:time_us property:width"
    ),
    Phrase: ("data:vector property:key"),
}


@pytest.mark.parametrize("record_type", RECORD_KEYS, ids=lambda record_type: record_type.__name__)
def test_record_encodes_expected_keys(record_type):
    get_fields = dataclasses.fields if dataclasses.is_dataclass(record_type) else msgspec.structs.fields
    record = record_type(**{field.name: None for field in get_fields(record_type)})
    assert list(json.loads(msgspec.json.encode(record))) == RECORD_KEYS[record_type].split()


@pytest.mark.parametrize("row_type", ROW_CELLS, ids=lambda row_type: row_type.__name__)
def test_row_stores_expected_cells(row_type):
    attributes = get_schema(row_type).attributes.values()
    assert sorted(attribute.cell_name for attribute in attributes if attribute.cell_name) == ROW_CELLS[row_type].split()


def list_http_keys():
    """Return the dotted path of every parameter, body key and response key, by operation."""
    app = FastAPI()
    for router in ROUTERS:
        app.include_router(router)
    description = app.openapi()

    def iter_keys(node, prefix):
        if isinstance(node, list):
            for child in node:
                yield from iter_keys(child, prefix)
        elif isinstance(node, dict):
            if "$ref" in node:
                node = description["components"]["schemas"][node["$ref"].rpartition("/")[2]]
            if "in" in node:
                yield f"?{node['name']}"
            for name, child in node.get("properties", {}).items():
                yield prefix + name
                yield from iter_keys(child, f"{prefix}{name}.")
            yield from iter_keys([child for key, child in node.items() if key not in ("properties", "422")], prefix)

    return {
        f"{method.upper()} {path}": sorted(set(iter_keys(operation, "")))
        for path, operations in description["paths"].items()
        for method, operation in operations.items()
    }


def test_http_api_keeps_released_keys():
    actual = list_http_keys()
    for operation, keys in json.loads(Path(__file__).with_name("http_keys.json").read_text()).items():
        assert set(keys) <= set(actual[operation]), operation
