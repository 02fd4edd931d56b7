"""A YAML 1.2 or JSON text whose every value knows its line."""

from __future__ import annotations

import codecs
import math
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, StreamMark, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from cotensor_world.errors import InputError, excerpt, suggest
from cotensor_world.quantities import Quantity, parse_amount

MAX_BYTES, MAX_NESTING = 128 << 10, 32
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# What word processors, chat clients and web pages put in place of plain characters.
_TYPOGRAPHY = str.maketrans("\u00a0\u202f\u2009\u2018\u2019\u201c\u201d\u2212", "   ''\"\"-", "\ufeff\u200b\x1a")
_BARE_TYPE = re.compile(r"[{,]\s*\w+:\s*(\w+\[[^\]]*\])")
_WHOLE = re.compile(r"[-+]?\d[\d_]{0,30}")


def decode(content: bytes) -> str:
    encoding = next((name for mark, name in _MARKS if content.startswith(mark)), "utf-8")
    if encoding == "utf-8" and 0 in content[:2]:
        encoding = "utf-16-le" if content[0] else "utf-16-be"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
    return plain(text)


def plain(text: str) -> str:
    return re.sub(r"\r+\n|\r", "\n", text).translate(_TYPOGRAPHY)


def load(content: bytes, file: str) -> Entry:
    if len(content) > MAX_BYTES:
        line = content.count(b"\n", 0, MAX_BYTES) + 1
        remedy = "A campaign describes tensors and holds no data: check that this is the right file"
        raise InputError(
            f"the file is too large: it passes the limit of {MAX_BYTES >> 10} KiB here", remedy, file=file, line=line
        )
    source = decode(content)
    text = re.sub(r"(?m)^```\w*$", "", source)  # as copied from a page, fences and all
    # A tab after the indentation is only ever white space here, and JSON may be indented with tabs too.
    text = text.replace("\t", " ") if text.lstrip().startswith("{") else re.sub(r"(?m)(\S.*|^\s+)$", _untabbed, text)
    depth = 0
    for bracket in re.finditer(r"[\[\]{}]", re.sub(r"#.*", "", text)):
        depth = max(depth + (1 if bracket[0] in "[{" else -1), 0)
        if depth > MAX_NESTING:
            line = bracket.string.count("\n", 0, bracket.start()) + 1
            raise InputError(f"brackets nest over {MAX_NESTING} deep", "Close or remove some", file=file, line=line)
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = [node for node in YAML(typ="safe", pure=True).compose_all(text) if node.value != ""]
    except MarkedYAMLError as error:
        raise _syntax_error(error, text, file) from None
    except (YAMLError, RecursionError, AssertionError, ValueError) as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        raise InputError(
            "this is not YAML or JSON text", "Check that it is the right file", file=file, line=line
        ) from None
    if len(nodes) != 1:
        line = nodes[1].start_mark.line + 1 if nodes else 1
        cause = "the file holds several documents" if nodes else "the file is empty"
        raise InputError(cause, "Write one campaign in it, starting with 'workload:'", file=file, line=line)
    return Entry(nodes[0], file, "", nodes[0].start_mark.line + 1, source=source)


def entry_of(value: object, file: str | None, key: tuple[str, ...]) -> Entry:
    """Data that came with no text, to be held to the rules of a document. A tuple of pairs is a mapping."""
    nowhere = StreamMark(file, 0, -1, 0)

    def node(value: object) -> Node:
        if isinstance(value, dict | tuple):
            pairs = value.items() if isinstance(value, dict) else value
            return MappingNode("map", [(node(k), node(v)) for k, v in pairs if v is not None], nowhere)
        if isinstance(value, list):
            return SequenceNode("seq", [node(item) for item in value], nowhere)
        return ScalarNode("str", str(value), nowhere, style="|")

    return Entry(node(value), file, ".".join(key), 0, key)


def _untabbed(found: re.Match[str]) -> str:
    return found[0].replace("\t", " ")


def _syntax_error(error: MarkedYAMLError, text: str, file: str) -> InputError:
    mark = error.problem_mark or error.context_mark
    lines = text.split("\n")
    number = min(mark.line if mark else 0, len(lines) - 1)
    if bare := _BARE_TYPE.search(lines[number]):
        cause, remedy = (
            f"inside braces, YAML reads the brackets of {bare[1]} as a list",
            f'To fix this, quote it: "{bare[1]}"',
        )
    elif "\t" in lines[number]:
        cause, remedy = "the line is indented with a tab", "Indent with spaces"
    else:
        cause, remedy = (
            f"not valid YAML: {error.problem}",
            "Check the indentation, colons, brackets and quotes here and just above",
        )
    return InputError(cause, remedy, file=file, line=number + 1)


@dataclass(frozen=True)
class Entry:
    """One value of a document. Each reader refuses a value of another kind."""

    node: Node
    file: str | None
    path: str
    """What messages call it."""
    line: int
    """0 if it came with no text."""
    key: tuple[str, ...] = ()
    source: str = field(default="", repr=False)
    """Of a whole document, its text."""

    def error(self, cause: str, remedy: str) -> InputError:
        return InputError(cause, remedy, file=self.file, line=self.line or None, key=self.key)

    def _expected(self, kind: str, example: str) -> InputError:
        found = "a mapping" if self.is_mapping else "a list" if self.is_list else excerpt(self.node.value)
        return self.error(
            f"{self.path or 'the file'} must be {kind}, not {'empty' if self.is_empty else found}",
            f"Write it as {example}",
        )

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Errors raised inside are this value's. A line that one names is counted within this value's text."""
        try:
            yield
        except InputError as error:
            if error.file is None:
                literal = getattr(self.node, "style", None) == "|"
                within = self.node.start_mark.line + 1 + error.line if literal and error.line else self.line
                error.file, error.line, error.key = self.file, within if self.line else None, self.key
            raise

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, MappingNode)

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, SequenceNode)

    @property
    def is_scalar(self) -> bool:
        return isinstance(self.node, ScalarNode)

    @property
    def is_empty(self) -> bool:
        return str(self.node.tag).endswith(":null")

    def mapping(self, keys: Iterable[str] | None = None, required: Iterable[str] = ()) -> dict[str, Entry]:
        """With `keys`, only those may appear, and one that is left empty counts as absent."""
        if not self.is_mapping:
            raise self._expected("a mapping", "key: value")
        known = None if keys is None else list(keys)
        found: dict[str, Entry] = {}
        for key, value in self.node.value:
            line = key.start_mark.line + 1
            name = Entry(key, self.file, "a key", line, self.key).text()
            entry = Entry(value, self.file, f"{self.path}.{name}".lstrip("."), line, (*self.key, name))
            if name in found:
                first = f", first on line {found[name].line}" if line else ""
                raise entry.error(f"duplicate key {excerpt(name)}{first}", "Keep one of them")
            if known is not None and name not in known:
                raise entry.error(
                    f"unknown key {excerpt(name)}{f' in {self.path}' * bool(self.path)}", suggest(name, known)
                )
            found[name] = entry
        found = {name: entry for name, entry in found.items() if known is None or not entry.is_empty}
        for name in required:
            if name not in found:
                raise self.error(f"{self.path or 'the file'} has no '{name}'", "Add it")
        return found

    def items(self) -> list[Entry]:
        """A list's items, or a lone value as a list of one."""
        if not self.is_list:
            return [self]
        if not self.node.value:
            raise self.error(f"{self.path} is an empty list", "Give at least one item, or remove the key")
        return [Entry(item, self.file, self.path, item.start_mark.line + 1, self.key) for item in self.node.value]

    def text(self) -> str:
        if not isinstance(self.node, ScalarNode) or self.is_empty:
            raise self._expected("text", '"text"')
        value = str(self.node.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        if "\0" in value:
            raise self.error(f"{excerpt(value)} holds a NUL character", "Remove it")
        return value if self.node.style == "|" else value.strip()

    def word(self, choices: Iterable[str], kind: str) -> str:
        known = list(choices)
        if (word := self.text().lower()) not in known:
            raise self.error(f"unknown {kind} {excerpt(self.text())}", suggest(word, known))
        return word

    def number(self) -> int | float:
        try:
            text = self.text()
            value = int(text) if _WHOLE.fullmatch(text) else float(text)
        except ValueError:
            raise self._expected("a number", "4096 or 1e-5, without separators") from None
        if not math.isfinite(value):
            raise self._expected("a finite number", "4096 or 1e-5")
        return value

    def integer(self, least: int, most: int) -> int:
        value = self.number()
        if value != int(value) or not least <= value <= most:
            raise self._expected(f"a whole number from {least} to {most}", f"{min(max(int(value), least), most)}, say")
        return int(value)

    def amount(self, unit: str) -> Quantity:
        with self.blamed():
            return parse_amount(self.text(), unit)

    def flag(self) -> bool:
        if isinstance(self.node, ScalarNode) and (word := self.node.value.lower()) in ("true", "false"):
            return bool(word == "true")
        raise self._expected("true or false", "true")

    def choice(self) -> bool | int | str:
        text = self.text()
        return (
            self.flag() if text.lower() in ("true", "false") else int(self.number()) if _WHOLE.fullmatch(text) else text
        )

    def find(self, *path: str) -> Entry:
        """The value at `path`, or the nearest one above it."""
        inner = self.mapping().get(path[0]) if path and self.is_mapping else None
        return inner.find(*path[1:]) if inner else self
