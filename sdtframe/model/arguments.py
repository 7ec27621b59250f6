"""Matches the arguments of a call, as typed, to a signature."""

from __future__ import annotations

import functools
import inspect

from sdtframe.errors import suggest
from sdtframe.language.syntax import Syntax

_Kind = inspect.Parameter


def split_call(syntax: Syntax) -> tuple[Syntax, tuple[Syntax, ...]]:
    """The name and the arguments of `NAME` or `NAME(args)`."""
    return (syntax, ()) if syntax.kind == "NAME" else (syntax.children[0], syntax.children[1:])


def bind(syntax: Syntax, signature: inspect.Signature) -> dict[str | int, Syntax]:
    """Each argument under its parameter's name, or under its position where it must be passed by position."""
    name, arguments = split_call(syntax)
    usage = functools.partial("The form is: {}{}".format, name.text, signature)  # slow, and seldom wanted
    parameters = list(signature.parameters.values())
    kinds = {parameter.kind for parameter in parameters}
    ordered = [p for p in parameters if p.kind in (_Kind.POSITIONAL_ONLY, _Kind.POSITIONAL_OR_KEYWORD)]
    named = [p.name for p in parameters if p.kind in (_Kind.POSITIONAL_OR_KEYWORD, _Kind.KEYWORD_ONLY)]
    by_position = bool(kinds & {_Kind.VAR_POSITIONAL, _Kind.POSITIONAL_ONLY})
    bound: dict[str | int, Syntax] = {}
    filled: set[str] = set()
    for position, argument in enumerate(arguments):
        if argument.kind == "keyword":
            keyword, value = argument.children
            if keyword.text not in named and _Kind.VAR_KEYWORD not in kinds:
                advice = suggest(keyword.text, named, usage())
                raise keyword.span.error(f"{name.text} has no argument '{keyword.text}'", advice)
            if keyword.text in filled:
                raise keyword.span.error(f"'{keyword.text}' is given twice", usage())
            bound[keyword.text] = value
            filled.add(keyword.text)
        elif position and arguments[position - 1].kind == "keyword":
            raise argument.span.error("an argument without a name cannot follow one with a name", usage())
        elif position >= len(ordered) and _Kind.VAR_POSITIONAL not in kinds:
            raise argument.span.error(f"too many arguments for {name.text}", usage())
        else:
            bound[position if by_position else ordered[position].name] = argument
            filled.update(parameter.name for parameter in ordered[position : position + 1])
    for parameter in parameters:
        optional = parameter.default is not _Kind.empty or parameter.kind in (
            _Kind.VAR_POSITIONAL,
            _Kind.VAR_KEYWORD,
        )
        if not optional and parameter.name not in filled:
            raise syntax.span.error(f"{name.text} needs the argument '{parameter.name}'", usage())
    return bound


def bind_named(syntax: Syntax, signature: inspect.Signature) -> dict[str, Syntax]:
    return {str(slot): value for slot, value in bind(syntax, signature).items()}
