"""Items that share a form, so that one array operation serves them all."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from cdmref.arrays import Integers
from cdmref.model.item_models import ItemForm
from cdmref.model.specification import Specification


@dataclass(frozen=True, eq=False)
class Batch:
    """The items of one form, and pattern x item: their groups."""

    form: ItemForm
    items: Integers
    groups: Integers


@lru_cache(maxsize=16)
def batches(specification: Specification) -> tuple[Batch, ...]:
    """A batch for each form, in the order of their first items."""
    members: dict[ItemForm, list[int]] = {}
    for item, form in enumerate(specification.forms):
        members.setdefault(form, []).append(item)
    first = specification.first_group
    return tuple(
        Batch(form, np.array(items), first[items] + np.arange(len(form.patterns))[:, None])
        for form, items in members.items()
    )
