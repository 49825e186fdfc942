"""Routes for labels, their history, and reviewers' leases."""

from dataclasses import dataclass
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from seareel.catalog.labels.history import ChangeRecord
from seareel.catalog.labels.leases import MAX_ITEMS_PER_HOLDER, Claim
from seareel.catalog.labels.rows import Label
from seareel.catalog.labels.validation import MAX_NAME_LENGTH, normalize_author
from seareel.core.errors import InputError
from seareel.web.routes.common import ArchiveDependency, OptionalCameraParameter, OptionalTimeParameter

router = APIRouter(tags=["labels"])

_MAX_SUMMARY_LABELS = 3
LabelKeys = Annotated[list[Annotated[str, Field(min_length=1, max_length=1000)]], Field(max_length=10_000)]
ShortText = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)]


class _SignedBody(BaseModel):
    """A request body with an `author`, which the name of a signed-in user overrides."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, str_max_length=100_000)

    author: str = ""


class NewLabel(_SignedBody):
    """A label to add to a camera's footage."""

    camera: str
    start: str
    end: str | None = None
    recording: str = ""
    name: str = ""
    taxon: str = ""
    count: int | None = None
    box: tuple[float, float, float, float] | None = None
    note: str = ""
    nothing: bool = False


class NewAssignment(NewLabel):
    """A label that replaces its author's earlier ones."""

    replaces: LabelKeys = []


class Removal(_SignedBody):
    """The labels to remove."""

    keys: LabelKeys


class Undo(_SignedBody):
    """The change to reverse."""

    id: ShortText


class LeaseRequest(_SignedBody):
    """The items that a holder would take, in order of preference."""

    queue: ShortText
    holder: ShortText
    items: Annotated[list[Annotated[str, Field(max_length=MAX_NAME_LENGTH)]], Field(max_length=10_000)]
    count: Annotated[int | None, Field(ge=0, le=MAX_ITEMS_PER_HOLDER)] = None


@dataclass(frozen=True)
class LabelSample:
    """A number of labels, and the first few of them."""

    count: int
    first: tuple[Label, ...]


@dataclass(frozen=True)
class ChangeSummary:
    """A change to the labels, of a bounded size. Its `id` is empty if nothing changed."""

    id: str
    author: str
    created_us: int
    added: LabelSample
    replaced: LabelSample
    removed: LabelSample
    undoes: str
    is_undone: bool = False

    @classmethod
    def from_change(cls, change: ChangeRecord, *, is_undone: bool = False) -> ChangeSummary:
        added, replaced, removed = (
            LabelSample(len(changed), changed[:_MAX_SUMMARY_LABELS])
            for changed in (change.added, change.replaced, change.removed)
        )
        return cls(change.id, change.author, change.created_us, added, replaced, removed, change.undoes, is_undone)


@dataclass(frozen=True)
class ChangePage:
    """One page of the history."""

    changes: list[ChangeSummary]
    has_more: bool


def resolve_author(request: Request, author: str) -> str:
    """Return the signed-in user's name, or else `author`. Raise `InputError` if that is blank."""
    if not (name := request.user.name or normalize_author(author)):
        raise InputError("author: it is blank; give your name, which signs your changes")
    return name


@router.get("/labels")
def labels(
    archive: ArchiveDependency,
    camera: OptionalCameraParameter = None,
    start: OptionalTimeParameter = None,
    end: OptionalTimeParameter = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
) -> list[Label]:
    """List the first `limit` labels that overlap the range."""
    return list(islice(archive.labels.list(camera, start, end), limit))


@router.post("/labels", status_code=201)
def add_label(request: Request, archive: ArchiveDependency, label: NewLabel) -> Label:
    """Add a label beside any others. `nothing` dismisses the range without deleting footage."""
    author = _resolve_script_author(request, label.author if "author" in label.model_fields_set else None)
    return archive.labels.add(**label.model_dump(exclude={"author"}), author=author)


@router.delete("/labels")
def remove_label(
    request: Request, archive: ArchiveDependency, key: Annotated[str, Query(min_length=1, max_length=2000)]
) -> Label:
    return archive.labels.remove(key, author=_resolve_script_author(request, None))


def _resolve_script_author(request: Request, author: str | None) -> str | None:
    """Like `resolve_author`, but on a server without passwords an omitted author is the account's, as in a command."""
    return None if author is None and not request.user.is_signed_in else resolve_author(request, author or "")


@router.post("/label-changes/assign")
def assign_label(request: Request, archive: ArchiveDependency, label: NewAssignment) -> ChangeSummary:
    """Add a label in place of the author's earlier ones that it corrects, and of those in `replaces`."""
    author = resolve_author(request, label.author)
    return ChangeSummary.from_change(
        archive.labels.assign(**label.model_dump(exclude={"author"}), author=author).change
    )


@router.post("/label-changes/remove")
def retract_labels(request: Request, archive: ArchiveDependency, removal: Removal) -> ChangeSummary:
    """Remove labels, or none if a key is unknown."""
    author = resolve_author(request, removal.author)
    return ChangeSummary.from_change(archive.labels.retract(removal.keys, author=author))


@router.post("/label-changes/undo")
def undo_label_change(request: Request, archive: ArchiveDependency, undo: Undo) -> ChangeSummary:
    """Reverse what remains of a change, and return the change that does so."""
    return ChangeSummary.from_change(archive.labels.undo(undo.id, author=resolve_author(request, undo.author)))


@router.get("/label-changes")
def list_label_changes(
    archive: ArchiveDependency,
    offset: Annotated[int, Query(ge=0, le=1_000_000)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 20,
) -> ChangePage:
    """List the changes to labels, newest first."""
    summaries, undone_ids = [], set[str]()
    for index, change in enumerate(islice(archive.labels.iter_changes(), offset + limit + 1)):
        if not (is_undone := change.id in undone_ids):
            undone_ids.add(change.undoes)
        if index >= offset:
            summaries.append(ChangeSummary.from_change(change, is_undone=is_undone))
    return ChangePage(summaries[:limit], len(summaries) > limit)


@router.get("/label-changes/latest")
def get_latest_change_id(archive: ArchiveDependency) -> str:
    """Return the id of the newest change, or an empty string. Poll this to learn of other people's labels."""
    return archive.labels.get_latest_change_id()


@router.put("/leases")
def claim_items(request: Request, archive: ArchiveDependency, lease: LeaseRequest) -> Claim:
    """Lease the first `count` of `items` that no other holder has, and release the holder's other items."""
    name = request.user.name or normalize_author(lease.author)
    return archive.labels.leases.claim(lease.queue, lease.holder, name, lease.items, lease.count)
