"""Small textual changes to the RTL, one at a time. Some change nothing that can be seen from outside."""

import random
import re
from typing import NamedTuple

_NAME = r"[a-z_]\w*(?:\[[^\]]*\])?"
_SWAPS = {
    "operator": {"+": "-", "-": "+", "*": "+", "&&": "||", "||": "&&", "&": "|", "|": "&", "<<": ">>", ">>": "<<"}
    | {">>>": ">>"},
    "comparison": {"==": "!=", "!=": "==", "<": "<=", "<=": "<", ">": ">=", ">=": ">"},
}
KINDS = (*_SWAPS, "constant", "condition", "inversion", "dropped term", "dropped statement")
# What shapes the design is left alone, so that each mutant still elaborates.
_SHAPING = (
    r"//.*",
    r"(?ms)^module.*?\);",
    r"(?m)^\s*(localparam|for \(|if \(.*begin :|cotensor_\w+ #\(.*|\.[A-Z]).*",
    r"\[[^\[\]]*\]",
    r"\{\([^()]*\)\{",
)


class Mutant(NamedTuple):
    block: str
    kind: str
    line: int
    start: int
    old: str
    new: str

    def __str__(self):
        return f"{self.block}.v:{self.line}: {self.kind}: {self.old!r} becomes {self.new!r}"

    def applied(self, modules):
        text = modules[self.block]
        return {**modules, self.block: text[: self.start] + self.new + text[self.start + len(self.old) :]}


def _masked(text):
    for pattern in _SHAPING:
        text = re.sub(pattern, lambda found: re.sub(r".", "_", found[0]), text)
    return text


def _changes(text):
    """The kind, where the old text starts and stops, and the new text."""
    code = _masked(text)
    for found in re.finditer(r"(?<=\s)[-+*&|<>=!]+(?= )", code):
        statement = re.split(r";|\bbegin\b", code[: found.start()])[-1]
        assigns = (
            found[0] == "<=" and statement.count("(") == statement.count(")") and not re.search(" <?= ", statement)
        )
        for kind, swaps in _SWAPS.items():
            if found[0] in swaps and not assigns:
                yield kind, *found.span(), swaps[found[0]]
    for found in re.finditer(r"(?:(?<='[bd])|(?<='sd)|(?<== ))\d+(?![\d'])", code):
        if set(found[0]) <= {"0", "1"} or "'b" not in code[found.start() - 2 : found.start()]:
            yield "constant", *found.span(), found[0][:-1] + str(int(found[0][-1]) ^ 1)
    for found in re.finditer(r"!(?=[a-z(])", code):
        yield "condition", *found.span(), ""
    for found in re.finditer(rf"(?<=if \(){_NAME}(?=\))|(?<=[=(:] ){_NAME}(?= \?)", code):
        yield "condition", *found.span(), "!" + text[slice(*found.span())]
    for found in re.finditer(rf"(?:(?<= = )|(?<= <= )){_NAME}(?=;)", code):
        yield "inversion", *found.span(), "~" + text[slice(*found.span())]
    for found in re.finditer(rf" (?:&&|\|\||\+|-) !?{_NAME}(?=[;,)]| (?:&&|\|\||\+|-|\?) )", code):
        yield "dropped term", *found.span(), ""
    for found in re.finditer(r"(?m)(?<=^ {8}) *(?:if \(.*\) )?[a-z{][^=;(\n]* <= [^;]*;(?!\s*else)", code):
        if not found[0].lstrip().startswith("else"):
            yield "dropped statement", *found.span(), ""


def mutants(modules):
    """Every one, in a fixed order."""
    return [
        Mutant(block, kind, text.count("\n", 0, start) + 1, start, text[start:stop], new)
        for block, text in modules.items()
        for kind, start, stop, new in _changes(text)
    ]


def sample(modules, count, seed=0):
    """Spread evenly over the blocks, until the small ones run out."""
    shuffled, turns, taken = mutants(modules), {}, dict.fromkeys(modules, 0)
    random.Random(seed).shuffle(shuffled)
    for mutant in shuffled:
        turns[mutant] = taken[mutant.block] = taken[mutant.block] + 1
    return sorted(shuffled, key=turns.get)[:count]
