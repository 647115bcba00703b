"""What is made of the drawn Q-matrices of several chains.

Draws are chain x draw x item x place, with an item's attributes in no order and then -1.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment

from cdmref.arrays import Flags, Floats, Integers
from cdmref.estimation.q_sampling import QDraws
from cdmref.model.q_prior import QPrior

_DRAWS_IN_BLOCK, _ALIGNMENTS = 50, 3


def probabilities(draws: np.ndarray, count: int) -> Floats:
    """Item x attribute, over all leading axes."""
    flat, nothing = draws.reshape(-1, *draws.shape[-2:]), np.empty(0)
    return QDraws(flat, nothing, nothing, count).probabilities()


def places(entries: Floats | Flags, target: Floats | Flags, prior: QPrior) -> Integers:
    """Each column's place in ``target``. Only those of which the same is known are exchanged."""
    overlaps = entries.T.astype(float) @ target
    if not prior.free.all():
        kinds = np.array([hash(each.tobytes()) for each in (prior.free + 2 * prior.centre).T])
        overlaps[kinds != kinds[:, None]] = -np.inf
    return linear_sum_assignment(overlaps, maximize=True)[1]


def aligned(draws: np.ndarray, prior: QPrior, leader: int) -> np.ndarray:
    """Renumber the attributes to agree throughout, by Hungarian matching (Stephens, 2000).

    A chain's attributes can change places as it runs, so it is matched in blocks. The first
    match is to the ``leader``, and the later ones to the mean of all.
    """
    count, found = prior.free.shape[1], draws.copy()
    n_blocks = -(-found.shape[1] // _DRAWS_IN_BLOCK)
    blocks = [block for chain in found for block in np.array_split(chain, n_blocks)]
    centre = probabilities(blocks[n_blocks * leader], count)
    for _ in range(_ALIGNMENTS):
        for block in blocks:
            block[:] = np.append(places(probabilities(block, count), centre, prior), -1)[block]
        centre = probabilities(found, count)
    return found


def likeliest_rows(draws: np.ndarray, prior: QPrior) -> Flags:
    """Each item's most frequent q-vector. An attribute left without an item gets its likeliest."""
    q, flat = np.zeros(prior.free.shape, bool), draws.reshape(-1, *draws.shape[2:])
    keys = np.append(np.random.SFC64(0).random_raw(q.shape[1]), np.uint64(0))
    for item, row in enumerate(q):
        _, first, counts = np.unique(keys[flat[:, item]].sum(axis=1), True, return_counts=True)
        required = flat[first[counts.argmax()], item]
        row[required[required >= 0]] = True
    chances = np.where(prior.free, probabilities(draws, q.shape[1]), -1.0)
    for attribute in np.flatnonzero(~q.any(axis=0)):
        q[(chances[:, attribute] - (q.sum(axis=1) >= prior.most)).argmax(), attribute] = True
    return q


def row_probabilities(draws: np.ndarray, q: Flags) -> Floats:
    """Chain x item: the share of the draws that have the item's row of ``q``."""
    items, sizes = np.arange(len(q))[:, None], q.sum(axis=1)
    hits = np.pad(q, ((0, 0), (0, 1)))
    return np.array(
        [
            ((hits[items, chain].sum(axis=2) == sizes) & ((chain >= 0).sum(axis=2) == sizes)).mean(
                0
            )
            for chain in draws
        ]
    )


def disagreement(draws: np.ndarray, count: int) -> Floats:
    """By item: the largest difference between two chains in the probability of an entry."""
    return np.ptp([probabilities(chain, count) for chain in draws], axis=0).max(axis=1)
