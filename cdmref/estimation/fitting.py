"""Fitting a model to responses."""

from copy import copy
from dataclasses import replace

import numpy as np

from cdmref.data.loading import read_data
from cdmref.data.qmatrix import QMatrix
from cdmref.data.responses import Responses
from cdmref.errors import InputError, listing, whole_number
from cdmref.estimation.cautions import problems, warn_of
from cdmref.estimation.estimator import MOST_UPDATES, TOLERANCE, Algorithm, Estimator, read_method
from cdmref.estimation.fitter import Fitter
from cdmref.estimation.method import Method
from cdmref.estimation.result import Fit
from cdmref.estimation.search import Starts, search
from cdmref.estimation.stating import state_model
from cdmref.io.coding import MissingCodes
from cdmref.io.people import PerPerson
from cdmref.io.reading import Table
from cdmref.model.attributes import Hierarchy
from cdmref.model.fixed import FixedValues
from cdmref.model.groups import FreeItems
from cdmref.model.item_models import ModelNames
from cdmref.model.priors import Prior
from cdmref.model.structures import Structure
from cdmref.progress import Progress

_HIGHER = 1e-6


def fit(
    responses: Table | Responses,
    q: Table | QMatrix,
    *,
    model: ModelNames = "GDINA",
    method: str | Method = "BMM",
    prior: Prior | None = None,
    structure: str | Structure = "saturated",
    hierarchy: Hierarchy = None,
    fixed: FixedValues | Fit | None = None,
    frequencies: PerPerson = None,
    sampling_weights: PerPerson = None,
    groups: PerPerson = None,
    free_items: FreeItems = None,
    missing: MissingCodes = (),
    id_column: str | None = None,
    item_column: str | None = None,
    answer_column: str | None = None,
    starts: Starts = None,
    tol: float = TOLERANCE,
    max_iter: int = MOST_UPDATES,
    algorithm: Algorithm | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Fit:
    """Fit a cognitive diagnosis model.

    Parameters
    ----------
    responses
        A path, DataFrame or array with a row for each person: 1 right, 0 wrong, empty or NaN
        missing. Another fit's ``data`` serves too, and :class:`File` adds reading options.
    q
        A path, DataFrame or array with a row for each item, named by its index or by a leading
        column. Named items are matched to the responses by name, others by position.
        :class:`QMatrix` adds an answer key, for responses that are not yet scored.
    model
        ``"GDINA"``, ``"LCDM"``, ``"DINA"``, ``"DINO"``, ``"ACDM"``, ``"LLM"`` or ``"RRUM"``;
        ``"LCDM2"`` and so on, with interactions up to that order; ``"NIDA"`` or ``"NIDO"``, whose
        items share their effects; or an :class:`ItemModel`. One for all items, or one for each, in
        Q's order or by name.
    method
        ``"EM"``, ``"EMM"`` (monotone), ``"BM"`` (posterior mode), ``"BMM"`` (both) or ``"VB"``;
        a :class:`Lasso`; or a :class:`Method` of your own.
    prior
        A :class:`Prior`, for BM, BMM and VB.
    structure
        The model of the class proportions: ``"saturated"``, ``"independent"``, ``"loglinear"``
        (two-way) or ``"higher-order"`` (2PL); or a :class:`Structure` of your own.
    hierarchy
        Pairs ``(prerequisite, attribute)`` of attribute names.
    fixed
        Item probabilities to hold: a Series by ``(item, pattern)``, a table or file with those
        columns and ``probability``, :class:`Parameters`, or another fit.
    frequencies
        How many people each row stands for: numbers, or the name of a column.
    sampling_weights
        Survey weights, given likewise. They are rescaled to sum to the number of people.
    groups, free_items
        A label for each person, given likewise. Each group has its own class proportions, and its
        own probabilities on the ``free_items`` (names, or ``"all"``); other items are shared.
    missing
        Further codes that mean no answer, such as ``[9, -99]``.
    id_column
        A column of the responses that names the people.
    item_column, answer_column
        With ``id_column``, the columns of responses that have a row for each answer.
    starts
        ``None`` for as many as the data call for; a number, the first being the fixed start; or
        one or more :class:`Parameters`.
    tol, max_iter
        Stop when one plain update changes no probability by ``tol``, or after ``max_iter``.
    algorithm
        An :class:`Algorithm`, for running a published procedure exactly.
    seed
        Seeds the random starts.
    progress
        ``None`` shows progress on long work in a terminal or notebook.

    Raises
    ------
    InputError
        If the data or an option cannot be used.

    Warns
    -----
    FitWarning
        If the fit did not converge, an item or attribute carries no information, or the
        sample cannot support the estimates.
    InputWarning
        If columns or rows were left out, or a file's encoding had to be guessed.

    Examples
    --------
    >>> import cdmref
    >>> responses, q = cdmref.example("ecpe")
    >>> round(cdmref.fit(responses, q, model="DINA", method="EM").loglik, 2)
    -42841.49
    """
    chosen = read_method(method)
    seed = whole_number("seed", seed, least=0)
    data, checked_q = read_data(
        responses,
        q,
        frequencies=frequencies,
        sampling_weights=sampling_weights,
        groups=groups,
        missing=missing,
        id_column=id_column,
        item_column=item_column,
        answer_column=answer_column,
    )
    specification = state_model(data, checked_q, model, structure, hierarchy, free_items, fixed)
    algorithm = algorithm or Algorithm()
    path = [
        Estimator(specification, each, prior, algorithm, tol, max_iter) for each in chosen.path()
    ]
    result = estimate(path[0], data, starts, seed, progress)
    if len(path) > 1:
        result = _best_on_path(result, path[1:], starts, progress)
    warn_of(problems(result))
    return with_method_as_it_is(result)


def with_method_as_it_is(fit: Fit) -> Fit:
    """A fit with its own copy of a user's method, which the user may go on to change."""
    if (method := fit.estimator.method).is_built_in:
        return fit
    return replace(fit, estimator=replace(fit.estimator, method=copy(method)))


def _best_on_path(
    first: Fit, others: list[Estimator], starts: Starts, progress: bool | None
) -> Fit:
    """Fit each estimator from the last one's estimates. The best by BIC gets all the starts too."""
    fits, data, searched = [first], first.require_data(), {0}
    with Progress("Following the path", len(others), progress) as bar:
        for estimator in others:
            fits.append(estimate(estimator, data, fits[-1].parameters, first.seed, False))
            bar.advance()
    while (best := int(np.argmin([each.bic for each in fits]))) not in searched:
        searched.add(best)
        afresh = estimate(fits[best].estimator, data, starts, first.seed, progress)
        fits[best] = fits[best] if is_higher(fits[best], afresh) else afresh
    indices = "loglik", "objective", "n_parameters", "aic", "bic", "converged"
    rows = (
        {name: float(value) for name, value in each.estimator.method.settings().items()}
        | {name: getattr(each, name) for name in indices}
        for each in fits
    )
    return replace(fits[best], path_rows=tuple(rows))


def is_higher(fit: Fit, other: Fit) -> bool:
    """Whether a fit's objective is above another's by more than the stopping rule leaves open."""
    return fit.objective > other.objective + _HIGHER


def estimate(
    estimator: Estimator, data: Responses, starts: Starts, seed: int, progress: bool | None
) -> Fit:
    """Fit input that is already checked, and warn of nothing."""
    require_people(data)
    solution, found = search(Fitter(estimator, data), starts, seed, progress)
    return Fit(estimator, solution, found, data, data.n, seed)


def require_people(data: Responses) -> None:
    """Refuse data, or a group, in which nobody counts."""
    if data.n == 0:
        raise InputError("Nobody in the responses has an answer and a frequency above zero.")
    sizes = np.bincount(data.group_of_pattern, data.weights)
    if data.group_labels and not sizes.all():
        empty = np.compress(sizes == 0, data.group_labels)
        raise InputError(f"Nobody in group {listing(empty)} has an answer and a weight above zero.")
