"""One simulation and its check against the reference, and the guard's check."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from cotensor_tools.compilers import CompileError
from cotensor_tools.hardware.driver import Driver, Package, Run
from cotensor_tools.hardware.structure import StructureError
from cotensor_tools.hardware.workbench import Workbench
from cotensor_tools.runner.client import RunError
from cotensor_tools.runtime.kernel import Kernel
from cotensor_verifiers.comparison import compare
from cotensor_verifiers.envelopes import probe_envelope
from cotensor_verifiers.findings import Finding
from cotensor_verifiers.hardware.programs import check_program
from cotensor_verifiers.hardware.stimuli import Arguments, Draw, full_range, readers
from cotensor_world.accelerator.refusals import CannotRunError
from cotensor_world.contract import Tolerance
from cotensor_world.errors import GuardError
from cotensor_world.obligations import Obligation
from cotensor_world.obligations.hardware import DETERMINISM, MEMORY, NUMERICS
from cotensor_world.records import Result
from cotensor_world.sizes import Shape

PRESSURE = 25
_PIECE = 1 << 20


def attempted(check: Callable[[], Finding]) -> Finding:
    """A tool that refuses the design has found a fault. One that dies has found nothing."""
    try:
        return check()
    except (CompileError, StructureError, CannotRunError, RunError) as error:
        return Finding(Result.INCONCLUSIVE if isinstance(error, RunError) else Result.FAIL, str(error))


@dataclass
class Trial:
    """One layer on one draw. Running it fills in the rest."""

    label: str
    package: Package
    shape: Shape
    draw: Draw
    pressure: int = 0
    repeat: bool = False
    """Run it again, under other stalls and from another power-on state."""
    rehearse: bool = False
    tolerances: dict[str, Tolerance] = field(default_factory=dict)
    result: Run | None = None
    failure: tuple[str, Finding] | None = None
    """With the name of its obligation."""
    elements: int = 0
    keep: bool = False
    call: Arguments | None = None
    """With `keep`, its arguments and then its output."""

    def _fail(self, obligation: Obligation, detail: str, result: Result = Result.FAIL) -> None:
        where = f"{self.label}, with {self.draw.__name__.replace('_', '-')} inputs"
        where += " under back-pressure" * bool(self.pressure)
        self.failure = obligation.name, Finding(result, f"{where}: {detail}")

    def run(self, workbench: Workbench, seed: int) -> None:
        region, generator = self.package.source.region, np.random.default_rng(seed)
        driver = Driver(workbench, pressure=self.pressure, seed=seed, rehearse=self.rehearse)
        kernel, arguments = Kernel(driver, [self.package.executable]), self.draw(generator, region, self.shape)
        try:
            output, self.result = kernel(*arguments), driver.last
            driver.pressure, driver.seed = PRESSURE, seed + 1
            if self.repeat and not np.array_equal(output, kernel(*arguments)):
                self._fail(DETERMINISM, "two runs on equal inputs gave different bits")
        except GuardError as refusal:
            self._fail(NUMERICS, f"a call within the contract was refused: {refusal}")
        except RunError as error:
            self._fail(MEMORY, str(error), Result.INCONCLUSIVE if error.transient else Result.FAIL)
        except (AssertionError, LookupError, ArithmeticError):
            # The driver's model of a run takes a sound program for granted. The static checks say what is wrong.
            if all(finding.result is not Result.FAIL for finding in check_program(self.package, self.shape).values()):
                raise
            self._fail(MEMORY, "its program is too malformed to be run", Result.INCONCLUSIVE)
        else:
            given, found = readers(region.signature.inputs, arguments), readers(region.signature.outputs, [output])
            if mismatch := compare(np, region, self.shape, given, found, self.tolerances, _PIECE).mismatch:
                self._fail(NUMERICS, mismatch)
            self.elements, self.call = output.size, [*arguments, output] if self.keep else None


def probe_guard(package: Package, shape: Shape, workbench: Workbench) -> Finding:
    region, driver = package.source.region, Driver(workbench)
    kernel, arguments = Kernel(driver, [package.executable]), full_range(np.random.default_rng(0), region, shape)
    wrong: dict[str, Arguments] = {"an extra argument": [*arguments, 0]}
    for position, (tensor, given) in enumerate(zip(region.signature.inputs, arguments, strict=True)):
        changed = (
            {"type": given.astype(np.int16), "rank": given[..., None], "extent": given[..., :0]}
            if tensor.shape
            else {"range": 1 << 70 if not tensor.dtype.is_float else "one"}
        )
        for what, value in changed.items():
            wrong[f"{tensor.name} of the wrong {what}"] = [*arguments[:position], value, *arguments[position + 1 :]]
    refused, fault = probe_envelope(package.executable, shape)
    if fault:
        return Finding(Result.FAIL, fault)
    for description, call in wrong.items():
        try:
            kernel(*call)
        except GuardError:
            if driver.last is None:
                continue
        return Finding(Result.FAIL, f"a call with {description} reached the hardware")
    return Finding(Result.PASS, f"{len(wrong) + refused} wrong calls refused, nothing run")
