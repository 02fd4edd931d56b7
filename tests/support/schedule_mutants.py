"""Plans with one fault planted in their schedule. Each can be proved, printed, compiled and run like any other.

Some change nothing that matters, such as a dropped guard that always held. Others read or write out of bounds, so
run one on the emulator, or in a process of its own.
"""

import copy
import random
from collections import defaultdict
from dataclasses import dataclass, fields, replace

from cotensor_world.dtypes import DType
from cotensor_world.lowering.nests import statements as nest
from cotensor_world.lowering.nests.expressions import Binary, Call, Cast, Relation
from cotensor_world.lowering.plan import Plan
from cotensor_world.sizes import ZERO


@dataclass(frozen=True)
class Mutant:
    kind: str
    change: str
    plan: Plan


def _nudged(expr):
    """With one of its numbers off by one."""
    if isinstance(expr, int):
        yield from (expr + step for step in (1, -1) if expr + step > 0)
    elif isinstance(expr, Binary | Call):
        yield from (replace(expr, left=left) for left in _nudged(expr.left))
        yield from (replace(expr, right=right) for right in _nudged(expr.right))
    elif isinstance(expr, Cast):
        yield from (replace(expr, value=value) for value in _nudged(expr.value))


def _weakened(guard):
    for number, condition in enumerate(guard):
        yield "dropped guard", guard[:number] + guard[number + 1 :]
        if condition.relation is Relation.LT:
            yield "loose guard", (*guard[:number], replace(condition, relation=Relation.LE), *guard[number + 1 :])
            yield "tight guard", (*guard[:number], replace(condition, right=condition.right - 1), *guard[number + 1 :])


def _fields(statement):
    """Each kind of fault, with the fields that plant it."""
    match statement:
        case nest.Let(name, dtype, value):
            yield from (("wrong step", {"value": other}) for other in _nudged(value) if name != "lead")
            yield from [("shifted access", {"value": value + 1})] * (name in ("row", "col", "term", "lead"))
            yield from [("narrow index", {"dtype": DType.I32})] * (dtype is DType.I64)
        case nest.Loop(name, _, start, stop, step):
            kind = "wrong split count" if name == "other" else "wrong loop bound"
            yield from ((kind, change) for change in ({"stop": stop - 1}, {"stop": stop + step}, {"start": start + 1}))
            yield "wrong step", {"step": step + 1}
        case nest.Vectors(step=step, tail=tail):
            yield "wrong step", {"step": step + 1}
            yield from [("dropped tail", {"tail": ()})] * bool(tail)
        case nest.When(guard):
            yield from ((kind, {"guard": other}) for kind, other in _weakened(guard))
        case nest.Leave(inside=guard):
            yield from ((kind, {"inside": other}) for kind, other in _weakened(guard))
        case nest.Pack(kept=guard) | nest.Run(kept=guard):
            yield from ((kind, {"kept": other}) for kind, other in _weakened(guard))
        case nest.Load(spread=spread) | nest.Save(spread=spread):
            for part in ("whole", "each"):
                for kind, other in _weakened(getattr(spread, part)):
                    yield kind, {"spread": replace(spread, **{part: other})}
            if pieces := spread.pieces:
                shifted = replace(pieces, start=pieces.start + pieces.width)
                yield "shifted access", {"spread": replace(spread, pieces=shifted)}
        case nest.Compute(reads=reads):
            for read in reads:
                changes = [(kind, replace(read, guard=other)) for kind, other in _weakened(read.guard)]
                changes += [("wrong stride", replace(read, stride=read.stride + 1))] if read.stride else []
                yield from ((kind, {"reads": tuple(new if r is read else r for r in reads)}) for kind, new in changes)
        case nest.Write(stride=int(stride)) if stride:
            yield "wrong stride", {"stride": stride + 1}
        case nest.Fetch(limits=limits):
            yield from (("dropped clamp", {"limits": limits[:n] + limits[n + 1 :]}) for n in range(len(limits)))
        case nest.Persist():
            yield "dropped barrier", {"alternates": False}
        case nest.Area(memory=nest.Memory.SHARED, start=start) if start:
            yield from (("overlapping shared offsets", {"start": other}) for other in (0, start - 16))
        case nest.Put(cell=cell) | nest.Get(cell=cell) | nest.Keep(cell=cell) | nest.Recall(cell=cell):
            yield "wrong slot", {"cell": replace(cell, index=(*cell.index[:-1], cell.index[-1] + 1))}
        case nest.Shuffle(width=width) if width > 1:
            yield "dropped merge", {"width": width // 2}
        case nest.Copy(plane=plane, x=x, y=y):
            yield from (("shifted access", change) for change in ({"x": x + 16}, {"y": y + 1}))
            yield "shifted access", {"plane": replace(plane, start=plane.start + statement.unit)}
        case nest.Patch(terms=terms):
            yield "wrong loop bound", {"terms": terms - 1}
        case nest.Span(ends=(top, _)):
            yield "wrong mask", {"ends": (top, top)}


def _bodies(body):
    """Each with its kind of fault, and what was changed."""
    for number, statement in enumerate(body):

        def with_(*new, number=number):
            return (*body[:number], *new, *body[number + 1 :])

        name = " ".join(filter(None, [type(statement).__name__, getattr(statement, "name", "")]))
        if isinstance(statement, nest.Barrier):
            yield "dropped barrier", f"{name} {statement.kind}", with_()
        if isinstance(statement, nest.Fold):
            yield "dropped merge", name, with_()
        if isinstance(statement, nest.Add | nest.Count):
            yield "repeated term", name, with_(statement, statement)
        for kind, change in _fields(statement):
            yield kind, f"{name}: {', '.join(change)}", with_(replace(statement, **change))
        for part in (field.name for field in fields(statement) if field.name in ("body", "tail")):
            for kind, text, inner in _bodies(getattr(statement, part)):
                yield kind, text, with_(replace(statement, **{part: inner}))


def _nests(own):
    yield from ((kind, text, replace(own, body=body)) for kind, text, body in _bodies(own.body))
    constants = dict(own.template.constants) if own.template else {}
    for name, kind, step in (
        ("split", "wrong split count", 1),
        ("rows", "wrong step", 64),
        ("stages", "short memory", 4),
    ):
        if name in constants:
            changed = tuple((constants | {name: constants[name] + step}).items())
            yield kind, f"constant {name}", replace(own, template=replace(own.template, constants=changed))


def _launches(launch, own):
    if launch.max_blocks > 1 and not own.template:
        yield "wrong grid", "one block fewer", replace(launch, blocks=launch.blocks - launch.cluster)
        yield "wrong grid", "one block more", replace(launch, blocks=launch.blocks + launch.cluster)
    if launch.shared_bytes:
        yield "short memory", "shared bytes", replace(launch, shared_bytes=launch.shared_bytes // 2)


def changed(plan, **cached):
    """`plan`, with other values for what it works out."""
    mutant = replace(plan)
    mutant.__dict__.update(cached)
    return mutant


def narrowed(plan):
    """With every index in 32 bits."""
    kernels = tuple(map(copy.copy, plan.kernels))
    for kernel in kernels:
        kernel.widths = replace(kernel.widths, narrow=1 << 200)
    return replace(plan, kernels=kernels)


def every_mutant(plan):
    for kernel in plan.kernels:
        nests, launches = plan.nests[kernel], plan.launches(kernel)
        for number, (own, launch) in enumerate(zip(nests, launches, strict=True)):
            for kind, text, other in _nests(own):
                mutated = plan.nests | {kernel: (*nests[:number], other, *nests[number + 1 :])}
                yield Mutant(kind, f"{launch.entry}, {text}", changed(plan, nests=mutated))
            for kind, text, other in _launches(launch, own):
                table = {k: plan.launches(k) for k in plan.kernels}
                table[kernel][number] = other
                yield Mutant(kind, f"{launch.entry}, {text}", changed(plan, launches=table.__getitem__))
    for key, start in list(plan.scratch.items())[1:]:
        kind, place = ("short memory", start // 512 * 256) if key is None else ("overlapping scratch", ZERO)
        yield Mutant(kind, "scratch", changed(plan, scratch=plan.scratch | {key: place}))
    yield Mutant("narrow index", "every index", narrowed(plan))


def mutants(plan, count, seed=0):
    """Up to `count` of them, taking the kinds in turn."""
    generator, by_kind = random.Random(seed), defaultdict(list)
    for mutant in every_mutant(plan):
        by_kind[mutant.kind].append(mutant)
    ranked = [pair for found in by_kind.values() for pair in enumerate(generator.sample(found, len(found)))]
    generator.shuffle(ranked)
    return [mutant for _, mutant in sorted(ranked, key=lambda pair: pair[0])[:count]]
