import subprocess
import sys

import matplotlib
import numpy as np
import pytest
from scipy.stats import binom

import sdtframe
from sdtframe import plot
from sdtframe.cli import main
from sdtframe_shrinkage import Theory, fit_theory, plots, shrink


def cube_of(text, **options):
    return sdtframe.evaluate(sdtframe.parse(text), **options)


def curve(axes, label):
    (line,) = (line for line in axes.lines if line.get_label() == label)
    return np.array(line.get_data(), float)


def note(figure):
    assert not figure.get_supxlabel()
    return figure.caption


def cells(axes):
    return axes.collections[0].get_array().filled(np.nan)


@pytest.fixture(scope="module")
def drift():
    """The average's regret is a(1 − a)/10 + (a − b)²."""
    return cube_of("""
        state a in [0, 1]; state b in [0, 1]; require abs(a - b) <= 0.23
        sample 10 { y ~ bernoulli(a) }; estimate b; loss squared
        predictor average = mean(y)
    """)


def test_curves_and_their_worst_states_match_the_closed_form(poll):
    for axes, n in zip(plot.along(poll).axes, (4, 16), strict=True):
        p, regret = curve(axes, "average")
        assert len(p) > 100 and regret == pytest.approx(p * (1 - p) / n, abs=1e-12)
        assert curve(axes, "hodges_lehmann")[1] == pytest.approx(0.25 / (1 + n**0.5) ** 2)
        assert axes.lines[1].get_xydata()[0] == pytest.approx([0.5, 0.25 / n], abs=1e-6)


def test_a_curve_finds_a_ridge_between_the_lines_of_the_grid():
    cube = cube_of("""
        state a in [0, 1] grid 3; state b in [0, 1] grid 3
        sample 300 { y ~ bernoulli(b) }
        choose { keep: welfare a; change: welfare b }
        predictor rule = if mean(y) > 0.5 then change else keep
        require abs(a - b) <= abs(b - 0.5) + 0.05
    """)
    a, regret = curve(plot.along(cube, "a").axes[0], "rule")
    b = np.linspace(0, 1, 4001)[:, None]
    change = binom.sf(150, 300, b)
    every = np.where(b > a, (b - a) * (1 - change), (a - b) * change)
    truth = np.where(np.abs(a - b) <= np.abs(b - 0.5) + 0.05, every, 0).max(0)
    assert regret == pytest.approx(truth, abs=0.01 * truth.max())


def test_a_curve_follows_a_constraint(drift):
    a, regret = curve(plot.along(drift, "a").axes[0], "average")
    assert regret == pytest.approx(a * (1 - a) / 10 + 0.23**2, rel=1e-4)


def test_an_element_of_a_simplex_and_a_tuned_predictor():
    cube = cube_of("""
        state s[3] in simplex(); sample 4 { y ~ categorical(s) }; estimate s[0]; loss squared
        predictor scaled(w in [0, 1]) = w * mean(y == 0)
    """)
    w = float(cube["w"].item())
    other, regret = curve(plot.along(cube, "s[1]").axes[0], "scaled")
    p = np.linspace(0, 1, 501)[:, None] * (1 - other)
    assert regret == pytest.approx((w**2 * p * (1 - p) / 4 + (1 - w) ** 2 * p**2).max(0), abs=2e-4)


def test_a_heat_map_is_the_right_way_round_and_blank_where_no_state_is(drift):
    axes = plot.heatmap(drift).axes[0]
    found = cells(axes)
    a, b = np.meshgrid(*(np.linspace(0, 1, size) for size in found.shape))
    expected = np.where(np.abs(a - b) <= 0.23, a * (1 - a) / 10 + (a - b) ** 2, np.nan)
    np.testing.assert_allclose(found, expected, atol=1e-12)
    star = axes.lines[0].get_xydata()[0]
    assert (star[0], abs(star[0] - star[1])) == pytest.approx((0.5, 0.23), abs=1e-3)


def test_a_cut_cube_is_drawn_from_its_cells_and_says_so(drift):
    figure = plot.along(drift.isel(state=np.flatnonzero(drift["a"] <= 0.5)).sel(predictor="average"), "a")
    a, regret = curve(figure.axes[0], "average")
    assert a.max() == 0.5 and regret == pytest.approx(a * (1 - a) / 10 + 0.2**2)
    assert "cube's states alone" in note(figure) and "alone" not in note(plot.heatmap(drift))


def test_winners_change_where_the_curves_cross_and_no_oracle_wins(poll):
    figure = plot.winners(poll, at={"n": 16})
    codes = cells(figure.axes[0])[0]
    edges = figure.axes[0].collections[0].get_coordinates()[0, :, 0].data
    # p(1 − p)/16 = 0.01 at 0.2 and 0.8, whose cells are ties.
    low, high = np.searchsorted(edges, [0.2, 0.8]) - 1
    assert codes.tolist() == [1] * low + [0] + [2] * (high - low - 1) + [0] + [1] * (len(codes) - high - 1)
    assert [text.get_text() for text in figure.legends[0].texts] == ["1  average", "2  hodges_lehmann", "tie"]


def test_the_criterion_with_its_bound_and_the_prior(poll, poll_model):
    solution = sdtframe.solve(poll_model, compare=False)
    axes = plot.criterion(sdtframe.reduce(poll), bound=solution).axes[0]
    assert curve(axes, "average") == pytest.approx(np.array([[4, 16], [1 / 16, 1 / 64]]))
    assert curve(axes, "best possible")[1] == pytest.approx([1 / 36, 1 / 100], rel=2e-4)
    p, weight = plot.prior(solution, at={"n": 4}).axes[0].lines[0].get_data()
    # The least favourable prior has the first moments of Beta(√n/2, √n/2), here the uniform.
    assert (sum(weight), weight @ p, weight @ p**2) == pytest.approx((1, 1 / 2, 1 / 3), abs=5e-3)
    with pytest.raises(sdtframe.SdtError, match="the bound is for minimax_regret"):
        plot.criterion(sdtframe.reduce(poll, "minimax"), bound=solution)


def test_bands_are_two_standard_errors(poll_model):
    verdict = sdtframe.reduce(sdtframe.evaluate(poll_model, draws=100, method="simulate"))
    band = plot.criterion(verdict, predictors="average").axes[0].collections[0].get_paths()[0].vertices
    own = verdict.sel(predictor="average", n=4)
    assert band[:, 1].max() == pytest.approx(float(own["value"] + 2 * own["se"]))


def test_no_two_of_twenty_lines_differ_by_colour_alone():
    labels = [f"rule_{k}" for k in range(20)]
    styles = plot.line_styles(labels, labels).values()
    for features in (("color", "linestyle"), ("marker", "linestyle")):
        assert len({tuple(style[name] for name in features) for style in styles}) == 20


def test_of_too_many_predictors_the_best_are_drawn():
    cube = cube_of("state p in {0.5}; estimate p; loss squared; predictor guess(g in 0..29) = 15 - g / 2")
    figure = plot.criterion(sdtframe.reduce(cube))
    assert [text.get_text() for text in figure.axes[0].get_yticklabels()] == [
        f"guess(g={g})" for g in range(6, 30)
    ]
    assert "24 of 30" in note(figure)


def test_labels_stay_text_and_files_are_the_same_each_time(hostile, tmp_path):
    before = dict(matplotlib.rcParams.items()) | {"backend": None}
    for name in ("a.pdf", "b.pdf"):
        plot.save(figure := plot.along(hostile), tmp_path / name)
    assert (tmp_path / "a.pdf").read_bytes() == (tmp_path / "b.pdf").read_bytes()
    assert b"/Type3" not in (tmp_path / "a.pdf").read_bytes()
    assert len(figure.legends[0].texts) == 2 and figure._repr_png_().startswith(b"\x89PNG")
    assert dict(matplotlib.rcParams.items()) | {"backend": None} == before


def test_shrinkage_functions_and_sure_curves():
    x = np.random.default_rng(0).normal(0, 2, 40)
    lam = shrink(x, "lasso").lam
    places, values = plots.shrinkage_functions(x, methods="lasso").axes[0].lines[1].get_data()
    assert values == pytest.approx(np.sign(places) * np.maximum(np.abs(places) - lam, 0))
    lams, risks = plots.sure_curves(x, methods="ridge").axes[0].lines[1].get_data()
    assert risks == pytest.approx(np.mean(x**2) * (lams / (1 + lams)) ** 2 + 2 / (1 + lams) - 1)
    theory = Theory(equal=np.eye(40))
    tau2s, risks = plots.theory_sure_curve(x, 1.0, theory).axes[0].lines[1].get_data()
    assert tau2s[risks.argmin()] == pytest.approx(fit_theory(x, 1.0, theory, "sure").tau2)


@pytest.mark.parametrize(
    "options", ["--kind winners", "--x p --measure risk --at n=4", "--kind prior --at n=4.0"]
)
def test_the_command_writes_a_figure(poll_file, tmp_path, options):
    assert main(["plot", poll_file, "--out", str(tmp_path / "f.svg"), *options.split()]) == 0
    assert "</svg>" in (tmp_path / "f.svg").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--x pp", "Did you mean 'p'?"),
        ("--kind heatmap", "two different state variables"),
        ("--x p --y p", "two different state variables"),
        ("--at n=5", "Its values are: 4, 16."),
        ("--at m=5", "no design 'm'"),
        ("--predictor averge", "Did you mean 'average'?"),
        ("--kind winners --predictor truth", "an oracle never wins"),
        ("--x p --bound", "--bound goes with --kind criterion"),
        ("--out f.gif", ".pdf, .svg or .png"),
        ("--out absent/f.png", "cannot write"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(
    poll_file, tmp_path, monkeypatch, capsys, options, message
):
    monkeypatch.chdir(tmp_path)
    assert main(["plot", poll_file, "--out", "f.png", *options.split()]) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_without_matplotlib_the_error_says_how_to_install_it():
    code = "import sys; sys.modules['matplotlib'] = None; from sdtframe.cli import main; sys.exit(main())"
    done = subprocess.run(
        [sys.executable, "-c", code, "plot", "c.nc", "--out", "f.png"], capture_output=True, text=True
    )
    assert done.returncode == 2 and 'pip install ".[plot]"' in done.stderr
