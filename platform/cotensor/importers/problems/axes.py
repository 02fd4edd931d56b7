"""Arithmetic over a definition's axes. It is parsed, never executed."""

import ast
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction

from cotensor_world.errors import InputError, excerpt, suggest

MAX_CHARACTERS, _MAX_BITS = 200, 128
_OPERATORS: dict[type[ast.AST], Callable[[Fraction, Fraction], Fraction | int | float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
_ALLOWED = (ast.BinOp, ast.UnaryOp, ast.UAdd, ast.USub, ast.Name, ast.Load, *_OPERATORS)


def parse(text: str) -> ast.expr | None:
    """None if it is anything but arithmetic on names and numbers."""
    try:
        tree = ast.parse(text.strip(), mode="eval").body if len(text) <= MAX_CHARACTERS else None
    except (SyntaxError, ValueError):
        return None

    def allowed(node: ast.AST) -> bool:
        return isinstance(node, _ALLOWED) or (isinstance(node, ast.Constant) and type(node.value) in (int, float))

    return tree if tree and all(map(allowed, ast.walk(tree))) else None


def names(tree: ast.expr) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def evaluate(tree: ast.expr, known: Mapping[str, int]) -> int:
    """A fraction that is left at the end is dropped."""
    try:
        return int(_value(tree, known))
    except (ZeroDivisionError, OverflowError, TypeError):
        cause = f"{excerpt(ast.unparse(tree))} divides by 0, or is no size"
        raise InputError(cause, "Correct the expression, or the sizes") from None


def _value(node: ast.expr, known: Mapping[str, int]) -> Fraction:
    match node:
        case ast.Name(id=name):
            if name not in known:
                raise InputError(f"an expression uses {excerpt(name)}, which is no axis", suggest(name, known))
            return Fraction(known[name])
        case ast.UnaryOp(op=sign, operand=operand):
            return _value(operand, known) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left=left, op=op, right=right):
            first, second = _value(left, known), _value(right, known)
            bits = max(first.numerator.bit_length(), first.denominator.bit_length())
            if bits > _MAX_BITS or (isinstance(op, ast.Pow) and abs(second) > _MAX_BITS):
                raise OverflowError
            return Fraction(_OPERATORS[type(op)](first, second))
    return Fraction(ast.literal_eval(node))
