"""Reading the answers to a test that has ordered or nominal items."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from cdmref.arrays import MISSING
from cdmref.data.scheme import Item, Scheme, option_places
from cdmref.errors import InputError, listing
from cdmref.io.answer_tables import AnswerTable
from cdmref.io.coded import Coded, Dense, Sparse
from cdmref.io.coding import UNKNOWN, is_absent, meaning
from cdmref.io.q_rows import OPTION
from cdmref.io.scores import first_unknown, refuse_unknown

# Reads the answers to some binary items, which are given by their positions.
type ReadBinary = Callable[[AnswerTable, list[int]], Coded]


def read_parts(
    table: AnswerTable, scheme: Scheme, missing: Collection[object], read_binary: ReadBinary
) -> Coded:
    """Code the answers, part by person."""
    is_binary = np.array([item.kind != OPTION and len(item.parts) == 1 for item in scheme.items])
    binary, others = np.flatnonzero(is_binary).tolist(), np.flatnonzero(~is_binary).tolist()
    pieces = [_categories(table.with_columns(others), [scheme.items[at] for at in others], missing)]
    pieces += [read_binary(table.with_columns(binary), binary)] if binary else []
    return scheme.split(_stacked(pieces).items(np.argsort(others + binary)))


def _categories(table: AnswerTable, items: Sequence[Item], missing: Collection[object]) -> Coded:
    declared, (by_item, coded) = set(map(meaning, missing)), table.meanings()
    codes = []
    for item, meanings in zip(items, by_item, strict=True):
        places = _places(item, {each for each in meanings if not is_absent(each)} - declared)
        if clashing := [label for label in item.categories if meaning(label) in declared]:
            raise InputError(
                f"{clashing[0]!r} is an answer to item {item.name!r}, so it cannot be missing."
            )
        is_missing = [is_absent(each) or each in declared for each in meanings]
        codes.append(
            np.where(is_missing, MISSING, [places.get(each, UNKNOWN) for each in meanings])
        )
    found = coded([each.astype(np.uint8) for each in codes])
    if found.highest == UNKNOWN:
        names = [item.name for item in items]
        refuse_unknown(table, names, found, _allowed(items[first_unknown(found)[1]]))
    return found


def _places(item: Item, given: set[float | str]) -> dict[float | str, int]:
    """Letters stand for numbered options, or the other way round, only if no answer is a label."""
    as_written = {meaning(label): at for at, label in enumerate(item.categories)}
    if item.kind != OPTION or not given.isdisjoint(as_written):
        return as_written
    return option_places(item.categories)


def _allowed(item: Item) -> str:
    if item.kind == OPTION:
        return (
            f", whose options in the Q-matrix are {listing(item.labels)}. If it is another option, "
            "give it a row of zeros there."
        )
    return (
        f", whose scores run from 0 to {len(item.labels)}. If it has more steps, give each a row "
        "of the Q-matrix, or raise its max_score."
    )


def _stacked(pieces: list[Coded]) -> Coded:
    sparse = [piece for piece in pieces if isinstance(piece, Sparse)]
    if not sparse:
        return Dense(np.concatenate([piece.array for piece in pieces]))
    starts = np.cumsum([0, *(piece.shape[0] for piece in sparse)])
    answers = (
        (piece.item_of_answer + start, *piece.given[1:])
        for piece, start in zip(sparse, starts, strict=False)
    )
    joined = map(np.concatenate, zip(*answers, strict=True))
    return Sparse.of((starts[-1], sparse[0].shape[1]), *joined)
