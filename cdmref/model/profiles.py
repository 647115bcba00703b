"""Attribute profiles and reduced patterns, and the one order in which both are listed."""

from functools import lru_cache

import numpy as np

from cdmref.arrays import Codes, Flags, Integers

type Prerequisites = tuple[tuple[int, int], ...]


def all_profiles(n_attributes: int) -> Codes:
    """Every 0/1 row: fewest attributes first, then the earliest (00, 10, 01, 11)."""
    return listed((2,) * n_attributes, ())


@lru_cache(maxsize=64)
def listed(levels: tuple[int, ...], prerequisites: Prerequisites) -> Codes:
    """Every profile of attributes with so many levels, but those that lack a prerequisite."""
    descending = np.indices(levels, np.uint8).reshape(len(levels), -1)[:, ::-1]
    profiles = descending.T[np.argsort(descending.sum(axis=0, dtype=np.uint8), kind="stable")]
    for prerequisite, attribute in prerequisites:
        profiles = profiles[(profiles[:, prerequisite] > 0) | (profiles[:, attribute] == 0)]
    profiles = np.ascontiguousarray(profiles)
    profiles.flags.writeable = False
    return profiles


def bit_numbers(profiles: Codes | Flags) -> Integers:
    """Number each row so that bit k is attribute k."""
    return (profiles @ 2.0 ** np.arange(profiles.shape[1])).astype(np.int64)  # floats go to BLAS


def spell(profiles: Codes) -> list[str]:
    """Write each row as a string such as ``"101"``."""
    digits = np.ascontiguousarray(profiles + ord("0"), np.uint8)
    return digits.view(f"S{profiles.shape[1]}").ravel().astype(str).tolist()
