"""What a comparison searches and learns from. All of it is kept in the ledger, so that it can run again."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from cotensor.files import CampaignFile
from cotensor.importers.problems.recognition import UNTRUSTED, Permit
from cotensor.importers.tuning import read_content, read_recorded
from cotensor_agents import recordings
from cotensor_store.reader import Reader
from cotensor_world.campaign_file.campaign import Overrides
from cotensor_world.comparisons import FrozenSpace, Material
from cotensor_world.contract import Contract, Objective
from cotensor_world.errors import InputError
from cotensor_world.history import pareto, within
from cotensor_world.network import printable
from cotensor_world.recorded import RecordedSpace
from cotensor_world.sizes import describe_shape
from cotensor_world.targets import TARGETS, generated_space, require_runnable
from cotensor_world.values import digest

_OF_A_TUNER = re.compile(r'"(tune_params|tune_params_keys|configuration)"\s*:\s*[\[{]')
_OF_EITHER = re.compile(r'"(cache|results)"\s*:\s*[\[{]')
"""A campaign may have tensors of these names."""


def _is_recorded(path: Path, content: bytes) -> bool:
    if content.startswith(b"\x1f\x8b") or path.suffix.lower() in (".gz", ".t4"):
        return True
    text = content.decode(json.detect_encoding(content), "replace") if path.suffix.lower() != ".onnx" else ""
    is_json = path.suffix.lower() == ".json" or text.lstrip().startswith("{")
    return is_json and bool(_OF_A_TUNER.search(text) or (_OF_EITHER.search(text) and '"workload"' not in text))


def of_campaign(campaign: str, until: int | None) -> Material:
    return Material(name=f"campaign {campaign}", campaign=campaign, until=until)


def parts_of(contract: Contract) -> list[Contract]:
    """A contract for each group of its space, which can be searched without the others."""
    groups = generated_space(contract, contract.technology or TARGETS[contract.target].assumed_device)[1].groups()
    if len(groups) == 1:
        return [contract]

    def alone(number: int) -> Contract:
        task = contract.tasks[number]
        layer = next(layer for layer in contract.workload if layer.name == task.layers[0])
        only = layer.model_copy(update={"shapes": (dict(task.shape),), "listed": ()})
        pins = {name.removeprefix(contract.prefix(number)): values for name, values in contract.space.items()}
        pins = {name: values for name, values in pins.items() if "/" not in name}
        # Not a copy, which would keep the tasks that have been worked out.
        changes = {"workload": (only,), "wiring": None, "unsupported": (), "space": pins}
        return Contract.model_validate(contract.model_dump() | changes)

    return [alone(task) for (task,) in (group.tasks for group in groups)]


def _label(contract: Contract, tasks: Sequence[int]) -> str:
    task, named = contract.tasks[tasks[0]], len(contract.workload) > 1
    return " ".join(
        filter(None, [contract.name, *[task.layers[0] * named, describe_shape(task.sizes)] * (len(tasks) == 1)])
    )


def aims(recorded: RecordedSpace, material: Material) -> tuple[tuple[Objective, ...], dict[Objective, float]]:
    """Its objectives and limits. Of a file, only the times are read."""
    if material.campaign and recorded.provenance:
        return recorded.provenance.contract.objectives, recorded.provenance.contract.bounds
    return (Objective.LATENCY,), {}


def _front(recorded: RecordedSpace, material: Material) -> tuple[dict[Objective, float], ...]:
    objectives, limits = aims(recorded, material)
    results = (found for recording in recorded.recordings.values() if (found := recording.metrics))
    front = pareto(tuple(found[name] for name in objectives) for found in results if within(found, limits))
    return tuple(dict(zip(objectives, point, strict=True)) for point in front)


class Materials:
    def __init__(self, reader: Reader, default_target: Callable[[], str]) -> None:
        self._reader, self._default_target = reader, default_target
        self.blobs: dict[str, bytes] = {}
        """The files that have been read, by digest."""
        self._recorded: dict[tuple[str | int | None, ...], list[RecordedSpace]] = {}

    def find(self, given: str, overrides: Overrides | None = None, permit: Permit = UNTRUSTED) -> Material:
        """A file, or else a campaign's id. A campaign file needs `overrides`."""
        path = Path(given)
        if not os.path.exists(given) and re.fullmatch("[0-9a-fA-F]{1,64}", given):
            return of_campaign(self._reader.resolve(given), self._reader.head().size)
        if _is_recorded(path, content := read_content(path)) or overrides is None:
            self.blobs[digest(content)] = content
            material = Material(name=printable(path.name), file=digest(content))
            self.recorded(material, path)
            return material
        written = CampaignFile(path, replace(overrides, search="guided"), self._default_target, permit)
        with written.blamed():
            require_runnable(written.contract)
            parts_of(written.contract)
        self.blobs |= {digest(content): content for content in written.attachments}
        return Material(name=printable(path.name), contract=written.contract)

    def content(self, name: str) -> bytes:
        return self.blobs[name] if name in self.blobs else self._reader.blob(name)

    def recorded(self, material: Material, path: Path | None = None) -> list[RecordedSpace]:
        """Its spaces. One that is not recorded has none."""
        if (key := (material.campaign, material.until, material.file)) not in self._recorded:
            self._recorded[key] = list(self._read(material, path or Path(material.name)))
        return self._recorded[key]

    def _read(self, material: Material, path: Path) -> Iterator[RecordedSpace]:
        if material.campaign:
            yield from recordings.of_campaign(self._reader.history(material.campaign, material.until))
        elif material.file:
            whole = read_recorded(path, self.content(material.file))
            try:
                yield from recordings.of_file(whole)
            except (InputError, LookupError) as error:
                cause = f"its provenance cannot be used: {getattr(error, 'cause', error)}"
                raise InputError(
                    cause, "Write it again with cotensor report, or remove that key", file=str(path)
                ) from None

    def spaces(self, number: int, material: Material) -> Iterator[FrozenSpace]:
        for part, contract in enumerate(parts_of(material.contract) if material.contract else ()):
            yield FrozenSpace(
                label=_label(contract, range(len(contract.tasks))),
                material=number,
                part=part,
                objectives=contract.objectives,
                limits=contract.bounds,
                points=None,
                front=(),
            )
        for part, recorded in enumerate(self.recorded(material)):
            where, (objectives, limits) = recorded.provenance, aims(recorded, material)
            yield FrozenSpace(
                label=_label(where.contract, recorded.space.tasks) if where else material.name,
                material=number,
                part=part,
                objectives=objectives,
                limits=limits,
                points=len(recorded.recordings),
                front=_front(recorded, material),
            )
