"""Pooling and its gradients."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from fusewire.builder import Value
from fusewire.dtypes import DTYPES, FLOATS
from fusewire.dynamo.decompositions.pooling import ADAPTIVE_MAX_POOL, MAX_POOL, for_each_axis
from fusewire.dynamo.nodes import aten, example, hint
from fusewire.dynamo.translate import axes
from fusewire.dynamo.translate.axes import Length, apply, known
from fusewire.dynamo.translate.lowering import RULES, Lowering, lowers
from fusewire.dynamo.translate.stencils import (
    Ranges,
    Sliding,
    Stage,
    Stencil,
    combined,
    in_stages,
    summed,
)
from fusewire.errors import UnsupportedError


class Windows(NamedTuple):
    """Of one axis."""

    forward: Stencil
    backward: Stencil
    sizes: Any  # what an average divides by: a length, or a vector with one for each window


def pooled_axes(rank: int, whole: Node, pooled: Node) -> list[tuple[int, Length, Length]]:
    """Each axis, with its length and its number of windows."""
    if known(example(pooled).numel() == 0):
        raise UnsupportedError("it has no windows")
    return [(at, example(whole).shape[at], example(pooled).shape[at]) for at in range(-rank, 0)]


def window_sizes(at: Lowering, w: Sliding, counts_padding: bool, ceil_mode: bool) -> Any:
    if (counts_padding or w.padding == 0) and not ceil_mode:
        return w.taps
    margin = w.padding if counts_padding else 0
    numbers = axes.positions(at, w.count, axes.index_dtype(w.length + 2 * w.taps))
    starts = apply(at, "sub", apply(at, "mul", numbers, w.step), w.padding)
    stops = apply(at, "minimum", apply(at, "add", starts, w.taps), w.length + margin)
    return at.b.op("sub", stops, apply(at, "maximum", starts, -margin))


def regular(
    rank: int, whole: Node, pooled: Node, kernel: Any, stride: Any, padding: Any, dilation: Any
) -> list[Sliding]:
    given = (for_each_axis(rank, x) for x in (kernel, stride or kernel, dilation, padding))
    rows = zip(pooled_axes(rank, whole, pooled), *given, strict=True)
    windows = [Sliding(*extents, *window) for extents, *window in rows]
    if any(known(w.length < w.dilation) for w in windows):
        raise UnsupportedError("a window may hold only padding")
    return windows


def shares(at: Lowering, axis: int, length: Length, count: Length) -> tuple[Ranges, Value]:
    """The elements that each of `count` equal shares of the axis touches, and how many they are."""
    scaled = apply(at, "mul", axes.positions(at, count, axes.index_dtype(length * count)), length)
    starts = apply(at, "div", scaled, count)
    stops = apply(at, "div", apply(at, "add", scaled, length + count - 1), count)
    is_static = all(isinstance(size, int) for size in at.sizes((length, count)))
    common = math.gcd(hint(length), hint(count)) if is_static else 1
    taps = (length + 2 * count - common - 1) // count
    return Ranges(axis, taps, starts, stops), at.b.op("sub", stops, starts)


def adaptive(at: Lowering, axis: int, length: Length, count: Length) -> Windows:
    if known(length % count == 0):
        size = length // count
        windows = Sliding(axis, length, count, size, size)
        return Windows(windows, windows.transposed(), size)
    ranges, sizes = shares(at, axis, length, count)
    return Windows(ranges, shares(at, axis, count, length)[0], sizes)


# Averages


def divided(at: Lowering, x: Value, windows: Sequence[Windows], divisor: Any) -> Value:
    def factor(w: Windows) -> Value:
        if not isinstance(w.sizes, Value):
            return at.operand(w.sizes, x.dtype)
        return axes.along(at, at.b.cast(w.sizes, x.dtype), w.forward.axis, x.rank)

    return apply(at, "div", x, divisor or axes.chain(at, "mul", [*map(factor, windows)]))


def average(at: Lowering, x: Node, windows: Sequence[Windows], divisor: Any = None) -> Value:
    return divided(at, summed(at, at.promoted(x), [w.forward for w in windows]), windows, divisor)


def spread(at: Lowering, gradient: Node, windows: Sequence[Windows], divisor: Any = None) -> Value:
    portions = divided(at, at.promoted(gradient), windows, divisor)
    return summed(at, portions, [w.backward for w in windows])


def averaging(
    rank: int,
    at: Lowering,
    whole: Node,
    pooled: Node,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> tuple[list[Windows], int | None]:
    return [
        Windows(w, w.transposed(), window_sizes(at, w, count_include_pad, ceil_mode))
        for w in regular(rank, whole, pooled, kernel, stride, padding, 1)
    ], divisor_override


def avg_pool(rank: int, at: Lowering, x: Node, *window: Any) -> Value:
    return average(at, x, *averaging(rank, at, x, at.node, *window))


def avg_pool_backward(rank: int, at: Lowering, gradient: Node, x: Node, *window: Any) -> Value:
    return spread(at, gradient, *averaging(rank, at, x, gradient, *window))


def adaptive_avg_pool(rank: int, at: Lowering, x: Node, output_size: Any) -> Value:
    return average(at, x, [adaptive(at, *axis) for axis in pooled_axes(rank, x, at.node)])


def adaptive_avg_pool_backward(rank: int, at: Lowering, gradient: Node, x: Node) -> Value:
    return spread(at, gradient, [adaptive(at, *axis) for axis in pooled_axes(rank, x, gradient)])


# Maxima


def flat_positions(at: Lowering, shape: Any, stencils: Sequence[Stencil], dtype: str) -> Value:
    """What each element's place along these axes adds to its index."""
    terms = []
    for axis in (stencil.axis for stencil in stencils):
        own = axes.along(at, axes.positions(at, shape[axis], dtype), axis, len(shape))
        terms.append(apply(at, "mul", own, math.prod(shape[axis:][1:])))
    return axes.chain(at, "add", terms)


def limits(dtype: str) -> tuple[float, float]:
    if dtype in FLOATS:
        return -math.inf, math.inf
    info = torch.iinfo(getattr(torch, DTYPES[dtype].common_name))
    return info.min, info.max


def maxima(at: Lowering, x: Node, gives_indices: bool, stencils: Sequence[Stencil]) -> Value:
    """An index is that of the last NaN, or else of the first maximum.

    That element has the least key, if a NaN's key is the complement of its index.
    """
    value, shape = at.value(x), example(x).shape
    dtype = axes.index_dtype(math.prod(shape[-len(stencils) :]))
    lowest, last = limits(value.dtype)[0], limits(dtype)[1]

    def complement(where: Value, key: Value) -> Value:
        return at.b.op("where", where, at.b.op("bitwise_not", key), key)

    def step(stage: Stage, value: Value, index: Value | None = None) -> list[Value]:
        taps = stage.read(at, value, lowest)
        top = combined(at, "maximum", taps)
        if not index:
            return [top]
        keys = [
            apply(
                at, "where", at.b.op("lt", tap, top), last, complement(at.b.op("isnan", tap), own)
            )
            for tap, own in zip(taps, stage.read(at, index, last), strict=True)
        ]
        key = combined(at, "minimum", keys)
        return [top, complement(apply(at, "lt", key, 0), key)]

    if not gives_indices:
        return in_stages(at, stencils, step, value)[0]
    flat = flat_positions(at, shape, stencils, dtype)
    return at.b.cast(in_stages(at, stencils, step, value, flat)[1], "i64")


def routed(at: Lowering, gradient: Node, indices: Node, stencils: Sequence[Stencil]) -> Value:
    """Each element sums the gradients of the windows that chose it."""
    shape = example(at.node).shape
    dtype = axes.index_dtype(math.prod(shape[-len(stencils) :]))

    def step(stage: Stage, amount: Value, index: Value) -> list[Value]:
        """Windows that differ only along these axes, and chose from one slab, chose one element."""
        start = flat_positions(at, shape, stage.stencils, dtype)
        slab = math.prod(shape[stage.stencils[-1].axis :][1:])
        terms, places = [], []
        for x, chosen in zip(stage.read(at, amount, 0), stage.read(at, index, -1), strict=True):
            place = at.b.op("sub", chosen, start)
            is_within = at.b.op("eq", axes.clamped(at, place, 0, slab - 1), place)
            is_within = at.b.op("eq", chosen, start) if known(slab == 1) else is_within
            terms.append(apply(at, "where", is_within, x, 0))
            places.append(apply(at, "where", is_within, place, -1))
        return [combined(at, "add", terms), combined(at, "maximum", places)]

    chosen = at.b.cast(at.value(indices), dtype)
    return in_stages(at, stencils, step, at.promoted(gradient), chosen)[0]


def max_pool(at: Lowering, x: Node, indices: Node | None, kernel: list[int], *window: Any) -> Value:
    return maxima(at, x, not indices, regular(len(kernel), x, at.node, kernel, *window[:3]))


def max_pool_backward(rank: int, at: Lowering, gradient: Node, x: Node, *rest: Any) -> Value:
    windows = regular(rank, x, gradient, *rest[:4])
    return routed(at, gradient, rest[-1], [w.transposed() for w in windows])


def adaptive_max_pool(at: Lowering, x: Node, indices: Node | None, output_size: list[int]) -> Value:
    pooled = pooled_axes(len(output_size), x, at.node)
    return maxima(at, x, not indices, [adaptive(at, *axis).forward for axis in pooled])


def adaptive_max_pool_backward(
    rank: int, at: Lowering, gradient: Node, x: Node, indices: Node
) -> Value:
    stencils = [adaptive(at, *axis).backward for axis in pooled_axes(rank, x, gradient)]
    return routed(at, gradient, indices, stencils)


RULES[MAX_POOL], RULES[ADAPTIVE_MAX_POOL] = max_pool, adaptive_max_pool
BY_RANK: dict[str, Callable[..., Value]] = {
    "avg_pool{}d": avg_pool,
    "avg_pool{}d_backward": avg_pool_backward,
    "_adaptive_avg_pool{}d": adaptive_avg_pool,
    "_adaptive_avg_pool{}d_backward": adaptive_avg_pool_backward,
    "max_pool{}d_with_indices_backward": max_pool_backward,
    "adaptive_max_pool{}d_backward": adaptive_max_pool_backward,
}
for name, rule in BY_RANK.items():
    for rank in 2, 3:
        lowers(aten, name.format(rank))(partial(rule, rank))
