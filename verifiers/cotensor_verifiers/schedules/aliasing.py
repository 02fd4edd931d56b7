"""No element of an input is read after an output has been written over it, or while another thread may write it.

Which tensors share memory is taken from the signature, and not from the lowering. A load is safe if every store to
that memory is in a later stage. Otherwise its own stage must store to that very element, for the same point. By
`coverage` that store happens once, and no other touches the element. What is left is to show that it comes later.
"""

from collections.abc import Iterator

from cotensor_verifiers.schedules.launches import Doubt, Doubts, Launched
from cotensor_verifiers.schedules.polynomials import Facts, same
from cotensor_verifiers.schedules.subject import Subject
from cotensor_verifiers.schedules.touches import Touch
from cotensor_world.lowering.nests import statements as nest
from cotensor_world.lowering.scalars import Access, Buffer, Home, Store
from cotensor_world.lowering.stage import AnyStage


def check(subject: Subject) -> Doubts:
    for tensor in (tensor for tensor in subject.plan.region.signature.outputs if tensor.into):
        output = Buffer(tensor.name, Home.OUTPUT, tensor.dtype, tensor.shape)
        stages = [kernel.stage for kernel in subject.plan.kernels]
        first = min((stages.index(stage) for stage, _, _ in subject.writers[output]), default=len(stages))
        for launched in (launched for launched in subject.launches if stages.index(launched.stage) >= first):
            for load in _loads(subject, launched, Buffer(str(tensor.into), Home.INPUT, tensor.dtype, tensor.shape)):
                found = _store_over(subject, launched.stage, load.access, output)
                if isinstance(found, Doubt):
                    yield Doubt(f"{launched.launch.entry} reads `{tensor.into}` {found.text}", found.witness)
                else:
                    yield from _comes_first(subject, launched, load, found)


def _loads(subject: Subject, launched: Launched, buffer: Buffer) -> Iterator[Touch]:
    """A prefetch gives no value."""
    touches = (touch for touch in subject.touches[launched] if touch.access.buffer == buffer)
    return (touch for touch in touches if not isinstance(touch.site.statement, nest.Prefetch))


def _store_over(subject: Subject, stage: AnyStage, load: Access, output: Buffer) -> Store | Doubt:
    """The store that has, at every point, the element of the load."""
    doubt = Doubt(f"after an earlier stage has written `{output.name}` over it")
    for store in (store for store in subject.stores(stage) if store.access.buffer == output):
        if load.positions:
            return Doubt(f"at indices from data, while it writes `{output.name}` over it")
        box = subject.over(stage, (load.offset, store.access.offset))
        read, written = box.values
        text = f"at element {{}} while it writes `{output.name}` over it, at element {{}}"
        if (found := next(box.require(same([read], [written]), text, read, written), None)) is None:
            return store
        doubt = found
    return doubt


def _comes_first(subject: Subject, launched: Launched, load: Touch, store: Store) -> Doubts:
    name = load.access.buffer.name
    for other in (other for other in subject.launches if other.kernel is launched.kernel):
        if not (writes := [touch for touch in subject.touches[other] if touch.store == store]):
            continue
        if other is not launched:
            later = subject.launches.index(other) > subject.launches.index(launched)
            yield from launched.expect(later, f"reads `{name}` after {other.launch.entry} has written over it")
        elif launched.calls:
            yield from (doubt for write in writes for doubt in _in_one_strip(launched, load, write))
        else:
            yield from _in_one_thread(launched, load, writes)


def _same_element(load: Touch, point: Facts) -> Facts:
    """`point` is in the loops of `_loops`."""
    return same([load.point[loop] for loop in _loops(load)], point)


def _loops(load: Touch) -> list[str]:
    return [loop for loop in load.point if loop in load.access.offset.symbols]


def _in_one_thread(launched: Launched, load: Touch, writes: list[Touch]) -> Doubts:
    """With the same values of all its variables, and so in the same thread, a later statement makes the store.

    On a processor, it is also enough that a barrier lies before every such statement.
    """
    name, before = load.access.buffer.name, launched.before(load.site)
    doubts = [Doubt(f"{launched.launch.entry} reads `{name}` after it has written over it")]
    between = min((launched.before(write.site) for write in writes), key=len)[len(before) :]
    if not launched.on_gpu and any(site.statement == nest.Barrier(nest.Wait.THREADS) for site in between):
        return
    for write in (write for write in writes if write.site not in before):
        if (write.scope.worker, write.scope.persistent) == (load.scope.worker, load.scope.persistent):
            goals = write.scope.known + _same_element(load, tuple(write.point[loop] for loop in _loops(load)))
            text = f"reads an element of `{name}` that another thread, or an earlier step, may write over"
            doubts = doubts and list(launched.require(load.scope, goals, text))
    yield from doubts


def _in_one_strip(launched: Launched, load: Touch, write: Touch) -> Doubts:
    """A warp finishes a strip piece by piece, and its threads wait for each other before each piece leaves."""
    text = f"reads an element of `{load.access.buffer.name}` that another warp, or an earlier piece, may write over"
    if not load.scope.role is write.scope.role is nest.Role.FINISH:
        yield Doubt(f"{launched.launch.entry} {text}")
        return
    twin, strip = launched.twin(write.scope, "writer"), ("batch", "top", "left")
    both = load.scope.given(twin.facts + _same_element(load, twin.all(write.point[loop] for loop in _loops(load))))
    gap = twin(write.scope["next"]) - load.scope["next"] - int(write.site in launched.before(load.site))
    goals = same([load.scope[name] for name in strip], twin.all(write.scope[name] for name in strip))
    yield from launched.require(both, (*goals, gap), text)
