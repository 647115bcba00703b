"""Cutting an E-step into parts, and sharing them among threads."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from cdmref._engine import estep
from cdmref._engine.lanes import LANES
from cdmref._engine.layout import Answers, Design
from cdmref.arrays import Floats
from cdmref.data.patterns import ROW_COST
from cdmref.parallel import Threads, in_turn

# Look-ups in one part: enough to repay waking a thread, and few enough that Ctrl-C is heard.
_FEWEST_LOOKUPS, _MOST_LOOKUPS = 250_000, 100_000_000
_ENOUGH_PARTS = 8
_MOST_SPENT_ON_TABLES = 0.1  # each stretch of patterns builds its own


def lookups_per_update(design: Design, answers: Answers) -> int:
    """The cost of an E-step over all classes, in a unit that does not depend on the machine."""
    by_tile = len(answers.rows) // design.structure.n_populations + _table_cost(answers)
    return _n_tiles(design) * by_tile


def _n_tiles(design: Design) -> int:
    n_populations = design.structure.n_populations
    return n_populations * math.ceil(len(design.cell_of_class) / n_populations / LANES)


def _table_cost(answers: Answers) -> int:
    return ROW_COST * len(answers.parents) + LANES * len(answers.items)


class Expectation:
    """E-steps on one data set, one at a time.

    The cut into parts depends on the data alone, so sums do not depend on the number of threads.
    """

    def __init__(self, design: Design, answers: Answers) -> None:
        lookups = lookups_per_update(design, answers)
        wanted = max(min(lookups // _FEWEST_LOOKUPS, _ENOUGH_PARTS), lookups // _MOST_LOOKUPS)
        n_stretches = n_shares = 1
        while 2 * n_stretches * n_shares <= wanted:
            tables = 2 * n_stretches * _table_cost(answers)
            if tables > _MOST_SPENT_ON_TABLES * len(answers.rows) and 2 * n_shares <= _n_tiles(
                design
            ):
                n_shares *= 2
            elif tables < len(answers.rows):
                n_stretches *= 2
            else:
                break
        self.n_parts = n_stretches * n_shares
        self.space = estep.estep_space(design, answers, n_stretches, n_shares)
        # The second pass needs the first over all tiles, so only shares wait for each other.
        passes = estep.FIRST_PASS, estep.SECOND_PASS
        self._rounds = [passes] if n_shares == 1 else [passes[:1], passes[1:]]
        self._take_stage = partial(estep.take_stage, design, answers, self.space)

    def reset(self) -> None:
        """Forget that logarithms were needed, so that no result depends on the one before it."""
        self.space.tiles.in_logs[0] = False

    def fill(self, counts: Floats, factors: Floats, choice: int, threads: Threads | None) -> float:
        """Fill in the expected counts, and return the log-likelihood."""
        take_stage = partial(self._take_stage, factors, counts)
        for _ in range(estep.ATTEMPTS):
            take_stage(choice, 0)
            for stages in self._rounds:
                work = partial(_take_stages, take_stage, stages)
                threads.share(work, self.n_parts) if threads else in_turn(work, range(self.n_parts))
            if not math.isnan(loglik := take_stage(estep.COLLECT, 0)):
                break
        return loglik


def _take_stages(take_stage: Callable[[int, int], float], stages: Sequence[int], part: int) -> None:
    for stage in stages:
        take_stage(stage, part)
