"""A name with a member for each of several things: a variable of a repeated sample, or numbered actions.

A group has no value of its own. The checker replaces it by its members, so no engine meets one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

from sdtframe.errors import Span
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node


def _group(frame: Frame, node: Node) -> NoReturn:
    raise LookupError("a group has no value")


def group(members: Sequence[Node], span: Span) -> Node:
    return Node(_group, tuple(members), span, kind="actions" if members[0].kind == "action" else "samples")


def is_group(node: Node | None) -> bool:
    return node is not None and node.op is _group
