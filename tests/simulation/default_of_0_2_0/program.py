"""cdmref 0.2.0 wrote the folder ``of_program``, by ``run_study(study(), "of_program")``."""

import cdmref

Q = [[1, 0], [0, 1]] * 3 + [[1, 1]]


def study(replications=2, **options):
    def generate(condition, seed):
        return cdmref.simulate(Q, 80, guess=0.1, slip=0.1, seed=seed).responses

    def analyse(responses, condition, seed):
        fit = cdmref.fit(responses, Q, seed=seed, **options)
        return {"method": fit.method, "loglik": fit.loglik}

    analyses = {"default": analyse}
    return cdmref.Study("default", generate=generate, analyses=analyses, replications=replications)
