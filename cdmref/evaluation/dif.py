"""Differential item functioning: items that groups with the same profile answer differently."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from cdmref.arrays import Flags, Floats
from cdmref.data.loading import read_data
from cdmref.data.qmatrix import QMatrix
from cdmref.data.responses import Responses
from cdmref.errors import InputError, choose, listing
from cdmref.estimation import fitting
from cdmref.estimation.estimator import Estimator
from cdmref.estimation.fitter import Fitter
from cdmref.estimation.result import Fit
from cdmref.estimation.scoring import READING
from cdmref.estimation.solution import Start
from cdmref.estimation.stating import state_model
from cdmref.evaluation.by_profile import success_probabilities
from cdmref.evaluation.stretches import stretches
from cdmref.inference.adjustment import ADJUSTMENTS, adjust_p
from cdmref.inference.covariance import covariance
from cdmref.inference.information import require_room
from cdmref.io.people import PerPerson
from cdmref.io.reading import Table
from cdmref.model.forms import ItemForm
from cdmref.model.groups import FreeItems
from cdmref.model.priors import Prior
from cdmref.parallel import Threads, one_blas_thread
from cdmref.progress import Progress

# Gives each item's statistic and df, from the fit and from item -> the groups that answered it.
type _Test = Callable[[Fit, dict[int, Flags], bool | None], list[tuple[float, int]]]

# Order constraints would make the tests' distributions mixtures, and VB has no likelihood ratio.
_UNCONSTRAINED = {"EM": "EM", "EMM": "EM", "BM": "BM", "BMM": "BM", "VB": "BM"}
_UNANSWERED = "needs answers from two groups, and both right and wrong ones"
_UNIDENTIFIED = "the data do not identify its differences"
_MOST_PRIOR_PEOPLE = 32
_REFIT_TOLERANCE = 1e-6  # leaves a statistic within about 1e-4 of its limit


def dif(
    responses: Table | Responses,
    q: Table | QMatrix,
    groups: PerPerson = None,
    *,
    test: str = "wald",
    anchors: FreeItems = None,
    adjustment: str = "holm",
    method: str = "BM",
    progress: bool | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Test each item for different probabilities in two or more groups of people.

    Each group has its own class proportions, so a difference in mastery is not taken for DIF. All
    items but the anchors are free in the fit, so DIF in one does not spread to the tests of others.

    Parameters
    ----------
    responses, q, groups, progress, **options
        As in :func:`cdmref.fit`. Another fit's ``data`` bring their groups with them.
    test
        ``"wald"``, which uses the information of all parameters and allows sampling weights, or
        ``"lr"``, which fits again with each item shared in turn.
    anchors
        Items known to be the same in all groups. They add precision, but none is needed.
    adjustment
        For the number of items: ``"holm"``, ``"bonferroni"``, ``"BH"`` or ``"BY"``.
    method
        ``"BM"`` or ``"EM"``. The tests need free parameters, so EMM stands for EM here, and BMM
        and VB for BM. Unless given a ``prior``, BM here also adds one person to each class (32 at
        most to a group); without that, both tests reject too often.

    Returns
    -------
    DataFrame
        By item, anchors apart: ``statistic``, ``df``, ``p`` and ``adjusted_p``. ``difference`` is
        the mean absolute difference of the probabilities over everyone's profiles, between the two
        groups furthest apart. ``easiest_for`` names a group, and ``note`` says why an item has no
        test.

    Examples
    --------
    >>> import cdmref
    >>> responses, q = cdmref.example("ecpe")
    >>> halves = responses.index % 2
    >>> table = cdmref.dif(responses, q, halves, model="DINA", anchors=["E1", "E2"])
    >>> table.shape[0], bool((table["adjusted_p"] < 0.05).any())
    (26, False)
    """
    run = choose("test", test, _TESTS)
    choose("adjustment", adjustment, ADJUSTMENTS)
    if "free_items" in options:
        raise InputError("dif frees every item but the anchors; give anchors, not free_items.")
    reading = {name: options.pop(name) for name in READING if name in options}
    data, checked_q = read_data(responses, q, groups=groups, **reading)
    if len(data.group_labels or ()) < 2:
        raise InputError("DIF compares groups of people, so groups must hold two labels or more.")
    if run is _likelihood_ratios and data.sampling_weights is not None:
        raise InputError('A weighted likelihood ratio is not chi-square. Use test="wald".')
    method = choose("method", method, _UNCONSTRAINED)
    if method == "BM" and options.get("prior") is None:
        each_class = min(1.0, _MOST_PRIOR_PEOPLE / 2 ** len(checked_q.attributes))
        options["prior"] = Prior(classes=1 + each_class)
    free = _studied(anchors, checked_q.items)
    if isinstance(options.get("hierarchy"), Iterator):  # it is read twice
        options["hierarchy"] = list(options["hierarchy"])
    if run is _wald:
        _check_size(data, checked_q, free, options)
    fit = fitting.fit(data, checked_q, free_items=free, method=method, progress=progress, **options)
    studied, answered = fit.specification.groups.free_items, fit.coverage.answered.items
    varies = ~np.isin(checked_q.items, fit.diagnostics.constant_items)
    tested = {i: answered[:, i] for i in studied if answered[:, i].sum() > 1 and varies[i]}
    found = dict(zip(tested, run(fit, tested, progress), strict=True))
    rows = [
        (*found[item], *_effect(fit, item, tested[item]), "")
        if item in found and found[item][1]
        else (np.nan, 0, np.nan, "", _UNIDENTIFIED if item in found else _UNANSWERED)
        for item in studied
    ]
    *numbers, easiest, notes = zip(*rows, strict=True)
    statistics, df, differences = map(np.array, numbers)
    p = special.chdtrc(df, statistics)
    columns: dict[str, Any] = {
        "statistic": statistics,
        "df": df,
        "p": p,
        "adjusted_p": adjust_p(p, adjustment),
    }
    columns |= {"difference": differences, "easiest_for": list(easiest), "note": list(notes)}
    return pd.DataFrame(columns, pd.Index(fit.free_items, name="item"))


def _check_size(data: Responses, q: QMatrix, free: list[str], options: dict[str, Any]) -> None:
    """Refuse before the fit if the items alone have too many parameters for the Wald test."""
    names = "model", "structure", "hierarchy", "fixed"
    model = state_model(
        data, q, free_items=free, **{name: options[name] for name in names if name in options}
    )
    require_room(model.measurement.n_effects, 'more anchors, test="lr"')


def _studied(anchors: FreeItems, items: tuple[str, ...]) -> list[str]:
    given = [] if anchors is None else anchors
    names = set(map(str, [given] if isinstance(given, str) or not np.iterable(given) else given))
    if unknown := names - set(items):
        raise InputError(f"anchors names {listing(sorted(unknown))}, which Q does not have.")
    if len(names) == len(items):
        raise InputError("Every item is an anchor, so none is left to test.")
    return [item for item in items if item not in names]


def _effect(fit: Fit, item: int, answered: Flags) -> tuple[float, str | int]:
    specification = fit.specification
    success = success_probabilities(fit, slice(item, item + 1))[answered, 0]
    people = fit.counts.classes.sum(axis=0)
    differences = np.abs(success[:, None] - success) @ people / people.sum()
    easiest = answered.nonzero()[0][(success @ people).argmax()]
    return float(differences.max()), (specification.groups.labels or ())[easiest]


def _wald(fit: Fit, tested: dict[int, Flags], progress: bool | None) -> list[tuple[float, int]]:
    specification, found = fit.specification, dict[int, tuple[float, int]]()
    probabilities = fit.params.tables.right
    alike: dict[tuple[ItemForm, int], list[int]] = defaultdict(list)
    for item, answered in tested.items():
        alike[specification.forms[item], int(answered.sum())].append(item)
    with Progress("Testing the items", None, progress), one_blas_thread():
        spread = covariance(fit, hold_items=False, progress=False)
        for (form, n_groups), items in alike.items():
            for own in stretches(len(items), n_groups * form.n_latent * spread.jacobian.shape[1]):
                first = specification.measurement.first_latent
                starts = np.array([first[tested[item], item] for item in items[own]])
                cells = (starts[..., None] + np.arange(form.n_latent)).reshape(len(starts), -1)
                values, slopes, to_effects = _on_test_scale(form, probabilities[cells])
                contrasts = np.kron(np.diff(np.eye(n_groups), axis=0), to_effects)
                rows = spread.whitenings(cells, contrasts / slopes[:, None])
                statistics = (np.matvec(rows, values @ contrasts.T) ** 2).sum(axis=1)
                tests = zip(statistics.tolist(), rows.any(axis=2).sum(axis=1).tolist(), strict=True)
                found.update(zip(items[own], tests, strict=True))
    return [found[item] for item in tested]


def _on_test_scale(form: ItemForm, probabilities: Floats) -> tuple[Floats, Floats, Floats]:
    """The values, the probabilities' slopes in them, and what turns values into effects."""
    if form.is_free:
        # On the arcsine scale a rate's variance does not shrink as it strays towards 0 or 1.
        angles = 2 * np.arcsin(np.sqrt(probabilities))
        return angles, np.sqrt(probabilities * (1 - probabilities)), np.eye(form.n_latent)
    link, to_effects = form.model.link, np.linalg.solve(form.design.T @ form.design, form.design.T)
    return link.of(probabilities), link.slope(probabilities), to_effects


def _likelihood_ratios(
    fit: Fit, tested: dict[int, Flags], progress: bool | None
) -> list[tuple[float, int]]:
    """Under BM the prior counts as data: the shared item keeps the prior of each group's copy."""
    specification, data, estimator = fit.specification, fit.require_data(), fit.estimator
    start = Start.at(fit.specification, fit.params)
    log_priors = (estimator.prior_counts.items * np.log(fit.params.tables.items)).sum(axis=0)

    def share(item: int) -> tuple[float, int]:
        free = tuple(other for other in specification.groups.free_items if other != item)
        populations = replace(specification.groups, free_items=free)
        n_groups = int(tested[item].sum())
        shared = replace(
            estimator,
            specification=replace(specification, groups=populations),
            prior=_repeated(estimator, item, n_groups),
            tol=max(estimator.tol, _REFIT_TOLERANCE),
        )
        reached = Fitter(shared, data).solve(start, threads=threads).objective
        copies = specification.latent_of_pattern[~tested[item], specification.patterns.slices[item]]
        unanswered = log_priors[np.unique(copies)].sum()
        loss = fit.objective - estimator.log_constant - unanswered - reached + shared.log_constant
        return max(2 * loss, 0.0), (n_groups - 1) * len(specification.forms[item].terms)

    found = []
    with Threads() as threads, Progress("Sharing each item", len(tested), progress) as bar:
        for result in threads.map(share, list(tested)):
            found.append(result)
            bar.advance()
    return found


def _repeated(estimator: Estimator, item: int, times: int) -> Prior | None:
    """The prior, with one item's pseudo-counts multiplied."""
    specification, prior, shapes = estimator.specification, estimator.prior, estimator.shapes
    if prior is None or shapes is None:
        return None
    groups = specification.patterns.first[item] + specification.forms[item].named_patterns
    cells = specification.latent_of_pattern[0, groups]
    repeated = 1 + times * (shapes.tables.items[::-1, cells].T - 1)
    own = dict(zip(specification.patterns.index[groups], map(tuple, repeated), strict=True))
    return replace(prior, items={**prior.items, **own})


_TESTS: dict[str, _Test] = {"wald": _wald, "lr": _likelihood_ratios}
