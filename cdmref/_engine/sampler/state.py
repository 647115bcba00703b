"""The posterior that all chains share, and what each chain holds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cdmref._engine.estep import EStepSpace, estep_space
from cdmref._engine.layout import Answers, Classes, Structure
from cdmref._engine.sampler.classes import OF_STRUCTURE, ClassPrior, ClassSpace, ClassState
from cdmref._engine.sampler.items import ItemSpace
from cdmref._engine.sampler.layout import N_ENDS, Candidates, Items, ItemState
from cdmref._engine.sampler.profiles import People, ProfileSpace
from cdmref._engine.sampler.variates import Stream
from cdmref._engine.structure import StructureSpace
from cdmref.arrays import Codes, Floats, Integers, Singles


class Target(NamedTuple):
    """The data and the prior."""

    classes: Classes
    answers: Answers
    people: People
    forms: Candidates
    items: Items
    hyperprior: Floats
    class_prior: ClassPrior
    structure: Structure  # without terms if there is none, or if Python moves it


class MarginalSpace(NamedTuple):
    """The arrays of the move in ``marginal.py``."""

    by_group: tuple[int, int]  # its Gamma variables, and the parameters of its structure
    metric: Floats  # lower triangular, and whitens the gradient; empty until it is learnt
    step: Floats
    position: Floats
    momentum: Floats
    gradient: Floats
    headers: Integers  # by block: its candidate
    shapes: Floats  # in the places of the blocks' latent groups
    probabilities: Floats
    counts: Floats
    e_step: EStepSpace


class Chain(NamedTuple):
    """A chain's state, and its scratch arrays."""

    probabilities: Floats  # the engine's buffer
    items: ItemState
    classes: ClassState
    stream: Stream
    n_sweeps: Integers
    counts: Floats  # answer x latent group
    profile_space: ProfileSpace
    item_space: ItemSpace
    class_space: ClassSpace
    structure_space: StructureSpace
    marginal: MarginalSpace


class Kept(NamedTuple):
    """Room for draws, which come first on every axis."""

    right: Singles
    proportions: Singles
    structure: Singles
    population: Singles
    sizes: Singles
    models: Codes
    loglik: Floats
    gradients: Singles  # without columns unless a metric is being learnt
    required: NDArray[np.int16]  # item x place: its attributes, and then -1; only where Q moves


def marginal_space(target: Target) -> MarginalSpace:
    """Allocate what that move needs."""
    classes, items, prior = target.classes, target.items, target.class_prior
    n_gammas = 0 if prior.kind == OF_STRUCTURE else len(prior.shapes)
    n_terms = len(prior.means) if len(target.structure.terms) else 0
    size = N_ENDS * int(items.blocks["has_ends"].sum()) + classes.n_groups * (n_gammas + n_terms)
    position, momentum, gradient = np.zeros((3, size))
    probabilities, counts = np.empty((2, 2 * classes.n_latent + len(classes.of_profile)))
    return MarginalSpace(
        (n_gammas, n_terms), np.empty((0, 0)), np.ones(1), position, momentum, gradient,
        np.empty(len(items.blocks), np.int64), np.empty(len(items.latent_groups)),
        probabilities, counts, estep_space(classes, target.answers, 1, 1),
    )  # fmt: skip
