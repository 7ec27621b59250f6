"""sdt new, and highlighting."""

import json
import re
from pathlib import Path

import pytest
from pygments.lexers import get_lexer_for_filename
from pygments.token import Error, Keyword, Name, Number, Operator

from sdtframe.cli import main
from sdtframe.cli.new import examples

ROOT = Path(__file__).parents[2]
GRAMMAR = re.sub(r"(?m)^\s*//.*|^STRING.*", "", (ROOT / "grammars/sdt.lark").read_text("utf-8"))
KEYWORDS = set(re.findall(r'"([a-z_]+)"', GRAMMAR))
BEFORE = {"to": "subject ", "where": "subject to a <= 1 ", "at": "interval p "}  # keywords of a clause
TEXTMATE = json.loads((ROOT / "grammars/vscode/sdt.tmLanguage.json").read_text("utf-8"))["patterns"]


def tokens(text):
    return [pair for pair in get_lexer_for_filename("a.sdt").get_tokens(text) if pair[1].strip()]


def test_textmate_knows_exactly_the_keywords_of_the_grammar():
    rules = [rule for rule in TEXTMATE if "keyword.control" in str(rule) or "keyword.other" in str(rule)]
    listed = {word for rule in rules for word in re.search(r"\(([a-z_|]+)\)", rule["match"])[1].split("|")}
    assert listed == KEYWORDS and "predictor" in KEYWORDS
    for word in KEYWORDS:
        assert any(
            re.search(rule["match"], f"{BEFORE.get(word, '')}{word} x")
            for rule in rules
            if word in rule["match"]
        )
        assert not any(re.search(rule["match"], f"{word}_x x_{word}") for rule in rules)


def test_pygments_knows_the_keywords_of_the_grammar():
    for word in KEYWORDS:
        assert tokens(f"{BEFORE.get(word, '')}{word} x")[-2] == (Keyword, word)
        assert [kind for kind, _ in tokens(f"{word}_x x_{word}")] == [Name, Name]
    assert tokens("1..10 + data") == [
        (Number, "1"),
        (Operator, ".."),
        (Number, "10"),
        (Operator, "+"),
        (Name, "data"),
    ]


def test_pygments_reads_every_example():
    for name, path in examples().items():
        assert Error not in [kind for kind, _ in tokens(path.read_text("utf-8"))], name


@pytest.mark.parametrize(
    ("arguments", "written", "example"),
    [
        ("mine.sdt", "mine.sdt", "bounded_mean"),
        ("two_arm_trial", "two_arm_trial.sdt", "two_arm_trial"),
        ("two_arm_trial.sdt", "two_arm_trial.sdt", "two_arm_trial"),
        ("mine --from many_means", "mine.sdt", "shrinkage/many_means"),
        ("--from shrinkage/many_means", "many_means.sdt", "shrinkage/many_means"),
    ],
)
def test_new_copies_an_example_and_never_overwrites(
    tmp_path, monkeypatch, capsys, arguments, written, example
):
    monkeypatch.chdir(tmp_path)
    assert main(["new", *arguments.split()]) == 0
    assert Path(written).read_bytes() == (ROOT / f"examples/{example}.sdt").read_bytes()
    Path(written).write_text("edited")
    assert main(["new", *arguments.split()]) == 2
    assert Path(written).read_text() == "edited" and "exists already" in capsys.readouterr().err


def test_new_brings_the_data_that_an_example_names(tmp_path, capsys):
    for name in ("one.sdt", "two.sdt"):
        assert main(["new", str(tmp_path / name), "--from", "fixed_effects"]) == 0
    assert (tmp_path / "schools.csv").is_file()
    assert "sdt run" in capsys.readouterr().out


def test_new_lists_and_suggests(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["new"]) == 0 and "Estimate a normal mean" in capsys.readouterr().out
    assert main(["new", "two_arm_trail"]) == 2 and "Did you mean 'two_arm_trial'?" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
