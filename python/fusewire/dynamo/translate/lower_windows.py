"""Windows, diagonals and other strided parts of a tensor, padding with its own elements, and the
gradients of those."""

import math
from functools import partial
from typing import Any

import torch
from torch.fx import Node

from fusewire.builder import Value
from fusewire.dynamo.decompositions.pooling import for_each_axis
from fusewire.dynamo.layouts import stride_order
from fusewire.dynamo.nodes import Memories, aten, example, hint, is_tensor, is_view
from fusewire.dynamo.translate import axes
from fusewire.dynamo.translate.axes import Length, apply, known
from fusewire.dynamo.translate.lowering import Lowering, lowers
from fusewire.dynamo.translate.stencils import Sliding, overlap_added, summed
from fusewire.errors import UnsupportedError


def computed(at: Lowering, x: Node) -> Value:
    """The operand of an irregular view. A fusion reads such a view of an input by its strides."""
    if is_view(at.node) and any(node.op == "placeholder" for node in Memories().of(x)):
        raise UnsupportedError("it is a view of an input")
    return at.value(x)


def from_end(x: Node, dim: int) -> int:
    if example(x).ndim == 0:
        raise UnsupportedError("it has no axis")
    return int(dim % example(x).ndim - example(x).ndim)


# Windows


@lowers(aten, "unfold unfold_copy")
def unfold(at: Lowering, x: Node, dim: int, size: int, step: int) -> Value:
    axis = from_end(x, dim)
    windows = Sliding(axis, example(x).shape[axis], example(at.node).shape[axis - 1], size, step)
    return axes.moved(at, windows.read(at, computed(at, x), 0, unrolls=False)[0], 0, -1)


@lowers(aten, "unfold_backward")
def unfold_backward(at: Lowering, gradient: Node, _: Any, dim: int, size: int, step: int) -> Value:
    axis = from_end(at.node, dim)
    length, count = example(at.node).shape[axis], example(gradient).shape[axis - 1]
    taps = axes.moved(at, at.promoted(gradient), -1, axis)
    return overlap_added(at, taps, Sliding(axis, length, count, size, step))


def patches(image: Node, *given: Any) -> list[Sliding]:
    """From the kernel size, the dilation, the padding and the stride."""
    windows = []
    rows = zip((-2, -1), *(for_each_axis(2, x) for x in given), strict=True)
    for axis, size, dilation, padding, step in rows:
        length = example(image).shape[axis]
        count = (length + 2 * padding - dilation * (size - 1) - 1) // step + 1
        windows.append(Sliding(axis, length, count, size, step, dilation, padding))
    return windows


@lowers(aten, "im2col")
def im2col(at: Lowering, x: Node, *window: Any) -> Value:
    value = at.value(x)
    for windows in reversed(patches(x, *window)):
        (value,) = windows.read(at, value, 0, unrolls=False)
    return at.b.reshape(axes.moved(at, axes.moved(at, value, 0, -3), 0, -3), at.shape)


@lowers(aten, "col2im")
def col2im(at: Lowering, x: Node, output_size: Any, *window: Any) -> Value:
    down, across = patches(at.node, *window)
    value = axes.split(at, at.promoted(x), -1, down.count, across.count)
    value = axes.split(at, value, -3, example(at.node).shape[-3], down.taps, across.taps)
    value = axes.moved(at, axes.moved(at, value, -3, -1), -4, -3)
    return overlap_added(at, overlap_added(at, value, across), down)


# Padding


def margins(widths: list[Any]) -> list[tuple[int, Length, Length]]:
    """Each axis that changes, with its widths before and after."""
    sizes = [*map(example, widths)]
    rows = [(-1 - at // 2, *sizes[at : at + 2]) for at in range(0, len(sizes), 2)]
    return [row for row in rows if not (known(row[1] == 0) and known(row[2] == 0))]


def extended(reflects: bool, at: Lowering, x: Node, widths: list[Any]) -> Value:
    """Each element is one read at a computed index. A `cat` would make three for each axis."""
    value = at.value(x)
    for axis, before, _ in margins(widths):
        last, count = example(x).shape[axis] - 1, example(at.node).shape[axis]
        numbers = axes.positions(at, count, axes.index_dtype(count + last))
        index = apply(at, "sub", numbers, before)
        if reflects:
            to_end = apply(at, "sub", last, at.b.op("abs", index))
            index = apply(at, "sub", last, at.b.op("abs", to_end))
        value = axes.picked(
            at, value, axis, index if reflects else axes.clamped(at, index, 0, last)
        )
    return value


def folded_back(reflects: bool, at: Lowering, gradient: Node, x: Node, widths: list[Any]) -> Value:
    """Adds each margin to the elements that it copied."""
    value = at.promoted(gradient)
    for axis, *given in margins(widths):
        length = example(x).shape[axis]
        before, after = (torch.sym_max(width, 0) for width in given)
        value = axes.padded(at, value, axis, before - given[0], after - given[1])
        terms = [axes.part(at, value, axis, before, length)]
        for is_first, start, width in (True, 0, before), (False, before + length, after):
            if known(width == 0):
                continue
            margin = axes.part(at, value, axis, start, width)
            if reflects:
                margin, gaps = at.b.op("flip", margin, dims=[axis]), (1, length - 1 - width)
            else:
                margin = summed(at, margin, [Sliding(axis, width, 1, width, width)])
                gaps = 0, length - 1
            terms.append(axes.padded(at, margin, axis, *(gaps if is_first else gaps[::-1])))
        value = axes.chain(at, "add", terms)
    return value


for name in "reflection", "replication":
    for rank in 1, 2, 3:
        lowers(aten, f"{name}_pad{rank}d")(partial(extended, name == "reflection"))
        lowers(aten, f"{name}_pad{rank}d_backward")(partial(folded_back, name == "reflection"))


# Diagonals


@lowers(aten, "diagonal diagonal_copy")
def diagonal(at: Lowering, x: Node, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    value, count = computed(at, x), example(at.node).shape[-1]
    pair = [dim1 % value.rank, dim2 % value.rank]
    value = at.b.op(
        "permute", value, dims=[*(d for d in range(value.rank) if d not in pair), *pair]
    )
    value = axes.part(at, value, -2, max(-offset, 0), count)
    line = axes.joined(at, axes.part(at, value, -1, max(offset, 0), count), -1)
    rows = axes.split(at, axes.padded(at, line, -1, 0, count), -1, count, count + 1)
    return at.b.select(rows, -1, 0)


def on_diagonal(
    at: Lowering, base: Value, elements: Node, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Value:
    down, across = from_end(at.node, dim1), from_end(at.node, dim2)
    shape, skipped = example(at.node).shape, max(-offset, 0)
    rest = shape[down] - skipped - example(elements).shape[-1]
    by_row = axes.padded(at, at.operand(elements, at.dtype), -1, skipped, rest)
    by_row = axes.stacked(at, axes.moved(at, by_row, -1, down + (down < across)), across, 1)
    dtype = axes.index_dtype(shape[down] + shape[across] + abs(offset))
    row, column = (
        axes.along(at, axes.positions(at, shape[axis], dtype), axis, len(shape))
        for axis in (down, across)
    )
    return at.b.op("where", at.b.op("eq", apply(at, "add", row, offset), column), by_row, base)


@lowers(aten, "diagonal_scatter")
def diagonal_scatter(at: Lowering, x: Node, elements: Node, *place: int) -> Value:
    return on_diagonal(at, at.value(x), elements, *place)


@lowers(aten, "diag_embed")
def diag_embed(at: Lowering, x: Node, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    return on_diagonal(at, at.b.constant(0, at.dtype), x, offset, dim1, dim2)


# Parts of a storage, which autograd takes for the gradient of a write to a view


def outermost_first(x: Node) -> list[int]:
    order = stride_order(example(x))
    return sorted(range(len(order)), key=lambda dim: -order[dim])


def storage_of(at: Lowering, x: Node) -> Value:
    """As a vector. Only that of a tensor that the graph made, and that fills it, is known."""
    given, reach = example(x), 1
    for dim in reversed(outermost_first(x)):
        is_next = known(given.shape[dim] == 1) or known(given.stride(dim) == reach)
        reach = reach * given.shape[dim] if is_next else 0
    holders = Memories().of(x)
    if any(node.op != "call_function" for node in holders) or not all(
        known(example(node).numel() == reach) for node in holders if is_tensor(node)
    ):
        raise UnsupportedError("it addresses storage that may hold more than its operand")
    return at.b.reshape(at.b.op("permute", at.value(x), dims=outermost_first(x)), [at.size(reach)])


def nested(sizes: list[Length], strides: list[Length]) -> list[int] | None:
    """The axes that are longer than 1, outermost first, if each lies within a step of the last."""
    dims = [dim for dim, size in enumerate(sizes) if not known(size == 1)]
    dims.sort(key=lambda dim: -hint(strides[dim]))
    reach = 1
    for dim in reversed(dims):
        if not known(reach <= strides[dim]):
            return None
        reach += (sizes[dim] - 1) * strides[dim]
    return dims


@lowers(aten, "as_strided as_strided_copy")
def as_strided(at: Lowering, x: Node, size: Any, stride: Any, storage_offset: Any = None) -> Value:
    sizes, strides = [*map(example, size)], [*map(example, stride)]
    value, length, start = storage_of(at, x), example(x).numel(), example(storage_offset or 0)
    dims = nested(sizes, strides)
    if dims is None:
        index = at.operand(start, "i64")
        for axis in range(-len(sizes), 0):
            own = axes.along(at, axes.positions(at, sizes[axis], "i64"), axis, len(sizes))
            index = apply(at, "add_alpha", index, own, strides[axis])
        return at.index("index_select", value, index, dim=0, wrap=False)
    for dim in dims:
        value = axes.padded(at, value, -1, -start, start + sizes[dim] * strides[dim] - length)
        value, length, start = axes.split(at, value, -1, sizes[dim], strides[dim]), strides[dim], 0
    value = at.b.select(value, -1, at.size(start))
    return at.b.reshape(at.b.op("permute", value, dims=[*map(dims.index, sorted(dims))]), at.shape)


@lowers(aten, "as_strided_scatter")
def as_strided_scatter(
    at: Lowering, x: Node, source: Node, size: Any, stride: Any, storage_offset: Any = None
) -> Value:
    sizes, strides = [*map(example, size)], [*map(example, stride)]
    base, start = storage_of(at, x), example(storage_offset or 0)
    dims = nested(sizes, strides)
    if dims is None or known(math.prod(sizes) == 0):
        raise UnsupportedError("the part that it writes is empty, or its axes may interleave")

    def laid_out(value: Value) -> Value:
        value = at.b.reshape(value, at.sizes([sizes[dim] for dim in sorted(dims)]))
        value = at.b.op("permute", value, dims=[*map(sorted(dims).index, dims)])
        value, length = axes.stacked(at, value, -1, 1), 1
        for dim in reversed(dims):
            value = axes.joined(at, axes.padded(at, value, -1, 0, strides[dim] - length), -1)
            length = sizes[dim] * strides[dim]
        return axes.padded(at, value, -1, start, example(x).numel() - start - length)

    part = at.operand(source, at.dtype)
    is_written = laid_out(at.b.expand(at.b.constant(True, "bool"), part.shape))
    order = outermost_first(x)
    whole = at.b.op("where", is_written, laid_out(part), base)
    whole = at.b.reshape(whole, [at.shape[dim] for dim in order])
    return at.b.op("permute", whole, dims=[*map(order.index, range(len(order)))])
