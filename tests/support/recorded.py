"""Simulated campaigns in a real ledger, as if this machine's tools had measured them."""

from contextlib import closing
from functools import cache
from itertools import groupby

from cotensor_store.database import Database
from cotensor_store.home import Home
from cotensor_store.writer import Writer
from cotensor_tools.targets import TOOLCHAINS
from cotensor_world.analysis import structure
from cotensor_world.records import AUTHORITY, Opened, Status, Stopped
from support.regions import campaign
from support.simulated import DEVICE, Simulated, true_time

REGIONS = {
    "rms": "y = x * rsqrt(mean(x * x, axis=-1, keepdims=True) + 1e-5)",
    "centre": "y = x - mean(x, axis=-1, keepdims=True)",
    "peak": "y = x / max(abs(x), axis=-1, keepdims=True)",
    "rms-again": "y = x * rsqrt(mean(x * x, axis=-1, keepdims=True) + 1e-6)",
    "unit": "y = x / sum(abs(x), axis=-1, keepdims=True)",
}
PINS = {
    "fusion": "full",
    "cluster": 1,
    "split": 1,
    "unroll": 1,
    "streaming": False,
    "keep": "reread",
}
PINS |= {"threads": [128, 256, 512, 1024], "vector": [2, 4, 8], "rows": [1, 2, 4]}
POINTS = 36


def text_of(region, rows, **settings):
    return campaign({"x": f"bf16[{rows}, 4096]"}, REGIONS[region], name=region, space=PINS, **settings)


class Kept(Simulated):
    def __init__(self, *arguments, **options):
        self.records = []
        super().__init__(*arguments, **options)

    def add(self, record):
        self.records.append(record)
        super().add(record)


@cache
def _records(region, rows, times, versions, evaluations, device):
    tools = TOOLCHAINS["cuda"].versions() | dict(versions)
    run = Kept(
        text_of(region, rows), times=times, versions=tools, search="random", evaluations=evaluations, device=device
    )
    started, *rest = run.records
    structures = tuple(structure(source.region) for source in run.contract.sources.values())
    ending = Stopped(status=Status.INCONCLUSIVE, reason="it is simulated")
    return [Opened(contract=run.contract), started.model_copy(update={"structures": structures}), *rest, ending]


def append(name, records):
    with closing(Database(Home.default())) as database:
        for role, some in groupby(records, lambda record: AUTHORITY[record.kind]):
            Writer(database, role).append(name, list(some))


def record(name, region, rows=4096, times=true_time, evaluations=POINTS, device=DEVICE, **versions):
    """`name` is the campaign's id."""
    append(name, _records(region, rows, times, tuple(versions.items()), evaluations, device))
    return name
