"""One sweep: the items given the people, any q-vectors, each attribute, and the abilities."""

from typing import NamedTuple

from cdmref._engine.compiling import inlined, kernel, lengthy
from cdmref._engine.linear import copy
from cdmref._engine.sampler import items
from cdmref._engine.sampler.attributewise import (
    abilities,
    branches,
    cells,
    mastery,
    q_vectors,
    slopes,
    together,
)
from cdmref._engine.sampler.attributewise.layout import Answers, People, PeopleSpace, Rows
from cdmref._engine.sampler.layout import Candidates, Items, ItemState
from cdmref._engine.sampler.state import Kept
from cdmref._engine.sampler.variates import Stream, next_word
from cdmref.arrays import RIGHT, Floats, Integers


class Target(NamedTuple):
    """The data and the prior."""

    answers: Answers
    forms: Candidates
    hyperprior: Floats  # of the items' ends
    structure_hyperprior: Floats  # without rows if the structure's prior is fixed


class Chain(NamedTuple):
    """A chain's state, and its scratch arrays. Where Q moves, so do ``rows`` and ``blocks``."""

    tables: Floats  # answer x latent group
    items: ItemState
    rows: Rows
    blocks: Items
    people: People
    slopes: slopes.Slopes
    stream: Stream
    n_sweeps: Integers
    counts: Floats
    q: q_vectors.QMoves
    item_space: items.ItemSpace
    space: PeopleSpace
    system: Floats


@kernel
@lengthy
def run(target: Target, chain: Chain, kept: Kept, thinning: int, adapting: bool) -> None:
    """Fill ``kept``, with so many sweeps for each draw.

    The log-likelihood that is kept is that of the answers, given the people's attributes.
    """
    answers, structure = target.answers, chain.slopes.parameters
    for draw in range(len(kept.loglik)):
        for _ in range(thinning):
            if chain.n_sweeps[0]:
                _draw_items(target, chain)
                for group in range(len(structure)):
                    slopes.remap_abilities(answers, chain.people, chain.slopes, chain.stream, group)
                    slopes.draw_populations(
                        chain.stream, target.structure_hyperprior, structure[group],
                        chain.slopes.population[group],
                    )  # fmt: skip
            _draw_people(answers, chain, adapting)
            chain.n_sweeps[0] += 1
        kept.loglik[draw] = 0.0
        for answer in range(len(chain.counts)):
            for latent in range(chain.counts.shape[1]):
                kept.loglik[draw] += chain.counts[answer, latent] * chain.space.logs[answer, latent]
        copy(chain.tables[RIGHT][: kept.right.shape[1]], kept.right[draw])
        copy(chain.items.population, kept.population[draw])
        copy(chain.items.models, kept.models[draw])
        n_groups, n_attributes, n_roles = structure.shape
        for group in range(n_groups):
            for role in range(n_roles):
                copy(structure[group, :, role], kept.structure[draw, group][role * n_attributes :])
        for item in range(kept.required.shape[1]):
            copy(
                chain.rows.required[chain.blocks.items[item]["first_block"]],
                kept.required[draw, item],
            )


@inlined
def _draw_items(target: Target, chain: Chain) -> None:
    items.draw_items(
        target.forms, chain.blocks, target.hyperprior, chain.items, chain.item_space, chain.stream,
        chain.counts, chain.tables, chain.n_sweeps[0],
    )  # fmt: skip
    if len(chain.q.centre):
        q_vectors.draw_q_vectors(
            target.answers, chain.rows, chain.people, chain.q, target.forms, chain.blocks,
            chain.items, chain.item_space, chain.space.tallies, chain.stream, chain.counts,
            chain.tables,
        )  # fmt: skip


@inlined
def _draw_people(answers: Answers, chain: Chain, adapting: bool) -> None:
    people, structure, space, stream = (
        chain.people,
        chain.slopes.parameters,
        chain.space,
        chain.stream,
    )
    mastery.fill_logs(chain.tables, space.logs)
    branches.draw_branches(answers, chain.rows, people, structure, space, stream)
    for attribute in range(structure.shape[1]):
        mastery.weigh_evidence(answers, chain.rows, people, structure, space, attribute)
        for group in range(len(structure)):
            slopes.move_attribute(
                answers,
                people,
                chain.slopes,
                space,
                chain.system,
                stream,
                group,
                attribute,
                adapting,
            )
        mastery.draw_attribute(answers, chain.rows, people, space, attribute, next_word(stream))
    together.move_together(answers, chain.rows, people, structure, space, stream)
    abilities.draw_abilities(answers, people, structure, space, next_word(stream))
    cells.count_answers(answers, chain.rows, people, space, chain.counts)
