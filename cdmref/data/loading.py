"""From a table and its options to checked responses."""

from dataclasses import replace

import pandas as pd

from cdmref.data import people
from cdmref.data.arranging import Roles, arrange
from cdmref.data.coding import MissingCodes, answer_codes, declared_codes
from cdmref.data.people import PerPerson
from cdmref.data.qmatrix import QMatrix, read_q
from cdmref.data.reading import Table, read_cells
from cdmref.data.responses import Responses, from_codes
from cdmref.errors import listing, warn_of_input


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
) -> tuple[Responses, QMatrix]:
    """Read responses and a Q-matrix, and match them to each other.

    The options are those of :func:`cdmref.fit`; ``known_groups`` are the labels of an earlier fit.
    """
    if isinstance(source, Responses):
        q = read_q(q, source.items)
        unchanged = frequencies is None and sampling_weights is None and groups is None
        if unchanged and q.items == source.items:
            return source, q
        frequencies = source.frequencies if frequencies is None else frequencies
        sampling_weights = source.sampling_weights if sampling_weights is None else sampling_weights
        groups = source.groups if groups is None else groups
        source = source.to_frame()
    declared = declared_codes(missing)
    cells = read_cells(source, "responses")
    frequencies, sampling_weights, groups = (
        people.as_column(cells.table, each) for each in (frequencies, sampling_weights, groups)
    )
    roles = Roles(id_column, item_column, answer_column, frequencies, sampling_weights, groups)
    found = arrange(cells, q, roles, declared)
    persons, is_text = found.answers.index, cells.blank is not None
    persons = people.as_whole_numbers(persons) if is_text else persons
    who = people.People(persons, found.rows, from_frame=isinstance(source, pd.DataFrame))
    data = from_codes(
        found.q.items,
        answer_codes(found.answers, found.q.items, declared, is_text),
        persons,
        people.weights(who, found.frequencies, "frequencies"),
        people.weights(who, found.sampling_weights, "sampling_weights"),
        *people.populations(who, found.groups, known_groups, is_text and isinstance(groups, str)),
    )
    if found.unused:
        warn_of_input(
            f"The Q-matrix does not name column {listing(found.unused)} of the responses, so it "
            "is not used. Add an item to Q; declare another column as id_column, groups, "
            "frequencies or sampling_weights."
        )
        data = replace(data, unused_columns=found.unused)
    return data, found.q
