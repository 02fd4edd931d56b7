"""Evaluations as CSV, and as a T4 results file."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable

from cotensor.reports.evaluations import NO_DEVICE, Evaluation, Results, Standing
from cotensor_world.contract import Objective
from cotensor_world.recorded import TASK_PARAMETER
from cotensor_world.records import Tool

_COLUMNS = ("timestamp", "candidate", "author", "task", "device", "status", "verdict", "reused", "superseded")
_FORMULA = re.compile(r"\s*[-+=@\uff1d\uff0b\uff0d\uff20]|[\t\r]")


def _union(groups: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name in group))


def _cell(value: object) -> object:
    """Text is one line, and never what a spreadsheet would take for a formula."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    text = "".join(filter(str.isprintable, " ".join(value.split())))
    # Where the list separator is a semicolon, a spreadsheet starts a cell after each.
    return ";".join("'" * bool(_FORMULA.match(part.lstrip('"'))) + part for part in text.split(";"))


def _status(found: Evaluation) -> str:
    return "measured" if found.failure is None else "compiled" if found.failure == NO_DEVICE else "failed"


def as_csv(results: Results) -> str:
    evaluations = results.evaluations
    variables = _union(found.config for found in evaluations)
    units = {"latency": "s"} | {name: value.unit for found in evaluations for name, value in found.metrics.items()}
    figures = [f"{name} ({unit})" if unit else name for name, unit in units.items()]
    rows: list[list[object]] = [
        [*_COLUMNS, *figures, "latency uncertainty (s)", "evidence", *(f"config.{v}" for v in variables), "failure"]
    ]
    for found in evaluations:
        latency = found.metrics.get("latency")
        rows.append(
            [
                *(found.timestamp, found.candidate, found.author, found.task, found.device),
                *(_status(found), found.standing, found.reused, found.superseded),
                *(found.metrics[name].value if name in found.metrics else None for name in units),
                *((latency.uncertainty, latency.evidence) if latency else (None, None)),
                *map(found.config.get, variables),
                found.failure,
            ]
        )
    csv.writer(text := io.StringIO()).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _invalidity(found: Evaluation) -> str:
    if found.failure is None:
        return "correct"
    if found.standing is Standing.WRONG:
        return "correctness"
    if found.tool is not Tool.MEASURE:
        return "runtime" if found.failure == NO_DEVICE else "compile"
    return "timeout" if "did not finish in" in found.failure else "runtime"


def _measurements(found: Evaluation) -> list[dict[str, object]]:
    figures: list[tuple[str, float | str, str]] = [
        ("time", value.value * 1e3, "ms") if name == "latency" else (name, value.value, value.unit)
        for name, value in found.metrics.items()
        if math.isfinite(value.value)
    ]
    words = {"evidence": found.metrics["latency"].evidence} if found.failure is None else {"failure": found.failure}
    figures += [(name, word, "") for name, word in (words | {"verdict": found.standing}).items()]
    return [{"name": name, "value": value, "unit": unit} for name, value, unit in figures]


def as_t4(results: Results) -> str:
    """Every result has the same parameters, so a variable that does not apply to one is null."""
    contract, evaluations = results.contract, results.evaluations
    variables = _union(found.config for found in evaluations)
    apart = len(contract.tasks) > 1 or not variables
    task = TASK_PARAMETER if TASK_PARAMETER not in variables else f"cotensor.{TASK_PARAMETER}"

    def result(found: Evaluation) -> dict[str, object]:
        compiled = {} if found.compile_seconds is None else {"compilation_time": found.compile_seconds * 1e3}
        runs, around = [seconds * 1e3 for seconds in found.samples], max(found.timing_seconds - sum(found.samples), 0)
        return {
            "timestamp": found.timestamp,
            "configuration": ({task: found.task} if apart else {}) | {v: found.config.get(v) for v in variables},
            "times": {**compiled, "framework": around * 1e3, "runtimes": runs},
            "invalidity": _invalidity(found),
            "correctness": int(found.standing is Standing.ADMITTED),
            "measurements": _measurements(found),
            "objectives": ["time" if name is Objective.LATENCY else name for name in contract.objectives],
        }

    metadata: dict[str, object] = {"timeunit": "milliseconds", "campaign": results.campaign, "target": contract.target}
    if results.provenance:
        metadata["provenance"] = results.provenance.model_dump(mode="json")
    document = {
        "schema_version": "1.0.0",
        "kernel_name": contract.name,
        "device_name": evaluations[-1].device if evaluations else "",
        "metadata": metadata,
        "results": list(map(result, evaluations)),
    }
    return json.dumps(document, indent=1, allow_nan=False) + "\n"
