"""Runs the code blocks of README.md and docs/*.md: each page in order, in a folder with a copy of examples/.

    ```sh              Each line is a command; those that install, test or benchmark are passed over.
                       A block that starts with "sdt " counts too. One that starts with "$ " is a
                       transcript, whose other lines must be in what its commands print.
    ```python          Runs; a page's blocks share their names.
    ```sdt             Must parse. It may be a part of a model.
    anything else      Is only shown.

A comment on the line before a block changes that:

    <!-- not run: REASON -->   For a sketch, or for what needs a cluster, a download or minutes.
    <!-- file: NAME -->        The block is saved under that name, for later blocks to use.
    <!-- output -->            Each line, but for spacing, is part of what the last block printed.

In expected output, "…" stands for anything, such as digits that vary between machines.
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
            if main(words[1:]):
                raise AssertionError(f"{line}\n{capsys.readouterr().err}")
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


def check_output(expected: list[str], printed: str) -> None:
    for part in (part for line in expected for part in line.split("…")):
        if " ".join(part.split()) not in " ".join(printed.split()):
            raise AssertionError(f"'{part}' is not in:\n{printed}")


def run_block(block: Block, name: str, names: dict, printed: str, capsys) -> str:
    """Gives what was printed last."""
    assert re.fullmatch(r"|not run: .+|file: \S+|output", block.mark), f"unknown mark '{block.mark}'"
    lines = block.text.replace("\\\n", " ").splitlines()
    is_transcript = block.text.startswith("$ ")
    commands = [line[2:] for line in lines if line.startswith("$ ")] if is_transcript else lines
    is_shell = block.language in ("sh", "bash", "shell") or block.text.startswith(("$ ", "sdt "))
    if block.mark.startswith("not run"):
        return printed
    if block.language == "sdt":
        parse_statements(block.text, name)
    if block.mark.startswith("file: "):
        Path(block.mark.removeprefix("file: ")).write_text(block.text, "utf-8")
    elif block.mark == "output":
        check_output(lines, printed)
    elif is_shell or block.language in ("python", "py"):
        reached = [line for line in commands if ELSEWHERE.search(line) and not PASSED_OVER.match(line)]
        assert not reached, f"'{reached[0]}' needs another machine: mark the block as not run"
        if not is_shell:
            exec(compile("\n" * (block.line - 1) + block.text, name, "exec"), names)
            return capsys.readouterr().out
        printed = "".join(run_command(command.strip(), capsys) for command in commands)
        check_output([line for line in lines if is_transcript and not line.startswith("$ ")], printed)
    return printed


def run_page(page: str, name: str, capsys) -> None:
    names, printed, faults = {"__name__": "__main__"}, "", []
    for block in blocks(page):
        try:
            printed = run_block(block, name, names, printed, capsys)
        except Exception as error:
            faults.append(f"{name}, the block at line {block.line}: {type(error).__name__}: {error}")
    if faults:
        raise AssertionError("\n".join(faults))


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
        "```\n$ sdt new\nno such line\n```",
        "```sdt\nstate p in\n```",
        "```python\nprint(1)\n```\n<!-- output -->\n```text\n2\n```",
        "<!-- not run -->\n```python\npass\n```",
    ],
)
def test_a_faulty_page_fails(page, folder, capsys):
    with pytest.raises(AssertionError, match="the block at line"):
        run_page(page, "page.md", capsys)
