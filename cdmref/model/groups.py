"""Groups of people with their own class proportions, and perhaps their own items."""

from collections.abc import Collection
from dataclasses import dataclass

from cdmref.data.qmatrix import QMatrix
from cdmref.errors import InputError, listing
from cdmref.io.people import Labels

type FreeItems = str | Collection[str] | None


@dataclass(frozen=True)
class Groups:
    """The groups' labels (``None`` without groups), and the items that differ between them.

    ``name`` is that of the column which held the labels.
    """

    labels: Labels | None = None
    free_items: tuple[int, ...] = ()
    name: str | None = None

    def __len__(self) -> int:
        return len(self.labels) if self.labels else 1


def read_groups(
    labels: Labels | None, free_items: FreeItems, q: QMatrix, name: str | None = None
) -> Groups:
    """Check the ``free_items`` option of a fit."""
    if free_items is None:
        return Groups(labels, name=name)
    if labels is None:
        raise InputError("free_items are items that differ between groups, so give groups too.")
    items, wholes = q.items, q.items if q.is_plain else [q.scheme.names[at] for at in q.scheme.item]
    if isinstance(free_items, str) or not isinstance(free_items, Collection):
        free_items = items if free_items == "all" and "all" not in items else [free_items]
    names = set(map(str, free_items))
    if unknown := names - {*items, *wholes}:
        raise InputError(f"free_items names {listing(sorted(unknown))}, which Q does not have.")
    free = tuple(index for index, item in enumerate(items) if names & {item, wholes[index]})
    return Groups(labels, free, name)
