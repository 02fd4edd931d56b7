"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

File = Annotated[
    Path,
    typer.Argument(
        metavar="FILE",
        help="A campaign, a bare workload, a network (ONNX, SCALE-Sim, Timeloop), "
        "or a problem (KernelBench, FlashInfer-Bench, SOL-ExecBench).",
    ),
]
Id = Annotated[str, typer.Argument(metavar="ID", help="A campaign's or a design's id, or the start of one.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Server = Annotated[
    str | None,
    typer.Option(
        "--server", metavar="URL", envvar="COTENSOR_SERVER", help="Use this server, with the token in COTENSOR_TOKEN."
    ),
]
Target = Annotated[
    str | None,
    typer.Option(
        help="cuda, cpu or accelerator. Default: the file's; accelerator for a network; else cuda if there is a GPU."
    ),
]
Search = Annotated[
    str | None,
    typer.Option(
        help="guided, agents, single-agent, random, tpe, nsga2, evolution, solver, bandit, external or a plug-in. "
        "Default: the file's; else agents if COTENSOR_LLM_MODEL is set; else guided."
    ),
]
Evaluations = Annotated[int | None, typer.Option(help="Timings for each tuning shape, or architectures to simulate.")]
Seed = Annotated[int, typer.Option(help="Seeds the search.")]
Dims = Annotated[list[str] | None, typer.Option("--dim", metavar="NAME=N", help="Tune for this size. Repeatable.")]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Run the Python in a problem or a definition, here and with your rights.")
]
Workloads = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A definition's workloads. Default: where its dataset keeps them.")
]
