"""A user's simulator, against the same random model written in the language, and against closed forms."""

import numpy as np
import pandas as pd
import pytest

import sdtframe


def as_arrays(rng, n, slopes, shift=0):
    x = shift + rng.normal(size=(n, len(slopes)))
    return x, x @ slopes + rng.normal(size=n)


def as_frame(rng, n, **parameters):
    x, y = as_arrays(rng, n, **parameters)
    return pd.DataFrame(
        {"y": y, "unused": "a"} | {f"x_{k + 1}": x[:, k] for k in reversed(range(x.shape[1]))}
    )


def as_matrix(rng, n, slopes, shift=0):
    return np.column_stack(as_arrays(rng, n, slopes, shift))


def in_batches(rng, shape, slopes, shift=0):
    x = shift + rng.normal(size=(*shape, len(slopes)))
    return {"y": x @ slopes + rng.normal(size=shape), "x": x}


def run(text, function, draws=100, **options):
    model = sdtframe.parse(
        text, plugins=[sdtframe.Simulator(function, "rows", batched=function is in_batches)]
    )
    return sdtframe.evaluate(model, draws=draws, workers=1, **options)


@pytest.mark.parametrize(("seed", "function"), list(enumerate([as_arrays, as_frame, as_matrix, in_batches])))
def test_a_random_model_has_the_risk_of_its_written_twin(seed, function):
    rng = np.random.default_rng(seed)
    size, n = rng.integers(1, 4), rng.integers(15, 40)
    start = f"state s in {{0.5, 2}}\nlet b = s * {rng.normal(size=size).round(2).tolist()}\n"
    end = (
        "predict y given x\npredictor line = least_squares(x, y)\npredictor flat = mean(y)\ncriterion minimax"
    )
    ours = f"sample {n} {{ x[{size}], y ~ rows(slopes = b) }}\n"
    twin = f"sample {n} {{ x[{size}] ~ normal(0, 1); y ~ normal(x @ b, 1) }}\n"
    if seed:
        ours += f"population {{ x[{size}], y ~ rows(slopes = b, shift = s) }}\n"
        twin += f"population {{ x[{size}] ~ normal(s, 1); y ~ normal(x @ b, 1) }}\n"
    found, expected = run(start + ours + end, function, 60), run(start + twin + end, function, 1000)
    errors = np.hypot(found["risk_se"], expected["risk_se"])
    assert (abs(found["risk"] - expected["risk"]) < 4 * errors).all() and (
        errors < 0.12 * expected["risk"]
    ).all()


def test_rows_may_depend_on_one_another_and_states_share_their_random_numbers():
    def walk(rng, n, level):
        return level + rng.normal(size=n).cumsum()

    cube = run(
        "state m in {0, 5}\nsample 4 { y ~ rows(m) }\nestimate m\npredictor average = mean(y)\nreport level_error = mean(y) - m",
        walk,
        500,
    )
    assert (abs(cube["risk"] - (1 + 4 + 9 + 16) / 16) < 3.5 * cube["risk_se"]).all()
    assert cube["level_error"][0].item() == pytest.approx(cube["level_error"][1].item())


def test_a_batched_simulator_follows_an_argument_that_is_drawn_for_each_sample():
    text = """state s in {1, 3}
        sample { hidden m ~ normal(0, s) }
        sample 4 { hidden x, y ~ rows(slopes = [1], shift = m) }
        estimate m
        predictor half = mean(y) / 2"""
    cube = run(text, in_batches, 400)
    assert (abs(cube["risk"] - (cube["s"] ** 2 + 2 / 4) / 4) < 3.5 * cube["risk_se"]).all()


def test_the_global_generator_obeys_the_seed_and_an_unseeded_one_is_refused():
    text = "sample 3 { y ~ rows() }\nestimate 0\npredictor average = mean(y)"
    first, second = (run(text, lambda rng, n: np.random.normal(size=n), 300) for _ in range(2))
    assert first.identical(second) and abs(first["risk"] - 1 / 3) < 3.5 * first["risk_se"]
    with pytest.raises(sdtframe.ModelError, match="Draw from its first argument"):
        run(text, lambda rng, n: np.random.default_rng().normal(size=n))


def test_a_hidden_column_and_a_single_draw():
    def pair(rng, n):
        return {"u": (u := rng.normal(size=n)), "y": u + rng.normal(size=n)}

    text = "sample { hidden u, y ~ rows() }\nestimate u\npredictor half = y / 2"
    cube = run(text, pair, 500)
    assert abs(cube["risk"] - 0.5) < 3.5 * cube["risk_se"]
    with pytest.raises(sdtframe.ModelError, match="hidden variable 'u'"):
        run(text.replace("y / 2", "u"), pair)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x[3], y ~ rows(slopes = [1, 2])", r"shape \(5, 2\) for 'x'"),
        ("z, y ~ rows(slopes = [1, 2])", "no column 'z'"),
        ("unused, y ~ rows(slopes = [1, 2])", "must hold numbers"),
        ("x[2], y ~ rows()", "rows failed: TypeError"),
        ("x, y ~ normal(0, 1)", "need a simulator"),
        ("y = 1 + rows()", "stands alone"),
        ("t ~ normal(0, 1); x, y ~ rows(slopes = [t])", "same for all rows"),
    ],
)
def test_mistakes_are_placed(line, message):
    with pytest.raises(sdtframe.ModelError, match=message):
        run(f"sample 5 {{ {line} }}\nestimate 0\npredictor average = mean(y)", as_frame)
