"""The cells by which segment rows refer to objects.

A row has one cell for each object that holds its video, so concurrent moves never overwrite each other's reference.
An object is live while any row has its cell, even a corrupt one.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from seareel.catalog import cells
from seareel.catalog.tiers.object_table import ObjectTable
from seareel.catalog.tiers.records import VideoReference
from seareel.core.errors import DamageError
from seareel.orm.stores import Cells, Store

_REFERENCE_PREFIX = "property:tier."


def get_reference_column(object_name: str) -> str:
    return _REFERENCE_PREFIX + object_name


def encode_reference(reference: VideoReference) -> Cells:
    return {get_reference_column(reference.object_name): cells.encode_with_checksum(reference)}


def decode_references(key: bytes, row_cells: Cells) -> list[VideoReference]:
    """Return the references among `row_cells` that are not corrupt, the highest priority first."""
    references = []
    for name in _list_object_names([row_cells]):
        with suppress(DamageError):
            references.append(cells.decode_record(row_cells[get_reference_column(name)], VideoReference, key))
    return sorted(references, key=lambda reference: reference.priority, reverse=True)


def _list_object_names(rows: Iterable[Cells]) -> set[str]:
    columns = (column for row_cells in rows for column in row_cells)
    return {column.removeprefix(_REFERENCE_PREFIX) for column in columns if column.startswith(_REFERENCE_PREFIX)}


class ReferenceTable:
    """Reads, writes and removes the references of segment rows."""

    def __init__(self, store: Store, objects: ObjectTable) -> None:
        self._store, self._objects = store, objects

    def read_cells(self, row_keys: Sequence[bytes]) -> dict[bytes, Cells]:
        """Return the `property` cells of the rows that exist."""
        return self._store.get_all("segments", row_keys, ["property"])

    def read_references(self, row_keys: Sequence[bytes]) -> dict[bytes, list[VideoReference]]:
        """Return the references of each of `row_keys`, the highest priority first."""
        rows = self.read_cells(row_keys)
        return {key: decode_references(key, rows.get(key, {})) for key in row_keys}

    def select_committed(self, references_by_key: Mapping[bytes, list[VideoReference]]) -> dict[bytes, VideoReference]:
        """Return each row's highest reference whose object is committed, for the rows that have one."""
        records = self._objects.read_objects(
            reference.object_name for references in references_by_key.values() for reference in references
        )
        return {
            key: reference
            for key, references in references_by_key.items()
            for reference in reversed(references)
            if reference.object_name in records and records[reference.object_name].is_committed
        }

    def put_references(self, reference_by_key: Mapping[bytes, VideoReference]) -> None:
        self._store.put_all("segments", {key: encode_reference(value) for key, value in reference_by_key.items()})

    def remove_references(self, object_name: str, row_keys: Sequence[bytes]) -> None:
        """Delete these rows' references to one object, and queue it for the collector."""
        with self._enqueue_around({object_name}):
            self.delete_cells(object_name, row_keys)

    def delete_cells(self, object_name: str, row_keys: Sequence[bytes]) -> None:
        """Like `remove_references`, for an object that is already queued."""
        self._store.delete_all("segments", row_keys, [get_reference_column(object_name)])

    @contextmanager
    def release_objects(self, row_keys: Sequence[bytes]) -> Iterator[list[str]]:
        """Wrap the deletion of these rows' references, so that their objects are collected. Yield the columns."""
        object_names = _list_object_names(self.read_cells(row_keys).values())
        with self._enqueue_around(object_names):
            yield [get_reference_column(name) for name in object_names]

    @contextmanager
    def _enqueue_around(self, object_names: set[str]) -> Iterator[None]:
        # Before, in case of a crash. After, in case a collector has checked the objects in between.
        self._objects.enqueue_checks(object_names)
        yield
        self._objects.enqueue_checks(object_names)
