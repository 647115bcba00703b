"""A fitted model."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cdmref.arrays import Floats
from cdmref.data.responses import Responses
from cdmref.errors import InputError, choose
from cdmref.estimation.classification import EVEN_ODDS
from cdmref.estimation.coverage import Answered, Coverage
from cdmref.estimation.design_effect import mean_design_effect
from cdmref.estimation.diagnostics import Diagnostics
from cdmref.estimation.estimator import Algorithm, Estimator
from cdmref.estimation.problem import Solution
from cdmref.estimation.scoring import Scoring, check_reading, read_for
from cdmref.estimation.search import Search
from cdmref.files import PathLike, write_text
from cdmref.io.people import Labels
from cdmref.io.reading import Table
from cdmref.model.effects import item_effects
from cdmref.model.links import LINKS
from cdmref.model.parameters import Parameters
from cdmref.model.priors import Prior
from cdmref.model.specification import Specification
from cdmref.tables import Display


@dataclass(frozen=True, eq=False)
class Shapes:
    """Beta shapes ``a`` and ``b`` by ``(item, pattern)``, and Dirichlet shapes by profile."""

    beta: pd.DataFrame
    dirichlet: pd.Series | None


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """The read-only result of :func:`cdmref.fit`. Every table that it gives is a fresh copy.

    Attributes
    ----------
    data
        The responses; ``None`` in a fit that was loaded without them.
    n
        The number of people with at least one answer, and a weight above zero.
    seed
        The seed of the random starts.
    digest, answered
        A fingerprint of the data, and the items that each group answered. They are given here only
        when the data are absent.
    saved_design_effect
        The ``design_effect`` of a fit that was loaded.
    estimator, solution, search
        The fit in the kernels' terms, for the analyses that build on it.
    """

    estimator: Estimator
    solution: Solution
    search: Search
    data: Responses | None
    n: int
    seed: int
    digest: str | None = None
    answered: Answered | None = None
    saved_design_effect: float | None = None

    @cached_property
    def coverage(self) -> Coverage:
        """The items and attributes that each group met."""
        answered = self.answered or Answered.by(self.require_data(), self.specification)
        return Coverage(self.specification, answered)

    @property
    def specification(self) -> Specification:
        """The Q-matrix and item models in the kernels' terms."""
        return self.estimator.specification

    @property
    def method(self) -> str:
        """EM, EMM, BM, BMM or VB."""
        return self.estimator.method.name

    @property
    def q(self) -> pd.DataFrame:
        """The Q-matrix."""
        return self.specification.q.to_frame()

    @property
    def key(self) -> pd.Series | None:
        """Each item's right answer, if the responses were raw. New ones are then raw too."""
        key = self.specification.q.key
        return None if key is None else pd.Series(key, self.q.index, name="key")

    @property
    def models(self) -> pd.Series:
        """Each item's model."""
        names = [model.name for model in self.specification.models]
        return pd.Series(names, pd.Index(self.specification.q.items, name="item"), name="model")

    @property
    def structure(self) -> str:
        """The model of the class proportions."""
        return self.specification.structure.kind.value

    @property
    def hierarchy(self) -> list[tuple[str, str]]:
        """Every pair ``(prerequisite, attribute)`` that the hierarchy implies."""
        names, pairs = self.specification.q.attributes, self.specification.structure.prerequisites
        return [(names[prerequisite], names[attribute]) for prerequisite, attribute in pairs]

    @property
    def groups(self) -> Labels | None:
        """The labels of the groups of people: all whole numbers, or all text."""
        return self.specification.populations.labels

    @property
    def free_items(self) -> list[str]:
        """The items that may differ between groups."""
        items = self.specification.q.items
        return [items[item] for item in self.specification.populations.free_items]

    @property
    def prior(self) -> Prior | None:
        """The prior as given; ``prior_shapes`` spells it out. ``None`` for EM and EMM."""
        return self.estimator.prior

    @property
    def algorithm(self) -> Algorithm:
        """How the loop was run."""
        return self.estimator.algorithm

    @property
    def loglik(self) -> float:
        """The log-likelihood at the estimates."""
        return self.solution.loglik

    @property
    def objective(self) -> float:
        """What was maximised: log-likelihood, log-likelihood + log prior density, or ELBO."""
        return self.solution.objective

    @property
    def converged(self) -> bool:
        """Whether the stopping rule was met."""
        return self.solution.converged

    @property
    def n_iter(self) -> int:
        """The updates of the returned run, rejected extrapolations included."""
        return self.solution.n_iter

    @property
    def trace(self) -> pd.Series:
        """The objective after each update, since the last flip of an attribute if there was one."""
        first = self.n_iter - len(self.solution.trace) + 1
        updates = pd.RangeIndex(first, self.n_iter + 1, name="update")
        return pd.Series(self.solution.trace, updates, name="objective", copy=True)

    @property
    def n_parameters(self) -> int:
        """Item effects and free class proportions, but for those that no answer bears on."""
        return self.coverage.n_parameters

    @cached_property
    def design_effect(self) -> float:
        """The mean factor by which sampling weights inflate variances; 1 without any.

        With d for this, the criteria below are design-based, after Lumley and Scott (2015).
        """
        if self.saved_design_effect is not None:
            return self.saved_design_effect
        return mean_design_effect(self.estimator, self.solution.estimates, self.require_data())

    @property
    def aic(self) -> float:
        """-2 loglik + 2 d x parameters."""
        return -2 * self.loglik + 2 * self.design_effect * self.n_parameters

    @property
    def aicc(self) -> float:
        """AIC corrected for small samples; infinite unless N / d exceeds the parameters + 1."""
        spare = self.n / self.design_effect - self.n_parameters - 1
        correction = 2 * self.design_effect * self.n_parameters * (self.n_parameters + 1)
        return self.aic + correction / spare if spare > 0 else math.inf

    @property
    def bic(self) -> float:
        """-2 loglik + log(N / d) x d x parameters."""
        effect = self.design_effect
        return -2 * self.loglik + math.log(self.n / effect) * effect * self.n_parameters

    @property
    def parameters(self) -> Parameters:
        """A point of the model, to start or simulate from: it fills in what is not estimable."""
        return self.specification.label(*self.specification.split(self.solution.estimates)[1:])

    @property
    def item_probabilities(self) -> pd.Series:
        """The probability of a right answer by ``(item, pattern)``."""
        right = self.specification.split(self.solution.estimates)[1]
        return self.specification.by_group(right, "probability")

    @property
    def class_proportions(self) -> pd.Series:
        """The share of the population with each profile; NaN where that is not estimable."""
        shares = self.specification.split(self.solution.estimates)[2]
        estimable = self.coverage.has_proportions[:, None]
        return self.specification.by_profile(np.where(estimable, shares, np.nan), "proportion")

    @property
    def prevalence(self) -> pd.Series:
        """The share of the population that has mastered each attribute; NaN if it never met it."""
        specification = self.specification
        shares = specification.split(self.solution.estimates)[2] @ specification.profiles
        estimates = np.where(self.coverage.measured, shares, np.nan)
        return specification.by_attribute(estimates, "prevalence")

    @property
    def structure_parameters(self) -> pd.Series:
        """Log-linear effects, or higher-order intercepts and slopes; empty if saturated."""
        specification = self.specification
        names = specification.structure.parameter_names(specification.q.attributes)
        index = specification.for_each_population(pd.Index(names, dtype=str, name="term"))
        return pd.Series(self.solution.structural.flatten(), index, name="estimate")

    @property
    def prior_shapes(self) -> Shapes | None:
        """The prior of every parameter. Patterns that share a probability share its one prior."""
        if (shapes := self.estimator.shapes) is None:
            return None
        return self._shapes(shapes.vector())

    @property
    def posterior_shapes(self) -> Shapes | None:
        """VB's Beta and Dirichlet approximations; ``None`` for the other methods."""
        if not self.estimator.method.variational:
            return None
        return self._shapes(self.estimator.objective.prior_counts + self.solution.source)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """Boundary, extreme and unstable estimates, the optima found, and other problems."""
        return Diagnostics(self.coverage, self.solution, self.search, self.data, self.n)

    def item_effects(self, link: str | None = None) -> pd.Series:
        """Intercepts, main effects and interactions by ``(item, term)``.

        ``link`` is ``"identity"``, ``"logit"`` or ``"log"``; by default each item's own.
        """
        scale = None if link is None else choose("link", link, LINKS)
        right = self.specification.split(self.solution.estimates)[1]
        return item_effects(self.specification, right, scale)

    def mastery(self, responses: Table | None = None, **reading: Any) -> pd.DataFrame:
        """Person x attribute posterior probabilities of mastery.

        ``responses`` are new people's, read with ``groups``, ``missing`` and ``id_column`` as in
        :func:`cdmref.fit`; by default the fitted ones. One person may be a Series or dict, and a
        short form may lack items. Here and in the other tables of people, a cell is empty where no
        answer bears on it, as for a person who answered nothing.
        """
        return self.scoring(responses, **reading).mastery()

    def profile_posterior(self, responses: Table | None = None, **reading: Any) -> pd.DataFrame:
        """Person x profile posterior probabilities. This table can be very large."""
        return self.scoring(responses, **reading).profile_posterior()

    def classify(
        self,
        responses: Table | None = None,
        rule: str = "EAP",
        *,
        threshold: float = EVEN_ODDS,
        **reading: Any,
    ) -> pd.DataFrame:
        """Person x attribute, 1 for mastery.

        ``"EAP"`` takes each attribute whose probability exceeds ``threshold``, ``"MAP"`` the most
        probable profile and ``"MLE"`` the likeliest. A tie goes to the fewest attributes, then to
        the profile listed first; ``ties`` says where.
        """
        return self.scoring(responses, **reading).classify(rule, threshold)[0]

    def ties(
        self,
        responses: Table | None = None,
        rule: str = "EAP",
        *,
        threshold: float = EVEN_ODDS,
        **reading: Any,
    ) -> pd.Series:
        """Whether each person's classification was a tie."""
        return self.scoring(responses, **reading).classify(rule, threshold)[1]

    def scoring(self, responses: Table | None = None, **reading: Any) -> Scoring:
        """The fitted people or new ones, read once for several tables."""
        check_reading(responses, reading)
        if responses is None:
            data = self.require_data()
        else:
            data = read_for(self.specification, responses, reading, short_form=True)
        return Scoring.of(self.coverage, self.solution.estimates, data)

    def summary(self) -> Display:
        """The fit at a glance, as text that a notebook shows as tables."""
        from cdmref.estimation.summary import summarise

        return summarise(self)

    def to_json(self) -> str:
        """The fit in its stored form, which holds no person's data."""
        from cdmref.estimation.storage import to_json

        return to_json(self)

    def save(self, path: PathLike) -> None:
        """Write the fit as JSON, for :func:`cdmref.load`. It holds the answer key, if any."""
        write_text(path, self.to_json())

    def require_data(self) -> Responses:
        """The fitted responses, or an error that says how to give them again."""
        if self.data is None:
            raise InputError(
                "This fit was loaded without its responses. Use cdmref.load(path, responses)."
            )
        return self.data

    def __repr__(self) -> str:
        models = "/".join(self.models.unique())
        state = "" if self.converged else ", not converged"
        return f"<Fit: {models} by {self.method}, N = {self.n}, loglik = {self.loglik:.2f}{state}>"

    def _repr_html_(self) -> str:
        return self.summary().html

    def _shapes(self, vector: Floats) -> Shapes:
        specification, prior = self.specification, self.estimator.shapes
        b, a, classes = specification.split(vector)
        beta = pd.DataFrame({"a": a.ravel(), "b": b.ravel()}, specification.group_index.copy())
        on_classes = prior is not None and prior.on_classes
        return Shapes(beta, specification.by_profile(classes, "shape") if on_classes else None)
