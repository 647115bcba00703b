"""The covariance of a fit's probabilities and proportions."""

from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np
from scipy import linalg, sparse

from cdmref._kernels.layout import Flags, Floats, Integers
from cdmref.errors import choose
from cdmref.estimation.result import Fit
from cdmref.inference.bootstrap import bootstrap_estimates
from cdmref.inference.information import Information

# Information is scaled to a diagonal of about one. A direction with less than this is flat: a
# ridge of the likelihood shows curvature of up to this size at the default tolerance.
_FLAT = 1e-6
NO_TIES = np.empty((0, 2), np.int64)


class Source(Enum):
    """Where a covariance comes from."""

    AUTO = "auto"
    OBSERVED = "observed"
    OUTER = "outer"
    INCOMPLETE = "incomplete"
    ITEMWISE = "itemwise"
    SANDWICH = "sandwich"
    BOOTSTRAP = "bootstrap"


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance of a model's values: its cells' probabilities, and then its proportions.

    Attributes
    ----------
    source
        The kind of information that was used; never ``AUTO``.
    factor
        Value x direction. The covariance is ``factor @ factor.T``; held values have rows of zeros.
    flat
        Value x direction: where the information is singular or negative. Each has the length of a
        standard error at the limit of flatness.
    root
        The same factor for the free parameters; the bootstrap has none.
    is_maximum
        Whether no direction has negative information.
    """

    source: Source
    factor: Floats
    flat: Floats
    root: Floats
    is_maximum: bool = True

    def standard_errors(self, gradients: Floats | sparse.csr_array | None = None) -> Floats:
        """Of the values, or of functions with these gradients in them; NaN if not identified."""
        factor, flat = self.factor, self.flat
        if gradients is not None:
            factor, flat = gradients @ factor, gradients @ flat
        errors = np.linalg.norm(factor, axis=1)
        return np.where(np.linalg.norm(flat, axis=1) > errors, np.nan, errors)

    def step(self, gradient: Floats) -> Floats:
        """How one scoring step changes the values, from a gradient in the free parameters."""
        return self.factor @ (gradient @ self.root)

    def whitening(self, positions: Integers | slice, contrasts: Floats | None = None) -> Floats:
        """Rows that turn some values, or ``contrasts`` of them, into independent standard normals.

        There is one for each combination that is identified and not held. So the sum of squares
        of ``whitening @ differences`` is a Wald statistic, with as many df as there are rows.
        """
        factor, flat = self.factor[positions], self.flat[positions]
        if contrasts is not None:
            factor, flat = contrasts @ factor, contrasts @ flat
        known = factor @ factor.T
        variances, axes = np.linalg.eigh(known + flat @ flat.T)
        varying = variances > variances[-1] * len(variances) * np.finfo(float).eps
        rows = (axes[:, varying] / np.sqrt(variances[varying])).T
        if not flat.size:
            return rows
        known_shares, axes = np.linalg.eigh(rows @ known @ rows.T)
        return axes[:, known_shares > 0.5].T @ rows


def read_source(name: str) -> Source:
    """Check an ``information`` option."""
    return choose("information", name, {source.value: source for source in Source})


def covariance(
    fit: Fit,
    information: str = "auto",
    *,
    hold_items: bool = True,
    replications: int = 200,
    seed: int = 0,
    progress: bool | None = None,
) -> Covariance:
    """The covariance of a fit's values; ``information`` is as in :func:`cdmref.standard_errors`.

    Values on the boundary are held there. Tests want ``hold_items=False``, which lets item
    probabilities vary all the same: a variance of zero would make any difference significant.

    Examples
    --------
    >>> import cdmref
    >>> fit = cdmref.fit(*cdmref.example("ecpe"), model="DINA", method="EM", starts=1)
    >>> covariance(fit).standard_errors()[:2].round(3).tolist()
    [0.013, 0.011]
    """
    if (source := read_source(information)) is Source.BOOTSTRAP:
        draws = bootstrap_estimates(fit, replications, seed, progress)
        return covariance_of_draws(draws[:, fit.specification.n_cells :])
    derivatives = Information.of(fit)
    held = derivatives.parameters.on_boundary.copy()
    held[: fit.specification.n_cells] &= hold_items
    ties = derivatives.parameters.tied_edges if fit.estimator.method.monotone else NO_TIES
    return invert(derivatives, source, held, ties)


def covariance_of_draws(values: Floats) -> Covariance:
    """From replication x value."""
    factor = (values - values.mean(axis=0)).T / np.sqrt(len(values) - 1)
    return Covariance(Source.BOOTSTRAP, factor, factor[:, :0], factor[:0])


def invert(information: Information, source: Source, held: Flags, ties: Integers) -> Covariance:
    """Invert the information of likelihood and prior, with ``held`` values fixed.

    Where the information is negative, ``AUTO`` turns to the outer product. With ``ties`` the result
    is the mean of the covariances with them free and with them held: if the truth lies on a
    constraint, that is the mean squared error, as the constraint is active half the time.
    """
    automatic = source is Source.AUTO
    if automatic:
        weighted = information.data.sampling_weights is not None
        source = Source.SANDWICH if weighted else Source.OBSERVED
    parameters, robust = information.parameters, source is Source.SANDWICH
    directions = parameters.directions(held, NO_TIES)
    free = _inverse(information, source, directions, robust)
    if automatic and not free.is_maximum:
        free = _inverse(information, Source.OUTER, directions, robust)
        free = replace(free, source=source) if robust else free
    if not len(ties):
        return free
    tied = _inverse(information, source, parameters.directions(held, ties), robust)
    if not tied.is_maximum:
        return free
    if free.flat.shape[1] > tied.flat.shape[1]:  # only the constraints determine the estimates
        return tied
    factor, flat, root = (
        np.hstack([getattr(free, part), getattr(tied, part)]) / np.sqrt(2)
        for part in ("factor", "flat", "root")
    )
    return Covariance(free.source, factor, flat, root)


def _inverse(
    information: Information, source: Source, directions: Floats, robust: bool
) -> Covariance:
    parameters = information.parameters
    matrix = outer = information.outer + information.prior_outer
    if source in (Source.OBSERVED, Source.SANDWICH):
        matrix = information.observed + information.prior_observed
    elif source is Source.ITEMWISE:
        matrix = linalg.block_diag(*(outer[own, own] for own in parameters.unit_slices))
    if source in (Source.ITEMWISE, Source.INCOMPLETE):
        n_used = parameters.n_item_parameters
        directions = directions[:, directions[:n_used].any(axis=0)]
        matrix = np.pad(matrix[:n_used, :n_used], (0, len(parameters) - n_used))
    # The one keeps a parameter without any information from being scaled up to some.
    directions = directions / np.sqrt(1 + np.diag(outer) @ directions**2)
    root, flat, is_maximum = _inverse_root(directions.T @ matrix @ directions)
    root = directions @ root
    if robust:
        middle = root.T @ (information.score_covariance + information.prior_outer) @ root
        spreads, axes = np.linalg.eigh(middle)
        root = root @ axes[:, spreads > 0] * np.sqrt(spreads[spreads > 0])
    jacobian = parameters.jacobian
    return Covariance(source, jacobian @ root, jacobian @ (directions @ flat), root, is_maximum)


def _inverse_root(scaled: Floats) -> tuple[Floats, Floats, bool]:
    """A factor of the inverse where it exists, the other directions, and whether all are flat."""
    # NumPy's routines, as SciPy's have threads of their own that would contend with NumPy's.
    with suppress(np.linalg.LinAlgError):
        root = np.linalg.inv(np.linalg.cholesky(scaled)).T
        if (root**2).sum() < 1 / _FLAT:  # the trace of the inverse bounds its largest eigenvalue
            return root, root[:, :0], True
    curvatures, axes = np.linalg.eigh(scaled)
    curved = curvatures > _FLAT
    root, flat = axes[:, curved] / np.sqrt(curvatures[curved]), axes[:, ~curved] / np.sqrt(_FLAT)
    return root, flat, bool((curvatures > -_FLAT).all())
