"""Reads the region language. The text has Python's syntax, and is parsed, never executed."""

import ast
import inspect
import math
import operator
import re
import textwrap
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from cotensor_world.dtypes import DType
from cotensor_world.errors import InputError, excerpt, suggest
from cotensor_world.language.builder import Builder, Operand
from cotensor_world.language.functions import FUNCTIONS, operand, power, size_of, transpose, whole
from cotensor_world.language.indexing import Span, Subscript, subscript
from cotensor_world.region import Node, Op
from cotensor_world.sizes import Range, Size

MAX_COMPUTE_CHARACTERS, MAX_SIZE_TERMS = 32_768, 16
_BINARY: dict[type[ast.operator], tuple[Op, Callable[[Any, Any], Operand]]] = {
    ast.Add: (Op.ADD, operator.add),
    ast.Sub: (Op.SUB, operator.sub),
    ast.Mult: (Op.MUL, operator.mul),
    ast.Div: (Op.DIV, operator.truediv),
    ast.FloorDiv: (Op.FLOORDIV, operator.floordiv),
    ast.Pow: (Op.POW, lambda a, b: a**b if isinstance(b, int) and 0 <= b < 64 else math.pow(a, b)),
    ast.RShift: (Op.SHIFT, operator.rshift),
    ast.BitAnd: (Op.AND, operator.and_),
    ast.BitOr: (Op.OR, operator.or_),
}
_COMPARE: dict[type[ast.cmpop], tuple[Op, int]] = {
    ast.Lt: (Op.LT, 1),
    ast.LtE: (Op.LE, 1),
    ast.Gt: (Op.LT, -1),
    ast.GtE: (Op.LE, -1),
    ast.Eq: (Op.EQ, 1),
    ast.NotEq: (Op.EQ, 1),
}
_REMEDIES: dict[type[ast.AST], str] = {
    ast.IfExp: "Use where(condition, a, b)",
    ast.BoolOp: "Use & and |, with each comparison in parentheses",
    ast.Compare: "Compare two values at a time, with < <= > >= == or !=",
    ast.BinOp: "The operators are + - * / // ** @ >> & |",
    ast.UnaryOp: "Use ~ for not",
    ast.Attribute: "The attributes are .T, .mT and .shape",
}
_TYPE = re.compile(r"\s*(\w+)\s*(?:\[(.*)\])?\s*", re.DOTALL)


def parse_dtype(name: str) -> DType:
    for dtype in DType:
        if name == dtype:
            return dtype
    spelled = [dtype for dtype in DType if dtype.array_name == name]
    raise InputError(f"unknown type {excerpt(name)}", f"Write {spelled[0]}" if spelled else suggest(name, DType))


def _syntax(text: str) -> ast.Module:
    if len(text) > MAX_COMPUTE_CHARACTERS:
        raise InputError(f"the text has over {MAX_COMPUTE_CHARACTERS} characters", "Split the region")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(textwrap.dedent(text))
    except SyntaxError as error:
        remedy = "Write one 'name = expression' a line, in NumPy's syntax, under 'compute: |'"
        raise InputError(f"syntax error: {error.msg}", remedy, line=error.lineno) from None
    except (ValueError, RecursionError, MemoryError):
        raise InputError("the text is nested too deeply, or is not text", "Name its parts on separate lines") from None


class Scope:
    """The names of one region, and the evaluation of its text into nodes."""

    def __init__(self, dims: Mapping[str, Range], tf32: bool = False) -> None:
        self.builder = Builder(dims, tf32)
        self.labels: dict[Node, str] = {}
        self.names: dict[str, object] = {
            name: known.min if known.min == known.max else Size.symbol(name, known.multiple_of)
            for name, known in dims.items()
        }

    def tensor_type(self, text: str) -> tuple[DType, tuple[Size, ...] | None]:
        """Read `bf16[tokens, 2 * hidden]`, or a bare `f32`, whose shape is None."""
        malformed = InputError(
            f"{excerpt(text)} is not a tensor type", "Write it as f32[rows, 128], or f32 for a scalar"
        )
        if not (found := _TYPE.fullmatch(text)):
            raise malformed
        dtype = parse_dtype(found[1])
        if found[2] is None:
            return dtype, None
        try:
            (statement,) = _syntax(f"[{found[2]}]").body
        except ValueError:
            raise malformed from None
        if not isinstance(statement, ast.Expr) or not isinstance(statement.value, ast.List):
            raise malformed
        for name in (node.id for node in ast.walk(statement) if isinstance(node, ast.Name)):
            if name not in self.builder.dims:
                raise InputError(
                    f"dimension '{name}' is unbounded: it is not under dims",
                    f"Declare it, as {name}: 4096 or {name}: {{min: 1, max: 4096}}",
                )
        shape = tuple(size_of(self._guarded(item)) for item in statement.value.elts)
        for size in shape:
            self.builder.require_positive(size, "an extent")
        return dtype, shape

    def run(self, text: str) -> None:
        """Bind every name that `text` assigns. An error's line counts from the start of `text`."""
        for statement in _syntax(text).body:
            try:
                self._statement(statement)
            except InputError as error:
                error.line = error.line or statement.lineno
                raise

    def _statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(targets, value):
                result = self._guarded(value)
                for target in targets:
                    self._bind(target, result)
            case ast.AugAssign(ast.Name() as target, op, value):
                self._bind(target, self._guarded(ast.copy_location(ast.BinOp(target, op, value), statement)))
            case _:
                raise InputError("only assignments are allowed", "Write each line as 'name = expression'")

    def _bind(self, target: ast.expr, value: object) -> None:
        match target:
            case ast.Name(name) if name in self.builder.dims:
                raise InputError(f"'{name}' is a dimension", "Give this value another name")
            case ast.Name(name):
                self.names[name] = value
                if isinstance(value, Node):
                    self.labels.setdefault(value, name)
            case ast.Tuple(items) if isinstance(value, tuple) and len(value) == len(items):
                for item, part in zip(items, value, strict=True):
                    self._bind(item, part)
            case _:
                raise InputError("only whole names can be assigned, one for each value", "Use where or concatenate")

    def _guarded(self, node: ast.expr) -> object:
        try:
            return self._value(node)
        except RecursionError:
            raise InputError("the expression is nested too deeply", "Name its parts on separate lines") from None

    def _value(self, node: ast.expr) -> object:
        try:
            value = self._evaluate(node)
            if isinstance(value, int) and abs(value) > 1 << 64:
                raise InputError("a whole number is beyond 64 bits", "Write it as a float, such as 1e30")
            if isinstance(value, Size) and value.constant is not None:
                return value.constant
            if isinstance(value, Size) and (len(value.terms) > MAX_SIZE_TERMS or len(str(value)) > 400):
                raise InputError("this expression over dimensions is too long", "Simplify it, or cast to f32 first")
            return value
        except InputError as error:
            error.line = error.line or node.lineno
            raise

    def _evaluate(self, node: ast.expr) -> object:
        builder = self.builder
        match node:
            case ast.Constant(int() | float() | str() | None as value):
                return value
            case ast.Name(name) if name in self.names:
                return self.names[name]
            case ast.Name("inf"):
                return math.inf
            case ast.Name(name):
                raise InputError(f"unknown name {excerpt(name)}", suggest(name, self.names))
            case ast.Tuple(items) | ast.List(items):
                return tuple(self._value(item) for item in items)
            case ast.UnaryOp(ast.UAdd(), inner):
                return self._operand(inner)
            case ast.UnaryOp(ast.USub(), inner):
                negated = self._operand(inner)
                return builder.apply(Op.NEG, negated) if isinstance(negated, Node) else -negated
            case ast.UnaryOp(ast.Invert(), inner):
                return builder.apply(Op.NOT, self._operand(inner))
            case ast.BinOp(left, ast.MatMult(), right):
                return builder.matmul(self._operand(left), self._operand(right))
            case ast.BinOp(left, op, right) if type(op) in _BINARY:
                return self._binary(*_BINARY[type(op)], self._operand(left), self._operand(right))
            case ast.Compare(left, [relation], [right]) if type(relation) in _COMPARE:
                comparison, direction = _COMPARE[type(relation)]
                result = builder.apply(comparison, *[self._operand(left), self._operand(right)][::direction])
                return builder.apply(Op.NOT, result) if isinstance(relation, ast.NotEq) else result
            case ast.Attribute(inner, "T" | "mT" | "shape" as attribute):
                return self._attribute(builder.lift(self._operand(inner)), attribute)
            case ast.Subscript(inner, index):
                return self._subscript(self._value(inner), index)
            case ast.Call(ast.Name(name), arguments, keywords):
                return self._call(name, arguments, keywords)
            case ast.Call(ast.Attribute(ast.Name(module), name)) if module not in self.names:
                raise InputError(f"unknown name {excerpt(module)}", f"Functions have no prefix: write {name}(...)")
            case ast.Call(ast.Attribute(inner, name), arguments, keywords):
                return self._call(name, [inner, *arguments], keywords)
        remedy = _REMEDIES.get(type(node), "Use tensors, numbers, operators and the language's functions")
        raise InputError(f"{excerpt(ast.unparse(node))} is not in the region language", remedy)

    def _operand(self, node: ast.expr) -> Operand:
        return operand(self._value(node))

    def _binary(self, op: Op, fold: Callable[[Any, Any], Operand], left: Operand, right: Operand) -> Operand:
        if isinstance(left, int | float) and isinstance(right, int | float):
            try:
                return fold(left, right)
            except (ArithmeticError, TypeError, ValueError) as error:
                raise InputError(f"this constant has no value: {error}", "Correct the numbers") from None
        if (
            op in (Op.ADD, Op.SUB, Op.MUL, Op.FLOORDIV)
            and isinstance(left, Size | int)
            and isinstance(right, Size | int)
        ):
            divisor = Size.of(right)
            if op is not Op.FLOORDIV or divisor.bounds(self.builder.dims)[0] > 0:
                return fold(Size.of(left), divisor)
        return power(self.builder, left, right) if op is Op.POW else self.builder.apply(op, left, right)

    def _attribute(self, node: Node, attribute: str) -> object:
        rank = len(node.shape)
        if attribute == "shape":
            return tuple(size if size.constant is None else size.constant for size in node.shape)
        if attribute == "mT" and rank < 2:
            raise InputError(".mT needs two axes or more", "Add one with [:, None]")
        return transpose(self.builder, node, None if attribute == "T" else (*range(rank - 2), rank - 1, rank - 2))

    def _subscript(self, value: object, index: ast.expr) -> object:
        if isinstance(value, tuple):
            if not -len(value) <= (position := whole(self._value(index))) < len(value):
                raise InputError(f"index {position} is outside a list of {len(value)}", "Use a smaller index")
            return value[position]
        items = index.elts if isinstance(index, ast.Tuple) else [index]
        return subscript(self.builder, self.builder.lift(operand(value)), [self._item(item) for item in items])

    def _item(self, node: ast.expr) -> Subscript:
        if isinstance(node, ast.Slice):
            start, stop, step = (part and self._value(part) for part in (node.lower, node.upper, node.step))
            first, last = (None if end is None else size_of(end) for end in (start, stop))
            return Span(first, last, 1 if step is None else whole(step))
        if isinstance(node, ast.Constant) and (node.value is None or node.value is ...):
            return node.value
        return size_of(self._value(node))

    def _call(self, name: str, arguments: list[ast.expr], keywords: list[ast.keyword]) -> Node:
        if name not in FUNCTIONS:
            raise InputError(f"unknown function {excerpt(name)}", suggest(name, FUNCTIONS))
        function = FUNCTIONS[name]
        values = [self._value(argument) for argument in arguments]
        named = {keyword.arg or "**": self._value(keyword.value) for keyword in keywords}
        signature = inspect.signature(function)
        try:
            signature.bind(self.builder, *values, **named)
        except TypeError as error:
            expected = [parameter for parameter in list(signature.parameters)[1:] if parameter != "more"]
            raise InputError(f"{name}: {error}", f"Call it as {name}({', '.join(expected)})") from None
        return function(self.builder, *values, **named)
