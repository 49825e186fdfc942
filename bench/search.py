"""How well search finds things. Each takes a directory.

python bench/search.py colours SCENES     video with NAME.truth.json: events with start, end, kind and colour
python bench/search.py crops FOOTAGE      the same, where events are fish: crops against whole frames
python bench/search.py stills PICTURES    a directory for each kind of picture
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from seareel import Archive, Archived, Effort
from seareel.catalog.segments import StoredSegment
from seareel.core import timestamps
from seareel.core.image.attributes import COLOURS
from seareel.search.text_scoring import Embedder

FISH = ("fish", "shark", "eel", "hagfish", "flatfish")


def list_true_events(segment):
    events = json.loads(Path(segment.source).with_suffix(".truth.json").read_text())["events"]
    return [
        event for event in events if event["start"] < segment.offset + segment.seconds and segment.offset < event["end"]
    ]


def measure_colours(archive, directory):
    """Print how many opaque animals are indexed under their true colour."""
    archive.ingest(directory, timezone="UTC")
    colours_by_event = {}
    for colour in COLOURS:
        for match in archive.search(colour=colour, limit=10_000):
            for event in list_true_events(match.segment):
                colours_by_event.setdefault((match.segment.source, event["start"]), set()).add(colour)
    correct_count = wrong_count = total = 0
    for source in {segment.source for segment in archive.segments()}:
        for event in json.loads(Path(source).with_suffix(".truth.json").read_text())["events"]:
            if event["kind"] != "faint":
                matched_colours = colours_by_event.get((source, event["start"]), set())
                correct_count, wrong_count = (
                    correct_count + (event["colour"] in matched_colours),
                    wrong_count + bool(matched_colours - {event["colour"]}),
                )
                total += 1
    print(f"{correct_count} of {total} opaque animals are under their colour, and {wrong_count} under another")


def measure_crops(archive, directory):
    """Compare text search on crops with text search on whole frames."""
    archive.ingest(directory, timezone="UTC")
    matches = archive.search(text="fish", limit=10_000)
    embedder, frame_results = Embedder(archive.orm, Effort()), []
    text_vector = embedder.embed_texts(["fish"])[0]
    for segment in (match.segment for match in matches):
        # The same moments as the crops'.
        times = {sighting.time_us for sighting in archive.orm.get(StoredSegment, segment.key).sightings}
        spans = (map(timestamps.to_datetime, (time_us, time_us + 1)) for time_us in times or [segment.row.start_us])
        vectors = np.array(
            [embedder.embed_image(p.image) for span in spans for p in archive.frames(segment.camera, *span)]
        )
        scores = vectors @ text_vector - embedder.compute_score_bias(vectors)
        frame_results.append((scores.max(), embedder.predict_label(vectors[scores.argmax()]).name))
    truth = np.array([bool(list_true_events(match.segment)) for match in matches])
    print(f"{len(truth)} dense segments, {truth.sum()} with fish")
    for name, results in (("crops", [(m.score, m.guess.name) for m in matches]), ("whole frames", frame_results)):
        scores, labels = zip(*results, strict=True)
        ranks = 1 + np.flatnonzero(truth[np.argsort(-np.array(scores))])
        precision = np.mean(np.arange(1, len(ranks) + 1) / ranks)
        is_predicted_fish = np.isin(labels, FISH)
        print(
            f"{name:<13} average precision {precision:.2f}; called a fish: {is_predicted_fish[truth].sum()} rightly,",
            end=" ",
        )
        print(f"{is_predicted_fish[~truth].sum()} wrongly")


def measure_stills(archive, directory):
    """Print the precision of text and example search on stills, with one subdirectory per class."""
    class_by_file, flat_directory = {}, Path(archive.location).with_name("plain")
    flat_directory.mkdir()
    for number, path in enumerate(sorted(directory.glob("*/*"))):
        class_by_file[Path(shutil.copy(path, flat_directory / f"{number}{path.suffix}")).name] = (
            path.parent.name.replace("_", " ")
        )
    archive.stills.add(flat_directory)
    precisions = {}
    for class_name in sorted(set(class_by_file.values())):
        matches = archive.search_stills(text=class_name, limit=list(class_by_file.values()).count(class_name))
        precisions[class_name] = np.mean([class_by_file[match.still.original] == class_name for match in matches])
    print(f"R-precision {np.mean(list(precisions.values())):.2f} over {len(precisions)} kinds; under 1:", end=" ")
    print(", ".join(f"{class_name} {value:.2f}" for class_name, value in precisions.items() if value < 1))
    for by in ("meaning", "looks"):
        same_class_count = 0
        for still in archive.stills.list():
            matches = archive.search_stills(like=Archived(still.name), by=by, limit=2)
            same_class_count += (
                class_by_file[next(m.still for m in matches if m.still.name != still.name).original]
                == class_by_file[still.original]
            )
        print(f"by {by}, the nearest other is of its kind for {same_class_count} of {len(class_by_file)}")


if __name__ == "__main__":
    measures = {"colours": measure_colours, "crops": measure_crops, "stills": measure_stills}
    if len(sys.argv) != 3 or sys.argv[1] not in measures:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as work, Archive(Path(work, "archive")) as opened:
        measures[sys.argv[1]](opened, Path(sys.argv[2]))
