"""Parts of a data set."""

from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cdmref.arrays import MISSING, Codes, Flags, Floats, Integers
from cdmref.data.patterns import collapse
from cdmref.data.responses import Responses
from cdmref.io.coded import Dense

_LEAST_BOOKLET = 128  # patterns


class Kinds(NamedTuple):
    """The distinct pairs (pattern, sampling weight) that count, and how many people have each.

    ``of_row`` is each row's kind, or -1.
    """

    patterns: Integers
    weights: Floats
    counts: Floats
    of_row: Integers


def kinds_of_people(data: Responses) -> Kinds:
    """In the order of the patterns."""
    ones = np.ones(len(data.pattern_of_person))
    weights = ones if data.sampling_weights is None else data.sampling_weights
    people = ones if data.frequencies is None else data.frequencies
    counted = data.weights[data.pattern_of_person] * weights * people > 0
    levels, level = np.unique(weights[counted], return_inverse=True)
    keys, of_row = data.pattern_of_person[counted] * len(levels) + level, np.full(len(ones), -1)
    kinds, of_row[counted] = np.unique(keys, return_inverse=True)
    patterns, level = np.divmod(kinds, len(levels))
    return Kinds(patterns, levels[level], np.bincount(of_row[counted], people[counted]), of_row)


def only(data: Responses, chosen: Integers, weights: Floats) -> Responses:
    """Some patterns, in the order of their groups, with new weights. No rows go with them."""
    groups = data.group_starts.searchsorted(chosen, "right") - 1
    return replace(
        data,
        coded=data.coded.columns(chosen),
        weights=weights[chosen],
        group_starts=groups.searchsorted(np.arange(len(data.group_starts))),
    )


def with_patterns(data: Responses, patterns: Codes, **changes: Any) -> Responses:
    """The same with other item x pattern codes, and with the ``changes`` that go with them."""
    return replace(data, coded=Dense(patterns), **changes)


def leave_out(data: Responses, items: Flags) -> tuple[Responses, Flags]:
    """Make the answers missing to the items marked by group, and say which items lost any."""
    everyone = np.ones(len(data.weights), bool)
    if not (lost := (items & data.coded.answered(data.group_starts, everyone)).any(axis=0)).any():
        return data, lost
    return replace(data, coded=data.coded.without(items, data.group_of_pattern)), lost


def with_items(data: Responses, items: tuple[str, ...]) -> Responses:
    """The same patterns, in the same order, with the items (or their parts) in this one."""
    if items == data.items:
        return data
    order = pd.Index(data.items).get_indexer(pd.Index(items))
    scheme, whole = data.scheme, order.tolist()
    if scheme is not None:
        whole = list(dict.fromkeys(scheme.item[order].tolist()))
        scheme = replace(scheme, items=tuple(scheme.items[item] for item in whole))
        assert scheme.parts == items, "an item's parts must stay together and in order"
        scheme = scheme if scheme.has_categories else None
    key = data.key and tuple(data.key[item] for item in whole)
    return replace(data, items=items, coded=data.coded.items(order), key=key, scheme=scheme)


def by_booklet(data: Responses, most: int) -> list[Integers]:
    """Cut the patterns with a weight into sets of at ``most`` so many, each of one group.

    Patterns with the same items missing go together, so that work on a set can leave those out.
    """
    booklets = data.group_of_pattern
    if data.has_missing:
        booklets = collapse((data.patterns == MISSING).view(np.uint8), booklets)[1]
    order = np.flatnonzero(data.weights > 0)
    groups = order.searchsorted(data.group_starts)
    order = order[booklets[order].argsort(kind="stable")]
    sizes = np.bincount(booklets[order])
    large, ends = sizes >= _LEAST_BOOKLET, sizes.cumsum()
    cuts = np.unique(np.concatenate([groups, ends[large], (ends - sizes)[large]])).tolist()
    return [
        order[first : min(first + most, end)]
        for start, end in pairwise(cuts)
        for first in range(start, end, most)
    ]
