"""How attributes go together in the population."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from graphlib import CycleError, TopologicalSorter
from itertools import chain, combinations

import numpy as np

from cdmref._engine import layout
from cdmref._engine import structure as scoring
from cdmref._engine.layout import PROBABILITY_FLOOR
from cdmref.arrays import Codes, Floats
from cdmref.errors import InputError, choose, listing
from cdmref.model.profiles import all_profiles

type Hierarchy = Iterable[tuple[str, str]] | None

# An even grid integrates steep logistic curves far better than Gauss-Hermite points do.
_ABILITY_STEP, _FURTHEST_ABILITY = 0.15, 6.0
# Of an attribute in a hierarchy: see ``Structure._abilities``.
_LARGEST_INTERCEPT = 20.0
_MOST_SCORES = 2**25  # parameters x profiles
_MET = 1e-8  # the largest error in a proportion
_LOGITS_PER_PROBIT = 1.7
_RESTARTS, _MANY_PROFILES = 30, 256  # with more, the principal component is a safe guide
_PROFILES_PER_CALL = 8192


class Kind(Enum):
    """The models of the class proportions."""

    SATURATED = "saturated"
    INDEPENDENT = "independent"
    LOGLINEAR = "loglinear"
    HIGHER_ORDER = "higher-order"


@dataclass(frozen=True)
class Structure:
    """A model of the class proportions, over the profiles that a hierarchy allows.

    ``prerequisites`` holds every pair (prerequisite, attribute) that the hierarchy implies, as
    positions among the attributes.
    """

    kind: Kind = Kind.SATURATED
    prerequisites: tuple[tuple[int, int], ...] = ()

    def profiles(self, n_attributes: int) -> Codes:
        """The profiles that occur."""
        return allowed_profiles(n_attributes, self.prerequisites)

    def among(self, attributes: Sequence[int]) -> tuple[tuple[int, int], ...]:
        """The prerequisites within some attributes, numbered by position among them."""
        position = {attribute: index for index, attribute in enumerate(attributes)}
        pairs = (pair for pair in self.prerequisites if set(pair) <= position.keys())
        return tuple((position[first], position[second]) for first, second in pairs)

    def terms(self, n_attributes: int) -> list[tuple[int, ...]]:
        """The attributes of each log-linear term. A prerequisite pair's would repeat a main one."""
        mains: list[tuple[int, ...]] = [(attribute,) for attribute in range(n_attributes)]
        if self.kind is not Kind.LOGLINEAR:
            return [] if self.kind is Kind.SATURATED else mains
        linked = {tuple(sorted(pair)) for pair in self.prerequisites}
        return mains + [pair for pair in combinations(range(n_attributes), 2) if pair not in linked]

    def parameter_names(self, attributes: Sequence[str]) -> list[str]:
        """Names of the parameters; none for the saturated structure."""
        names = [
            ":".join(attributes[each] for each in term) for term in self.terms(len(attributes))
        ]
        if self.kind is not Kind.HIGHER_ORDER:
            return names
        return [f"{name} {role}" for role in ("intercept", "slope") for name in names]

    def for_kernels(self, profiles: Codes, n_populations: int) -> layout.Structure:
        """The same, as the M-step takes it."""
        terms = self.terms(profiles.shape[1])
        if len(terms) * len(profiles) > _MOST_SCORES:
            raise InputError(
                f"A {self.kind.value} structure on {profiles.shape[1]} attributes is too large: "
                f"the limit on terms x profiles is {_MOST_SCORES:,}."
            )
        columns: Floats = np.array([profiles[:, term].all(axis=1) for term in terms], float)
        nodes = self._abilities() if self.kind is Kind.HIGHER_ORDER else np.empty(0)
        return layout.Structure(
            n_populations,
            columns.reshape(len(terms), len(profiles)),
            nodes,
            np.exp(-(nodes**2) / 2),
            self.bounds(profiles.shape[1]),
        )

    def bounds(self, n_attributes: int) -> Floats:
        """On the size of each parameter. Only a higher-order structure has any."""
        intercepts = np.full(len(self.terms(n_attributes)), math.inf)
        if self.kind is not Kind.HIGHER_ORDER:
            return intercepts
        intercepts[self._linked] = _LARGEST_INTERCEPT
        return np.append(intercepts, np.full(n_attributes, scoring.STEEPEST_SLOPE))

    @property
    def _linked(self) -> list[int]:
        return sorted(set(chain.from_iterable(self.prerequisites)))

    def _abilities(self) -> Floats:
        """A grid that leaves out about 1e-9 of the people, whatever the parameters.

        Under a hierarchy only the allowed profiles count. Were they improbable at all ordinary
        abilities, their people would sit at the end of any grid. But the linked attributes can be
        made all 0 or all 1 by changing half of them at most, and at an ability of zero each change
        costs no more than the bound on an intercept. The grid reaches that much further down the
        normal density.
        """
        least_log_share = -_LARGEST_INTERCEPT * (len(self._linked) // 2)
        n_steps = round(math.sqrt(_FURTHEST_ABILITY**2 - 2 * least_log_share) / _ABILITY_STEP)
        return _ABILITY_STEP * np.arange(-n_steps, n_steps + 1, dtype=float)


def allowed_profiles(n_attributes: int, prerequisites: Iterable[tuple[int, int]]) -> Codes:
    """Every profile in which no attribute is mastered without its prerequisites."""
    profiles = all_profiles(n_attributes)
    for prerequisite, attribute in prerequisites:
        profiles = profiles[profiles[:, prerequisite] >= profiles[:, attribute]]
    return profiles


def log_proportion_scores(
    structure: layout.Structure, parameters: Floats, proportions: Floats
) -> Floats:
    """Population x parameter x profile: the derivatives of the log proportions."""
    space, scores = scoring.structure_space(structure), []
    space.parameters[:] = parameters
    for population, shares in enumerate(proportions):
        scoring.smooth(structure, space, population, shares.copy(), False)  # they are met already
        scores.append(space.scores.copy())
    return np.array(scores)


def recovered_parameters(structure: layout.Structure, proportions: Floats) -> Floats:
    """Population x parameter: those that come nearest to proportions given without any."""
    space = scoring.structure_space(structure)
    scoring.reset(structure, space)
    if (better := restarted_parameters(structure, proportions)) is not None:
        space.parameters[:] = better
    for population, shares in enumerate(proportions if space.parameters.size else ()):
        for _ in range(1 + len(shares) // _PROFILES_PER_CALL):  # each call's steps are limited
            scoring.smooth(structure, space, population, shares.copy(), False)
    return with_rising_ability(structure, space.parameters)


def with_rising_ability(structure: layout.Structure, parameters: Floats) -> Floats:
    """A copy whose higher-order slopes have a positive sum: their common sign is arbitrary."""
    turned = parameters.copy()
    slopes = turned[:, len(structure.terms) :]
    slopes *= np.copysign(1, slopes.sum(axis=1, keepdims=True))
    return turned


def restarted_parameters(structure: layout.Structure, proportions: Floats) -> Floats | None:
    """Where scoring must start in order to meet higher-order proportions; ``None`` if as usual.

    Their likelihood has local optima, chiefly in the signs of the slopes.
    """
    if not len(structure.nodes):
        return None
    space, rng = scoring.structure_space(structure), np.random.default_rng(0)
    scoring.reset(structure, space)
    usual, bounds = space.parameters.copy(), structure.bounds
    found = usual.copy()
    for population, shares in enumerate(proportions):
        least = math.inf
        for start in chain([usual[population]], _other_starts(structure.terms, shares, rng)):
            space.parameters[population], fitted = start.clip(-bounds, bounds), shares.copy()
            scoring.smooth(structure, space, population, fitted, False)
            if (miss := abs(fitted - shares).max()) < least / 2:
                if least < math.inf:
                    found[population] = space.parameters[population]
                least = miss
            if least < _MET:
                break
    return None if (found == usual).all() else found


def _other_starts(states: Floats, shares: Floats, rng: np.random.Generator) -> Iterator[Floats]:
    """Slopes signed as the attributes' first principal component, and then random ones."""
    mastery = np.clip(states @ shares, PROBABILITY_FLOOR, 1 - PROBABILITY_FLOOR)
    deviations = (states - mastery[:, None]) / np.sqrt(mastery * (1 - mastery))[:, None]
    signs = np.copysign(1, np.linalg.eigh(deviations * shares @ deviations.T)[1][:, -1])
    for turn in range(_RESTARTS if len(shares) <= _MANY_PROFILES else 2):
        slopes = signs * (1 + 2 * turn) if turn < 3 else rng.uniform(-6, 6, len(signs))
        yield np.concatenate(
            [np.log(mastery / (1 - mastery)) * np.hypot(1, slopes / _LOGITS_PER_PROBIT), slopes]
        )


def read_structure(name: str, hierarchy: Hierarchy, attributes: Sequence[str]) -> Structure:
    """Check the ``structure`` and ``hierarchy`` options of a fit."""
    kind = choose("structure", name, {kind.value: kind for kind in Kind})
    structure = Structure(kind, () if hierarchy is None else _implied(hierarchy, attributes))
    if kind is Kind.HIGHER_ORDER:
        free = len(structure.profiles(len(attributes))) - 1
        if 2 * len(attributes) > free:
            raise InputError(
                f"A higher-order structure has {2 * len(attributes)} parameters here, but there "
                f"are only {free} free class proportions. Use the saturated structure."
            )
    return structure


def _implied(
    hierarchy: Iterable[tuple[str, str]], attributes: Sequence[str]
) -> tuple[tuple[int, int], ...]:
    before: dict[str, set[str]] = {attribute: set() for attribute in attributes}
    for pair in hierarchy if isinstance(hierarchy, Iterable) else [hierarchy]:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"hierarchy needs pairs (prerequisite, attribute), not {pair!r}.")
        if unknown := [name for name in pair if str(name) not in before]:
            raise InputError(
                f"hierarchy names {listing(unknown)}, but the attributes are {listing(attributes)}."
            )
        before[str(pair[1])].add(str(pair[0]))
    try:
        order = list(TopologicalSorter(before).static_order())
    except CycleError as error:
        raise InputError(f"hierarchy goes in a circle: {' -> '.join(error.args[1])}.") from error
    for attribute in order:
        before[attribute].update(*[before[direct] for direct in before[attribute]])
    index = attributes.index
    return tuple(sorted((index(each), index(name)) for name in before for each in before[name]))
