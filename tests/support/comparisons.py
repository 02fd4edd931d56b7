"""A comparison of two arms on one space, with markup in its names."""

from cotensor_world.comparisons import Allotment, Arm, Comparison, FrozenSpace, Material

MARKUP = "<img src=x onerror=alert(1)></script>"
SPACE = FrozenSpace(
    label=MARKUP, material=0, part=0, objectives=("latency", "area"), limits={"area": 4}, points=None, front=()
)
COMPARISON = Comparison(
    owner="",
    materials=(Material(name=MARKUP),),
    spaces=(SPACE,),
    priors=(),
    position=0,
    arms=(Arm(name="first", search="guided"), Arm(name=MARKUP, search="random")),
    seeds=2,
    allotment=Allotment(evaluations=3, tokens=1, batch=1),
)
