"""Build every row key. Keys are ASCII, and `/` separates their parts.

cameras     CAMERA                                   a scan lists the cameras
recordings  CAMERA/START/ID                          a scan gives a camera's recordings in time order
segments    CAMERA/START/ID/VERSION/FLAG             a scan gives a camera's segments in time order; 1 is dense
models      CAMERA/HASH                              fetched by name
tracks      LINEAGE                                  the track sets of a recording, fetched by its lineage
tracks      LINEAGE-HASH                             a piece of a track, fetched by the hashes in a set
sources     HASH                                     fetched by a file's path, to skip what has not changed

The `archive` table holds the rows that belong to no other table:

archive                      the format version and the repair flag; `orm` adds the archive's ID and index location
stills                       the pack directory, the write lease and the pending pack deletions
removed-stills/DIGEST/HASH   a scan gives the tombstones of removed stills
changes/CAMERA/DAY           a scan gives a camera's dirty days
days/CAMERA/DAY              rollups, as are hours/CAMERA/MONTH and ledgers/CAMERA/MONTH; fetched in batches
track-edits                  the write lease of splits and merges
retiming/CAMERA              a scan gives the unfinished corrections
superseding                  the unfinished revocations of `ingest --replace`
label-moves/NAME             a scan gives the journals of unfinished label moves
leases/QUEUE                 the reviewers' leases, fetched by the hash of a queue's name
moving/TABLE/KEY             a scan gives the labels or firings that an unfinished copy has moved
tiers                        the tiers' URLs and totals, and the identity of this copy of the archive
tier-objects/NAME            a scan gives the objects on all tiers
tier-checks/NAME             a scan gives the objects that are queued for garbage collection

`orm` lies below this package, and builds the keys of its index journals and of `copied/TABLE/KEY` itself.
"""

import hashlib
import os
import re
from functools import lru_cache
from urllib.parse import quote

from seareel.core.timestamps import format_compact

ARCHIVE_ROW_KEY = b"archive"
STILLS_ROW_KEY = b"stills"
TRACK_EDITS_ROW_KEY = b"track-edits"
SUPERSEDING_ROW_KEY = b"superseding"
TIERS_ROW_KEY = b"tiers"
TIER_OBJECT_PREFIX = b"tier-objects/"
TIER_CHECK_PREFIX = b"tier-checks/"
TOMBSTONE_PREFIX = b"removed-stills/"
DIRTY_DAY_PREFIX = b"changes/"
CORRECTION_PLAN_PREFIX = b"retiming/"
LABEL_JOURNAL_PREFIX = b"label-moves/"

_SEGMENT_KEY_PATTERN = re.compile(rb"[^/]+/[^/]+/(\w+)/(\d{1,9})/[01]")
_PIECE_ID_PATTERN = re.compile(r"([0-9A-Za-z_]{1,64})-([0-9a-f]{16})")


def build_camera_key(camera: str) -> bytes:
    return quote(camera, safe="").encode()


def build_key_range(camera_name: str, start_us: int | None, end_us: int | None) -> tuple[bytes, bytes]:
    """Return the (start, stop) keys of a camera's recordings or segments that start in [`start_us`, `end_us`)."""
    prefix = build_camera_key(camera_name) + b"/"
    start_suffix = b"" if start_us is None else format_compact(start_us).encode()
    return prefix + start_suffix, prefix + (b"~" if end_us is None else format_compact(end_us).encode())


def compute_recording_id(camera_name: str, start_us: int, content: str) -> str:
    return compute_short_hash(f"{camera_name}/{start_us}/{content}".encode())


def build_recording_key(camera_name: str, start_us: int, recording_id: str) -> bytes:
    return build_camera_key(camera_name) + f"/{format_compact(start_us)}/{recording_id}".encode()


def build_segment_key(camera_name: str, start_us: int, recording_id: str, version: int, dense: bool) -> bytes:
    return build_recording_key(camera_name, start_us, recording_id) + f"/{version:04}/{dense:d}".encode()


def parse_segment_owner(key: bytes) -> tuple[str, int]:
    """Return the (recording id, version) in a segment key, or ("", 0) if the key is corrupt."""
    match = _SEGMENT_KEY_PATTERN.fullmatch(key)
    return (match[1].decode(), int(match[2])) if match else ("", 0)


def build_piece_id(lineage: str, content_hash: str) -> str:
    return f"{lineage}-{content_hash}"


def parse_piece_id(piece_id: str) -> tuple[str, str]:
    """Return the (lineage, content hash) in the id of a track's piece, or ("", "") if it is malformed."""
    match = _PIECE_ID_PATTERN.fullmatch(piece_id)
    return (match[1], match[2]) if match else ("", "")


def build_model_key(camera_name: str, model_hash: str) -> bytes:
    return build_camera_key(camera_name) + b"/" + model_hash.encode()


def build_source_key(path: str) -> bytes:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:32].encode()


def build_dirty_day_key(camera_name: str, day_start_us: int) -> bytes:
    return DIRTY_DAY_PREFIX + build_key_range(camera_name, day_start_us, None)[0]


@lru_cache(maxsize=1 << 16)
def build_rollup_key(rollup_type: str, camera_name: str, start_us: int) -> bytes:
    return rollup_type.encode() + b"/" + build_key_range(camera_name, start_us, None)[0]


def build_correction_plan_key(camera_name: str) -> bytes:
    return CORRECTION_PLAN_PREFIX + build_camera_key(camera_name)


def build_label_journal_key(journal_name: str) -> bytes:
    return LABEL_JOURNAL_PREFIX + journal_name.encode()


def build_lease_key(queue: str) -> bytes:
    return b"leases/" + compute_short_hash(queue.encode(errors="replace")).encode()


def build_pending_move_key(table: str, row_key: str) -> bytes:
    return f"moving/{table}/{row_key}".encode()


def build_tier_object_key(object_name: str) -> bytes:
    return TIER_OBJECT_PREFIX + object_name.encode()


def build_tier_check_key(object_name: str) -> bytes:
    return TIER_CHECK_PREFIX + object_name.encode()


def build_prefix_range(prefix: bytes) -> tuple[bytes, bytes]:
    """Return the (start, stop) keys of a scan of all rows whose key starts with `prefix`."""
    return prefix, prefix + b"\xff"


def compute_short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
