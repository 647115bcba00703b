"""Workloads that run replications of the estimator study, on one core on both sides.

A replication draws data and a start, fits, classifies and computes the criteria. R draws its own
data and start, but then fits those that cdmref drew, so that both solve the same problems. GDINA
offers two of the five methods: EM and EMM.
"""

from collections.abc import Iterable, Iterator

import pandas as pd

from cdmref.estimation.solution import Start
from cdmref.simulation import Condition, Study, run_study
from cdmref.simulation.samples import Sample
from cdmref_validation.benchmarks.cases import Case
from cdmref_validation.benchmarks.workload import Workload, r_list
from cdmref_validation.studies.estimators.design import ERROR_RATES, FACTORS
from cdmref_validation.studies.estimators.runs import main_study, saturated

# Every level of every factor occurs equally often.
_CONDITIONS = (
    ("mvnormal", 15, "low", 50),
    ("uniform", 30, "high", 50),
    ("uniform", 15, "high", 200),
    ("mvnormal", 30, "low", 200),
    ("mvnormal", 15, "high", 1000),
    ("uniform", 30, "low", 1000),
)

_LOOP = """K <- ncol(Q); J <- nrow(Q)
draw_sigma <- function() repeat {
  sigma <- diag(K); sigma[lower.tri(sigma)] <- runif(K * (K - 1) / 2, 0, 0.8)
  sigma <- sigma + t(sigma) - diag(K)
  if (min(eigen(sigma)$values) > 0) return(sigma)
}
mean(sapply(replications, function(given) {
  drawn <- GDINA::simGDINA(n, Q, gs.parm = matrix(rate, J, 2), att.dist = distribution,
    mvnorm.parm = list(mean = rep(0, K), sigma = draw_sigma(), cutoffs = qnorm(1:K / (K + 1))))
  mastered <- matrix(rnorm(20000 * K), ncol = K) %*% chol(draw_sigma()) >= 0
  shares <- tabulate(mastered %*% 2^(1:K - 1) + 1, 2^K) / 20000
  criteria <- sapply(monotone, function(constrained) {
    fit <- GDINA::GDINA(X[given$rows, ], Q, mono.constraint = constrained, verbose = 0,
      catprob.parm = given$start, att.prior = given$classes[[1]],
      control = list(conv.crit = 1e-8, conv.type = "ip", maxitr = 70000, nstarts = 1))
    p <- unlist(coef(fit))
    c(mean(rowSums(GDINA::personparm(fit) == do.call(cbind, given$profiles)) == K),
      mean(p - given$truth[[1]]), mean(p < 1e-5 | p > 1 - 1e-5),
      mean(abs(unlist(coef(fit, "delta"))) > 1), mean(GDINA::extract(fit, "posterior.prob") < 1e-5))
  })
  mean(criteria[1, ])
}))"""
# GDINA's monotone fit is so slow that one replication has to do.
_REPLICATIONS = {("EM", "EMM"): 1, ("EM",): 5}


def workloads(_: list[Case]) -> Iterator[Workload]:
    """The first replications of six conditions. The value is the share classified rightly."""
    for methods, count in _REPLICATIONS.items():
        for levels in _CONDITIONS:
            yield _replications(dict(zip(FACTORS, levels, strict=True)), methods, count)


def _replications(condition: Condition, methods: tuple[str, ...], count: int) -> Workload:
    whole = main_study(accelerate=True)
    study = Study(
        "timed",
        generate=whole.generate,
        analyses={method: whole.analyses[method] for method in methods},
        conditions=[condition],
        replications=count,
    )
    drawn = [
        study.generate(condition, study.design.data_seed(each)) for each in study.design.tasks()
    ]
    given = ", ".join(_in_r(number, *each) for number, each in enumerate(drawn))
    setup = [
        f"replications <- list({given})",
        f"n <- {condition['n']}; rate <- {ERROR_RATES[condition['quality']]}",
        f"distribution <- '{condition['distribution'].replace('mvnormal', 'mvnorm')}'",
        f"monotone <- c({', '.join(str(method == 'EMM').upper() for method in methods)})",
    ]
    responses = pd.concat([sample.responses.to_frame() for sample, _ in drawn]).astype(int)
    name = "N={n} J={items} {quality} {distribution}".format(**condition)

    def call() -> float:
        return float(run_study(study, workers=1, progress=False).rows["profile_accuracy"].mean())

    kind = f"Replications of {' and '.join(methods)}" + " alone" * (len(methods) == 1)
    case = Case(name, lambda: (responses, drawn[0][0].q.to_frame()))
    return Workload(
        kind,
        f"{count} x {', '.join(methods)}",
        case,
        call,
        {"GDINA": _LOOP},
        lambda: "\n".join(setup),
    )


def _in_r(number: int, sample: Sample, start: Start) -> str:
    """One replication's truth and start, and its rows among the stacked responses."""
    vectors: dict[str, Iterable[Iterable[float]]] = {
        "start": [start.right[0, groups] for groups in saturated(sample.q).patterns.slices],
        "classes": start.proportions,
        "truth": [sample.probabilities],
        "profiles": sample.profiles.T,
    }
    n = len(sample.profiles)
    fields = ", ".join(f"{name} = {r_list(values)}" for name, values in vectors.items())
    return f"list(rows = {number * n} + 1:{n}, {fields})"
