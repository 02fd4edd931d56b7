"""Draws networks and accelerator designs as text."""

from collections.abc import Sequence

from rich.console import Console

from cotensor_ui.inspection import RegionSummary
from cotensor_ui.summary import CampaignSummary, DesignSummary, ShapeSummary
from cotensor_ui.tables import settings, table
from cotensor_world.contract import Unsupported
from cotensor_world.quantities import plural
from cotensor_world.sizes import describe

_NAMED = 4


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
    rows = (
        [
            design.id,
            "{rows}×{cols} {dataflow}".format(**design.config).replace("_stationary", ""),
            "{scratchpad_kib} + {accumulator_kib}".format(**design.config),
            *(str(design.config[name]) for name in ("bus_bits", "mapping")),
            *(str(design.metrics[name]) for name in ("latency", "area", "energy")),
            *(f"{design.metrics[name].value:.1%}" for name in ("utilisation", "model_error")),
        ]
        for design in summary.designs
    )
    headings = ["design", "array", "KiB", "bus", "mapping", "latency", "area", "energy", "utilisation", "model error"]
    table(console, headings, rows)
    console.print("  Latency is simulated; area and energy are estimates. Each design passed the checks below.")
    console.print("  The first follows. For another: cotensor show DESIGN")


def _mapping(shape: ShapeSummary) -> str:
    config = shape.config
    tiles = "{tile_y}×{tile_x} px × {tile_outputs} × {tile_depth} deep, {order} first".format(**config)
    buffers = ", buffers {a_buffers}/{b_buffers}".format(**config)
    return (
        tiles + buffers + ", swapped" * bool(config["swap"]) + f", {config['fold']} folded" * (config["fold"] != "none")
    )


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
