"""The compiled loops of the evaluations."""

from cdmref._engine.compiling import kernel
from cdmref.arrays import Floats, Integers
from cdmref.model.tables import NOBODY


@kernel
def add_rows(rows: Floats, target_of_row: Integers, sums: Floats) -> None:
    """Add each row to one row of ``sums``."""
    for index in range(len(rows)):
        row, total = rows[index], sums[target_of_row[index]]
        for column in range(len(row)):
            total[column] += row[column]


@kernel
def multiply_pairs(factors: Floats, first: Integers, second: Integers, products: Floats) -> None:
    """``products[:] = factors[:, first] * factors[:, second]``, without the two copies."""
    for layer in range(len(factors)):
        for pair in range(len(first)):
            left, right = factors[layer, first[pair]], factors[layer, second[pair]]
            row = products[layer, pair]
            for column in range(len(row)):
                row[column] = left[column] * right[column]


@kernel
def complete_products(
    first: Integers,
    second: Integers,
    expected: Floats,
    scales: Floats,
    seen: Floats,
    answers: Floats,
    predicted: Floats,
    products: Floats,
) -> None:
    """Turn each pattern's E(c[j] c[k]) into its completed product, both less ``expected``.

    See ``completion``. ``predicted`` is item x pattern, and holds E(c).
    """
    for moment in range(len(first)):
        j, k, row = first[moment], second[moment], products[moment]
        of_all, of_j, of_k = scales[0, moment], scales[1, moment], scales[2, moment]
        for at in range(len(row)):
            both = row[at] + expected[moment]
            with_j = answers[j, at] * predicted[k, at] - seen[j, at] * both  # E(r[j] c[k])
            with_k = answers[k, at] * predicted[j, at] - seen[k, at] * both
            residuals = answers[j, at] * answers[k, at] - seen[j, at] * seen[k, at] * both
            residuals -= seen[k, at] * with_j + seen[j, at] * with_k
            row[at] = of_all * row[at] + of_j * with_j + of_k * with_k + residuals


@kernel
def add_known_profile(
    first: Integers,
    second: Integers,
    expected: Floats,
    scales: Floats,
    centred: Floats,
    sums: Floats,
    people: float,
    proportion: float,
    precisions: Floats,
    values: Integers,
    within: Floats,
) -> None:
    """Add one profile's E(h s) + E(dh) to value x moment ``within``, but for triple products.

    See ``CompletedMoments.derivatives``. ``sums`` are of products of two factors: the residuals r,
    and a last factor of 1, which gives the proportion its score but is no residual.
    """
    last = len(centred) - 1
    for factor in range(0 if precisions[0] else last, last + 1):
        of_factor, row = sums[factor], within[values[factor]]
        for moment in range(len(first)):
            j, k = first[moment], second[moment]
            between = scales[0, moment] * (centred[j] * centred[k] - expected[moment])
            term = between * of_factor[last] + scales[1, moment] * centred[k] * of_factor[j]
            if k < last:
                term += scales[2, moment] * centred[j] * of_factor[k]
                term += sums[j, k] if factor == last else 0.0
            row[moment] += precisions[factor] * term - (people * between if factor == last else 0.0)
    excess = sums[last, last] - people * proportion
    for moment in range(len(first) if precisions[0] else 0):
        j, k, of_all = first[moment], second[moment], scales[0, moment]
        within[values[j], moment] += of_all * centred[k] * excess
        if k < last:
            within[values[j], moment] += scales[2, moment] * sums[k, last]
            within[values[k], moment] += of_all * centred[j] * excess
            within[values[k], moment] += scales[1, moment] * sums[j, last]


@kernel
def sum_squares_by_q_vector(deviations: Floats, sizes: Floats, squares: Floats) -> None:
    """Add deviation^2 / size over every q-vector's patterns to q-vector x item ``squares``.

    The inputs have twice the rows of ``squares``, and their second half holds the profiles by bit
    number. Rows g to 2g take the g patterns of the latest q-vector that has so many. In descending
    order, that is always the one from which the next is made by merging over one attribute.
    """
    n_vectors, n_items = squares.shape
    for q_vector in range(n_vectors - 1, 0, -1):
        n_patterns, rest = 1, q_vector
        while rest:
            n_patterns, rest = 2 * n_patterns, rest & (rest - 1)
        merged, total = ~q_vector & (q_vector + 1), squares[q_vector]
        for pattern in range(n_patterns):
            row = n_patterns + pattern
            if merged < n_vectors:
                lower = 2 * row - (pattern & (merged - 1))
                for item in range(n_items):
                    deviations[row, item] = (
                        deviations[lower, item] + deviations[lower + merged, item]
                    )
                for item in range(n_items):
                    sizes[row, item] = sizes[lower, item] + sizes[lower + merged, item]
            for item in range(n_items):
                total[item] += deviations[row, item] ** 2 / max(sizes[row, item], NOBODY)
