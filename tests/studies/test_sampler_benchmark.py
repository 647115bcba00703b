"""How ``cdmref benchmark --suite sampler`` counts effective draws."""

import numpy as np
import pytest

from cdmref_validation.benchmarks import sampler
from cdmref_validation.benchmarks.cases import simulated
from cdmref_validation.benchmarks.timing import measure
from cdmref_validation.benchmarks.workload import Race, Sampled


@pytest.mark.parametrize("slow", ["items", "proportions"])
def test_the_slowest_quantity_counts(slow):
    rng = np.random.default_rng(0)
    draws = {"items": rng.random((1, 4000, 3)), "proportions": rng.dirichlet([1, 1], (1, 4000))}
    draws[slow] = draws[slow][:, :400].repeat(10, axis=1)
    found = sampler.summed_up(1.0, **draws, profiles=np.array([[0.0], [1.0]]))
    assert found.effective_size == pytest.approx(400, rel=0.4)


def test_the_ratio_is_of_effective_draws_a_second():
    ours, theirs = Sampled(2.0, 400.0, 0.5), Sampled(60.0, 30.0, 0.5)
    race = Race("kind", "name", simulated(50), lambda: ours, "peer", lambda *_: theirs)
    assert measure([race], None, limit=1)["ratio"][0] == pytest.approx(400)


def test_without_r_the_sampler_is_timed_alone():
    races = {race.kind: race for race in sampler.races([simulated(50, 10, 1)])}
    row = measure([races["Same prior beside dina"]], None, limit=1).iloc[0]
    assert row["peer"] == ""
    assert 0 < row["seconds"] < 1
    assert row["value"] == pytest.approx(0.5, abs=0.15)
