"""How diagnostics name what they found."""

import pandas as pd

from cdmref.data.qmatrix import QMatrix
from cdmref.errors import listing
from cdmref.tables import counted

_GROUPS_SHOWN, _SLOWEST_SHOWN, _ITEMS_SHOWN = 4, 3, 5


def names_by_group(values: pd.Series, prefix: str = "") -> str:
    """Name the attributes or items that label some values, each with its group if it has one."""
    if values.empty:
        return ""
    if values.index.nlevels == 1:
        return prefix + listing(values.index)
    by_group = values.index.to_frame(index=False).groupby("group", sort=False)[
        str(values.index.names[1])
    ]
    parts = [f"{listing(names)} in group {str(label)!r}" for label, names in by_group]
    hidden = len(parts) - _GROUPS_SHOWN
    return prefix + " and ".join(parts[:_GROUPS_SHOWN] + [f"{hidden} more groups"] * (hidden > 0))


def pair_names(pairs: list[tuple[str | int, ...]]) -> str:
    """Name the first of some pairs of attributes, and count the rest."""
    if not pairs:
        return ""
    *group, first, second = pairs[0]
    where = "".join(f" in group {str(label)!r}" for label in group)
    return f"{first!r} and {second!r}{where}{_other_pairs(len(pairs) - 1)}"


def dependent_names(pairs: list[tuple[str, str]]) -> str:
    """Describe the first of some pairs of dependent items, and count the rest."""
    if not pairs:
        return ""
    (item, other), more = pairs[0], _other_pairs(len(pairs) - 1)
    return f"{item!r} is hardly ever right unless {other!r} is{more}"


def category_names(q: QMatrix, pairs: list[tuple[str, str]], kind: str) -> str:
    """Name the scores, or the options, among some pairs of an item and a category."""
    kinds = {item.name: item.kind for item in q.scheme.items} if pairs else {}
    labels: dict[str, list[str]] = {}
    for item, label in pairs:
        if kinds[item] == kind:
            labels.setdefault(item, []).append(label)
    parts = [f"{' or '.join(each)} on item {item!r}" for item, each in labels.items()]
    hidden = len(parts) - _ITEMS_SHOWN
    return ", ".join(parts[:_ITEMS_SHOWN] + [f"and so on for {hidden} more"] * (hidden > 0))


def slowest_names(mixing: pd.DataFrame | None) -> str:
    """Name the quantity with the largest R-hat, and those with the least effective sizes."""
    if mixing is None:
        return ""
    names = dict.fromkeys([*mixing["r_hat"].nlargest(1).index, *mixing.index[:_SLOWEST_SHOWN]])
    return ", ".join(list(names)[:_SLOWEST_SHOWN])


def _other_pairs(count: int) -> str:
    return f" (and {counted(count, 'more pair')})" if count else ""
