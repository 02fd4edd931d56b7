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
_ASSIGNMENT = rf"({_NAME})(?:\[[^\]]*\])* [-+*/]?= [^;]*;"
_BRANCH = r"(?m)^( *)(?P<heading>(?:\} else )?if \(.*)(?=(?P<body>(?:\n\1(?: |\} else).*|\n(?=\n))*))"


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


def _without_control(code):
    """Without loops' headings, exits, the conditions that threads meet under, and all that those depend on."""
    spans = {found.span() for found in re.finditer(_CONTROL, code)}
    for found in re.finditer(_BRANCH, code):
        spans |= {found.span("heading")} if re.search(_MEETING, found["heading"] + found["body"]) else set()
    assignments, known = list(re.finditer(_ASSIGNMENT, _without(code, _CONTROL))), 0
    while known < len(spans):
        known, names = len(spans), {name for span in spans for name in re.findall(_NAME, code[slice(*span)])}
        spans |= {found.span() for found in assignments if found[1] in names}
    for start, stop in spans:
        code = code[:start] + _blank(code[start:stop]) + code[stop:]
    return code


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
