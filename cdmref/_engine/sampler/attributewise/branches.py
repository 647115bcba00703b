"""Drawing an attribute together with all that need it.

One at a time, the way from none of them to all leads through the prerequisite alone, which hardly
anyone may have. So each person gets two candidates: the whole branch off, and the branch on. The
second is where the person stands, or else is grown from the root, each attribute given the earlier
ones. The choice between them is a Gibbs step, with the grown branch as an auxiliary variable.
"""

import numpy as np

from cdmref._engine.compiling import inlined, subroutine
from cdmref._engine.linear import copy
from cdmref._engine.sampler.attributewise import cells, vectors
from cdmref._engine.sampler.attributewise.abilities import fill_able, fill_everyones_logits
from cdmref._engine.sampler.attributewise.layout import Answers, People, PeopleSpace, Rows
from cdmref._engine.sampler.attributewise.vectors import ONE
from cdmref._engine.sampler.variates import Stream, next_word, uniform
from cdmref.arrays import Floats, Integers

_GROWN_PER_ATTRIBUTE = 2  # in one sweep, so a long chain of prerequisites costs no more than that


@subroutine
def draw_branches(
    answers: Answers,
    rows: Rows,
    people: People,
    parameters: Floats,
    space: PeopleSpace,
    stream: Stream,
) -> None:
    """Of some of the attributes that are prerequisites."""
    firsts, budget = answers.first_descendant, _GROWN_PER_ATTRIBUTE * len(people.mastered)
    for root in range(len(people.mastered)):
        branch = answers.descendants[firsts[root] : firsts[root + 1]]
        if len(branch) and uniform(stream) * len(answers.descendants) < budget:
            _draw_branch(answers, rows, people, parameters, space, next_word(stream), root, branch)


@inlined
def _draw_branch(
    answers: Answers,
    rows: Rows,
    people: People,
    parameters: Floats,
    space: PeopleSpace,
    word: np.uint64,
    root: int,
    branch: Integers,
) -> None:
    gains, logits, evidence, able = space.chances[1], space.chances[0], space.evidence, space.able
    was_on, keys = space.former[root], answers.keys
    for place in range(-1, len(branch)):
        attribute = root if place < 0 else branch[place]
        copy(people.mastered[attribute], space.former[attribute])
        people.mastered[attribute] = 0
        cells.publish(answers, rows, people, attribute)
    for place in range(-1, len(branch)):
        attribute = root if place < 0 else branch[place]
        mastered, former = people.mastered[attribute], space.former[attribute]
        cells.fill_evidence(answers, rows, people.cells, space, attribute)
        fill_everyones_logits(answers, people.abilities, parameters, attribute, logits)
        fill_able(answers, people.mastered, attribute, -1, 0, able)
        if place < 0:
            copy(able, mastered)
            for index in range(len(gains)):
                gains[index] = vectors.held(logits[index]) + vectors.held(evidence[index])
        else:
            for index in range(len(gains)):
                odds = vectors.exp(vectors.held(logits[index]))
                logits[index] = ONE + odds * vectors.exp(vectors.held(evidence[index]))
                gains[index] += np.float32(able[index]) * vectors.log(logits[index] / (ONE + odds))
            for index in range(len(gains)):
                share = vectors.uniform_of(vectors.scrambled(keys[index] + word, 1 + place))
                grown = np.uint8(share * logits[index] > ONE)
                mastered[index] = able[index] & (former[index] if was_on[index] else grown)
        cells.publish(answers, rows, people, attribute)
    for index in range(len(gains)):
        share = vectors.uniform_of(vectors.scrambled(keys[index] + word, 0))
        able[index] = share * (ONE + vectors.exp(vectors.held(gains[index]))) > ONE
    for place in range(-1, len(branch)):
        attribute = root if place < 0 else branch[place]
        mastered = people.mastered[attribute]
        for index in range(len(able)):
            mastered[index] &= able[index]
        cells.publish(answers, rows, people, attribute)
