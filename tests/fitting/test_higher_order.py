"""A higher-order structure under a hierarchy reports what it fitted."""

import numpy as np
import pytest
from scipy import special, stats

import cdmref as cdm
from cdmref_validation import certify
from cdmref_validation.suite.group import Trial
from cdmref_validation.suite.groups import structures


@pytest.mark.parametrize(
    ("groups", "seed"), [("shared", 820727593199652), ("free", 2250350898342594)]
)
def test_the_ability_stays_on_its_grid(groups, seed, tmp_path):
    """With unbounded intercepts, these data put one group's abilities at the end of the grid."""
    condition = structures._condition("higher-order", "fork", groups, "GDINA")
    fit = structures._cases(Trial(condition, seed, None))["EM"]().fit
    assert certify(fit).passed
    abilities = np.linspace(-30, 30, 6001)
    for group in fit.groups:
        shares = fit.class_proportions[group]
        intercepts, slopes = fit.structure_parameters[group].to_numpy().reshape(2, -1)
        signs = np.array([[1 if bit == "1" else -1 for bit in name] for name in shares.index])
        chances = special.expit(signs * (intercepts + abilities[:, None, None] * slopes))
        weights = stats.norm.pdf(abilities) @ chances.prod(axis=2)
        assert weights / weights.sum() == pytest.approx(shares.to_numpy(), abs=1e-5)
    fit.save(tmp_path / "fit.json")
    assert cdm.load(tmp_path / "fit.json").structure_parameters.equals(fit.structure_parameters)
