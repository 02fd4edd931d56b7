"""Reads what a shared library or a cubin keeps and calls. Both are 64-bit ELF files."""

import struct
from typing import NamedTuple

_SYMBOL_TABLES, _WRITTEN, _GLOBAL, _OBJECT, _FUNCTION = (2, 11), 1, 1, 1, 2


class Section(NamedTuple):
    name: str
    size: int
    writable: bool


class Elf(NamedTuple):
    sections: list[Section]
    defined: set[str]
    """The functions that others can call."""
    needed: set[str]
    variables: dict[str, int]
    """The number of the section of each."""


def read_elf(content: bytes) -> Elf:
    (start,), (step, count, names) = struct.unpack_from("<Q", content, 40), struct.unpack_from("<3H", content, 58)
    headers = [struct.unpack_from("<IIQQQQI", content, start + number * step) for number in range(count)]

    def text(table: int, at: int) -> str:
        first = headers[table][4] + at
        return content[first : content.index(0, first)].decode(errors="replace")

    found = Elf([], set(), set(), {})
    for name, kind, flags, _, offset, size, link in headers:
        found.sections.append(Section(text(names, name), size, bool(flags & _WRITTEN)))
        symbols = struct.iter_unpack("<IBBHQQ", content[offset : offset + size]) if kind in _SYMBOL_TABLES else ()
        for label, about, _, section, _, _ in symbols:
            if label and not section:
                found.needed.add(text(link, label))
            elif about == _GLOBAL << 4 | _FUNCTION:
                found.defined.add(text(link, label))
            elif about & 15 == _OBJECT:
                found.variables[text(link, label)] = section
    return found
