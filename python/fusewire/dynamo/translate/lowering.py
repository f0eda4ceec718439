"""Writes FX nodes as one fusion. The tables of ops are in the lower_* modules.

Each node's value is rounded to the node's dtype, as if it were stored. Within a node's rule, and
within a decomposition, halves are widened to f32.
"""

import operator
import re
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import sympy
import torch
from torch.fx import Graph, Node
from torch.utils._sympy import functions

from fusewire.builder import Builder, Size, Value, size_formula
from fusewire.dtypes import BY_COMMON_NAME, FLOATS, HALVES, holds, widened
from fusewire.dynamo.decompositions.accumulating import REASONS
from fusewire.dynamo.layouts import is_strided, stride_order, unusual_strides
from fusewire.dynamo.nodes import (
    SYMBOLIC,
    example,
    hint,
    is_bookkeeping,
    is_tensor,
    is_update,
    users_line,
)
from fusewire.dynamo.translate import casts
from fusewire.errors import UnsupportedError

INDEXING = re.compile(r" = (index_select|gather|index_copy|index_add|scatter|scatter_add)\(.*")

Rule = TypeVar("Rule", bound=Callable[..., Value])
RULES: dict[Any, Callable[..., Value]] = {}  # by op: takes a Lowering and the op's arguments


def lowers(namespace: Any, names: str) -> Callable[[Rule], Rule]:
    """`names` are like "add.Tensor neg"."""

    def register(rule: Rule) -> Rule:
        for name in names.split():
            packet, _, overload = name.partition(".")
            if hasattr(namespace, packet):
                RULES[getattr(getattr(namespace, packet), overload or "default")] = rule
        return rule

    return register


def dtype_of(dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    if name not in BY_COMMON_NAME:
        raise UnsupportedError(f"Fusewire lacks the dtype {name}")
    return BY_COMMON_NAME[name]


def require_plain(tensor: Any) -> None:
    if not is_strided(tensor):
        raise UnsupportedError("it is not on strided tensors")
    if tensor.is_neg() or tensor._is_zerotensor():
        raise UnsupportedError("a tensor's memory does not hold its values")
    dtype_of(tensor.dtype)


class Extent(NamedTuple):
    """Where a call gives a symbol: a node that is a number, or an axis of one that is not."""

    source: Node
    axis: int | None

    @property
    def number(self) -> Any:
        given = example(self.source)
        return given if self.axis is None else given.shape[self.axis]


def find_symbols(graph: Graph) -> dict[sympy.Expr, Extent]:
    """An input gives each, unless it depends on data. Then it comes from the op that finds it."""
    symbols: dict[sympy.Expr, Extent] = {}
    for node in graph.nodes:
        if is_bookkeeping(node) and node.target is not operator.getitem:
            continue
        sizes = enumerate(example(node).shape) if is_tensor(node) else [(None, example(node))]
        for axis, size in sizes:
            is_symbol = isinstance(size, torch.SymInt) and size.node.expr.is_Symbol
            if is_symbol and (node.op == "placeholder" or hint(size) is None):
                symbols.setdefault(size.node.expr, Extent(node, axis))
    return symbols


class Lowering:
    def __init__(
        self,
        symbols: dict[sympy.Expr, Extent],
        device: torch.device,
        copied: Mapping[Node, Container[str]],
    ) -> None:
        """A node is worked out again on the devices that `copied` gives it, or else is an input."""
        self.b = Builder("fusion")
        self.symbols, self.device, self.copied = symbols, device, copied
        self.inputs: list[Node | Extent | None] = []  # None is the seed
        self.examples: list[str] = []  # the lines of a `call` block
        self.names: dict[sympy.Expr, str] = {}
        self.values: dict[Node, Value] = {}
        self.tuples: dict[Node, list[Value]] = {}  # of the ops that have several results
        self.unrounded: dict[Value, Value] = {}  # the f32 that each half was cast from
        self.lookups: list[str] = []  # the user's line for each indexing op of the text
        self.node: Node  # being lowered

    # The node being lowered

    @property
    def dtype(self) -> str:
        return dtype_of(example(self.node).dtype)

    @property
    def wide(self) -> str:
        return widened(self.dtype)

    @property
    def shape(self) -> list[Size]:
        return self.sizes(example(self.node).shape)

    # Sizes

    def _name(self, symbol: sympy.Expr, line: str) -> str:
        name = self.names[symbol] = f"n{len(self.names)}"
        if (value := hint(self.symbols[symbol].number)) is not None:  # or else the core picks one
            self.examples.append(f"{line} {name} = {value}")
        return name

    def _spell(self, e: sympy.Expr) -> Size:
        if e.is_Integer:
            return int(e)
        if e in self.symbols:
            if e not in self.names:
                self.b.input(self._name(e, "scalar"), "i64", None)
                self.inputs.append(self.symbols[e])
            return self.names[e]
        if e.is_Symbol:
            raise UnsupportedError("a size does not follow from the inputs' shapes")
        parts = [f"({self._spell(argument)})" for argument in e.args]
        if e.is_Add or e.is_Mul:
            return (" + " if e.is_Add else " * ").join(parts)
        if (e.is_Pow or isinstance(e, functions.PowByNatural)) and e.args[1] in range(1, 17):
            return " * ".join(parts[:1] * int(e.args[1]))
        if isinstance(e, functions.FloorDiv | functions.Mod | functions.PythonMod | sympy.Mod):
            is_quotient = isinstance(e, functions.FloorDiv)
            if not self._may_be_negative(e.args[1]):
                return (" // " if is_quotient else " % ").join(parts)
            # The text form divides only by what is positive.
            quotient = "({0} * max(min({1}, 1), -1)) // max({1}, -{1})"
            return (quotient if is_quotient else f"{{0}} - {{1}} * ({quotient})").format(*parts)
        if type(e).__name__ not in ("Min", "Max"):
            raise UnsupportedError(f"a size uses {type(e).__name__}")
        size: Size = parts[0]
        for part in parts[1:]:
            size = size_formula(type(e).__name__.lower() + "({0}, {1})", size, part)
        return size

    def _may_be_negative(self, e: sympy.Expr) -> bool:
        if not e.free_symbols:
            return bool(e < 0)
        number = self.symbols[next(iter(e.free_symbols))].number
        return bool(number.node.shape_env.bound_sympy(e).lower < 0)

    def size(self, argument: Any) -> Size:
        number = example(argument)
        return self._spell(number.node.expr) if isinstance(number, torch.SymInt) else int(number)

    def sizes(self, arguments: Sequence[Any]) -> list[Size]:
        return [self.size(argument) for argument in arguments]

    # Values

    def _add_input(self, node: Node) -> Value:
        given = example(node)
        shape: list[Size] | None = None
        if isinstance(given, (*SYMBOLIC, int, float)):
            dtype = "f64" if isinstance(given, torch.SymFloat | float) else "i64"
        else:
            require_plain(given)
            dtype = dtype_of(given.dtype)
            if given.device == self.device:
                # Scalars come first, since a tensor's type can only bind the sizes that it shows.
                exprs = [s.node.expr for s in given.shape if isinstance(s, torch.SymInt)]
                for e in exprs:
                    if e in self.symbols and e not in self.names and all(x.is_Atom for x in exprs):
                        self._name(e, "size")
                shape = self.sizes(given.shape)
            elif given.ndim > 0 or given.device.type != "cpu":
                raise UnsupportedError("it moves data between devices")
        name = f"x{len(self.inputs)}"
        self.inputs.append(node)
        if shape and None not in map(hint, given.shape) and (strides := unusual_strides(given)):
            self.examples.append(f"tensor {name} = view({name}, strides={strides})")
        return self.b.input(name, dtype, shape)

    def value(self, node: Node) -> Value:
        if node not in self.values:
            is_here = self.device.type in self.copied.get(node, ())
            self.values[node] = self.lower(node) if is_here else self._add_input(node)
        return self.values[node]

    def operand(self, argument: Any, dtype: str) -> Value:
        number = example(argument)
        if (
            isinstance(number, torch.SymInt)
            and number.node.expr.free_symbols <= self.symbols.keys()
        ):
            return self.convert(self.b.op("size", self.size(number)), dtype)
        if isinstance(argument, Node):
            return self.convert(self.value(argument), dtype)
        if not isinstance(argument, int | float):
            raise UnsupportedError(f"it has an argument of type {type(argument).__name__}")
        if type(argument) is int and dtype not in (*FLOATS, "bool") and not holds(dtype, argument):
            raise UnsupportedError(f"a number does not fit in {dtype}")
        return casts.constant(self.b, argument, dtype)

    def convert(self, x: Value, dtype: str) -> Value:
        result = casts.cast(self.b, x, dtype, self.device)
        if dtype in HALVES and x.dtype == "f32":
            self.unrounded[result] = x
        return result

    def promoted(self, argument: Any) -> Value:
        """An operand as an op computes with it: cast to the result's dtype, and then widened."""
        return self.b.cast(self.operand(argument, self.dtype), self.wide)

    def index(self, op: str, *operands: Value, **attributes: Any) -> Value:
        value = self.b.op(op, *operands, **attributes)
        axes = 1 if attributes.get("flat") else len(attributes.get("dims", [0]))
        # Several indices are each checked by a `gather`, which the text shows.
        self.lookups += [users_line(self.node)] * (1 if axes == 1 else 1 + axes)
        return value

    def random_stream(self) -> tuple[Value, Value]:
        if self.b.seed_position is None:
            self.inputs.append(None)
        return self.b.random_stream()

    def _require_sizes(self, node: Node) -> None:
        for size in (s for s in example(node).shape if isinstance(s, torch.SymInt)):
            sources = [self.symbols.get(symbol) for symbol in size.node.expr.free_symbols]
            if hint(size) is None and not all(x and x.source is not node for x in sources):
                raise UnsupportedError("its result's size depends on data")
            if sources and hint(size) == 1:
                raise UnsupportedError("it depends on whether a size is 1")

    def lower(self, node: Node, rule: Callable[..., Value] | None = None) -> Value:
        if node.target not in RULES:
            raise UnsupportedError(REASONS.get(node.target, "Fusewire has no such op"))
        given = example(node)
        require_plain(given)
        self._require_sizes(node)
        outer, self.node = getattr(self, "node", node), node
        value = (rule or RULES[node.target])(self, *node.args, **node.kwargs)
        if value.dtype not in (self.dtype, self.wide) or value.rank != given.ndim:
            raise UnsupportedError("its result has a type that Fusewire would not give it")
        # Later ops broadcast along the axes that PyTorch knows to be 1.
        known = [
            hint(s) if not isinstance(s, torch.SymInt) or s.node.expr.is_Integer else None
            for s in given.shape
        ]
        if not is_update(node):
            value = self.b.reshape(
                value, [own if k is None else k for own, k in zip(value.shape, known, strict=True)]
            )
        value = self.convert(value, self.dtype)
        self.node = outer
        self.values[node] = value
        return value

    def output(self, node: Node) -> None:
        value = self.value(node)
        order = stride_order(example(node))
        if order != sorted(order, reverse=True):
            value = self.b.op("stride_order", value, stride_order=order)
        self.b.graph.output(value.id)

    def text(self) -> str:
        """A message about a bad index quotes the op's line, which therefore names the user's."""
        lines = (" ".join(line.split()) for line in self.lookups)
        return INDEXING.sub(lambda op: f"{op[0]}  # {next(lines, '')}", self.b.graph.text())

    def example_text(self) -> str:
        """The fusion, with the traced sizes and strides in its `call` block."""
        lines = "".join(f"  {line}\n" for line in self.examples)
        return f"{self.b.graph.text()}call {{\n{lines}}}\n"
