"""Written messages for syntax errors: what was found, and what to type instead."""

from __future__ import annotations

import unicodedata

from lark import Token

from sdtframe.errors import suggest
from sdtframe.language.tokens import KEYWORDS, STATEMENTS

_FORMS = {
    "const": "const c = 0.5",
    "data": "data d",
    "state": "state p in [0, 1]",
    "design": "design n in {10, 50}",
    "require": "require p <= q",
    "let": "let gap = p - q",
    "prior": "prior p ~ beta(2, 2)",
    "sample": "sample n { y ~ bernoulli(p) }",
    "stages": "stages 5 { carry total = 0; x ~ normal(mu, 1); next total = total + x; stop when total > 3 }",
    "cost": "cost 0.01 * stage",
    "population": "population { y ~ bernoulli(p) }",
    "predict": "predict y given x",
    "estimate": "estimate p",
    "interval": "interval p at 0.95",
    "choose": "choose { treat: welfare p }, with one action a line",
    "loss": "loss squared",
    "predictor": "predictor average = mean(y)",
    "oracle": "oracle truth = p",
    "report": "report responses = count(y)",
    "subject": "subject to rejects <= 0.05 where p <= 0.2",
    "criterion": "criterion minimax_regret",
}
_CHARACTERS = {
    "&": "Write 'and'.",
    "|": "Write 'or', abs(x) for an absolute value, or 'given' after predict.",
    "!": "Write 'not', or '!=' for inequality.",
    "%": "Write a percentage as a fraction, such as 0.05, and a remainder as mod(a, b).",
    "?": "Write 'if … then … else …'.",
    "\\": "A line continues inside ( ): put brackets around the expression.",
    "∈": "Write 'in'.",
    "∼": "Write '~'.",
    "˜": "Write '~'.",
    "…": "Write a range as 1..10.",
    "÷": "Write '/'.",
    "√": "Write sqrt(…).",
    "∞": "Write inf.",
    "—": "Write '-'.",
    "\0": "The file may be saved as UTF-16. Save it as UTF-8.",
    **dict.fromkeys("²³¹⁰⁴⁵⁶⁷⁸⁹", "Write a power with '^', as in x^2."),
    **dict.fromkeys("\"'“”‘’„", 'Text goes between a pair of quotes on one line, as in "best".'),
}
_EXPECTED = {
    "IN": "'in'",
    "TO": "'to'",
    "_AT_LEVEL": "'at'",
    "EQUAL": "'='",
    "TILDE": "'~'",
    "THEN": "'then'",
    "ELSE": "'else'",
    "LBRACE": "'{'",
    "WELFARE": "'loss' or 'welfare'",
    "COLON": "':'",
    "RPAR": "')'",
    "RSQB": "']'",
}
_NAMING = {"CONST", "DATA", "STATE", "DESIGN", "LET", "HIDDEN", "PRIOR", "PREDICT", "GIVEN", "FOR", "REPORT"}


def for_character(character: str) -> tuple[str, str]:
    shown = f"'{character}'" if character.isprintable() else unicodedata.name(character, repr(character))
    return f"unexpected character {shown}", _CHARACTERS.get(
        character, "Remove it; a comment starts with '#'."
    )


def for_token(token: Token, before: list[Token], expected: set[str]) -> tuple[Token, str, str]:
    """The token to point at, the problem and the advice."""
    previous = before[-1] if before else Token("_NL", "\n")
    starts_line = previous.type in ("_NL", "LBRACE")
    statement = _statement(before)
    form = f"The form is: {_FORMS[statement]}" if statement else ""
    if token.type in ("CARRY", "NEXT", "STOP") and "CARRY" not in expected:
        return token, f"'{token}' belongs inside stages {{ … }}", f"The form is: {_FORMS['stages']}"
    if "PREDICTOR" in expected:
        if token.type != "NAME":
            advice = "A line continues only inside ( ): put brackets around the whole expression."
            advice = "A comment starts with '#'." if token == "/" else advice
            advice = "Put it inside sample { … }." if token == "hidden" else advice
            return token, f"a statement cannot start with '{token}'", advice
        otherwise = "Start it with 'const' or 'let', or move it into a sample block. Statements: "
        advice = suggest(token, STATEMENTS, otherwise + ", ".join(STATEMENTS) + ".")
        return token, f"'{token}' is not a statement", advice
    if (
        token.type != "NAME"
        and token in KEYWORDS
        and "NAME" in expected
        and (previous.type in _NAMING or starts_line)
    ):
        return token, f"'{token}' is a keyword and cannot be a name", f"Rename it, for example to '{token}_'."
    if previous == "stop" and statement == "stages" and "TILDE" in expected:
        return token, f"expected 'when', and found '{token}'", "The form is: stop when total > 3"
    if token == "==" and "EQUAL" in expected:
        return token, "'==' compares, and a definition needs '='", "Write '='."
    if token == "=" and previous.type == "COMPARE" or token.type == "COMPARE" and previous == "=":
        return token, f"'{previous}{token}' is not a comparison", "Write '<=', '>=' or '=='."
    if token == "=" and "COMPARE" in expected and "EQUAL" not in expected and "IN" not in expected:
        return token, "'=' defines a name, and a comparison needs '=='", "Write '==', '<=' or '>='."
    if (
        token.type in ("NAME", "LPAR")
        and previous.type in ("NUMBER", "RPAR")
        and token.column == previous.end_column
    ):
        return token, f"expected an operator before '{token}'", "Write a product with '*', as in 2 * x."
    if statement == "subject" and expected == {"COMPARE"}:
        return token, "a constraint compares one report, by its name, with a number", form
    if token == "," and "RBRACE" in expected:
        return token, "a block has one entry a line", "Start a new line, or separate entries with ';'."
    if token == "," and "RPAR" in expected and statement in ("state", "design"):
        return token, "an interval takes square brackets", "Write [lo, hi]; use require to leave out an end."
    found = "the end of the line" if token.type == "_NL" else f"'{token}'"
    if "NUMBER" in expected:
        continued = "A line continues only inside ( )." if token.type == "_NL" else form
        continued = "Put brackets around 'if … then … else …' here." if token == "if" else continued
        return token, f"expected a value, and found {found}", continued
    wanted = [text for kind, text in _EXPECTED.items() if kind in expected]
    wanted += ["a name"] * ("NAME" in expected) + ["the end of the line"] * ("_NL" in expected)
    keywords = [kind.lower() for kind in expected if kind.lower() in KEYWORDS]
    advice = suggest(token, keywords, form) if token.type == "NAME" else form
    return token, f"expected {' or '.join(wanted) or 'something else'}, and found {found}", advice


def _statement(before: list[Token]) -> str:
    for index in reversed(range(len(before))):
        token = before[index]
        if token in STATEMENTS and token.type != "NAME" and (index == 0 or before[index - 1].type == "_NL"):
            return str(token)
    return ""
