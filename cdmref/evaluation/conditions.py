"""The conditions on a Q-matrix under which a model is identifiable, and what they prove.

They are those of Gu and Xu (2019) for DINA, Xu (2017) for the strict identifiability of G-DINA,
and Gu and Xu (2021) for generic identifiability. They take Q as known and every profile as
possible.
"""

from collections import Counter

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import maximum_bipartite_matching

from cdmref.arrays import Flags, Integers
from cdmref.model.item_models import GDINA, ITEM_MODELS

GATES = {name: ITEM_MODELS[name] for name in ("DINA", "DINO")}
VERDICTS = ("no", "undecided", "local", "yes")  # from the weakest
MEANINGS = {
    "complete": "each attribute has a single-attribute item",
    "three items": "each attribute is required by three items or more",
    "distinct": "after removing one single-attribute item per attribute, the columns are distinct",
    "twice complete": "each attribute has two single-attribute items",
    "generically complete": "each attribute can be paired with a different item",
    "two pairings and a cover": "two such pairings share no item; the rest cover all attributes",
}


def conditions(entries: Flags) -> tuple[dict[str, bool], dict[str, Flags]]:
    """Whether each condition holds and, where that can be said, the attributes at fault."""
    faults = {
        "complete": single_attribute_items(entries) < 1,
        "three items": entries.sum(axis=0) < 3,
        "distinct": _repeated_columns(entries),
        "twice complete": single_attribute_items(entries) < 2,
        "generically complete": _unpaired(entries, 1),
    }
    holds = {name: not fault.any() for name, fault in faults.items()}
    return holds | {"two pairings and a cover": _has_two_pairings_and_cover(entries)}, faults


def verdicts(entries: Flags, holds: dict[str, bool]) -> dict[str, tuple[str, str]]:
    """By model, whether it is identifiable strictly and generically."""
    gates = _gate_verdicts(entries)
    coincide = entries.sum(axis=1).max() == 1  # on one attribute, every item model is DINA
    saturated = gates if coincide else _saturated_verdicts(entries, holds)
    return dict.fromkeys(GATES, gates) | {GDINA.name: saturated}


def _verdict(proved: bool, refuted: bool) -> str:
    return "yes" if proved else "no" if refuted else "undecided"


def _saturated_verdicts(entries: Flags, holds: dict[str, bool]) -> tuple[str, str]:
    # Two items can be enough for almost all values, as in Q = (10, 10, 01, 01); one never is.
    refuted = bool(entries.sum(axis=0).min() < 2) or not holds["generically complete"]
    return (
        _verdict(
            holds["twice complete"] and holds["three items"], refuted or not holds["three items"]
        ),
        _verdict(holds["two pairings and a cover"], refuted),
    )


def _gate_verdicts(entries: Flags) -> tuple[str, str]:
    """DINO is DINA with every attribute and answer reversed, so the two share their verdicts."""
    if _identifies_dina(entries):
        return "yes", "yes"
    n_items = entries.sum(axis=0)
    if single_attribute_items(entries).min() < 1 or n_items.min() < 2:
        return "no", "no"
    cases = {
        _with_two_items(entries, attribute) for attribute in np.flatnonzero(n_items == 2).tolist()
    }
    return "no", next(
        (verdict for verdict in ("no", "yes", "local") if verdict in cases), "undecided"
    )


def _with_two_items(entries: Flags, attribute: int) -> str:
    """Gu and Xu (2021), Theorem 2, for an attribute whose only items are (1, 0) and (1, v)."""
    its_items = entries[:, attribute]
    others = np.delete(entries, attribute, axis=1)
    v, rest = others[its_items].any(axis=0), others[~its_items]
    if v.all():  # (a)
        return "no"
    if v.any():  # (c)
        return "local" if _identifies_dina(rest) else "undecided"
    twice_complete = single_attribute_items(rest).min() >= 2
    return "yes" if _identifies_dina(rest) or twice_complete else "undecided"  # (b.1), (b.2)


def _identifies_dina(entries: Flags) -> bool:
    enough = single_attribute_items(entries).min() >= 1 and entries.sum(axis=0).min() >= 3
    return bool(enough and not _repeated_columns(entries).any())


def single_attribute_items(entries: Flags) -> Integers:
    """For each attribute, how many items require it alone."""
    return entries[entries.sum(axis=1) == 1].sum(axis=0)


def _repeated_columns(entries: Flags) -> Flags:
    """Attributes whose column equals another's, once each has given up a single-attribute item."""
    alone = entries & (entries.sum(axis=1, keepdims=True) == 1)
    rest = np.delete(entries, alone.argmax(axis=0)[alone.any(axis=0)], axis=0)
    columns = [column.tobytes() for column in rest.T]
    counts = Counter(columns)
    return np.array([counts[column] > 1 for column in columns])


def _unpaired(entries: Flags, times: int) -> Flags:
    """What is left over when each attribute is to be paired with so many items, no item twice."""
    return maximum_bipartite_matching(sparse.hstack([sparse.csr_array(entries)] * times, "csr")) < 0


def _has_two_pairings_and_cover(entries: Flags) -> bool:
    """Three pairings are enough, and two are needed. In between, an integer programme decides.

    It has a variable for each 1 in Q: whether that item is paired with that attribute.
    """
    if not _unpaired(entries, 3).any():
        return True
    if _unpaired(entries, 2).any() or entries.sum(axis=0).min() < 3:
        return False
    from scipy.optimize import Bounds, LinearConstraint, milp  # slow to load, and rarely needed

    items, attributes = np.nonzero(entries)
    of_item = sparse.eye_array(entries.shape[0], format="csc")[:, items]
    constraints = [
        LinearConstraint(of_item, ub=1),
        LinearConstraint(np.eye(entries.shape[1])[:, attributes], 2, 2),
        LinearConstraint(entries[items].T.astype(float), ub=entries.sum(axis=0) - 1),
    ]
    found = milp(
        np.zeros(len(items)),
        integrality=np.ones_like(items),
        bounds=Bounds(0, 1),
        constraints=constraints,
    )
    return bool(found.success)
