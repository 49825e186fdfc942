"""Builds the archives for bench/features.py. One hour is ingested, and the other hours are copies of it."""

import json
import sys
from contextlib import closing
from copy import replace
from pathlib import Path

import cv2
import numpy as np
from large_archive import replicate_recording

from seareel import Archive, CameraSettings, Options, orm
from seareel.catalog import keys
from seareel.catalog.catalog import Catalog
from seareel.catalog.labels.rows import Label, assign_label_key
from seareel.catalog.segments import StoredSegment, get_chunk_column
from seareel.catalog.tracks.transfer import LineageRows
from seareel.core import timestamps
from seareel.maintenance.tracks import copy_tracks
from seareel.reports.exports.ifdo_header import IFDO_FIELDS
from seareel.video.synthetic_scene import Scene, SyntheticAnimal
from seareel.vision.embeddings.registry import is_semantic_extra_installed, normalize_vectors

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from clips import make_clip
from track_fixtures import add_tracks, make_piece

START_US, HOUR_US = timestamps.parse_time_us("2026-01-01"), 3600 * timestamps.US_PER_SECOND
TRACKS_PER_EVENT = 8
DATASET_METADATA = dict.fromkeys(("title", "description", "contact", "organization"), "Benchmark") | {
    "email": "data@example.org",
    "license": "CC-BY-4.0",
    "sampling-design": "targeted",
    "coordinate-uncertainty-meters": "5",
    "taxa": {"octopus": "Octopoda", "crab": "Brachyura"},
}
IFDO_HEADER = dict.fromkeys([*IFDO_FIELDS, "image-altitude-meters"], "5") | dict.fromkeys(
    ("image-set-handle", "image-handle"), "https://example.org"
)
_X264 = {"preset": "superfast", "x264-params": "keyint=25:scenecut=0:bframes=2"}
_X265 = {"preset": "ultrafast", "x265-params": "keyint=25:scenecut=0:log-level=none"}
_HD = {"size": (1920, 1080), "options": _X264}
FORMATS = {
    "H264": (".mp4", _HD),
    "OPEN-GOP": (".mp4", _HD | {"options": _X264 | {"x264-params": _X264["x264-params"] + ":open-gop=1"}}),
    "INTERLACED": (".ts", _HD | {"options": _X264 | {"flags": "+ildct+ilme"}}),
    "HEVC-4K": (".mp4", {"size": (3840, 2160), "codec": "libx265", "options": _X265}),
    "PRORES": (".mov", _HD | {"codec": "prores", "options": {}, "pix_fmt": "yuv422p10le"}),
}
"""Suffix and encoder options by camera. A clip has an animal for 3 s at 25 fps, then 30 s empty at 1 fps."""


def build_template_archive(directory):
    """Return the path of an archive with one hour (CAM reduced, TRIAL with `keep_all`) and the `FORMATS` clips."""
    if not (archive := directory / "hour").exists():
        colours = [(40, 110, 235), (230, 230, 230), (50, 50, 190), (60, 220, 230)]
        animals = [SyntheticAnimal(100 + 300 * n, 108 + 300 * n, 0.15, colours[n % 4], 0.2 + n / 20) for n in range(12)]
        options = _X264 | {"crf": "32", "x264-params": "keyint=4:scenecut=0"}
        hour = make_clip(directory / "hour.mp4", 3600, animals, size=(160, 90), rate=2, flakes=0, options=options)
        with Archive(directory / "unfinished") as template:
            template.set_camera("CAM", CameraSettings(latitude=48, longitude=-126))
            for camera in ("CAM", "TRIAL"):
                template.ingest(
                    hour,
                    camera=camera,
                    start=timestamps.format_iso(START_US),
                    options=Options(keep_all=camera != "CAM"),
                )
            for camera, (suffix, encoding) in FORMATS.items():
                times = np.r_[np.arange(75) / 25, 3:33]
                if not (clip := directory / f"{camera}{suffix}").exists():
                    make_clip(clip, visitors=[SyntheticAnimal(0, 3)], times=times, rate=25, **encoding)
                template.ingest(clip, camera=camera, start=timestamps.format_iso(START_US))
            add_event_tracks(template, animals)
            if is_semantic_extra_installed():
                template.search(text="fish")
                template.classifier.classify("CAM")
            (directory / "crop.jpg").write_bytes(template.crop(template.search(camera="CAM")[0].segment.key))
        (directory / "unfinished").rename(archive)
    return archive


def add_event_tracks(archive, animals):
    """Give CAM `TRACKS_PER_EVENT` tracks for each of `animals`, and name two of them."""
    starts = [animal.start + 7 * index / TRACKS_PER_EVENT for animal in animals for index in range(TRACKS_PER_EVENT)]
    add_tracks(archive, next(archive.segments("CAM")).recording, [make_piece(start, start + 1) for start in starts])
    for track, name in zip(list(archive.tracks.list("CAM"))[::TRACKS_PER_EVENT], ("octopus", "crab"), strict=False):
        archive.tracks.label(track.id, name=name)


def add_hours(location, template_path, camera, hour_indexes):
    """Copy the template hour of `camera` to each of `hour_indexes`, adding noise to every copy's vectors."""
    rng = np.random.default_rng(0)

    def perturb_vectors(spaces):
        perturbed = {
            name: normalize_vectors(v + rng.normal(0, v.shape[1] ** -0.5 / 2, v.shape)) for name, v in spaces.items()
        }
        return orm.Vectors({name: entry.astype(spaces[name].dtype) for name, entry in perturbed.items()})

    def make_stored_segment(row):
        features, chunks = data_by_offset[row.offset_us]
        video[row.key] = chunks
        shift_us = row.recording.start_us - START_US
        sightings = features["sightings"] and tuple(
            replace(s, time_us=s.time_us + shift_us) for s in features["sightings"]
        )
        vectors = {name: perturb_vectors(features[name]) for name in ("likeness", "se") if features[name]}
        return StoredSegment(row=row, **features | vectors | {"sightings": sightings})

    with closing(Catalog(str(template_path))) as source, closing(Catalog(location)) as catalog:
        template_segments, data_by_offset = list(source.iter_visible_segments(camera)), {}
        for row in (entry.row for entry in template_segments):
            chunks = {
                get_chunk_column(form, 0): next(source.segments.iter_verified_chunks(row, form))
                for form in row.payloads
            }
            data_by_offset[row.offset_us] = source.segments.read_features(row), chunks
        original = template_segments[0].recording
        for hour_index in hour_indexes:
            video, start_us = {}, START_US + hour_index * HOUR_US
            ref = replace(original.ref, start_us=start_us, id=keys.compute_recording_id(camera, start_us, ""))
            recording = original.with_ref(ref).with_lineage(ref.id)
            segments = [replace(segment, recording=recording) for segment in template_segments]
            replicate_recording(catalog, segments, [start_us], make_stored_segment)
            catalog._store.put_all("segments", video)
            copy_tracks(LineageRows(source.tracks, original), LineageRows(catalog.tracks, recording), mirror=False)


def populate_archive(archive, template_path, days, directory):
    """Add `days` days of footage to `archive`, with one label per event, one still per hour and a CTD."""
    with Archive(template_path) as source:
        source.copy(archive)
    add_hours(archive.location, template_path, "CAM", range(1, 24 * days))
    events = enumerate(archive.events("CAM"))
    label_fields = (
        {"start_us": e.start_us, "end_us": e.end_us, "name": "octopus" if n % 100 else "crab"} for n, e in events
    )
    archive.orm.save_all(
        assign_label_key(Label(key="-", camera="CAM", verdict="seen", **fields)) for fields in label_fields
    )
    (stills := directory / f"stills{days}").mkdir(exist_ok=True)
    for n, image in enumerate(Scene([SyntheticAnimal(0, 24 * days)], (160, 90)).render_frames(range(24 * days))):
        cv2.imwrite(stills / f"CAM_{timestamps.format_compact(START_US + n * HOUR_US)[:15]}Z.jpg", image)
    archive.stills.add(stills)
    archive.sensors.import_csv(write_readings(directory / f"ctd{days}.csv", days), sensor="ctd", camera="CAM")
    archive.reindex()


def write_readings(path, days):
    """Write a CTD's CSV file with one row per minute, and return `path`."""
    times = (timestamps.format_iso(START_US + minute * HOUR_US // 60) for minute in range(days * 24 * 60))
    path.write_text("time,temperature\n" + "".join(f"{time},{4 + n % 50 / 10}\n" for n, time in enumerate(times)))
    return path


def write_input_files(directory):
    """Write the files that the imports and exports read, and return their paths by input name."""
    paths = {name: directory / f"{name}.json" for name in ("dataset", "ifdo")}
    paths["dataset"].write_text(json.dumps(DATASET_METADATA))
    paths["ifdo"].write_text(json.dumps(IFDO_HEADER))
    rows = (f"{n // 10},,{n},{10 + n % 10},20,{40 + n % 10},50,0.9,-1,fish,0.9\n" for n in range(7000))
    (detections := directory / "hour_tracks.csv").write_text("".join(rows))
    return paths | {"detections": detections, "readings": write_readings(directory / "day.csv", 1)}
