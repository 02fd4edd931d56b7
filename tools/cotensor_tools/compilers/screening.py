"""Keeps foreign source from naming any file but the compiler's own headers."""

import re
from collections.abc import Collection, Mapping

from cotensor_tools.compilers import SourceError

_PIECES = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|\d(?:'?\w)*|'(?:\\.|[^'\\\n])*'""", re.DOTALL)
_HARMLESS = ("", "define", "undef", "if", "ifdef", "ifndef", "elif", "else", "endif", "pragma", "error", "warning")
_DIRECTIVE = re.compile(r"\s*(?:#|%:)\s*(\w*)\s*(.*?)\s*")
_FORBIDDEN = re.compile(r"/\*|\?\?[=/]|\\\s*$|__has_include|__has_embed|GCC\s+dependency|[^\t -~]")


def _without_comments(source: str) -> list[str]:
    """Continued lines are joined too. Blank lines make up for both, so that the others keep their numbers."""

    def joined(found: re.Match[str]) -> str:
        return re.sub(r"\\[ \t]*\n", "", found[0]) + "\n" * found[0].count("\n")

    owed = 0

    def kept(found: re.Match[str]) -> str:
        nonlocal owed
        if found[0] == "\n":
            breaks, owed = owed + 1, 0
            return "\n" * breaks
        if not found[0].startswith("/"):
            return found[0]
        owed += found[0].count("\n")
        return " "

    text = re.sub(r"(?m)^(?:.*\\[ \t]*\n)+.*", joined, re.sub(r"\r+\n?", "\n", source).replace("\f", " "))
    return re.sub(f"{_PIECES.pattern}|\n", kept, text, flags=re.DOTALL).split("\n")


def screened(source: str, name: str, allowed: Collection[str], provided: Mapping[str, str]) -> str:
    """The compiler is given this very text, in which a directive can only start a line, and each has been read.

    It may include the `allowed` headers. The `provided` ones are put in as text.
    """
    lines, provided = [f'#line 1 "{name}"'], dict(provided)
    offered = ", ".join(f"<{header}>" for header in (*provided, *allowed))
    inlined = set(provided)
    for number, line in enumerate(_without_comments(source), 1):
        if found := _FORBIDDEN.search(line):
            raise SourceError(f"{name}:{number}: {found[0]!a} is not allowed outside a comment. Remove it")
        if (directive := _DIRECTIVE.fullmatch(line)) and directive[1] not in _HARMLESS:
            header = directive[2][1:-1] if directive[1] == "include" and directive[2][:1] in '<"' else None
            if header in inlined:
                line = f'#line 1 "{header}"\n{provided.pop(header, "")}\n#line {number + 1} "{name}"'
            elif header in allowed:
                line = f"#include <{header}>"
            else:
                raise SourceError(
                    f"{name}:{number}: {line.strip()[:80]} is refused: a foreign kernel can read no other file. "
                    f"It may include {offered}"
                )
        lines.append(line)
    return "\n".join([*lines, ""])
