"""Makes one text of a foreign kernel: its parameters, its source, and a check of its entry's arguments."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from cotensor_tools.compilers import Binary
from cotensor_tools.compilers import foreign as compilers
from cotensor_tools.compilers.screening import screened
from cotensor_tools.printing import c, cuda
from cotensor_tools.printing.source import header, parameters
from cotensor_world.device import Device
from cotensor_world.foreign import Foreign
from cotensor_world.region import Signature

OUR_HEADER, CALL = "cotensor.h", "the-call"
"""The second is the file that errors in the entry's arguments are said to be in."""


_NO_ASSERTIONS = "#undef assert\n#define assert(condition) ((void)0)"
_CUDA_STANDARD = (
    *("cuda.h", "cuda_runtime.h", "cuda_runtime_api.h", "device_launch_parameters.h"),
    *(
        form.format(name)
        for name in ("math", "float", "limits", "stdint", "stddef", "stdio")
        for form in ("{}.h", "c{}")
    ),
)


_PLAIN = re.compile(r"[\w *]+")
_C_ELEMENTS = (
    *("float", "double"),
    *(f"{sign} {name}" for sign in ("signed", "unsigned") for name in ("short", "int", "long", "long long")),
)


def _kinds(signature: Signature) -> list[str]:
    return [kind for kind, _ in parameters(signature, "")]


def _c_assertions(kernel: Foreign, signature: Signature) -> Iterator[str]:
    """Of what a call would accept: a `double`, and a pointer to plain numbers of the wrong size."""
    declared, tensors = kernel.arguments(), (*signature.inputs, *signature.outputs)
    kinds, macros = _kinds(signature), set(re.findall(r"\bdefine\s+(\w+)", kernel.source))
    for at, argument in enumerate(declared if len(declared) == len(kinds) else ()):
        if not _PLAIN.fullmatch(argument) or macros.intersection(re.findall(r"\w+", argument)):
            continue  # it may make no sense on its own, or at the end of the source
        same = f"__builtin_types_compatible_p(void({argument}), void({{}}))".format
        if "*" not in kinds[at]:
            wrong = [same("double"), same("long double")]
        elif at < len(tensors):
            wrong = [
                f"(sizeof({name}) != {tensors[at].dtype.bytes} && {same(f'{constant}{name} *')})"
                for name in _C_ELEMENTS
                for constant in ("", "const ")
            ]
        else:
            continue
        yield f'_Static_assert(!({" || ".join(wrong)}), "argument {at + 1} has another type");'


def _c_check(kernel: Foreign, signature: Signature) -> str:
    """A number arrives as nonsense in an argument of the other kind. These two would lose their value in one."""
    arguments = ", ".join(
        "(void *)0" if "*" in kind else "0.5f" if "float" in kind else "0x1000001LL" for kind in _kinds(signature)
    )
    assertions = "\n".join(_c_assertions(kernel, signature))
    return f"""{assertions}
#pragma GCC diagnostic error "-Wconversion"
#pragma GCC diagnostic error "-Wfloat-conversion"
__attribute__((unused)) static void ct_call(void) {{ {kernel.entry}({arguments}); }}"""


def _cuda_check(kernel: Foreign, signature: Signature) -> str:
    letters = "".join("p" if "*" in kind else "f" if "float" in kind else "i" for kind in _kinds(signature))
    return f"""template <class T> constexpr char ct_letter = T(0.5) == T(0) ? 'i' : sizeof(T) == 4 ? 'f' : '?';
template <class T> constexpr char ct_letter<T *> = 'p';
template <class... T> constexpr bool ct_takes(void (*)(T...), const char *letter) {{
    return ((*letter && *letter++ == ct_letter<T>) && ...) && !*letter;
}}
static_assert(ct_takes((decltype(&{kernel.entry}))nullptr, "{letters}"), "the entry has other arguments");"""


@dataclass(frozen=True)
class Dialect:
    file: str
    qualifier: str
    allowed: tuple[str, ...]
    ours: tuple[str, ...]
    """The headers that generated kernels use, which `OUR_HEADER` stands for."""
    stand_ins: Callable[[], dict[str, str]]
    """The text of other headers that people include."""
    check: Callable[[Foreign, Signature], str]
    compile: Callable[[str, str, Device], Binary]

    def declaration(self, entry: str, signature: Signature) -> str:
        arguments = (f"{kind}{' ' * (not kind.endswith('*'))}{name}" for kind, name in parameters(signature, ""))
        shared = (f" /* {t.name}_out is the same memory as {t.into}_in */" for t in signature.outputs if t.into)
        return f"{self.qualifier}void {entry}({', '.join(arguments)}){''.join(shared)}"

    def print(self, kernel: Foreign, values: Mapping[str, int], signature: Signature) -> str:
        """Our header comes before the parameters, whose names it may use for other things."""
        macros = [f"#define {name} {f'({value})' if value < 0 else value}" for name, value in values.items()]
        lifted = [f"#undef {name}" for name in values]
        ours = "\n".join([*lifted, *map(header, self.ours), *macros])
        body = screened(kernel.source, self.file, self.allowed, {OUR_HEADER: ours, **self.stand_ins()})
        check = self.check(kernel, signature)
        return "\n".join([*macros, body, *lifted, f'#line 1 "{CALL}"', check, ""])

    def body(self, generated: str) -> str:
        """Generated source, as a foreign kernel's."""
        for name in self.ours:
            generated = generated.replace(header(name) + "\n", "", 1)
        return f"#include <{OUR_HEADER}>\n\n{generated}"


C = Dialect(
    "kernel.c",
    "",
    compilers.C_HEADERS,
    (*c.HEADERS, "reductions.h", "take.h", "matrix/product.h"),
    lambda: {"assert.h": f"{_NO_ASSERTIONS}\n#define static_assert _Static_assert"},
    _c_check,
    compilers.compile_c,
)
CUDA = Dialect(
    "kernel.cu",
    'extern "C" __global__ ',
    compilers.CUDA_HEADERS,
    (
        *cuda.HEADERS,
        *("reductions.cuh", "take.h"),
        *(f"matrix/{name}.cuh" for name in ("intrinsics", "tiles", "product", "attention")),
    ),
    lambda: (
        dict.fromkeys(_CUDA_STANDARD, header("standard.cuh")) | dict.fromkeys(("assert.h", "cassert"), _NO_ASSERTIONS)
    ),
    _cuda_check,
    compilers.compile_cuda,
)
