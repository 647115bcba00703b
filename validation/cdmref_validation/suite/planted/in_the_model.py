"""Bugs in shared effects, fixed probabilities and penalties."""

import numpy as np
from scipy import special

from cdmref_oracle.arrays import Floats
from cdmref_oracle.blocks import Block
from cdmref_validation.estimates import Estimates
from cdmref_validation.suite.planted.catalogue import planted
from cdmref_validation.suite.planted.textbook import Tables, Textbook


@planted("Shared effects", "NIDO", "Each item's effects are estimated apart, and then averaged")
class SharedAveraged(Textbook):
    def logistic(self, block: Block, answers: Floats, current: Floats) -> Floats:
        effects, logits = block.effects(current), special.logit(self.rates(answers))
        found = []
        for latent_groups in self.design.latent_group_of[0]:
            rows = np.isin(block.latent_groups, latent_groups)
            matrix = block.matrix[rows]
            change = np.linalg.lstsq(matrix, logits[rows] - matrix @ effects)[0]
            found.append(np.where(matrix.any(axis=0), effects + change, np.nan))
        return block.probabilities(np.nanmean(found, axis=0))


@planted("Shared effects", "NIDO", "The effects are not shared at all")
class SharingForgotten(Textbook):
    def logistic(self, block: Block, answers: Floats, current: Floats) -> Floats:
        return self.rates(answers)


@planted("Fixed values", "fixed", "Fixed probabilities serve only as the start")
class FixedDrifts(Textbook):
    def with_fixed(self, items: Floats) -> Floats:
        return items


@planted("Fixed values", "fixed", "Fixed probabilities are put back once, on the finished fit")
class FixedAfterwards(FixedDrifts):
    def report(self, items: Floats, classes: Floats) -> Estimates:
        return super().report(Textbook.with_fixed(self, items), classes)


@planted("Fixed values", "fixed", "The objective counts a prior for the fixed probabilities")
class PriorOnFixed(Textbook):
    def priors(self) -> Tables:
        items, classes = super().priors()
        return np.where(np.isnan(self.design.held), items, 2.0), classes


@planted("Penalties", "lasso", "The penalty is half the stated one")
class PenaltyHalved(Textbook):
    def penalties(self, block: Block) -> Floats:
        return super().penalties(block) / 2


@planted("Penalties", "lasso", "Intercepts are penalised too")
class InterceptsPenalised(Textbook):
    def penalties(self, block: Block) -> Floats:
        return np.full(len(block.terms), super().penalties(block).max())


@planted("Penalties", "lasso", "Unpenalised effects are shrunk one by one, as if independent")
class SoftThresholded(Textbook):
    def logistic(self, block: Block, answers: Floats, current: Floats) -> Floats:
        rates = self.rates(answers + 0.5)
        variances = answers.sum(axis=0) * rates * (1 - rates)
        effects, shrinkage = (
            block.effects(rates),
            self.penalties(block) / (variances @ block.matrix),
        )
        return block.probabilities(effects - np.clip(effects, -shrinkage, shrinkage))


@planted("Penalties", "lasso", "The highest interaction is removed, whatever the data say")
class InteractionRemoved(Textbook):
    def penalties(self, block: Block) -> Floats:
        penalties = super().penalties(block)
        penalties[-1] *= 100 if len(penalties) > 2 else 1
        return penalties


@planted("Penalties", "lasso", "The reported objective leaves out the penalty")
class PenaltyUnreported(Textbook):
    def penalty(self, items: Floats) -> float:
        return 0.0
