"""What :func:`cdmref.learn_q` returns."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from cdmref.data.qmatrix import stored_q
from cdmref.data.responses import Responses
from cdmref.estimation.fitting import fit
from cdmref.estimation.result import Fit
from cdmref.evaluation.result import Evaluation
from cdmref.tables import Block, Display, counted

SURE = 0.9  # the probability of a q-vector
DISPUTED = 0.5  # the difference between two chains in the probability of an entry
_MOST_ROWS = 40


@dataclass(frozen=True, eq=False, repr=False)
class LearntQ(Evaluation):
    """The result of :func:`cdmref.learn_q`.

    Attributes
    ----------
    q
        Item x attribute: each item's most probable q-vector. Known attributes come first, and the
        others in the order of their first items.
    probabilities
        Item x attribute: the probability that the item requires it, given ``n_attributes``.
    items
        By item: the ``attributes`` of its q-vector and that vector's ``probability``; the chains'
        ``disagreement``, which is their largest difference in the probability of an entry; and
        the ``gain``, for each answer, in the log chance that the person's other answers give it.
    weighed
        By ``n_attributes``: the ``log_score`` of each answer predicted from all others, and its
        ``difference`` from that of the chosen number, with a ``standard_error``.
    chains
        By chain: its ``agreement`` (the share of items on which its own most probable q-vector is
        that of ``q``), and whether it was ``kept``.
    n_sweeps
        Of each chain, after its warm-up.
    has_structure
        Whether the attributes predict the answers clearly better than none.
    notes
        A sentence on each reason for caution.
    data, seed
        The responses, as :func:`cdmref.fit` takes them, and the seed that was used.
    """

    q: pd.DataFrame
    probabilities: pd.DataFrame
    items: pd.DataFrame
    weighed: pd.DataFrame
    chains: pd.DataFrame
    n_sweeps: int
    has_structure: bool
    notes: tuple[str, ...]
    data: Responses
    seed: int

    @property
    def n_attributes(self) -> int:
        """As given or chosen."""
        return self.q.shape[1]

    @property
    def agreement(self) -> float:
        """The share of items on whose entries no two chains' probabilities differ by over 0.5."""
        return float((self.items["disagreement"] <= DISPUTED).mean())

    @cached_property
    def fit(self) -> Fit:
        """The default fit with ``q``, which it takes for true. It is made when first asked for."""
        q = stored_q(self.data.items, self.q.columns.tolist(), self.q, None)
        return fit(self.data, q, seed=self.seed)

    def summary(self) -> Display:
        """The q-vectors, the numbers of attributes that were weighed, and any cautions."""
        n_items, chances = len(self.q), self.items["probability"]
        lines = {
            "Data": f"{counted(self.data.n, 'person', 'people')}, {counted(n_items, 'item')}",
            "Attributes": str(self.n_attributes),
            "Q-vectors": f"{(chances >= SURE).sum():,} of {n_items:,} have a probability of "
            f"{SURE:g} or more; about {chances.sum():,.0f} should be right",
            "Chains": f"{self.chains['kept'].sum()} of {self.n_sweeps:,} sweeps, which agree on "
            f"{self.agreement:.0%} of the items",
        }
        sections: list[tuple[str, Block]] = [("Q-matrix learnt from the answers", lines)]
        if self.notes:
            numbered = {f"{at}.": note for at, note in enumerate(self.notes, 1)}
            sections.append(("Cautions", numbered))
        weighed = self.weighed.map("{:.1f}".format)
        sections.append(("Left-out answers predicted, by number of attributes", weighed))
        items = self.items[["attributes", "probability"]]
        if n_items <= _MOST_ROWS:
            return Display.of(*sections, ("Items", items))
        least = items.nsmallest(_MOST_ROWS // 2, "probability")
        return Display.of(*sections, (f"The {len(least)} least certain items", least))

    def tables(self) -> dict[str, pd.DataFrame]:
        """``q``, ``probabilities``, ``items``, ``weighed`` and ``chains``."""
        return {
            name: getattr(self, name)
            for name in ("q", "probabilities", "items", "weighed", "chains")
        }
