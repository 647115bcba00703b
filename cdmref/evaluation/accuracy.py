"""How often a classification is right, and how often a second sitting would repeat it."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from cdmref._kernels.layout import Codes, Floats
from cdmref.errors import InputError, choose, whole_number
from cdmref.estimation.classification import RULES
from cdmref.estimation.problem import Problem, Start
from cdmref.estimation.result import Fit
from cdmref.evaluation.by_profile import posterior_stretches, ratio
from cdmref.evaluation.redrawing import redraw
from cdmref.evaluation.result import Result
from cdmref.inference.refitting import require_fit
from cdmref.model.profiles import bit_numbers
from cdmref.parallel import Threads
from cdmref.progress import Progress
from cdmref.tables import Display, counted

_MOST_CELLS = 2**26  # populations x assigned profiles x true profiles
_REFIT_TOLERANCE = 1e-5
_MEASURES = ("accuracy", "consistency", "sensitivity", "specificity")
_CORRECTED = ("attributes", "profiles", "whole")


@dataclass(frozen=True, eq=False, repr=False)
class ClassificationAccuracy(Result):
    """The result of :func:`cdmref.classification_accuracy`.

    Attributes
    ----------
    replications
        The samples from which the optimism was measured; with 0 it is not corrected.
    profile, attributes
        The expected share of people whose whole profile, or each attribute, is classified rightly.
    profile_consistency, attribute_consistency
        The share that a parallel test would classify in the same way.
    by_attribute
        ``prevalence``, ``accuracy``, ``consistency``, ``sensitivity`` and ``specificity``.
    by_profile
        Each true profile's ``share``, and the ``accuracy`` and ``consistency`` of its members.

    With groups of people the last two have a leading ``group`` level; the rest pool the groups.
    """

    rule: str
    replications: int
    profile: float
    attributes: pd.Series
    profile_consistency: float
    attribute_consistency: pd.Series
    by_attribute: pd.DataFrame
    by_profile: pd.DataFrame

    def summary(self) -> Display:
        """The rates for the whole profile and for each attribute."""
        whole = f"accuracy {self.profile:.3f}, consistency {self.profile_consistency:.3f}"
        optimism = "not corrected; replications=20 corrects it"
        if self.replications:
            optimism = f"corrected from {counted(self.replications, 'replication')}"
        return Display.of(
            (f"Classification by {self.rule}", {"Whole profile": whole, "Optimism": optimism}),
            ("Attributes", self.by_attribute),
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        """``overall``, ``attributes`` and ``profiles``."""
        overall = pd.DataFrame(
            {"accuracy": self.profile, "consistency": self.profile_consistency},
            pd.Index([self.rule], name="rule"),
        )
        return {"overall": overall, "attributes": self.by_attribute, "profiles": self.by_profile}


@dataclass(frozen=True, eq=False)
class _Rates:
    """By population and attribute, or population and profile; the last axis is the measure."""

    attributes: Floats  # accuracy, consistency, sensitivity, specificity
    profiles: Floats  # accuracy, consistency
    whole: Floats  # the same over all profiles, by population
    people: Floats


def classification_accuracy(
    fit: Fit,
    rule: str = "EAP",
    *,
    replications: int = 0,
    seed: int = 0,
    progress: bool | None = None,
) -> ClassificationAccuracy:
    """Estimate the accuracy and consistency of ``fit.classify(rule=rule)``.

    Summing people's posteriors by their assigned profile gives P(assigned | true). Accuracy is
    the chance that the two agree, and consistency the chance that two independent assignments of
    one true profile do (Johnson and Sinharay, 2018).

    Parameters
    ----------
    fit, rule
        A fit with its responses, and ``"EAP"``, ``"MAP"`` or ``"MLE"``.
    replications
        With 0, the estimates are taken as true, as other programs take them. That is optimistic:
        by about 0.04 for the whole profile, with 1,000 people and five attributes. With 20 or so,
        that many samples are drawn from the fit and fitted again, and the optimism found in them
        is subtracted.
    seed, progress
        As in :func:`cdmref.fit`.

    Examples
    --------
    >>> import cdmref
    >>> fit = cdmref.fit(*cdmref.example("ecpe"), method="EM", starts=1)
    >>> round(cdmref.classification_accuracy(fit, rule="MAP").profile, 3)
    0.755
    """
    require_fit(fit)
    rule = choose("rule", rule, {name: name for name in RULES})
    replications = whole_number("replications", replications, least=0)
    seeds = np.random.SeedSequence(whole_number("seed", seed, least=0)).spawn(replications)
    specification, columns = fit.specification, fit.q.columns
    found = _rates(fit, _assign(fit, rule))
    if seeds:
        found = _less_optimism(found, fit, rule, seeds, progress)
    sizes = found.people.sum(axis=1)
    shares, weights = found.people / sizes[:, None], sizes / sizes.sum()
    whole, pooled = weights @ found.whole, np.tensordot(weights, found.attributes, 1)
    by_attribute = np.dstack([shares @ specification.profiles, found.attributes]).reshape(-1, 5)
    by_profile = np.dstack([shares, found.profiles]).reshape(-1, 3)
    return ClassificationAccuracy(
        rule,
        replications,
        float(whole[0]),
        pd.Series(pooled[:, 0], columns, name="accuracy"),
        float(whole[1]),
        pd.Series(pooled[:, 1], columns, name="consistency"),
        pd.DataFrame(
            by_attribute, specification.for_each_population(columns), ["prevalence", *_MEASURES]
        ),
        pd.DataFrame(by_profile, specification.profile_index.copy(), ["share", *_MEASURES[:2]]),
    )


def _assign(fit: Fit, rule: str) -> Codes:
    return RULES[rule](fit.specification, fit.solution.estimates, fit.require_data())[0]


def _rates(fit: Fit, chosen: Codes) -> _Rates:
    """How good a choice of profile for each pattern is, if the fit is true."""
    assigned, joint = _assigned_by_true(fit, chosen)
    profiles, people = fit.specification.profiles, joint.sum(axis=1)
    rows, matches = np.nonzero(bit_numbers(assigned)[:, None] == bit_numbers(profiles))
    exact = np.zeros_like(people)
    exact[:, matches] = joint[:, rows, matches]
    agreeing = np.dstack([exact, ratio((joint**2).sum(axis=1), people, 0.0)])

    passed = joint.swapaxes(1, 2) @ assigned.astype(float)  # population x profile x attribute
    failed = people[:, :, None] - passed
    hits, rejections = (passed * profiles).sum(axis=1), (failed * (1 - profiles)).sum(axis=1)
    repeated = ratio(passed**2 + failed**2, people[:, :, None], 0.0).sum(axis=1)
    sizes, masters = people.sum(axis=1, keepdims=True), people @ profiles
    by_attribute = (
        (hits + rejections) / sizes,
        repeated / sizes,
        ratio(hits, masters),
        ratio(rejections, sizes - masters),
    )
    by_profile = ratio(agreeing, people[:, :, None])
    return _Rates(np.dstack(by_attribute), by_profile, agreeing.sum(axis=1) / sizes, people)


def _less_optimism(
    found: _Rates, fit: Fit, rule: str, seeds: list[np.random.SeedSequence], progress: bool | None
) -> _Rates:
    """In a drawn sample the truth is known, so its own estimate can be held against it."""
    specification, data = fit.specification, fit.require_data()
    truth = Start(*specification.split(fit.solution.estimates)[1:])
    estimator = replace(fit.estimator, tol=max(fit.estimator.tol, _REFIT_TOLERANCE))

    def replicate(seed: np.random.SeedSequence) -> list[Floats]:
        sample = redraw(specification, truth, data, np.random.default_rng(seed))
        known = replace(fit, data=sample)
        refitted = replace(known, solution=Problem(estimator, sample).solve(truth, threads=threads))
        chosen = _assign(refitted, rule)
        claimed, actual = _rates(refitted, chosen), _rates(known, chosen)
        return [getattr(claimed, name) - getattr(actual, name) for name in _CORRECTED]

    excesses = []
    with Threads() as threads, Progress("Measuring optimism", len(seeds), progress) as bar:
        for excess in threads.map(replicate, seeds):
            excesses.append(excess)
            bar.advance()
    corrected = {
        name: np.clip(getattr(found, name) - np.mean(own, axis=0), 0.0, 1.0)  # rates stay rates
        for name, own in zip(_CORRECTED, zip(*excesses, strict=True), strict=True)
    }
    return replace(found, **corrected)


def _assigned_by_true(fit: Fit, chosen: Codes) -> tuple[Codes, Floats]:
    """The profiles that were assigned, and population x assigned x true expected people."""
    specification, data = fit.specification, fit.require_data()
    _, holders, row = np.unique(bit_numbers(chosen), return_index=True, return_inverse=True)
    shape = len(specification.populations), len(holders), len(specification.profiles)
    if np.prod(shape) > _MOST_CELLS:
        raise InputError(
            f"Accuracy needs a table of {shape[1]:,} assigned by {shape[2]:,} true profiles, and "
            f"the limit is {_MOST_CELLS:,} cells. A hierarchy would leave fewer profiles."
        )
    joint = np.zeros(shape)
    for population, stretch, posterior in posterior_stretches(fit):
        entries = data.weights[stretch], row[stretch], np.arange(len(posterior) + 1)
        joint[population] += sparse.csc_array(entries, (shape[1], len(posterior))) @ posterior
    return chosen[holders], joint
