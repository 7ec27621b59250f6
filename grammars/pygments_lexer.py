"""Pygments highlighting for .sdt files. The entry point makes `sdt` a language name wherever Pygments is used."""

import pygments
from pygments.formatters.html import HtmlFormatter
from pygments.lexer import RegexLexer, bygroups, words
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Whitespace

from sdtframe.language.tokens import CLAUSES, KEYWORDS, ONLY_AT_LINE_START, ONLY_IN_STAGES

_NAME = r"[^\W\d]\w*"
_PLAIN_INSIDE_A_LINE = (*ONLY_AT_LINE_START, *ONLY_IN_STAGES)


class SdtLexer(RegexLexer):
    name = "sdt"
    aliases = ["sdt"]
    filenames = ["*.sdt"]

    tokens = {
        "root": [
            (r"#.*", Comment.Single),
            (r""""[^"\n]*"|'[^'\n]*'|[“„][^“”\n]*[“”]|‘[^’\n]*’""", String),
            (rf"(predictor|oracle)([ \t]+)({_NAME})", bygroups(Keyword, Whitespace, Name.Class)),
            (
                rf"(^|[;{{])([ \t]*)({'|'.join(_PLAIN_INSIDE_A_LINE)})\b(?![ \t]*[=~:\[])",
                bygroups(Punctuation, Whitespace, Keyword),
            ),
            (r"(hidden)([ \t]+)(carry)(?=[ \t]+\w)", bygroups(Keyword, Whitespace, Keyword)),
            (
                rf"(?<=[\w)\]])([ \t]+)({'|'.join(CLAUSES)})(?=[ \t]+[\w(])",
                bygroups(Whitespace, Keyword),
            ),
            (words([word for word in KEYWORDS if word not in _PLAIN_INSIDE_A_LINE], suffix=r"\b"), Keyword),
            (rf"{_NAME}(?=\()", Name.Function),
            (_NAME, Name),
            (r"\.\.|[-+*/^@~=<>!≤≥≠−–×·]", Operator),
            (r"([0-9]+(_[0-9]+)*(\.(?!\.)[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?", Number),
            (r"[()\[\]{},:;.]", Punctuation),
            (r"\n|[^\S\n]+", Whitespace),
        ]
    }


def highlighted(text: str) -> str:
    """A model as HTML that carries its own colours, so that it reads on a light page or a dark one."""
    spans = pygments.highlight(text, SdtLexer(), HtmlFormatter(nowrap=True, noclasses=True))
    style = "background:#f8f8f8;color:#222;padding:.8em 1em;overflow-x:auto;white-space:pre;line-height:1.4"
    return f'<pre style="{style}">{spans.rstrip()}</pre>'
