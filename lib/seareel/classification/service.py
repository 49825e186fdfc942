"""The public interface to the classifier, `Archive.classifier`."""

import os
from collections.abc import Callable
from pathlib import Path

from seareel.catalog.catalog import Catalog
from seareel.catalog.tracks.records import OWN_ORIGIN
from seareel.catalog.tracks.service import Tracks
from seareel.classification.report import ClassificationReport
from seareel.core.files.paths import PathInput
from seareel.core.jobs import JobRunner, ProgressCallback
from seareel.core.timestamps import TimeInput, parse_time_range
lazy from seareel.classification.driver import ClassificationDriver


class Classifier:
    """Predicts the names of tracks from the user's labels."""

    def __init__(self, open_catalog: Callable[..., Catalog], create_runner: Callable[[str], JobRunner]) -> None:
        self._open_catalog, self._create_runner = open_catalog, create_runner

    def classify(
        self,
        camera: str | None = None,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        origin: str = OWN_ORIGIN,
        runner: str = "inline",
        model: PathInput | None = None,
        words: PathInput | None = None,
        progress: ProgressCallback | None = None,
    ) -> ClassificationReport:
        """Learn from the labels of all cameras, and predict the tracks in the range that no person has named.

        `model` is the hub name or directory of the image model. `words` is the vocabulary's CSV file, which is used
        while the labels give fewer than two names. `progress` counts from 0 twice if new labels need embeddings.
        The inline runner changes the process's working directory and `sys.stdout` while it runs.
        """
        Tracks(self._open_catalog).validate_origin(origin, camera, start, end)
        time_range = parse_time_range(start, end)
        model_name, words_path = os.fspath(model) if model else None, Path(words) if words else None
        driver = ClassificationDriver(
            self._open_catalog(), self._create_runner(runner), origin, model_name, words_path, progress
        )
        return driver.classify_range(camera, *time_range)
