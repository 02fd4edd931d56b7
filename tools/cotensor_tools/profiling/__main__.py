"""The process that a profiler watches: it launches one pickled variant once."""

import pickle
import pkgutil
import signal
import sys
from pathlib import Path

from cotensor_tools.runtime.kernel import Kernel


def main() -> None:
    rig_name, executable, shape, seconds = pickle.loads(Path(sys.argv[1]).read_bytes())
    signal.alarm(seconds)  # so that it ends even if whoever would kill it is killed first
    rig, program = pkgutil.resolve_name(rig_name)(), executable.program
    # One set of operands: the profiler flushes the caches itself, and restores all our memory for each of its passes.
    rig.rotation_bytes = lambda: 1
    (operands,) = rig.operands(program.signature, shape, program.takes)
    scratch = rig.allocate(program.scratch_bytes.at(shape))
    launch = Kernel(rig.backend, [executable]).bind(operands.inputs, operands.outputs, scratch)
    rig.finish()
    launch()
    rig.finish()


main()
