"""Between lexer and parser: joins continued lines, and frees keywords where they are plain names."""

from __future__ import annotations

from collections.abc import Iterator

from lark import Token
from lark.lark import PostLex

from sdtframe import limits

STATEMENTS = [
    "const",
    "data",
    "state",
    "design",
    "require",
    "let",
    "prior",
    "sample",
    "stages",
    "cost",
    "population",
    "predict",
    "estimate",
    "interval",
    "choose",
    "loss",
    "predictor",
    "oracle",
    "report",
    "subject",
    "criterion",
]
KEYWORDS = (
    *STATEMENTS,
    *["in", "grid", "given", "when", "hidden", "welfare", "if", "then", "else", "and", "or", "not", "for"],
    *["carry", "next", "stop"],
)

# These are keywords only where they start a statement, or a line of `stages`, and plain names elsewhere.
ONLY_AT_LINE_START = ("data", "report", "stages", "cost", "interval", "subject")
ONLY_IN_STAGES = {"carry": "NAME", "next": "NAME", "stop": "WHEN"}  # with the token that follows
# These are keywords only in one statement, where a name could not stand: after a value, or the opening word.
CLAUSES = {"to": "SUBJECT", "where": "SUBJECT", "at": "INTERVAL"}
_ENDS_A_VALUE = ("NAME", "NUMBER", "STRING", "RPAR", "RSQB")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class BadToken(Exception):
    def __init__(self, token: Token, problem: str, advice: str = "") -> None:
        self.token, self.problem, self.advice = token, problem, advice


class Lines(PostLex):
    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        tokens = list(stream)
        opened: list[tuple[Token, bool]] = []  # each open bracket, and whether lines continue inside it
        previous = statement = Token("_NL", "\n")
        for token, following in zip(tokens, [*tokens[1:], previous], strict=False):
            text, continues = token.value, bool(opened) and opened[-1][1]  # a Token is slow to compare
            if token.type == "_NL" and continues:
                if text == "\n" and _starts_statement(following):
                    raise _unclosed(opened[-1][0])
                if text == "\n":
                    continue
            elif text in _CLOSERS:
                opened.append((token, text != "{" or previous in ("in", "=")))
                if len(opened) > limits.NESTING:
                    raise BadToken(token, f"brackets are nested more than {limits.NESTING} deep")
            elif text in _CLOSERS.values():
                if not opened:
                    raise BadToken(token, f"this '{token}' closes nothing", "Remove it, or open it earlier.")
                if _CLOSERS[opened[-1][0]] != text:
                    raise _unclosed(opened[-1][0])
                opened.pop()
            elif text in CLAUSES:
                follows = previous.type in (("SUBJECT",) if text == "to" else _ENDS_A_VALUE)
                if opened or not follows or statement.type != CLAUSES[token]:
                    token = token.update(type="NAME")
            elif text in KEYWORDS and _is_name(token, previous, following, opened):
                token = token.update(type="NAME")
            elif opened and previous.type == "_NL" and text in STATEMENTS and following.type == "NAME":
                raise _unclosed(opened[-1][0])
            statement = token if previous.type == "_NL" else statement
            previous = token
            yield token
        if opened:
            raise _unclosed(opened[-1][0])


def _starts_statement(token: Token) -> bool:
    return token.column == 1 and token in STATEMENTS and token not in ("loss", "prior", *ONLY_AT_LINE_START)


def _is_name(token: Token, previous: Token, following: Token, opened: list[tuple[Token, bool]]) -> bool:
    if token in ONLY_AT_LINE_START and (opened or previous.type != "_NL"):
        return True
    if token in ONLY_IN_STAGES:
        starts_line = previous.type in ("_NL", "LBRACE", "HIDDEN") and not (opened and opened[-1][1])
        named = following.type == "NAME" or following in (*ONLY_AT_LINE_START, *ONLY_IN_STAGES)
        return not (starts_line and ("NAME" if named else following.type) == ONLY_IN_STAGES[token])
    keyword_argument = following == "=" and bool(opened) and opened[-1][0] == "("
    return keyword_argument or previous.type in ("PREDICTOR", "ORACLE")


def _unclosed(bracket: Token) -> BadToken:
    return BadToken(bracket, f"this '{bracket}' is never closed", f"Add the matching '{_CLOSERS[bracket]}'.")
