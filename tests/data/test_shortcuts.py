"""What is remembered or read at once gives what reading it afresh does."""

import numpy as np
import pandas as pd
import pytest

import cdmref
from cdmref.data.loading import read_data
from cdmref.data.qmatrix import read_q


def by_option():
    index = pd.MultiIndex.from_product([["I1", "I2"], ["1", "2", "3"]], names=["item", "option"])
    rows = [[1, 0], [0, 0], [0, 0], [0, 1], [1, 1], [0, 0]]
    return cdmref.QMatrix(pd.DataFrame(rows, index, ["A", "B"])).as_written()


def edit_entry(table):
    table.iloc[2, 1] = 1


def edit_right_option(table):
    table.attrs["cdmref"]["right_options"]["I2"] = "1"


def edit_names(table):
    table.index = table.index.set_levels(["first", "I2"], level="item")


@pytest.mark.parametrize("edit", [edit_entry, edit_right_option, edit_names])
def test_a_q_matrix_that_is_edited_in_place_is_read_again(edit):
    table = by_option()
    before = read_q(table)
    edit(table)
    assert before != read_q(table) == cdmref.QMatrix(table)


def test_numbered_options_are_read_as_their_text_is():
    answers = pd.DataFrame({"I1": [1, 3, 1, 9], "I2": [2, 2, 1, 3]})
    as_numbers, as_text = (
        read_data(table, by_option(), missing=9)[0] for table in (answers, answers.astype(str))
    )
    np.testing.assert_array_equal(as_numbers.patterns, as_text.patterns)
    with pytest.raises(cdmref.InputError, match="hold '9' in row 4, item 'I1'"):
        read_data(answers, by_option())
