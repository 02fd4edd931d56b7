"""The accelerator's tools.

- `rtl` holds the Verilog, `verilog` sets its parameters, and `structure` checks the result against the candidate.
- `simulators` builds it with `testbench`, `driver` runs a region on it, and `synthesis` maps it to gates.
- `buffers` mends the fan-out of those, and `timer` finds their longest path and their power.
- `toolchain` offers these to a campaign. `workbench` runs the outside programs, and keeps what they make.
"""
