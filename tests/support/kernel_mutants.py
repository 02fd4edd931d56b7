"""Small textual changes to a kernel in C or CUDA, one at a time. Some change nothing, and some do not compile.

With `ending`, every mutant ends if its source does: nothing changes that a loop, a barrier or an exit depends on.
"""

import random
import re
from collections import Counter
from typing import NamedTuple

_SWAPS = {
    "operator": {"+": "-", "-": "+", "*": "+", "/": "*", "%": "/", "+=": "=", "/=": "*=", "&&": "||", "||": "&&"},
    "bound": {"<": "<=", "<=": "<", ">": ">=", ">=": ">", "==": "!=", "!=": "=="},
}
_CALLS = {
    "ct_maximum": "ct_minimum",
    "ct_minimum": "ct_maximum",
    "ct_max_f32": "ct_min_f32",
    "ct_rsqrt": "ct_sqrt",
    "ct_erf": "ct_tanh",
    "ct_abs": "",
    "expf": "exp2f",
    "fmaxf": "fminf",
    "fabsf": "",
}
_ROUNDINGS = ("ct_round_f16", "ct_round_bf16")
_NOT_CODE = (r"//.*", r"(?m)^\s*#.*", r'(?ms)^(?:extern "C"|void) [^{]*', r"(?:_Alignas|__align__|alignas)\(\d+\)")
_STEPS = r"(?<=;)[^;\n]*\)(?= )"
"""The last part of a `for`."""
_CONTROL = r"\b(?:for|while) \((?:[^()]|\([^()]*\))*\)|(?m:^.*\b(?:return|break|continue)\b.*)|(?<=\w)<[^<>;]*>"
_MEETING = r"__sync|__shfl|ct::(?!load|store|Vector)"
_NAME = r"[A-Za-z_]\w*"


class Mutant(NamedTuple):
    kind: str
    line: int
    start: int
    old: str
    new: str

    def applied(self, source):
        return source[: self.start] + self.new + source[self.start + len(self.old) :]

    def described(self, source):
        before, after = (text.splitlines()[self.line - 1].strip() for text in (source, self.applied(source)))
        return f"line {self.line}, {self.kind}: `{before}` becomes `{after}`"


def _blank(text):
    return re.sub(r".", "@", text)


def _without(code, *patterns):
    for pattern in patterns:
        code = re.sub(pattern, lambda found: _blank(found[0]), code)
    return code


def _conditions_of_meetings(code):
    """Each `if` that threads meet under. Its block ends at the next line that is indented no further."""
    for found in re.finditer(r"(?m)^( *)(?:\} else )?if \(.*(?:\n\1 .*|\n(?=\n))*", code):
        if re.search(_MEETING, found[0]):
            yield found[0].partition("\n")[0]


def _without_control(code):
    parts = [*re.findall(_CONTROL, code), *_conditions_of_meetings(code)]
    assigned = [(found[1], found[0]) for found in re.finditer(rf"({_NAME}) [-+*/]?= [^;]*", _without(code, _CONTROL))]
    for part in parts:  # which grows, until it has all that they are worked out from
        names = set(re.findall(_NAME, part))
        parts += {text for name, text in assigned if name in names} - set(parts)
    lines = (
        _blank(line) if any(part in line for part in parts if "=" in part and ";" not in part) else line
        for line in code.split("\n")
    )
    return _without("\n".join(lines), _CONTROL, *map(re.escape, _conditions_of_meetings(code)))


def _changes(code):
    """The kind, where the old text starts and stops, and the new text."""
    for found in re.finditer(r"(?<= )[-+*/%&|<>=!]+(?= )", code):
        for kind, swaps in _SWAPS.items():
            if found[0] in swaps:
                yield kind, *found.span(), swaps[found[0]]
    for found in re.finditer(rf"{_NAME}(?=\()", code):
        if found[0] in _CALLS:
            yield "operator", *found.span(), _CALLS[found[0]]
    for found in re.finditer(r"(?<![\w.])(\d+\.\d*(?:e[-+]?\d+)?)f", code):
        value = float(found[1])
        for other in (value * 1.002, value * 2) if value else (1e-3,):
            yield "constant", *found.span(), f"{other:#.9g}f"
    for found in re.finditer(r"(?<![\w.])(?<!e-)\d+(?![\w.])", code):
        kind = "bound" if code[: found.start()].endswith(("< ", "<= ")) else "constant"
        yield from ((kind, *found.span(), str(int(found[0]) + by)) for by in (1, -1) if int(found[0]) + by >= 0)
    for found in re.finditer(r"(?<=\[)[a-z]\w*(?=\])|(?<=\()(?:col|row)\b", code):
        yield from (("index", *found.span(), other) for other in (f"{found[0]} + 1", f"{found[0]} - 1", "0"))
    for found in re.finditer(r"(?m)^ +(?!const |float |double |int |long |ct::\S+ \w+[;\[])([\w*(][^@\n{}]*;)$", code):
        yield "dropped statement", *found.span(1), ";"
    for found in re.finditer(r"ct_sum_f32\(&([^,]+), ([^;]+)\);|(\w+_state)\.add\(([^;]+)\);", code):
        total, term = found[1] or f"{found[3]}.total", found[2] or found[4]
        yield from (("narrow sum", *found.span(), f"{total} = {to}({total} + {term});") for to in _ROUNDINGS)
    for found in re.finditer(r"(?<=const float )\w+ = ([^;@]+);", code):
        yield from (("narrow value", *found.span(1), f"{to}({found[1]})") for to in _ROUNDINGS)


def mutants(source, seed=0, ending=False):
    """Every one, shuffled, with the kinds taking turns. No loop's step is ever changed."""
    code = _without(source, *_NOT_CODE)
    code = _without_control(code) if ending else _without(code, _STEPS)
    found = [
        Mutant(kind, source.count("\n", 0, start) + 1, start, source[start:stop], new)
        for kind, start, stop, new in _changes(code)
        if "ct_round" not in new or "cotensor.h" in source
    ]
    random.Random(seed).shuffle(found)
    taken, turns = Counter(), {}
    for mutant in found:
        taken[mutant.kind] += 1
        turns[mutant] = taken[mutant.kind]
    return sorted(turns, key=turns.get)
