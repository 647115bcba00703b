"""An M-step for a method that states only its objective."""

from dataclasses import replace
from typing import Any

import numpy as np

import cdmref_oracle as oracle
from cdmref import InputError, Method, Parameters


def lacks_update(method: object) -> bool:
    """Whether it is a method that cdmref cannot run."""
    return isinstance(method, Method) and type(method).update is Method.update


class UpdatedByOracle(Method):
    """The objective of ``stated``, which is that of ``problem``, with the oracle's M-step."""

    def __init__(self, stated: Method, problem: oracle.Problem) -> None:
        self.stated, self.problem = stated, problem
        self.name, self.monotone = stated.name, stated.monotone

    def log_prior(self, point: Any) -> float:
        return self.stated.log_prior(point)

    def update(self, model: Any, counts: Any, params: Any) -> Any:
        # The oracle adds a latent group's counts up again from its reduced patterns.
        labels, n_patterns = model.labels, np.bincount(model.latent_of_pattern.ravel())
        successes, failures = (
            labels.by_pattern(model.by_pattern(answers / n_patterns), "count")
            for answers in (counts.right, counts.wrong)
        )
        classes = labels.by_profile(counts.classes, "count")
        step = oracle.m_step(self.problem, oracle.ExpectedCounts(successes, failures, classes))
        if (step.status == "failed").any():
            raise InputError(f"cvxpy cannot solve the M-step of {self.name}. Give it an update.")
        found = Parameters(step.item_probabilities, step.class_proportions)
        right, proportions = labels.unlabel(found)
        effects = model.effects_at(model.by_latent_group(right))
        return model.params_from(effects, replace(counts, classes=proportions), params)
