"""One chain of the attribute-wise sampler."""

from typing import Self

import numpy as np

from cdmref._engine.sampler import items, layout
from cdmref._engine.sampler.attributewise import q_vectors, slopes, sweep
from cdmref._engine.sampler.attributewise.layout import Rows, new_people, people_space
from cdmref._engine.sampler.variates import new_stream
from cdmref.arrays import Floats
from cdmref.data.responses import Responses
from cdmref.estimation.attributewise.columns import Columns, rows_of
from cdmref.estimation.chains import AnyChain, Kept, copies_and_weights, inside
from cdmref.estimation.solution import Start
from cdmref.model import bayes
from cdmref.model.sampled import SampledModel

_SCATTER = 0.4  # the SD of a structure's parameters around their start
# In the E-step's look-ups, which take about a nanosecond.
_PER_ITEM, _PER_ANSWER, _PER_PERSON_AND_ATTRIBUTE = 800, 1, 6

# Empty, but of the types that moving Q has, so that one compiled sweep serves both.
_HELD_Q = q_vectors.QMoves(
    centre=np.empty((0, 0), np.uint8),
    shapes=np.empty((0, 0)),
    log_chances=np.empty((0, 0, 0)),
    first_candidate=np.empty(0, np.int64),
    pattern_of_bits=np.empty((0, 0), np.uint32),
    preferences=np.empty((0, 0)),
    tallies=np.empty((0, 0)),
    required=np.empty(0, np.int64),
    cells=np.empty(0, np.uint16),
    latent_groups=np.empty(0, np.uint32),
    counts=np.empty((0, 0)),
)


def cost_of_sweep(n_attributes: int, data: Responses) -> int:
    """Linear in the items, in the answers, and in people x attributes."""
    copies = copies_and_weights(data)[0]
    answers = int(data.coded.by_column() @ copies)
    people = _PER_PERSON_AND_ATTRIBUTE * int(copies.sum()) * n_attributes
    return _PER_ITEM * len(data.items) + _PER_ANSWER * answers + people


def target_of(sampled: SampledModel, data: Responses) -> sweep.Target:
    """The posterior, as the engine takes it."""
    model = sampled.model
    answers = Columns.of(model).answers(data, *copies_and_weights(data), model.q.values)
    hyperprior = bayes.factor_hyperprior(model.factors.n_abilities)
    return sweep.Target(
        answers,
        sampled.item_arrays[0],
        bayes.ENDS,
        hyperprior if sampled.learns else hyperprior[:0],
    )


class AttributewiseChain(AnyChain):
    """It is used by one thread at a time."""

    def __init__(
        self,
        target: sweep.Target,
        cost: int,
        seed: np.random.SeedSequence,
        n_abilities: int,
        rows: Rows,
        blocks: layout.Items,
        state: layout.ItemState,
        right: Floats,
        q: q_vectors.QMoves = _HELD_Q,
    ) -> None:
        n_groups, n_roles = len(target.answers.group_starts) - 1, 1 + n_abilities
        prior = target.structure_hyperprior
        population = prior[:, [0, 2]] if len(prior) else [[0.0, bayes.STRUCTURE_SD]] * n_roles
        shape = n_groups, len(target.answers.met), n_roles
        parameters = np.random.default_rng(seed).normal(np.arange(n_roles) == 1, _SCATTER, shape)
        people = new_people(target.answers, n_abilities)
        self._target, self._cost = target, cost
        self._chain = sweep.Chain(
            np.array([1 - right, right]),
            state,
            rows,
            blocks,
            people,
            slopes.new_slopes(parameters, np.array([population] * n_groups, order="C")),
            new_stream(seed),
            np.zeros(1, np.int64),
            np.empty((2, len(right))),
            q,
            items.item_space(target.forms, blocks, len(q.centre) and len(bayes.AVERAGED)),
            people_space(rows, people, len(right)),
            np.empty((n_roles + 3, n_roles)),
        )

    @classmethod
    def at(
        cls,
        sampled: SampledModel,
        target: sweep.Target,
        cost: int,
        start: Start,
        seed: np.random.SeedSequence,
    ) -> Self:
        """For a model's own Q-matrix, from a start's item probabilities."""
        model, right = sampled.model, inside(sampled.model, start).right
        arrays = rows_of(model), sampled.item_arrays[1], sampled.item_state(right)
        return cls(target, cost, seed, model.factors.n_abilities, *arrays, right)

    def _state(self) -> list[np.ndarray]:
        chain = self._chain
        return [chain.tables, chain.counts, *chain.items, *chain.people, *chain.slopes]

    def _widths(self) -> dict[str, tuple[int, ...]]:
        n_groups, *rest = self._chain.slopes.parameters.shape
        return {
            "right": (self._chain.tables.shape[1],),
            "proportions": (n_groups,),
            "structure": (n_groups, rest[0] * rest[1]),
            "sizes": (n_groups,),
        }

    def _sweep(self, kept: Kept, n_sweeps: int, adapting: bool, probing: bool) -> None:
        kept.proportions[:] = kept.sizes[:] = 1.0
        sweep.run(self._target, self._chain, kept, n_sweeps, adapting)
