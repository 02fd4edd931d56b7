"""What every bundle holds: its binaries, its manifest, the evidence, and a page for whoever receives it."""

from collections.abc import Iterator

from cotensor_tools.packing.manifest import MANIFEST, Files, as_json, write_manifest
from cotensor_tools.packing.shipment import Shipment
from cotensor_tools.runtime.guard import describe_ends
from cotensor_world.contract import Contract
from cotensor_world.history import History
from cotensor_world.records import Judgement, Result, Verdict
from cotensor_world.region import Tensor
from cotensor_world.sizes import describe
from cotensor_world.standing import Approval, decisions

_OTHER_USES = {
    "cuda": "From C or C++, include design.h, whose first and last comments say how.",
    "cpu": "From C or C++, include design.h, whose first and last comments say how.",
    "accelerator": "To run its test cases with Verilator alone: sh testbench/run.sh",
}


def _claims(judgement: Judgement) -> object:
    claims = [
        {
            "name": claim.obligation.name,
            "statement": claim.obligation.statement,
            "horizon": claim.obligation.horizon,
            "result": claim.result,
            "evidence": claim.evidence,
            "detail": claim.detail,
            "moved_to": None if claim.result is Result.PASS else claim.obligation.moves_to,
        }
        for claim in judgement.claims
    ]
    return {
        "claims": claims,
        "not_checked": judgement.not_checked,
        "tested_shapes": judgement.tested_shapes,
        "metrics": {name: value.model_dump(mode="json") for name, value in judgement.metrics.items()},
        "versions": judgement.versions,
    }


def _evidence(history: History, judgement: Judgement) -> Iterator[tuple[str, object]]:
    event = history.judged_at[history.judgements.index(judgement)]
    (verdict,) = (e.record for e in history.journal if e.sequence == event and isinstance(e.record, Verdict))
    made = decisions(history, judgement.design)
    yield "contract", history.contract.model_dump(mode="json")
    yield "verdict", verdict.signed.model_dump(mode="json")
    yield "claims", _claims(judgement)
    yield "review", [{"time": time, **review.model_dump(mode="json", exclude={"kind"})} for time, review in made]
    if checks := history.imports:
        yield "imports", [{"finding": c.description, **c.model_dump(mode="json", exclude={"kind"})} for c in checks]


def _line(name: str, tensor: Tensor | None) -> str:
    if tensor is None:
        return f"  {name}, which nothing reads"
    kind = f"{tensor.dtype}{describe(tensor.shape) * bool(tensor.shape)}"
    return ", ".join([f"  {name}: {kind}", *describe_ends(tensor.min, tensor.max), *["in place"] * bool(tensor.into)])


def _calls(contract: Contract) -> Iterator[str]:
    signatures = {
        layer.name: layer.source.region.signature for layer in contract.workload if layer.source.id in contract.sources
    }
    if wiring := contract.wiring:
        values: dict[str, Tensor] = {}
        for step in wiring.steps:
            found = signatures[step.layer]
            values = dict(zip(step.arguments + step.results, found.inputs + found.outputs, strict=True)) | values
        yield from ("", "It takes, in this order:", *(_line(name, values.get(name)) for name in wiring.inputs))
        yield from ("and returns:", *(_line(name, values.get(name)) for name in wiring.outputs))
        return
    for layer, signature in signatures.items():
        yield from ("", f"{f'The layer {layer!r}' if len(signatures) > 1 else 'It'} takes, in this order:")
        yield from (_line(tensor.name, tensor) for tensor in signature.inputs)
        yield from ("and returns:", *(_line(tensor.name, tensor) for tensor in signature.outputs))


def _page(contract: Contract, approval: Approval) -> str:
    judgement = approval.judgement
    dims = {name: known for source in contract.sources.values() for name, known in source.region.signature.dims.items()}
    lines = [
        f"Cotensor design {judgement.design}, of {contract.name!r}",
        f"Admitted on {judgement.device.name}, and approved by {approval.review.reviewer!r}.",
        "",
        "Check it with a verifier's public key that reached you some other way than this folder did:",
        "  cotensor audit FOLDER --trust KEY",
        "From Python, which checks it too:",
        "  function = cotensor.load(FOLDER, trust=KEY)",
        _OTHER_USES[contract.target],
        "Both checks fail once a file here is changed, added or removed. evidence/claims.json says what was verified.",
        *_calls(contract),
        *["", "Dimensions:"] * bool(dims),
        *(f"  {name}: {known}" for name, known in dims.items()),
        *["", "Left out:"] * bool(contract.unsupported),
        *(f"  {layer.name!r}: {layer.reason}" for layer in contract.unsupported),
    ]
    return "\n".join([*lines, ""])


def pack_papers(shipment: Shipment, history: History, approval: Approval) -> Files:
    contract, judgement = shipment.contract, shipment.judgement
    return {
        "README.txt": _page(contract, approval).encode(errors="replace"),
        MANIFEST: write_manifest(judgement.design, shipment.layers, judgement.device, contract.frozen, contract.wiring),
        **{item.path: item.executable.binary for item in shipment.items},
        **{f"evidence/{name}.json": as_json(value) for name, value in _evidence(history, judgement)},
    }
