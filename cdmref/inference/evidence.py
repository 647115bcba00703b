"""What the data say about each item's probabilities, and how well each model predicts that."""

from dataclasses import dataclass

import numpy as np

from cdmref.arrays import Floats
from cdmref.data.responses import Responses
from cdmref.inference.covariance import Covariance, Inversion, Source
from cdmref.inference.free_parameters import FreeParameters
from cdmref.inference.information import Information
from cdmref.inference.products import tiles
from cdmref.inference.restrictions import ItemSet, design_effects, item_sets
from cdmref.model.item_models import ItemModel
from cdmref.model.links import IDENTITY
from cdmref.model.tables import Tables

# Pseudo-people, at the anchor's own values, who keep the information from being singular.
_STEADYING_CELL = 4.0
_STEADYING_CLASSES = 32.0
# Tuned by simulation, on the design of Ma et al. (2016): see ``_inflation``.
_INFLATION_RATE, _MOST_INFLATION = 25.0, 1.5
# Prior standard deviations: of the probabilities with no attribute and with all; and of the
# departures from equal effects, as a share of the distance between those two.
_SPREAD_OF_ENDS = 0.2
_SPREAD_OF_SHAPE = 0.3
_LEAST_DISTANCE = 0.1
_GAUSS_NEWTON_STEPS, _MOST_STEPS = 3, 50
_CLEARLY_WORSE = 1.0  # of a squared distance in standard errors


@dataclass(frozen=True, eq=False)
class NormalLikelihood:
    """A set of items' likelihoods, with all other parameters integrated out. The item comes first.

    Attributes
    ----------
    anchor
        The probabilities around which the likelihood was expanded.
    estimates
        Those after one scoring step; they may lie outside [0, 1].
    whitening
        The inverse of a factor of their covariance.
    shrinkage
        Cell x cell: how the estimates move with the point that the steadying people stand at.
    inflation
        The factor on the covariance when models are weighed.
    """

    members: ItemSet
    anchor: Floats
    estimates: Floats
    whitening: Floats
    shrinkage: Floats
    inflation: float

    def log_evidence(self, model: ItemModel) -> Floats:
        """The log marginal likelihood of a model, up to a constant, by Laplace's approximation.

        The prior is normal on the model's link, and centred on equal effects between the anchor's
        probabilities for no attribute and for all.
        """
        centre, axes = self._prior(model)
        whitening = self.whitening / np.sqrt(self.inflation)

        def misfit(position: Floats) -> tuple[Floats, Floats]:
            at = model.link.inverse(centre + np.matvec(axes, position))
            return at, np.matvec(whitening, self.estimates - at)

        def distance(position: Floats) -> Floats:
            with np.errstate(over="ignore", invalid="ignore"):
                return (misfit(position)[1] ** 2).sum(axis=1) + (position**2).sum(axis=1)

        position, evidence = np.zeros(axes.shape[::2]), np.empty(len(axes))
        steps_left = np.full(len(axes), 1 if model.link is IDENTITY else _GAUSS_NEWTON_STEPS)
        for _ in range(_MOST_STEPS):
            at, residuals = misfit(position)
            slopes = whitening @ (model.link.slope(at)[..., None] * axes)
            mode, own = _ridge(slopes, residuals + np.matvec(slopes, position))
            evidence[steps_left > 0] = own[steps_left > 0]
            steps_left -= 1
            if not (going := steps_left > 0).any():
                break
            # From a probability near 0 or 1 a step overshoots. It is halved, and not counted.
            step, limit = (mode - position) * going[:, None], distance(position) + _CLEARLY_WORSE
            while (worse := ~(distance(position + step) <= limit) & step.any(axis=1)).any():
                step[worse] /= 2
                steps_left[worse] = _GAUSS_NEWTON_STEPS
            position += step
        return evidence

    def _prior(self, model: ItemModel) -> tuple[Floats, Floats]:
        """Its centre, and cell x axis: how each independent standard normal moves the item."""
        form, n_units = self.members.form(model), self.members.n_units
        shares = form.design[:, 1] if model.is_gate else self.members.shares_mastered
        between = np.column_stack([1 - shares, shares])
        if model.is_saturated:
            shapes = np.eye(len(shares))[:, 1:-1]
        else:
            shapes = form.design[:, 1:] - shares[:, None]
        ends = self.anchor.reshape(len(self.anchor), n_units, -1)[..., [0, -1]]
        on_link = model.link.of(ends)
        distance = np.maximum(abs(np.diff(on_link)), _LEAST_DISTANCE)
        spreads = _SPREAD_OF_ENDS / model.link.slope(ends), _SPREAD_OF_SHAPE * distance
        parts = between * spreads[0][..., None, :], shapes * spreads[1][..., None]
        axes = np.einsum("iuca,uv->iucva", np.concatenate(parts, axis=3), np.eye(n_units))
        centre = (on_link @ between.T).reshape(self.anchor.shape)
        return centre, axes.reshape(*centre.shape, -1)


def _ridge(slopes: Floats, target: Floats) -> tuple[Floats, Floats]:
    """The mode and log evidence of a regression whose effects and errors are standard normal.

    By QR, since the squares of steep slopes would swamp the prior.
    """
    count, n_rows, size = slopes.shape
    system = np.zeros((count, n_rows + size, size + 1))
    system[:, :n_rows, :size], system[:, :n_rows, size] = slopes, target
    system[:, n_rows:, :size] = np.eye(size)
    upper = np.linalg.qr(system, "r")
    mode = np.linalg.solve(upper[:, :size, :size], upper[:, :size, size:])[..., 0]
    diagonal = abs(upper.diagonal(axis1=1, axis2=2))
    return mode, -(diagonal[:, size] ** 2) / 2 - np.log(diagonal[:, :size]).sum(axis=1)


def normal_likelihoods(
    anchor: FreeParameters, data: Responses, expected: Responses | None = None
) -> list[NormalLikelihood]:
    """Expand the saturated likelihood around ``anchor``.

    The information is the outer product of the scores of ``expected``, by default of the data.
    One scoring step removes the anchor's bias to first order (Le Cam, 1956; Neyman, 1959).
    """
    specification = anchor.specification
    steadying = Tables(
        anchor.tables.items * _STEADYING_CELL, anchor.proportions * _STEADYING_CLASSES
    )
    observed = Information(anchor, data, steadying)
    information = observed if expected is None else Information(anchor, expected, steadying)
    nothing = np.zeros(specification.n_latent, bool)
    covariance = Inversion(information, Source.OUTER, nothing).covariance()
    estimates = anchor.values + covariance.step(observed.gradient)
    likelihoods, inflation = [], _inflation(observed, covariance)
    for members in item_sets(specification):
        cells = members.cells
        variances, right = covariance.among(cells), anchor.values[cells]
        scales = design_effects(observed, covariance, cells)
        whitening = np.linalg.inv(np.linalg.cholesky(scales[:, None, None] * variances))
        shrinkage = variances * (_STEADYING_CELL / (right * (1 - right)))[:, None]
        likelihoods.append(
            NormalLikelihood(members, right, estimates[cells], whitening, shrinkage, inflation)
        )
    return likelihoods


def _inflation(information: Information, covariance: Covariance) -> float:
    """A factor on the variances for what one step leaves, lest a chosen model confirm itself.

    The remainder is of second order in the anchor's error. That is measured by the variance of a
    probability, over p(1-p), beyond what it would be with known profiles, averaged over answers.
    It falls as 1/N, and is near zero when the items classify well.
    """
    sizes = information.cell_sizes
    right = information.parameters.values[: len(sizes)]
    cells = np.arange(len(sizes))[:, None]
    variances = np.concatenate([covariance.among(cells[own]) for own in tiles(len(cells))]).ravel()
    variances /= right * (1 - right)
    excess = np.average(variances - 1 / (sizes + _STEADYING_CELL), weights=sizes)
    return float(np.clip(1 + _INFLATION_RATE * excess, 1.0, _MOST_INFLATION))
