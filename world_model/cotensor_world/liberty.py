"""A liberty file's text. Yosys, ABC and OpenSTA each read comments in their own way, so none is given any."""

import re

_STRING = rb'"[^"\\]*(?:\\.[^"\\]*)*"?'
_STRING_OR_COMMENT = re.compile(rb"(%b)|/\*.*?(?:\*/|\Z)|//[^\n]*" % _STRING, re.DOTALL)
INCLUDE = b"include_file"


def uncommented(content: bytes) -> bytes:
    """With plain line ends too. Each line keeps its number."""
    text = re.sub(rb"\r+\n?", b"\n", content.removeprefix(b"\xef\xbb\xbf"))
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or b"\n" * found[0].count(b"\n") or b" ", text)


def unquoted(text: bytes) -> bytes:
    """Without its strings."""
    return re.sub(_STRING, b" ", text, flags=re.DOTALL)


def for_tools(content: bytes) -> bytes:
    """No tool can read another file from it, wherever that tool takes a string to end."""
    text = uncommented(content).replace(INCLUDE, b"include-file")
    return re.sub(rb"\)(\s+)\{", rb") {\1", text)  # Yosys misreads a group whose brace is on a later line
