"""The tier operations that reading and writing segment rows need."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from seareel.catalog.tiers.claims import Claims
from seareel.catalog.tiers.object_table import ObjectTable
from seareel.catalog.tiers.records import VideoReference
from seareel.catalog.tiers.references import ReferenceTable, encode_reference
from seareel.catalog.tiers.registry import TierRegistry
from seareel.core.errors import DamageError, TierOfflineError
from seareel.orm.stores import Cells, Store

type _Verifier = Callable[[bytes], int | None]
"""Returns the running CRC of a chunk, or None if the chunk is corrupt."""


class TierStorage:
    """An archive's tiers, objects, references and claims."""

    def __init__(self, store: Store, archive_location: str) -> None:
        self._store = store
        self.objects = ObjectTable(store)
        self.references = ReferenceTable(store, self.objects)
        self.claims = Claims(store, archive_location, self.objects)
        self.registry = TierRegistry(store, archive_location, self.objects, self.claims)
        self._read_tier_ids: set[str] = set()

    def read_chunk(self, key: bytes, index: int, verify: _Verifier) -> tuple[bytes, int] | None:
        """Return a chunk of the moved video of row `key` and its CRC, or None if the row has no reference.

        Raise `TierOfflineError` if a tier that may have the chunk is offline, and otherwise `DamageError`.
        """
        errors: list[DamageError | TierOfflineError] = []
        tried: set[VideoReference] = set()
        # The references are read again after a failure, since the video may just have moved to another object.
        while untried := [item for item in self.references.read_references([key])[key] if item not in tried]:
            tried.add(untried[0])
            try:
                return self._read_valid_chunk(untried[0], index, verify)
            except TierOfflineError as error:
                errors.insert(0, error)
            except DamageError as error:
                subject, _, cause = str(error).partition(": ")
                errors.append(DamageError(f"{key.decode()}: its video was moved to {subject}, and {cause}"))
        if errors:
            raise errors[0]
        return None

    def _read_valid_chunk(self, reference: VideoReference, index: int, verify: _Verifier) -> tuple[bytes, int]:
        directory = self.registry.get_directory(reference.tier_id)
        # A second read tells corruption in transit from corruption at rest.
        for offset, size in reference.chunks[index : index + 1] * 2:
            chunk = directory.read_range(reference.object_name, offset, size)
            if (crc := verify(chunk)) is not None:
                if reference.tier_id not in self._read_tier_ids:
                    self._read_tier_ids.add(reference.tier_id)
                    with suppress(TierOfflineError):  # The tier may be read-only.
                        self.claims.ensure_clone_has_claim(directory)
                return chunk, crc
        object_url = directory.get_object_url(reference.object_name)
        raise DamageError(f"{object_url}: it fails its checksum there; run `seareel verify`")

    def find_committed_references(self, row_keys: Sequence[bytes]) -> dict[bytes, VideoReference]:
        """Return the reference of each row whose video has been moved."""
        if not self.registry.read_urls():
            return {}
        return self.references.select_committed(self.references.read_references(row_keys))

    def share_video(self, source_key: bytes, target_key: bytes, row_cells: Cells) -> bool:
        """Make row `target_key` refer to the moved video of row `source_key`, and return False if there is none.

        `row_cells` are written with the reference, and must make the row discoverable before it is complete.
        """
        if not (reference := self.find_committed_references([source_key]).get(source_key)):
            return False
        if source_key == target_key:
            return True
        self._store.put("segments", target_key, row_cells | encode_reference(reference))
        if self.objects.add_member(reference.object_name, target_key):
            return True
        self.references.remove_references(reference.object_name, [target_key])
        return False

    @contextmanager
    def release_objects(self, row_keys: Sequence[bytes]) -> Iterator[list[str]]:
        """Wrap the deletion of these rows or of their video, and yield the columns of their references."""
        with self.references.release_objects(row_keys if row_keys and self.registry.read_urls() else ()) as columns:
            yield columns
