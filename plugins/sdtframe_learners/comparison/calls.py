"""Reads a shift, a loss or a learner that is written as a call, such as cvar(0.25, by = region)."""

import ast
import difflib
import inspect
import re
from collections.abc import Callable, Collection
from typing import Any

import sdtframe

_CALL = re.compile(r"\s*([\w.]+)\s*(?:\((.*)\))?\s*", re.DOTALL)
_ARGUMENT = re.compile(
    r"""\s*(?:(\w+)\s*=\s*)?("[^"]*"|'[^']*'|\[[^\]]*\]|\([^)]*\)|[^,="'\s][^,="]*?)\s*(?:,|$)"""
)


def _value(text: str) -> Any:
    """A number, a list or quoted text; any other word stands for itself."""
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError):
        return text


def parse_call(text: Any, what: str, known: Collection[str] = ()) -> tuple[str, list[Any], dict[str, Any]]:
    """The name, which must be among `known` if there are any, and the arguments by position and by name."""
    if not isinstance(text, str) or not (call := _CALL.fullmatch(text)):
        raise sdtframe.SdtError(
            f"cannot read the {what} {text!r}: write a name, or a name with arguments in ( )"
        )
    name, rest = call[1], (call[2] or "").strip()
    if known and name not in known:
        close = difflib.get_close_matches(name[:100], known, n=1)
        advice = f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(known)}."
        raise sdtframe.SdtError(f"unknown {what} '{name}'. {advice}")
    positional: list[Any] = []
    named: dict[str, Any] = {}
    while rest:
        if not (argument := _ARGUMENT.match(rest)) or argument[1] in named:
            raise sdtframe.SdtError(f"cannot read the {what} {text!r}, from: {rest}")
        if argument[1]:
            named[argument[1]] = _value(argument[2])
        else:
            positional.append(_value(argument[2]))
        rest = rest[argument.end() :]
    return name, positional, named


def bound(
    text: str, function: Callable[..., Any], positional: list[Any], named: dict[str, Any]
) -> dict[str, Any]:
    """The arguments, each under the name of its parameter in `function`."""
    signature = inspect.signature(function)
    try:
        return dict(signature.bind(*positional, **named).arguments)
    except TypeError as error:
        raise sdtframe.SdtError(
            f"{text}: {error}. It takes: {', '.join(signature.parameters) or 'nothing'}."
        ) from None
