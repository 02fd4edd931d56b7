"""Records for tests of the ledger, made without running a campaign."""

from cotensor_store.reader import Reader
from cotensor_store.writer import Writer
from cotensor_verifiers.signing import Signer
from cotensor_world.device import Cpu
from cotensor_world.records import (
    Built,
    Context,
    Judgement,
    Observation,
    Opened,
    Role,
    Status,
    Stopped,
    Tool,
    Verdict,
)
from cotensor_world.values import digest
from support.regions import campaign, read

CONTRACT = read(campaign({"x": "f32[4]"}, "y = x"))
DEVICE = Cpu(name="cpu", cores=1, simd_bytes=16, features="", core_cache_bytes=1, cache_bytes=1)
BUILT = Built(source=digest(b"source"), binary=digest(b"source"))


def observation(subject="variant"):
    context = Context(region="region", shape={}, device=DEVICE, versions={}, measured=())
    return Observation(tool=Tool.COMPILE, subject=subject, context=context, outcome=BUILT, seconds=0.1)


def verdict(signer, candidate="candidate"):
    empty = dict.fromkeys(("claims", "tasks", "tested_shapes", "not_checked"), ())
    names = {"campaign": "abc123", "contract": CONTRACT.terms, "candidate": candidate}
    judgement = Judgement(**names, **empty, device=DEVICE, versions={}, builds={"v": BUILT}, metrics={}, seed=0)
    return Verdict(signed=signer.sign(judgement))


def fill(database):
    """Eight events, the last two an observation and a verdict, and a blob, under a signed checkpoint."""
    owner, signer = Writer(database, Role.OWNER), Signer(database.home)
    signer.checkpoint(Reader(database))
    owner.append("abc123", [Opened(contract=CONTRACT)], blobs=[b"source"])
    owner.append("abd456", [Opened(contract=CONTRACT)])
    owner.append("abc123", [Stopped(status=Status.CANCELLED, reason=f"reason {n}") for n in range(4)])
    Writer(database, Role.WORKER).append("abc123", [observation()])
    Writer(database, Role.VERIFIER).append("abc123", [verdict(signer)])
    signer.checkpoint(Reader(database))
    return database


def execute(database, *statements):
    with database.session(writes=True) as session:
        for statement in statements:
            session.connection().exec_driver_sql(statement)


def contents(database):
    return [(row.sequence, row.campaign, row.key, row.body, row.hash) for row in Reader(database).rows()]
