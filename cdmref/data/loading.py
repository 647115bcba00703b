"""From a table and its options to checked responses."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from cdmref.data.arranging import Roles, arrange, rearrange
from cdmref.data.categories import read_parts
from cdmref.data.qmatrix import QMatrix, layout_of, read_q, settle
from cdmref.data.responses import Responses, from_codes
from cdmref.errors import InputError, listing, warn_of_input
from cdmref.io import people
from cdmref.io.answer_strings import is_answer_string
from cdmref.io.answer_tables import AnswerTable, Log
from cdmref.io.coded import Coded, Sparse
from cdmref.io.coding import MissingCodes, declared_codes, meaning
from cdmref.io.people import PerPerson
from cdmref.io.raw_answers import score
from cdmref.io.reading import Table, read_cells
from cdmref.io.scores import answer_codes


def read_data(
    source: Table | Responses,
    q: Table | QMatrix,
    *,
    frequencies: PerPerson = None,
    sampling_weights: PerPerson = None,
    groups: PerPerson = None,
    missing: MissingCodes = (),
    id_column: str | None = None,
    item_column: str | None = None,
    answer_column: str | None = None,
    known_groups: people.Labels | None = None,
    short_form: bool = False,
) -> tuple[Responses, QMatrix]:
    """Read responses and a Q-matrix, and match them to each other.

    The options are those of :func:`cdmref.fit`; ``known_groups`` are the labels of an earlier fit.
    A ``short_form`` may lack items, which then count as unanswered.
    """
    declared, scored, log = declared_codes(missing), None, None
    if isinstance(source, Responses):
        if declared or (id_column, item_column, answer_column) != (None, None, None):
            raise InputError(
                "These responses have been read already, so missing, id_column, item_column and "
                "answer_column do not apply to them."
            )
        scored, q = source, _with_key_of(source, read_q(q, source.item_names))
        unchanged = frequencies is None and sampling_weights is None and groups is None
        if unchanged and q.items == source.items and _is_coded_alike(source, q):
            return source, q
        frequencies = source.frequencies if frequencies is None else frequencies
        sampling_weights = source.given_weights if sampling_weights is None else sampling_weights
        groups = source.groups if groups is None else groups
        log = _as_log(source)
        source = source.to_frame() if log is None else pd.DataFrame(index=log.index)
    cells = read_cells(_as_rows(source), "responses")
    frequencies, sampling_weights, groups = (
        people.as_column(cells.table, each) for each in (frequencies, sampling_weights, groups)
    )
    roles = Roles(id_column, item_column, answer_column, frequencies, sampling_weights, groups)
    if log is None:
        found = arrange(cells, q, roles, declared, short_form)
    else:
        found = rearrange(log, read_q(q), roles, short_form)
    q, persons, is_text = found.q, found.answers.index, cells.blank is not None
    persons = people.as_whole_numbers(persons) if is_text else persons
    who = people.People(persons, found.rows, from_frame=isinstance(source, pd.DataFrame))
    data = from_codes(
        q.items,
        _coded(found.answers, q, None if scored else q.key, declared, is_text),
        persons,
        people.weights(who, found.frequencies, "frequencies"),
        people.weights(who, found.sampling_weights, "sampling_weights"),
        *people.group_membership(
            who, found.groups, known_groups, is_text and isinstance(groups, str)
        ),
    )
    if found.unused:
        advised = (
            "If it is an item, add it to Q; if it names the people, give it as id_column."
            if item_column is None
            else "All of a person's answers count as one sitting: if it tells sittings apart, fit "
            "one at a time."
        )
        warn_of_input(
            f"The Q-matrix does not name column {listing(found.unused)} of the responses, so it "
            f"is not used. {advised}"
        )
    scheme = q.scheme if not q.is_plain and q.scheme.has_categories else None
    return replace(data, unused_columns=found.unused, key=q.key, scheme=scheme), q


def _coded(
    answers: AnswerTable,
    q: QMatrix,
    key: Sequence[str] | None,
    missing: list[object],
    is_text: bool,
) -> Coded:
    """Part x person."""

    def read_binary(table: AnswerTable, positions: Sequence[int]) -> Coded:
        items = [q.item_names[at] for at in positions]
        if key is None or not any(right := [key[at] for at in positions]):
            return answer_codes(table, items, missing, is_text)
        return score(table, items, [answer or "1" for answer in right], missing)

    if q.is_plain or not q.scheme.has_categories:
        return read_binary(answers, range(len(q.items)))
    return read_parts(answers, q.scheme, missing, read_binary)


def _is_coded_alike(data: Responses, q: QMatrix) -> bool:
    """Parts of the same names may still leave a different option for last."""
    return data.scheme is None or all(
        ours.categories == theirs.categories
        for ours, theirs in zip(data.scheme.items, q.scheme.items, strict=False)
    )


def _with_key_of(data: Responses, q: QMatrix) -> QMatrix:
    """A refit takes new answers as the first fit did: raw if that had a key, and else scored."""
    if data.key is None and q.key is None:
        return q
    key = None if data.key is None else dict(zip(data.item_names, data.key, strict=True))
    kept = settle(layout_of(q)._replace(key=key))
    if q.key is not None and [*map(meaning, q.key)] != [*map(meaning, kept.key or ())]:
        raise InputError(
            "These responses have been scored already, and not with this key. Give the raw answers."
        )
    return kept


def _as_log(data: Responses) -> Log | None:
    """Everyone's answers, if they are held sparse."""
    if not isinstance(data.coded, Sparse) or data.scheme is not None:
        return None
    starts, person, codes = data.coded.columns(data.pattern_of_person).given
    item = np.arange(len(data.items)).repeat(np.diff(starts))
    return Log(data.persons, pd.Index(data.items), [*range(data.n_categories)], person, item, codes)


def _as_rows(source: Table) -> Table:
    """Make a table of one person's answers, or of a list with a string of answers for each."""
    if isinstance(source, Mapping) and not any(map(pd.api.types.is_list_like, source.values())):
        source = pd.Series(source, dtype=object)
    is_list = isinstance(source, list | tuple) and not any(map(pd.api.types.is_list_like, source))
    if is_list or (isinstance(source, np.ndarray) and source.ndim == 1 and not source.dtype.names):
        source = pd.Series(source)
    if not isinstance(source, pd.Series):
        return source
    are_strings = 2 * sum(map(is_answer_string, source)) > source.count()
    return source.to_frame() if are_strings else source.to_frame().T
