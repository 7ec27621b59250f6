"""Carries a Stata file's characteristics, which hold its notes and its xtset and svyset, and which no library writes."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from pathlib import Path

_SECTION, _OFFSETS = 8, 14  # the place of the characteristics in a file's map, and the length of that
_OPEN, _CLOSE = b"<characteristics>", b"</characteristics>"
_NAME, _OLD_NAME = 129, 33  # bytes, from format 118 on and before it


def _map(content: bytes) -> tuple[str, int, list[int]]:
    """The byte order, where the map's offsets stand, and those offsets."""
    order = "<" if b"<byteorder>LSF" in content[:64] else ">"
    at = content.index(b"</header><map>") + len(b"</header><map>")
    return order, at, list(struct.unpack_from(f"{order}{_OFFSETS}Q", content, at))


def _characteristics(content: bytes) -> Iterator[list[bytes]]:
    """Each as its variable, its name and its text, in UTF-8."""
    if content.startswith(b"<stata_dta>"):
        (order, _, offsets), release = _map(content), int(content[28:31])
        at, opening, closing = offsets[_SECTION] + len(_OPEN), b"<ch>", b"</ch>"
    else:  # they follow the header and the descriptions of the variables
        order, release, opening, closing = "<" if content[1] == 2 else ">", content[0], b"\1", b""
        (variables,) = struct.unpack_from(f"{order}H", content, 4)
        at = 111 + variables * (199 if release > 113 else 162)
    width, encoding = (_NAME, "utf-8") if release >= 118 else (_OLD_NAME, "cp1252")
    while release >= 110 and content.startswith(opening, at):
        (length,) = struct.unpack_from(f"{order}I", content, at + len(opening))
        at += len(opening) + 4
        parts = (
            content[at : at + width],
            content[at + width : at + 2 * width],
            content[at + 2 * width : at + length],
        )
        yield [part.partition(b"\0")[0].decode(encoding, "replace").encode() for part in parts]
        at += length + len(closing)


def copy_notes(source: Path, target: Path) -> None:
    """`target` has format 118."""
    if not (found := list(_characteristics(source.read_bytes()))):
        return
    content = bytearray(target.read_bytes())
    order, at, offsets = _map(bytes(content[:1024]))
    bodies = (
        variable.ljust(_NAME, b"\0") + name.ljust(_NAME, b"\0") + text + b"\0"
        for variable, name, text in found
    )
    section = b"".join(b"<ch>" + struct.pack(f"{order}I", len(body)) + body + b"</ch>" for body in bodies)
    start, end = offsets[_SECTION] + len(_OPEN), offsets[_SECTION + 1] - len(_CLOSE)
    content[start:end] = section
    offsets[_SECTION + 1 :] = [offset + len(section) - (end - start) for offset in offsets[_SECTION + 1 :]]
    struct.pack_into(f"{order}{_OFFSETS}Q", content, at, *offsets)
    target.write_bytes(content)
