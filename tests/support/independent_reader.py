"""Extract the footage, stills and labels from an archive directory: python recover.py ARCHIVE OUT

This is written from docs/format.md and uses nothing of Seareel. The video files that it writes are re-encoded, so
that any codec plays; `read_payload` returns the original packets.
"""

import hashlib
import json
import sqlite3
import struct
import sys
import zlib
from base64 import b64decode
from collections import namedtuple
from contextlib import closing, suppress
from fractions import Fraction
from pathlib import Path

import av

HIDDEN, BORROWED = 2, 8
PACKET_HEADER = struct.Struct(">HBqqqI")
Packet = namedtuple("Packet", "track flags pts dts duration data")
Segment = namedtuple("Segment", "archive key row head intact")


def require(condition, message):
    if not condition:
        raise ValueError(message)


def run_query(archive, sql, *values):
    with closing(sqlite3.connect(Path(archive, "archive.sqlite").resolve().as_uri() + "?mode=ro", uri=True)) as db:
        return db.execute(sql, values).fetchall()


def read_table(archive, name):
    """Return each row's property cells by row key. Values stay bytes, because not all of them are JSON."""
    rows = {}
    for key, column, value in run_query(
        archive, "SELECT key, col, value FROM property WHERE tbl = ? ORDER BY key", name
    ):
        rows.setdefault(key.decode(), {})[column.removeprefix("property:")] = value
    return rows


def iter_segments(archive):
    """Yield the segments that are committed and not deleted."""
    require(int(read_table(archive, "archive")["archive"]["format"]) <= 2, "the archive's format is higher than 2")
    manifests = [json.loads(cells["head"]) for cells in read_table(archive, "recordings").values()]
    manifests = {frozenset(manifest["ref"].items()): manifest for manifest in manifests}
    for key, cells in read_table(archive, "segments").items():
        if "row" not in cells:
            continue
        require(cells.get("crc") == b"%08x" % zlib.crc32(cells["row"]), f"{key}: the row is damaged")
        row = json.loads(cells["row"])
        manifest = manifests.get(frozenset(row["recording"].items()))
        if manifest and manifest["committed"] and manifest["committed"]["version"] == row["version"]:
            start_us = manifest["ref"]["start_us"] + row["offset_us"]
            if not any(start <= start_us < end for start, end in manifest["deleted"]):
                yield Segment(archive, key, row, manifest, "video" in row["payloads"] and row["held"] != "shrinking")


def read_moved_chunk(segment, chunk_index):
    """Return a chunk of a segment's `video` from a tier that is a directory, or nothing if no object has it."""
    sql = "SELECT value FROM property WHERE tbl = 'segments' AND key = ? AND col LIKE 'property:tier.%'"
    references = [json.loads(cell) for (cell,) in run_query(segment.archive, sql, segment.key.encode())]
    for reference in sorted(references, key=lambda reference: reference["generation"], reverse=True):
        url = json.loads(read_table(segment.archive, "archive")["tiers"]["tiers"])["urls"][reference["tier"]]
        name, (offset, size) = reference["object"], reference["chunks"][chunk_index]
        path = Path(url.removeprefix("file://"), reference["tier"], "objects", name[:2], f"{name}.seq")
        with suppress(FileNotFoundError), path.open("rb") as file:
            file.seek(offset)
            return file.read(size)
    return b""


def read_payload(segment):
    """Return the tracks and packets of a segment's intact payload, or else of its reduced one."""
    name = "video" if segment.intact else "reduced"
    stream, crc = bytearray(), 0
    for chunk_index in range(segment.row["payloads"][name]["chunks"]):
        column = f"data:{name}.{chunk_index}" if chunk_index else f"data:{name}"
        sql = "SELECT value FROM data WHERE tbl = 'segments' AND key = ? AND col = ?"
        chunk_rows = run_query(segment.archive, sql, segment.key.encode(), column)
        chunk = chunk_rows[0][0] if chunk_rows else read_moved_chunk(segment, chunk_index) if segment.intact else b""
        crc = zlib.crc32(chunk[8:], crc)
        require(chunk[:8] == b"SRP\x01" + crc.to_bytes(4, "big"), f"{segment.key}: {column} is damaged or missing")
        stream += chunk[8:]
    require(crc == segment.row["payloads"][name]["crc"], f"{segment.key}: {name} is not the payload of this row")
    offset = 4 + int.from_bytes(stream[:4], "big")
    tracks, packets = json.loads(stream[4:offset]), []
    while offset < len(stream):
        *fields, size = PACKET_HEADER.unpack_from(stream, offset)
        offset += PACKET_HEADER.size + size
        packets.append(Packet(*fields, bytes(stream[offset - size : offset])))
    return tracks, packets


def decode_track(segment, tracks, packets, track_index):
    """Yield (capture time in microseconds, frame) for each frame of one track."""
    track, packets = tracks[track_index], [packet for packet in packets if packet.track == track_index]
    decoder = av.CodecContext.create(track["codec"], "r")
    decoder.extradata = extradata = b64decode(track.get("extradata", ""))
    attribute_names = {"tag": "codec_tag", "pixel_format": "pix_fmt", "bits_per_sample": "bits_per_coded_sample"}
    video_fields = ("tag", "width", "height", "pixel_format", "bits_per_sample")
    for field in track.keys() & (video_fields if track["kind"] == "video" else ("sample_rate", "layout")):
        setattr(decoder, attribute_names.get(field, field), track[field])
    prefix = b""
    for unit in map(b64decode, track.get("parameter_sets", [])):
        if extradata[:1] == b"\x01":
            # The avcC or hvcC record gives the size of each NAL unit's length prefix.
            prefix += len(unit).to_bytes((extradata[4 if track["codec"] == "h264" else 21] & 3) + 1, "big") + unit
        else:
            prefix += b"\0\0\0\1" + unit
    av_packets = [av.Packet((b"" if index else prefix) + packet.data) for index, packet in enumerate(packets)]
    for packet, stored in zip(av_packets, packets, strict=True):
        packet.pts, packet.dts = stored.pts, stored.dts
    dropped_pts = {packet.pts for packet in packets if packet.flags & (HIDDEN | BORROWED)}
    zero_us = segment.head["ref"]["start_us"] - segment.head["committed"]["origin_us"]
    for frame in (frame for packet in [*av_packets, None] for frame in decoder.decode(packet)):
        if frame.pts not in dropped_pts:
            yield zero_us + round(frame.pts * Fraction(*track["time_base"]) * 1_000_000), frame


def iter_video_frames(segment):
    """Return an iterator of (capture time in microseconds, frame) over a segment's video frames."""
    tracks, packets = read_payload(segment)
    streams = [track["stream"] for track in tracks]
    is_timelapse = not segment.intact and -1 in streams
    return decode_track(segment, tracks, packets, streams.index(-1) if is_timelapse else segment.row["track"])


def read_labels(archive):
    return [
        {field: json.loads(value) for field, value in cells.items()} for cells in read_table(archive, "labels").values()
    ]


def iter_track_pieces(archive):
    """Yield (recording's ref, piece, JPEG crops) for each valid piece of a track."""
    rows = read_table(archive, "tracks")
    for manifest in (json.loads(cells["head"]) for cells in read_table(archive, "recordings").values()):
        if not manifest["committed"] or "_" in manifest["ref"]["id"]:
            continue
        lineage = manifest["committed"].get("lineage", manifest["ref"]["id"])
        sets = (json.loads(cell) for name, cell in rows.get(lineage, {}).items() if name.startswith("set."))
        for content_hash in (entry[2] for track_set in sets for entry in track_set["pieces"]):
            cell = rows[key := f"{lineage}-{content_hash}"]["piece"]
            sql = "SELECT value FROM data WHERE tbl = 'tracks' AND key = ? AND col LIKE 'data:crop.%' ORDER BY col"
            piece, crops = json.loads(cell), [crop for (crop,) in run_query(archive, sql, key.encode())]
            is_valid = hashlib.sha256(cell).hexdigest().startswith(content_hash)
            require(is_valid and piece["crops"] == list(map(zlib.crc32, crops)), f"{key}: the track is damaged")
            yield manifest["ref"], piece, crops


def iter_stills(archive):
    """Yield (name, source, file content) for each still."""
    for cells in read_table(archive, "stills").values():
        name = json.loads(cells["name"])
        period, pack, offset, digest = name.split("-")
        with Path(archive, "stills", period, f"{period}-{pack}.seq").open("rb") as file:
            file.seek(int(offset))
            length, key_length = struct.unpack(">ii", file.read(8))
            data = file.read(length)[key_length + 4 :]
        require(hashlib.sha256(data).hexdigest().startswith(digest), f"{name}: the still is damaged")
        yield name, json.loads(cells["source"]), data


def write_video(segment, path):
    """Write a segment's video and audio as H.264 and PCM in Matroska."""
    tracks, packets = read_payload(segment)
    start_us = segment.head["ref"]["start_us"] + segment.row["offset_us"]
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", options={"crf": "16"}, time_base=Fraction(1, 1000))
        video.cctx.width, video.cctx.height = segment.row["size"]
        video.cctx.pix_fmt = "yuv444p" if video.cctx.width % 2 or video.cctx.height % 2 else "yuv420p"
        outputs = [(video, iter_video_frames(segment))]
        for track_index, track in enumerate(tracks):
            if track["kind"] == "audio":
                audio = container.add_stream("pcm_s16le", rate=track["sample_rate"], layout=track["layout"])
                outputs.append((audio, decode_track(segment, tracks, packets, track_index)))
        for stream, frames in outputs:
            time_base = Fraction(1, 1000 if stream is video else stream.cctx.sample_rate)
            for time_us, frame in frames:
                frame.pts, frame.time_base = round(Fraction(time_us - start_us, 1_000_000) / time_base), time_base
                container.mux(stream.encode(frame))
            container.mux(stream.encode(None))


def main(archive, output_directory):
    Path(output_directory).mkdir(parents=True, exist_ok=True)
    Path(output_directory, "labels.json").write_text(json.dumps(read_labels(archive), indent=2))
    for name, source, data in iter_stills(archive):
        Path(output_directory, name + Path(source).suffix).write_bytes(data)
    for segment in iter_segments(archive):
        write_video(segment, Path(output_directory, segment.key.replace("/", "_") + ".mkv"))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
