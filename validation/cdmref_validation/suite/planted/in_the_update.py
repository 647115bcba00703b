"""Bugs in the M-step, priors, constraints and variational update."""

import numpy as np
from scipy import optimize, special

from cdmref_oracle.arrays import Floats, Indices
from cdmref_oracle.blocks import Block
from cdmref_validation.estimates import Estimates
from cdmref_validation.suite.planted.catalogue import planted
from cdmref_validation.suite.planted.textbook import Tables, Textbook


@planted("M-step", "EM", "The class proportions are never updated")
class FixedClasses(Textbook):
    def update(self, counts: Tables, current: Floats) -> Tables:
        return super().update(counts, current)[0], np.full(len(counts[1]), 1 / len(counts[1]))


@planted("M-step", "EM", "DINA items take DINO's latent groups")
class DinaAsDino(Textbook):
    def latent_groups(self) -> Indices:
        table = super().latent_groups()
        for row, item in zip(table, self.design.items, strict=True):
            if item.form.merged:
                row[:] = row[0] + self.design.mastery[:, item.attributes].any(axis=1)
        return table


@planted("M-step", "EM", "Rates are (right + 0.0005) / (size + 0.001), against empty latent groups")
class SmoothedRates(Textbook):
    def rates(self, answers: Floats) -> Floats:
        return super().rates(answers + 0.0005)


@planted("M-step", "EM", "Probabilities are held within 1e-4 of 0 and 1")
class Clipped(Textbook):
    def rates(self, answers: Floats) -> Floats:
        return np.clip(super().rates(answers), 1e-4, 1 - 1e-4)


@planted("M-step", "BM", "LLM is fitted to the rates' logits by least squares")
class LeastSquaresLogits(Textbook):
    def logistic(self, block: Block, answers: Floats, current: Floats) -> Floats:
        effects = np.linalg.lstsq(block.matrix, special.logit(self.rates(answers)))[0]
        return special.expit(block.matrix @ effects)


@planted("M-step", "BM", "One Newton step stands in for LLM's M-step")
class OneNewtonStep(Textbook):
    newton_steps = 1


@planted("M-step", "BM", "LLM items are updated as saturated ones")
class AdditivityForgotten(Textbook):
    def logistic(self, block: Block, answers: Floats, current: Floats) -> Floats:
        return self.rates(answers)


@planted("M-step", "EM", "Steps are lengthened 2.5 times without a safeguard")
class Overrelaxed(Textbook):
    most_updates = 50

    def rates(self, answers: Floats) -> Floats:
        rates = super().rates(answers)
        last = getattr(self, "last", rates)
        self.last: Floats = np.clip(last + 2.5 * (rates - last), 0.001, 0.999)
        return self.last.copy()


@planted("Priors", "BM", "Both Beta shapes lack their minus one")
class MeanForMode(Textbook):
    def pseudo_counts(self) -> Tables:
        return self.item_prior, self.class_prior - 1


@planted("Priors", "BM", "The second Beta shape lacks its minus one")
class OneShapeOff(Textbook):
    def pseudo_counts(self) -> Tables:
        return self.item_prior - [[1], [0]], self.class_prior - 1


@planted("Priors", "BM", "The two Beta shapes are swapped")
class ShapesSwapped(Textbook):
    def priors(self) -> Tables:
        return self.problem.group_shapes[::-1], self.problem.concentrations


@planted("Priors", "BM", "A DINA or DINO latent group takes its prior once for each pattern")
class PriorPerPattern(Textbook):
    def pseudo_counts(self) -> Tables:
        items, classes = super().pseudo_counts()
        return items * np.bincount(self.design.latent_group_of_pattern), classes


@planted("Priors", "BM", "The M-step ignores the prior on the classes")
class DirichletIgnored(Textbook):
    def pseudo_counts(self) -> Tables:
        return self.item_prior - 1, np.zeros_like(self.class_prior)


@planted("Priors", "BM", "The log-posterior lacks the priors' constants")
class ConstantsDropped(Textbook):
    def log_density(self, shapes: Floats, logs: Floats) -> float:
        return float(((shapes - 1) * logs).sum())


@planted("Priors", "BMM", "Pooling weighs latent groups without their pseudo-counts")
class PoolingWithoutPrior(Textbook):
    def pool(self, block: Block, rates: Floats, sizes: Floats) -> Floats:
        return super().pool(
            block, rates, sizes - self.pseudo_counts()[0][:, block.latent_groups].sum(0)
        )


@planted("Constraints", "EMM", "Latent groups out of order are pooled without weights")
class UnweightedPooling(Textbook):
    def pool(self, block: Block, rates: Floats, sizes: Floats) -> Floats:
        return super().pool(block, rates, np.ones_like(sizes))


@planted("Constraints", "BMM", "A latent group below its parent is raised to it, not pooled")
class RunningMaximum(Textbook):
    def pool(self, block: Block, rates: Floats, sizes: Floats) -> Floats:
        for row in block.simplest.order[0]:
            rates[row.argmax()] = max(rates[row.argmax()], rates[row.argmin()])
        return rates


@planted("Constraints", "BMM", "Latent groups lie between the bottom and the top, but not in order")
class EndsOnly(Textbook):
    def pool(self, block: Block, rates: Floats, sizes: Floats) -> Floats:
        return np.clip(rates, rates[0], rates[-1])


@planted("Constraints", "BMM", "Patterns are ordered as binary numbers, not as a lattice")
class TotalOrder(Textbook):
    def pool(self, block: Block, rates: Floats, sizes: Floats) -> Floats:
        return optimize.isotonic_regression(rates, weights=sizes).x


@planted("Constraints", "BMM", "The constraints are imposed once, on the finished fit")
class PooledAfterwards(Textbook):
    def pool(self, block: Block, rates: Floats, sizes: Floats) -> Floats:
        return rates

    def report(self, items: Floats, classes: Floats) -> Estimates:
        sizes = self.counts(self.e_step(self.logs(items, classes))[0])[0].sum(axis=0)
        for block in self.design.blocks:
            places = block.latent_groups
            items[places] = super().pool(block, items[places], sizes[places])
        return super().report(items, classes)


@planted("VB", "VB", "log E p stands for E log p")
class LogOfMean(Textbook):
    def expected_logs(self) -> Tables:
        return np.log(self.shapes[0] / self.shapes[0].sum(axis=0)), super().expected_logs()[1]


@planted("VB", "VB", "1 - exp(E log p) stands for exp(E log(1 - p))")
class Complement(Textbook):
    def expected_logs(self) -> Tables:
        items, classes = super().expected_logs()
        return np.array([items[0], np.log1p(-np.exp(items[0]))]), classes


@planted("VB", "VB", "The E-step weighs classes by their mean proportions")
class ClassMeans(Textbook):
    def expected_logs(self) -> Tables:
        return super().expected_logs()[0], np.log(self.shapes[1] / self.shapes[1].sum())


@planted("VB", "VB", "The ELBO lacks the divergence of the class proportions")
class ElboIncomplete(Textbook):
    def log_density(self, shapes: Floats, logs: Floats) -> float:
        return super().log_density(shapes, logs) if shapes.ndim == 2 else 0.0


@planted("VB", "VB", "Beta modes are reported as the means")
class ModesReported(Textbook):
    def report(self, items: Floats, classes: Floats) -> Estimates:
        return super().report(self.rates(self.shapes[0] - 1), classes)
