"""The Wald, likelihood-ratio and score tests of reduced items, at maximum-likelihood estimates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cdmref.arrays import Floats, Integers
from cdmref.errors import InputError
from cdmref.estimation.fitter import Fitter
from cdmref.estimation.fitting import estimate
from cdmref.estimation.result import Fit
from cdmref.estimation.solution import Start
from cdmref.inference.covariance import Inversion, Source, covariance, narrowed
from cdmref.inference.free_parameters import FreeParameters
from cdmref.inference.information import Information, require_room
from cdmref.inference.refitting import likelihood_estimator, maximum_likelihood
from cdmref.inference.restrictions import (
    ItemSet,
    Outcome,
    Projection,
    design_effects,
    item_sets,
)
from cdmref.model.item_models import ItemModel
from cdmref.model.model import Model
from cdmref.model.tables import Counts, Tables
from cdmref.parallel import Threads
from cdmref.progress import Progress

_REFIT_TOLERANCE = 1e-6
_HIGHER = 1e-3  # of the log-likelihood
_OBSERVED = Source.AUTO, Source.OBSERVED, Source.SANDWICH
_ALLOW_FOR_WEIGHTS = Source.AUTO, Source.SANDWICH, Source.BOOTSTRAP
_MOST_SCORE_WORK = 1e14  # about an hour on one core
_NEGATIVE = "negative information"


@dataclass(frozen=True, eq=False)
class _Restricted:
    """The fit with one item reduced; ``tables`` are those of the saturated model."""

    members: ItemSet
    position: int
    model: ItemModel
    loglik: float
    tables: Tables
    structural: Floats

    @property
    def cells(self) -> Integers:
        return self.members.cells[self.position]

    def outcome(self, statistic: float, df: int, note: str = "") -> Outcome:
        return Outcome(self.members.items[self.position], self.model, statistic, df, note)


def wald_tests(
    fit: Fit, models: Sequence[ItemModel], source: Source, seed: int, progress: bool | None
) -> Iterator[Outcome]:
    """W = (R g)' (R V R')^-1 (R g), for the probabilities g on the link (Ma et al., 2016)."""
    if source not in (Source.ITEMWISE, Source.BOOTSTRAP):
        require_room(fit.specification.saturated().n_latent, 'information="itemwise"')
    fit = maximum_likelihood(fit, fit.specification.saturated(), progress=progress)
    information = narrowed(Information.of(fit), source)
    # Only the tested item's boundary values vary, as their variance of zero would reject.
    held = information.parameters.cells_on_boundary & (source in _OBSERVED)
    inversion = Inversion(information, source, held)
    if source is Source.BOOTSTRAP:
        common = covariance(fit, source.value, seed=seed, progress=progress)
    else:
        common = inversion.covariance()
    for members in item_sets(fit.specification):
        whitening, valid = (
            common.whitenings(members.cells),
            [common.is_maximum] * len(members.items),
        )
        for position in np.flatnonzero(held[members.cells].any(axis=1)):
            cells = members.cells[position]
            own = inversion.covariance(released=cells[held[cells]])
            whitening[position], valid[position] = own.whitenings(cells[None])[0], own.is_maximum
        values = information.parameters.values[members.cells]
        if source not in _ALLOW_FOR_WEIGHTS:
            whitening /= np.sqrt(design_effects(information, common, members.cells))[:, None, None]
        for model in models:
            projection = Projection.of(whitening, values, values, members.design(model), model)
            results = projection.statistics.tolist(), projection.degrees_of_freedom.tolist()
            for item, statistic, df, is_maximum in zip(members.items, *results, valid, strict=True):
                yield _checked(Outcome(item, model, statistic, df), members, is_maximum)


def likelihood_ratio_tests(
    fit: Fit, models: Sequence[ItemModel], progress: bool | None
) -> Iterator[Outcome]:
    """Twice the loss of log-likelihood when one item is reduced and everything is refitted."""
    weighted, inflation = fit.require_data().sampling_weights is not None, {}
    if weighted:
        require_room(
            fit.specification.saturated().n_latent, 'test="wald" with information="itemwise"'
        )
    fit, refits = _restricted_fits(fit, models, progress, keep_estimates=False)
    if weighted:
        information = narrowed(Information.of(fit), Source.OUTER)
        nothing = np.zeros(fit.specification.n_latent, bool)
        outer = Inversion(information, Source.OUTER, nothing).covariance()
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
    source = Source.OUTER if source is Source.AUTO else source
    _require_time(fit, models, source)
    fit, refits = _restricted_fits(fit, models, progress, keep_estimates=True)
    saturated = Information.of(fit)

    def test(own: _Restricted) -> Outcome:
        parameters = FreeParameters(fit.specification, own.tables, own.structural)
        information = narrowed(replace(saturated, parameters=parameters), source)
        held, cells = parameters.cells_on_boundary.copy(), own.cells[None]
        held[cells] = False
        found = Inversion(information, source, held).covariance()
        at = parameters.values[cells]
        stepped = at + found.step(information.gradient)[cells]
        design = own.members.design(own.model)
        projection = Projection.of(found.whitenings(cells), stepped, at, design, own.model)
        statistics = projection.statistics / design_effects(information, found, cells)
        outcome = own.outcome(statistics[0], projection.degrees_of_freedom[0])
        return _checked(outcome, own.members, found.is_maximum)

    with Progress("Score tests", len(refits), progress) as bar:
        for own in refits:
            yield test(own)
            bar.advance()


def _require_time(fit: Fit, models: Sequence[ItemModel], source: Source) -> None:
    """Each score test needs an information matrix of its own."""
    saturated = fit.specification.saturated()
    n_tests = len(models) * sum(len(members.items) for members in item_sets(saturated))
    size, n_patterns = saturated.n_latent, len(fit.require_data().weights)
    if source is not Source.ITEMWISE and n_tests * size**2 * (n_patterns + size) > _MOST_SCORE_WORK:
        raise InputError(
            f"{n_tests:,} score tests would each need an information matrix of {size:,} "
            "probabilities. The limit on tests x probabilities^2 x (probabilities + response "
            f'patterns) is {_MOST_SCORE_WORK:.0e}. Use test="wald" or "lr", or fewer models.'
        )


def _checked(outcome: Outcome, members: ItemSet, is_maximum: bool) -> Outcome:
    df = members.degrees_of_freedom(outcome.model)
    return outcome if is_maximum else outcome._replace(statistic=np.nan, df=df, note=_NEGATIVE)


def _restricted_fits(
    fit: Fit, models: Sequence[ItemModel], progress: bool | None, keep_estimates: bool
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

    def reduce(item: int, model: ItemModel) -> Model:
        before, after = specification.item_models[:item], specification.item_models[item + 1 :]
        return replace(specification, item_models=(*before, model, *after))

    def restrict(
        counts: Counts, threads: Threads, task: tuple[ItemSet, int, ItemModel]
    ) -> _Restricted:
        members, position, model = task
        reduced = reduce(members.items[position], model)
        fitter = Fitter(replace(likelihood_estimator(reduced), tol=_REFIT_TOLERANCE), data)
        merged, params = reduced.carried_over(counts, specification), fit.params
        rates = np.divide(
            merged.right, merged.total, out=np.full(reduced.n_latent, 0.5), where=merged.total > 0
        )
        right = reduced.by_pattern(reduced.fit_items(rates, merged.total)[1])
        solution = fitter.solve(
            Start(right, params.tables.classes, params.structure), threads=threads
        )
        tables = specification.carried_over(solution.tables, reduced)
        return _Restricted(
            members, position, model, solution.loglik, tables, solution.params.structure
        )

    while True:  # every restart raises the likelihood
        refits, description = [], "Refitting with each item reduced"
        with Threads() as threads, Progress(description, len(tasks), progress) as bar:
            for refit in threads.map(partial(restrict, fit.counts, threads), tasks):
                if refit.loglik > fit.loglik + _HIGHER:
                    start = specification.label(refit.tables)
                    better = estimate(
                        likelihood_estimator(specification), data, start, fit.seed, False
                    )
                    if better.loglik > fit.loglik + _HIGHER:
                        fit = better
                        break
                refits.append(refit if keep_estimates else replace(refit, tables=fit.params.tables))
                bar.advance()
            else:
                return fit, refits
