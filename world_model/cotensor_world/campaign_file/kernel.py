"""From a kernel's description to a foreign kernel of one contract."""

import math
import re
from collections.abc import Callable, Iterable
from itertools import islice, product

from cotensor_world.campaign_file.document import Entry, plain
from cotensor_world.campaign_file.workload import named, read_range
from cotensor_world.contract import EXTERNAL, Contract, Objective
from cotensor_world.errors import InputError, excerpt, suggest
from cotensor_world.foreign import SOURCE, Foreign, unlaunchable
from cotensor_world.sizes import Range, describe_shape
from cotensor_world.targets import TARGETS

KEYS = ("source", "entry", "grid", "block", "shared_bytes", "scratch_bytes", "parameters", "dims")
MAX_SOURCE_BYTES, MAX_PARAMETERS, MAX_VALUES, MAX_KERNELS = 128 << 10, 16, 64, 64
_MAX_EXPRESSION, _TRIED_SETTINGS = 500, 512
_ENTRY = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,199}")
_FENCE = re.compile(r"(?m)^```\S*[ \t]*$")
_FUNCTION = re.compile(r"\bvoid\s+(?!__)(\w+)\s*\(")


def require_foreign(contract: Contract) -> None:
    """Refuses a contract that can take no foreign kernel."""
    if not TARGETS[contract.target].language:
        cause, remedy, key = f"the {contract.target} target runs no kernel", "Use target: cuda or cpu", ("target",)
    elif not contract.policy.foreign:
        cause, remedy, key = "the policy allows no foreign kernel", "Add policy: {foreign: true}", ("policy",)
    elif len(contract.sources) > 1:
        cause, remedy = "a foreign kernel is for a workload of one region", "Give that layer a campaign of its own"
        key = ("workload",)
    elif Objective.ENERGY in contract.measured:
        cause = "energy is measured on calls that nobody checks, so a foreign kernel is judged on its time alone"
        remedy, key = "Remove energy from the objectives and the constraints", ("objectives",)
    else:
        return
    raise InputError(cause, remedy, key=key)


def for_verifying(contract: Contract, kernel: Foreign) -> Contract:
    """The contract of a campaign that searches this kernel's parameters, and nothing else."""
    search = "guided" if contract.search == EXTERNAL else contract.search
    space = {**contract.space, SOURCE: (kernel.name,)}
    return contract.model_copy(update={"kernels": (kernel,), "space": space, "search": search})


def code_in(text: str) -> str:
    """Without what an editor or a chat added. Of a chat's answer the code is kept, on the lines where it was."""
    parts = _FENCE.split(plain(text))
    return "".join(part if n % 2 or len(parts) < 3 else "\n" * part.count("\n") for n, part in enumerate(parts))


def _source(entry: Entry, text: str) -> str:
    if len((source := code_in(text)).encode()) > MAX_SOURCE_BYTES:
        raise entry.error(f"the source is over {MAX_SOURCE_BYTES >> 10} KiB", "Leave out what is unused")
    if "{" not in source:
        found = f"{excerpt(source.strip())}, which defines no function" if source.strip() else "empty"
        raise entry.error(f"the source is {found}", "Give the kernel's code itself")
    return source


def _entry(entry: Entry, source: str) -> str:
    if not _ENTRY.fullmatch(name := entry.text()):
        raise entry.error(f"{excerpt(name)} is not a function's name", "Give the name alone")
    if "##" not in source and not re.search(rf"\b{name}\b", source):  # a macro could paste the name together
        defined = list(dict.fromkeys(_FUNCTION.findall(source)))[:8]
        remedy = suggest(name, defined) if defined else "Give the name of the function to call"
        raise entry.error(f"the source has no function {excerpt(name)}", remedy)
    return name


def _expressions(entry: Entry, most: int) -> tuple[str, ...]:
    if len(texts := tuple(item.text() for item in entry.items())) > most:
        raise entry.error(f"{entry.path} has {len(texts)} parts", f"Give at most {most}")
    if max(map(len, texts)) > _MAX_EXPRESSION:
        raise entry.error(f"{entry.path} is over {_MAX_EXPRESSION} characters long", "Shorten it")
    return texts


def _parameters(entry: Entry, contract: Contract, arguments: Iterable[str]) -> dict[str, tuple[int, ...]]:
    found, declared = {}, {re.split(r"[\s*]", argument)[-1] for argument in arguments}
    for name, given in named(entry, MAX_PARAMETERS).items():
        if name == SOURCE or name in contract.tasks[0].source.dims:
            raise given.error(f"'{name}' is taken", "Give this parameter another name")
        if name in declared:
            cause = f"'{name}' is an argument of the entry, and a parameter is a macro that would replace it"
            raise given.error(cause, "Give this parameter another name")
        if len(items := given.items()) > MAX_VALUES:
            raise given.error(f"{name} has over {MAX_VALUES} values", "Keep the likeliest")
        flags = ("true", "false")
        numbers = (int(i.flag()) if i.text().lower() in flags else i.integer(-(2**31), 2**31 - 1) for i in items)
        found[name] = tuple(dict.fromkeys(numbers))
    return found


def _dims(entry: Entry, contract: Contract) -> dict[str, Range]:
    found, declared = {}, contract.tasks[0].region.signature.dims
    for name, given in entry.mapping(declared).items():
        whole, asked = declared[name], read_range(name, given)
        step = math.lcm(whole.multiple_of, asked.multiple_of)
        least, most = -(-max(whole.min, asked.min) // step) * step, min(whole.max, asked.max) // step * step
        if least > most:
            raise given.error(f"no value of {name} in this range is in the workload's, {whole}", "Widen it")
        found[name] = Range(min=least, max=most, multiple_of=step)
    return found


def read_kernel(root: Entry, contract: Contract, source_of: Callable[[Entry], str] = Entry.text) -> Foreign:
    """`source_of` may take a source for the path of one."""
    on_grid = TARGETS[contract.target].language == "CUDA"
    fields = root.mapping(KEYS, required=("source", "entry", *("grid", "block") * on_grid))
    source = _source(fields["source"], source_of(fields["source"]))
    entry = _entry(fields["entry"], source)
    arguments = Foreign(source=source, entry=entry).arguments()
    kernel = Foreign.model_validate(
        {"source": source, "entry": entry}
        | {key: _expressions(fields[key], 3) for key in ("grid", "block") if key in fields}
        | {key: _expressions(fields[key], 1)[0] for key in ("shared_bytes", "scratch_bytes") if key in fields}
        | ({"parameters": _parameters(fields["parameters"], contract, arguments)} if "parameters" in fields else {})
        | ({"dims": _dims(fields["dims"], contract)} if "dims" in fields else {})
    )
    if not any(kernel.serves(task.region, task.shape) for task in contract.tasks):
        tuned = "; ".join(describe_shape(task.shape) for task in contract.tasks[:4])
        raise fields["dims"].error(f"it serves none of the tuning shapes, {tuned}", "Widen dims, or tune for another")
    try:
        _require_launchable(kernel, contract)
    except InputError as error:
        raise root.find(*error.key).error(error.cause, error.remedy) from None
    return kernel


def _require_launchable(kernel: Foreign, contract: Contract) -> None:
    """With some values of its parameters. Search leaves out those with which it is not."""
    source, errors = contract.tasks[0].source, []
    for values in islice(product(*kernel.parameters.values()), _TRIED_SETTINGS):
        try:
            program = kernel.program(
                source.region, source.dims, dict(zip(kernel.parameters, values, strict=True)), None
            )
        except InputError as error:
            errors.append(error)
            continue
        if not (reason := unlaunchable(program, TARGETS[contract.target].assumed_device)):
            return
        errors.append(InputError(reason, "Change its launch, or narrow its dims", key=("grid",)))
    raise errors[0]
