"""A small test with every kind of item, an attribute with levels (L) and a misconception (B)."""

import io
from functools import cache

import numpy as np
import pandas as pd

import cdmref as cdm

Q_TEXT = """\
item,step,option,strategy,A,L,S,B
b1,,,,1,0,0,0
b2,,,,0,1,0,0
b3,,,,0,2,0,0
b4,,,,0,0,1,0
b5,,,,0,0,0,1
b6,,,,1,0,0,1
b7,,,,0,2,1,0
b8,,,,0,0,0,1
b9,,,,0,1,0,0
b10,,,,0,2,0,0
o1,1,,,1,0,0,0
o1,2,,,0,1,1,0
o2,1,,,0,1,0,0
o2,2,,,0,2,0,0
o2,3,,,1,0,1,1
n1,,A,,1,0,0,0
n1,,B,,0,0,0,0
n1,,C,,1,0,1,0
n1,,D,,0,0,1,0
n2,,A,,0,0,0,0
n2,,B,,1,2,0,0
n2,,C,,0,1,0,0
s1,,,1,1,0,0,0
s1,,,2,0,1,1,0
"""
Q = pd.read_csv(io.StringIO(Q_TEXT), dtype={"step": "Int64", "strategy": "Int64"})
QUICK = cdm.Gibbs(2, 30, 1.3)


def declared(q=Q):
    return cdm.QMatrix(q, levels={"L": 3}, misconceptions=["B"])


@cache
def simulated():
    return cdm.simulate(declared(), 600, guess=0.12, slip=0.12, seed=1)


def answers():
    """With a tenth of them missing."""
    complete = simulated().responses
    return complete.mask(np.random.default_rng(0).random(complete.shape) < 0.1)
