"""Parses a model's text."""

from __future__ import annotations

import functools
import hashlib
import importlib.resources
import importlib.util
import os
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Any

import lark
from lark import Lark, Token, UnexpectedCharacters, UnexpectedToken

from sdtframe import limits
from sdtframe.errors import SdtError, Span
from sdtframe.language import advice
from sdtframe.language.syntax import Syntax
from sdtframe.language.tokens import BadToken, Lines


@functools.cache
def _lark() -> Lark:
    """Its tables take a quarter of a second to build, so they are kept beside Python's own compiled files.

    Lark builds them afresh if the file is damaged or cannot be written.
    """
    grammar = importlib.resources.files("sdtframe.grammars").joinpath("sdt.lark").read_text("utf-8")
    digest = hashlib.sha256((grammar + lark.__version__).encode()).hexdigest()[:16]
    kept = Path(importlib.util.cache_from_source(__file__)).with_suffix(f".{digest}.tables")
    # Lark writes in place, so processes that start together each get a file of their own.
    own = kept if os.path.exists(kept) else kept.with_suffix(f".{os.urandom(8).hex()}")
    with suppress(OSError):
        kept.parent.mkdir(parents=True, exist_ok=True)
    parser = Lark(
        grammar, parser="lalr", lexer="basic", postlex=Lines(), propagate_positions=True, cache=str(own)
    )
    with suppress(OSError):
        own.replace(kept)
    return parser


def parse_statements(text: str, file: str) -> tuple[Syntax, ...]:
    if len(text) > limits.FILE_CHARACTERS:
        raise SdtError(f"{file} is longer than the limit of {limits.FILE_CHARACTERS:,} characters")
    return _Source(text, file).parse()


class _Source:
    def __init__(self, text: str, file: str) -> None:
        text = unicodedata.normalize("NFC", text.removeprefix("\ufeff"))
        self.text = text.replace("\r\n", "\n").replace("\r", "\n") + "\n"
        self.lines = self.text.split("\n")
        self.file = file

    def parse(self) -> tuple[Syntax, ...]:
        parser = _lark().parse_interactive(self.text)
        before: list[Token] = []
        try:
            for token in parser.lexer_thread.lex(parser.parser_state):
                parser.feed_token(token)
                before.append(token)
            tree = parser.feed_eof(before[-1])
        except UnexpectedCharacters as error:
            span = Span(self.file, error.line, error.column, 1, self.lines[error.line - 1])
            raise span.error(*advice.for_character(error.char)) from None
        except UnexpectedToken as error:
            token, *message = advice.for_token(error.token, before, self._acceptable(before))
            raise self._span(token).error(*message) from None
        except BadToken as error:
            raise self._span(error.token).error(error.problem, error.advice) from None
        return tuple(self._convert(statement, 0) for statement in tree.children)

    def _acceptable(self, before: list[Token]) -> set[str]:
        """The failed parser has already reduced past the error, so replay what came before it."""
        parser = _lark().parse_interactive("")
        for token in before:
            parser.feed_token(token)
        return parser.accepts()

    def _span(self, place: Any) -> Span:
        line = self.lines[place.line - 1]
        return Span(self.file, place.line, place.column, place.end_pos - place.start_pos, line)

    def _convert(self, tree: Any, depth: int) -> Any:
        if tree is None:
            return None
        if isinstance(tree, Token):
            return Syntax(tree.type, self._span(tree), str(tree))
        span = self._span(tree.meta)
        if depth > limits.NESTING:
            raise span.error(
                f"expressions are nested more than {limits.NESTING} deep", "Name parts with let."
            )
        children = tuple(self._convert(child, depth + 1) for child in tree.children)
        return Syntax(str(tree.data), span, self.text[tree.meta.start_pos : tree.meta.end_pos], children)
