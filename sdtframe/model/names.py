"""The namespaces of a model: what is defined, what may not be, and what varies with the design."""

from __future__ import annotations

from collections.abc import Sequence

from sdtframe.language.syntax import Syntax

# States, designs and reports become variables of the cube and columns of the output, beside these.
OUTPUT_NAMES = frozenset(
    [
        "risk",
        "regret",
        "risk_se",
        "regret_se",
        "value",
        "se",
        "best",
        "criterion",
        "predictor",
        "state",
        "feasible",
        "origin",
        "method",
        "role",
        "family",
        "trusted",
        "searched",
        "certified",
        "evidence",
        "value_lower",
        "value_upper",
        "prior",
        "prior_weight",
        "objective",
        "replicate",
        "dominated_by",
    ]
)
_OUTPUT_PREFIXES = ("summary_", "parameter_", "argument_", "quantile_")
_NAME_PLACE = {
    "const": 0,
    "data": 0,
    "state": 0,
    "design": 0,
    "let": 0,
    "action": 0,
    "draw": 1,
    "compute": 1,
    "carry": 1,
}


class Names:
    def __init__(self, statements: Sequence[Syntax]) -> None:
        self.kinds: dict[str, str] = {}
        self._lines: dict[str, int] = {}
        self._labels: dict[str, int] = {}
        self._reports: dict[str, int] = {}
        self._by_design: set[str] = set()
        self._from_data = from_data(statements)
        self._output = OUTPUT_NAMES | {f"data_{s.children[0].text}" for s in statements if s.kind == "data"}
        if constrained := [s for s in statements if s.kind in ("subject", "interval")]:
            measures = (s.children[0].text if s.kind == "subject" else "coverage" for s in constrained)
            self._output |= {"eligible", "eligibility", "constraint", *(f"worst_{name}" for name in measures)}
        self.defined_on: dict[str, int] = {}
        for statement in statements:
            for part in (statement, *statement.children):
                if part is not None and part.kind in _NAME_PLACE:
                    name = part.children[_NAME_PLACE[part.kind]]
                    self.defined_on.setdefault(name.text, name.span.line)

    def declare(self, name: Syntax, kind: str, source: Syntax | None = None) -> None:
        if kind in ("state", "design"):
            _refuse_output_name(name, kind, self._output)
        _once(self._lines, name, "")
        self.kinds[name.text] = kind
        if kind == "design" or (source is not None and _use_of(self._by_design, source)):
            self._by_design.add(name.text)

    def reads_design(self, syntax: Syntax) -> bool:
        return _use_of(self._by_design, syntax) is not None

    def reads_data(self, syntax: Syntax) -> bool:
        return _use_of(self._from_data, syntax) is not None

    def declare_row(self, name: Syntax, hidden: bool, in_population: bool) -> bool:
        """True if the name now stands for hidden variables of several blocks."""
        known = self.kinds.get(name.text)
        if in_population:
            if known not in (None, "visible", "hidden"):
                _once(self._lines, name, "")
            return False
        if hidden and known == "hidden":
            return True
        self.declare(name, "hidden" if hidden else "visible")
        return False

    def declare_label(self, name: Syntax) -> None:
        _once(self._labels, name, "the predictor ")

    def declare_report(self, name: Syntax) -> None:
        _refuse_output_name(name, "report", self._output)
        if self.kinds.get(name.text) in ("state", "design"):
            _once(self._lines, name, "")
        _once(self._reports, name, "the report ")

    def refuse_designs(self, syntax: Syntax, what: str) -> None:
        if use := _use_of(self._by_design, syntax):
            advice = "Use 'let' for what follows from a design, and 'require' to rule out combinations."
            raise use.span.error(f"{what} cannot depend on a design", advice)


def from_data(statements: Sequence[Syntax]) -> set[str]:
    """The names of the tables, and of all that is defined from them."""
    names = {statement.children[0].text for statement in statements if statement.kind == "data"}
    for statement in statements if names else ():
        for part in (statement, *statement.children):
            if part is not None and part.kind in _NAME_PLACE and _use_of(names, part):
                names.add(part.children[_NAME_PLACE[part.kind]].text)
    return names


def _use_of(names: set[str], syntax: Syntax) -> Syntax | None:
    if not names:
        return None
    # The first child of a call or a keyword argument is no variable.
    labels = {id(part.children[0]) for part in syntax.walk() if part.kind in ("call", "keyword")}
    uses = (part for part in syntax.walk() if part.kind == "NAME" and id(part) not in labels)
    return next((part for part in uses if part.text in names), None)


def _once(lines: dict[str, int], name: Syntax, what: str) -> None:
    if name.text in lines:
        raise name.span.error(
            f"{what}'{name.text}' is already defined on line {lines[name.text]}", "Rename one of them."
        )
    lines[name.text] = name.span.line


def _refuse_output_name(name: Syntax, kind: str, taken: frozenset[str]) -> None:
    if name.text in taken or name.text.startswith(_OUTPUT_PREFIXES) or name.text.endswith("_element"):
        problem = f"a {kind} cannot be named '{name.text}', which the output uses"
        raise name.span.error(
            problem, f"Rename it, for example to 'my_{name.text.removesuffix('_element')}'."
        )
