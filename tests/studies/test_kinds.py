"""The study and the benchmark of the models beyond right and wrong."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from cdmref.simulation import Study
from cdmref_validation.benchmarks.timing import SUITES
from cdmref_validation.studies.catalogue import built_in
from cdmref_validation.studies.defaults import kinds
from cdmref_validation.studies.defaults.kinds_of_test import KINDS
from cdmref_validation.studies.display import select
from cdmref_validation.studies.reproduction import stored_tables


@pytest.mark.parametrize(
    ("name", "n_rows", "highest", "n_harmful"),
    [
        ("sequential", 12 + 8 * 2 + 4 * 3, 1, 0),
        ("MC-DINA", 24 * 4, 1, 0),
        ("pG-DINA", 24, 2, 0),
        ("GDM", 24, 1, 0),
        ("MS-DINA", 12 + 12 * 2, 1, 0),
        ("bug-DINO", 24, 1, 4),
        ("SISM", 24, 1, 2),
    ],
)
def test_each_test_is_of_its_kind(name, n_rows, highest, n_harmful):
    q = KINDS[name].q(24, 4, np.random.default_rng(0))
    written = q.as_written()
    assert (len(written), written.max(axis=None)) == (n_rows, highest)
    assert sum(q.scheme.scales.is_misconception) == n_harmful


@pytest.mark.parametrize(
    ("change", "failing"),
    [
        ({}, []),
        ({"rejected": 0.029}, [0]),
        ({"categories": 0.971}, [1]),
        ({"prevalence": 0.92}, []),
        ({"prevalence": 0.9}, [2]),
        ({"profiles excess": -0.031}, [3]),
        ({"attributes excess": 0.031}, [4]),
    ],
)
def test_each_claim_can_fail(change, failing):
    good = {"rejected": 0.05, "categories": 0.95, "prevalence": 0.95}
    good |= {"profiles excess": 0.02, "attributes excess": -0.02}
    table = pd.DataFrame(
        {"kind": "x", "n": n, "measure": name, "mean": mean, "mcse": 0.01}
        for n, means in ((100, good), (1000, good | change))
        for name, mean in means.items()
    )
    verdicts = [claim.verdict for claim in kinds.claims(table)]
    assert [place for place, each in enumerate(verdicts) if each != "reproduced"] == failing


def test_a_small_run_gives_the_stored_tables():
    study = built_in("kinds")
    conditions = [{"kind": kind, "items": 12, "n": 300} for kind in ("sequential", "SISM")]
    parts = {
        name: Study(
            name,
            generate=whole.generate,
            analyses=whole.analyses,
            conditions=conditions,
            replications=2,
        )
        for name, whole in study.parts.items()
    }
    tables = replace(study, parts=parts).run(workers=1)
    assert tables["runs"]["failures"].sum() == 0
    for name, stored in stored_tables("kinds").items():
        assert tables[name].columns.tolist() == stored.columns.tolist()
    # A truth in another order, or with misconceptions the wrong way round, is hardly covered.
    assert (select(tables["criteria"], measure="categories")["mean"] > 0.75).all()
    assert (select(tables["criteria"], measure="attributes right")["mean"] > 0.7).all()
    assert "Accuracy, and what is claimed" in study.report(tables)


def test_the_benchmark_fits_each_kind_and_starts_r_with_no_misconception():
    small = [each for each in SUITES["kinds"]([]) if each.case.name.startswith("N=500 ")]
    by_kind = dict(zip(KINDS, small, strict=True))
    for workload in by_kind.values():
        n_answers = workload.case.responses.size
        assert -np.log(4) < workload.call() / n_answers < -0.3
    assert "start <- list(c(0.8, 0.2)" in by_kind["bug-DINO"].r_setup()
    assert "start <-" not in by_kind["MC-DINA"].r_setup()
