"""People's attributes and abilities under `Factors`, drawn one attribute at a time."""

import numpy as np
from scipy.special import expit

from .arrays import Floats, Indices, Reals
from .blocks import FLOOR
from .factors import is_able
from .problem import MISSING, N_CATEGORIES, Problem
from .states import States

_FIRST_SWEEPS, _MOST_SWEEPS = 8, 256
_SETTLED_WITHIN = 3.0  # Monte Carlo errors
_TYPICAL_VARIANCE = 0.2  # of a mastery given its logit; it only shapes proposals


class People:
    """A Markov chain for each of some rows of a problem, under each of many draws.

    No profile is listed. `mastery` and `abilities` are draw x person x attribute or ability.

    Examples
    --------
    >>> import pandas as pd
    >>> from cdmref_oracle import Factors, draw_states
    >>> q = pd.DataFrame([[1, 1]])
    >>> problem = Problem(pd.DataFrame([[1], [0]]), q, monotone=True, structure=Factors(1))
    >>> People(problem, np.arange(2), draw_states(problem, 5)).sweep().shape
    (5, 2, 2)
    """

    def __init__(
        self, problem: Problem, rows: Indices, states: States, seed: int | np.random.Generator = 0
    ) -> None:
        design, self.rng = problem.design, np.random.default_rng(seed)
        self.design, groups = design, problem.group_of_row[rows]
        self.members = [np.flatnonzero(groups == group) for group in range(design.n_groups)]
        # An item has a cell for each binary number that its attributes can spell, allowed or not.
        widths = np.array([len(item.attributes) for item in design.items])
        firsts, bits = np.cumsum(2**widths) - 2**widths, np.zeros(problem.q.shape, np.int32)
        cells = np.zeros((design.n_groups, (2**widths).sum()), np.intp)
        by_group = design.latent_group_of_pattern.reshape(design.n_groups, -1)
        for item, first, values in zip(design.items, firsts, bits, strict=True):
            values[item.attributes] = 2 ** np.arange(len(item.attributes))
            spelt = first + item.form.patterns @ values[item.attributes]
            cells[:, spelt] = by_group[:, item.patterns]
        self.cells, answers = cells.ravel(), problem.answers[rows]
        people, items = np.nonzero(answers != MISSING)
        places = (answers[people, items] * np.intp(len(cells)) + groups[people]) * cells.shape[1]
        starts = np.arange(len(states)) * N_CATEGORIES * cells.size
        # Answer x draw: where its log-probability is, in a table of draw x answer x cell.
        self.places = (places + firsts[items])[:, None].astype(np.int32) + starts.astype(np.int32)
        self.person, self.bearing = people, []
        for values in bits.T:
            some = np.flatnonzero(values[items])
            self.bearing.append((some, people[some], values[items[some], None]))
        self.mastery = np.zeros((len(states), len(rows), len(bits.T)), bool)
        self.adopt(states)
        shape = len(states), len(rows), self.parameters.shape[2] - 1
        self.abilities = self.rng.standard_normal(shape, np.float32)

    def adopt(self, states: States) -> None:
        """Go on under other parameters."""
        right = states.probabilities[:, self.cells].clip(FLOOR, 1 - FLOOR)
        self.logs = np.log(np.stack([1 - right, right], axis=1)).astype(np.float32).ravel()
        shape = *states.structure.shape[:2], -1, self.mastery.shape[2]
        self.parameters = states.structure.reshape(shape).astype(np.float32)

    def logits(self) -> Reals:
        """Draw x person x attribute."""
        found = np.empty(self.mastery.shape, np.float32)
        for group, people in enumerate(self.members):
            intercepts, slopes = np.split(self.parameters[:, group], [1], axis=1)
            found[:, people] = intercepts + self.abilities[:, people] @ slopes
        return found

    def sweep(self) -> Reals:
        """Redraw each attribute and move the abilities. Give the chances of those draws."""
        logits, chances = self.logits(), np.empty(self.mastery.shape, np.float32)
        for attribute, (answers, people, bits) in enumerate(self.bearing):
            without = self.places[answers] - bits * self.mastery[..., attribute].T.copy()[people]
            odds = self.prior_odds(logits, attribute)
            odds += self._gains(people, without, without + bits)
            chances[..., attribute] = chance = expit(odds)
            self.mastery[..., attribute] = drawn = self.rng.random(odds.shape) < chance
            self.places[answers] = without + bits * drawn.T.copy()[people]
        if self.abilities.size:
            self._move_abilities()
            self._leap(None)
        if self.design.prerequisites:
            self._leap(int(self.rng.choice(self.design.precedes.any(axis=1).nonzero()[0])))
        return chances

    def _gains(self, people: Indices, before: Indices, after: Indices) -> Reals:
        """Draw x person: what some of their answers' log-likelihood gains at other `places`."""
        found, firsts = (
            np.zeros(self.mastery.shape[:2]),
            np.flatnonzero(np.diff(people, prepend=-1)),
        )
        if len(people):
            gains = self.logs.take(after) - self.logs.take(before)
            found[:, people[firsts]] = np.add.reduceat(gains, firsts).T
        return found

    def _move_abilities(self) -> None:
        for group, people in enumerate(self.members):
            intercepts, slopes = np.split(self.parameters[:, group], [1], axis=1)
            mastery, now = self.mastery[:, people], self.abilities[:, people]
            data = mastery, is_able(self.design, mastery), slopes, intercepts
            self.abilities[:, people] = regress(now, *data, np.zeros(1), np.ones(1), self.rng)

    def _leap(self, prerequisite: int | None) -> None:
        """Move the abilities, or else a prerequisite, and let the attributes follow.

        Steep slopes and hierarchies leave no way there by one attribute at a time. An attribute is
        passed if a uniform variable lies below its chance, and the others' variables are held.
        """
        rng, before, chances = self.rng, self.abilities, expit(self.logits())
        lowest = chances * (is_able(self.design, self.mastery) & ~self.mastery)
        highest = np.where(self.mastery, chances, 1)
        uniforms = lowest + (highest - lowest) * rng.random(chances.shape, np.float32)
        if prerequisite is None:  # a step that keeps the abilities' prior
            angle = rng.uniform(0, np.pi / 2, (*before.shape[:2], 1))
            tried = np.cos(angle) * before + np.sin(angle) * rng.standard_normal(before.shape)
            self.abilities = tried.astype(np.float32)
        else:
            uniforms[..., prerequisite] = rng.random(uniforms.shape[:2])
        passed = uniforms < expit(self.logits())
        mastery, places = passed.copy(), self.places.copy()
        for first, then in np.argwhere(self.design.precedes):
            mastery[..., then] &= passed[..., first]
        changes = (mastery.view(np.int8) - self.mastery.view(np.int8)).T.copy()
        for (answers, people, bits), change in zip(self.bearing, changes, strict=True):
            places[answers] += bits * change[people]
        gains = self._gains(self.person, self.places, places)
        refused = gains < -rng.exponential(size=gains.shape)
        self.abilities[refused], mastery[refused] = before[refused], self.mastery[refused]
        self.mastery, self.places = mastery, np.where(refused.T[self.person], self.places, places)

    def prior_odds(self, logits: Reals, attribute: int) -> Reals:
        """Draw x person: the log odds of mastery, given the abilities and the other attributes."""
        odds, precedes = logits[..., attribute].copy(), self.design.precedes
        for later in np.flatnonzero(precedes[attribute]):
            others = precedes[:, later] & (np.arange(len(precedes)) != attribute)
            # Mastery would open the way to the later attribute, which must then have been failed.
            odds -= self.mastery[..., others].all(axis=2) * np.logaddexp(0, logits[..., later])
            odds[self.mastery[..., later]] = np.inf
        odds[~self.mastery[..., precedes[:, attribute]].all(axis=2)] = -np.inf
        return odds

    def settle(self) -> bool:
        """Double the sweeps until their second half changes no total; False if none does."""
        done, before = 0, None
        for wanted in _FIRST_SWEEPS << np.arange((_MOST_SWEEPS // _FIRST_SWEEPS).bit_length()):
            for _ in range(wanted - done):
                self.sweep()
            done, now = wanted, self._totals()
            if before is not None:
                changes = now - before  # given the parameters, the draws are independent
                errors = np.sqrt((changes**2).sum(axis=1))
                if (abs(changes.sum(axis=1)) <= _SETTLED_WITHIN * errors).all():
                    return True
            before = now
        return False

    def _totals(self) -> Reals:
        """Of what drives the parameters: total x draw."""
        parts = self.mastery, self.abilities**2, self.logits() * (self.mastery - np.float32(0.5))
        totals = [each.sum(axis=(1, 2), dtype=float) for each in parts]
        return np.array([*totals, self.logs.take(self.places).sum(axis=0, dtype=float)])

    def counts(self) -> Floats:
        """Answer x draw x latent group."""
        by_cell = np.bincount(self.places.ravel(), minlength=len(self.logs))
        found = np.zeros((N_CATEGORIES, len(self.mastery), len(self.design.held)))
        np.add.at(
            found.T,
            self.cells,
            by_cell.reshape(-1, N_CATEGORIES, len(self.cells)).transpose(2, 0, 1),
        )
        return found


def regress(
    values: Reals,
    outcomes: np.ndarray,
    counted: np.ndarray,
    predictors: Reals,
    offsets: Reals | float,
    mean: Reals,
    sd: Reals,
    rng: np.random.Generator,
) -> Reals:
    """One Metropolis-adjusted Langevin step, for many logistic regressions with normal priors.

    `values` is draw x regression x coefficient, `outcomes` and `counted` are draw x regression x
    case, and `predictors` is draw x coefficient x case.
    """
    precision = _TYPICAL_VARIANCE * predictors @ predictors.mT + np.eye(values.shape[2]) / sd**2
    root = np.linalg.inv(np.linalg.cholesky(precision))
    step = rng.uniform(0.5, 1.5, (*values.shape[:2], 1))

    def density_and_drift(at: Reals) -> tuple[Reals, Reals]:
        logits = at.astype(np.float32) @ predictors + offsets
        softplus = np.maximum(logits, 0) + np.log1p(np.exp(-abs(logits)))
        density = (counted * (outcomes * logits - softplus)).sum(axis=2, dtype=float)
        slope = (counted * (outcomes - np.exp(logits - softplus))) @ predictors.mT
        drift = step / 2 * (slope - (at - mean) / sd**2) @ root.mT
        return density - (((at - mean) / sd) ** 2).sum(axis=2) / 2, drift

    (now, drift), noise = density_and_drift(values), rng.standard_normal(values.shape)
    tried = values + step * (drift + noise) @ root
    then, back = density_and_drift(tried)
    gain = then - now + (noise**2 - (drift + noise + back) ** 2).sum(axis=2) / 2
    return np.where((gain > -rng.exponential(size=gain.shape))[..., None], tried, values)
