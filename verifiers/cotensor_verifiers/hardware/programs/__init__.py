"""Static checks of the bytes that the driver hands the accelerator, for any timing and any data.

`check_program` checks a variant's program at one shape, and `check_instructions` any other program for it.
"""

from cotensor_verifiers.hardware.programs.checks import CHECKS, check_instructions, check_program

__all__ = ["CHECKS", "check_instructions", "check_program"]
