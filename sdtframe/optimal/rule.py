"""The best possible rule of every design, as something to save, read and hand to another model."""

from __future__ import annotations

import inspect
import json
import keyword
import math
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtframe.errors import SdtError
from sdtframe.files import OutputKind, replacing
from sdtframe.graph.variables import assignments, shown
from sdtframe.model.model import Model
from sdtframe.numerics.arrays import Array
from sdtframe.optimal.layout import SampleIndex, SeenPart
from sdtframe.optimal.origin import difference
from sdtframe.optimal.table import RuleTable
from sdtframe.plugin.column import Column
from sdtframe.plugin.offers import Predictor

if TYPE_CHECKING:
    import pandas as pd

KIND, SCHEMA = "sdtframe rule", 1
RULE_FILE = OutputKind.marked("a rule", KIND.encode())
# What a rule's arguments may be called, since `call` writes them into a model.
_NAME = r"[^\W\d]\w*(?:\[[0-9]+\])*"
_NUMBER = r"-?[0-9.]+(?:e[-+][0-9]+)?"
_KIND = rf"{_NAME} == {_NUMBER}"
_SEEN = rf"(?:{_NAME}|(?:mean|var|count)\({_NAME}\))"
_ARGUMENT = re.compile(
    rf"new\.{_NAME}|{_SEEN}(?: [-+] (?:{_NUMBER} \* )?{_SEEN})?|sum\({_KIND}(?: and {_KIND})*\)"
)


@dataclass(frozen=True, eq=False)
class OptimalRule:
    """`tables` holds one for each of `designs`. `about` records the model, the criterion and the bounds."""

    designs: Sequence[dict[str, Any]]
    tables: Sequence[RuleTable]
    actions: tuple[str, ...]
    about: Mapping[str, Any]

    def table(self) -> pd.DataFrame:
        """A row for each design and each sample: what is seen, then the answer."""
        import pandas as pd

        frames = []
        for design, table in zip(self.designs, self.tables, strict=True):
            columns = table.columns(self.actions)
            frames.append(
                pd.DataFrame({f"design {k}" if k in columns else k: v for k, v in design.items()} | columns)
            )
        return pd.concat(frames, ignore_index=True)

    def predictor(self, name: str = "optimal") -> Predictor:
        """For `load(…, plugins=[…])`. The model calls it on the sample variables, in the order of `call`."""
        first = self.tables[0]
        if first.layout.own_row is not None and first.answers.ndim > 1:
            raise SdtError(
                "a rule that gives each row a vector can be read as a table, but not called in a model"
            )
        returns: Any = "scalar" if first.answers.ndim == 1 else None
        returns = "action" if self.actions else returns if first.layout.own_row is None else "column"
        stepped = first.steps if not any(table.smooth for table in self.tables) else {}
        steps = {k: np.unique(np.concatenate([table.steps[k] for table in self.tables])) for k in stepped}
        return Predictor(_LookUp(self, name), name, weighted=True, returns=returns, steps=steps)

    def call(self, name: str = "optimal") -> str:
        """How a model with the same variables calls the predictor, such as `optimal(y)`."""
        # The numbers of rows tell the designs apart where they can; a design is passed where they cannot.
        sizes = [_sizes(table) for table in self.tables]
        needed = [
            key
            for key in self.designs[0]
            if len({(size, design[key]) for size, design in zip(sizes, self.designs, strict=True)})
            > len(set(sizes))
        ]
        arguments = [*self.tables[0].layout.names, *(f"{_parameter(key)} = {key}" for key in needed)]
        return f"{name}({', '.join(arguments)})"

    def added_to(self, model: Model, name: str = "optimal") -> Model:
        """A model that was loaded with `predictor(name)`, with a line that calls it unless it has one.

        It warns if the rule was solved for another model.
        """
        if differs := difference(self.about, self.designs, model):
            warnings.warn(
                f"the rule '{name}' was solved for another model, so it need not be the best here: {differs}",
                stacklevel=2,
            )
        calls = (part for statement in model.statements for part in statement.walk() if part.kind == "call")
        if any(call.children[0].text == name for call in calls):
            return model
        text = f"{model.text.rstrip()}\npredictor {name} = {self.call(name)}\n"
        return Model(text, model.file, model.registry, model.settings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes JSON. An existing file is replaced only by a whole one."""
        stored = [
            {
                "design": design,
                "parts": [
                    {
                        "variables": part.variables,
                        "rows": part.rows,
                        "atoms": np.where(np.isnan(part.atoms), None, part.atoms).tolist(),  # type: ignore[call-overload]
                        "edges": None if part.edges is None else part.edges.tolist(),
                    }
                    for part in table.layout.parts
                ],
                "own_row": table.layout.own_row,
                "smooth": table.smooth,
                "answers": table.answers.tolist(),
            }
            for design, table in zip(self.designs, self.tables, strict=True)
        ]
        whole = {
            "kind": KIND,
            "schema": SCHEMA,
            "about": {**self.about, "file": Path(self.about.get("file", "")).name},
            "actions": self.actions,
            "tables": stored,
        }
        with replacing(path, RULE_FILE) as scratch:
            scratch.write_text(json.dumps(whole, allow_nan=False) + "\n", encoding="utf-8")


def load_rule(path: str | os.PathLike[str]) -> OptimalRule:
    """Reads a rule that `OptimalRule.save` or `sdt solve --out` wrote."""
    try:
        stored = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise SdtError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError):
        stored = None
    if not isinstance(stored, dict) or stored.get("kind") != KIND:
        raise SdtError(f"{path} is not a rule, or not a whole one. 'sdt solve --out RULE.json' writes one.")
    try:
        if stored["schema"] > SCHEMA:
            raise SdtError(f"{path} was written by a newer sdtframe. Upgrade to read it.")
        actions = tuple(map(str, stored["actions"]))
        tables = [_table(each, actions) for each in stored["tables"]]
        designs = [dict(each["design"]) for each in stored["tables"]]
        if len({(*t.layout.names, *d) for t, d in zip(tables, designs, strict=True)}) != 1:
            raise ValueError("its tables do not belong together")
        return OptimalRule(designs, tables, actions, stored["about"])
    except (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        raise SdtError(f"the rule {path} is damaged ({error}). Solve the model again.") from None


def _table(stored: Mapping[str, Any], actions: tuple[str, ...]) -> RuleTable:
    parts = []
    for each in stored["parts"]:
        shapes = {name: tuple(shape) for name, shape in each["variables"].items()}
        atoms = np.array(each["atoms"], float).reshape(-1, sum(map(math.prod, shapes.values())))
        parts.append(
            SeenPart(
                shapes, each["rows"], atoms, None if each["edges"] is None else np.array(each["edges"], float)
            )
        )
    layout, answers = SampleIndex(tuple(parts), stored["own_row"]), np.array(stored["answers"], float)
    if not all(map(_ARGUMENT.fullmatch, (*layout.names, *stored["design"]))):
        raise ValueError("a variable has no proper name")
    if (
        len(answers) != layout.size
        or not np.isfinite(answers).all()
        or actions
        and answers.shape[1:] != (len(actions),)
    ):
        raise ValueError("it does not have an answer for every sample")
    return RuleTable(layout, answers, bool(stored["smooth"]))


def _sizes(table: RuleTable) -> tuple[int | None, ...]:
    return tuple(int(part.atoms[0, 0]) if _counts_rows(part) else part.rows for part in table.layout.parts)


def _counts_rows(part: SeenPart) -> bool:
    """It is the number of rows behind a statistic."""
    return next(iter(part.variables)).startswith("count(")


def _parameter(name: str) -> str:
    return re.sub(r"\W", "_", name.replace("-", "minus")) + "_" * (
        keyword.iskeyword(name) or name in ("rng", "actions")
    )


class _LookUp:
    """The rule as a predictor of Columns."""

    def __init__(self, rule: OptimalRule, name: str) -> None:
        self.rule, self.name = rule, name
        parameter = inspect.Parameter
        self.__signature__ = inspect.Signature(
            [parameter(_parameter(n), parameter.POSITIONAL_OR_KEYWORD) for n in rule.tables[0].layout.names]
            + [parameter(_parameter(n), parameter.KEYWORD_ONLY, default=None) for n in rule.designs[0]]
        )
        self.__doc__ = f"The best possible rule for {rule.about.get('file', 'a model')}."

    def __call__(self, *positional: Any, **named: Any) -> Any:
        bound = self.__signature__.bind(*positional, **named)
        first = self.rule.tables[0]
        if _is_made_up(bound.args) and first.answers.ndim > 1:  # the checker asks only for the shape
            return np.zeros(first.answers.shape[1:])
        answers: Array = self._chosen(bound.args, bound.kwargs).look_up(*bound.args)
        # By name, since another model may list the actions in another order.
        return (
            dict(zip(self.rule.actions, np.moveaxis(answers, -1, 0), strict=True))
            if self.rule.actions
            else answers
        )

    def _chosen(self, arguments: Sequence[Any], design: Mapping[str, Any]) -> RuleTable:
        layout = self.rule.tables[0].layout
        sizes = []
        for part, own in zip(layout.parts, layout.split(arguments), strict=True):
            counts = {getattr(argument, "rows", None) for argument in own}
            if part.rows is not None and (None in counts or len(counts) > 1):
                raise SdtError(
                    f"it needs {' and '.join(part.variables)} from one sample block: {self.rule.call(self.name)}"
                )
            rows = None if part.rows is None else counts.pop()
            sizes.append(int(np.max(own[0])) if _counts_rows(part) else rows)
        fitting = [
            table
            for own, table in zip(self.rule.designs, self.rule.tables, strict=True)
            if _sizes(table) == tuple(sizes)
            and all(design.get(_parameter(k), v) == v for k, v in own.items())
        ]
        if len(fitting) > 1:
            raise SdtError(
                f"several of its designs have this sample size. Say which: {self.rule.call(self.name)}"
            )
        if not fitting:
            solved = "; ".join(map(assignments, self.rule.designs[:8]))
            asked = [f"{count} rows" for count in sizes if count is not None] + [
                f"{k} = {shown(v)}" for k, v in design.items()
            ]
            raise SdtError(
                f"it has no table for {' and '.join(asked)}{f', only for {solved}' * bool(solved)}. "
                "Solve the model again with --set."
            )
        return fitting[0]


def _is_made_up(arguments: Sequence[Any]) -> bool:
    """Real samples come with weights, or with leading axes."""
    columns = [argument for argument in arguments if isinstance(argument, Column)]
    return bool(columns) and all(c.weights is None and c.values.ndim < 3 for c in columns)
