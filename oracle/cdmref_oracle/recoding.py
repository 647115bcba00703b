"""A written test as binary parts on binary skills, so that all of `Problem`'s checks serve it.

A skill is reaching one level of an attribute, or being free of a misconception. `categorical.py`
states the same test without this recoding.
"""

from collections.abc import Collection, Hashable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd
from scipy import stats

from .arrays import Floats, Indices
from .design import Design, Spelling, design_of
from .item_models import MODELS, Choice, Gate, ItemModel, Levelled, TwoKinds
from .written import NO_GROUP, Cut, Nominal, OptionPrior, Step, WrittenTest


@dataclass(frozen=True)
class Recoding:
    """The arguments of a `Problem` with the likelihood, and the labels, of a `WrittenTest`.

    Examples
    --------
    >>> steps = pd.MultiIndex.from_product([["x"], ["1", "2"]], names=["item", "step"])
    >>> test = WrittenTest.read(pd.DataFrame({"A": [1, 2]}, steps), levels={"A": 3})
    >>> Recoding(test).responses(pd.DataFrame({"x": [0, 1, 2]})).to_numpy().tolist()
    [[0.0, nan], [1.0, 0.0], [1.0, 1.0]]
    """

    test: WrittenTest

    @cached_property
    def spelling(self) -> Spelling:
        test = self.test
        owners = tuple(at for at, _ in test.all_cuts)
        return Spelling(owners, tuple(test.is_misconception[at] for at in owners), (*test.columns,))

    @cached_property
    def q(self) -> pd.DataFrame:
        """Part x skill."""
        test, rows = self.test, {}
        for item in test.items:
            sources = [item] * len(item.parts) if isinstance(item, Nominal) else item.steps
            for name, cuts in zip(item.parts, map(test.cuts, sources), strict=True):
                rows[name] = [int(cut in cuts) for cut in test.all_cuts]
        pairs = zip(self.spelling.is_absence, test.columns, strict=True)
        skills = ["no " * is_absence + name for is_absence, name in pairs]
        return pd.DataFrame(list(rows.values()), list(rows), skills)

    @cached_property
    def models(self) -> pd.Series:
        """By part."""
        return pd.Series(_models(self.test), self.q.index)

    @cached_property
    def hierarchy(self) -> list[tuple[str, str]]:
        """The test's own, and each level before the next."""
        skill = dict(zip(self.test.all_cuts, self.q.columns, strict=True))
        chains = [((at, level - 1), (at, level)) for at, level in skill if level > 1]
        return [(skill[first], skill[then]) for first, then in (*self.test.hierarchy, *chains)]

    def parts(self, names: Collection[Hashable]) -> list[Hashable]:
        """Put their parts in the place of any whole items."""
        whole: dict[Hashable, list[str]] = {item.name: item.parts for item in self.test.items}
        return [part for name in names for part in whole.get(name, [name])]

    def responses(self, written: pd.DataFrame) -> pd.DataFrame:
        """Row x part. A part that comes after the end of its item is missing."""
        columns = {}
        for item, given in zip(self.test.items, self.test.answers(written).T, strict=True):
            is_nominal = isinstance(item, Nominal)
            if isinstance(item, Nominal):
                given = np.append(np.argsort(item.order), -1)[given]
            for place, name in enumerate(item.parts):
                is_right = given == place if is_nominal else given > place
                columns[name] = np.where(given >= place, is_right, np.nan)
        return pd.DataFrame(columns, written.index)

    def option_shapes(self, prior: OptionPrior, for_a_mode: bool) -> pd.DataFrame:
        """By (part, pattern) of the nominal items: the Beta shapes that stand for the Dirichlets.

        As a distribution, a part is Beta(its option's shape, the sum of the later ones). A mode
        takes the density without the Jacobian, so there only the exponents, shape - 1, add up.
        """
        labels, rows = [], list[tuple[float, float]]()
        for item in self._nominal:
            patterns, groups = self._groups(item)
            shapes = prior.shapes(item.own_groups, groups)[item.order]
            for place, name in enumerate(item.parts):
                later = shapes[place + 1 :]
                rest = 1 + (later - 1).sum(axis=0) if for_a_mode else later.sum(axis=0)
                labels += [(name, pattern) for pattern in patterns]
                rows += zip(shapes[place], rest, strict=True)
        index = pd.MultiIndex.from_tuples(labels, names=["item", "pattern"])
        return pd.DataFrame(rows, index, ["a", "b"], float)

    def log_constants(self, prior: OptionPrior) -> dict[str, float]:
        """By nominal item: its log Dirichlet densities, less the log Beta densities for a mode."""
        found, betas = {}, self.option_shapes(prior, for_a_mode=True)
        for item in self._nominal:
            (patterns, groups), size = self._groups(item), len(item.categories)
            distinct, firsts = np.unique(groups, return_index=True)
            # The difference is the same everywhere, and is taken where the options are even.
            even, total = np.full(size, 1 / size), 0.0
            for shapes, at in zip(prior.shapes(item.own_groups, distinct).T, firsts, strict=True):
                a, b = betas.loc[[(name, patterns[at]) for name in item.parts]].to_numpy().T
                of_parts = stats.beta.logpdf(1 / np.arange(size, 1, -1), a, b).sum()
                total += float(stats.dirichlet.logpdf(even, shapes) - of_parts)
            found[item.name] = total
        return found

    @cached_property
    def _design(self) -> Design:
        return design_of(self.q, self.models, self.hierarchy, spelling=self.spelling)

    @property
    def _nominal(self) -> list[Nominal]:
        return [item for item in self.test.items if isinstance(item, Nominal)]

    def _groups(self, item: Nominal) -> tuple[list[str], Indices]:
        """The item's patterns, and the group of each."""
        part = self._design.items[self._design.item_names.index(item.parts[0])]
        profiles = _profiles(self.test, self.test.cuts(item), part.form.patterns)
        patterns = self.spelling.spell(part.form.patterns, part.attributes)
        return patterns, self.test.groups(profiles, item)


def _profiles(test: WrittenTest, cuts: list[Cut], patterns: Indices) -> Indices:
    """For each pattern of some skills, a written profile that has it."""
    found = np.zeros((len(patterns), len(test.attributes)), np.intp)
    for (at, level), has in zip(cuts, patterns.T, strict=True):
        found[has != test.is_misconception[at], at] = level
    return found


@lru_cache(maxsize=32)  # equal tests then share one design, and all that is compiled for it
def _models(test: WrittenTest) -> list[ItemModel]:
    found: list[ItemModel] = []
    for item in test.items:
        if isinstance(item, Nominal):
            found += [_of_option(test, item, option) for option in item.order[:-1]]
        else:
            found += [step.item_model or _of_step(test, step) for step in item.steps]
    return found


def _of_step(test: WrittenTest, step: Step) -> ItemModel:
    cuts = test.cuts(step)
    if step.model == "GDM" and len(dict(cuts)) == len(cuts):
        return MODELS["LLM"]

    def design(patterns: Indices) -> Floats:
        return test.design(_profiles(test, cuts, patterns), step)

    kind = {"GDM": Levelled, "SISM": TwoKinds, "MCDINA": ItemModel}.get(str(step.model), Gate)
    return kind(str(step.model), design, step.link)


def _of_option(test: WrittenTest, item: Nominal, option: int) -> ItemModel:
    cuts, groups = test.cuts(item), sorted({NO_GROUP, *item.own_groups})

    def design(patterns: Indices) -> Floats:
        return np.equal.outer(test.groups(_profiles(test, cuts, patterns), item), groups)

    needs = tuple(place for place, (at, level) in enumerate(cuts) if item.rows[option][at] == level)
    return Choice("MCDINA", design, own=groups.index(item.own_groups[option]), needs=needs)
