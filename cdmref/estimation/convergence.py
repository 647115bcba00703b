"""Whether chains agree: R-hat and the bulk effective size of Vehtari et al. (2021).

Draws are quantity x chain x draw. A test holds both figures to ArviZ's.
"""

from functools import lru_cache
from statistics import NormalDist

import numpy as np

from cdmref.arrays import Floats


def r_hat_and_size(draws: np.ndarray) -> tuple[Floats, Floats]:
    """For each quantity. Both are NaN for one that never moved."""
    halves = _split(draws)
    folded = abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
    scores = _normal_scores(halves)
    return np.maximum(_r_hat(scores), _r_hat(_normal_scores(folded))), _effective_size(scores)


def plain_r_hat(draws: np.ndarray) -> Floats:
    """Split R-hat without ranks, which is far cheaper and seldom much lower."""
    return _r_hat(_split(draws))


def _split(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[2] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)


def _r_hat(chains: np.ndarray) -> Floats:
    length, within = chains.shape[2], chains.var(axis=2, ddof=1).mean(axis=1, dtype=float)
    between = chains.mean(axis=2, dtype=float).var(axis=1, ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sqrt((length - 1) / length + between / within)


def _normal_scores(chains: np.ndarray) -> Floats:
    """Blom's, of the ranks among all chains. Equal draws share their mean rank."""
    pooled = chains.reshape(len(chains), -1)
    order = pooled.argsort(axis=1) + np.arange(0, pooled.size, pooled.shape[1])[:, None]
    ordered, begins = pooled.take(order), np.ones(pooled.shape, bool)
    begins[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    firsts = np.flatnonzero(begins)
    lengths = np.diff(firsts, append=pooled.size)
    twice_the_ranks = 2 * (firsts % pooled.shape[1]) + lengths - 1
    scores = np.empty(pooled.size)
    scores[order.ravel()] = _quantiles(pooled.shape[1])[twice_the_ranks].repeat(lengths)
    return scores.reshape(chains.shape)


@lru_cache(maxsize=16)
def _quantiles(count: int) -> Floats:
    """At the ranks 1, 1.5, 2 and so on."""
    shares = (np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4)
    return np.array(list(map(NormalDist().inv_cdf, shares.tolist())))


def _effective_size(chains: Floats) -> Floats:
    """By Geyer's (1992) initial monotone sequence of paired autocorrelations."""
    _, n_chains, length = chains.shape
    means, padded = chains.mean(axis=2, keepdims=True), 1 << (2 * length - 1).bit_length()
    spectra = np.fft.rfft(chains - means, padded)
    power = (spectra.real**2 + spectra.imag**2).mean(axis=1)
    covariances = np.fft.irfft(power, padded)[:, :length] / length
    within = covariances[:, :1] * length / (length - 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        correlations = 1 - (within - covariances) / (covariances[:, :1] + means.var(axis=1, ddof=1))
    correlations[:, 0] = 1.0
    n_pairs = (length - 1) // 2
    pairs = correlations[:, : 2 * n_pairs].reshape(len(chains), n_pairs, 2).sum(axis=2)
    n_kept = np.minimum(np.logical_and.accumulate(pairs > 0, axis=1).sum(axis=1), n_pairs - 1)
    kept = np.minimum.accumulate(pairs, axis=1) * (np.arange(n_pairs) < n_kept[:, None])
    time = 2 * kept.sum(axis=1) - 1 + correlations[np.arange(len(chains)), 2 * n_kept].clip(0)
    return n_chains * length / np.maximum(time, 1 / np.log10(n_chains * length))
