"""Bugs in the E-step, weights, missing data, starts and stopping rule."""

import numpy as np

from cdmref_oracle.arrays import Floats
from cdmref_validation.estimates import Estimates
from cdmref_validation.suite.planted.catalogue import planted
from cdmref_validation.suite.planted.textbook import Tables, Textbook


@planted("E-step", "EM", "The posterior leaves out the class proportions")
class NoClassProportions(Textbook):
    def e_step(self, logs: Tables) -> tuple[Floats, float]:
        return super().e_step((logs[0], np.zeros_like(logs[1])))[0], super().e_step(logs)[1]


@planted("E-step", "EM", "Each person counts only in their likeliest class")
class HardAssignment(Textbook):
    def counts(self, posterior: Floats) -> Tables:
        return super().counts(np.eye(posterior.shape[1])[posterior.argmax(axis=1)])


@planted("E-step", "EM", "A repeated response pattern is counted once")
class RepeatsDropped(Textbook):
    def weights(self) -> Floats:
        return super().weights() * ~self.request.responses.duplicated().to_numpy()


@planted("E-step", "EM", "The loop over people ends one short")
class LastPersonSkipped(Textbook):
    def counts(self, posterior: Floats) -> Tables:
        posterior[-1] = 0.0
        return super().counts(posterior)


@planted("E-step", "EM", "1e-5 is added to every posterior against underflow")
class PaddedPosterior(Textbook):
    def counts(self, posterior: Floats) -> Tables:
        padded = posterior + 1e-5
        return super().counts(padded / padded.sum(axis=1, keepdims=True))


@planted("E-step", "EM", "The log-likelihood is kept in single precision")
class SinglePrecision(Textbook):
    def e_step(self, logs: Tables) -> tuple[Floats, float]:
        posterior, total = super().e_step(logs)
        return posterior, float(np.float32(total))


@planted("E-step", "EM", "Profiles are labelled with their attributes in reverse order")
class ProfilesMislabelled(Textbook):
    def report(self, items: Floats, classes: Floats) -> Estimates:
        mirrored = self.design.mastery @ 2 ** np.arange(self.design.mastery.shape[1])
        return super().report(items, classes[mirrored])


@planted("Weights", "EM", "Sampling weights are ignored")
class WeightsIgnored(Textbook):
    def weights(self) -> Floats:
        return (super().weights() > 0).astype(float)


@planted("Weights", "BM", "Sampling weights are not rescaled, so they swamp the prior")
class WeightsNotRescaled(Textbook):
    def weights(self) -> Floats:
        return np.asarray(self.request.sampling_weights)


@planted("Weights", "EM", "Class proportions are counted without the weights")
class ClassesUnweighted(Textbook):
    def counts(self, posterior: Floats) -> Tables:
        return super().counts(posterior)[0], posterior.sum(axis=0)


@planted("Weights", "EM", "Weights multiply the posterior, and then the counts again")
class WeightsTwice(Textbook):
    def counts(self, posterior: Floats) -> Tables:
        return super().counts(posterior * self.row_weights[:, None])


@planted("Missing data", "EM", "A missing answer is scored as wrong")
class MissingAsWrong(Textbook):
    def answers(self) -> Tables:
        return self.problem.right, 1 - self.problem.right


@planted("Missing data", "BM", "People with a missing answer are dropped")
class ListwiseDeletion(Textbook):
    def weights(self) -> Floats:
        return super().weights() * self.request.responses.notna().all(axis="columns").to_numpy()


@planted("Missing data", "EM", "A latent group's size includes people who did not answer")
class MissingInDenominator(Textbook):
    def counts(self, posterior: Floats) -> Tables:
        answers, people = super().counts(posterior)
        answers[1] = people @ self.membership.sum(axis=0) - answers[0]
        return answers, people


@planted("Stopping", "EM", "It stops at a change of 1e-4")
class LooseTolerance(Textbook):
    tolerance = 1e-4


@planted("Stopping", "EM", "It stops when the log-likelihood gains less than 0.001")
class LikelihoodRule(Textbook):
    def converged(self, before: Floats, items: Floats, classes: Floats) -> bool:
        return len(self.trace) > 1 and self.trace[-1] - self.trace[-2] < 1e-3


@planted("Stopping", "VB", "A limit of 20 updates is passed off as convergence")
class SilentLimit(Textbook):
    most_updates = 20


@planted("Stopping", "EM", "A class that starts empty barely moves, which passes for convergence")
class StuckAtZero(Textbook):
    tolerance = 1e-8

    def start(self) -> Tables:
        items, classes = super().start()
        if self.request.start is None:
            classes[2] = 1e-150
        return items, classes / classes.sum()

    def update(self, counts: Tables, current: Floats) -> Tables:
        items, _ = super().update(counts, current)
        return items, counts[1] / counts[1].sum()


@planted("Starts", "EM", "A reversed start ends with mastery as the lower state")
class ReversedLabels(Textbook):
    def start(self) -> Tables:
        items, classes = super().start()
        return (1 - items if self.request.start is None else items), classes


@planted("Starts", "EMM", "A reversed start is pooled flat, and the run stops there")
class PooledFlat(Textbook):
    def start(self) -> Tables:
        items, classes = super().start()
        return (1 - items if self.request.start is None else items), classes
