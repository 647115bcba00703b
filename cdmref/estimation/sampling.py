"""Running several chains until they agree.

After a warm-up the chains run in rounds, each as long as the last one's diagnostics call for. The
draws are thinned as they pile up, and the earliest join the warm-up. Every decision is made between
rounds and from the draws alone, so the result does not depend on the number of threads.
"""

import math
from collections.abc import Callable

import numpy as np

from cdmref.arrays import Floats
from cdmref.data.responses import Responses
from cdmref.errors import InputError, whole_number
from cdmref.estimation import convergence
from cdmref.estimation.chains import Chain, Kept, cost_of_sweep, target_of
from cdmref.estimation.coverage import Answered, Coverage, effective_sizes
from cdmref.estimation.e_step import Enumerate
from cdmref.estimation.gibbs import Gibbs
from cdmref.estimation.posterior import Posterior
from cdmref.estimation.search import Search, Starts
from cdmref.estimation.solution import Solution, Start
from cdmref.estimation.starts import fixed_start, random_start
from cdmref.model.model import Model
from cdmref.model.parameters import Parameters
from cdmref.parallel import Threads
from cdmref.progress import Progress

# The mode's claimed accuracy exceeds the truth by about 0.2 x parameters / people.
MANY_PEOPLE, PEOPLE_PER_PARAMETER = 10_000, 50
MOST_PROFILES = 2**13  # in all groups; the draws of their proportions then take 130 MB
_COSTLY_SWEEP = 20_000_000  # look-ups, which take about 20 ms

_WORK = 2 * 10**10  # look-ups for each chain, unless max_iter is given
_FEWEST_SWEEPS, _MOST_SWEEPS = 2000, 70_000
_WARM_UP, _WARM_UP_SHARE = 200, 0.1
_MOST_KEPT = 2**26
_FEWEST_DRAWS = 4  # for R-hat
_LEAST_GROWTH, _MOST_GROWTH = 1.2, 3.0  # of the sweeps, in one round
_HOPELESS, _SHARE_BEFORE_GIVING_UP = 10.0, 0.125
_FAR_BELOW = 4.0  # standard deviations of a chain's log-likelihood


def why_not_sample(model: Model, data: Responses) -> str:
    """Why the default takes the mode: ``"people"``, ``"size"``, or nothing if it samples."""
    sizes, structural = effective_sizes(data), model.structure.n_parameters(model.attributes)
    # An item that few people met, as in a large bank, is known no better than those few allow.
    answered = (data.patterns < data.n_categories).sum(axis=1, dtype=float) / len(data.weights)
    of_items = sum(len(form.terms) for form in model.forms) / max(answered.mean(), 1e-9)
    is_free = bool(model.groups.free_items)
    if sizes.sum() >= max(MANY_PEOPLE, PEOPLE_PER_PARAMETER * (of_items + structural)) and (
        sizes.min() >= PEOPLE_PER_PARAMETER * (structural + of_items * is_free)
    ):
        return "people"
    is_listed = len(model.groups) * len(model.profiles) <= MOST_PROFILES
    return "" if is_listed and cost_of_sweep(model, data) <= _COSTLY_SWEEP else "size"


def affordable_sweeps(model: Model, data: Responses) -> int:
    """The limit on each chain's sweeps, unless one is given."""
    return min(max(_WORK // cost_of_sweep(model, data), _FEWEST_SWEEPS), _MOST_SWEEPS)


def sample(
    method: Gibbs,
    data: Responses,
    starts: Starts,
    most_sweeps: int,
    seed: int,
    progress: bool | None,
) -> tuple[Solution, Search]:
    """The posterior means, with their draws."""
    sampled, seeds = method.sampled, np.random.SeedSequence(seed)
    model = sampled.model
    n_profiles = len(model.groups) * len(model.profiles)
    if n_profiles * method.chains * _most_draws(method) > _MOST_KEPT:
        raise InputError(
            f"The sampler would keep {method.chains * _most_draws(method):,} draws of "
            f"{n_profiles:,} class proportions, and its limit is {_MOST_KEPT:,} numbers. Use "
            'method="BMM".'
        )
    target, cost = target_of(sampled, data), cost_of_sweep(model, data)
    first = _starts(model, starts, method.chains, np.random.default_rng(seed))
    coverage = Coverage(model, Answered.by(data, model))
    with Threads() as threads, Progress("Sampling", None, progress) as bar:
        chains = [
            Chain(sampled, target, cost, *pair)
            for pair in zip(first, seeds.spawn(len(first)), strict=True)
        ]
        runner = _Runner(method, chains, coverage, threads, bar)
        kept, thinning, (r_hat, size) = runner.until_settled(most_sweeps)
    shape = *kept.loglik.shape, len(model.groups), -1
    posterior = Posterior(
        kept.right, kept.proportions.reshape(shape), kept.structure, kept.population, kept.sizes,
        kept.models[..., list(sampled.averaged_items.values())], kept.loglik,
        runner.n_sweeps, thinning, r_hat, size, data.n,
    )  # fmt: skip
    params = posterior.means(model)
    counts, loglik = Enumerate(model, data)(params.tables)
    solution = Solution(
        params,
        counts,
        counts,
        objective=float(kept.loglik.mean()),
        loglik=loglik,
        n_iter=runner.n_sweeps,
        converged=r_hat <= method.r_hat and size >= method.effective_size,
        oriented=True,
        abandoned=False,
        trace=kept.loglik.mean(axis=0),
        posterior=posterior,
    )
    return solution, Search((), len(first), method.chains, len(first) - method.chains, 0, None)


def _most_draws(method: Gibbs) -> int:
    """Of a chain; at least half as many are kept. Far fewer could not meet the goals."""
    return max(round(10 / (method.r_hat - 1)), 4 * method.effective_size // method.chains, 100)


def _starts(model: Model, starts: Starts, n_chains: int, rng: np.random.Generator) -> list[Start]:
    """At least one for each chain. Those that are given are used in turn."""
    if isinstance(starts, Parameters | list | tuple):
        given = [starts] if isinstance(starts, Parameters) else starts
        if not given:
            raise InputError("starts is an empty list; give at least one cdmref.Parameters.")
        read = [Start.given(model, *model.labels.unlabel(each)) for each in given]
        return [read[turn % len(read)] for turn in range(max(len(read), n_chains))]
    count = n_chains if starts is None else max(whole_number("starts", starts, least=1), n_chains)
    return [fixed_start(model), *(random_start(model, rng, False) for _ in range(1, count))]


class _Runner:
    """Keeps the chains in step."""

    def __init__(
        self,
        method: Gibbs,
        chains: list[Chain],
        coverage: Coverage,
        threads: Threads,
        bar: Progress,
    ) -> None:
        self._method, self._chains, self._threads, self._bar = method, chains, threads, bar
        model = coverage.model
        is_known = np.zeros(model.n_latent, bool)
        is_known[model.latent_of_pattern[coverage.calibrated[:, model.patterns.item]]] = True
        self._watched = np.flatnonzero(is_known & model.measurement.is_estimated)
        self._to_prevalence = np.kron(np.eye(len(model.groups)), model.profiles)[
            :, coverage.measured.ravel()
        ]

    @property
    def n_sweeps(self) -> int:
        return self._chains[0].n_sweeps

    def until_settled(self, most_sweeps: int) -> tuple[Kept, int, tuple[float, float]]:
        """The draws, their thinning, and their worst R-hat and effective size."""
        method, thinning = self._method, 1
        most_draws = _most_draws(method)
        self._warm_up(min(_WARM_UP, most_sweeps // 2 + 1))
        wanted = min(
            most_draws, max(2.5 * method.effective_size / method.chains, 1 / (method.r_hat - 1))
        )
        kept = self._run(
            max(min(int(wanted), most_sweeps - self.n_sweeps), _FEWEST_DRAWS), thinning
        )
        while True:
            n_draws, left = kept.loglik.shape[1], (most_sweeps - self.n_sweeps) // thinning
            watched = self._watched_in(kept)
            growth = self._shortfall(
                float(np.nanmax(convergence.plain_r_hat(watched), initial=1.0)), math.inf
            )
            is_hopeless = self.n_sweeps >= _SHARE_BEFORE_GIVING_UP * most_sweeps and (
                growth * self.n_sweeps > _HOPELESS * most_sweeps
            )
            if growth <= 1 or left < 2 or is_hopeless:
                r_hats, sizes = convergence.r_hat_and_size(watched)
                worst = (
                    float(np.nanmax(r_hats, initial=1.0)),
                    float(np.nanmin(sizes, initial=kept.loglik.size)),
                )
                if (growth := self._shortfall(*worst)) <= 1 or left < 2 or is_hopeless:
                    return kept, thinning, worst
            if self.n_sweeps < most_sweeps / 2 and self._rescue_stragglers(kept.loglik):
                self._run(1, _WARM_UP)
                kept = self._run(n_draws, thinning)
                continue
            growth = min(max(growth**0.75, _LEAST_GROWTH), _MOST_GROWTH)
            more = min(math.ceil((growth - 1) * n_draws), left)
            late = max(
                int(_WARM_UP_SHARE * (self.n_sweeps + more * thinning))
                - self.n_sweeps
                + n_draws * thinning,
                0,
            )
            late = min(late // thinning, n_draws // 2)
            step = min(-(-(n_draws - late + more) // most_draws), more)
            thinning *= step
            earlier = (each[:, : late - 1 if late else None : -step][:, ::-1] for each in kept)
            later = self._run(more // step, thinning)
            kept = Kept(
                *(np.concatenate(pair, axis=1) for pair in zip(earlier, later, strict=True))
            )

    def _shortfall(self, r_hat: float, size: float) -> float:
        """How many times as long the chains must be. R-hat's excess falls as one over that."""
        return max((r_hat - 1) / (self._method.r_hat - 1), self._method.effective_size / size)

    def _watched_in(self, kept: Kept) -> Floats:
        """Quantity x chain x draw."""
        parts = kept.right[..., self._watched], kept.proportions @ self._to_prevalence
        return np.ascontiguousarray(np.concatenate(parts, axis=2).transpose(2, 0, 1))

    def _warm_up(self, n_sweeps: int) -> None:
        """Of more starts than chains, those with the highest log-likelihood go on."""
        self._chains[0].run(0, 1)  # compiles, on the thread that hears Ctrl-C
        logliks = self._run(n_sweeps, 1, adapting=True).loglik[:, n_sweeps // 2 :]
        best = np.sort(np.argsort(-logliks.mean(axis=1), kind="stable")[: self._method.chains])
        self._chains = [self._chains[each] for each in best]

    def _rescue_stragglers(self, logliks: Floats) -> bool:
        """Move chains out of local modes that hold next to none of the posterior."""
        recent = logliks[:, logliks.shape[1] // 2 :]
        means, best = recent.mean(axis=1), int(recent.mean(axis=1).argmax())
        stragglers = np.flatnonzero(means < means[best] - _FAR_BELOW * recent.std(axis=1).max() - 1)
        for straggler in stragglers:
            self._chains[straggler].move_to(self._chains[best])
        return bool(len(stragglers))

    def _run(self, n_draws: int, thinning: int, adapting: bool = False) -> Kept:
        # A user's structure need not be safe in threads.
        each: Callable = self._threads.map if self._chains[0].is_compiled else map
        found = list(each(lambda chain: chain.run(n_draws, thinning, adapting), self._chains))
        self._bar.advance(n_draws * thinning)
        return Kept(*map(np.stack, zip(*found, strict=True)))
