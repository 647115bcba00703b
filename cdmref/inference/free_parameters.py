"""A model's free parameters, and how its probabilities and proportions depend on them.

The *values* of a model are the probability of a right answer in each cell, and then each
population's class proportions: the kernels' vector without its wrong answers. The *free
parameters* are, for each unit, its cells' probabilities or its additive effects; and then, for
each population, its structure's parameters, or else every proportion but the largest.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np
from scipy import sparse

from cdmref._engine.layout import CELLWISE
from cdmref.arrays import Flags, Floats, Integers
from cdmref.estimation.problem import Solution
from cdmref.estimation.search import BOUNDARY
from cdmref.inference.products import from_blocks
from cdmref.model.item_models import ItemForm
from cdmref.model.specification import Specification
from cdmref.model.structures import Kind, log_proportion_scores

NO_PAIRS = np.empty((0, 2), np.int64)
_TIE = 1e-8


@dataclass(frozen=True, eq=False)
class Units:
    """The units of one form. Arrays have the unit first."""

    form: ItemForm
    cells: Integers
    parameters: Integers


@lru_cache(maxsize=4)
def units_by_form(specification: Specification) -> list[Units]:
    """All units, so that those of a form can be handled at once."""
    members: dict[ItemForm, list[int]] = {}
    for unit, item in enumerate(specification.item_of_unit):
        members.setdefault(specification.forms[item], []).append(unit)
    return [
        Units(
            form,
            specification.first_cell[units, None] + np.arange(form.n_cells),
            _first_parameter(specification)[units, None] + np.arange(len(form.effects)),
        )
        for form, units in members.items()
    ]


@lru_cache(maxsize=4)
def _first_parameter(specification: Specification) -> Integers:
    sizes = [len(specification.forms[item].effects) for item in specification.item_of_unit]
    return np.cumsum([0, *sizes])


@dataclass(frozen=True, eq=False)
class FreeParameters:
    """The free parameters of a specification, at ``estimates`` in the kernels' layout.

    ``structural`` are the structure's parameters behind them, by population.
    Of saturated proportions, only the ``moving`` ones (population x profile) are parameters; by
    default all. With ``items_only`` the proportions have no parameters under any structure.
    """

    specification: Specification
    estimates: Floats
    structural: Floats
    moving: Flags | None = None
    items_only: bool = False

    @classmethod
    def of(cls, specification: Specification, solution: Solution) -> "FreeParameters":
        """Those of a solution."""
        return cls(specification, solution.estimates, solution.structural)

    def __len__(self) -> int:
        return self.jacobian.shape[1]

    @property
    def values(self) -> Floats:
        """The cells' probabilities, and then the proportions."""
        return self.estimates[self.specification.n_cells :]

    @property
    def proportions(self) -> Floats:
        """Population x profile."""
        shares = self.values[self.specification.n_cells :]
        return shares.reshape(len(self.specification.populations), -1)

    @cached_property
    def unit_slices(self) -> list[slice]:
        """Each unit's stretch of the free parameters."""
        return [slice(*ends) for ends in pairwise(_first_parameter(self.specification).tolist())]

    @property
    def n_item_parameters(self) -> int:
        """How many free parameters come before those of the proportions."""
        return int(_first_parameter(self.specification)[-1])

    @cached_property
    def jacobian(self) -> sparse.csr_array:
        """Value x free parameter."""
        stacks = [
            (own.cells, own.parameters, self._derivatives(own.form, own.cells))
            for own in self._kinds
        ]
        size, n_profiles = self.n_item_parameters, self.proportions.shape[1]
        for population, shares in enumerate(() if self.items_only else self.proportions):
            rows = self.specification.n_cells + population * n_profiles + np.arange(n_profiles)
            if self._is_structured:
                block = self.profile_scores[population] * shares[:, None]
                stacks.append((rows[None], size + np.arange(block.shape[1])[None], block[None]))
                size += block.shape[1]
            else:
                free = rows != (largest := rows[shares.argmax()])
                free &= True if self.moving is None else self.moving[population]
                pairs = np.column_stack([rows[free], np.full(free.sum(), largest)])
                signs = np.broadcast_to([[1.0], [-1.0]], (len(pairs), 2, 1))
                stacks.append((pairs, size + np.arange(len(pairs))[:, None], signs))
                size += len(pairs)
        return from_blocks(stacks, (len(self.values), size))

    @cached_property
    def profile_scores(self) -> Floats:
        """Population x profile x parameter of a structure: derivatives of the log proportions."""
        structure = self.specification.design.structure
        return log_proportion_scores(structure, self.structural, self.proportions).swapaxes(1, 2)

    @property
    def probability_jacobian(self) -> Floats:
        """Population x group x free parameter."""
        return self.jacobian.toarray()[self.specification.cell_of_group]

    @property
    def proportion_jacobian(self) -> Floats:
        """Population x profile x free parameter."""
        rows = self.jacobian[self.specification.n_cells :].toarray()
        return rows.reshape(*self.proportions.shape, -1)

    @cached_property
    def on_boundary(self) -> Flags:
        """Whether each value is within 1e-5 of 0 or 1."""
        return (self.values < BOUNDARY) | (self.values > 1 - BOUNDARY)

    @property
    def cells_on_boundary(self) -> Flags:
        """The same for the cells alone."""
        return self.on_boundary[: self.specification.n_cells]

    @cached_property
    def tied_edges(self) -> Integers:
        """Pairs of cells that monotonicity orders and that have the same probability."""
        design = self.specification.design
        edges = np.column_stack([design.edge_lower, design.edge_upper]).astype(np.int64)
        return edges[abs(np.diff(self.values[edges])[:, 0]) < _TIE]

    @property
    def leaders(self) -> Integers:
        """Population x profile: the commonest of the profiles that no item tells from it."""
        classes = self.specification.class_of_profile
        order = np.lexsort((-self.proportions, np.broadcast_to(classes, self.proportions.shape)))
        sizes = np.bincount(classes)
        return order[:, (sizes.cumsum() - sizes)[classes]]

    @cached_property
    def twins(self) -> Integers:
        """Pairs of values: a proportion that is off the boundary but not moving, and its leader."""
        if self.moving is None or self.items_only or self._is_structured:
            return NO_PAIRS
        first = self.specification.n_cells
        twins = np.flatnonzero(~self.moving.ravel() & ~self.on_boundary[first:])
        if not len(twins):
            return NO_PAIRS
        leaders = twins - twins % self.moving.shape[1] + self.leaders.ravel()[twins]
        return first + np.column_stack([twins, leaders])

    @property
    def is_linear(self) -> bool:
        """Whether the values are linear in the parameters, so that ``curvature`` is zero."""
        return not self._has_structure and all(own.form.solver == CELLWISE for own in self._kinds)

    def gradient(self, counts: Floats) -> Floats:
        """Of the sum of counts x log estimates."""
        return self._in_values(counts / self.estimates, -1) @ self.jacobian

    def outer(self, counts: Floats) -> sparse.csr_array:
        """The outer product of the scores of such counts, each taken as an observation alone."""
        scaled, weights = self.jacobian.copy(), self._in_values(counts / self.estimates**2, 1)
        scaled.data *= np.repeat(weights, np.diff(scaled.indptr))
        scaled.eliminate_zeros()
        return scaled.T.tocsr() @ self.jacobian

    def curvature(self, counts: Floats) -> sparse.csr_array:
        """The chain rule's second term: sum over values of gradient x second derivatives."""
        gradient, stacks = self._in_values(counts / self.estimates, -1), []
        for own in self._kinds:
            if own.form.solver != CELLWISE:
                bends = own.form.model.link.bend(self.values[own.cells]) * gradient[own.cells]
                blocks = own.form.design.T @ (own.form.design * bends[..., None])
                stacks.append((own.parameters, own.parameters, blocks))
        if self._has_structure:
            by_population = enumerate(self.specification.split(counts)[2])
            blocks = np.array([self._structure_curvature(*own) for own in by_population])
            places = np.arange(self.n_item_parameters, len(self)).reshape(blocks.shape[:2])
            stacks.append((places, places, blocks))
        return from_blocks(stacks, (len(self), len(self)))

    def directions(self, held: Flags, ties: Integers) -> sparse.csr_array:
        """Direction x free parameter: the ways to move that keep ``held`` cells and ``ties``."""
        pairs = zip(self._kinds, self.item_directions(held, ties), strict=True)
        stacks = [(own.parameters, own.parameters, rows) for own, rows in pairs]
        others = np.arange(self.n_item_parameters, len(self))[:, None]
        if self._has_structure:
            bounds = self.specification.design.structure.bounds
            others = others[(abs(self.structural) < bounds).ravel()]
        stacks.append((others, others, np.ones((len(others), 1, 1))))
        square = from_blocks(stacks, (len(self), len(self)))
        starts = np.unique(square.indptr)  # without the empty rows
        return sparse.csr_array((square.data, square.indices, starts), (len(starts) - 1, len(self)))

    def item_directions(self, held: Flags, ties: Integers) -> list[Floats]:
        """For each form, unit x direction x parameter, made square by directions of zeros.

        A bound that the parameters reach only at infinity, such as a logit's, constrains nothing.
        """
        stacks, tied = [], np.zeros_like(held)
        tied[ties] = True
        for own in self._kinds:
            size = own.parameters.shape[1]
            stack, constrained = np.eye(size)[None].repeat(len(own.cells), axis=0), tied[own.cells]
            if own.form.solver == CELLWISE:
                stack[held[own.cells]] = 0.0
            else:
                constrained |= held[own.cells]
            units = np.flatnonzero(constrained.any(axis=1))
            derivatives = self._derivatives(own.form, own.cells[units])
            for unit, rows, cells in zip(units, derivatives, own.cells[units], strict=True):
                lower, upper = (
                    ties[(cells[0] <= ties[:, 0]) & (ties[:, 0] <= cells[-1])] - cells[0]
                ).T
                constraints = np.vstack([rows[held[cells]], rows[lower] - rows[upper]])
                if len(binding := constraints[abs(constraints).max(axis=1) > BOUNDARY]):
                    _, sizes, axes = np.linalg.svd(binding, len(binding) < size)
                    axes[: (sizes > _TIE * sizes[0]).sum()] = 0.0
                    stack[unit] = axes
            stacks.append(stack)
        return stacks

    def _derivatives(self, form: ItemForm, cells: Integers) -> Floats:
        """Unit x cell x parameter."""
        if form.solver == CELLWISE:
            return np.eye(form.n_cells)[None].repeat(len(cells), axis=0)
        return form.design * form.model.link.slope(self.values[cells])[..., None]

    def _in_values(self, vector: Floats, sign: int) -> Floats:
        """From the kernels' layout, adding or subtracting what belongs to the wrong answers."""
        wrong, values = np.split(vector, [self.specification.n_cells])
        values[: len(wrong)] += sign * wrong
        return values

    @property
    def _kinds(self) -> list[Units]:
        return units_by_form(self.specification)

    @property
    def _is_structured(self) -> bool:
        return self.specification.structure.kind is not Kind.SATURATED

    @property
    def _has_structure(self) -> bool:
        return self._is_structured and not self.items_only

    def _structure_curvature(self, population: int, counts: Floats) -> Floats:
        """Sum over profiles of count x second derivatives of the proportion / proportion."""
        scores, shares = self.profile_scores[population], self.proportions[population]
        result = np.zeros((scores.shape[1],) * 2)
        excess = counts - counts.sum() * shares
        structure = self.specification.design.structure
        if not len(structure.nodes):
            return scores.T @ (scores * excess[:, None])

        # Proportions are weights / their total, and a weight is a sum over abilities.
        states, nodes = structure.terms.T, structure.nodes
        intercepts, slopes = self.structural[population].reshape(2, -1)
        logits = intercepts + nodes[:, None] * slopes
        joint = np.exp(logits @ states.T - np.logaddexp(0, logits).sum(axis=1, keepdims=True))
        joint *= structure.node_weights[:, None]
        total_score, total, ratios = np.zeros(len(result)), joint.sum(), excess / joint.sum(axis=0)
        for node, own, mastery in zip(nodes, joint, 1 / (1 + np.exp(-logits)), strict=True):
            powers, weights = np.array([1.0, node]), own * ratios
            residuals = states - mastery
            block = residuals.T @ (residuals * weights[:, None])
            block -= weights.sum() * np.diag(mastery * (1 - mastery))
            result += np.kron(np.outer(powers, powers), block)
            total_score += np.outer(powers, own @ residuals).ravel() / total
        cross = np.outer(counts @ scores, total_score)
        return result - cross - cross.T
