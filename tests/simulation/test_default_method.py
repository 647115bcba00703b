"""The sampler in studies, and folders from when the default was BMM."""

import json
import runpy
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import cdmref

STORED = Path(__file__).with_name("default_of_0_2_0")
QUICK = cdmref.Gibbs(2, 20, 1.2)


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def program(*given, **options):
    return runpy.run_path("program.py")["study"](*given, **options)


def rewritten(version, analysis="{}"):
    text = Path("study.toml").read_text().replace("default = {}", f"default = {analysis}")
    Path("new.toml").write_text(f"format_version = {version}\n{text}")
    return cdmref.read_study("new.toml")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*")}


@pytest.mark.parametrize(
    ("folder", "study"),
    [
        ("of_file", lambda: cdmref.read_study("study.toml").with_replications(3)),
        ("of_program", lambda: program(3, method="BMM")),
    ],
)
def test_an_old_folder_goes_on_by_bmm(folder, study):
    before = cdmref.load_study(folder).rows
    resumed = cdmref.run_study(study(), folder, workers=1).rows
    assert (len(before), len(resumed)) == (2, 3)
    pd.testing.assert_frame_equal(resumed[:2], before)
    afresh = cdmref.run_study(study(), workers=1).rows
    same = resumed.columns.drop("updates", errors="ignore")  # of whichever start ended highest
    pd.testing.assert_frame_equal(afresh[same], resumed[same], atol=1e-5)


@pytest.mark.parametrize("workers", [1, 2])
def test_an_old_folder_takes_no_results_of_the_new_default(workers):
    before = contents("of_program")
    assert len(cdmref.run_study(program(), "of_program", workers).rows) == 2
    with pytest.raises(cdmref.InputError, match='name method="BMM"'):
        cdmref.run_study(program(4), "of_program", workers)
    assert contents("of_program") == before


def test_it_stays_an_old_folder_once_extended():
    cdmref.run_study(program(3, method="BMM"), "of_program", workers=1)
    with pytest.raises(cdmref.InputError, match="runs the Gibbs sampler"):
        cdmref.run_study(program(4), "of_program", workers=1)
    assert cdmref.load_study("of_program").rows["method"].tolist() == ["BMM"] * 3


def test_the_sampler_is_noticed_on_a_thread_and_in_an_analysis_that_fails():
    study = program(3, method=QUICK)
    analyse = study.analyses["default"]

    def hidden(*given):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(analyse, *given).result()
        raise ValueError

    study.analyses["default"] = hidden
    with pytest.raises(cdmref.InputError, match="runs the Gibbs sampler"):
        cdmref.run_study(study, "of_program", workers=1)


@pytest.mark.parametrize("analyse", [cdmref.select_models, cdmref.classification_accuracy])
def test_analyses_whose_default_now_samples_are_refused_too(analyse):
    def analysis(responses, condition, seed):
        q = runpy.run_path("program.py")["Q"]
        return {"text": str(analyse(cdmref.fit(responses, q, method="BMM")))}

    study = program(3)
    study.analyses["default"] = analysis
    with pytest.raises(cdmref.InputError, match=analyse.__name__):
        cdmref.run_study(study, "of_program", workers=1)


def test_a_new_folder_takes_the_new_default_and_is_closed_to_older_releases():
    for count in 1, 2:
        rows = cdmref.run_study(program(count), "new", workers=1).rows
    assert rows["method"].tolist() == ["Gibbs"] * 2
    assert json.loads(Path("new/manifest.json").read_text())["format_version"] == 2


def test_a_files_version_decides_its_default_and_the_two_never_share_a_folder():
    old, new = rewritten(1), rewritten(2)
    assert "worst_r_hat" not in cdmref.run_study(old, "new", workers=1).rows
    assert "worst_r_hat" in cdmref.run_replication(new, {}).rows
    for folder in "new", "of_file":
        with pytest.raises(cdmref.InputError, match="different design"):
            cdmref.run_study(new, folder, workers=1)
    named = '{ method = "BMM" }'
    assert rewritten(1, named).design == rewritten(2, named).design


def test_a_row_is_that_of_the_sampler_with_the_replications_seed():
    study = rewritten(2, '{ method = "gibbs", chains = 2, effective_size = 20, r_hat = 1.2 }')
    row = cdmref.run_replication(study, {}, 1).rows.iloc[0]
    data = cdmref.simulate("q.csv", 80, guess=0.1, slip=0.1, seed=int(row["seed"]))
    seed = study.design.analysis_seed(study.design.tasks()[1])
    fit = cdmref.fit(data.responses, data.q, method=QUICK, seed=seed)
    errors = fit.item_probabilities - data.parameters.item_probabilities
    expected = {
        "objective": fit.objective,
        "updates": fit.n_iter,
        "worst_r_hat": fit.diagnostics.r_hat,
        "least_size": fit.diagnostics.effective_size,
        "bias": errors.mean(),
        "profile_accuracy": (fit.classify() == data.profiles).all(axis=1).mean(),
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected)
