"""What both kinds of problem ask of the PyTorch importer."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from cotensor.importers.problems.execution import Script
from cotensor_world.errors import InputError

if TYPE_CHECKING:
    from cotensor.importers.pytorch import Imported


def trace(script: Script, function: Callable[..., Any], examples: Sequence[Any], **settings: Any) -> "Imported":
    """As one region, which is what a benchmark asks for, unless it is too large for one."""
    from cotensor.importers.pytorch import import_callable

    with script.running("tracing it"):
        try:
            return import_callable(function, examples, whole=True, **settings)
        except InputError as error:
            if error.file or error.__cause__ or error.code == "mismatch":
                raise _explained(error, script) from None
        return import_callable(function, examples, whole=False, **settings)


def _explained(error: InputError, script: Script) -> InputError:
    """In the terms of a problem, which its user can neither change nor pass to `torch.compile`."""
    if "DataDependent" in type(error.__cause__).__name__ or "depends on a tensor's values" in error.cause:
        error.cause = (
            "a tensor's values decide what it does next, and the region language has no branch, loop or extent that "
            "depends on data, and so no ragged or paged sequences"
        )
    elif error.__cause__ and type(error.__cause__).__module__ == "builtins":
        with script.running("it"):
            raise error.__cause__
    if error.file:
        error.remedy = "Run a problem that the region language can express"
    return error
