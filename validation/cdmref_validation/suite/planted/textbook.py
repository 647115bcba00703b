"""The five estimators as a textbook gives them, in steps small enough to replace one at a time.

It covers G-DINA, DINA and DINO items, any on a logit link, fixed probabilities and the lasso. It is
meant for small problems. It takes its layout of latent groups from the oracle, since its purpose is
to test the checks and not to be a second opinion.
"""

import numpy as np
import pandas as pd
from scipy import optimize, special

from cdmref_oracle.arrays import Floats, Indices
from cdmref_oracle.blocks import Block
from cdmref_validation.estimates import Estimates
from cdmref_validation.suite.protocol import Request

type Tables = tuple[Floats, Floats]

# Keeps logarithms finite at the boundary.
_FLOOR = 1e-14
_NEWTON_SETTLED = 1e-9


class Textbook:
    """One run. Item tables have a row for right answers and one for wrong, by latent group."""

    tolerance = 1e-10
    most_updates = 2_000
    newton_steps = 20

    def __init__(self, request: Request) -> None:
        self.request, self.problem = request, request.problem()
        self.design = self.problem.design
        self.variational = request.method == "VB"
        self.membership = np.eye(len(self.design.representatives))[self.latent_groups()]
        self.right, self.wrong = self.answers()
        self.row_weights = self.weights()
        self.item_prior, self.class_prior = self.priors()

    @classmethod
    def estimate(cls, request: Request) -> Estimates:
        """Serve as an estimator."""
        return cls(request).run()

    def latent_groups(self) -> Indices:
        """Item x profile: the latent group in which that profile answers."""
        return self.design.latent_group_of[0].copy()

    def answers(self) -> Tables:
        return self.problem.right, self.problem.wrong

    def weights(self) -> Floats:
        return self.problem.row_weights

    def priors(self) -> Tables:
        return self.problem.group_shapes, self.problem.concentrations

    def start(self) -> Tables:
        if (given := self.request.start) is None:
            shares = np.concatenate([i.form.patterns.mean(axis=1) for i in self.design.items])
            items, classes = 0.2 + 0.6 * shares, np.ones(len(self.design.profiles))
        else:
            items = self.design.read_patterns(given.item_probabilities)
            classes = self.design.read_classes(given.class_proportions)[0]
        return self.with_fixed(items[self.design.representatives]), classes / classes.sum()

    def run(self) -> Estimates:
        items, classes = self.start()
        posterior, _ = self.e_step(self.logs(items, classes))
        self.trace: list[float] = []
        for _ in range(self.request.updates or self.most_updates):
            before = np.concatenate([items, classes])
            items, classes = self.update(self.counts(posterior), items)
            logs = self.expected_logs() if self.variational else self.logs(items, classes)
            posterior, total = self.e_step(logs)
            self.trace.append(total + self.log_prior(logs) - self.penalty(items))
            if self.request.updates is None and self.converged(before, items, classes):
                break
        return self.report(items, classes)

    def converged(self, before: Floats, items: Floats, classes: Floats) -> bool:
        return bool(np.abs(np.concatenate([items, classes]) - before).max() < self.tolerance)

    def logs(self, items: Floats, classes: Floats) -> Tables:
        return np.log([items, 1 - items]), np.log(classes)

    def expected_logs(self) -> Tables:
        items, classes = (special.psi(part) - special.psi(part.sum(0)) for part in self.shapes)
        return items, classes

    def e_step(self, logs: Tables) -> tuple[Floats, float]:
        """Each person's posterior, and the log-likelihood."""
        right, wrong = (self.membership @ side for side in logs[0])
        joint = np.exp(self.right @ right + self.wrong @ wrong + logs[1])
        marginal = joint.sum(axis=1)
        return joint / marginal[:, None], float(self.row_weights @ np.log(marginal))

    def counts(self, posterior: Floats) -> Tables:
        weighted = posterior * self.row_weights[:, None]
        by_profile = np.array([(side.T @ weighted).ravel() for side in (self.right, self.wrong)])
        return by_profile @ self.membership.reshape(by_profile.shape[1], -1), weighted.sum(axis=0)

    def pseudo_counts(self) -> Tables:
        return self.item_prior - 1, self.class_prior - 1

    def update(self, counts: Tables, current: Floats) -> Tables:
        if self.variational:
            self.shapes = counts[0] + self.item_prior, counts[1] + self.class_prior
            return self.shapes[0][0] / self.shapes[0].sum(0), self.shapes[1] / self.shapes[1].sum()
        answers, people = map(np.add, counts, self.pseudo_counts())
        items = self.with_fixed(self.rates(answers))
        for block in self.design.blocks:
            places = block.latent_groups
            if not block.saturated or self.problem.log_prior is not None:
                items[places] = self.logistic(block, answers[:, places], current[places])
            elif self.problem.monotone and (block.gains(items[places]) < 0).any():
                items[places] = self.pool(block, items[places], answers[:, places].sum(axis=0))
        return np.clip(items, _FLOOR, 1 - _FLOOR), np.maximum(people / people.sum(), _FLOOR)

    def with_fixed(self, items: Floats) -> Floats:
        return np.where(np.isnan(self.design.held), items, self.design.held)

    def rates(self, answers: Floats) -> Floats:
        return answers[0] / answers.sum(axis=0)

    def pool(self, block: Block, rates: Floats, sizes: Floats) -> Floats:
        """Weighted isotonic regression, through its dual."""
        root = np.sqrt(sizes)
        rows = block.simplest.order[0] / root
        return rates + rows.T @ optimize.nnls(rows.T, -rates * root)[0] / root

    def logistic(self, block: Block, answers: Floats, current: Floats) -> Floats:
        """Logistic regression by Newton's method."""
        if block.link.name != "logit" or self.problem.monotone:
            raise NotImplementedError("Of the models in effects, only plain logits are covered.")
        matrix, sizes = block.matrix, answers.sum(axis=0)
        for _ in range(self.newton_steps):
            variance = sizes * current * (1 - current)
            predictor = special.logit(current) - block.offset
            target = variance * predictor + answers[0] - sizes * current
            effects = self.newton_step(block, matrix.T * variance @ matrix, matrix.T @ target)
            current, before = block.probabilities(effects), current
            if np.abs(current - before).max() < _NEWTON_SETTLED:
                break
        return current

    def penalties(self, block: Block) -> Floats:
        """What the lasso takes off the objective for a unit of each effect."""
        strength = getattr(self.request.method, "strength", 0.0)
        return np.where(block.is_intercept, 0.0, self.problem.n * strength)

    def newton_step(self, block: Block, information: Floats, target: Floats) -> Floats:
        """Maximise target . b - b' information b / 2 - penalties . |b|, through its dual."""
        penalties = self.penalties(block)
        if (penalised := penalties > 0).any():
            whitening = np.linalg.inv(np.linalg.cholesky(information))
            columns = (whitening * penalties)[:, penalised]
            signs = optimize.lsq_linear(columns, whitening @ target, (-1, 1), "bvls", tol=1e-14).x
            target = target - np.diag(penalties)[:, penalised] @ signs
        return np.linalg.solve(information, target)

    def penalty(self, items: Floats) -> float:
        blocks = self.design.blocks if self.problem.log_prior is not None else ()
        return sum(
            float(self.penalties(b) @ abs(b.effects(items[b.latent_groups]))) for b in blocks
        )

    def log_prior(self, logs: Tables) -> float:
        """What the objective adds to the E-step's total; for VB, minus the divergences."""
        given = self.problem.shapes is not None, self.problem.dirichlet is not None
        priors, total = (self.item_prior, self.class_prior), 0.0
        for part in np.flatnonzero(given):
            total += self.log_density(priors[part], logs[part])
            total -= self.log_density(self.shapes[part], logs[part]) if self.variational else 0.0
        return total

    def log_density(self, shapes: Floats, logs: Floats) -> float:
        """Of Dirichlet distributions along the first axis."""
        constant = special.gammaln(shapes.sum(axis=0)).sum() - special.gammaln(shapes).sum()
        return float(constant + ((shapes - 1) * logs).sum())

    def report(self, items: Floats, classes: Floats) -> Estimates:
        places, beta, dirichlet = self.design.latent_group_of_pattern, None, None
        if self.variational:
            beta = self.design.label_shapes(self.shapes[0])
            dirichlet = pd.Series(self.shapes[1], self.design.profiles)
        labelled = self.design.label(items[places], classes)
        loglik = self.e_step(self.logs(items, classes))[1]
        return Estimates(
            labelled.items, labelled.classes, loglik, self.trace[-1], self.trace, beta, dirichlet
        )
