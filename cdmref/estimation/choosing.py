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

# With more, listing is the slower way to sample; and with more than the second, to find a mode.
MOST_SAMPLED_PROFILES, _MOST_FOR_A_MODE = 256, 1024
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
    is_slower = attributes.n_profiles > MOST_SAMPLED_PROFILES or (
        reason == "size"
        and chains.cost_of_sweep(model, data) > attributewise.cost_of_sweep(len(attributes), data)
    )
    return stated_with(unlisted) if is_slower else model
