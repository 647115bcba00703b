"""Saved fits: JSON with a format version, and no person's data.

JSON's objects have no order, so whatever has one is also given as a list.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from functools import cache, reduce
from importlib.metadata import version
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cdmref.arrays import Floats
from cdmref.data.qmatrix import stored_q
from cdmref.data.responses import Responses, people_in_rows, weighted
from cdmref.errors import InputError
from cdmref.estimation.coverage import Answered
from cdmref.estimation.estimator import METHODS, Algorithm, Estimator
from cdmref.estimation.problem import Solution
from cdmref.estimation.result import Fit
from cdmref.estimation.scoring import check_reading, read_for
from cdmref.estimation.search import Optimum, Search
from cdmref.files import PathLike
from cdmref.io.people import as_whole_numbers
from cdmref.io.reading import Table
from cdmref.model.item_models import item_models
from cdmref.model.parameters import Parameters
from cdmref.model.populations import read_populations
from cdmref.model.priors import Prior
from cdmref.model.specification import Specification, specify
from cdmref.model.structures import read_structure, recovered_parameters

FORMAT = "cdmref-fit"
FORMAT_VERSION = 2

type _Record = dict[str, Any]


def to_json(fit: Fit) -> str:
    """The stored form of a fit."""
    specification, solution, search = fit.specification, fit.solution, fit.search
    record = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "cdmref_version": _version(),
        "method": fit.method,
        "n": fit.n,
        "loglik": fit.loglik,
        "objective": fit.objective,
        "aic": fit.aic,
        "bic": fit.bic,
        "design_effect": fit.design_effect,
        "n_parameters": fit.n_parameters,
        "converged": fit.converged,
        "n_iter": fit.n_iter,
        "items": specification.q.items,
        "attributes": specification.q.attributes,
        **_orders(specification),
        "q": dict(zip(specification.q.items, specification.q.values.tolist(), strict=True)),
        "key": specification.q.key,
        "models": fit.models.to_dict(),
        "structure": fit.structure,
        "hierarchy": fit.hierarchy,
        "groups": fit.groups,
        "group_name": specification.populations.name,
        "free_items": fit.free_items,
        "answered": {name: own.tolist() for name, own in fit.coverage.answered._asdict().items()},
        "item_probabilities": _nested(fit.item_probabilities),
        "class_proportions": _nested(fit.parameters.class_proportions),
        "structure_parameters": solution.structural.tolist(),
        "prior": fit.prior and _prior_record(fit.prior),
        "algorithm": asdict(fit.algorithm),
        "tol": fit.estimator.tol,
        "max_iter": fit.estimator.max_iter,
        "seed": fit.seed,
        "data_digest": fit.data.digest if fit.data else fit.digest,
        "search": {**asdict(search), "variation": _vector_record(specification, search.variation)},
        "oriented": solution.oriented,
        "source_counts": _vector_record(specification, solution.source),
        "expected_counts": _vector_record(specification, solution.counts),
        "trace": solution.trace.tolist(),
    }
    return json.dumps(record, indent=1, allow_nan=False) + "\n"


def load(path: PathLike, responses: Table | None = None, **reading: Any) -> Fit:
    """Read a fit that ``Fit.save`` wrote.

    Parameters
    ----------
    path
        The JSON file.
    responses
        The fitted responses, for the analyses that need them. They are checked against a digest;
        the order of rows and columns does not matter.
    **reading
        ``frequencies``, ``sampling_weights``, ``groups``, ``missing`` and ``id_column``, as given
        to :func:`cdmref.fit`.

    Examples
    --------
    >>> import cdmref
    >>> responses, q = cdmref.example("ecpe")
    >>> path = getfixture("tmp_path") / "fit.json"
    >>> cdmref.fit(responses, q, model="DINA").save(path)
    >>> cdmref.load(path, responses).classify().shape
    (2922, 3)
    """
    check_reading(responses, reading)
    record = _read_record(Path(path))
    try:
        if is_first_version := record["format_version"] == 1:
            record = _upgraded(record)
        estimator = _estimator(record)
        solution, search = _results(record, estimator.specification)
        answered = _answered(record, estimator.specification, solution)
        n, seed, digest = int(record["n"]), int(record["seed"]), str(record["data_digest"])
        design_effect = float(record["design_effect"])
        is_in_order = (_is_as_written if is_first_version else _is_as_listed)(
            record, estimator.specification
        )
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"The saved fit {path} is damaged ({error!r}).") from error
    if not is_in_order:
        raise InputError(
            f"The saved fit {path} was sorted or otherwise reordered after cdmref wrote it, so its "
            "counts can no longer be matched to its items. Use the original file, or fit again."
        )
    if responses is None:
        return Fit(estimator, solution, search, None, n, seed, digest, answered, design_effect)
    data = read_for(estimator.specification, responses, reading, short_form=False)
    if data.digest != digest:
        data = _weighted_as_one_sample(data, n)
    if data.digest != digest:
        raise InputError(
            f"These are not the responses that {path} was fitted to. If it used frequencies or "
            "sampling weights, give them again; to score new people, use fit.classify(responses)."
        )
    return Fit(estimator, solution, search, data, n, seed, saved_design_effect=design_effect)


def _read_record(path: Path) -> _Record:
    try:
        record = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the saved fit {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{path} is not a saved cdmref fit: it is not valid JSON.") from error
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise InputError(f"{path} is not a saved cdmref fit.")
    if record.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format version {record.get('format_version')}, but this cdmref reads up "
            f"to version {FORMAT_VERSION}. A newer cdmref wrote it; upgrade to open it."
        )
    return record


def _upgraded(record: _Record) -> _Record:
    """Version 1 left the order of the items to its keys, and wrote every group's label as text."""
    labels = record["groups"] and as_whole_numbers(pd.Index(record["groups"])).tolist()
    if labels and list(map(str, labels)) == record["groups"]:
        record = record | {"groups": labels}
    unknown = dict.fromkeys(("key", "group_name", "answered", "structure_parameters"))
    return record | unknown | {"items": list(record["q"]), "design_effect": 1.0}


def _weighted_as_one_sample(data: Responses, n: int) -> Responses:
    """Version 1's fits had their weights sum to all n who answered, over all groups together."""
    if (given := data.given_weights) is None:
        return data
    people = people_in_rows(data)
    return replace(weighted(data, given * (n / (people @ given)), people), n=n)


def _is_as_written(record: _Record, specification: Specification) -> bool:
    """Whether the keys of version 1 still have their order, at every depth."""
    return (
        list(record)[:2] == ["format", "format_version"]
        and list(record["models"]) == record["items"]
        and _keys(record["item_probabilities"]) == list(_paths(specification.group_index))
        and _keys(record["class_proportions"]) == list(_paths(specification.profile_index))
    )


def _is_as_listed(record: _Record, specification: Specification) -> bool:
    return all(record[name] == order for name, order in _orders(specification).items())


def _orders(specification: Specification) -> _Record:
    """The order of the counts, which are lists: by profile, and by item and pattern."""
    patterns = [list(path) for path in _paths(specification.pattern_index)]
    return {"profiles": specification.profile_names.tolist(), "patterns": patterns}


def _answered(record: _Record, specification: Specification, solution: Solution) -> Answered:
    wrong, right, _ = specification.split(solution.counts)  # a shared item's are of all groups
    items = np.add.reduceat(wrong + right, specification.first_group[:-1], axis=1) > 0
    at_most = Answered.together(items, specification)
    if (stored := record["answered"]) is None:
        return at_most
    parts = at_most._asdict().items()
    return Answered(*(np.array(stored[name], bool).reshape(own.shape) for name, own in parts))


@cache
def _version() -> str:
    return version("cdmref")


def _paths(index: pd.Index) -> Iterator[tuple[str, ...]]:
    levels = (index.get_level_values(level).astype(str).tolist() for level in range(index.nlevels))
    return zip(*levels, strict=True)


def _keys(record: object) -> list[tuple[str, ...]]:
    """The path to each number of a nested record."""
    if not isinstance(record, dict):
        return [()]
    return [(key, *path) for key, branch in record.items() for path in _keys(branch)]


def _nested(values: pd.Series) -> _Record:
    record: _Record = {}
    for (*path, leaf), value in zip(_paths(values.index), values.tolist(), strict=True):
        branch = record
        for key in path:
            branch = branch.setdefault(key, {})
        branch[leaf] = value
    return record


def _flat(record: _Record, index: pd.Index) -> pd.Series:
    return pd.Series([reduce(getitem, path, record) for path in _paths(index)], index)


def _prior_record(prior: Prior) -> _Record:
    classes = dict(prior.classes) if isinstance(prior.classes, Mapping) else prior.classes
    shapes = {"none": prior.none, "some": prior.some, "all": prior.all}
    return {**shapes, "items": list(prior.items.items()), "classes": classes}


def _vector_record(specification: Specification, vector: Floats | None) -> _Record | None:
    if vector is None:
        return None
    parts = (part.tolist() for part in specification.split(vector))
    return dict(zip(("wrong", "right", "profiles"), parts, strict=True))


def _vector(specification: Specification, record: _Record) -> Floats:
    wrong, right, profiles = (
        np.array(record[key], float) for key in ("wrong", "right", "profiles")
    )
    if profiles.size != len(specification.profile_index):
        raise ValueError("the number of profiles does not fit the Q-matrix")
    return specification.join(wrong, right, profiles)


def _estimator(record: _Record) -> Estimator:
    rows = [record["q"][item] for item in record["items"]]
    q = stored_q(record["items"], record["attributes"], rows, record["key"])
    prior = None
    if stored := record["prior"]:
        items = {key if isinstance(key, str) else tuple(key): own for key, own in stored["items"]}
        prior = Prior(**{**stored, "items": items})
    structure = read_structure(record["structure"], record["hierarchy"], q.attributes)
    labels = record["groups"] and tuple(record["groups"])
    populations = read_populations(
        labels, record["free_items"] or None, q.items, record["group_name"]
    )
    return Estimator(
        specify(q, item_models(record["models"], q.items), structure, populations),
        METHODS[record["method"]],
        prior,
        Algorithm(**record["algorithm"]),
        record["tol"],
        record["max_iter"],
    )


def _results(record: _Record, specification: Specification) -> tuple[Solution, Search]:
    parameters = Parameters(
        _flat(record["item_probabilities"], specification.group_index),
        _flat(record["class_proportions"], specification.profile_index),
    )
    right, proportions = specification.unlabel(parameters)
    structure = specification.design.structure
    if (structural := record["structure_parameters"]) is None:
        structural = recovered_parameters(structure, proportions)
    solution = Solution(
        estimates=specification.join(1 - right, right, proportions),
        source=_vector(specification, record["source_counts"]),
        counts=_vector(specification, record["expected_counts"]),
        objective=float(record["objective"]),
        loglik=float(record["loglik"]),
        n_iter=int(record["n_iter"]),
        converged=bool(record["converged"]),
        oriented=bool(record["oriented"]),
        dropped=False,
        trace=np.array(record["trace"], float),
        structural=np.array(structural, float).reshape(len(proportions), len(structure.bounds)),
    )
    search = record["search"]
    optima = tuple(Optimum(**optimum) for optimum in search["optima"])
    variation = search["variation"] and _vector(specification, search["variation"])
    return solution, Search(**{**search, "optima": optima, "variation": variation})
