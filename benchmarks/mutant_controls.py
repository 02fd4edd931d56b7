"""Right designs, none of which may be rejected, and the time that the proofs of schedules take."""

import json
import math
import re
import time
from functools import lru_cache, partial
from itertools import count, cycle, product
from random import Random

from cases import SUITE, Case
from cotensor_tools.kernels import KERNEL_TOOLCHAINS
from cotensor_verifiers.schedules import prove
from cotensor_world.records import Result
from cotensor_world.targets import TARGETS
from mutant_hardware import right_layers
from mutant_kernels import tools_for
from mutant_trials import Kept, proposal, verdict
from support import products, takes
from support.random_regions import random_region
from support.regions import read

_SCHEDULES = 2
"""Of each region."""
_TOKENS = {"small": 256, "huge": 1 << 22}
_MOST_QUERIES = 1 << 18
"""With more, attention's scores would pass the language's limit of 2^48 elements."""


def _judged(tools, contract, proposed, kept):
    judgement, blobs = tools.judged(contract, proposed, kept)
    kept.keep(judgement, blobs)
    return verdict(judgement)


def _designs(group, named, tools, random):
    """Each region under some random legal schedules, then as a foreign kernel if it can be one."""
    for name, contract in named:
        kept, drawn = Kept(), (tools.any_schedule(contract, random) for _ in range(_SCHEDULES))
        for proposed in {proposed.candidate.id: proposed for proposed in drawn}.values():
            yield f"{group} {name}, {proposed.config}", partial(_judged, tools, contract, proposed, kept)
        if contract.policy.foreign and (kernel := tools.as_foreign(contract, proposed)):
            yield f"foreign {group} {name}", partial(_judged, tools, *tools.offered(contract, kernel), kept)


def right(seed, target):
    """With `cuda`, there are no layers."""
    tools, random = tools_for(target), Random(f"right {seed}")

    def shuffled(names):
        return cycle(random.sample(list(names), len(names)))

    def contract(text):
        return read(json.dumps(json.loads(text) | {"policy": {"foreign": True}}), target=target)

    seeds = count(seed * 100_000)
    regions = _designs("region", ((n, contract(random_region(n, takes=n % 4 == 3))) for n in seeds), tools, random)
    lookups = _designs("take", ((n, contract(takes.text_of(n))) for n in shuffled(takes.CASES)), tools, random)
    matrices = ((name, products.contract_of(name, target)) for name in shuffled(products.CASES))
    layers = [right_layers(seed)] * 7 * (target == "cpu")
    return map(next, cycle([*[regions] * 9, *[lookups] * 3, _designs("product", matrices, tools, random), *layers]))


@lru_cache(maxsize=1)
def _plans(name, target, tokens):
    """The cost model's plan for a quarter of the most tokens, and the fallback."""
    text = re.sub(r"(tokens: \{min: 1, max: )\d+", rf"\g<1>{tokens}", Case(name, {}).campaign(target))
    text = re.sub(r"(tokens: )\d+", rf"\g<1>{tokens // 4}", text)
    contract, device = read(text, target=target), TARGETS[target].assumed_device
    assert contract.tasks[0].region.signature.dims["tokens"].max == tokens, name
    candidate = proposal(contract, device, {}).candidate
    plan = partial(KERNEL_TOOLCHAINS[target].plan, contract.tasks[0].source, device=device)
    return {"tuned": plan(candidate.variants[0]), "fallback": plan(candidate.fallbacks[0])}


def _proof_trial(name, target, size, role):
    plan = _plans(name, target, min(_TOKENS[size], _MOST_QUERIES if name == "attention" else math.inf))[role]
    assert plan.program.launches  # lowering is no part of a proof's time
    began, findings = time.process_time(), prove(plan)
    seconds, group = time.process_time() - began, f"{target}, {size} dims"
    doubts = {name: finding.detail for name, finding in findings.items() if finding.result is not Result.PASS}
    return {"status": "unproved" if doubts else "proved", "objections": doubts, "seconds": seconds, "group": group}


def proofs(seed, target):
    """For both targets, on their assumed devices."""
    names = sorted(path.stem for path in SUITE.glob("*.yaml"))
    for name, each, size, role in product(names, KERNEL_TOOLCHAINS, _TOKENS, ("tuned", "fallback")):
        yield f"{name}, {role}", partial(_proof_trial, name, each, size, role)
