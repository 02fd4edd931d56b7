"""From a campaign file to a contract."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral

from cotensor_world.analysis import multiply_accumulates
from cotensor_world.campaign_file import technology, workload
from cotensor_world.campaign_file.document import Entry
from cotensor_world.contract import UNITS, Budget, Contract, Layer, Mode, Objective, Policy, Tolerance, Unsupported
from cotensor_world.device import Library
from cotensor_world.errors import InputError, excerpt, suggest
from cotensor_world.network import Network
from cotensor_world.quantities import Quantity
from cotensor_world.targets import TARGETS

KEYS = (
    "name",
    "workload",
    "target",
    "objectives",
    "constraints",
    "policy",
    "budget",
    "search",
    "space",
    "tolerance",
    "technology",
)
NETWORK_TARGET = "accelerator"
MAX_EVALUATIONS, MAX_SEED = 100_000, 2**63 - 1
_MOST_OF_TOOLS = {"tokens": 10**9, "profiles": MAX_EVALUATIONS}
_LIMIT_UNITS = {"scratch": "B", **UNITS}


@dataclass(frozen=True)
class Overrides:
    """What a flag or an argument sets in place of the file."""

    target: str | None = None
    search: str | None = None
    evaluations: int | None = None
    seed: int = 0
    dims: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.dims, Mapping):
            raise InputError(f"dims is {excerpt(self.dims)}", "Give a mapping, such as {'tokens': 4096}")
        numbers = {"evaluations": 1 if self.evaluations is None else self.evaluations, "seed": self.seed}
        for name, number in (numbers | {f"dims[{key!r}]": value for key, value in self.dims.items()}).items():
            if not isinstance(number, Integral):
                raise InputError(f"{name} is {excerpt(number)}", "Give a whole number")
        for word in (self.target, self.search, *self.dims):
            if not isinstance(word, str | None):
                raise InputError(f"{excerpt(word)} is not a name", "Give a string")


@dataclass(frozen=True)
class Surroundings:
    """What the file leaves to the place where it is read."""

    name: str
    default_target: Callable[[], str]
    searchers: Sequence[str]
    default_search: Callable[[], str]
    open_workload: Callable[[Entry], Entry | Network]
    """Reads the file that an entry names."""
    open_liberty: Callable[[Entry], Library]
    """Checks and identifies the cell library that an entry names."""


def read_sizes(texts: Iterable[str], flag: str = "") -> dict[str, int]:
    """Each is NAME=N. `flag` is what stands before one."""
    sizes = {}
    for text in texts:
        if not (found := re.fullmatch(r"\s*(\w+)\s*=\s*([0-9]{1,18})\s*", text)):
            raise InputError(f"{flag}{excerpt(text)} is not NAME=N", f"Write it as {flag}tokens=4096")
        sizes[found[1]] = int(found[2])
    return sizes


def read_campaign(root: Entry | Network, overrides: Overrides, around: Surroundings) -> Contract:
    """`root` is a campaign, or a bare workload."""
    fields = {} if isinstance(root, Network) or _is_workload(root) else root.mapping(KEYS, required=("workload",))
    body = fields.get("workload", root)
    if isinstance(body, Entry) and body.is_scalar:
        body = around.open_workload(body)
        body = body.find("workload") if isinstance(body, Entry) else body
    name = workload.read_name(fields["name"]) if "name" in fields else around.name
    if isinstance(body, Network):
        network = body
    else:
        network = Network(layers=(workload.read_workload(body, name, overrides.dims),))
        name = name if "name" in fields else network.layers[0].name

    def picked(key: str, given: str | None, known: Sequence[str]) -> str | None:
        if given is not None and given not in known:
            raise InputError(f"unknown {key} {excerpt(given)}", suggest(given, known), key=(key,))
        return given or (fields[key].word(known, key) if key in fields else None)

    target = picked("target", overrides.target, list(TARGETS))
    target = target or (NETWORK_TARGET if isinstance(body, Network) and not body.wiring else around.default_target())
    offers = TARGETS[target]
    if "technology" in fields and not offers.takes_technology:
        takers = " or ".join(key for key, other in TARGETS.items() if other.takes_technology)
        raise fields["technology"].error(
            f"the {target} target takes no technology", f"Remove it, or set target: {takers}"
        )
    process = _section(fields, "technology", technology.KEYS)
    if not 0 <= overrides.seed <= MAX_SEED:
        raise InputError(f"the seed is {overrides.seed}", f"Give a whole number from 0 to {MAX_SEED}", key=("seed",))
    constraints = _section(fields, "constraints", (*_LIMIT_UNITS, "deterministic"))
    deterministic = constraints.pop("deterministic", None)
    outputs = list({output.name: None for layer in network.layers for output in layer.source.outputs})
    built_in = technology.read_technology(process, around.open_liberty) if offers.takes_technology else None
    if built_in:
        technology.check_pins(built_in, _section(fields, "space"))
    return Contract(
        name=name,
        workload=network.layers,
        wiring=network.wiring,
        target=target,
        objectives=_objectives(fields["objectives"], target) if "objectives" in fields else offers.default_objectives,
        limits={metric: _limit(metric, entry, target) for metric, entry in constraints.items()},
        deterministic=deterministic.flag() if deterministic else False,
        policy=_policy(_section(fields, "policy", ("mode", "foreign"))),
        budget=_budget(
            _section(fields, "budget", ("evaluations", "time", "tokens", "profiles", "idle")),
            overrides.evaluations,
            offers.default_budget,
        ),
        search=picked("search", overrides.search, around.searchers) or around.default_search(),
        seed=overrides.seed,
        space={key: tuple(item.choice() for item in entry.items()) for key, entry in _section(fields, "space").items()},
        tolerance={key: _tolerance(entry) for key, entry in _section(fields, "tolerance", outputs).items()},
        technology=built_in,
        unsupported=(*network.unsupported, *_refused(network.layers, offers.refusal)),
        notes=(*network.notes, *technology.technology_notes(process, built_in)),
    )


def _refused(layers: Sequence[Layer], refusal: Callable[[Layer], str | None]) -> Iterator[Unsupported]:
    reasons: dict[tuple[str, str], str | None] = {}
    for layer in layers:
        key = (layer.source.id, repr(layer.shapes))
        if key not in reasons:
            reasons[key] = refusal(layer)
        if reason := reasons[key]:
            macs = multiply_accumulates(layer.source.region, layer.shapes[0])
            yield Unsupported(name=layer.name, reason=reason, macs=macs)


def _is_workload(root: Entry) -> bool:
    keys = root.mapping().keys()
    return "workload" not in keys and not keys.isdisjoint(workload.KEYS[1:])


def _section(fields: Mapping[str, Entry], key: str, known: Sequence[str] | None = None) -> dict[str, Entry]:
    return fields[key].mapping(known) if key in fields else {}


def _objectives(entry: Entry, target: str) -> tuple[Objective, ...]:
    found = tuple(dict.fromkeys(Objective(item.word(Objective, "objective")) for item in entry.items()))
    for objective in found:
        if objective not in (offered := TARGETS[target].objectives):
            raise entry.error(f"the {target} target cannot measure {objective}", f"Use {' or '.join(offered)}")
    return found


def _limit(metric: str, entry: Entry, target: str) -> Quantity:
    if metric not in (offered := TARGETS[target].limits):
        raise entry.error(
            f"a design for the {target} target has no {metric} to constrain", f"Constrain {' or '.join(offered)}"
        )
    return entry.amount(_LIMIT_UNITS[metric])


def _policy(fields: Mapping[str, Entry]) -> Policy:
    mode = Mode(fields["mode"].word(Mode, "mode")) if "mode" in fields else Mode.ADAPTIVE
    if (foreign := "foreign" in fields and fields["foreign"].flag()) and mode is Mode.CERTIFIED:
        raise fields["foreign"].error(
            "certified mode needs proofs, and a foreign kernel has only tests", "Remove foreign, or use mode: adaptive"
        )
    return Policy(mode=mode, foreign=foreign)


def _budget(fields: Mapping[str, Entry], evaluations: int | None, default: Budget) -> Budget:
    written = fields["evaluations"].integer(1, MAX_EVALUATIONS) if "evaluations" in fields else default.evaluations
    if evaluations is not None and not 1 <= evaluations <= MAX_EVALUATIONS:
        remedy = f"Give a whole number from 1 to {MAX_EVALUATIONS}"
        raise InputError(f"evaluations is {evaluations}", remedy, key=("evaluations",))

    def duration(key: str, absent: float) -> float:
        if not (seconds := fields[key].amount("s").value if key in fields else absent):
            raise fields[key].error(f"the {key} budget is 0", "Allow some time, such as 2 min")
        return seconds

    others = {key: fields[key].integer(0, most) for key, most in _MOST_OF_TOOLS.items() if key in fields}
    seconds, idle = duration("time", default.seconds), duration("idle", default.idle)
    return Budget(evaluations=evaluations or written, seconds=seconds, idle=idle, **others)


def _tolerance(entry: Entry) -> Tolerance:
    values = {key: value.number() for key, value in entry.mapping(("rtol", "atol")).items()}
    if not values or min(values.values()) < 0:
        raise entry.error("a tolerance needs rtol or atol, neither negative", "Write it as {rtol: 1e-3, atol: 1e-5}")
    return Tolerance(**values)
