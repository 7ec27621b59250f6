"""The structure that docs/architecture.md promises."""

import ast
import tomllib
from pathlib import Path

import sdtframe

ROOT = Path(__file__).parents[1]
ORDER = ["errors", "limits", "files", "grammars", "numerics", "data", "language", "plugin", "graph", "model"]
ORDER += ["runtime", "experiment", "risk", "states", "cube", "optimise", "optimal", "report", "study"]
ORDER += ["plot", "testing", "cli"]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    backward = set()
    for path in (ROOT / "sdtframe").rglob("*.py"):
        own = path.relative_to(ROOT / "sdtframe").parts[0].removesuffix(".py")
        for name in imports(path) if own in ORDER else ():
            package, stage, *_ = [*name.split("."), ""]
            later = package == "sdtframe" and stage in ORDER and ORDER.index(stage) > ORDER.index(own)
            if later or package.startswith("sdtframe_"):
                backward.add(f"{path.relative_to(ROOT)}: {name}")
    assert not backward


def test_bundled_plugins_use_only_public_names():
    public = {*sdtframe.__all__, "plot"}
    used = {(path.name, name) for path in (ROOT / "plugins").rglob("*.py") for name in imports(path)}
    assert not {
        (file, name)
        for file, name in used
        if name.startswith("sdtframe.") and name.split(".")[1] not in public
    }


def test_every_package_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = [
        ".".join(path.parent.relative_to(ROOT).parts) for path in (ROOT / "sdtframe").rglob("__init__.py")
    ]
    assert {*found, *(path.parent.name for path in ROOT.glob("plugins/*/__init__.py"))} <= set(listed)
