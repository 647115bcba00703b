"""Whether a Q-matrix lets the parameters be recovered, given enough people.

The conditions are those of Gu and Xu (2019) for DINA, Xu (2017) for the strict identifiability
of G-DINA, and Gu and Xu (2021) for generic identifiability. They take Q as known and every
profile as possible.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import maximum_bipartite_matching

from cdmref._kernels.layout import Flags, Integers
from cdmref.data.qmatrix import read_q
from cdmref.data.reading import Table
from cdmref.errors import listing
from cdmref.evaluation.result import Result, two_levels
from cdmref.model.profiles import bit_numbers, spell
from cdmref.model.structures import Hierarchy, read_structure
from cdmref.tables import Display

_MEANINGS = {
    "complete": "each attribute has an item of its own",
    "three items": "each attribute is required by three items or more",
    "distinct": "without one own item each, no two attributes have the same column",
    "twice complete": "each attribute has two items of its own",
    "generically complete": "each attribute can be paired with a different item",
    "two pairings and a cover": "two such pairings share no item; the rest cover all attributes",
}


@dataclass(frozen=True, eq=False, repr=False)
class QCheck(Result):
    """The result of :func:`cdmref.check_q`.

    Attributes
    ----------
    identifiable
        By model, ``strict`` (for all parameter values) and ``generic`` (for almost all):
        ``"yes"``, ``"no"``, or ``"undecided"`` where the conditions do not settle it.
    conditions
        Whether each condition ``holds``, its ``meaning``, and the attributes ``at_fault``.
    attributes
        How many ``items`` require each attribute, and how many of them (``own_items``) no other.
    distinguishable
        By model, how many sets of profiles the test can tell apart, out of ``n_profiles``.
    indistinguishable
        By ``(model, profile)``, the first profile with the same probability on every item. It
        lists only the profiles that have such a twin.
    """

    identifiable: pd.DataFrame
    conditions: pd.DataFrame
    attributes: pd.DataFrame
    n_profiles: int
    distinguishable: pd.Series
    indistinguishable: pd.Series

    @property
    def complete(self) -> bool:
        """Whether each attribute has an item that requires it alone."""
        return bool(self.conditions.at["complete", "holds"])

    def summary(self) -> Display:
        """The verdicts and the conditions behind them."""
        lines = {
            name: f"{'holds' if holds else 'FAILS'}: {meaning}" + f" (not {fault})" * bool(fault)
            for name, holds, meaning, fault in self.conditions.itertuples()
        }
        told_apart = [f"{count:,} of {self.n_profiles:,}" for count in self.distinguishable]
        return Display.of(
            ("Identifiability", self.identifiable.assign(**{"profiles told apart": told_apart})),
            ("Conditions", lines),
            ("Attributes", self.attributes),
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        """``identifiable``, ``conditions``, ``attributes`` and ``indistinguishable``."""
        return {
            "identifiable": self.identifiable.join(self.distinguishable),
            "conditions": self.conditions,
            "attributes": self.attributes,
            "indistinguishable": self.indistinguishable.to_frame(),
        }


def check_q(q: Table, hierarchy: Hierarchy = None) -> QCheck:
    """Check a Q-matrix for completeness and identifiability, before any data are collected.

    Parameters
    ----------
    q, hierarchy
        As in :func:`cdmref.fit`. A hierarchy leaves fewer profiles to tell apart. The conditions
        do not cover it, so the verdicts are then ``"undecided"``, unless profiles coincide.

    Examples
    --------
    >>> import cdmref
    >>> check = cdmref.check_q(cdmref.example("fraction")[1])
    >>> check.complete, int(check.distinguishable["DINA"]), check.n_profiles
    (False, 58, 256)
    """
    checked = read_q(q)
    structure = read_structure("saturated", hierarchy, checked.attributes)
    entries = checked.values.astype(bool)
    faults = {
        "complete": _own_items(entries) < 1,
        "three items": entries.sum(axis=0) < 3,
        "distinct": _repeated_columns(entries),
        "twice complete": _own_items(entries) < 2,
        "generically complete": _unpaired(entries, 1),
    }
    holds = {name: not fault.any() for name, fault in faults.items()}
    holds["two pairings and a cover"] = _has_two_pairings_and_cover(entries)
    at_fault = {name: listing(np.compress(own, checked.attributes)) for name, own in faults.items()}
    conditions = [(holds[name], text, at_fault.get(name, "")) for name, text in _MEANINGS.items()]

    profiles = structure.profiles(len(checked.attributes))
    names, numbers = pd.Index(spell(profiles)), bit_numbers(profiles)
    used = _used_attributes(entries)
    # DINO is DINA with every attribute reversed. Under G-DINA every attribute shows on some item.
    twins, firsts, counts = [], [], {}
    for model, signs in (
        ("DINA", used[numbers]),
        ("DINO", used[::-1][numbers]),
        ("GDINA", numbers),
    ):
        _, first, classes, sizes = np.unique_all(signs)
        twins.append(np.flatnonzero(sizes[classes] > 1))
        firsts.append(first[classes[twins[-1]]])
        counts[model] = len(first)
    gates = _gate_verdicts(entries)
    verdicts = {"DINA": gates, "DINO": gates, "GDINA": _saturated_verdicts(entries, holds)}
    if structure.prerequisites:
        verdicts = {
            model: (_verdict(False, count < len(names)),) * 2 for model, count in counts.items()
        }
    models = pd.Index(list(verdicts), name="model")
    attributes = {"items": entries.sum(axis=0), "own_items": _own_items(entries)}
    codes = np.repeat(np.arange(len(models)), list(map(len, twins))), np.concatenate(twins)
    return QCheck(
        pd.DataFrame(list(verdicts.values()), models, ["strict", "generic"]),
        pd.DataFrame(
            conditions,
            pd.Index(list(_MEANINGS), name="condition"),
            ["holds", "meaning", "at_fault"],
        ),
        pd.DataFrame(attributes, pd.Index(checked.attributes, name="attribute")),
        len(names),
        pd.Series(list(counts.values()), models, name="distinguishable"),
        pd.Series(
            names[np.concatenate(firsts)],
            two_levels(["model", "profile"], [models, names], codes),
            name="same_as",
        ),
    )


def _used_attributes(entries: Flags) -> Integers:
    """By bit number, the attributes of the items on which a profile has all that they require.

    Two profiles answer alike under DINA exactly if these are the same.
    """
    rows, used = bit_numbers(entries), np.zeros(2 ** entries.shape[1], np.int64)
    used[rows] = rows
    for attribute in range(entries.shape[1]):
        halves = used.reshape(-1, 2, 2**attribute)
        halves[:, 1] |= halves[:, 0]
    return used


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
    if _own_items(entries).min() < 1 or n_items.min() < 2:
        return "no", "no"
    # An attribute with two items borrows strength from an attribute that neither requires.
    proved = refuted = False
    for attribute in np.flatnonzero(n_items == 2):
        its_items = entries[:, attribute]
        if entries[its_items].all(axis=1).any():
            refuted = True
        else:
            proved |= _identifies_dina(np.delete(entries[~its_items], attribute, axis=1))
    return "no", _verdict(proved, refuted)


def _identifies_dina(entries: Flags) -> bool:
    enough = _own_items(entries).min() >= 1 and entries.sum(axis=0).min() >= 3
    return bool(enough and not _repeated_columns(entries).any())


def _own_items(entries: Flags) -> Integers:
    return entries[entries.sum(axis=1) == 1].sum(axis=0)


def _repeated_columns(entries: Flags) -> Flags:
    """Attributes whose column equals another's, once each has given up one item of its own."""
    own = entries & (entries.sum(axis=1, keepdims=True) == 1)
    rest = np.delete(entries, own.argmax(axis=0)[own.any(axis=0)], axis=0)
    return (rest[:, :, None] == rest[:, None]).all(axis=0).sum(axis=0) > 1


def _unpaired(entries: Flags, times: int) -> Flags:
    """What is left over when each attribute is to be paired with so many items, no item twice."""
    return maximum_bipartite_matching(sparse.csr_array(np.tile(entries, times))) < 0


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
