"""One sweep: items and class proportions given the profiles, and then profiles given those."""

import numpy as np

from cdmref._engine import structure as structures
from cdmref._engine.compiling import inlined, kernel, lengthy
from cdmref._engine.layout import PROPORTION_FLOOR
from cdmref._engine.sampler import classes, items, marginal, profiles
from cdmref._engine.sampler.state import Chain, Kept, Target
from cdmref.arrays import RIGHT


@kernel
@lengthy
def run(
    target: Target, chain: Chain, kept: Kept, thinning: int, every: int, adapting: bool
) -> None:
    """Fill ``kept``, with so many sweeps for each draw. A chain's first only draws the profiles.

    One sweep in ``every`` has a marginal move too; with 0, none has.
    """
    n_answers = chain.counts.size
    tables = chain.probabilities[:n_answers].reshape(chain.counts.shape)
    for draw in range(len(kept.loglik)):
        for _ in range(thinning):
            sweep = chain.n_sweeps[0]
            if sweep:
                items.draw_items(
                    target.forms, target.items, target.hyperprior, chain.items, chain.item_space,
                    chain.stream, chain.counts, tables, sweep,
                )  # fmt: skip
                for group in range(target.classes.n_groups):
                    _draw_classes(target, chain, group, adapting)
                if every and sweep % every == 0:
                    marginal.move(target, chain, adapting)
            kept.loglik[draw] = profiles.draw_profiles(
                target.classes, target.answers, target.people, chain.profile_space, chain.stream,
                chain.probabilities, chain.counts,
            )  # fmt: skip
            chain.n_sweeps[0] += 1
        _keep(tables[RIGHT], kept.right[draw])
        _keep(chain.probabilities[n_answers:], kept.proportions[draw])
        for group in range(target.classes.n_groups):
            _keep(chain.classes.parameters[group], kept.structure[draw, group])
        _keep(chain.items.population, kept.population[draw])
        _keep(chain.classes.sizes, kept.sizes[draw])
        _keep(chain.items.models, kept.models[draw])
        _keep(chain.marginal.gradient, kept.gradients[draw])


@inlined
def _keep(values: np.ndarray, row: np.ndarray) -> None:
    for index in range(len(row)):
        row[index] = values[index]


@inlined
def _draw_classes(target: Target, chain: Chain, group: int, adapting: bool) -> None:
    prior, state, space, stream = target.class_prior, chain.classes, chain.class_space, chain.stream
    n_profiles, n_classes = len(prior.shapes), space.by_class.shape[1]
    proportions = chain.probabilities[chain.counts.size + group * n_profiles :][:n_profiles]
    people = chain.profile_space.sizes[group * n_classes :][:n_classes]
    shapes = chain.classes.shapes[group]
    if len(target.structure.terms):
        structure, scratch = target.structure, chain.structure_space
        structures.evaluate(structure, scratch, state.parameters[group], space.fitted)
        is_inside = classes.propose(prior, state, space, stream, group, people)
        if is_inside:
            structures.evaluate(structure, scratch, space.trial, space.fitted)
        classes.decide(prior, state, space, stream, group, people, is_inside, adapting)
        if prior.kind == classes.AROUND_STRUCTURE:
            classes.draw_total_shape(prior, state, space, stream, group, people)
        for profile in range(n_profiles):
            shapes[profile] = state.sizes[group] * space.centre[profile]
    if prior.kind == classes.OF_STRUCTURE:
        for profile in range(n_profiles):
            proportions[profile] = max(shapes[profile], PROPORTION_FLOOR)
    else:
        classes.draw_dirichlet(prior, space, stream, shapes, people, proportions)
