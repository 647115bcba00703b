"""A Hamiltonian move (Neal, 2011) of the items' ends and the classes, with profiles summed out.

Given the profiles, parameters can move only as far as those allow. Where the answers leave the
profiles unsure and people are many, that is a small part of the posterior's width, for the same
reason that EM is slow there. This move has the E-step for its gradient, and no such limit.

The position is the logits of the ends of each block that has them, between which its shape stays
as it is. Then come, by group, the logarithms of the Dirichlet's Gamma variables and the structure's
parameters, where there are such.
"""

import math

import numpy as np

from cdmref._engine import estep
from cdmref._engine import structure as structures
from cdmref._engine.compiling import inlined, subroutine
from cdmref._engine.layout import LOGIT, PROBABILITY_FLOOR, PROPORTION_FLOOR
from cdmref._engine.linear import copy, dot, sum_of
from cdmref._engine.sampler import blocks
from cdmref._engine.sampler.classes import log_prior
from cdmref._engine.sampler.ends import GAP, GAP_SD, MIDDLE, MIDDLE_SD
from cdmref._engine.sampler.special import log_gamma_and_slope
from cdmref._engine.sampler.state import Chain, Target
from cdmref._engine.sampler.variates import accepts, gamma, normal, uniform
from cdmref.arrays import RIGHT, WRONG, Floats

_DURATION, _MOST_STEPS = 1.8, 12  # a little over a quarter of a normal posterior's period
_ACCEPTANCE, _ADAPTATION = 0.7, 0.25
_LARGEST_LOGIT = -math.log(PROBABILITY_FLOOR) - 1


@subroutine
def move(target: Target, chain: Chain, adapting: bool) -> None:
    """Without a metric it only leaves the gradient, from which one is learnt."""
    space, stream = chain.marginal, chain.stream
    position, momentum, gradient = space.position, space.momentum, space.gradient
    _begin(target, chain)
    density = _evaluate(target, chain)
    if len(space.metric) == 0:
        return
    for index in range(len(momentum)):
        momentum[index] = normal(stream)
    energy, step = (
        dot(momentum, momentum) / 2 - density,
        space.step[0] * (0.7 + 0.6 * uniform(stream)),
    )
    n_steps = min(max(round(_DURATION / space.step[0]), 1), _MOST_STEPS)
    for turn in range(n_steps + 1):
        push = step if 0 < turn < n_steps else step / 2
        for index in range(len(momentum)):
            momentum[index] += push * dot(space.metric[index][: index + 1], gradient)
        if turn == n_steps or math.isnan(density):
            break
        for index in range(len(momentum)):
            row, speed = space.metric[index], step * momentum[index]
            for other in range(index + 1):
                position[other] += speed * row[other]
        density = _evaluate(target, chain)
    change = energy - (dot(momentum, momentum) / 2 - density)
    if accepts(stream, change):
        _finish(target, chain)
    if adapting:
        chance = 0.0 if math.isnan(change) else math.exp(min(change, 0.0))
        space.step[0] = min(space.step[0] * math.exp(_ADAPTATION * (chance - _ACCEPTANCE)), 1.0)


@inlined
def _begin(target: Target, chain: Chain) -> None:
    """Fill the position, and each block's link and shape."""
    space, items, forms, filled = chain.marginal, target.items, target.forms, 0
    copy(chain.probabilities, space.probabilities)
    right = chain.probabilities[chain.counts.shape[1] :]
    for index in range(len(items.items)):
        item = items.items[index]
        header = forms.headers[item["first_candidate"] + chain.items.models[index]]
        for number in range(item["first_block"], item["end_block"]):
            block, link = items.blocks[number], header["link"]
            if block["has_ends"]:
                low, high = right[block["low"]], right[block["high"]]
                lower, upper = blocks.predictor_of(link, low), blocks.predictor_of(link, high)
                space.position[filled] = math.log(low / (1 - low))
                space.position[filled + 1] = math.log(high / (1 - high))
                space.headers[number], filled = (
                    item["first_candidate"] + chain.items.models[index],
                    filled + 2,
                )
                at, rows = (
                    chain.items.coordinates[block["first_latent"] :],
                    forms.lists[header["first_place"] :],
                )
                for place in range(block["end_latent"] - block["first_latent"]):
                    predictor = blocks.value_of(forms, header["first_row"] + rows[place], at)
                    space.shapes[block["first_latent"] + place] = (predictor - lower) / (
                        upper - lower
                    )
    state, (n_gammas, n_terms) = chain.classes, space.by_group
    for group in range(target.classes.n_groups):
        values, shapes = (
            space.position[filled + group * (n_gammas + n_terms) :],
            state.shapes[group],
        )
        copy(state.parameters[group][:n_terms], values[n_gammas:])
        proportions = chain.probabilities[chain.counts.size + group * len(shapes) :]
        whole = gamma(chain.stream, sum_of(shapes)) if n_gammas else 0.0
        for profile in range(n_gammas):
            values[profile] = math.log(whole * proportions[profile])
            if proportions[profile] <= PROPORTION_FLOOR:  # below it the logarithm is exponential
                values[profile] += math.log(uniform(chain.stream)) / shapes[profile]


@subroutine
def _evaluate(target: Target, chain: Chain) -> float:
    """The log density at the position, or NaN outside its bounds. Fills the gradient."""
    space, items, n_latent = chain.marginal, target.items, chain.counts.shape[1]
    position, gradient, tables = space.position, space.gradient, space.probabilities
    filled = 0
    for number in range(len(items.blocks)):
        block = items.blocks[number]
        if block["has_ends"]:
            if not -_LARGEST_LOGIT < position[filled] < position[filled + 1] < _LARGEST_LOGIT:
                return math.nan
            link = target.forms.headers[space.headers[number]]["link"]
            lower, upper = _on_link(link, position[filled]), _on_link(link, position[filled + 1])
            for place in range(block["first_latent"], block["end_latent"]):
                right = blocks.probability(link, lower + space.shapes[place] * (upper - lower))
                latent = items.latent_groups[place]
                tables[latent], tables[n_latent + latent] = 1 - right, right
            filled += 2
    n_groups, n_profiles = chain.classes.shapes.shape
    (n_gammas, n_terms), density = space.by_group, 0.0
    size = n_gammas + n_terms
    for group in range(n_groups if size else 0):
        values, slopes = position[filled + group * size :], gradient[filled + group * size :]
        proportions = tables[2 * n_latent + group * n_profiles :][:n_profiles]
        if n_terms and not _evaluate_structure(target, chain, values[n_gammas:size], proportions):
            return math.nan
        if n_gammas:
            density += _dirichlet(target, chain, group, values[:size], slopes, proportions)
        whole = sum_of(proportions)
        if not 0.0 < whole < math.inf:
            return math.nan
        for profile in range(n_profiles):
            proportions[profile] = max(proportions[profile] / whole, PROPORTION_FLOOR)
    density += estep.take_all_stages(
        target.classes, target.answers, space.e_step, tables, space.counts, estep.CHOOSE_ALL
    )
    for group in range(n_groups if size else 0):
        first = 2 * n_latent + group * n_profiles
        people, proportions = space.counts[first:][:n_profiles], tables[first:][:n_profiles]
        values, slopes = position[filled + group * size :][:size], gradient[filled + group * size :]
        whole = sum_of(people)
        for profile in range(n_gammas):
            slopes[profile] += people[profile] - whole * proportions[profile]
        if not n_gammas:
            shapes, fitted = target.class_prior.shapes, chain.class_space.fitted
            _evaluate_structure(target, chain, values, fitted)  # the scores are another group's
            for profile in range(n_profiles):
                if shapes[profile] != 1.0:
                    people[profile] += shapes[profile] - 1
                    density += (shapes[profile] - 1) * math.log(fitted[profile])
            density += _pull_on_structure(target, chain, values, people, slopes)
    return density + _pull_on_ends(target, chain)


@inlined
def _evaluate_structure(target: Target, chain: Chain, values: Floats, fitted: Floats) -> bool:
    """Whether the parameters are within their bounds."""
    for index in range(len(values)):
        if not abs(values[index]) <= target.class_prior.bounds[index]:
            return False
    structures.evaluate(target.structure, chain.structure_space, values, fitted)
    return True


@inlined
def _dirichlet(
    target: Target, chain: Chain, group: int, values: Floats, slopes: Floats, weights: Floats
) -> float:
    """The log prior of a group's Gamma variables and centre, and its slopes.

    ``weights`` hold the centre, if there is one, and are left holding the Gamma variables.
    """
    n_profiles, pulls, density = len(weights), chain.class_space.fitted, 0.0
    has_centre = len(values) > n_profiles
    for profile in range(n_profiles):
        shape = chain.classes.shapes[group, profile]
        if has_centre:
            shape = chain.classes.sizes[group] * weights[profile]
            of_shape, slope = log_gamma_and_slope(shape)
            density, pulls[profile] = density - of_shape, shape * (values[profile] - slope)
        weights[profile] = math.exp(values[profile])
        density += shape * values[profile] - weights[profile]
        slopes[profile] = shape - weights[profile]
    if has_centre:
        density += _pull_on_structure(
            target, chain, values[n_profiles:], pulls, slopes[n_profiles:]
        )
    return density


@inlined
def _on_link(link: int, logit: float) -> float:
    if link == LOGIT:
        return logit
    return blocks.predictor_of(link, 1 / (1 + math.exp(-logit)))


@inlined
def _pull_on_structure(
    target: Target, chain: Chain, values: Floats, pulls: Floats, slopes: Floats
) -> float:
    """Fill the parameters' slopes from those of the log proportions; return their log prior."""
    density = log_prior(target.class_prior, values, slopes)
    for index in range(len(values)):
        distance = values[index] - target.class_prior.means[index]
        slopes[index] = dot(pulls, chain.structure_space.scores[index]) - slopes[index] * distance
    return density


@inlined
def _pull_on_ends(target: Target, chain: Chain) -> float:
    """The same for all ends."""
    space, items, population = chain.marginal, target.items, chain.items.population
    n_latent, tables, density, filled = chain.counts.shape[1], space.probabilities, 0.0, 0
    for number in range(len(items.blocks)):
        block = items.blocks[number]
        if not block["has_ends"]:
            continue
        header = target.forms.headers[space.headers[number]]
        link, on_low, on_high = header["link"], 0.0, 0.0
        for place in range(block["first_latent"], block["end_latent"]):
            latent = items.latent_groups[place]
            chance, wrong, right = (
                tables[n_latent + latent],
                space.counts[latent],
                space.counts[n_latent + latent],
            )
            if not header["is_shaped"]:
                more_wrong, more_right = (
                    items.prior_counts[WRONG, latent],
                    items.prior_counts[RIGHT, latent],
                )
                density += more_right * math.log(chance) + more_wrong * math.log(1 - chance)
                wrong, right = wrong + more_wrong, right + more_right
            pull = (right - (wrong + right) * chance) * blocks.logit_slope(link, chance)
            on_low, on_high = (
                on_low + pull * (1 - space.shapes[place]),
                on_high + pull * space.shapes[place],
            )
        low, high = tables[n_latent + block["low"]], tables[n_latent + block["high"]]
        if header["is_shaped"]:
            lower, upper = space.position[filled], space.position[filled + 1]
            middle = ((lower + upper) / 2 - population[MIDDLE]) / population[MIDDLE_SD]
            gap = (upper - lower - population[GAP]) / population[GAP_SD]
            density -= (middle * middle + gap * gap) / 2
            middle, gap = middle / (2 * population[MIDDLE_SD]), gap / population[GAP_SD]
            of_low, of_high = gap - middle, -gap - middle
        else:  # on the identity link: the Jacobian of the logits, and of the shape
            inner = np.int64(header["size"]) - 2
            density += math.log(low * (1 - low) * high * (1 - high)) + inner * math.log(high - low)
            on_low, on_high = on_low - inner / (high - low), on_high + inner / (high - low)
            of_low, of_high = 1 - 2 * low, 1 - 2 * high
        space.gradient[filled] = on_low / blocks.logit_slope(link, low) + of_low
        space.gradient[filled + 1] = on_high / blocks.logit_slope(link, high) + of_high
        filled += 2
    return density


@inlined
def _finish(target: Target, chain: Chain) -> None:
    """Move the chain to the position that was last evaluated."""
    space, items, filled = chain.marginal, target.items, 0
    right = chain.probabilities[chain.counts.shape[1] :]
    for number in range(len(items.blocks)):
        block = items.blocks[number]
        if block["has_ends"]:
            header = target.forms.headers[space.headers[number]]
            link, at = header["link"], chain.items.coordinates[block["first_latent"] :]
            start = blocks.predictor_of(link, right[block["low"]])
            length = blocks.predictor_of(link, right[block["high"]]) - start
            lower, upper = (
                _on_link(link, space.position[filled]),
                _on_link(link, space.position[filled + 1]),
            )
            for index in range(header["size"]):
                at[index] = lower + (at[index] - start) / length * (upper - lower)
            filled += 2
    copy(space.probabilities, chain.probabilities)
    n_gammas, n_terms = space.by_group
    for group in range(target.classes.n_groups):
        values = space.position[filled + group * (n_gammas + n_terms) + n_gammas :]
        copy(values[:n_terms], chain.classes.parameters[group])
