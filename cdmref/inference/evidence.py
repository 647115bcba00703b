"""What the data say about each item's probabilities, and how well each model predicts that."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import linalg

from cdmref.arrays import Floats
from cdmref.data.responses import Responses
from cdmref.inference.covariance import Covariance, Inversion, Source
from cdmref.inference.free_parameters import FreeParameters
from cdmref.inference.information import Information
from cdmref.inference.nesting import is_additive
from cdmref.inference.products import tiles
from cdmref.inference.restrictions import ItemSet, design_effects, item_sets
from cdmref.model.forms import ItemForm
from cdmref.model.item_models import ItemModel
from cdmref.model.links import IDENTITY
from cdmref.model.predictors import ZERO
from cdmref.model.tables import NOBODY, Tables

# Pseudo-people, at the anchor's own values, who keep the information from being singular.
_STEADYING_ITEMS = 4.0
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
        Latent group x latent group: how the estimates move with the pseudo-people's values.
    inflation
        The factor on the covariance when models are weighed.
    """

    members: ItemSet
    anchor: Floats
    estimates: Floats
    whitening: Floats
    shrinkage: Floats
    inflation: float

    def log_evidence(self, item_model: ItemModel) -> Floats:
        """The log marginal likelihood of a model, up to a constant, by Laplace's approximation.

        The prior is normal on the model's link, and centred on equal effects between the anchor's
        probabilities for no attribute and for all.
        """
        centre, axes = self._prior(item_model)
        whitening = self.whitening / np.sqrt(self.inflation)

        def misfit(position: Floats) -> tuple[Floats, Floats]:
            at = item_model.link.inverse(centre + np.matvec(axes, position))
            return at, np.matvec(whitening, self.estimates - at)

        def distance(position: Floats) -> Floats:
            with np.errstate(over="ignore", invalid="ignore"):
                return (misfit(position)[1] ** 2).sum(axis=1) + (position**2).sum(axis=1)

        position, evidence = np.zeros(axes.shape[::2]), np.empty(len(axes))
        steps_left = np.full(len(axes), 1 if item_model.link is IDENTITY else _GAUSS_NEWTON_STEPS)
        for _ in range(_MOST_STEPS):
            at, residuals = misfit(position)
            slopes = whitening @ (item_model.link.slope(at)[..., None] * axes)
            mode, at_mode = _ridge(slopes, residuals + np.matvec(slopes, position))
            evidence[steps_left > 0] = at_mode[steps_left > 0]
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

    def _prior(self, item_model: ItemModel) -> tuple[Floats, Floats]:
        """Its centre, and latent group x axis: how each standard normal moves the item."""
        members, link = self.members, item_model.link
        between, shapes = _prior_axes(members.form(item_model))
        ends = self.anchor.reshape(len(self.anchor), members.n_blocks, -1)[..., [0, -1]]
        held_ends = members.is_held.reshape(members.n_blocks, -1)[:, [0, -1]]
        on_link, slopes = link.of(ends), np.where(held_ends, 1.0, link.slope(ends))
        distance = np.maximum(abs(np.diff(on_link)), _LEAST_DISTANCE)
        spreads = _SPREAD_OF_ENDS / slopes, _SPREAD_OF_SHAPE * distance
        parts = between * spreads[0][..., None, :], shapes * spreads[1][..., None]
        axes = np.einsum("iuca,uv->iucva", np.concatenate(parts, axis=3), np.eye(members.n_blocks))
        centre = (on_link @ between.T).reshape(self.anchor.shape)
        axes = axes.reshape(*centre.shape, -1)
        if (held := members.is_held).any():  # the same normal prior, given the fixed values
            gain = axes @ np.linalg.pinv(axes[:, held], rtol=ZERO)
            centre += np.matvec(gain, (link.of(self.anchor) - centre)[:, held])
            axes = axes - gain @ axes[:, held]
        return centre, axes


@lru_cache(maxsize=256)
def _prior_axes(form: ItemForm) -> tuple[Floats, Floats]:
    """Pattern x axis: those that move one end of an item, and those that move neither.

    The first two are as near to equal effects as the design allows. The others are the departures
    of an additive item's main effects from their mean, and for any other design orthonormal.
    """
    shares, size = form.patterns.mean(axis=1), len(form.patterns)
    equal = np.column_stack([1 - shares, shares])
    if len(form.terms) == size:
        return equal, np.eye(size)[:, 1:-1]
    if is_additive(form):
        return equal, form.patterns - shares[:, None]
    basis = np.linalg.qr(form.design)[0]
    ends, nearest = basis[[0, -1]], basis.T @ equal
    nearest += np.linalg.pinv(ends, rtol=ZERO) @ (np.eye(2) - ends @ nearest)
    return basis @ nearest, basis @ linalg.null_space(ends, ZERO)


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
    model = anchor.model
    steadying = Tables(
        anchor.tables.items * _STEADYING_ITEMS, anchor.proportions * _STEADYING_CLASSES
    )
    observed = Information(anchor, data, steadying)
    information = observed if expected is None else Information(anchor, expected, steadying)
    nothing = np.zeros(model.n_latent, bool)
    covariance = Inversion(information, Source.OUTER, nothing).covariance()
    estimates = anchor.values + covariance.step(observed.gradient)
    likelihoods, inflation = [], _inflation(observed, covariance)
    for members in item_sets(model):
        latent_groups = members.latent_groups
        variances, right = covariance.among(latent_groups), anchor.values[latent_groups]
        scales = design_effects(observed, covariance, latent_groups)
        # A held probability has no variance, and no part in any distance.
        varied = scales[:, None, None] * variances + np.diag(members.is_held)
        whitening = np.linalg.inv(np.linalg.cholesky(varied)) * ~members.is_held
        shrinkage = variances * (_STEADYING_ITEMS / (right * (1 - right)))[:, None]
        likelihoods.append(
            NormalLikelihood(
                members, right, estimates[latent_groups], whitening, shrinkage, inflation
            )
        )
    return likelihoods


def _inflation(information: Information, covariance: Covariance) -> float:
    """A factor on the variances for what one step leaves, lest a chosen model confirm itself.

    The remainder is of second order in the anchor's error. That is measured by the variance of a
    probability, over p(1-p), beyond what it would be with known profiles, averaged over answers.
    It falls as 1/N, and is near zero when the items classify well.
    """
    sizes = information.latent_sizes * information.parameters.model.measurement.is_estimated
    right = information.parameters.values[: len(sizes)]
    latent_groups = np.arange(len(sizes))[:, None]
    variances = np.concatenate(
        [covariance.among(latent_groups[cut]) for cut in tiles(len(latent_groups))]
    ).ravel()
    variances /= right * (1 - right)
    excess = sizes @ (variances - 1 / (sizes + _STEADYING_ITEMS)) / max(sizes.sum(), NOBODY)
    return float(np.clip(1 + _INFLATION_RATE * excess, 1.0, _MOST_INFLATION))
