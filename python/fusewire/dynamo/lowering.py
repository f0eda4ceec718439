"""Writes FX nodes as one fusion. The tables of ops are in the lower_* modules.

A value of a half dtype may be held in f32. It is rounded where it is stored, cast to a half,
compared or multiplied as a matrix.
"""

import math
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import sympy
import torch
from torch.fx import Graph, Node
from torch.utils._sympy import functions

from fusewire.builder import Builder, Size, Value, size_formula
from fusewire.dtypes import BY_COMMON_NAME, FLOATS, holds, widened
from fusewire.dynamo.nodes import SYMBOLIC, example, hint, is_tensor, is_update
from fusewire.errors import UnsupportedError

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
    if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided or tensor.is_nested:
        raise UnsupportedError("it is not on strided tensors")
    if tensor.is_neg() or tensor._is_zerotensor():
        raise UnsupportedError("a tensor's memory does not hold its values")
    dtype_of(tensor.dtype)


class Extent(NamedTuple):
    """Where a call gives a symbol: an input that is a number, or an axis of one that is not."""

    input: Node
    axis: int | None


def find_symbols(graph: Graph) -> dict[sympy.Expr, Extent]:
    symbols: dict[sympy.Expr, Extent] = {}
    for node in graph.find_nodes(op="placeholder"):
        sizes = enumerate(example(node).shape) if is_tensor(node) else [(None, example(node))]
        for axis, size in sizes:
            if (
                isinstance(size, torch.SymInt)
                and size.node.expr.is_Symbol
                and hint(size) is not None
            ):
                symbols.setdefault(size.node.expr, Extent(node, axis))
    return symbols


def stride_order(tensor: torch.Tensor) -> list[int]:
    """Each axis's place in memory. On a tie, the axis of one element is the inner."""
    sizes, strides = [*map(hint, tensor.shape)], [*map(hint, tensor.stride())]
    axes = range(tensor.ndim)
    order = sorted(axes, key=lambda axis: (strides[axis] or 0, sizes[axis] != 1, -axis))
    return [order.index(axis) for axis in axes]


def unusual_strides(tensor: torch.Tensor) -> list[int] | None:
    """Its strides at tracing, unless they are row-major or not known."""
    sizes, strides = [*map(hint, tensor.shape)], [*map(hint, tensor.stride())]
    if None in (*sizes, *strides):
        return None
    return None if strides == [math.prod(sizes[at + 1 :]) for at in range(len(sizes))] else strides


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
        source, axis = self.symbols[symbol]
        value = example(source) if axis is None else example(source).shape[axis]
        self.examples.append(f"{line} {name} = {hint(value)}")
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
            return (" // " if isinstance(e, functions.FloorDiv) else " % ").join(parts)
        if type(e).__name__ not in ("Min", "Max"):
            raise UnsupportedError(f"a size uses {type(e).__name__}")
        size: Size = parts[0]
        for part in parts[1:]:
            size = size_formula(type(e).__name__.lower() + "({0}, {1})", size, part)
        return size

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
        if shape and (strides := unusual_strides(given)):
            self.examples.append(f"tensor {name} = view({name}, strides={strides})")
        return self.b.input(name, dtype, shape)

    def value(self, node: Node) -> Value:
        """In its own dtype, or in f32 for a half."""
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
        return self.b.constant(argument, dtype)

    def rounded(self, argument: Any, dtype: str) -> Value:
        """As `operand`, but from the value that eager would have stored."""
        if not is_tensor(argument):
            return self.operand(argument, dtype)
        return self.convert(self.operand(argument, dtype_of(example(argument).dtype)), dtype)

    def convert(self, x: Value, dtype: str) -> Value:
        """PyTorch's casts wrap into the narrow integers, where Fusewire's saturate."""
        wraps = x.dtype in FLOATS and dtype in ("u8", "i8", "i16")
        return self.b.cast(self.b.cast(x, "i64") if wraps else x, dtype)

    def random_stream(self) -> tuple[Value, Value]:
        if self.b.seed_position is None:
            self.inputs.append(None)
        return self.b.random_stream()

    def lower(self, node: Node, rule: Callable[..., Value] | None = None) -> Value:
        if node.target not in RULES:
            raise UnsupportedError("Fusewire has no such op")
        given = example(node)
        require_plain(given)
        if any(
            isinstance(s, torch.SymInt) and s.node.expr.free_symbols and hint(s) in (1, None)
            for s in given.shape
        ):
            raise UnsupportedError("a size depends on data, or on whether it is 1")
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
        if any(is_update(user) and user.args[1] is node for user in node.users):
            value = self.b.cast(value, self.dtype)  # later ops see what the input will hold
        self.node = outer
        self.values[node] = value
        return value

    def output(self, node: Node) -> None:
        value = self.operand(node, dtype_of(example(node).dtype))
        order = stride_order(example(node))
        if order != sorted(order, reverse=True):
            value = self.b.op("stride_order", value, stride_order=order)
        self.b.graph.output(value.id)

    def example_text(self) -> str:
        """The fusion, with the traced sizes and strides in its `call` block."""
        lines = "".join(f"  {line}\n" for line in self.examples)
        return f"{self.b.graph.text()}call {{\n{lines}}}\n"
