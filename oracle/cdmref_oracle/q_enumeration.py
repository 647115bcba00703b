"""The posterior of every Q-matrix of a tiny test, with the learnt item prior and `Factors`.

Given the parameters, the likelihood of each Q-matrix is summed exactly over people's profiles, and
so is its probability. Only the integral over the parameters is left, which all matrices share. No
profile and no q-vector is ever drawn.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp, ndtr, ndtri, softmax

from . import factors
from .arrays import Flags, Floats, Indices, Reals
from .blocks import FLOOR
from .design import Hierarchy
from .item_models import MODELS, item_form
from .learnt_prior import LearntPrior
from .links import LINKS
from .problem import Factors, Problem
from .q_prior import QPrior
from .shapes import between, shape_of

MOST_MATRICES = 2**13
_CHAINS, _LEAST_WARM_UP, _MEMORY = 50, 60, 100
_ENTRIES_AT_ONCE = 2**18
_TINY = np.finfo(np.float32).tiny


@dataclass(frozen=True, eq=False)
class QPosterior:
    """`matrices` is matrix x item x attribute, and `log_prior` is by matrix, but for a constant.

    `estimates` is estimate x matrix: independent estimates of their posterior probabilities.
    """

    matrices: Flags
    log_prior: Floats
    estimates: Floats

    @property
    def probabilities(self) -> Floats:
        """By matrix."""
        return self.estimates.mean(axis=0)


class Parameters(NamedTuple):
    """The first axis is the draw.

    Attributes
    ----------
    normals
        Standard normal under the prior. They give the items' ends, the structure, and the
        populations of both.
    models
        By item. One on a single attribute has a model too; nothing depends on it, so it sums out.
    fractions
        By candidate q-vector and profile: how far the probability is from one end to the other.
    """

    normals: Floats
    models: Indices
    fractions: Floats


def enumerate_q(
    responses: pd.DataFrame,
    prior: QPrior,
    structure: Factors,
    draws: int = 100_000,
    seed: int = 0,
    hierarchy: Hierarchy = (),
) -> QPosterior:
    """Weigh every Q-matrix that the prior allows. The items are in the order of its rows.

    The parameters are integrated by 50 independent Metropolis chains, which begin in the prior and
    warm up for half as many `draws` again. A plain mean over the prior would serve ten people, but
    has too heavy a tail for thirty. A `hierarchy` names the attributes by their places. It binds
    the people, and not the q-vectors or the items' shapes.

    Examples
    --------
    >>> responses = pd.DataFrame([[1, 1], [0, 0]] * 5)
    >>> found = enumerate_q(responses, QPrior.sparse([[1, 0], [np.nan] * 2]), Factors(0), 200)
    >>> found.matrices[found.probabilities.argmax(), 1].tolist()
    [True, False]
    """
    rng = np.random.default_rng(seed)
    test, steps = EveryQ(responses, prior, structure, rng, hierarchy), max(draws // _CHAINS, 1)
    now, warm_up = test.draw(_CHAINS), max(steps // 2, _LEAST_WARM_UP)
    joint, visited = test.log_joint(now), [now.normals.copy()]
    totals, n_items = np.zeros(joint.shape), len(test.candidates)
    for step in range(warm_up + steps):
        if step < warm_up:
            recent = np.vstack(visited := [now.normals.copy(), *visited[:_MEMORY]])
            centre, root = recent.mean(axis=0), np.linalg.cholesky(np.cov(recent.T)).T
        if step % 2:
            tried, gain = (
                reduce(test.with_new_shape, rng.permutation(n_items)[:2], now),
                np.zeros(_CHAINS),
            )
        else:  # a step that is reversible under a normal approximation of the posterior
            before = (now.normals - centre) @ np.linalg.inv(root)
            angle = rng.uniform(0.2, 0.9, (_CHAINS, 1))
            after = np.cos(angle) * before + np.sin(angle) * rng.standard_normal(before.shape)
            tried = now._replace(normals=centre + after @ root)
            gain = (after**2 - before**2 - tried.normals**2 + now.normals**2).sum(axis=1) / 2
        then, heat = test.log_joint(tried), min(3 * (step + 1) / warm_up, 1) ** 2
        gain += heat * (logsumexp(then, axis=1) - logsumexp(joint, axis=1))
        taken = gain > -rng.exponential(size=_CHAINS)
        for kept, new in zip((*now, joint), (*tried, then), strict=True):
            kept[taken] = new[taken]
        if step >= warm_up:
            totals += softmax(joint, axis=1)
    return QPosterior(test.matrices, test.log_prior, totals / steps)


class EveryQ:
    """The parameters' prior, and the likelihoods of all the Q-matrices."""

    def __init__(
        self,
        responses: pd.DataFrame,
        prior: QPrior,
        structure: Factors,
        rng: np.random.Generator,
        hierarchy: Hierarchy = (),
    ) -> None:
        self.candidates, self.learnt, self.rng = prior.candidates(), LearntPrior(), rng
        sizes = [len(each) for each in self.candidates]
        if not 0 < (count := prod(sizes)) <= MOST_MATRICES:
            raise ValueError(f"There are {count:,} Q-matrices, and the limit is {MOST_MATRICES:,}.")
        self.matrices, self.n_abilities = np.array(list(product(*self.candidates))), structure.count
        self.log_prior, self.owners = (
            prior.log_density(self.matrices),
            np.repeat(range(len(sizes)), sizes),
        )
        q = pd.DataFrame(self.matrices[0].astype(int), responses.columns)
        self.problem = Problem(responses, q, hierarchy=hierarchy).collapsed()
        forms = [item_form(MODELS["GDINA"], width + 1) for width in range(q.shape[1])]
        self.shapes = [[shape_of(name, form) for name in self.learnt.models] for form in forms]
        self.places = []
        for row in np.vstack(self.candidates):
            form = forms[row.sum() - 1]
            patterns = form.pattern_of(self.problem.design.mastery[:, row])
            self.places.append((row.sum() - 1, form.latent_group_of_pattern[patterns]))

    def draw(self, size: int) -> Parameters:
        """From the prior."""
        design, learnt, count = self.problem.design, self.learnt, len(self.candidates)
        width = 4 + 2 * count + factors.n_normals(len(design.attribute_names), self.n_abilities)
        shares = self.rng.dirichlet(np.full(len(learnt.models), learnt.model_shape), size)
        models = self.rng.multinomial(1, shares, (count, size)).argmax(axis=2).T
        fractions = [self._fractions(item, of_item) for item, of_item in enumerate(models.T)]
        return Parameters(self.rng.standard_normal((size, width)), models, np.hstack(fractions))

    def with_new_shape(self, at: Parameters, item: int) -> Parameters:
        """Draw an item's model and fractions from their prior, given the other items' models."""
        models, fractions = at.models.copy(), at.fractions.copy()
        others = np.delete(models, item, axis=1)[..., None] == np.arange(len(self.learnt.models))
        odds = np.log(self.learnt.model_shape + others.sum(axis=1))
        models[:, item] = (odds + self.rng.gumbel(size=odds.shape)).argmax(axis=1)
        fractions[:, self.owners == item] = self._fractions(item, models[:, item])
        return Parameters(at.normals, models, fractions)

    def _fractions(self, item: int, models: Indices) -> Floats:
        """The candidates with as many attributes share a draw."""
        places, drawn = [self.places[each] for each in np.flatnonzero(self.owners == item)], {}
        for width in sorted({width for width, _ in places}):
            drawn[width] = np.empty((len(models), 2 ** (width + 1)))
            for place, shape in enumerate(self.shapes[width]):
                drawn[width][models == place] = shape.draw(int((models == place).sum()), self.rng)
        return np.stack([drawn[width][:, groups] for width, groups in places], axis=1)

    def log_joint(self, at: Parameters) -> Floats:
        """Draw x matrix: of Q and the answers, given the parameters."""
        learnt, count, answers = self.learnt, len(self.candidates), self.problem.answers
        of_middles, of_gaps, of_structure = np.split(at.normals, [2 + count, 4 + 2 * count], axis=1)
        m1, s1 = factors.population(of_middles[:, :2], np.array(learnt.middle))
        m2, s2 = factors.population(of_gaps[:, :2], np.array(learnt.gap))
        middles = m1 + s1 * of_middles[:, 2:]
        gaps = m2 - s2 * ndtri(ndtr(-of_gaps[:, 2:]) * ndtr(m2 / s2))
        ends = expit([middles - gaps / 2, middles + gaps / 2]).clip(FLOOR, 1 - FLOOR)
        right = np.empty(at.fractions.shape)
        for link in LINKS.values():
            some = np.array([shape.link is link for shape in self.shapes[0]])[
                at.models[:, self.owners]
            ]
            low, high = ends[..., self.owners][:, some, None]
            right[some] = between(link, low, high, at.fractions[some])
        parameters = factors.from_normals(of_structure, self.n_abilities, learnt)
        shares: Reals = factors.proportions(self.problem.design, parameters).astype(np.float32)
        # By answer, a missing one being -1.
        table = np.stack([1 - right, right, np.ones_like(right)], axis=1).astype(np.float32)
        found, weights = [], self.problem.row_weights.astype(np.float32)
        half = np.searchsorted(np.cumprod([*map(len, self.candidates)]), len(self.matrices) ** 0.5)
        step = max(_ENTRIES_AT_ONCE // (len(answers) * max(len(self.matrices), 64)), 1)
        for part in (slice(first, first + step) for first in range(0, len(table), step)):
            given: list[Reals] = [
                table[part, :, self.owners == item][:, answers[:, item]] for item in range(count)
            ]
            left = reduce(_combined, given[:half], shares[part, None, None])
            chances = left @ reduce(_combined, given[half:]).mT
            found.append(weights @ np.log(chances.reshape(*chances.shape[:2], -1) + _TINY))
        return self.log_prior + np.vstack(found)


def _combined(first: Reals, second: Reals) -> Reals:
    """Every pair of their candidates, which are the last axis but one."""
    pairs = first[:, :, :, None] * second[:, :, None]
    return pairs.reshape(*pairs.shape[:2], -1, pairs.shape[-1])
