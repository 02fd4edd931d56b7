"""A campaign on a FlashInfer-Bench definition, as a folder of that dataset's shape."""

import json
import re
import runpy
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import JsonValue

from cotensor.campaigns import Campaigns
from cotensor.designs import stored_design
from cotensor.importers.problems.definitions import Definition, read_definition, validated
from cotensor.importers.problems.execution import import_torch
from cotensor.importers.problems.flashinfer import blamed
from cotensor.importers.problems.reference import MissingDataError, Reference
from cotensor.importers.problems.workloads import Origin, Workload
from cotensor.reports.solution import ENTRY, PLATFORMS, Solution, solution_of
from cotensor.reports.traces import Environment, Trace, evaluate
from cotensor_tools.runtime.design import obstacles
from cotensor_tools.targets import TOOLCHAINS, turn_on
from cotensor_world.errors import CotensorError, InputError, UnavailableError
from cotensor_world.history import History
from cotensor_world.records import Judgement
from cotensor_world.review import Decision
from cotensor_world.sizes import describe_shape
from cotensor_world.standing import decisions
from cotensor_world.values import digest

_UNKNOWN_KIND = "other"


@dataclass(frozen=True)
class Dataset:
    definition: Definition
    origin: Origin
    solution: Solution
    traces: tuple[Trace, ...]

    @property
    def files(self) -> Mapping[str, str]:
        """By their paths in the folder."""
        kind, name = _safe(self.definition.op_type or _UNKNOWN_KIND), _safe(self.definition.name)
        workloads = [
            Trace(definition=self.definition.name, workload=w) for w in _plain_workloads(self.definition, self.origin)
        ]
        found = {
            f"definitions/{kind}/{name}.json": _plain_definition(self.definition, self.origin),
            f"workloads/{kind}/{name}.jsonl": "".join(trace.model_dump_json() + "\n" for trace in workloads),
            f"solutions/{kind}/{name}/{self.solution.name}.json": self.solution.model_dump_json(indent=2) + "\n",
            f"traces/{kind}/{name}.jsonl": "".join(trace.model_dump_json() + "\n" for trace in self.traces),
        }
        return {path: text for path, text in found.items() if text}


def _safe(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]|^[.-]", "_", name)[:200]


def _plain_definition(definition: Definition, origin: Origin) -> str:
    """FlashInfer-Bench wants an `op_type`, and has no expression axes, nor numbers in shapes."""
    written, fixed = json.loads(origin.definition), definition.sizes({})
    for name in definition.expressions:
        written["axes"][name] |= {"type": "const", "value": fixed[name]} if name in fixed else {"type": "var"}
    for tensor in (*written["inputs"].values(), *written["outputs"].values()):
        tensor["shape"] = tensor["shape"] and list(map(str, tensor["shape"]))
        for extent in tensor["shape"] or ():
            if extent not in written["axes"]:
                written["axes"][extent] = {"type": "const", "value": int(extent)}
    written |= {"op_type": definition.op_type or _UNKNOWN_KIND, "constraints": written.get("constraints") or []}
    return json.dumps(written, indent=2) + "\n"


def _plain_workloads(definition: Definition, origin: Origin) -> Iterator[dict[str, JsonValue]]:
    """It wants an id, a source for each input, and a size for each axis that is not constant."""
    fixed = definition.sizes({})
    for written in origin.workloads:
        workload = validated(Workload, written)
        given = {name: source.model_dump(exclude_none=True) for name, source in workload.inputs.items()}
        yield written | {
            "uuid": workload.uuid or digest(f"{definition.name}{written}")[:32],
            "axes": {name: size for name, size in definition.sizes(workload.axes).items() if name not in fixed},
            "inputs": {name: given.get(name, {"type": "random"}) for name in definition.inputs},
        }


def _traces(
    solution: Solution, reference: Reference, origin: Origin, device: str, report: Callable[[str], None]
) -> Iterator[Trace]:
    """What runs is the solution's own files."""
    torch = import_torch()
    libraries = {"torch": str(torch.__version__)} | ({"cuda": torch.version.cuda} if torch.version.cuda else {})
    hardware = torch.cuda.get_device_name() if device == "cuda" else solution.spec.target_hardware[0]
    with tempfile.TemporaryDirectory(prefix="cotensor-") as folder:
        for source in solution.sources:
            Path(folder, source.path).write_text(source.content, encoding="utf-8")
        run = runpy.run_path(str(Path(folder, ENTRY)))["run"]
        for written in _plain_workloads(reference.definition, origin):
            label = describe_shape((workload := validated(Workload, written)).axes) or str(workload.uuid)
            try:
                found = evaluate(run, reference, workload, device, Environment(hardware=hardware, libs=libraries))
            except MissingDataError as error:
                report(f"warning: {label} has no trace, as {error.cause}")
                continue
            how = f"{found.performance.speedup_factor:.2f}× the reference" if found.performance else found.log
            report(f"{label}: {found.status}, {how}")
            yield Trace(definition=solution.definition, workload=written, solution=solution.name, evaluation=found)


def _chosen(campaigns: Campaigns, history: History, identifier: str) -> Judgement:
    """The design of that id, or the campaign's best. One that a reviewer turned down does not go out."""
    wanted = identifier.strip().lower()
    for found in history.designs(campaigns.versions(history)):
        barred = any(last.decision is not Decision.APPROVE for _, last in decisions(history, found.design)[-1:])
        if not barred and (history.campaign.startswith(wanted) or found.design.startswith(wanted)):
            return found
    cause = f"{wanted} has no design that is admitted, current, and neither rejected nor revoked"
    raise CotensorError(cause, f"See cotensor show {history.campaign}")


def make_dataset(campaigns: Campaigns, identifier: str, trusted: bool, report: Callable[[str], None]) -> Dataset:
    """A trace takes running the reference, so without trust there are none."""
    reader = campaigns.reader
    history = reader.history(reader.resolve(identifier))
    contract = history.contract
    if not (contract.wiring and contract.wiring.origin and contract.target in PLATFORMS):
        cause = f"campaign {history.campaign} is not a search for a kernel of a FlashInfer-Bench definition"
        raise InputError(cause, "Use --format t4 or csv")
    design = stored_design(campaigns, history, judgement := _chosen(campaigns, history, identifier))
    origin = Origin.model_validate_json(reader.blob(contract.wiring.origin))
    sources = {built.binary: reader.blob(built.source).decode() for built in judgement.builds.values()}
    definition = read_definition(origin.definition)
    solution = solution_of(design, contract.target, definition, origin, sources)
    if not trusted:
        report("warning: there are no traces, as making them runs the reference's Python; add --trust-code for them")
        return Dataset(definition, origin, solution, ())
    toolchain, device = TOOLCHAINS[contract.target], PLATFORMS[contract.target].device
    toolchain.require_hardware()
    for obstacle in obstacles(design, toolchain.driver(campaigns.home.builds)):
        raise UnavailableError(f"the design cannot be traced here: {obstacle}", "Report it where it was admitted")
    if not getattr(import_torch(), device).is_available():
        raise UnavailableError(f"this PyTorch cannot use {device}", "Install a build that can")
    with blamed(definition.name, origin.definition), turn_on(contract.target, campaigns.database.locks.hold)():
        traces = tuple(_traces(solution, Reference(definition, Path(origin.root)), origin, device, report))
    return Dataset(definition, origin, solution, traces)


def write_dataset(dataset: Dataset, folder: Path) -> int:
    """It may be a dataset already. Then no file of it is replaced, and traces are added to those there."""
    written = 0
    for name, text in dataset.files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        before = path.read_bytes() if path.exists() else b""
        if not before or name.startswith("traces/"):
            with path.open("ab") as file:
                written += file.write(b"\n" * (before[-1:] not in b"\n") + text.encode())
    return written
