"""The service as tools for a coding agent, over the Model Context Protocol. None of them reviews a design.

- `tools` has the tools, `answers` what they return, and `instructions.md` what an agent is told first.
- `server` speaks the protocol, which `stdio` and `http` carry.
"""
