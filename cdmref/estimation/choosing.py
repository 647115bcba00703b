"""Whether a fit lists the profiles, where its options leave that open."""

from collections.abc import Callable

from cdmref.data.responses import Responses
from cdmref.errors import choose
from cdmref.estimation import attributewise_chains as attributewise
from cdmref.estimation import chains
from cdmref.estimation.attributewise.listing import would_fill_a_sparse_table
from cdmref.estimation.method import Method
from cdmref.estimation.sampling import why_not_sample
from cdmref.model.attributes import Attributes
from cdmref.model.model import Model
from cdmref.model.priors import Prior
from cdmref.model.structures import SATURATED, STRUCTURES, Factors, Structure

# Up to the first, sampling lists the profiles; up to the second, it does so for few people; and up
# to the third, a mode is found quickly. Beyond those, listing takes at least five times as long.
_FEW_PROFILES, _MOST_SAMPLED, _MOST_FOR_A_MODE = 128, 256, 1024
_FEW_PATTERNS = 512
_UNLISTED = {None: Factors(), "independent": Factors(0), "higher-order": Factors(1)}


def choose_model(
    stated_with: Callable[[str | Structure], Model],
    structure: str | Structure | None,
    attributes: Attributes,
    data: Responses,
    method: Method | None,
    prior: Prior | None,
) -> Model:
    """The model under the structure that was named, or under Factors where that is quicker.

    A ``method`` of ``None`` is the default, which may take the mode in place of sampling.
    """
    samples, unlisted = method is None or method.samples, None
    if not isinstance(structure, Structure | type):
        name = None if structure is None else choose("structure", structure, STRUCTURES).name
        unlisted = _UNLISTED.get(name)
    as_named = SATURATED if structure is None else structure
    if unlisted is None or not samples or getattr(prior, "classes", None) is not None:
        return stated_with(as_named)
    if attributes.n_profiles > _MOST_FOR_A_MODE or would_fill_a_sparse_table(data):
        return stated_with(unlisted)
    model = stated_with(as_named)
    if (reason := why_not_sample(model, data)) == "people" and method is None:
        return model
    most = _MOST_SAMPLED if len(data.weights) <= _FEW_PATTERNS else _FEW_PROFILES
    is_slower = attributes.n_profiles > most or (
        reason == "size"
        and chains.cost_of_sweep(model, data) > attributewise.cost_of_sweep(len(attributes), data)
    )
    return stated_with(unlisted) if is_slower else model
