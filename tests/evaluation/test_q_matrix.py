"""Identifiability, and Q validation."""

from functools import reduce
from itertools import combinations_with_replacement, compress, permutations, product

import numpy as np
import pandas as pd
import pytest

import cdmref


def rows(text):
    return np.array([list(map(int, row)) for row in text.split()])


@pytest.mark.parametrize(
    ("q", "dina", "gdina"),
    [
        ("10 01 10 01 10 01", "yes yes", "yes yes"),
        ("10 01 10 01 11", "yes yes", "yes yes"),
        ("10 01 11 11 11", "no undecided", "undecided yes"),
        ("10 01 10 01", "no yes", "no yes"),
        ("100 100 010 010 001 001 011", "no yes", "no undecided"),
        ("100 110 010 010 010 001 001 001", "no local", "no undecided"),
        ("10 10 01 01 01", "no yes", "no yes"),
        ("10 11 01 01 01", "no no", "no undecided"),
        ("10 01 01 01", "no no", "no no"),
        ("11 11 11 11 11", "no no", "undecided yes"),
        ("11 11 11 11", "no no", "undecided undecided"),
        ("1 1 1", "yes yes", "yes yes"),
        ("1 1", "no no", "no no"),
    ],
)
def test_verdicts(q, dina, gdina):
    verdicts = cdmref.check_q(rows(q)).identifiable.apply(" ".join, axis="columns")
    assert verdicts.tolist() == [dina, dina, gdina]


def locally_identified(q, model, rng):
    """Whether the probabilities of all response patterns have a Jacobian of full rank."""
    profiles = np.array(list(product((0, 1), repeat=q.shape[1])))
    answers = np.array(list(product((0, 1), repeat=len(q))))
    cells = (
        (profiles @ q.T == q.sum(axis=1))
        if model == "DINA"
        else profiles * 2 ** np.arange(q.shape[1]) @ q.T
    )
    right = rng.uniform(0.05, 0.95, (len(q), 2 ** q.shape[1]))[np.arange(len(q)), cells.astype(int)]
    shares = rng.dirichlet(np.full(len(profiles), 3))
    factors = np.where(answers[:, None], right, 1 - right)
    given = factors.prod(axis=2)
    columns = [*(given[:, 1:] - given[:, :1]).T]
    for item in range(len(q)):
        slopes = given * shares / factors[..., item] * (2 * answers[:, [item]] - 1)
        columns += [slopes @ (cells[:, item] == cell) for cell in np.unique(cells[:, item])]
    return np.linalg.matrix_rank(np.array(columns)) == len(columns)


def small_qs():
    pairs = (q for size in (3, 4, 5) for q in combinations_with_replacement(rows("10 01 11"), size))
    rng, vectors = np.random.default_rng(0), rows("100 010 001 110 101 011 111")
    triples = (np.vstack([vectors[:2], rng.choice(vectors, size)]) for size in [4, 5, 6] * 30)
    return [q for q in map(np.array, [*pairs, *triples]) if q.any(axis=0).all()]


def test_generic_verdicts_agree_with_the_rank_of_the_model():
    rng, seen = np.random.default_rng(1), set()
    for q in small_qs():
        verdicts = cdmref.check_q(q).identifiable["generic"]
        for model in ("DINA", "GDINA"):
            if verdicts[model] != "undecided":
                assert locally_identified(q, model, rng) == (verdicts[model] != "no"), (model, q)
                seen.add((model, verdicts[model]))
    assert len(seen) >= 4


def test_every_case_of_an_attribute_with_two_items_agrees_with_the_rank_of_the_model():
    rng, seen = np.random.default_rng(1), set()
    for v, size in product(rows("00 10 01 11"), (3, 4, 5, 6)):
        for rest in combinations_with_replacement(rows("010 001 011"), size):
            q = np.array([[1, 0, 0], [1, *v], *rest])
            if q.any(axis=0).all():
                seen.add(verdict := cdmref.check_q(q).identifiable.loc["DINA", "generic"])
                if verdict != "undecided":
                    assert locally_identified(q, "DINA", rng) == (verdict != "no"), q
    assert seen == {"yes", "local", "undecided", "no"}


def test_two_pairings_and_a_cover_against_trying_all():
    for q in (q for q in small_qs() if len(q) <= 7):
        size = q.shape[1]
        exists = any(
            q[chosen, np.arange(2 * size) % size].all() and np.delete(q, chosen, 0).any(0).all()
            for chosen in permutations(range(len(q)), 2 * size)
        )
        assert cdmref.check_q(q).conditions.loc["two pairings and a cover", "holds"] == exists


def test_fraction_under_dina_has_58_distinguishable_profiles():
    check = cdmref.check_q(cdmref.example("fraction")[1])
    assert not check.complete
    assert check.distinguishable.to_dict() == {"DINA": 58, "DINO": 58, "GDINA": 256}
    twins = check.indistinguishable["DINA"]
    assert 256 - len(twins) + twins.nunique() == 58
    assert twins["10000000"] == "00000000"
    assert check.conditions.loc["three items", "at_fault"] == "'alpha6'"


def test_a_hierarchy_can_make_an_incomplete_q_enough():
    q = rows("10 10 11 11")
    assert cdmref.check_q(q).indistinguishable["DINA"].to_dict() == {"00": "00", "01": "00"}
    check = cdmref.check_q(q, hierarchy=[("A1", "A2")])
    assert check.n_profiles == check.distinguishable["DINA"] == 3
    assert check.identifiable.loc["DINA", "strict"] == "undecided"


Q = pd.DataFrame(rows("100 010 001 " * 4 + "110 101 011 111"), columns=["x", "y", "z"])


@pytest.mark.parametrize("method", ["pvaf", "wald"])
def test_planted_errors_are_suggested_and_never_applied(method):
    data = cdmref.simulate(Q, 3000, "ACDM", 0.1, 0.1)
    wrong = data.q.copy()
    wrong.loc["I1", "y"], wrong.loc["I13", "x"] = 1, 0
    fit = cdmref.fit(data.responses, wrong, starts=1, method="BMM")
    result = cdmref.validate_q(fit, method)
    assert result.suggested.equals(data.q)
    assert result.changes[["add", "drop"]].to_numpy().tolist() == [["", "y"], ["x", ""]]
    assert fit.q.equals(wrong)
    assert (len(result.tests) > 0) == (method == "wald")


def test_a_free_item_is_judged_within_each_group():
    """The item rises with x in one group and falls in the other, which pooling would hide."""
    parts = [cdmref.simulate(Q, 2000, "ACDM", 0.1, 0.1, seed=seed).responses for seed in (1, 2)]
    both = pd.concat([parts[0], parts[1].assign(I1=1 - parts[1]["I1"])], ignore_index=True)
    fit = cdmref.fit(both, Q, method="EM", groups=both.index // 2000, free_items=["I1"], starts=1)
    assert cdmref.validate_q(fit, "pvaf").pvaf["I1", "100"] > 0.98


def test_bad_options_are_named():
    data = cdmref.simulate(Q, 100)
    fit = cdmref.fit(data.responses, Q, starts=1, method="BMM")
    for options in ({"cutoff": 95}, {"level": 0}, {"method": "mesa"}):
        with pytest.raises(cdmref.InputError, match=next(iter(options))):
            cdmref.validate_q(fit, **options)
    with pytest.raises(cdmref.InputError, match="no item 'nope'"):
        cdmref.plots.mesa(fit, ["nope"])


def test_the_mesa_plot_draws_the_best_q_vector_of_each_length():
    result = cdmref.validate_q(cdmref.fit(*cdmref.example("ecpe"), method="EM", starts=1), "pvaf")
    first, second = cdmref.plots.mesa(result).axes
    assert (first.get_title("left"), second.get_title("left")) == ("E9", "E13")
    assert [label.get_text() for label in first.get_xticklabels()] == ["000", "001", "101", "111"]
    assert list(first.lines[1].get_ydata())[1:] == result.pvaf["E9"][["001", "101", "111"]].tolist()


def test_pvaf_and_wald_tests_by_hand():
    responses = cdmref.simulate(Q, 500).responses
    fit = cdmref.fit(responses, Q, starts=1, method="BMM")
    result, posterior = cdmref.validate_q(fit, "wald"), fit.profile_posterior()
    answers = responses["I16"].to_numpy()

    def merged(q_vector):
        keys = [tuple(compress(profile, map(int, q_vector))) for profile in posterior.columns]
        people = posterior.T.groupby(pd.Index(keys, tupleize_cols=False)).sum().T.to_numpy()
        return people, answers @ people / people.sum(axis=0)

    def variance(q_vector):
        people, rates = merged(q_vector)
        return people.mean(axis=0) @ (rates - answers.mean()) ** 2

    for q_vector, pvaf in result.pvaf["I16"].items():
        assert pvaf == pytest.approx(variance(q_vector) / variance("111"))

    tests = result.tests.query("item == 'I16'")
    assert len(tests) >= 2
    for test in tests.itertuples():
        people, rates = merged(test.q_vector)
        scores = people * (answers[:, None] - rates) / (rates * (1 - rates))
        names = compress(Q.columns, map(int, test.q_vector))
        contrasts = reduce(
            np.kron, [[[1, -1]] if n == test.attribute else np.eye(2) for n in names]
        )
        spread = contrasts @ np.linalg.inv(scores.T @ scores) @ contrasts.T
        expected = contrasts @ rates @ np.linalg.solve(spread, contrasts @ rates)
        assert (test.statistic, test.df) == pytest.approx((expected, len(contrasts)))


@pytest.mark.parametrize("model", ["DINA", "DINO"])
def test_profiles_told_apart_are_those_with_other_ideal_answers(model):
    q = rows("1100 0110 0010 1011")
    ideal = {}
    for profile in sorted(product((1, 0), repeat=4), key=sum):
        answers = tuple(q @ profile >= (q.sum(axis=1) if model == "DINA" else 1))
        ideal.setdefault(answers, []).append("".join(map(str, profile)))
    twins = {name: alike[0] for alike in ideal.values() for name in alike if len(alike) > 1}
    assert cdmref.check_q(q).indistinguishable[model].to_dict() == twins


def test_whether_all_profiles_are_told_apart_is_known_without_listing_them():
    rng, seen = np.random.default_rng(0), set()
    pairs, vectors = [(0, 1), (1, 2), (0, 2)], rows("100 010 001 110 101 011 111")
    for _ in range(60):
        q, chosen = rng.choice(vectors, 4), list(compress(pairs, rng.random(3) < 0.4))
        if not q.any(axis=0).all():
            continue
        check = cdmref.check_q(q, [(f"A{a + 1}", f"A{b + 1}") for a, b in chosen])
        profiles = [p for p in product((0, 1), repeat=3) if all(p[a] >= p[b] for a, b in chosen)]
        for model, needed in (("DINA", q.sum(axis=1)), ("DINO", 1)):
            count = len({tuple(q @ profile >= needed) for profile in profiles})
            assert check.distinguishable[model] == count
            assert check.all_told_apart[model] == (count == len(profiles))
            seen.add((model, count == len(profiles)))
    assert len(seen) == 4


def test_120_attributes_are_checked():
    single = np.eye(120, dtype=int)
    q = np.vstack([single, single, single + np.roll(single, 1, axis=1)])
    check = cdmref.check_q(q)
    assert (check.identifiable == "yes").all().all()
    assert check.distinguishable["DINA"] == check.n_profiles == 2**120
    check = cdmref.check_q(np.delete(q, [1, 121], axis=0))
    assert check.told_apart.tolist() == ["not all", "not all", "all"]
    assert check.conditions.loc["complete", "at_fault"] == "'A2'"
    assert "not all" in check.summary()
