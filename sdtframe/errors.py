"""The errors that a user can cause, and how they point into a model file."""

from __future__ import annotations

import difflib
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

_WIDEST_EXCERPT = 120


class SdtError(Exception):
    """The root of every error that a user can cause. Its text is the whole message."""


class ModelError(SdtError):
    """A fault at a place in a model file."""


class PredictorFailure(SdtError):
    """A predictor raised, or gave no usable answer, on a sample that can occur."""

    predictor: str
    state: dict[str, Any]
    design: dict[str, Any]
    sample: dict[str, Any]
    scene: Any  # for sdtframe.replay
    failures: tuple[PredictorFailure, ...] = ()  # of the whole run: one for each predictor and design
    cube: Any = None  # with the results of the predictors that did not fail, if there are any


class BatchFailure(PredictorFailure, ModelError):
    """A predictor that takes whole batches of Columns raised, so no one sample is to blame."""


@dataclass(frozen=True)
class Span:
    """A stretch of one line of a model file. Lines and columns count from 1."""

    file: str
    line: int
    column: int
    length: int
    text: str = field(repr=False)

    def excerpt(self) -> str:
        """The line, with carets under the stretch."""
        start = max(0, self.column - 1 - _WIDEST_EXCERPT // 2) if len(self.text) > _WIDEST_EXCERPT else 0
        shown = "".join(c if c.isprintable() else " " for c in self.text[start : start + _WIDEST_EXCERPT])
        offset = self.column - 1 - start
        carets = "^" * max(1, min(self.length, len(shown) - offset))
        return f"    {shown}\n    {' ' * offset}{carets}"

    def message(self, problem: str, advice: str = "") -> str:
        lines = [f"{self.file}:{self.line}:{self.column}: {problem}", self.excerpt(), advice]
        return "\n".join(filter(None, lines))

    def error(self, problem: str, advice: str = "") -> ModelError:
        return ModelError(self.message(problem, advice))


def suggest(name: str, known: Iterable[str], otherwise: str = "") -> str:
    """Advice that names the closest known spelling, or else `otherwise`, or else the choices."""
    spellings = {candidate.casefold(): candidate for candidate in known}
    close = difflib.get_close_matches(name.casefold()[:100], spellings, n=1)
    if close:
        return f"Did you mean '{spellings[close[0]]}'?"
    if otherwise or not spellings:
        return otherwise
    choices = sorted(spellings.values())
    return f"The choices are: {', '.join(choices[:20])}{', …' if len(choices) > 20 else ''}."


def describe(error: BaseException) -> str:
    """What a plugin's exception says, without a traceback."""
    if isinstance(error, SystemExit):
        return f"it called sys.exit({'' if error.code is None else repr(error.code)})"
    return str(error) if isinstance(error, SdtError) else f"{type(error).__name__}: {error}"


@contextmanager
def refusing_exit() -> Iterator[None]:
    """A plugin's sys.exit() would end the program, with a status that may say that all went well."""
    try:
        yield
    except SystemExit as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise SdtError(f"{place.filename}:{place.lineno}: {place.name} failed: {describe(error)}") from error
