"""The public surface as lines of text, such that a compatible change only adds lines.

`python tests/support/surface.py` adds the new ones to the snapshot. It never removes one.
"""

import inspect
import json
import re
import tempfile
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

import anyio
import typer

import cotensor
from cotensor import cli, client, search
from cotensor.campaigns import Campaigns
from cotensor.http.app import App
from cotensor.http.operations import PREFIX
from cotensor.mcp.server import ToolServer
from cotensor.service.service import Service
from cotensor_store.home import Home

ROOT = Path(__file__).parents[2]
PAGE, SNAPSHOT = ROOT / "docs" / "interface.md", ROOT / "tests" / "manual" / "surface.txt"
_NO_VARIABLES = {"COTENSOR_SHAPE", "COTENSOR_ADAPTED"}
"""A macro of generated C, and a prefix."""


class Item(NamedTuple):
    """One row of the page must have the `owner`, and with it each of the `names`."""

    owner: str
    facts: list[str]
    names: tuple[str, ...] = ()


def rows(section=None):
    """The code spans of each row of the page's tables, as those of its first cell and those of the others."""
    text = PAGE.read_text()
    if section:
        text = re.split(r"\n#+ ", text.partition(f"# {section}\n")[2])[0]
    cells = (line[1:].partition(" | ") for line in text.splitlines() if line.startswith("| `"))
    return [(re.findall("`(.+?)`", first), re.findall("`(.+?)`", rest)) for first, _, rest in cells]


@cache
def commands(command=None, path=()):
    """Each one that can be run, by its words."""
    command = command or typer.main.get_command(cli.app)
    if not hasattr(command, "commands"):
        return {" ".join(path): command}
    return {k: v for name, inner in command.commands.items() for k, v in commands(inner, (*path, name)).items()}


def _commands():
    for name, command in commands().items():
        options = [p for p in command.params if p.param_type_name == "option"]
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        facts = [f"takes argument {place}" for place in range(len(arguments))]
        needed = [f"argument {place}" for place, p in enumerate(arguments) if p.required]
        facts.append(f"requires {', '.join(needed + [p.opts[0] for p in options if p.required]) or 'nothing'}")
        for option in options:
            default = "" if option.default in (None, "") or option.is_flag or option.required else f"={option.default}"
            facts += [flag + ("" if option.is_flag else f" VALUE{default}") for flag in option.opts]
            facts += [f"{option.opts[0]} repeats"] * option.multiple
        yield "command", Item(name, facts, tuple(flag for p in options for flag in p.opts if flag != "--json"))


def _signature(name, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    facts, needed = [], []
    for place, p in enumerate(parameters):
        default = "" if p.default is p.empty else f"={p.default!r}"
        if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD, p.VAR_POSITIONAL):
            facts.append(f"takes argument {place}{'...' * (p.kind is p.VAR_POSITIONAL)}")
        if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY):
            facts.append(f"takes {p.name}{default}" + f" as argument {place}" * (p.kind is p.POSITIONAL_OR_KEYWORD))
        if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            needed.append(f"argument {place}" if p.kind is not p.KEYWORD_ONLY else p.name)
    return Item(name, [*facts, f"requires {', '.join(needed) or 'nothing'}"], tuple(p.name for p in parameters))


def _python():
    for module in (cotensor, client, search):
        for name in module.__all__:
            if inspect.isfunction(found := getattr(module, name)) or found in (client.Client, search.Suggestion):
                item = _signature(name, found)
            else:
                bases = found.__mro__[1:-2] if issubclass(found, Exception) else ()
                item = Item(name, [f"is a {base.__name__}" for base in bases])
            yield "python", item._replace(facts=[f"is in {module.__name__}", *item.facts])
    for name, method in vars(client.Client).items():
        if not name.startswith("_"):
            yield "python", _signature(f"Client.{name}", method)


def _backend():
    from cotensor.importers.pytorch.backend import _OPTIONS

    yield "python", Item("torch.compile", [f"takes the option {name}" for name in _OPTIONS], _OPTIONS)


def _holders():
    """The classes behind each object whose attributes are public only as far as the page lists them."""
    from cotensor.importers.pytorch.optimized import Optimized
    from cotensor_agents.trials import Trial
    from cotensor_tools.runtime.chain import Chain
    from cotensor_tools.runtime.kernel import Kernel
    from cotensor_tools.runtime.planner import Geometry, Plan
    from cotensor_world.space import DesignSpace, Variable

    return {
        "kernel": (Kernel, Chain, Optimized),
        "plan": (Plan,),
        "launch": (Geometry,),
        "error": (cotensor.CotensorError,),
        "problem": (search.Problem,),
        "progress": (search.Progress,),
        "trial": (Trial,),
        "space": (DesignSpace,),
        "variable": (Variable,),
    }


def _has(kind, name):
    declared = any(name in inspect.get_annotations(base) for base in kind.__mro__)
    return declared or hasattr(kind, name) or re.search(rf"self\.{name}\b[^=\n]* = ", inspect.getsource(kind))


def _attributes():
    holders = _holders()
    for (owner, *_), spans in rows("Attributes"):
        names = [span.partition("(")[0] for span in spans]
        yield "object", Item(owner, [f"has {name}" for name in names if all(_has(k, name) for k in holders[owner])])


def _types(schema):
    if "$ref" in schema:
        return [schema["$ref"].rpartition("/")[2].rpartition("__")[2]]
    if options := schema.get("anyOf") or schema.get("oneOf"):
        if "discriminator" in schema and len(options) > 9:  # an event's record, of which there will be more kinds
            return ["object"]
        return sorted({name for option in options for name in _types(option)})
    if isinstance(inner := schema.get("items") or schema.get("additionalProperties"), dict):
        return [f"{schema['type']} of {name}" for name in _types(inner)]
    return [repr(schema["const"])] if "const" in schema else list(map(repr, schema.get("enum", ()))) or [schema["type"]]


def _request(name, schema):
    """Taking another type is compatible, so each has a line."""
    keys = schema.get("properties", {})
    facts = [f"takes {key}: {kind}" for key, value in keys.items() for kind in _types(value)]
    facts += [f"defaults {key} to {value['default']!r}" for key, value in keys.items() if value.get("default")]
    return Item(name, [*facts, f"requires {', '.join(schema.get('required', ())) or 'nothing'}"], tuple(keys))


def _openapi():
    with tempfile.TemporaryDirectory() as folder, Campaigns(Home(Path(folder))) as campaigns:
        routes = App(Service(campaigns)).routes
        operations = {(r.operation.method, r.path): r.operation for r in routes if hasattr(r, "operation")}
        return operations, json.loads(operations["GET", f"{PREFIX}/openapi.json"].function().body)


def _http():
    operations, document = _openapi()
    for (method, path), operation in operations.items():
        described = document["paths"].get(path, {}).get(method.lower())
        if described or path.startswith(PREFIX):  # the others are the pages' own
            given = [p for p in (described or {}).get("parameters", ()) if p["in"] != "path"]
            facts = [f"answers {operation.status} to {operation.role or 'anyone'}"]
            facts += [f"takes the {p['in']} {p['name']}" for p in given]
            facts.append(f"requires {', '.join(p['name'] for p in given if p['required']) or 'nothing'}")
            facts += [f"takes {operation.takes.__name__}"] if operation.takes else []
            facts.append(f"gives {operation.gives.__name__ if operation.gives else operation.media_type}")
            query = tuple(p["name"] for p in given if p["in"] == "query")
            yield "route", Item(f"{method} {path.removeprefix(PREFIX)}", facts, query)
    schemas = document["components"]["schemas"]
    for name, schema in schemas.items():
        if name.startswith("New") or name.endswith("Claim"):
            yield "request", _request(name, schema)
        elif name in ("Decision", "Stage", "Standing", "Evidence"):
            yield "words", Item(name, [f"has {word}" for word in schema["enum"]], tuple(schema["enum"]))
    answers = defaultdict(dict)
    for name, schema in schemas.items():
        if "reasoning__" not in name:
            answers["Page" if name == "Page_Event_" else name.rpartition("__")[2]] = schema.get("properties", {})
    for (name, *_), keys in rows("Answers"):
        found = answers[name]
        yield "answer", Item(name, [f"gives {k}: {' | '.join(_types(found[k]))}" for k in keys if k in found])


def _tools():
    for tool in anyio.run(ToolServer(None).list_tools):
        yield "tool", _request(tool.name, tool.input_schema)


def _variables():
    source = "".join(path.read_text() for path in ROOT.glob("*/cotensor*/**/*.py"))
    ours = set(re.findall(r'"(COTENSOR_[A-Z_]*[A-Z])"', source)) - _NO_VARIABLES
    listed = {name for names, _ in rows("Environment") for name in names}
    endings = tuple(re.findall(r'}(_[A-Z_]+)"', source))  # of names that are put together
    for name in ours | {name for name in listed if f'"{name}"' in source or name.endswith(endings)}:
        yield "variable", Item(name, ["is read"])


def surface():
    parts = (_commands, _python, _backend, _attributes, _http, _tools, _variables)
    return [found for part in parts for found in part()]


def lines(items):
    return {f"{kind} {item.owner}: {fact}" for kind, item in items for fact in item.facts}


def promised():
    return set(SNAPSHOT.read_text().splitlines())


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(promised() | lines(surface()))))
