"""A run must not be quicker because another has already had its schedules lowered."""

import gc
from collections.abc import Callable
from functools import cache

_MODELS = ("cotensor_world.lowering.", "cotensor_world.accelerator.")


def forgetter() -> Callable[[], None]:
    """What empties the caches behind the cost models. They are found once, as that walks over every object."""
    kind = type(cache(int))
    caches = [some for some in gc.get_objects() if type(some) is kind and some.__module__.startswith(_MODELS)]

    def forget() -> None:
        for some in caches:
            some.cache_clear()

    return forget
