"""The plots show the numbers of their tables, and treat names as text."""

import io
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest

import cdmref
from cdmref import InputError, plots

ITEMS = ["$a_{$", "<script>", '="x"', "00592", "e", "f"]
ATTRIBUTES = [r"$\nosuch$", "b & c"]
GROUPS = ["$^$", "_girls"]


@pytest.fixture(scope="module")
def data():
    q = pd.DataFrame([[1, 0], [0, 1], [1, 1]] * 2, ITEMS, ATTRIBUTES)
    return cdmref.simulate(q, 400, model="ACDM").responses, q


@pytest.fixture(scope="module")
def fit(data):
    return cdmref.fit(*data, starts=4, method="BMM")


@pytest.fixture(scope="module")
def sampled(data):
    method = cdmref.Gibbs(3, 30, 1.3)
    return cdmref.fit(*data, method=method, groups=GROUPS * 200, free_items=[ITEMS[2]])


@pytest.fixture(scope="module")
def grouped(data):
    return cdmref.fit(*data, groups=GROUPS * 200, free_items=[ITEMS[2]], starts=1, method="BMM")


def printed(figure):
    picture = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(picture, format="svg")
    root = ElementTree.fromstring(picture.getvalue())
    assert root.find(".//{*}script") is None
    return "\n".join(text.text or "" for text in root.findall(".//{*}text"))


def widths(figure):
    return [bar.get_width() for bar in figure.axes[0].patches]


@pytest.mark.parametrize(
    ("draw", "names"),
    [
        (plots.item_probabilities, ITEMS + ATTRIBUTES + GROUPS),
        (plots.class_proportions, ATTRIBUTES + GROUPS),
        (plots.prevalence, ATTRIBUTES + GROUPS),
        (plots.residuals, ITEMS + GROUPS),
        (plots.predictive_check, GROUPS),
        (lambda fit: plots.mastery(fit, 0), ATTRIBUTES),
        (lambda fit: plots.convergence([fit, fit], GROUPS), GROUPS),
    ],
)
def test_names_stay_text(draw, names, grouped):
    settings = matplotlib.rcParams.copy()
    text = printed(draw(grouped))
    assert [name for name in names if name not in text] == []
    assert matplotlib.rcParams.copy() == settings


def test_items_show_each_estimate_and_interval_beside_its_pattern(fit):
    (axes,) = plots.item_probabilities(fit).axes
    table = cdmref.standard_errors(fit)
    lines, points = axes.collections
    np.testing.assert_allclose(points.get_offsets(), np.c_[table["estimate"], axes.get_yticks()])
    np.testing.assert_allclose(np.array(lines.get_segments())[..., 0], table[["lower", "upper"]])
    patterns = [label.get_text() for label in axes.get_yticklabels()]
    assert patterns == table.index.get_level_values("pattern").tolist()


def test_an_estimate_without_an_interval_is_hollow(fit):
    table = cdmref.standard_errors(fit).iloc[1:]
    figure = plots.item_probabilities(fit, ITEMS[0], table)
    white = (figure.axes[0].collections[1].get_facecolors() == 1).all(axis=1)
    assert white.tolist() == [True, False]
    assert "No valid interval" in printed(figure)


def test_a_fit_loaded_without_data_can_be_plotted(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    (points,) = plots.item_probabilities(cdmref.load(tmp_path / "fit.json")).axes[0].collections
    np.testing.assert_allclose(points.get_offsets()[:, 0], fit.item_probabilities)


def test_bars_are_the_estimates(fit, grouped):
    assert widths(plots.class_proportions(grouped)) == pytest.approx(
        grouped.class_proportions.tolist()
    )
    assert widths(plots.class_proportions(fit, 2)) == pytest.approx(
        fit.class_proportions.nlargest(2).tolist()
    )
    assert widths(plots.prevalence(fit)) == pytest.approx(fit.prevalence.tolist())
    assert widths(plots.mastery(fit, 7)) == pytest.approx(fit.mastery().loc[7].tolist())
    hatches = {bar.get_hatch() for bar in plots.prevalence(grouped).axes[0].patches}
    assert len(hatches) == 2


def limits(lines):
    return np.array(lines.get_segments())[..., 0]


@pytest.mark.parametrize(
    ("draw", "of"), [(plots.prevalence, "prevalence"), (plots.class_proportions, "proportions")]
)
def test_the_bars_of_a_gibbs_fit_have_its_intervals(sampled, draw, of):
    figure, table = draw(sampled), cdmref.standard_errors(sampled, of=of)
    assert widths(figure) == pytest.approx(table["estimate"].tolist())
    shown = np.vstack([limits(lines) for lines in figure.axes[0].collections])
    np.testing.assert_allclose(shown, table[["lower", "upper"]], atol=1e-5)


def test_a_gibbs_fit_loaded_without_data_keeps_its_intervals(sampled, tmp_path):
    sampled.save(tmp_path / "fit.json")
    first, second = (
        plots.item_probabilities(each).axes[0].collections[::2]
        for each in (sampled, cdmref.load(tmp_path / "fit.json"))
    )
    np.testing.assert_allclose(
        np.vstack(list(map(limits, first))), np.vstack(list(map(limits, second))), atol=1e-3
    )


def test_chains_are_shown_one_by_one(sampled, fit):
    logliks = sampled.draws["sample_stats"]["loglik"].to_numpy()
    figure = plots.convergence([fit, sampled])
    climbs, traces, prevalence = figure.axes
    assert (len(climbs.lines), len(prevalence.lines)) == (1, 3)
    np.testing.assert_allclose([line.get_ydata() for line in traces.lines], logliks)
    assert f"R-hat ≤ {sampled.diagnostics.r_hat:.3f}" in printed(figure)
    wide, _, medians = plots.optima(sampled).axes[0].collections
    np.testing.assert_allclose(medians.get_offsets()[:, 0], np.median(logliks, axis=1))
    np.testing.assert_allclose(limits(wide).T, np.quantile(logliks, [0.025, 0.975], axis=1))


def test_the_predictive_plot_shows_its_tables():
    responses, q = cdmref.example("ecpe")
    responses = responses[:300].assign(E10=responses["E9"])
    found = cdmref.predictive_check(cdmref.fit(responses, q, method="BMM", starts=1), 100)
    figure = plots.predictive_check(found)
    scores, pairs = figure.axes
    np.testing.assert_allclose(scores.collections[0].get_offsets()[:, 1], found.scores["observed"])
    copied = found.pairs.loc[("E9", "E10"), ["replicated", "observed"]].tolist()
    assert copied in pairs.collections[1].get_offsets().tolist()
    assert "Worst: E9 with E10" in printed(figure)


def test_optima_account_for_every_start():
    responses, q = cdmref.example("ecpe")
    fit = cdmref.fit(responses[:60], q, method="EM", starts=12)
    counts = fit.diagnostics.optima["count"]
    assert len(counts) > 2
    assert widths(plots.optima(fit, most=2)) == pytest.approx([*counts[:2], counts[2:].sum()])


def test_convergence_is_the_gap_to_the_end(fit, data):
    (line,) = plots.convergence(fit).axes[0].lines
    gaps = fit.trace.iloc[-1] - fit.trace[line.get_xdata()]
    assert len(gaps) > 3
    np.testing.assert_allclose(line.get_ydata(), gaps, atol=1e-9)
    with pytest.warns(cdmref.FitWarning):
        stopped = cdmref.fit(*data, max_iter=1, starts=1, method="BMM")
    assert "1 update, not converged" in printed(plots.convergence(stopped))
    assert "did not converge" in printed(plots.optima(stopped))


def test_a_copied_item_stands_out_among_the_residuals():
    responses, q = cdmref.example("ecpe")
    responses["E5"] = responses["E2"].where(responses.index % 3 == 0, responses["E5"])
    axes = plots.residuals(cdmref.fit(responses, q, starts=1, method="BMM")).axes[0]
    sizes = axes.images[0].get_array()
    row, column = np.unravel_index(sizes.argmax(), sizes.shape)
    named = axes.get_yticklabels()[row].get_text(), axes.get_xticklabels()[column].get_text()
    assert named == ("E5", "E2")
    assert [column, row] in axes.collections[0].get_offsets().tolist()


def test_dissimilarity_shows_the_means_of_the_grid():
    grid = cdmref.dissimilarity_grid(step=0.25)
    axes = plots.dissimilarity(grid).axes[0]
    rows = grid[grid["generating"] == axes.get_title("left").removeprefix("True model: ")]
    means = rows.groupby("approximating")["value"].mean()
    shown = [line.get_xdata()[0] for line in axes.lines if line.get_marker() == "D"]
    np.testing.assert_allclose(shown, means[[each.get_text() for each in axes.get_yticklabels()]])


def test_no_labels_overlap_with_a_hundred_items():
    q = np.tile([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 1, 1]], (20, 1))
    fit = cdmref.fit(cdmref.simulate(q, 300).responses, q, starts=1, method="BMM")
    for figure in (plots.item_probabilities(fit, intervals=False), plots.residuals(fit)):
        figure.draw_without_rendering()
        labels = figure.axes[0].get_yticklabels()
        heights = [label.get_window_extent().y0 * 72 / figure.dpi for label in labels]
        assert -np.diff(heights).max() >= labels[0].get_fontsize() >= 5


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda fit: plots.mastery(fit, "nobody"), "Nobody is called 'nobody'"),
        (lambda fit: plots.item_probabilities(fit, ["other"]), "no item 'other'"),
        (lambda fit: plots.item_probabilities(fit, intervals=fit.q), "lower and upper"),
        (lambda fit: plots.convergence(fit, ["one", "two"]), "one label for each"),
        (lambda fit: plots.residuals(fit, "chi"), "Unknown statistic"),
        (plots.dissimilarity, "dissimilarity_grid"),
    ],
)
def test_bad_arguments(draw, message, fit):
    with pytest.raises(InputError, match=message):
        draw(fit)


def test_a_notebook_can_show_a_figure_without_pyplot():
    code = """
import sys, cdmref
fit = cdmref.fit(*cdmref.example(), starts=1)
assert "matplotlib" not in sys.modules
picture, _ = cdmref.plots.prevalence(fit)._repr_png_()
assert picture.startswith(b"\\x89PNG") and "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_long_test_keeps_its_worst_pair_in_a_shared_cell():
    q = np.ones((400, 1), int)
    responses = cdmref.simulate(q, 500).responses
    responses["I301"] = responses["I11"].mask(responses.index % 5 == 0, responses["I301"])
    result = cdmref.item_fit(cdmref.fit(responses, q, starts=1, method="BMM"))
    axes = plots.residuals(result).axes[0]
    sizes = axes.images[0].get_array()
    assert sizes.shape == (200, 200)
    assert sizes[149, 5] == sizes.max() == pytest.approx(result.pairs.loc[("I11", "I301"), "z"])
    assert [5, 149] in axes.collections[0].get_offsets().tolist()
