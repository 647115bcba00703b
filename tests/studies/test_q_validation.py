"""The study of Q validation."""

from dataclasses import replace

from cdmref.simulation import Study
from cdmref_validation.studies.defaults.q_validation import Q_VALIDATION, STUDY
from cdmref_validation.studies.reproduction import stored_tables


def test_a_small_run_gives_the_stored_tables_and_their_ordering():
    conditions = [{"design": "probit items", "n": 50, "wrong": wrong} for wrong in (0, 6)]
    pieces = {"generate": STUDY.generate, "analyses": STUDY.analyses}
    part = Study("part", **pieces, conditions=conditions, replications=2)
    tables = replace(Q_VALIDATION, parts={"q-validation": part}).run(workers=1)
    assert tables["runs"]["failures"].sum() == 0
    for name, stored in stored_tables("q-validation").items():
        assert tables[name].columns.tolist() == stored.columns.tolist()
    errors = tables["errors"].pivot_table("mean", ["wrong", "method"], "measure")
    assert errors["errors"].equals(errors.drop(columns="errors").sum(axis="columns"))
    assert errors["errors"][0, "posterior"] < 5 < errors["errors"][0, "pvaf"]
