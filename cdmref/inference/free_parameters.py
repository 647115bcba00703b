"""A model's free parameters, and how its probabilities and proportions depend on them.

The *values* of a model are the probability of a right answer in each cell, and then each
population's class proportions: the kernels' vector without its wrong answers. The *free
parameters* are, for each unit, its cells' probabilities or its additive effects; and then, for
each population, its structure's parameters, or else every proportion but the largest.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import linalg

from cdmref._kernels.layout import CELLWISE, Flags, Floats, Integers
from cdmref._kernels.structure import STEEPEST_SLOPE
from cdmref.errors import InputError
from cdmref.estimation.search import BOUNDARY
from cdmref.model.item_models import ItemForm
from cdmref.model.specification import Specification
from cdmref.model.structures import Kind, structural_parameters

_MOST_PARAMETERS = 6000  # one matrix of this order takes 290 MB
_TIE = 1e-8


@dataclass(frozen=True, eq=False)
class FreeParameters:
    """The free parameters of a specification, at ``estimates`` in the kernels' layout."""

    specification: Specification
    estimates: Floats

    def __post_init__(self) -> None:
        if len(self) > _MOST_PARAMETERS:
            raise InputError(
                f"The model has {len(self):,} parameters, and the limit for an information matrix "
                f"is {_MOST_PARAMETERS:,}. Use a structure or a hierarchy."
            )

    def __len__(self) -> int:
        return self.specification.n_parameters

    @property
    def values(self) -> Floats:
        """The cells' probabilities, and then the proportions."""
        return self.estimates[self.specification.n_cells :]

    @property
    def proportions(self) -> Floats:
        """Population x profile."""
        return self.specification.split(self.estimates)[2]

    @cached_property
    def unit_slices(self) -> list[slice]:
        """Each unit's stretch of the free parameters."""
        sizes = [len(form.effects) for form, _ in self._units]
        return [slice(*ends) for ends in pairwise(np.cumsum([0, *sizes]).tolist())]

    @property
    def n_item_parameters(self) -> int:
        """How many free parameters come before those of the proportions."""
        return self.unit_slices[-1].stop

    @cached_property
    def item_jacobian(self) -> Floats:
        """Cell x item parameter: the derivatives of the probabilities."""
        jacobian = np.zeros((self.specification.n_cells, self.n_item_parameters))
        for (form, cells), own in zip(self._units, self.unit_slices, strict=True):
            jacobian[cells, own] = (
                np.eye(form.n_cells)
                if form.solver == CELLWISE
                else form.design * form.model.link.slope(self.values[cells])[:, None]
            )
        return jacobian

    @cached_property
    def profile_scores(self) -> Floats:
        """Population x profile x its parameter: the derivatives of the log proportions."""
        if self._is_structured:
            return self._structure[1].swapaxes(1, 2)
        scores = []
        for shares in self.proportions:
            largest = shares.argmax()
            derivatives = np.delete(np.eye(len(shares)), largest, axis=1)
            derivatives[largest] = -1
            scores.append(derivatives / shares[:, None])
        return np.array(scores)

    @cached_property
    def jacobian(self) -> Floats:
        """Value x free parameter."""
        by_population = self.profile_scores * self.proportions[:, :, None]
        return linalg.block_diag(self.item_jacobian, *by_population)

    @property
    def probability_jacobian(self) -> Floats:
        """Population x group x free parameter."""
        return self.jacobian[self.specification.cell_of_group]

    @property
    def proportion_jacobian(self) -> Floats:
        """Population x profile x free parameter."""
        return self.jacobian[self.specification.n_cells :].reshape(*self.proportions.shape, -1)

    @cached_property
    def on_boundary(self) -> Flags:
        """Whether each value is within 1e-5 of 0 or 1."""
        return (self.values < BOUNDARY) | (self.values > 1 - BOUNDARY)

    @cached_property
    def tied_edges(self) -> Integers:
        """Pairs of cells that monotonicity orders and that have the same probability."""
        design = self.specification.design
        edges = np.column_stack([design.edge_lower, design.edge_upper]).astype(np.int64)
        return edges[abs(np.diff(self.values[edges])[:, 0]) < _TIE]

    def curvature(self, cell_gradient: Floats, profile_counts: Floats) -> Floats:
        """The chain rule's second term: sum over values of gradient x second derivatives."""
        blocks = []
        for form, cells in self._units:
            bends = form.model.link.bend(self.values[cells]) * (form.solver != CELLWISE)
            design = form.design[: form.n_cells]
            blocks.append(design.T @ (design * (bends * cell_gradient[cells])[:, None]))
        for population, counts in enumerate(profile_counts):
            blocks.append(self._structure_curvature(population, counts))
        return linalg.block_diag(*blocks)

    def directions(self, held: Flags, ties: Integers) -> Floats:
        """Free parameter x direction: the ways to move that keep ``held`` values and ``ties``.

        A bound that the parameters reach only at infinity, such as a logit's, constrains nothing.
        """
        n_cells = self.specification.n_cells
        blocks = self._item_directions(held[:n_cells], ties)
        for population, own_held in enumerate(held[n_cells:].reshape(self.proportions.shape)):
            if self._is_structured:
                slopes = self._structure[0][population]
                known = (np.arange(len(slopes)) >= self._n_terms) & (abs(slopes) >= STEEPEST_SLOPE)
            else:
                known = np.delete(own_held, self.proportions[population].argmax())
            blocks.append(np.eye(len(known))[:, ~known])
        return linalg.block_diag(*blocks)

    def _item_directions(self, held: Flags, ties: Integers) -> list[Floats]:
        if not (held.any() or len(ties)):
            return [np.eye(self.n_item_parameters)]
        blocks = []
        for (_, cells), own in zip(self._units, self.unit_slices, strict=True):
            rows = self.item_jacobian[:, own]
            inside = ties[(cells.start <= ties[:, 0]) & (ties[:, 0] < cells.stop)]
            constraints = np.vstack(
                [rows[cells][held[cells]], rows[inside[:, 0]] - rows[inside[:, 1]]]
            )
            binding = constraints[abs(constraints).max(axis=1) > BOUNDARY]
            blocks.append(
                linalg.null_space(binding, _TIE) if len(binding) else np.eye(rows.shape[1])
            )
        return blocks

    @cached_property
    def _units(self) -> list[tuple[ItemForm, slice]]:
        specification = self.specification
        ends = pairwise(specification.first_cell.tolist())
        pairs = zip(specification.item_of_unit, ends, strict=True)
        return [(specification.forms[item], slice(*own)) for item, own in pairs]

    @property
    def _is_structured(self) -> bool:
        return self.specification.structure.kind is not Kind.SATURATED

    @property
    def _n_terms(self) -> int:
        return len(self.specification.design.structure.terms)

    @cached_property
    def _structure(self) -> tuple[Floats, Floats]:
        return structural_parameters(self.specification.design.structure, self.proportions)

    def _structure_curvature(self, population: int, counts: Floats) -> Floats:
        """Sum over profiles of count x second derivatives of the proportion / proportion."""
        scores, shares = self.profile_scores[population], self.proportions[population]
        result = np.zeros((scores.shape[1],) * 2)
        if not self._is_structured:
            return result
        excess = counts - counts.sum() * shares
        structure = self.specification.design.structure
        if not len(structure.nodes):
            return scores.T @ (scores * excess[:, None])

        # Proportions are weights / their total, and a weight is a sum over abilities.
        states, nodes = structure.terms.T, structure.nodes
        intercepts, slopes = self._structure[0][population].reshape(2, -1)
        logits = intercepts + nodes[:, None] * slopes
        joint = np.exp(logits @ states.T - np.logaddexp(0, logits).sum(axis=1, keepdims=True))
        joint *= structure.node_weights[:, None]
        total_score = np.zeros(len(result))
        for node, own, mastery in zip(nodes, joint, 1 / (1 + np.exp(-logits)), strict=True):
            powers, weights = np.array([1.0, node]), own * excess / joint.sum(axis=0)
            residuals = np.kron(powers, states - mastery)
            spread = np.kron(np.outer(powers, powers), np.diag(mastery * (1 - mastery)))
            result += residuals.T @ (residuals * weights[:, None]) - weights.sum() * spread
            total_score += own @ residuals / joint.sum()
        cross = np.outer(counts @ scores, total_score)
        return result - cross - cross.T
