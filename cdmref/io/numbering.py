"""What the numbers in items' names, as in E1, E10 and E2, say about their order."""

import re
from collections import defaultdict
from collections.abc import Sequence

_NUMBER = re.compile(r"([0-9]+)")


def are_row_numbers(items: Sequence[str]) -> bool:
    """R and pandas write row numbers where there are no names."""
    return any(
        all(name == str(number) for number, name in enumerate(items, first)) for first in (0, 1)
    )


def columns_numbered(items: Sequence[str], columns: Sequence[str]) -> tuple[str, ...] | None:
    """For items that are numbers, the columns that are spelled alike but for those numbers."""
    if not all(map(_NUMBER.fullmatch, items)):
        return None
    families = defaultdict[tuple[str, str], dict[int, str]](dict)
    for name in columns:
        for found in _NUMBER.finditer(name):
            families[name[: found.start()], name[found.end() :]][int(found[0])] = name
    numbers = [int(item) for item in items]
    complete = [family for family in families.values() if family.keys() >= set(numbers)]
    return tuple(complete[0][number] for number in numbers) if len(complete) == 1 else None


def counted_order(columns: Sequence[str]) -> list[int] | None:
    """The columns' positions in the order of their numbers, if those count without a gap."""
    for numbers in zip(*(map(int, _NUMBER.findall(name)) for name in columns), strict=False):
        if len(set(numbers)) == len(numbers) == max(numbers) - min(numbers) + 1:
            return sorted(range(len(columns)), key=numbers.__getitem__)
    return None


def implied_order(columns: Sequence[str]) -> list[int]:
    """The order that the names suggest: by their numbers if those count, or if sorted as text."""
    positions, parts = list(range(len(columns))), [_NUMBER.split(name) for name in columns]
    as_text = (sorted(columns, key=order) for order in (str, str.casefold, _NUMBER.split))
    if list(columns) in as_text or _count_with_gaps(parts):
        ranks = {
            stem: rank for rank, stem in enumerate(dict.fromkeys(pieces[0] for pieces in parts))
        }
        positions.sort(key=lambda at: (ranks[parts[at][0]], *map(int, parts[at][1::2])))
    return counted_order(columns) or positions


def _count_with_gaps(parts: Sequence[list[str]]) -> bool:
    """Whether names differ only by a number, as in a test of which at most half was left out."""
    if len({tuple(pieces[::2]) for pieces in parts}) > 1 or len(parts[0][1::2]) != 1:
        return False
    return max(int(pieces[1]) for pieces in parts) <= 2 * len(parts)
