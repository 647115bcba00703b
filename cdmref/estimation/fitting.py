"""Fitting a model to responses."""

import numpy as np

from cdmref.data.loading import read_data
from cdmref.data.qmatrix import QMatrix
from cdmref.data.responses import Responses
from cdmref.errors import InputError, choose, listing, whole_number
from cdmref.estimation.cautions import problems, warn_of
from cdmref.estimation.estimator import METHODS, MOST_UPDATES, TOLERANCE, Algorithm, Estimator
from cdmref.estimation.problem import Problem
from cdmref.estimation.result import Fit
from cdmref.estimation.search import Starts, search
from cdmref.io.coding import MissingCodes
from cdmref.io.people import PerPerson
from cdmref.io.reading import Table
from cdmref.model.item_models import ModelNames, item_models
from cdmref.model.populations import FreeItems, read_populations
from cdmref.model.priors import Prior
from cdmref.model.specification import specify
from cdmref.model.structures import Hierarchy, read_structure


def fit(
    responses: Table | Responses,
    q: Table | QMatrix,
    *,
    model: ModelNames = "GDINA",
    method: str = "BMM",
    prior: Prior | None = None,
    structure: str = "saturated",
    hierarchy: Hierarchy = None,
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
        ``"GDINA"``, ``"LCDM"``, ``"DINA"``, ``"DINO"``, ``"ACDM"``, ``"LLM"`` or ``"RRUM"``; or
        one of them for each item, in Q's order or by name.
    method
        ``"EM"``, ``"EMM"`` (monotone), ``"BM"`` (posterior mode), ``"BMM"`` (both) or ``"VB"``.
    prior
        A :class:`Prior`, for BM, BMM and VB.
    structure
        The model of the class proportions: ``"saturated"``, ``"independent"``, ``"loglinear"``
        (two-way) or ``"higher-order"`` (2PL).
    hierarchy
        Pairs ``(prerequisite, attribute)`` of attribute names.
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
    chosen = choose("method", method, METHODS)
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
    specification = specify(
        checked_q,
        item_models(model, checked_q.items),
        read_structure(structure, hierarchy, checked_q.attributes),
        read_populations(data.group_labels, free_items, checked_q.items, data.group_name),
    )
    estimator = Estimator(specification, chosen, prior, algorithm or Algorithm(), tol, max_iter)
    result = estimate(estimator, data, starts, seed, progress)
    warn_of(problems(result))
    return result


def estimate(
    estimator: Estimator, data: Responses, starts: Starts, seed: int, progress: bool | None
) -> Fit:
    """Fit input that is already checked, and warn of nothing."""
    if data.n == 0:
        raise InputError("Nobody in the responses has an answer and a frequency above zero.")
    sizes = np.bincount(data.population_of_pattern, data.weights)
    if data.group_labels and not sizes.all():
        empty = np.compress(sizes == 0, data.group_labels)
        raise InputError(f"Nobody in group {listing(empty)} has an answer and a weight above zero.")
    solution, found = search(Problem(estimator, data), starts, seed, progress)
    return Fit(estimator, solution, found, data, data.n, seed)
