"""Responses that were read before, under another Q-matrix or with other options."""

import numpy as np
import pandas as pd

from cdmref.data.qmatrix import QMatrix, layout_of, settle
from cdmref.data.responses import Responses
from cdmref.errors import InputError
from cdmref.io.answer_tables import Log
from cdmref.io.coded import Sparse
from cdmref.io.coding import meaning
from cdmref.io.names import locate
from cdmref.io.q_rows import OPTION


def with_key_of(data: Responses, q: QMatrix) -> tuple[QMatrix, tuple[str, ...] | None]:
    """Q with the key for new answers, and the part of that key which these responses still need.

    A refit takes new answers as the first fit did: raw if that had a key, and else scored. Only the
    answers to nominal items are still raw, and can take another key.
    """
    if data.key is None and q.key is None and not q.has_categories:
        return q, None
    kept, needed = [], []
    for at, place in enumerate(locate(q.item_names, data.item_names)):
        ours = q.key[at] if q.key else ""
        theirs = data.key[place] if data.key and place is not None else ""
        is_raw = place is None or bool(data.scheme and data.scheme.items[place].kind == OPTION)
        if not is_raw and q.has_categories and q.scheme.items[at].kind == OPTION:
            raise InputError(
                f"These responses hold only scores for item {q.item_names[at]!r}, and not the "
                "options that were chosen. Give the raw answers."
            )
        if not is_raw and ours and meaning(ours) != meaning(theirs or "1"):
            raise InputError(
                "These responses have been scored already, and not with this key. Give the raw "
                "answers."
            )
        kept.append(ours or theirs if is_raw else theirs)
        needed.append(kept[-1] * is_raw)
    key = (
        tuple(kept if q.has_categories else (right or "1" for right in kept)) if any(kept) else None
    )
    q = q if key == q.key else settle(layout_of(q)._replace(key=key))
    return q, tuple(needed) if any(needed) else None


def is_coded_alike(data: Responses, q: QMatrix) -> bool:
    """Parts of the same names may still leave a different option for last."""
    if q.items != data.items or q.has_categories != (data.scheme is not None):
        return False
    return data.scheme is None or data.scheme.coding == q.scheme.coding


def as_log(data: Responses) -> Log | None:
    """Everyone's answers as they were written, if they are held sparse."""
    if not isinstance(data.coded, Sparse):
        return None
    coded = data.coded if data.scheme is None else data.scheme.join_sparse(data.coded)
    starts, person, codes = coded.columns(data.pattern_of_person).given
    item, items = np.arange(len(starts) - 1).repeat(np.diff(starts)), pd.Index(data.item_names)
    if data.scheme is None:
        return Log(data.persons, items, [*range(data.n_categories)], person, item, codes)
    labels = [label for each in data.scheme.items for label in each.categories]
    cells, distinct = pd.factorize(np.array(labels, object))
    # An item has one category more than it has parts.
    cells = cells[data.scheme.first[item] + item + codes]
    return Log(data.persons, items, distinct.tolist(), person, item, cells)
