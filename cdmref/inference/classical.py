"""The Wald, likelihood-ratio and score tests of reduced items, at maximum-likelihood estimates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from cdmref._kernels.layout import Floats, Integers
from cdmref.estimation.fitting import estimate
from cdmref.estimation.problem import Problem, Start
from cdmref.estimation.result import Fit
from cdmref.inference.covariance import NO_TIES, Covariance, Source, covariance, invert
from cdmref.inference.free_parameters import FreeParameters
from cdmref.inference.information import Information
from cdmref.inference.refitting import likelihood_estimator, maximum_likelihood
from cdmref.inference.restrictions import (
    ItemSet,
    Outcome,
    Projection,
    design_effects,
    item_sets,
    square_whitening,
)
from cdmref.model.item_models import ItemModel
from cdmref.model.specification import Specification
from cdmref.parallel import Threads
from cdmref.progress import Progress

_REFIT_TOLERANCE = 1e-6
_HIGHER = 1e-3  # of the log-likelihood
_OBSERVED = Source.AUTO, Source.OBSERVED, Source.SANDWICH
_ALLOW_FOR_WEIGHTS = Source.AUTO, Source.SANDWICH, Source.BOOTSTRAP
_NEGATIVE = "negative information"


@dataclass(frozen=True, eq=False)
class _Restricted:
    """The fit with one item reduced; ``estimates`` have the saturated layout."""

    members: ItemSet
    position: int
    model: ItemModel
    loglik: float
    estimates: Floats

    @property
    def cells(self) -> Integers:
        return self.members.cells[self.position]

    def outcome(self, statistic: float, df: int, note: str = "") -> Outcome:
        return Outcome(self.members.items[self.position], self.model, statistic, df, note)


def wald_tests(
    fit: Fit, models: Sequence[ItemModel], source: Source, seed: int, progress: bool | None
) -> Iterator[Outcome]:
    """W = (R g)' (R V R')^-1 (R g), for the probabilities g on the link (Ma et al., 2016)."""
    fit = maximum_likelihood(fit, fit.specification.saturated(), progress=progress)
    information = Information.of(fit)
    boundary = information.parameters.on_boundary
    if source in _OBSERVED:
        common = invert(information, source, boundary, NO_TIES)
    else:
        common = covariance(fit, source.value, hold_items=False, seed=seed, progress=progress)
    for members in item_sets(fit.specification):
        found = [
            _releasing(information, source, cells)
            if source in _OBSERVED and boundary[cells].any()
            else common
            for cells in members.cells
        ]
        whitening = np.array(list(map(square_whitening, found, members.cells)))
        values = information.parameters.values[members.cells]
        if source not in _ALLOW_FOR_WEIGHTS:
            whitening /= np.sqrt(design_effects(information, common, members.cells))[:, None, None]
        for model in models:
            projection = Projection.of(whitening, values, values, members.design(model), model)
            results = members.items, projection.statistics, projection.degrees_of_freedom, found
            for item, statistic, df, own in zip(*results, strict=True):
                yield _checked(Outcome(item, model, statistic, df), own)


def likelihood_ratio_tests(
    fit: Fit, models: Sequence[ItemModel], progress: bool | None
) -> Iterator[Outcome]:
    """Twice the loss of log-likelihood when one item is reduced and everything is refitted."""
    fit, refits = _restricted_fits(fit, models, progress)
    inflation = {}
    if fit.require_data().sampling_weights is not None:
        information = Information.of(fit)
        outer = covariance(fit, "outer", hold_items=False)
        for members in item_sets(fit.specification):
            inflation[members.items[0]] = design_effects(information, outer, members.cells)
    for own in refits:
        loss = max(fit.loglik - own.loglik, 0.0)  # a tie can come out below zero by rounding
        effect = inflation[own.members.items[0]][own.position] if inflation else 1.0
        yield own.outcome(2 * loss / effect, own.members.degrees_of_freedom(own.model))


def score_tests(
    fit: Fit, models: Sequence[ItemModel], source: Source, progress: bool | None
) -> Iterator[Outcome]:
    """s' I^-1 s at each restricted fit, as the distance that one scoring step goes from the model.

    Away from the saturated maximum the observed information is often negative, so ``AUTO`` is the
    outer product.
    """
    fit, refits = _restricted_fits(fit, models, progress)
    saturated = Information.of(fit)
    for own in refits:
        parameters = FreeParameters(fit.specification, own.estimates)
        information = replace(saturated, parameters=parameters)
        found = _releasing(
            information, Source.OUTER if source is Source.AUTO else source, own.cells
        )
        at = parameters.values[own.cells][None]
        stepped = at + found.step(information.gradient)[own.cells]
        whitening = square_whitening(found, own.cells)[None]
        projection = Projection.of(whitening, stepped, at, own.members.design(own.model), own.model)
        statistics = projection.statistics / design_effects(information, found, own.cells[None])
        yield _checked(own.outcome(statistics[0], projection.degrees_of_freedom[0]), found)


def _checked(outcome: Outcome, found: Covariance) -> Outcome:
    return outcome if found.is_maximum else replace(outcome, statistic=np.nan, note=_NEGATIVE)


def _releasing(information: Information, source: Source, cells: Integers) -> Covariance:
    """Hold every boundary value but the tested item's, whose variance of zero would reject."""
    held = information.parameters.on_boundary.copy()
    held[cells] = False
    return invert(information, source, held, NO_TIES)


def _restricted_fits(
    fit: Fit, models: Sequence[ItemModel], progress: bool | None
) -> tuple[Fit, list[_Restricted]]:
    """The saturated fit and its restrictions. One that beats it is a better start for it."""
    fit = maximum_likelihood(fit, fit.specification.saturated(), progress=progress)
    specification, data = fit.specification, fit.require_data()
    # A restriction can beat the saturated fit only if it is mild, so additive models go first.
    tasks = [
        (members, position, model)
        for model in sorted(models, key=lambda model: model.is_gate)
        for members in item_sets(specification)
        for position in range(len(members.items))
        if members.degrees_of_freedom(model)
    ]

    @cache
    def reduce(item: int, model: ItemModel) -> Specification:
        before, after = specification.models[:item], specification.models[item + 1 :]
        return replace(specification, models=(*before, model, *after))

    def restrict(
        counts: Floats, threads: Threads, task: tuple[ItemSet, int, ItemModel]
    ) -> _Restricted:
        members, position, model = task
        reduced = reduce(members.items[position], model)
        problem = Problem(replace(likelihood_estimator(reduced), tol=_REFIT_TOLERANCE), data)
        nearest = problem.maximise(reduced.join(*specification.split(counts)))
        solution = problem.solve(Start(*reduced.split(nearest)[1:]), threads=threads)
        estimates = specification.join(*reduced.split(solution.estimates))
        return _Restricted(members, position, model, solution.loglik, estimates)

    while True:  # every restart raises the likelihood
        refits, description = [], "Refitting with each item reduced"
        with Threads() as threads, Progress(description, len(tasks), progress) as bar:
            for refit in threads.map(partial(restrict, fit.solution.counts, threads), tasks):
                if refit.loglik > fit.loglik + _HIGHER:
                    start = specification.label(*specification.split(refit.estimates)[1:])
                    better = estimate(
                        likelihood_estimator(specification), data, start, fit.seed, False
                    )
                    if better.loglik > fit.loglik + _HIGHER:
                        fit = better
                        break
                refits.append(refit)
                bar.advance()
            else:
                return fit, refits
