"""The compiled loops of the evaluations."""

from cdmref._kernels.compiling import kernel
from cdmref._kernels.layout import EMPTY_CELL, Floats, Integers


@kernel
def add_rows(rows: Floats, target_of_row: Integers, sums: Floats) -> None:
    """Add each row to one row of ``sums``."""
    for index in range(len(rows)):
        row, total = rows[index], sums[target_of_row[index]]
        for column in range(len(row)):
            total[column] += row[column]


@kernel
def sum_squares_by_q_vector(deviations: Floats, sizes: Floats, squares: Floats) -> None:
    """Add deviation^2 / size over the groups of every q-vector to q-vector x item ``squares``.

    The inputs have twice the rows of ``squares``, and their second half holds the profiles by bit
    number. Rows g to 2g take the g groups of the latest q-vector that has so many. In descending
    order, that is always the one from which the next is made by merging over one attribute.
    """
    n_vectors, n_items = squares.shape
    for q_vector in range(n_vectors - 1, 0, -1):
        n_groups, rest = 1, q_vector
        while rest:
            n_groups, rest = 2 * n_groups, rest & (rest - 1)
        merged, total = ~q_vector & (q_vector + 1), squares[q_vector]
        for group in range(n_groups):
            row = n_groups + group
            if merged < n_vectors:
                lower = 2 * row - (group & (merged - 1))
                for item in range(n_items):
                    deviations[row, item] = (
                        deviations[lower, item] + deviations[lower + merged, item]
                    )
                for item in range(n_items):
                    sizes[row, item] = sizes[lower, item] + sizes[lower + merged, item]
            for item in range(n_items):
                total[item] += deviations[row, item] ** 2 / max(sizes[row, item], EMPTY_CELL)
