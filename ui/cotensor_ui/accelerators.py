"""Draws networks and accelerator designs as text."""

from collections.abc import Iterator, Mapping, Sequence

from rich.console import Console

from cotensor_ui.inspection import RegionSummary
from cotensor_ui.summary import CampaignSummary, DesignSummary, ShapeSummary
from cotensor_ui.tables import settings, table
from cotensor_world.contract import Unsupported
from cotensor_world.device import CLOCK
from cotensor_world.quantities import Quantity, plural
from cotensor_world.sizes import describe

_NAMED = 4
_ALWAYS = ("latency", "area", "energy")
_PHYSICAL = ("power", "temperature", "cost")


def _scope(summary: CampaignSummary) -> str:
    """What stands beside every figure of a network."""
    left_out = sum(item.macs for item in summary.unsupported)
    run = f"{plural(summary.layers, 'layer')} ({summary.macs:,} MACs)"
    return f"{run}; {len(summary.unsupported)} more ({left_out:,} MACs) cannot run" if summary.unsupported else run


def show_layers(console: Console, regions: Sequence[RegionSummary]) -> None:
    console.print(f"\n{plural(len(regions), 'layer')}, with {sum(region.macs for region in regions):,} MACs")
    rows = (
        [
            region.name,
            *(" ".join(t.dtype + describe(t.shape) for t in side.values()) for side in (region.inputs, region.outputs)),
            f"{region.macs:,}",
        ]
        for region in regions
    )
    table(console, ["layer", "inputs", "output", "MACs"], rows)


def show_unsupported(console: Console, layers: Sequence[Unsupported], *, in_full: bool = False) -> None:
    by_reason: dict[str, list[str]] = {}
    for layer in layers:
        by_reason.setdefault(layer.reason, []).append(layer.name)
    if layers:
        console.print(f"\n{plural(len(layers), 'layer')} cannot run, and no figure includes them")
        rows = (
            [str(len(names)), reason, ", ".join(names if in_full or len(names) <= _NAMED else [*names[:_NAMED], "..."])]
            for reason, names in by_reason.items()
        )
        table(console, [""] * 3, rows)


def show_front(console: Console, summary: CampaignSummary) -> None:
    console.print(f"\nPareto set, for {_scope(summary)}")
    first = summary.designs[0]
    chosen = {"bus": "bus_bits", "mapping": "mapping", "effort": "effort", "MHz": CLOCK}
    chosen = {heading: name for heading, name in chosen.items() if name in first.config}
    figures = [name for name in (*_ALWAYS, *_PHYSICAL) if all(name in design.metrics for design in summary.designs)]
    rows = (
        [
            design.id,
            "{rows}×{cols} {dataflow}".format(**design.config).replace("_stationary", ""),
            "{scratchpad_kib} + {accumulator_kib}".format(**design.config),
            *(str(design.config[name]) for name in chosen.values()),
            *(str(design.metrics[name]) for name in figures),
            *(f"{design.metrics[name].value:.1%}" for name in ("utilisation", "model_error")),
        ]
        for design in summary.designs
    )
    table(console, ["design", "array", "KiB", *chosen, *figures, "utilisation", "model error"], rows)
    console.print("  Cycles are simulated; the rest is estimated before layout. Each design passed the checks below.")
    console.print("  The first follows. For another: cotensor show DESIGN")


def _mapping(shape: ShapeSummary) -> str:
    config = shape.config
    tiles = "{tile_y}×{tile_x} px × {tile_outputs} × {tile_depth} deep, {order} first".format(**config)
    buffers = ", buffers {a_buffers}/{b_buffers}".format(**config)
    return (
        tiles + buffers + ", swapped" * bool(config["swap"]) + f", {config['fold']} folded" * (config["fold"] != "none")
    )


def _physical(metrics: Mapping[str, Quantity]) -> Iterator[list[str]]:
    """As far as the verifier came."""
    if "slack" in metrics:
        yield ["clock", "{clock}, with a slack of {slack} before layout; at most {fastest_clock}".format(**metrics)]
    if "power" in metrics:
        yield [
            "power",
            "{power} when busy, before layout: {logic_power} in logic, {sram_power} in SRAM".format(**metrics),
        ]
    if "temperature" in metrics:
        yield ["temperature", f"{metrics['temperature']} at that power, before layout"]
    if "cost" in metrics:
        yield ["cost", f"{metrics['cost']} a good die, before layout, at a yield of {metrics['yield'].value:.2%}"]


def show_design(console: Console, summary: CampaignSummary, design: DesignSummary) -> None:
    metrics = design.metrics
    errors = "{:.1%} off on the mean layer, {:.1%} on the worst".format(
        metrics["model_error"].value, metrics["worst_model_error"].value
    )
    facts = [
        ["hardware", settings(design.config)],
        ["workload", _scope(summary)],
        [
            "latency",
            f"{metrics['latency']}: {metrics['cycles']} simulated, {metrics['utilisation'].value:.1%} utilisation",
        ],
        ["model", f"{metrics['predicted_cycles']} predicted; {errors}"],
        ["area", f"{metrics['area']} estimated: {metrics['logic_area']} of logic, {metrics['sram_area']} of SRAM"],
        [
            "energy",
            f"{metrics['energy']} estimated, with {metrics['read_bytes']} read and {metrics['written_bytes']} written",
        ],
        *_physical(metrics),
    ]
    table(console, ["", ""], facts)
    console.print()
    rows = (
        [
            shape.label + f" ×{len(shape.layers)}" * (len(shape.layers) > 1),
            *(f"{shape.metrics[name].value:,.0f}" for name in ("cycles", "predicted_cycles")),
            f"{shape.metrics['utilisation'].value:.1%}",
            shape.limited_by or "",
            _mapping(shape),
        ]
        for shape in design.shapes
    )
    table(console, ["layer", "cycles", "predicted", "utilisation", "bottleneck", "mapping"], rows)
