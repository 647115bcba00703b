"""Priors on item probabilities and class proportions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from types import MappingProxyType

import numpy as np
import pandas as pd

from cdmref.arrays import Floats
from cdmref.errors import InputError
from cdmref.model.specification import Specification, in_order

type Shapes = tuple[float, float]

_ITEMS_SHOWN = 8


@dataclass(frozen=True)
class Prior:
    """Beta priors on the item probabilities and a Dirichlet prior on the class proportions.

    Whatever is left out takes the method's default. For BM and BMM (Ma and Jiang, 2021) that is
    Beta(1.5, 2.5), Beta(2, 2) and Beta(2.5, 1.5) for none, some and all of an item's attributes,
    with no prior on the classes. For VB it is Beta(1 + m/M, 2 - m/M) for m attributes mastered,
    where M is the most that any item requires, and Dirichlet(1).

    Parameters
    ----------
    none, some, all
        Beta shapes ``(a, b)`` for people with none, some or all of an item's attributes. The lower
        group of a DINA or DINO item takes ``none`` and the upper ``all``.
    items
        Shapes for single items or patterns: ``{"E1": (2, 2), ("E3", "10"): (1, 4)}``.
    classes
        The Dirichlet concentration: one number, or one for each profile.

    Examples
    --------
    >>> Prior(none=(5, 17), all=(17, 5), classes=2).none
    (5.0, 17.0)
    """

    none: Shapes | None = None
    some: Shapes | None = None
    all: Shapes | None = None
    items: Mapping[str | tuple[str, str], Shapes] = field(default_factory=dict)
    classes: float | Mapping[str, float] | pd.Series | None = None

    def __post_init__(self) -> None:
        for name in ("none", "some", "all"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, _shapes(getattr(self, name), name))
        if not isinstance(self.items, Mapping):
            raise InputError("The prior's items must map items or (item, pattern) to shapes.")
        items = {key: _shapes(shapes, repr(key)) for key, shapes in self.items.items()}
        object.__setattr__(self, "items", MappingProxyType(items))
        if isinstance(self.classes, Mapping | pd.Series):
            by_profile = {key: _positive(value, "classes") for key, value in self.classes.items()}
            object.__setattr__(self, "classes", MappingProxyType(by_profile))
        elif self.classes is not None:
            object.__setattr__(self, "classes", _positive(self.classes, "classes"))

    def __reduce__(self) -> tuple[object, ...]:
        classes = dict(self.classes) if isinstance(self.classes, Mapping) else self.classes
        return Prior, (self.none, self.some, self.all, dict(self.items), classes)


@dataclass(frozen=True, eq=False)
class PriorShapes:
    """A prior spelt out: Beta(a, b) by cell, and the Dirichlet by population and profile.

    Without a prior on the classes its shapes are one, and it adds nothing to the objective.
    """

    a: Floats
    b: Floats
    dirichlet: Floats
    on_classes: bool

    def vector(self) -> Floats:
        """The shapes in the kernels' layout."""
        return np.concatenate([self.b, self.a, self.dirichlet.ravel()])

    def log_constant(self) -> float:
        """The logarithm of the densities' normalising constants."""
        constant = _log_gamma_sum(self.a + self.b) - _log_gamma_sum(self.a) - _log_gamma_sum(self.b)
        if self.on_classes:
            constant += _log_gamma_sum(self.dirichlet.sum(axis=1)) - _log_gamma_sum(self.dirichlet)
        return constant


def spell_out(prior: Prior, specification: Specification, variational: bool) -> PriorShapes:
    """Give every cell and profile its shapes, filling in the method's defaults."""
    mastered, required = specification.n_mastered, specification.n_required
    none, full = mastered == 0, mastered == required
    if variational:
        share = np.where(specification.is_merged, full, mastered / required.max())
        shapes = np.column_stack([1 + share, 2 - share])
    else:
        lean = 0.5 * full - 0.5 * none
        shapes = np.column_stack([2 + lean, 2 - lean])
    for groups, given in ((none, prior.none), (~none & ~full, prior.some), (full, prior.all)):
        if given is not None:
            shapes[groups] = given
    for key in sorted(prior.items, key=lambda key: isinstance(key, tuple)):  # patterns win
        shapes[_groups_named(key, specification, none | full)] = prior.items[key]
    own = ~specification.is_merged | none | full
    by_cell = np.empty((2, specification.n_cells))
    by_cell[:, specification.cell_of_group[:, own]] = shapes[own].T[:, None]

    dirichlet = np.ones((len(specification.populations), len(specification.profiles)))
    if isinstance(prior.classes, Mapping | pd.Series):
        by_profile = pd.Series(dict(prior.classes))
        dirichlet *= in_order(by_profile, specification.profile_names, "The prior")
    elif prior.classes is not None:
        dirichlet *= prior.classes
    result = PriorShapes(
        by_cell[0], by_cell[1], dirichlet, variational or prior.classes is not None
    )
    if not variational and (least := result.vector().min()) < 1:
        raise InputError(
            f"The prior has a shape of {least:g}. A density with a shape below 1 has no mode, so "
            "BM and BMM cannot use it; raise the shape, or use VB."
        )
    return result


def describe_prior(prior: Prior, specification: Specification, variational: bool) -> dict[str, str]:
    """The prior in words, with the method's defaults filled in."""
    general = spell_out(replace(prior, items={}), specification, variational)
    shapes = np.column_stack([general.a, general.b])[specification.cell_of_group[0]]
    none, full = specification.n_mastered == 0, specification.n_mastered == specification.n_required
    parts = []
    for name, groups in (
        ("none", none),
        ("some", ~(none | full | specification.is_merged)),
        ("all", full),
    ):
        if distinct := sorted(set(map(tuple, shapes[groups].tolist()))):
            ends = dict.fromkeys(_beta(each) for each in (distinct[0], distinct[-1]))
            parts.append(f"{' to '.join(ends)} with {name}")
    named = [
        f"{_beta(own)} for {key if isinstance(key, str) else ' '.join(key)}"
        for key, own in prior.items.items()
    ]
    if (hidden := len(named) - _ITEMS_SHOWN) > 0:
        named[_ITEMS_SHOWN:] = [f"and {hidden} more in prior_shapes"]
    low, high = general.dirichlet.min(), general.dirichlet.max()
    dirichlet = f"Dirichlet({low:g})" if low == high else f"Dirichlet, shapes {low:g} to {high:g}"
    return {
        "Item prior": "; ".join([f"{', '.join(parts)} of an item's attributes", *named]),
        "Class prior": dirichlet if general.on_classes else "none",
    }


def _beta(shapes: Shapes) -> str:
    return f"Beta({shapes[0]:.4g}, {shapes[1]:.4g})"


def _groups_named(
    key: str | tuple[str, str], specification: Specification, extreme: np.ndarray
) -> slice | int:
    if not isinstance(key, tuple):
        if key not in specification.q.items:
            raise InputError(f"The prior names item {key!r}, which the Q-matrix does not have.")
        return specification.item_slices[specification.q.items.index(key)]
    if len(key) != 2 or key not in specification.pattern_index:
        raise InputError(f"The prior names {key!r}, which is no (item, pattern) of the Q-matrix.")
    group = specification.pattern_index.tolist().index(key)
    if specification.is_merged[group] and not extreme[group]:
        raise InputError(
            f"The prior names {key!r}, but that item has only a lower and an upper group. "
            "Set them through its patterns of all zeros and all ones."
        )
    return group


def _shapes(given: object, where: str) -> Shapes:
    if not isinstance(given, tuple | list | np.ndarray) or len(given) != 2:
        raise InputError(f"The prior for {where} must be two Beta shapes (a, b), not {given!r}.")
    return _positive(given[0], where), _positive(given[1], where)


def _positive(value: object, where: str) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"The prior for {where} holds {value!r}; shapes must be positive numbers.")
    return float(value)


def _log_gamma_sum(shapes: Floats) -> float:
    return math.fsum(map(math.lgamma, shapes.ravel().tolist()))
