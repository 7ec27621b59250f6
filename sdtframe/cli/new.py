"""sdt new"""

from __future__ import annotations

import argparse
import importlib.resources
import itertools
import re
import shlex
import textwrap
from pathlib import Path

from sdtframe.errors import SdtError, suggest
from sdtframe.plugin.offers import Command
from sdtframe.report.formats import format_rows

_FIRST = "bounded_mean"
_NEEDS_INSTALLING = "plugin_package"


def _configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        nargs="?",
        metavar="FILE.sdt",
        help="the model to write, or the name of an example to copy. Without it, lists the examples.",
    )
    parser.add_argument(
        "--from",
        dest="example",
        metavar="EXAMPLE",
        help=f"default: the one named like FILE, or else {_FIRST}",
    )


def examples() -> dict[str, Path]:
    """By name, such as "two_arm_trial" or "shrinkage/many_means"."""
    root = Path(str(importlib.resources.files("sdtframe.examples")))
    paths = sorted((path.relative_to(root) for path in root.rglob("*.sdt")), key=lambda p: (p.parent, p.name))
    return {p.with_suffix("").as_posix(): root / p for p in paths if p.parts[0] != _NEEDS_INSTALLING}


def _summary(path: Path) -> str:
    lines = itertools.takewhile(lambda line: line.startswith("#"), path.read_text("utf-8").splitlines())
    sentence = re.split(r"(?<=[.?]) (?=[A-Z])", " ".join(line.lstrip("# ") for line in lines))[0]
    return textwrap.shorten(sentence, 90, placeholder=" …")


def _find(name: str, known: dict[str, Path]) -> Path | None:
    name = name.removeprefix("examples/").removesuffix(".sdt")
    matches = [name] if name in known else [full for full, path in known.items() if path.stem == name]
    if len(matches) > 1:
        raise SdtError(f"several examples are called '{name}'. Choose with --from: {', '.join(matches)}.")
    return known[matches[0]] if matches else None


def _run(options: argparse.Namespace) -> None:
    known = examples()
    if options.file is None and options.example is None:
        print(format_rows([{"example": name, "about": _summary(path)} for name, path in known.items()]))
        print("Start from one with: sdt new mine.sdt --from EXAMPLE")
        return
    names_example = options.example is None and not options.file.endswith(".sdt")
    wanted = options.file if names_example else options.example
    source = (
        _find(Path(options.file).name, known) or known[_FIRST] if wanted is None else _find(wanted, known)
    )
    if source is None:
        otherwise = "'sdt new' lists the examples. A model's own name ends in .sdt."
        names = [*known, *(path.stem for path in known.values())]
        raise SdtError(f"there is no example '{wanted}'. {suggest(wanted, names, otherwise)}")
    target = Path(
        source.name if names_example or not options.file else options.file.removesuffix(".sdt") + ".sdt"
    )
    # An example names, in its comments, the data and plugin files that it is run with.
    named = set(re.findall(r"[\w-]+\.(?:csv|py)\b", source.read_text("utf-8")))
    copies = {target: source} | {
        target.with_name(p.name): p for p in source.parent.iterdir() if p.name in named
    }
    for copy, original in list(copies.items()):
        if copy != target and copy.is_file() and copy.read_bytes() == original.read_bytes():
            del copies[copy]
        elif copy.exists():
            raise SdtError(f"{copy} exists already. Choose another name or folder, or remove it first.")
    for copy, original in copies.items():
        try:
            with copy.open("xb") as stream:
                stream.write(original.read_bytes())
        except OSError as error:
            raise SdtError(f"cannot write {copy}: {error.strerror}") from None
    print(f"Wrote {', '.join(map(str, copies))} from the example {source.stem}.")
    print(f"Next: sdt run {shlex.quote(str(target))}")


COMMAND = Command("new", "Start a model from an example, or list the examples.", _configure, _run)
