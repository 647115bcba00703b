"""An item model, spelt out for the reduced patterns of one item."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np
import pandas as pd

from cdmref.arrays import Codes, Flags, Floats, Integers, read_only
from cdmref.errors import InputError
from cdmref.model.item_models import ItemModel, term_name
from cdmref.model.patterns import Lattice, lattice
from cdmref.model.predictors import Predictor, independent_columns
from cdmref.model.profiles import Prerequisites

# The block solver takes an entry below 1e-9 for zero, so a column's scale must be moderate.
_SMALLEST_COLUMN, _LARGEST_COLUMN = 1e-4, 1e4


@dataclass(frozen=True, eq=False)
class ItemForm:
    """An item model on a lattice of reduced patterns.

    Attributes
    ----------
    design
        Pattern x effect: the model says that link(probabilities) = design @ effects.
    terms
        The effects' names, with ``{0}``, ``{1}``, ... for the item's attributes.
    latent_of_pattern
        Patterns with the same row of the design are one latent group.
    """

    model: ItemModel
    lattice: Lattice
    design: Floats
    terms: tuple[str, ...]
    latent_of_pattern: Integers

    @property
    def patterns(self) -> Codes:
        """Pattern x required attribute."""
        return self.lattice.patterns

    @property
    def steps(self) -> Integers:
        """Pairs of patterns, the second with one attribute more, and that attribute."""
        return self.lattice.steps

    @cached_property
    def representatives(self) -> Integers:
        """Each latent group's first pattern."""
        return np.unique(self.latent_of_pattern, return_index=True)[1]

    @cached_property
    def named_patterns(self) -> Integers:
        """The same, but for the latent group of all attributes, which goes by that pattern."""
        named = self.representatives.copy()
        named[self.latent_of_pattern[-1]] = len(self.patterns) - 1
        return named

    @cached_property
    def n_latent(self) -> int:
        """How many distinct probabilities the item has."""
        return len(self.representatives)

    @cached_property
    def is_free(self) -> bool:
        """Whether each latent group has a probability of its own, as on a single attribute."""
        return not self.model.shared and len(self.terms) == self.n_latent

    @cached_property
    def edges(self) -> Integers:
        """Sorted pairs of latent groups, the first of which a monotone item keeps the lower."""
        pairs = self.latent_of_pattern[self.steps[:, :2]]
        return np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0)

    @cached_property
    def predictor(self) -> Predictor:
        """The item as a block of its own."""
        design = self.design[self.representatives]
        predictor = Predictor.ordered(self.model.link, design, np.zeros(len(design)), self.edges)
        if not predictor.is_free and predictor.start is None:
            raise InputError(
                f"Under the design of {self.model.name} for an item on {self.patterns.shape[1]} "
                f"attribute(s), no effects give probabilities on the {self.model.link.name} link. "
                "Does it lack an intercept?"
            )
        return predictor

    @cached_property
    def is_intercept(self) -> Flags:
        """Whether each effect is the same for all patterns."""
        return read_only((self.design == self.design[0]).all(axis=0))

    @cached_property
    def is_plain(self) -> bool:
        """Whether ``predictor`` is all there is to the item: no pattern is without effects."""
        return not self.model.shared and bool(self.design.any(axis=1).all())

    def term_names(self, attributes: Sequence[str]) -> list[str]:
        """Name the effects after the item's required attributes."""
        return [template.format(*attributes) for template in self._templates]

    @cached_property
    def _templates(self) -> list[str]:
        """Only an attribute's position in braces is filled in; other braces are text."""
        places = "|".join(map(str, range(self.patterns.shape[1])))
        doubled = (term.replace("{", "{{").replace("}", "}}") for term in self.terms)
        return [re.sub(rf"\{{(\{{({places})\}})\}}", r"\1", term) for term in doubled]


def item_form(model: ItemModel, n_required: int, prerequisites: Prerequisites = ()) -> ItemForm:
    """Spell out a model for an item with ``n_required`` attributes and their prerequisites."""
    return form_on(model, lattice(n_required, prerequisites))


def form_on(model: ItemModel, patterns: Lattice) -> ItemForm:
    """The same for a lattice. A user's design is asked for anew, as what it reads may change."""
    if model.is_built_in:
        return _built_in_form(model, patterns)
    design, terms = _checked_design(model, patterns)
    return _form(model, patterns, design.tobytes(), tuple(terms))


@cache
def _built_in_form(model: ItemModel, patterns: Lattice) -> ItemForm:
    design, terms = _checked_design(model, patterns)
    return _form.__wrapped__(model, patterns, design.tobytes(), tuple(terms))


@lru_cache(maxsize=1024)
def _form(model: ItemModel, patterns: Lattice, entries: bytes, terms: tuple[str, ...]) -> ItemForm:
    design = np.frombuffer(entries).reshape(-1, len(terms))
    if not model.shared:  # else only all its items together can tell which effects are needed
        kept = independent_columns(design)
        design, terms = design[:, kept], tuple(terms[column] for column in kept)
    _, first, latent = np.unique(design, axis=0, return_index=True, return_inverse=True)
    return ItemForm(model, patterns, design, terms, first.argsort().argsort()[latent])


def _checked_design(model: ItemModel, on: Lattice) -> tuple[Floats, list[str]]:
    patterns, (n_patterns, n_required) = on.patterns, on.patterns.shape
    given = model.design(patterns.astype(np.int64), *[on.roles] * model.reads_roles)
    subject = f"The design of {model.name} for an item on {n_required} attribute(s)"
    try:
        design = np.array(given, float) + 0.0  # no negative zeros
    except (TypeError, ValueError) as error:
        raise InputError(f"{subject} is no matrix of numbers ({error}).") from error
    if design.ndim != 2 or len(design) != n_patterns:
        raise InputError(
            f"{subject} has the shape {design.shape}. It needs {n_patterns} rows, one for each "
            "reduced pattern, and a column for each effect."
        )
    if not np.isfinite(design).all() or not design.any():
        raise InputError(f"{subject} must be finite, and not all zero.")
    sizes = abs(design).max(axis=0)
    if ((sizes > _LARGEST_COLUMN) | ((sizes > 0) & (sizes < _SMALLEST_COLUMN))).any():
        raise InputError(
            f"{subject} has a column whose largest entry is not between {_SMALLEST_COLUMN:g} and "
            f"{_LARGEST_COLUMN:g} in size. Rescale it; the fit is the same."
        )
    if isinstance(given, pd.DataFrame) and not isinstance(given.columns, pd.RangeIndex):
        if not given.columns.is_unique:
            raise InputError(f"{subject} gives two effects the same name.")
        return design, list(map(str, given.columns))
    if model.shared:
        raise InputError(
            f"{model.name} shares effects of the same name between items, so its design must be a "
            'DataFrame with named columns, such as "intercept" and "{0} slope".'
        )
    return design, [_name(*column, patterns) for column in enumerate(design.T)]


def _name(position: int, column: Floats, patterns: Codes) -> str:
    """A column that is a product of attributes is named after them, and any other by its place."""
    common = patterns[column != 0].all(axis=0).astype(np.int64)
    is_product = np.array_equal(column, (patterns >= common).all(axis=1))
    return term_name(common) if is_product else f"term {position + 1}"
