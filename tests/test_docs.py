"""Runs the code blocks of README.md and docs/*.md: each page in order, in a folder with a copy of examples/.

    ```sh or ```bash   Each line is a command. Those that install, test or benchmark are passed over.
    ```python          Runs; a page's blocks share their names.
    ```sdt             Must parse. It may be a part of a model.
    anything else      Is only shown.

A comment on the line before a block changes that:

    <!-- not run: REASON -->   For a sketch, or for what needs a cluster, a download or minutes.
    <!-- file: NAME -->        The block is saved under that name, for later blocks to use.
    <!-- output -->            Each line, but for spacing, is part of what the last block printed.
"""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from sdtframe.cli import main
from sdtframe.language.parser import parse_statements

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^(?: *<!-- (.*?) -->\n+)?( *)```(\w*)[^\n]*\n((?s:.*?))^\2```", re.MULTILINE)
PASSED_OVER = re.compile(
    r"(pip|git|pytest|ruff|mypy|source|\.|cd|\S*\.ci/run|python3? (-m|benchmarks/\S*))( |$)"
)
# A test must never reach for another machine, whatever a page says.
ELSEWHERE = re.compile(
    r"\b(tcp|tls|ucx|https?)://|--scheduler|Client\(\s*[\"']|dask_jobqueue|dask_kubernetes"
)


@dataclass
class Block:
    line: int
    mark: str
    language: str
    text: str


def blocks(page: str) -> list[Block]:
    return [
        Block(
            page.count("\n", 0, found.start(4)) + 1,
            found[1] or "",
            found[3],
            re.sub(f"(?m)^{found[2]}", "", found[4]),
        )
        for found in FENCE.finditer(page)
    ]


def run_command(line: str, capsys) -> str:
    """In this process, which saves a second of imports each time."""
    words = shlex.split(line, comments=True)
    if not words or PASSED_OVER.match(line):
        return ""
    assert words[0] in ("sdt", "python", "cat", "head"), f"cannot run '{line}': mark the block as not run"
    target = None
    if words[-2:-1] == [">"]:
        *words, _, target = words
    assert not {"|", "&&", "&", ";", "<", ">"} & set(words), f"cannot run '{line}': write one command a line"
    try:
        if words[0] == "sdt":
            assert main(words[1:]) == 0, f"{line}\n{capsys.readouterr().err}"
        elif words[0] == "python":
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(sys, "argv", words[1:])
                patch.syspath_prepend(Path(words[1]).parent.resolve())
                runpy.run_path(words[1], run_name="__main__")
        else:
            print(subprocess.run(words, check=True, capture_output=True, text=True).stdout)
    except SystemExit as stop:
        assert not stop.code, f"{line}\n{capsys.readouterr().err}"
    printed = capsys.readouterr().out
    if target is not None:
        Path(target).write_text(printed, "utf-8")
    return printed


def run_page(page: str, name: str, capsys) -> None:
    names, printed = {"__name__": "__main__"}, ""
    for block in blocks(page):
        runs = block.language in ("sh", "bash", "python")
        try:
            assert re.fullmatch(r"|not run: .+|file: \S+|output", block.mark), f"unknown mark '{block.mark}'"
            assert block.language not in ("console", "shell", "py"), "label it sh or python, so that it runs"
            if block.mark.startswith("not run"):
                continue
            if block.language == "sdt":
                parse_statements(block.text, name)
            if block.mark.startswith("file: "):
                Path(block.mark.removeprefix("file: ")).write_text(block.text, "utf-8")
            elif block.mark == "output":
                for line in block.text.splitlines():
                    assert " ".join(line.split()) in " ".join(printed.split()), (
                        f"'{line}' is not in:\n{printed}"
                    )
            elif runs:
                lines = block.text.replace("\\\n", " ").splitlines()
                reached = [line for line in lines if ELSEWHERE.search(line) and not PASSED_OVER.match(line)]
                assert not reached, f"'{reached[0]}' needs another machine: mark the block as not run"
                if block.language == "python":
                    exec(compile("\n" * (block.line - 1) + block.text, name, "exec"), names)
                    printed = capsys.readouterr().out
                else:
                    printed = "".join(run_command(line.strip(), capsys) for line in lines)
        except Exception as error:
            raise AssertionError(f"{name}, the block at line {block.line}: {error}") from error


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(
        ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("__pycache__", "build")
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, folder, capsys):
    run_page(page.read_text("utf-8"), page.name, capsys)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_on_a_page_lead_to_files(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text("utf-8")))
    links = re.findall(r"\]\((?!\w+:)([^)#\s]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize(
    "page",
    [
        "```sh\nsdt run absent.sdt\n```",
        "```sh\nsdt run --no-such-option\n```",
        "```python\n1 / 0\n```",
        "```sdt\nstate p in\n```",
        "```python\nprint(1)\n```\n<!-- output -->\n```text\n2\n```",
        "<!-- not run -->\n```python\npass\n```",
    ],
)
def test_a_faulty_page_fails(page, folder, capsys):
    with pytest.raises(AssertionError, match="the block at line"):
        run_page(page, "page.md", capsys)
