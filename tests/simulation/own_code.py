"""A user's item model, estimator and structure, as a command or a study's file names them."""

from dataclasses import dataclass

import numpy as np

import cdmref


def by_count(patterns):
    return np.column_stack([np.ones(len(patterns)), patterns.sum(axis=1)])


counting = cdmref.ItemModel("counting", by_count, "logit")


@dataclass
class Smoothed(cdmref.Method):
    added: "float" = 0.5

    def log_prior(self, point):
        return self.added * np.log(point.probabilities * (1 - point.probabilities)).sum()

    def update(self, model, counts, params):
        total = counts.total + 2 * self.added
        effects, _ = model.fit_items((counts.right + self.added) / total, total, params)
        return model.params_from(effects, counts, params)


strongly_smoothed = Smoothed(5.0)


class Exchangeable(cdmref.Structure):
    def terms(self, attributes):
        return ["count", "square"]

    def log_weights(self, parameters, profiles):
        count = profiles.sum(axis=1)
        return parameters[0] * count + parameters[1] * count**2
