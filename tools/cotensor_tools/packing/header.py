"""One header that lets a C or C++ program call a kernel design, with nothing of Cotensor installed."""

import json
import re
import textwrap
import zlib
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from itertools import accumulate

from cotensor_tools.packing.calls import DESIGN, Calls
from cotensor_tools.packing.chain import Chain
from cotensor_tools.packing.launchers import LAUNCHERS, Launcher
from cotensor_tools.packing.spelling import function, identifier, identifiers, indented
from cotensor_world.device import Cpu, Device
from cotensor_world.program import Admitted
from cotensor_world.wiring import Wiring

Variants = Mapping[str, Admitted]
"""A layer's, by the path of each one's binary in the folder."""


def prefix_of(name: str) -> str:
    """What the short names in a design's header begin with."""
    found = identifier(name).lower()
    return f"design_{found}" if found[0].isdigit() or found.split("_")[0] == "ct" else found


def _text(name: str) -> str:
    return files(__package__).joinpath(name).read_text()


def _comment(*paragraphs: str) -> str:
    lines = [line for text in paragraphs for line in textwrap.wrap(text, 114) or [""]]
    return "/* " + "\n".join(f"   {line}".rstrip() for line in lines)[3:] + " */"


def _tables(binaries: Variants) -> Iterator[str]:
    yield "static const ct_file ct_files[] = {"
    for path, made in binaries.items():
        yield f"    {{{json.dumps(path)}, {len(made.binary)}, 0x{zlib.crc32(made.binary):08x}u}},"
    yield "};"
    yield "static const struct { int file; const char *name; int shared_bytes; } ct_entries[] = {"
    for number, made in enumerate(binaries.values()):
        yield from (f"    {{{number}, {json.dumps(at.entry)}, {at.shared_bytes}}}," for at in made.program.launches)
    yield "};\n"


def _extensions(device: Device) -> Iterator[str]:
    """A GPU's driver refuses a cubin that it cannot run, but nothing would refuse a library."""
    if isinstance(device, Cpu):
        words = ", ".join([*map(json.dumps, sorted(device.instructions)), "NULL"])
        yield from ("static const char *const ct_extensions[] = {", *indented(textwrap.wrap(words, 112)), "};\n")


def _regions(layers: Mapping[str, Variants], binaries: Variants, launcher: Launcher) -> dict[str, Calls]:
    """By layer. Equal layers share their functions."""
    counts = (len(made.program.launches) for made in binaries.values())
    first, shared = dict(zip(binaries, accumulate(counts, initial=0), strict=False)), dict[tuple[str, ...], Calls]()
    for variants in layers.values():
        programs = [made.program for made in variants.values()]
        shared.setdefault(tuple(variants), Calls(len(shared), programs, [first[path] for path in variants], launcher))
    return {name: shared[tuple(variants)] for name, variants in layers.items()}


def _public(suffix: str, whole: Calls | Chain, launcher: Launcher) -> list[str]:
    interface, (scratch, running) = whole.interface, whole.bodies()
    opened = "if (!design || !design->open) return COTENSOR_CLOSED;"
    parameters = [DESIGN, *interface.parameters, *launcher.parameters]
    return [
        _comment("The bytes of scratch that a call needs, or -1 if the design does not cover these dimensions."),
        *function(f"long long ct_scratch{suffix}", interface.dim_parameters, scratch),
        _comment(*interface.described()),
        *function(f"int ct_run{suffix}", parameters, [opened, *running, "return COTENSOR_OK;"]),
    ]


def _introduction(short: str, long: str, calls: Sequence[str], launcher: Launcher) -> str:
    return _comment(
        f"A Cotensor design, for C99 or C++11 and later. Link with {launcher.libraries}.",
        "",
        f"Declare a {short}_design, and give it and the folder of this header to {short}_open. Then call "
        f"{', '.join(f'{short}_run{suffix}' for suffix in calls)}, whose arguments are at the end of this file. Each "
        f"returns 0, or a code that {short}_error puts in words. {short}_close frees the design.",
        "",
        "Tensors are dense, row-major and aligned to 16 bytes. So is the scratch, which needs no initial value and "
        "serves one call at a time. The declared ranges of tensors are the caller's to keep.",
        "",
        launcher.advice,
        "",
        f"Every name also exists with {long} in place of {short}. Use those if two designs have one name.",
    )


def print_header(
    target: str, name: str, tag: str, device: Device, layers: Mapping[str, Variants], wiring: Wiring | None = None
) -> str:
    """`tag` tells this design from others of the same name."""
    launcher, short = LAUNCHERS[target], prefix_of(name)
    binaries = {path: made for variants in layers.values() for path, made in variants.items()}
    regions, long = _regions(layers, binaries, launcher), f"{short}_{identifier(tag)}"
    public: dict[str, Calls | Chain] = {f"_{spelled}": regions[layer] for layer, spelled in identifiers(layers).items()}
    if chain := wiring and not wiring.is_one_call and Chain.of(wiring, regions):
        public[""] = chain
    elif len(public) == 1:
        public = {"": public.popitem()[1]}
    names = ["design", "open", "close", "error", *(verb + suffix for suffix in public for verb in ("scratch", "run"))]
    body = [
        *(_text("guard.h"), *_extensions(device), _text(launcher.header), *_tables(binaries), _text("opening.h")),
        *(
            line
            for calls in {calls.number: calls for calls in regions.values()}.values()
            for line in calls.definitions()
        ),
        *(line for suffix, whole in public.items() for line in _public(suffix, whole, launcher)),
    ]
    return "\n".join(
        [
            _introduction(short, long, list(public), launcher),
            *(f"#ifndef {long.upper()}_H", f"#define {long.upper()}_H", ""),
            re.sub(r'(?<![\w"/])ct_', f"{long}_", "\n".join(body)),
            f"#ifndef {short}_open",
            *(f"#define {short}_{word} {long}_{word}" for word in names),
            *("#endif", "", "#endif", ""),
        ]
    )
