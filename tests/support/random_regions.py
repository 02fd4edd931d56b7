"""Seeded random regions: any mix of elementwise work, broadcasts, views and reductions, with several outputs."""

import random

from cotensor_world.errors import InputError
from cotensor_world.indices import can_be_valid
from support.regions import campaign, read

_UNARY = [
    *(
        f"{name}({{}})"
        for name in (
            "tanh",
            "erf",
            "sigmoid",
            "sin",
            "cos",
            "abs",
            "relu",
            "gelu",
            "silu",
            "round",
            "bf16",
            "f16",
            "i8",
            "i32",
        )
    ),
    *("-{}", "exp(-abs({}))", "log(abs({}) + 1)", "sqrt(abs({}))", "rsqrt({0} * {0} + 1)", "{} ** 2", "abs({}) ** 1.5"),
    *("clip({}, -1, 2)", "{} * 3", "{} // 2", "({} > 0)", "{} * alpha", "i32({}) >> 1", "i8({}) & 21", "~i8({}) | 2"),
]
_BINARY = [
    "{} + {}",
    "{} - {}",
    "{} * {}",
    "{} / (abs({}) + 1)",
    "maximum({}, {})",
    "minimum({}, {})",
    "where({0} <= {1}, {0}, 0.5)",
]
_ALONG = [
    "softmax({0}, {1})",
    "{0} - mean({0}, axis={1}, keepdims=True)",
    "mean(({0} - mean({0}, axis={1}, keepdims=True)) ** 2, axis={1}, keepdims=True)",
    "{0} / (max(abs({0}), axis={1}, keepdims=True) + 1)",
    *(
        f"{name}({{0}}, axis={{1}}, keepdims={keep})"
        for name in ("sum", "mean", "max", "min", "argmax")
        for keep in (True, False)
    ),
]
_VIEWS = [
    *(
        "{}[..., ::2]",
        "{}[::-1]",
        "{}[..., ::-1]",
        "{}[..., 1:]",
        "{}[:-1]",
        "{}[0]",
        "{}[..., -1]",
        "{}[..., None]",
        "{}[..., 2:7:3]",
    ),
    *(
        "{}.T",
        "{}.mT",
        "transpose({}, (1, 0, 2))",
        "reshape({}, -1)",
        "reshape({}, (-1, 4))",
        "reshape({0}, ({0}.shape[0], -1))",
    ),
    *(
        "concatenate([{0}, {1}], axis=-1)",
        "concatenate([{0}, -{0}])",
        "stack([{0}, {1}], axis=-1)",
        "stack([{0}, {1}])",
    ),
    *("{0} + arange({0}.shape[-1])", "{0} @ {1}.mT", "{0} * {0}.shape[0]"),
]
_TAKES = [
    *(f"take({{0}}, {index}, {axis})" for index in ("i", "i", "j", "k", "j[0] + 3") for axis in (0, 0, -1, 1, None)),
    *("take({0}, take(i, j), 0)", "take({0}, argmax({1}, -1), -1)", "take({0}, i[::-1] // 2, -1)"),
]


def random_region(seed, takes=False):
    """A campaign's text."""
    generator = random.Random(seed)
    choose = generator.choice
    tuned = {"a": choose([2, 5, 16, 37]), "b": choose([3, 8, 64, 100, 256, 515]), "c": choose([4, 6, 16])}
    dims = {name: choose([value, {"min": 2, "max": value * 2 + 1}]) for name, value in tuned.items()}
    axes = choose(["a, b", "a, b", "b, a", "a, c, b", "c, b, a"]).split(", ")
    dims = {name: dims[name] for name in axes}
    types = ["f32", "f32", "bf16", "bf16", "f16", "i8", "bool"]
    inputs = {
        "x": f"{choose(types[:5])}[{', '.join(axes)}]",
        "z": f"{choose(types)}[{', '.join(axes)}]",
        "w": f"{choose(types)}[{axes[-1]}]",
        "alpha": {"type": "f32", "min": 0.5, "max": 2},
    }
    if takes:
        inputs |= {"i": f"{choose(['i8', 'i32', 'i64'])}[{axes[0]}]", "j": f"i32[3, {axes[-1]}]", "k": "i32"}
    names, lines = ["w", "z", "x"], []

    def text(outputs):
        return campaign(inputs, "\n".join(lines), outputs, dims, [{name: tuned[name] for name in axes}])

    steps = generator.randint(2, 8)
    while len(lines) < steps:
        first, second = choose(names[-3:]), choose(names)
        template = choose(choose([_UNARY, _BINARY, _ALONG, _ALONG, _VIEWS, *[_TAKES] * 3 * takes]))
        second = choose(["-1", "-1", "0", "1", "(0, -1)", "(-2, -1)"]) if template in _ALONG else second
        lines.append(f"t{len(lines)} = {template.format(first, second)}")
        try:
            (task,) = read(text({f"t{len(lines) - 1}": "f32"})).tasks
            small = max(node.elements.bounds(task.region.signature.dims)[1] for node in task.region.nodes) < 400_000
            small &= can_be_valid(task.region.signature, task.region.takes, task.shape)
        except InputError:
            small = False
        if small:
            names.append(f"t{len(lines) - 1}")
        else:
            lines.pop()
    chosen = {names[-1], *generator.sample(names[3:], generator.randint(0, 2))}
    return text({name: choose(["f32", "f32", "f32", "bf16", "f16", "i8", "i64"]) for name in sorted(chosen)})
