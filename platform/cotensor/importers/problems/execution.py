"""Runs a problem's Python, in this process. Only what holds a trusting `Permit` comes here."""

import ast
import linecache
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from types import ModuleType
from typing import Any

from cotensor_world.errors import CotensorError, InputError, UnavailableError, excerpt, suggest
from cotensor_world.values import digest

_MAX_MESSAGE = 300


def import_torch() -> Any:
    try:
        import torch
    except ImportError:
        raise UnavailableError("its Python needs PyTorch, which is not installed", "Run 'pip install torch'") from None
    return torch


def redirected(device: str) -> AbstractContextManager[object]:
    """Within it, tensors go to this device whichever one the code names."""
    torch = import_torch()

    def moved(value: object) -> object:
        named = isinstance(value, torch.device | str) and str(value).partition(":")[0] in ("cuda", "cpu")
        return device if named else value

    class Redirected(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined,misc]
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if function is torch.Tensor.cuda:
                return args[0]
            args = [moved(value) for value in args] if function is torch.Tensor.to else args
            return function(*args, **{k: moved(v) if k == "device" else v for k, v in (kwargs or {}).items()})

    mode: AbstractContextManager[object] = Redirected()
    return mode


class Script:
    """Some Python, as a module. `file` is what tracebacks and errors call it."""

    def __init__(self, source: str, file: str, settings: Mapping[str, int] | None = None) -> None:
        """`settings` replace what it assigns to those names at its top level."""
        self.file, self.module = file, ModuleType(f"cotensor_problem_{digest(file + source)[:12]}")
        self.module.__file__ = file
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        with self.running("reading it"):
            tree = ast.parse(source, file)
            _set(tree, settings or {})
            import_torch()
            sys.modules[self.module.__name__] = self.module  # where dataclasses and PyTorch's tracer look for it
            exec(compile(tree, file, "exec", dont_inherit=True), vars(self.module))

    def function(self, name: str) -> Callable[..., Any]:
        found: Callable[..., Any] | None = getattr(self.module, name, None)
        if found is None or not callable(found):
            raise InputError(f"it defines no {excerpt(name)}", "Define that at the top level", file=self.file)
        return found

    @contextmanager
    def running(self, doing: str) -> Iterator[None]:
        """What it prints goes to stderr, and what it raises is bad input, at its line."""
        try:
            with redirect_stdout(sys.stderr):
                yield
        except CotensorError:
            raise
        except (Exception, SystemExit) as error:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == self.file]
            line, said = lines[-1] if lines else None, str(error)
            if isinstance(error, SyntaxError) and error.filename == self.file:
                line, said = error.lineno, error.msg
            said = said.strip().partition("\n")[0][:_MAX_MESSAGE].rstrip(".")
            cause = f"{doing} raised {type(error).__name__}{': ' * bool(said)}{said}"
            if isinstance(error, ModuleNotFoundError):
                raise UnavailableError(cause, "Install that package", file=self.file, line=line) from None
            raise InputError(cause, "Correct the Python, or its sizes", file=self.file, line=line) from None


def _set(tree: ast.Module, settings: Mapping[str, int]) -> None:
    body, assigned = list[ast.stmt](), dict[str, None]()
    for statement in tree.body:
        body.append(statement)
        for node in ast.walk(statement) if isinstance(statement, ast.Assign | ast.AnnAssign) else ():
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                assigned[node.id] = None
                if node.id in settings:
                    again = ast.Assign([ast.Name(node.id, ast.Store())], ast.Constant(int(settings[node.id])))
                    body.append(ast.fix_missing_locations(ast.copy_location(again, statement)))
    for name in sorted(settings.keys() - assigned.keys()):
        raise InputError(f"it sets no {excerpt(name)} at its top level", suggest(name, assigned), key=("dims",))
    tree.body = body
