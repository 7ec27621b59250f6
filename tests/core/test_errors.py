"""Each file in bad/ ends with the message that it must give, on lines that start with "#!"."""

import contextlib
import random
import re
import sys
from pathlib import Path

import pytest

import sdtframe
from sdtframe.language import parser
from sdtframe.language.tokens import KEYWORDS

HERE = Path(__file__).parent
BAD = sorted((HERE / "bad").glob("*.sdt"))


@pytest.mark.parametrize("path", BAD, ids=lambda path: path.stem)
def test_message(path):
    text = path.read_text("utf-8")
    with pytest.raises(sdtframe.SdtError) as caught:
        sdtframe.evaluate(sdtframe.parse(text, file=path.name))
    assert str(caught.value).splitlines() == re.findall(r"^#! (.*)$", text, re.MULTILINE)


@pytest.mark.parametrize(
    "text, message",
    [
        ("#" * 200_001, "longer than the limit"),
        (
            "state p in [0, 1]\nlet x0 = p\n" + "".join(f"let x{k + 1} = sqrt(x{k})\n" for k in range(200)),
            "more than 120 steps",
        ),
        ("design a in 1..200\ndesign b in 1..200\nestimate 0", "combinations of designs"),
    ],
    ids=["file", "chain", "designs"],
)
def test_limits(text, message):
    with pytest.raises(sdtframe.SdtError, match=message):
        sdtframe.parse(text)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"draws": 0}, "draws must be"),
        ({"seed": -1}, "seed must be"),
        ({"method": "exakt"}, "Did you mean 'exact'"),
        ({"precision": 0}, "precision"),
    ],
)
def test_bad_options(options, message, cube_of):
    with pytest.raises(sdtframe.SdtError, match=message):
        cube_of("estimate 0\npredictor zero = 0", **options)


@pytest.mark.parametrize(
    "overrides, message",
    [
        ({"N": 5}, "Did you mean 'n'"),
        ({"n": "many"}, "takes numbers"),
        ({"n": []}, "missing"),
        ({"n": 2.5}, "whole number"),
    ],
)
def test_bad_overrides(overrides, message):
    with pytest.raises(sdtframe.SdtError, match=message):
        sdtframe.load(HERE / "traps" / "island.sdt", overrides)


WORDS = [
    *KEYWORDS,
    *[
        "(",
        ")",
        "[",
        "]",
        "{",
        "}",
        ",",
        ":",
        "=",
        "==",
        "~",
        "+",
        "-",
        "*",
        "/",
        "^",
        "@",
        "<",
        ">=",
        "..",
        ".",
        "0",
        "1",
        "2",
        "-1",
        "0.5",
        "1e308",
        "inf",
        "[]",
        "[1,2]",
        "[[1,2],[3,4]]",
        '"a"',
        "y",
        "p",
        "n",
        "new",
        "answer",
    ],
    *[
        "mean",
        "sum",
        "min",
        "quantile",
        "observed",
        "best",
        "mix",
        "mixture",
        "normal",
        "categorical",
        "mvnormal",
        "hellinger",
        "linspace",
        "concat",
        "sort",
        "midpoint",
        "t_test",
        "ball",
    ],
    *["\n", "\0", "é", "mean(y)", "normal(0, 1)", "y[0]", "0/0", "(y when p)", "[y, y]"],
]
SEEDS = [
    path.read_text("utf-8")
    for path in sorted([*(HERE / "traps").glob("*.sdt"), *(HERE.parents[1] / "examples").glob("*.sdt"), *BAD])
    if "huge" not in path.name
]


def mutated(rng):
    tokens = re.findall(r"[\w.]+|\n|[^\w\s]+?", re.sub(r"#.*", "", rng.choice(SEEDS)))
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(tokens) or 1)
        tokens[at : at + rng.choice([0, 1, 1, 1, 3])] = rng.choice(
            [[], [rng.choice(WORDS)], [rng.choice(tokens or WORDS)]]
        )
    return re.sub(r"([<>=!]) =", r"\1=", " ".join(tokens))


def test_nothing_but_sdt_error_escapes_the_checker():
    rng, accepted = random.Random(0), 0
    for _ in range(2500):
        with contextlib.suppress(sdtframe.SdtError):
            sdtframe.parse(mutated(rng))
            accepted += 1
    assert 50 < accepted < 2000


def test_the_parser_outlives_a_damaged_file_of_tables(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "pycache_prefix", str(tmp_path))
    fresh = parser._lark.__wrapped__()
    (kept,) = tmp_path.rglob("*.tables")
    kept.write_bytes(kept.read_bytes()[:5000])
    assert parser._lark.__wrapped__().parse("const a = 1\n") == fresh.parse("const a = 1\n")
