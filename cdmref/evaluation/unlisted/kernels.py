"""Compiled loops over the answers that were given."""

from cdmref._engine.compiling import kernel
from cdmref.arrays import Codes, Floats, Indices, Integers, Singles


@kernel
def add_bits(
    starts: Integers, people: Indices, required: Integers, mastered: Codes, bits: Integers
) -> None:
    """Add to each answer the bit number of its person's reduced pattern.

    ``required`` holds triples (item, attribute, place), and ``mastered`` is attribute x person.
    """
    for use in range(len(required)):
        item, masters, bit = required[use, 0], mastered[required[use, 1]], 1 << required[use, 2]
        for answer in range(starts[item], starts[item + 1]):
            bits[answer] += bit * masters[people[answer]]


@kernel
def sum_products(
    starts: Integers, first: Indices, second: Indices, left: Singles, right: Singles, sums: Floats
) -> None:
    """For each run of pairs of answers, Σ left[first] right[second], and the other way round."""
    for run in range(len(starts) - 1):
        forth = back = 0.0
        for at in range(starts[run], starts[run + 1]):
            forth += left[first[at]] * right[second[at]]
            back += right[first[at]] * left[second[at]]
        sums[0, run], sums[1, run] = forth, back
