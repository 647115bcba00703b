"""Attribute profiles and item patterns, and the one order in which both are listed."""

from functools import cache

import numpy as np

from cdmref.arrays import Codes, Flags, Integers


@cache
def all_profiles(n_attributes: int) -> Codes:
    """Every 0/1 row: fewest attributes first, then the earliest (00, 10, 01, 11)."""
    descending = np.arange(2**n_attributes)[::-1]
    ordered = descending[np.argsort(np.bitwise_count(descending), kind="stable")]
    profiles = ((ordered[:, None] >> np.arange(n_attributes)[::-1]) & 1).astype(np.uint8)
    profiles.flags.writeable = False
    return profiles


def bit_numbers(profiles: Codes | Flags) -> Integers:
    """Number each row so that bit k is attribute k."""
    return (profiles @ 2.0 ** np.arange(profiles.shape[1])).astype(np.int64)  # floats go to BLAS


def spell(profiles: Codes) -> list[str]:
    """Write each row as a string such as ``"101"``."""
    digits = np.ascontiguousarray(profiles + ord("0"), np.uint8)
    return digits.view(f"S{profiles.shape[1]}").ravel().astype(str).tolist()
