"""Interpolation and its gradients, and sampling at a grid of points."""

import ctypes
import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.fx import Node

from fusewire.builder import Value, size_product
from fusewire.dtypes import FLOATS
from fusewire.dynamo.decompositions.composites import INTERPOLATIONS
from fusewire.dynamo.layouts import stride_order
from fusewire.dynamo.nodes import aten, example, hint, named_arguments
from fusewire.dynamo.translate import axes
from fusewire.dynamo.translate.axes import Length, apply, known
from fusewire.dynamo.translate.lowering import Lowering, lowers
from fusewire.dynamo.translate.stencils import (
    Covering,
    Ranges,
    Sliding,
    Stage,
    Stencil,
    combined,
    in_stages,
    stored,
)
from fusewire.errors import UnsupportedError

TAPS = {"nearest": 1, "nearest-exact": 1, "linear": 2, "cubic": 4}
SHARPNESS = -0.75  # of the cubic kernel
EXACT_POSITIONS = 2**21  # f32 arithmetic on a position is out by less than 1 for each so many


def weights(at: Lowering, taps: int, fraction: Value) -> list[Value]:
    """Of the 2 or 4 elements around a point, which lies that far past the last one before it."""

    def polynomial(x: Value, *coefficients: float) -> Any:
        total: Any = coefficients[0]
        for coefficient in coefficients[1:]:
            total = apply(at, "add", apply(at, "mul", x, total), coefficient)
        return total

    def near(x: Value) -> Any:
        return polynomial(x, SHARPNESS + 2, -SHARPNESS - 3, 0, 1)

    def far(x: Value) -> Any:
        return polynomial(apply(at, "add", x, 1), *(SHARPNESS * k for k in (1, -5, 8, -4)))

    rest = apply(at, "sub", 1, fraction)
    return [rest, fraction] if taps == 2 else [far(fraction), near(fraction), near(rest), far(rest)]


def in_f32(number: float) -> float:
    return ctypes.c_float(number).value


@dataclass(frozen=True)
class Resampling:
    """Of one axis. Positions are worked out in eager's precision, to choose eager's elements."""

    at: Lowering
    mode: str
    axis: int
    length: Length
    count: Length  # of results
    aligns_corners: bool
    scale: float | None

    @property
    def dtype(self) -> str:
        return "f32" if TAPS[self.mode] == 1 else self.at.wide

    @property
    def index_dtype(self) -> str:
        return axes.index_dtype(self.length + self.count)

    @property
    def ratio(self) -> int | None:
        """Of results to elements, if each element's results are spaced alike."""
        ratio: int = hint(self.count) // hint(self.length)
        is_whole = known(self.count == ratio * self.length) and self.scale in (None, ratio)
        return ratio if is_whole and (ratio == 1 or not self.aligns_corners) else None

    def index_map(self) -> Sliding | Covering | None:
        """Where each result is an element that a view can find."""
        ratio, is_exact = self.ratio, self.mode == "nearest-exact"
        if ratio == 1 or (
            ratio and (is_exact or self.mode == "nearest" and in_f32(1 / ratio) >= 1 / ratio)
        ):
            return Sliding(self.axis, self.count, self.length, ratio, ratio).transposed()
        step = 1 / self.scale if self.scale else hint(self.length) // hint(self.count)
        is_whole = step == int(step) and (self.scale or known(self.length == step * self.count))
        if TAPS[self.mode] == 1 and is_whole:
            first = int(step) // 2 if is_exact else 0
            return Sliding(self.axis, self.length, self.count, 1, int(step), padding=-first)
        return None

    def require_one_meaning(self) -> None:
        """PyTorch's kernels disagree in these cases, and it picks among them by size and layout."""
        length, count = hint(self.length), hint(self.count)
        if self.scale and not self.aligns_corners and count != length * self.scale:
            is_doubled = self.mode == "nearest" and count == 2 * length
            if count == length or is_doubled or count != int(length * self.scale):
                raise UnsupportedError("its scale is at odds with its sizes")
        is_wide = self.at.dtype == "f64" and self.at.device.type == "cpu"
        if is_wide and TAPS[self.mode] == 1 and not self.index_map():
            raise UnsupportedError("PyTorch may find its elements in either f32 or f64")

    def step(self) -> Value:
        """Between two results, in elements."""
        at = self.at
        if self.aligns_corners:
            span, gaps = (at.operand(n - 1, self.dtype) for n in (self.length, self.count))
            return apply(at, "where", apply(at, "gt", gaps, 0), at.b.op("div", span, gaps), 0)
        if self.scale:
            return at.b.constant(1 / self.scale, self.dtype)
        return apply(at, "div", at.operand(self.length, self.dtype), self.count)

    @property
    def centre(self) -> float:
        return 0 if self.aligns_corners or self.mode == "nearest" else 0.5

    def sources(self, results: Value) -> list[tuple[Value, Value | None]]:
        """The elements that the results at these positions read, and their weights."""
        at, taps, last = self.at, TAPS[self.mode], self.length - 1
        point = apply(at, "add", at.b.cast(results, self.dtype), self.centre)
        point = at.b.op("mul", point, self.step())
        if taps == 1:
            return [(apply(at, "minimum", at.b.cast(point, self.index_dtype), last), None)]
        point = apply(at, "sub", point, self.centre)
        point = apply(at, "maximum", point, 0) if taps == 2 else point
        floor = at.b.op("floor", point)
        index = at.b.cast(floor, self.index_dtype)
        return [
            (axes.clamped(at, apply(at, "add", index, tap), 0, last), weight)
            for tap, weight in enumerate(
                weights(at, taps, at.b.op("sub", point, floor)), 1 - taps // 2
            )
        ]

    def readers(self) -> Stencil:
        """The results that may read each element."""
        at, taps, ratio = self.at, TAPS[self.mode], self.ratio
        if ratio and taps > 1:
            before = (ratio * (taps - 1) + 1) // 2
            return Sliding(self.axis, self.count, self.length, taps * ratio, ratio, padding=before)
        if self.aligns_corners:
            reach = taps * (self.count - 1) // torch.sym_max(self.length - 1, 1)
        else:
            reach = int(taps * self.scale) if self.scale else taps * self.count // self.length
        # A weight fades out, but a nearest element must not be missed through rounding.
        slack = 1 + self.count // EXACT_POSITIONS if taps == 1 else 0
        most = reach + 1 + 2 * slack
        most = most if known(most <= self.count) else torch.sym_min(most, self.count)
        edge = 0 if taps == 1 else self.centre - taps // 2
        points = apply(at, "add", axes.positions(at, self.length, self.dtype), edge)
        first = apply(at, "sub", at.b.op("div", points, self.step()), self.centre)
        first = at.b.cast(apply(at, "sub", at.b.op("ceil", first), slack), self.index_dtype)
        return Ranges(self.axis, most, axes.clamped(at, first, 0, self.count - most))

    def shares(self, readers: Stencil, like: Value) -> Value:
        """A small table, by tap, of the weight that each element has in each of its readers."""
        at, whole = self.at, self.at.b.constant(1, like.dtype)
        own, results = (
            axes.along(at, axes.positions(at, length, self.index_dtype), self.axis, like.rank)
            for length in (self.length, self.count)
        )
        parts = [
            apply(at, "where", at.b.op("eq", index, own), weight or whole, 0)
            for index, weight in self.sources(*readers.read(at, results, 0, unrolls=False))
        ]
        return at.b.op("segment_set", axes.chain(at, "add", parts))


def resamplings(at: Lowering, mode: str, whole: Node, resampled: Node) -> list[Resampling]:
    if TAPS[mode] > 1 and at.dtype not in FLOATS:
        raise UnsupportedError("PyTorch interpolates integers in fixed point")
    op: Any = at.node.target
    given = named_arguments(op, at.node.args, at.node.kwargs)
    scales = [given.get(x.name) for x in op._schema.arguments if x.name.startswith("scales")]
    found = []
    for axis, scale in enumerate(scales, -len(scales)):
        lengths = example(whole).shape[axis], example(resampled).shape[axis]
        if None in map(hint, lengths):
            raise UnsupportedError("its ratio of sizes depends on data")
        aligns = given.get("align_corners", False)
        scale = scale if scale and scale > 0 and not aligns else None
        found.append(Resampling(at, mode, axis, *lengths, aligns, scale))
        found[-1].require_one_meaning()
    return found


def interpolate(mode: str, at: Lowering, x: Node, *arguments: Any, **options: Any) -> Value:
    value = at.value(x) if TAPS[mode] == 1 else at.promoted(x)
    for one in reversed(resamplings(at, mode, x, at.node)):
        if stencil := one.index_map():
            (value,) = stencil.read(at, value, 0, unrolls=True)
            continue
        terms = []
        for index, weight in one.sources(axes.positions(at, one.count, one.index_dtype)):
            tap = axes.picked(at, value, one.axis, index)
            terms.append(
                at.b.op("mul", tap, axes.along(at, weight, one.axis, tap.rank)) if weight else tap
            )
        value = axes.chain(at, "add", terms)
    return value


def interpolate_backward(
    mode: str, at: Lowering, gradient: Node, *arguments: Any, **options: Any
) -> Value:
    """Each element sums the gradients of the results that read it, by their weights."""
    by_axis = {one.axis: one for one in resamplings(at, mode, at.node, gradient)}

    def gathered(stencil: Stencil, unrolls: bool, x: Value) -> Value:
        one, taps = by_axis[stencil.axis], stencil.read(at, x, 0, unrolls)
        if one.index_map():
            return combined(at, "add", taps)
        table, terms = one.shares(stencil, x), []
        for number, tap in enumerate(taps):
            share = at.b.select(table, 0, number) if unrolls else table
            is_read = apply(at, "ne", share, 0)  # or else an infinity would spread
            terms.append(apply(at, "where", is_read, at.b.op("mul", tap, share), 0))
        return combined(at, "add", terms)

    def step(stage: Stage, x: Value) -> list[Value]:
        for stencil in stage.stencils:
            # Taps along the innermost axis are not vectors, so they should be few.
            is_scalar = stride_order(example(at.node))[stencil.axis] == 0
            if is_scalar and stencil is not stage.stencils[0] and TAPS[mode] > 1:
                x = stored(at, x)
            x = gathered(stencil, stage.unrolls, x)
        return [x]

    stencils: list[Stencil] = [
        view.transposed() if (view := one.index_map()) else one.readers()
        for one in by_axis.values()
    ]
    return in_stages(at, stencils, step, at.promoted(gradient))[0]


for name, mode in INTERPOLATIONS.items():
    lowers(aten, name)(partial(interpolate, mode))
    lowers(aten, f"{name}_backward")(partial(interpolate_backward, mode))


# Grids

GRID_TAPS = 2, 1, 4  # by ATen's mode of interpolation
ZEROS, BORDER, REFLECTION = range(3)  # its modes of padding


def inside(at: Lowering, point: Value, length: Length, padding: int, aligns: bool) -> Value:
    """The point that stands for one beyond the edge."""
    if padding == REFLECTION:
        low, span = (0, length - 1) if aligns else (-0.5, length)
        period = at.operand(torch.sym_max(2 * span, 1), point.dtype)
        phase = at.b.op("fmod", at.b.op("abs", apply(at, "sub", point, low)), period)
        point = apply(at, "add", at.b.op("minimum", phase, at.b.op("sub", period, phase)), low)
    if padding == ZEROS:
        return point
    return apply(at, "where", apply(at, "gt", point, 0), apply(at, "minimum", point, length - 1), 0)


@lowers(aten, "grid_sampler_2d grid_sampler_3d")
def grid_sample(at: Lowering, x: Node, grid: Node, mode: int, padding: int, aligns: bool) -> Value:
    b, taps, lengths = at.b, GRID_TAPS[mode], example(x).shape[2:]
    points, dtype = at.promoted(grid), axes.index_dtype(math.prod(lengths))
    points = b.reshape(points, [points.shape[0], 1, size_product(points.shape[1:-1]), len(lengths)])
    one = b.constant(1, at.wide)
    corners = [(b.constant(0, dtype), b.constant(True, "bool"), one)]
    for axis, length in enumerate(lengths):
        point = apply(at, "add", b.select(points, -1, len(lengths) - 1 - axis), 1)
        point = apply(at, "mul", point, length - 1 if aligns else length)
        point = apply(at, "mul", point if aligns else apply(at, "sub", point, 1), 0.5)
        point = point if taps == 4 else inside(at, point, length, padding, aligns)
        floor = b.op("round" if taps == 1 else "floor", point)
        shares = weights(at, taps, b.op("sub", point, floor)) if taps > 1 else [one]
        earlier, corners = corners, []
        for tap, share in enumerate(shares, -((taps - 1) // 2)):
            place = apply(at, "add", floor, tap)
            place = inside(at, place, length, padding, aligns) if taps == 4 else place
            holds = b.op("logical_and", apply(at, "ge", place, 0), apply(at, "lt", place, length))
            index = b.cast(apply(at, "where", holds, place, 0), dtype)
            corners += [
                (
                    apply(at, "add_alpha", index, flat, length),
                    b.op("logical_and", is_inside, holds),
                    b.op("mul", weight, share),
                )
                for flat, is_inside, weight in earlier
            ]
    image = at.promoted(x)
    image = b.reshape(image, [*image.shape[:2], size_product(image.shape[2:])])
    terms = []
    spreads_nan = taps == 4 or (at.device.type == "cpu" and len(lengths) == 2)  # as eager does
    for flat, is_inside, weight in corners:
        index = b.expand(flat, [*image.shape[:2], flat.shape[2]])
        sample = at.index("gather", image, index, dim=2, wrap=False)
        term = b.op("mul", apply(at, "where", is_inside, sample, 0), weight)
        terms.append(term if spreads_nan else apply(at, "where", is_inside, term, 0))
    return b.reshape(axes.chain(at, "add", terms), at.shape)
