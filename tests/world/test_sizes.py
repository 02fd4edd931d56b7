import itertools
import random

from cotensor_world.sizes import Range, Size

RANGES = {"a": Range(min=1, max=9), "b": Range(min=4, max=24, multiple_of=4)}
A, B = Size.symbol("a"), Size.symbol("b", 4)
POINTS = [{"a": a, "b": b} for a, b in itertools.product(range(1, 10), range(4, 25, 4))]


def expression(generator, depth):
    """A size, and the same expression as Python text."""
    if depth == 0:
        number = generator.randint(-7, 12)
        return generator.choice([(A, "a"), (B, "b"), (Size.of(number), f"({number})")])
    (left, left_text), (right, right_text) = (expression(generator, depth - 1) for _ in range(2))
    operator = generator.choice(["+", "-", "*", "//"])
    if operator == "//":
        right, right_text = generator.choice(
            [(Size.of(2), "2"), (Size.of(6), "6"), (A, "a"), (B - 1, "(b - 1)"), (A * B, "(a * b)")]
        )
    result = {"+": Size.__add__, "-": Size.__sub__, "*": Size.__mul__, "//": Size.__floordiv__}[operator](left, right)
    return result, f"({left_text} {operator} {right_text})"


def test_simplifying_keeps_values_bounds_and_multiples(seed):
    generator = random.Random(seed)
    for _ in range(20):
        size, text = expression(generator, 3)
        (low, high), multiple = size.bounds(RANGES), size.multiple(RANGES)
        for point in POINTS:
            value = eval(text, dict(point))
            assert size.at(point) == value == eval(str(size), dict(point)), text
            assert low <= value <= high and (value % multiple == 0 if multiple else value == 0), text
            assert size.substitute("a", Size.of(point["a"])).at(point) == value, text


def test_a_declared_multiple_divides_exactly():
    assert B // 2 * 2 == B
    assert A // 2 * 2 != A


def test_half_of_a_dimension_leaves_something():
    assert (A - A // 2).bounds(RANGES)[0] == 1
