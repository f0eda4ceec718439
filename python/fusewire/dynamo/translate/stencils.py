"""Stencils: which elements of an axis, its taps, go into each element of a result.

`read` gives a value for each tap, in the result's shape, with `fill` where there is no element.
Unless the taps are unrolled it gives one value, with a new first axis of taps, which `combined`
reduces. A stencil's transpose says which results each element went into, so that a backward pass
gathers and never scatters.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch

from fusewire.builder import Number, Value
from fusewire.dynamo.layouts import stride_order
from fusewire.dynamo.nodes import example
from fusewire.dynamo.translate import axes
from fusewire.dynamo.translate.axes import Length, apply, known
from fusewire.dynamo.translate.lowering import Lowering

MOST_TAPS = 16  # unrolled in one kernel. The core stores a value that is read at more places
REDUCTIONS = {"add": "sum", "maximum": "max", "minimum": "min"}


class Stencil(Protocol):
    @property
    def axis(self) -> int: ...

    @property
    def taps(self) -> Length: ...

    def read(self, at: Lowering, x: Value, fill: Number, unrolls: bool) -> list[Value]: ...


def tap_numbers(at: Lowering, taps: Length, dtype: str, unrolls: bool) -> list[Value]:
    """Constants, or a column."""
    if unrolls:
        return [at.b.constant(tap, dtype) for tap in range(int(taps))]
    return [axes.stacked(at, axes.positions(at, taps, dtype), -1, 1)]


@dataclass(frozen=True)
class Sliding:
    """Tap `k` of result `i` is element `i * step + k * dilation - padding`."""

    axis: int
    length: Length
    count: Length  # of results
    taps: Length
    step: Length = 1
    dilation: Length = 1
    padding: Length = 0

    def transposed(self) -> "Covering":
        return Covering(self)

    def read(self, at: Lowering, x: Value, fill: Number, unrolls: bool) -> list[Value]:
        axis, count, taps, step = self.axis, self.count, self.taps, self.step
        are_apart = not unrolls and known(self.dilation == 1) and known(taps <= step)
        length = count * step if are_apart else (count - 1) * step + (taps - 1) * self.dilation + 1
        x = axes.padded(at, x, axis, self.padding, length - self.length - self.padding, fill)
        if unrolls:
            starts = (tap * self.dilation for tap in range(int(taps)))
            return [axes.part(at, x, axis, start, count, int(step)) for start in starts]
        if are_apart:
            windows = axes.part(at, axes.split(at, x, axis, count, step), axis, 0, taps)
            return [axes.moved(at, windows, axis, 0)]
        # Copies of the axis are laid end to end, and cut into rows that are a little longer.
        row = length + self.dilation
        line = axes.joined(at, axes.stacked(at, x, axis - 1, taps + 2), axis)
        rows = axes.split(at, axes.part(at, line, axis, 0, taps * row), axis, taps, row)
        return [axes.moved(at, axes.part(at, rows, axis, 0, count, int(step)), axis - 1, 0)]


@dataclass(frozen=True)
class Covering:
    """The windows that hold each element."""

    windows: Sliding

    @property
    def axis(self) -> int:
        return self.windows.axis

    @property
    def is_dense(self) -> bool:
        return known(self.windows.dilation == 1)

    @property
    def spacing(self) -> Length:
        """Of the element's places in two such windows."""
        return self.windows.step if self.is_dense else self.windows.dilation

    @property
    def taps(self) -> Length:
        taps, step = self.windows.taps, self.windows.step
        if not self.is_dense:
            return taps
        return 1 if known(taps <= step) else (taps + step - 1) // step

    def transposed(self) -> Sliding:
        return self.windows

    def read(self, at: Lowering, x: Value, fill: Number, unrolls: bool) -> list[Value]:
        w, reach = self.windows, (self.taps - 1) * self.spacing
        shifts = Sliding(
            w.axis, w.count * w.step, w.length, self.taps, 1, self.spacing, reach - w.padding
        )
        taps = shifts.read(at, axes.repeated(at, x, w.axis, w.step), fill, unrolls)
        if known(w.step == 1) or (self.is_dense and known(w.taps == self.taps * w.step)):
            return taps
        dtype = axes.index_dtype(w.length + w.padding + reach)
        own = apply(at, "add", axes.positions(at, w.length, dtype), w.padding)

        def masked(tap: Value, number: Value) -> Value:
            shift = apply(at, "sub", reach, apply(at, "mul", number, self.spacing))
            if self.is_dense:
                place = apply(at, "add", apply(at, "remainder", own, w.step), shift)
                holds = apply(at, "lt", place, w.taps)
            else:
                phase = apply(at, "remainder", apply(at, "sub", own, shift), w.step)
                holds = apply(at, "eq", phase, 0)
            return apply(at, "where", axes.along(at, holds, w.axis, x.rank), tap, fill)

        return list(map(masked, taps, tap_numbers(at, self.taps, dtype, unrolls)))


@dataclass(frozen=True)
class Ranges:
    """Result `i` has the elements from `starts[i]` up to `stops[i]`, both of which are computed."""

    axis: int
    taps: Length  # no range is longer
    starts: Value
    stops: Value | None = None  # if each range has all the taps

    def read(self, at: Lowering, x: Value, fill: Number, unrolls: bool) -> list[Value]:
        def tap(number: Value) -> Value:
            index = at.b.op("add", self.starts, number)
            if self.stops is None:
                return axes.picked(at, x, self.axis, index)
            holds = at.b.op("lt", index, self.stops)
            element = axes.picked(at, x, self.axis, at.b.op("where", holds, index, self.starts))
            return apply(at, "where", axes.along(at, holds, self.axis, x.rank), element, fill)

        return list(map(tap, tap_numbers(at, self.taps, self.starts.dtype, unrolls)))


def is_short(at: Lowering, taps: Length) -> bool:
    count = at.size(taps)
    return isinstance(count, int) and count <= MOST_TAPS


def stored(at: Lowering, x: Value, reduction: str | None = None) -> Value:
    """Goes through memory, in the layout of the node's result. A reduction takes the tap axes."""
    order = stride_order(example(at.node))
    extra, dims = x.rank - len(order), sorted(range(len(order)), key=lambda dim: -order[dim])
    x = at.b.op("permute", x, dims=[*range(extra), *(extra + dim for dim in dims)])
    x = at.b.op(reduction, x, dims=[*range(extra)]) if reduction else at.b.op("segment_set", x)
    return at.b.op("permute", x, dims=[*map(dims.index, range(len(dims)))])


def combined(at: Lowering, op: str, terms: Sequence[Value]) -> Value:
    """Into a value with the rank of the node's result."""
    total = axes.chain(at, op, terms)
    return total if total.rank == example(at.node).ndim else stored(at, total, REDUCTIONS[op])


class Stage(NamedTuple):
    """The axes that one kernel takes."""

    stencils: list[Stencil]
    unrolls: bool

    def read(self, at: Lowering, x: Value, fill: Number) -> list[Value]:
        taps = [x]
        for stencil in self.stencils:
            taps = [tap for x in taps for tap in stencil.read(at, x, fill, self.unrolls)]
        return taps


def in_stages(
    at: Lowering, stencils: Sequence[Stencil], step: Callable[..., list[Value]], *values: Value
) -> Sequence[Value]:
    """`step` takes a stage and the values so far, and gives the next ones.

    A large window has a stage for each axis, and costs the sum of its sides, not their product.
    """
    stages: list[Stage] = []
    for stencil in stencils:
        if stages and is_short(at, math.prod(x.taps for x in (*stages[-1].stencils, stencil))):
            stages[-1].stencils.append(stencil)
        else:
            stages.append(Stage([stencil], is_short(at, stencil.taps)))
    for stage in stages:
        values = tuple(step(stage, *values))
        if stage.unrolls and stage is not stages[-1]:
            values = tuple(stored(at, x) for x in values)
    return values


def summed(at: Lowering, x: Value, stencils: Sequence[Stencil]) -> Value:
    def step(stage: Stage, x: Value) -> list[Value]:
        return [combined(at, "add", stage.read(at, x, 0))]

    return in_stages(at, stencils, step, x)[0]


def overlap_added(at: Lowering, x: Value, w: Sliding) -> Value:
    """Adds up windows where they came from. Their taps lie along `w.axis`, and they before it."""
    axis, covering = w.axis, w.transposed()
    width = w.step if covering.is_dense else 1  # of the run of taps that each term takes

    def term(number: int) -> Value:
        taken = torch.sym_min(width, w.taps - number * width)
        run = axes.part(at, x, axis, number * width, taken)
        line = axes.joined(at, axes.padded(at, run, axis, 0, w.step - taken), axis)
        shift = number * covering.spacing - w.padding
        return axes.padded(at, line, axis, shift, w.length - w.count * w.step - shift)

    if is_short(at, covering.taps):
        return axes.chain(at, "add", [*map(term, range(int(covering.taps)))])
    dtype = axes.index_dtype((w.length + w.padding + w.taps * w.dilation) * w.taps)
    (number,) = tap_numbers(at, covering.taps, dtype, unrolls=False)
    own = apply(at, "add", axes.positions(at, w.length, dtype), w.padding)
    place = apply(at, "sub", own, apply(at, "mul", number, covering.spacing))
    window, phase = apply(at, "floordiv", place, w.step), apply(at, "remainder", place, w.step)
    tap = apply(at, "add_alpha", phase, number, width)
    limits = (-1, window), (window, w.count), (phase, width), (tap, w.taps)
    holds = axes.chain(at, "logical_and", [apply(at, "lt", *pair) for pair in limits])
    index = apply(at, "where", holds, apply(at, "add_alpha", tap, window, w.taps), 0)
    terms = axes.picked(at, axes.joined(at, x, axis), axis, index)
    terms = apply(at, "where", axes.along(at, holds, axis, x.rank - 1), terms, 0)
    return at.b.op("sum", terms, dims=[0])
