"""Views of inputs: how a definition records them, and how a call takes them of its arrays."""

import importlib
import math
import operator
import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from types import CodeType
from typing import Any, NamedTuple

from fusewire.builder import Builder, Size, Value
from fusewire.errors import InvalidError
from fusewire.kinds import BY_TYPE, CuPy, Integers, NumPy, Torch, layout_of

FUNCTIONS = {"__builtins__": {"min": min, "max": max}}


class Bounds(NamedTuple):
    """Of a slice, by Python's rules."""

    axis: int
    start: Size
    stop: Size | None


class Step(NamedTuple):
    """One view of a tensor."""

    shape: tuple[Size, ...]  # as it was asked for: -1 keeps an extent, or in a reshape infers it
    axes: tuple[int | None, ...] | None  # where each axis comes from. A reshape has None
    bounds: tuple[Bounds, ...] = ()
    stride_order: tuple[int, ...] = ()  # it is a view only of what is dense in this order


class Path(NamedTuple):
    """The way from an input to a view of it."""

    position: int
    steps: tuple[Step, ...]


def joined(outer: Sequence[Bounds], inner: Sequence[Bounds]) -> tuple[Bounds, ...] | None:
    """A slice of a slice as one, if all the bounds are constants that count from the start."""
    merged: dict[int, tuple[int, int | None]] = {}
    for axis, start, stop in (*outer, *inner):
        if isinstance(start, str) or isinstance(stop, str) or min(start, stop or 0) < 0:
            return None
        first, last = merged.get(axis, (0, None))
        stops = [end for end in (last, None if stop is None else first + stop) if end is not None]
        merged[axis] = first + start, min(stops, default=None)
    return tuple(Bounds(axis, *pair) for axis, pair in sorted(merged.items()))


def sliced(b: Builder, x: Value, bounds: Sequence[Bounds]) -> Value:
    for axis, start, stop in bounds:
        x = b.op("slice", x, dim=axis, start=start, stop=stop)
    return x


def place(b: Builder, x: Value, steps: Sequence[Step]) -> Value:
    """The view again, in the ops that an update can write through."""
    for step in steps:
        if step.stride_order:
            raise InvalidError("a stride order may be a copy, so it cannot be updated")
        if step.axes is None:
            x = b.reshape(x, step.shape)
            continue
        x = sliced(b, x, step.bounds)
        shape = [1 if axis is None else x.shape[axis] for axis in step.axes]
        if any(own == 1 and n not in (1, -1) for own, n in zip(shape, step.shape, strict=True)):
            raise InvalidError("a tensor with an expanded axis cannot be updated")
        if len(shape) == x.rank and None not in step.axes and step.axes != tuple(range(x.rank)):
            x = b.op("permute", x, dims=step.axes)
        x = b.reshape(x, shape)
    return x


class Sizes(dict[str, int]):
    """A call's named sizes, each read from its argument when it is first needed."""

    def __init__(self, sources: dict[str, tuple[int, int | None]], inputs: list[Any]) -> None:
        self.sources, self.inputs = sources, inputs

    def __missing__(self, name: str) -> int:
        position, axis = self.sources[name]
        given = self.inputs[position]
        size = self[name] = operator.index(given if axis is None else layout_of(given).shape[axis])
        return size

    def of(self, size: Size) -> int:
        return size if isinstance(size, int) else eval(compiled(size), FUNCTIONS, self)


@lru_cache(maxsize=4096)
def compiled(size: str) -> CodeType:
    """A size is an expression of Python's too, and holds no text of the user's.

    It may nest deeper than Python allows, so each bracket becomes an assignment.
    """
    done: list[str] = []
    unclosed = [""]
    for part in re.split(r"(\w*\(|\))", size):
        if part.endswith("("):
            unclosed.append(part)
        elif part == ")":
            done.append(f"_{len(done)} := {unclosed.pop()})")
            unclosed[-1] += f"_{len(done) - 1}"
        else:
            unclosed[-1] += part
    return compile(f"[{', '.join(done + unclosed)}][-1]", "<size>", "eval")


class Strided(NamedTuple):
    shape: Integers
    strides: Integers
    offset: int


def reshaped(view: Strided, asked: Integers) -> Strided | None:
    """None if it would have to copy."""
    shape, strides, offset = view
    new_shape = tuple(math.prod(shape) // -math.prod(asked) if n == -1 else n for n in asked)
    runs: list[list[int]] = []  # each a count of elements and their stride
    for extent, stride in zip(shape, strides, strict=True):
        if extent != 1 and runs and runs[-1][1] == extent * stride:
            runs[-1] = [runs[-1][0] * extent, stride]
        elif extent != 1:
            runs.append([extent, stride])
    new_strides, count, stride = [], 1, 1
    for extent in reversed(new_shape):
        if count == 1 and runs:
            count, stride = runs.pop()
        if count % extent:
            return None
        new_strides.append(stride)
        count, stride = count // extent, stride * extent
    return Strided(new_shape, tuple(reversed(new_strides)), offset)


def rearranged(view: Strided, step: Step, sizes: Sizes) -> Strided:
    extents, strides, offset = list(view.shape), view.strides, view.offset
    for axis, start, stop in step.bounds:
        kept = range(extents[axis])[sizes.of(start) : None if stop is None else sizes.of(stop)]
        extents[axis], offset = len(kept), offset + kept.start * strides[axis]
    new_shape, new_strides = [], []
    for source, asked in zip(step.axes or (), step.shape, strict=True):
        extent, stride = (1, 0) if source is None else (extents[source], strides[source])
        if extent == 1 and (wider := sizes.of(asked)) not in (1, -1):
            extent, stride = wider, 0
        new_shape.append(extent)
        new_strides.append(stride)
    return Strided(tuple(new_shape), tuple(new_strides), offset)


def is_dense(view: Strided, order: Integers) -> bool:
    shape, strides, _ = view
    axes = [axis for axis in range(len(shape)) if shape[axis] != 1]
    return all(strides[a] == math.prod(shape[b] for b in axes if order[b] < order[a]) for a in axes)


def torch_view(array: Any, shape: Integers, strides: Integers, offset: int) -> Any:
    base = array.detach() if array.requires_grad else array
    return base.as_strided(shape, strides, array.storage_offset() + offset)


def numpy_view(package: str, array: Any, shape: Integers, strides: Integers, offset: int) -> Any:
    as_strided = importlib.import_module(f"{package}.lib.stride_tricks").as_strided
    first = as_strided(array, (2,), (offset * array.itemsize,))[1:] if offset else array
    return as_strided(first, shape, tuple(stride * array.itemsize for stride in strides))


VIEW_MAKERS: dict[type, Callable[[Any, Integers, Integers, int], Any]] = {
    Torch: torch_view,
    NumPy: partial(numpy_view, "numpy"),
    CuPy: partial(numpy_view, "cupy"),
}


def plan_view(path: Path, sizes: Sizes) -> Callable[[], Any] | None:
    """What takes the view, once the call has proved valid. None if the result must be a copy."""
    array = sizes.inputs[path.position]
    if not path.steps:
        return lambda: array
    make = VIEW_MAKERS.get(type(BY_TYPE[type(array)]))
    if not make:
        return None
    _, shape, strides, _ = layout_of(array)
    view = Strided(shape, strides, 0)
    for step in path.steps:
        if 0 in view.shape:
            break
        if step.axes is not None:
            view = rearranged(view, step, sizes)
        elif other := reshaped(view, tuple(map(sizes.of, step.shape))):
            view = other
        else:
            return None
        if step.stride_order and not is_dense(view, step.stride_order):
            return None
    return None if 0 in view.shape else partial(make, array, *view)
