"""Which changes of a Q-matrix its posterior warrants, and which of those are withheld."""

from collections.abc import Callable

import numpy as np

from cdmref.arrays import Flags, Floats, Integers
from cdmref.data.qmatrix import MAX_ATTRIBUTES_PER_ITEM
from cdmref.evaluation.q_entries import QEntries
from cdmref.evaluation.q_posterior import displaced

DISPUTED = "the chains disagree"
NEW_MEANING = "an attribute would change its meaning"
EMPTY = "the item would require no attribute"
TOO_LONG = f"the item would require more than {MAX_ATTRIBUTES_PER_ITEM} attributes"
OUTRANKED = "the key would need no more than a distractor"
LESS_IDENTIFIABLE = "the Q-matrix would be less identifiable"
OVERTURNED = "the attributes have changed their meaning"
_KEPT, _MOST_CHANGED = 2 / 5, 1 / 3


def favoured(
    q: Flags, probabilities: Floats, threshold: float, entries: QEntries | None = None
) -> Flags:
    """``q`` with each entry changed that is wrong with more than that probability."""
    if entries is not None and entries.has_levels:
        return entries.likeliest(probabilities, threshold)
    return q ^ (abs(probabilities - q) > threshold)


def redefined(q: Flags, probabilities: Floats) -> Flags:
    """By attribute: whether it is no longer the one that the experts meant.

    It has taken another's place, or under two fifths of its old and new items are both. An
    attribute is what its items have in common, so the answers then speak of some other one.
    """
    now = probabilities > 0.5
    return displaced(probabilities, q) | ((now & q).sum(axis=0) < _KEPT * (now | q).sum(axis=0))


def is_overturned(q: Flags, probabilities: Floats) -> bool:
    """Whether an attribute is redefined, and so many items change that the others are in doubt too.

    That is what one continuous ability does to a test: the attributes become steps of it.
    """
    changed = (favoured(q, probabilities, 0.5) != q).any(axis=1)
    return bool(changed.mean() > _MOST_CHANGED and redefined(q, probabilities).any())


def suggest(
    q: Flags,
    probabilities: Floats,
    disputed: Flags,
    threshold: float,
    is_as_identifiable: Callable[[Flags], bool],
    entries: QEntries | None = None,
) -> tuple[Flags, dict[int, str]]:
    """The suggested Q-matrix, and by item why its change is withheld.

    An item's changes stand or fall together. Where identifiability allows only some items' changes,
    the more probable ones come first.
    """
    wanted = favoured(q, probabilities, threshold, entries)
    changed, sizes = wanted != q, wanted.sum(axis=1)
    obstacles = {  # the last that applies is named
        TOO_LONG: sizes > MAX_ATTRIBUTES_PER_ITEM,
        OUTRANKED: np.zeros(len(q), bool) if entries is None else entries.outranked(wanted),
        EMPTY: sizes == 0,
        DISPUTED: (changed & disputed).any(axis=1),
        NEW_MEANING: (changed & redefined(q, probabilities)).any(axis=1),
        OVERTURNED: changed.any(axis=1) & is_overturned(q, probabilities),
    }
    withheld = {
        item: reason for reason, flags in obstacles.items() for item in flags.nonzero()[0].tolist()
    }
    order = np.argsort(-(abs(probabilities - q) * changed).max(axis=1), kind="stable")
    waiting = order[changed[order].any(axis=1) & ~np.isin(order, list(withheld))]
    suggested = q.copy()

    def take_up(items: Integers) -> None:
        suggested[items] = wanted[items]
        if not is_as_identifiable(suggested):
            suggested[items] = q[items]
            for half in np.array_split(items, 2) if len(items) > 1 else ():
                take_up(half)

    while len(waiting):  # one change can make room for another
        take_up(waiting)
        if (is_left := (suggested != wanted)[waiting].any(axis=1)).all():
            break
        waiting = waiting[is_left]
    withheld |= dict.fromkeys(waiting.tolist(), LESS_IDENTIFIABLE)
    return suggested, dict(sorted(withheld.items()))
