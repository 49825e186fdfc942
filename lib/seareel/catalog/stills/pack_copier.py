"""Copy whole packs of stills from one archive to another."""

from seareel.catalog import write_lease
from seareel.catalog.catalog import Catalog
from seareel.catalog.stills.pack_location import get_pack_directory, open_packs_for_writing
from seareel.catalog.stills.packs import PackStore
from seareel.catalog.stills.reader import check_still_integrity, get_still_location
from seareel.catalog.stills.rows import Still
from seareel.core.errors import DamageError


def open_existing_packs(catalog: Catalog) -> PackStore:
    if not (directory := get_pack_directory(catalog)):
        raise DamageError(f"{catalog.location}: it has stills but no pack directory; name it with `stills packs`")
    return PackStore(directory)


class PackCopier:
    """Copies whole packs between archives, so that their stills keep their names."""

    def __init__(self, source: Catalog, target: Catalog) -> None:
        self.source_packs, self.target_packs = open_existing_packs(source), open_packs_for_writing(target)
        self.copied_bytes = 0
        self._store = target._store
        self._diverged_packs: set[str] = set()

    def copy_pack_for(self, still: Still) -> bool:
        """Copy the pack of `still` if needed, and return whether its name is now readable in the target.

        It is not if the two packs have diverged, through corruption or after a restore.
        """
        location = get_still_location(still)
        if not check_still_integrity(self.target_packs, still):
            return True
        if location.pack not in self._diverged_packs:
            self.source_packs.read_image(location)  # Corruption in the source is not divergence.
            with write_lease.acquire_write_lease(self._store):
                self.copied_bytes += self.target_packs.extend_pack_from(self.source_packs, location.pack)
            if not check_still_integrity(self.target_packs, still):
                return True
            self._diverged_packs.add(location.pack)
        return False
