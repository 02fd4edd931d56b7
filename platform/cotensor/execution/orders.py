"""Pieces of work. Each says all that is needed to do it, but for the artefacts that it names."""

from typing import Annotated, Literal

from pydantic import Field

from cotensor_tools.worker import Request, Shared
from cotensor_world.contract import RegionSource
from cotensor_world.records import Built, Context, Measured, Tool, observation_key
from cotensor_world.values import Value


class _Observing(Value):
    tool: Tool

    @property
    def about(self) -> tuple[str, Context]:
        """The subject and the context of its observation."""
        raise NotImplementedError

    @property
    def key(self) -> str:
        return observation_key(self.tool, *self.about)


class _OfVariant(_Observing):
    request: Request

    @property
    def about(self) -> tuple[str, Context]:
        return self.request.variant.id, self.request.context


class Compile(_OfVariant):
    tool: Literal[Tool.COMPILE] = Tool.COMPILE


class Measure(_OfVariant):
    tool: Literal[Tool.MEASURE] = Tool.MEASURE
    task: int
    built: Built


class Profile(_OfVariant):
    tool: Literal[Tool.PROFILE] = Tool.PROFILE
    built: Built
    measured: Measured


class Synthesise(_Observing):
    tool: Literal[Tool.SYNTHESISE] = Tool.SYNTHESISE
    request: Shared

    @property
    def about(self) -> tuple[str, Context]:
        return self.request.hardware, self.request.context


class Baseline(_Observing):
    tool: Literal[Tool.BASELINE] = Tool.BASELINE
    source: RegionSource
    context: Context

    @property
    def about(self) -> tuple[str, Context]:
        """Which library it is, only the machine that times it knows."""
        return "the array library", self.context


Order = Annotated[Compile | Measure | Profile | Synthesise | Baseline, Field(discriminator="tool")]
