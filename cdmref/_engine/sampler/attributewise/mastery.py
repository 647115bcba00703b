"""Drawing one attribute for everyone, given their abilities and their other attributes."""

import numpy as np

from cdmref._engine.compiling import inlined, kernel, subroutine
from cdmref._engine.sampler.attributewise import cells, vectors
from cdmref._engine.sampler.attributewise.abilities import (
    draw_abilities,
    fill_able,
    fill_everyones_logits,
    fill_logits,
)
from cdmref._engine.sampler.attributewise.branches import draw_branches
from cdmref._engine.sampler.attributewise.layout import TILE, Answers, People, PeopleSpace, Rows
from cdmref._engine.sampler.attributewise.together import move_together
from cdmref._engine.sampler.attributewise.vectors import ONE, ZERO
from cdmref._engine.sampler.variates import Stream, next_word
from cdmref.arrays import Floats, Singles

_CERTAIN = np.float32(1e9)  # the evidence of having mastered something that needs the attribute


@kernel
def sweep_people(
    answers: Answers,
    rows: Rows,
    people: People,
    space: PeopleSpace,
    stream: Stream,
    tables: Floats,
    parameters: Floats,
    n_sweeps: int,
    sums: Singles,
) -> None:
    """Move the people under fixed parameters, and add their chances to attribute x person.

    A person's path depends on the stream and on that person's key and answers, and on nobody else.
    """
    fill_logs(tables, space.logs)
    for _ in range(n_sweeps):
        draw_branches(answers, rows, people, parameters, space, stream)
        for attribute in range(len(sums)):
            weigh_evidence(answers, rows, people, parameters, space, attribute)
            for group in range(len(parameters)):
                _fill_chances(answers, people, parameters[group, attribute], space, group)
            draw_attribute(answers, rows, people, space, attribute, next_word(stream))
            vectors.add_multiple(1.0, space.chances[0], sums[attribute])
        move_together(answers, rows, people, parameters, space, stream)
        draw_abilities(answers, people, parameters, space, next_word(stream))


@subroutine
def fill_logs(tables: Floats, logs: Singles) -> None:
    """Of answer x latent group."""
    for answer in range(len(tables)):
        source, target = tables[answer], logs[answer]
        for index in range(len(source)):
            target[index] = vectors.log(np.float32(source[index]))


@subroutine
def weigh_evidence(
    answers: Answers,
    rows: Rows,
    people: People,
    parameters: Floats,
    space: PeopleSpace,
    attribute: int,
) -> None:
    """Fill ``space.evidence`` with the factor by which all else multiplies the odds of mastery.

    Where a hierarchy leaves no choice, ``space.able`` is 0 for those who must lack the attribute,
    and 2 for those who must have it.
    """
    evidence, able = space.evidence, space.able
    cells.fill_evidence(answers, rows, people.cells, space, attribute)
    if len(answers.prerequisites):
        for pair in answers.prerequisites:
            if pair[0] == attribute:
                _add_dependent(answers, people, parameters, space, attribute, pair[1])
        fill_able(answers, people.mastered, attribute, -1, 0, able)
        for index in range(len(able)):
            evidence[index] *= np.float32(able[index])
            able[index] += evidence[index] > _CERTAIN / 2
    for index in range(len(evidence)):
        evidence[index] = vectors.exp(vectors.held(evidence[index]))


@inlined
def _add_dependent(
    answers: Answers,
    people: People,
    parameters: Floats,
    space: PeopleSpace,
    attribute: int,
    dependent: int,
) -> None:
    """Mastering the last prerequisite of an attribute makes lacking that one a matter of chance."""
    fill_able(answers, people.mastered, dependent, attribute, 0, space.able)
    logits, mastered = space.chances[0], people.mastered[dependent]
    fill_everyones_logits(answers, people.abilities, parameters, dependent, logits)
    for index in range(len(logits)):
        failing = -vectors.log(ONE + vectors.exp(vectors.held(logits[index])))
        gain = _CERTAIN if mastered[index] else failing
        space.evidence[index] += np.float32(space.able[index]) * gain


@inlined
def _fill_chances(
    answers: Answers, people: People, parameters: Floats, space: PeopleSpace, group: int
) -> None:
    end = answers.group_starts[group + 1]
    for first in range(answers.group_starts[group], end, TILE):
        chances, evidence = space.chances[0][first : min(first + TILE, end)], space.evidence[first:]
        fill_logits(parameters, people.abilities, first, chances)
        for index in range(len(chances)):
            odds = vectors.exp(vectors.held(chances[index])) * evidence[index]
            chances[index] = odds / (ONE + odds)


@subroutine
def draw_attribute(
    answers: Answers,
    rows: Rows,
    people: People,
    space: PeopleSpace,
    attribute: int,
    word: np.uint64,
) -> None:
    """By the chances in ``space.chances[0]``, which are first made to obey any hierarchy."""
    chances, mastered, keys = space.chances[0], people.mastered[attribute], answers.keys
    if len(answers.prerequisites):
        able, met = space.able, answers.met[attribute]
        for index in range(len(chances)):
            if met[index] and able[index] != 1:
                chances[index] = ONE if able[index] else ZERO
    for index in range(len(chances)):
        mastered[index] = (
            vectors.uniform_of(vectors.scrambled(keys[index] + word, 0)) < chances[index]
        )
    cells.publish(answers, rows, people, attribute)
