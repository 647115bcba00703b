"""Beta and Dirichlet distributions that sum up a Gibbs fit's posterior, and the prior it learnt."""

import numpy as np

from cdmref.arrays import Floats
from cdmref.estimation.posterior import Posterior
from cdmref.model import bayes
from cdmref.model.links import LOGIT
from cdmref.model.priors import Prior, PriorShapes, spell_out
from cdmref.model.sampled import SampledModel
from cdmref.model.tables import Tables

_NEW_ITEMS = 20_000  # their variance is then right to about 2%


def of_posterior(posterior: Posterior) -> Tables:
    """Each Beta has the mean and variance of the draws; each Dirichlet their total variance."""
    right, shares = (
        (each.mean(axis=(0, 1), dtype=float), each.var(axis=(0, 1), dtype=float))
        for each in (posterior.right, posterior.proportions)
    )
    means, variances = shares
    with np.errstate(divide="ignore", invalid="ignore"):  # what is fixed has no variance
        sizes = (means * (1 - means)).sum(axis=1) / variances.sum(axis=1) - 1
        return Tables(_beta(*right)[::-1], sizes[:, None] * means)


def of_learnt_prior(posterior: Posterior, sampled: SampledModel) -> PriorShapes:
    """Where nothing is learnt, the shapes are the fixed ones."""
    tables, is_estimated = sampled.shapes.tables, sampled.shapes.is_estimated
    items, classes = tables.items.copy(), tables.classes
    if sampled.learns_ends:
        none, some, full = _of_new_item(posterior)
        prior = Prior(none, some, full)
        matched = spell_out(prior, sampled.model, variational=False, needs_mode=False).tables.items
        for blocks, candidates in sampled.choices:
            for block in blocks if candidates[0].sticks else ():
                items[:, block.latent_groups] = matched[:, block.latent_groups]
    if sampled.learns_centre:
        classes = _of_classes(posterior, sampled)
    return PriorShapes(Tables(items, classes), is_estimated, sampled.learns_centre)


def modal_prior(posterior: Posterior, sampled: SampledModel) -> Prior:
    """The learnt prior, for BM and BMM. With each shape one higher, a mode is where a mean was."""
    none, some, full = (
        [(a + 1, b + 1) for a, b in _of_new_item(posterior)] if sampled.learns_ends else [None] * 3
    )
    if not sampled.learns_centre:
        return Prior(none, some, full)
    shapes = 1 + _of_classes(posterior, sampled).mean(axis=0)
    names = sampled.model.labels.profile_names.tolist()
    return Prior(none, some, full, classes=dict(zip(names, shapes.tolist(), strict=True)))


def _of_new_item(posterior: Posterior) -> list[tuple[float, float]]:
    """With none of its attributes; with some, taken as uniform between the ends; and with all."""
    from scipy.special import ndtr, ndtri

    rng, draws = np.random.default_rng(0), posterior.population.reshape(-1, len(bayes.ENDS), 2)
    (middle, middle_sd), (gap, gap_sd) = np.moveaxis(rng.choice(draws, _NEW_ITEMS), 0, 2).astype(
        float
    )
    gaps = gap - gap_sd * ndtri(ndtr(gap / gap_sd) * (1 - rng.random(_NEW_ITEMS)))  # cut at zero
    low, high = LOGIT.inverse(rng.normal(middle, middle_sd) + np.outer([-0.5, 0.5], gaps))
    right = np.array([low, low + (high - low) * rng.random(_NEW_ITEMS), high])
    return [(a, b) for a, b in _beta(right.mean(axis=1), right.var(axis=1)).T.tolist()]


def _of_classes(posterior: Posterior, sampled: SampledModel) -> Floats:
    """Group x profile: size x centre, at the posterior medians of their parameters."""
    terms = bayes.centre_terms(sampled.model.attributes)[0]
    logs = np.median(posterior.structure, axis=(0, 1)) @ terms
    centres = np.exp(logs - np.logaddexp.reduce(logs, axis=1, keepdims=True))
    return np.median(posterior.sizes, axis=(0, 1)).astype(np.float64)[:, None] * centres


def _beta(means: Floats, variances: Floats) -> Floats:
    """The shapes a and b."""
    return np.array([means, 1 - means]) * (means * (1 - means) / variances - 1)
