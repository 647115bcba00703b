"""Studies written in TOML."""

import re
from pathlib import Path

import pytest

import cdmref

Q = "item,a,b\nx1,1,0\nx2,0,1\nx3,1,1\nx4,1,0\nx5,0,1\nx6,1,1\n"
STUDY = """
replications = 2
[data]
q = "q.csv"
model = "DINA"
[factors]
n = [100, 200]
quality.high = { guess = 0.05, slip = 0.05 }
quality.low = { guess = [0.3, 0.35], slip = [0.3, 0.35] }
[analyses.EM]
model = "true"
method = "EM"
starts = 1
"""


@pytest.fixture
def read(tmp_path):
    def write_and_read(text=STUDY, q=Q):
        (tmp_path / "q.csv").write_text(q)
        (tmp_path / "own.toml").write_text(text)
        return cdmref.read_study(tmp_path / "own.toml")

    return write_and_read


def test_a_row_equals_the_same_calls_in_python(read, tmp_path):
    rows = cdmref.run_study(read(), workers=1).rows
    assert len(rows) == 8
    row = rows.iloc[-1]
    rates = 0.3, 0.35
    data = cdmref.simulate(tmp_path / "q.csv", 200, "DINA", rates, rates, seed=int(row["seed"]))
    fit = cdmref.fit(data.responses, data.q, model="DINA", method="EM", starts=1)
    assert row["objective"] == pytest.approx(fit.objective, rel=1e-12)
    assert row["profile_accuracy"] == pytest.approx(
        (fit.classify() == data.profiles).all(axis=1).mean()
    )


def test_every_kind_of_analysis_runs(read):
    study = read(
        STUDY.replace("[100, 200]", "[1000]")
        + '[analyses.wald]\nkind = "item_tests"\ntest = "wald"\nstarts = 1\n'
        + '[analyses.chosen]\nkind = "select_models"\nrule = "wald-simplest"\nstarts = 1\n'
        + '[analyses.NPC]\nkind = "nonparametric"\nmethod = "NPC"\n'
    )
    result = cdmref.run_replication(study, {"n": 1000, "quality": "high"})
    rows = result.rows.set_index("analysis")
    assert result.failures.empty
    assert rows.loc["wald"].set_index("tested_model")["rejected"]["DINO"] == 1
    assert rows.loc["chosen", "true_model"] >= 0.5
    assert rows.loc[["chosen", "NPC"], "profile_accuracy"].min() > 0.8


def test_the_manuals_example_runs(read):
    manual = Path(__file__).parents[2].joinpath("docs/studies.md").read_text(encoding="utf-8")
    study = read(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1])
    result = cdmref.run_study(study.with_replications(1), workers=1)
    assert (len(result.rows), len(result.failures)) == (12, 0)


def test_a_folder_takes_more_replications_but_no_other_options(read, tmp_path):
    folder = tmp_path / "out"
    cdmref.run_study(read(), folder, workers=1)
    more = read(STUDY.replace("replications = 2", "replications = 3  # a comment"))
    assert len(cdmref.run_study(more, folder, workers=1).rows) == 12
    for changed in (
        read(STUDY.replace("starts = 1", "starts = 2")),
        read(STUDY.replace("guess = 0.05", "guess = 0.1")),
        read(q=Q.replace("x6,1,1", "x6,1,0")),
    ):
        with pytest.raises(cdmref.InputError, match="different design"):
            cdmref.run_study(changed, folder, workers=1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[data]", "[data", "not valid TOML"),
        ("replications = 2", "format_version = 2", "format_version 1"),
        ("replications = 2", "replicatons = 2", "no option 'replicatons'"),
        ("replications = 2", "replications = 2.5", "replications must be"),
        ('"q.csv"', '"absent.csv"', "absent.csv"),
        ('q = "q.csv"', "", "q is missing"),
        ('model = "DINA"', "guess = 0.2", "'guess' is set in two places"),
        ("n = [100, 200]", "n = [100, 100]", "more than once"),
        ("n = [100, 200]", "n = [100, -5]", r'Condition \{"n": -5.*n must be'),
        ("n = [100, 200]", "n = 100", "must be a list"),
        ("n = [100, 200]", "size = [100]", "no option 'size'"),
        ("guess = 0.05", "guess = 5", "guess must be"),
        ("guess = 0.05", 'guess = 0.05, correlation = "high"', "correlation"),
        ('method = "EM"', 'method = "ME"', "Analysis 'EM': Unknown method"),
        ('method = "EM"', 'kind = "plot"', "Unknown kind"),
        ('method = "EM"', 'rule = "MAP"', "no option 'rule'"),
        ('method = "EM"', "prior = { lower = [1, 2] }", "cdmref.Prior's options"),
        ("starts = 1", 'starts = "many"', "starts"),
    ],
)
def test_a_mistake_is_named_before_the_run(read, old, new, message):
    with pytest.raises(cdmref.InputError, match=message):
        read(STUDY.replace(old, new))
