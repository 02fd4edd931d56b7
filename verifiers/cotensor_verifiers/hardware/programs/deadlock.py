"""Whether every instruction gets its tokens, and what must then have retired before each starts.

Tokens are never taken back, so one order that ends shows that all do. The queues' depth cannot matter: each unit
fetches its own instructions, only when it has room for them, and a load that has started needs no token to finish.
"""

from collections.abc import Sequence

from cotensor_verifiers.hardware.programs.decoding import TOKENS, UNITS, Program, ProgramError, named
from cotensor_world.quantities import plural

Clock = Sequence[int]
"""For each unit, how many of its instructions have surely retired."""
Clocks = list[list[Clock]]
"""For each unit, as each of its instructions starts."""
_OTHERS = ((1, 2), (0, 2), (0, 1))


def check_deadlock(program: Program) -> Clocks:
    waits = [[instruction.waits for instruction in stream] for stream in program]
    for unit, stream in enumerate(waits):
        if len(stream) > TOKENS:
            raise ProgramError(f"{named(unit, TOKENS)} is beyond what 20 bits can count")
    clocks: Clocks = [[], [], []]
    while sum(_advance(unit, stream, clocks) for unit, stream in enumerate(waits)):
        pass
    if stuck := [
        f"{named(unit, len(clocks[unit]))} waits for {named(other, needed - 1)}"
        + (f", and the program has {plural(len(waits[other]), UNITS[other])}" if needed > len(waits[other]) else "")
        for unit, stream in enumerate(waits)
        if len(clocks[unit]) < len(stream)
        for other, needed in zip(_OTHERS[unit], stream[len(clocks[unit])], strict=True)
        if needed > len(clocks[other])
    ]:
        raise ProgramError(f"it never ends: {'; '.join(stuck)}")
    return clocks


def _advance(unit: int, waits: list[tuple[int, int]], clocks: Clocks) -> int:
    """Starts as many as can start, and says how many."""
    own, (first, second) = clocks[unit], _OTHERS[unit]
    before, clock = len(own), own[-1] if own else (0, 0, 0)
    for index in range(before, len(waits)):
        from_first, from_second = waits[index]
        if from_first > len(clocks[first]) or from_second > len(clocks[second]):
            break
        for other, needed in ((first, from_first), (second, from_second)):
            if needed > clock[other]:
                later = list(map(max, clock, clocks[other][needed - 1]))
                later[other] = needed
                clock = later
        own.append(clock)
    return len(own) - before
