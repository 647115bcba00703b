"""What a simulation study is: conditions, replications, seeds, a generator and analyses."""

import copy
import hashlib
import itertools
import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cdmref.errors import InputError, listing, whole_number

type Value = bool | int | float | str | None
type Condition = Mapping[str, Any]
type Row = Mapping[str, Value]
type DataGenerator = Callable[[Condition, int], Any]
type Analysis = Callable[[Any, Condition, int], Any]

RESERVED_COLUMNS = ("condition", "replication", "seed", "analysis", "failure", "traceback")
# Seeds of this size pass unchanged through programs that hold every number as a float.
_SEED_BITS = 53


@dataclass(frozen=True)
class Task:
    """One replication of one condition, the latter given by its ``condition_key``."""

    condition: str
    replication: int


@dataclass(frozen=True)
class Design:
    """All of a study but its code: what a results folder remembers."""

    name: str
    version: str
    seed: int
    analyses: tuple[str, ...]
    conditions: tuple[Condition, ...]
    replications: tuple[int, ...]

    @property
    def factors(self) -> list[str]:
        """The names that any condition uses."""
        return list(dict.fromkeys(name for condition in self.conditions for name in condition))

    def by_key(self) -> dict[str, Condition]:
        """The conditions under their keys, in order."""
        return {condition_key(condition): condition for condition in self.conditions}

    def tasks(self) -> list[Task]:
        """Every replication, in rounds over the conditions so that a partial run is balanced."""
        counts = dict(zip(self.by_key(), self.replications, strict=True))
        return [
            Task(key, replication)
            for replication in range(max(self.replications))
            for key, count in counts.items()
            if replication < count
        ]

    def data_seed(self, task: Task) -> int:
        """The seed that the generator gets."""
        return self._seed(task, "data")

    def analysis_seed(self, task: Task) -> int:
        """The seed that every analysis gets, unrelated to the stream that drew the data."""
        return self._seed(task, "analysis")

    def _seed(self, task: Task, purpose: str) -> int:
        text = f"{self.seed}|{task.condition}|{task.replication}|{purpose}"
        return int.from_bytes(hashlib.sha256(text.encode()).digest()) % 2**_SEED_BITS


class Study:
    """A design, a data generator and the analyses to apply to each data set.

    Parameters
    ----------
    name
        What the study is called.
    generate
        ``generate(condition, seed)`` returns one data set, of any type.
    analyses
        Functions by name. ``analysis(data, condition, seed)`` returns one row (a mapping), an
        iterable of rows or a DataFrame. Values are numbers, booleans, text or ``None``.
    factors
        Levels by factor name, to be fully crossed.
    conditions
        In place of ``factors``, the conditions one by one. They need not share their names.
    replications
        One number, one number per condition, or a function from a condition to its number.
    seed
        With a condition's values and a replication's number, it fixes that replication's seeds.
    version
        Change it when the code changes, and a folder of older results will be refused.

    Examples
    --------
    >>> study = Study(
    ...     "means",
    ...     generate=lambda condition, seed: np.random.default_rng(seed).random(condition["n"]),
    ...     analyses={"mean": lambda data, condition, seed: {"estimate": data.mean()}},
    ...     factors={"n": [10, 100]},
    ...     replications=50,
    ... )
    >>> study.design.conditions
    ({'n': 10}, {'n': 100})
    """

    def __init__(
        self,
        name: str,
        *,
        generate: DataGenerator,
        analyses: Mapping[str, Analysis],
        factors: Mapping[str, Iterable[Any]] | None = None,
        conditions: Iterable[Condition] | None = None,
        replications: int | Sequence[int] | Callable[[Condition], int] = 1,
        seed: int = 0,
        version: str = "",
    ) -> None:
        if not callable(generate):
            raise InputError("generate must be a function of a condition and a seed.")
        if not (
            isinstance(analyses, Mapping)
            and analyses
            and all(isinstance(key, str) and callable(value) for key, value in analyses.items())
        ):
            raise InputError("analyses must map one or more names to functions.")
        if factors is not None and conditions is not None:
            raise InputError("Give factors or conditions, not both.")
        listed = _distinct(_crossed(factors or {}) if conditions is None else conditions)
        self.generate = generate
        self.may_sample = True  # not while it adds to results from before the sampler
        self.analyses = dict(analyses)
        self.design = Design(
            name=str(name),
            version=str(version),
            seed=whole_number("seed", seed, least=0),
            analyses=tuple(analyses),
            conditions=listed,
            replications=_counts(replications, listed),
        )

    def with_replications(self, replications: int) -> "Study":
        """The same study with this many replications of every condition."""
        resized = copy.copy(self)
        counts = _counts(replications, self.design.conditions)
        resized.design = replace(self.design, replications=counts)
        return resized


def condition_key(condition: Condition) -> str:
    """A condition as JSON that ignores the order of its names, and 1 against 1.0."""
    levels = {
        name: int(level) if isinstance(level, float) and level.is_integer() else level
        for name, level in _checked(condition).items()
    }
    return json.dumps(levels, sort_keys=True)


def plain_value(what: str, value: object) -> Value:
    """Turn a NumPy scalar or a subclass into the built-in type that is stored."""
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        # Lone surrogates, as in undecodable file names, cannot be stored as UTF-8.
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, float):
        return float(value)
    if isinstance(value, int):
        if not np.iinfo(np.int64).min <= value <= np.iinfo(np.int64).max:
            raise InputError(f"{what} does not fit a 64-bit integer; give it as text or a float.")
        return int(value)
    raise InputError(
        f"{what} is a {type(value).__name__}; it must be a number, a boolean, text or None."
    )


def _crossed(factors: Mapping[str, Iterable[Any]]) -> list[Condition]:
    for name, levels in factors.items():
        if isinstance(levels, str | set | frozenset) or not isinstance(levels, Iterable):
            raise InputError(f"The levels of factor {name!r} must be a list, not {levels!r}.")
    crossed = itertools.product(*factors.values())
    return [dict(zip(factors, levels, strict=True)) for levels in crossed]


def _checked(condition: Condition) -> dict[str, Value]:
    if not isinstance(condition, Mapping):
        raise InputError(f"A condition maps factor names to levels, which {condition!r} does not.")
    for name, level in condition.items():
        if not isinstance(name, str) or name in RESERVED_COLUMNS:
            raise InputError(
                f"A factor cannot be named {name!r}: use text other than "
                f"{listing(RESERVED_COLUMNS)}."
            )
        if isinstance(level, float | np.floating) and not math.isfinite(level):
            raise InputError(f"A level of factor {name!r} is {level}; use None or text for it.")
    return {
        name: plain_value(f"A level of factor {name!r}", level) for name, level in condition.items()
    }


def _distinct(conditions: Iterable[Condition]) -> tuple[Condition, ...]:
    listed = tuple(map(_checked, conditions))
    if not listed:
        raise InputError("The study has no conditions: its list, or one of its factors, is empty.")
    repeated = [key for key, count in Counter(map(condition_key, listed)).items() if count > 1]
    if repeated:
        raise InputError(f"These conditions are given more than once: {listing(repeated)}.")
    return listed


def _counts(
    replications: int | Sequence[int] | Callable[[Condition], int],
    conditions: Sequence[Condition],
) -> tuple[int, ...]:
    counts: Sequence[object]
    if callable(replications):
        counts = [replications(dict(condition)) for condition in conditions]
    elif isinstance(replications, Iterable) and not isinstance(replications, str | Mapping):
        counts = list(replications)
    else:
        counts = [replications] * len(conditions)
    if len(counts) != len(conditions):
        raise InputError(
            f"replications has {len(counts)} numbers for {len(conditions)} conditions."
        )
    return tuple(whole_number("replications", count, least=1) for count in counts)
