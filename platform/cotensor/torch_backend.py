"""Makes `torch.compile(model, backend="cotensor")` work, without importing PyTorch.

The package's metadata names `backend`. `announce` is for a copy that was not installed, and so has no metadata.
"""

import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

NAME, _REGISTRY = "cotensor", "torch._dynamo.backends.registry"


def backend(graph: Any, examples: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: Any = None) -> Any:
    """Inductor's `mode` is accepted, and means nothing here."""
    from cotensor.importers.pytorch.backend import compiled

    return compiled(graph, examples, options or {})


def _register(registry: Any) -> None:
    if NAME not in getattr(registry, "_BACKENDS", [NAME]):
        registry.register_backend(backend, NAME)


class _Watch:
    """Sees the import of PyTorch's table of backends, and no other."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != _REGISTRY or not (spec := PathFinder.find_spec(name, path)) or not spec.loader:
            return None
        execute = spec.loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            execute(module)
            _register(module)

        spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec


def announce() -> None:
    if _REGISTRY in sys.modules:
        _register(sys.modules[_REGISTRY])
    else:
        sys.meta_path.insert(0, _Watch())
