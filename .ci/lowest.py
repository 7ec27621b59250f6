"""Prints pip constraints that hold each dependency to the lowest version that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
for group in (project["dependencies"], *project["optional-dependencies"].values()):
    for requirement in group:
        if match := re.match(r"([\w.-]+)(?:\[.*\])?>=([\w.]+)", requirement):
            print(f"{match[1]}=={match[2]}")
