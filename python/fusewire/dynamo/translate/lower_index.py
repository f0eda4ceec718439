"""Ops that take indices from a tensor."""

from typing import Any, NamedTuple

from torch.fx import Node

from fusewire.builder import Size, Value, size_product
from fusewire.dynamo.nodes import aten, example, is_mask
from fusewire.dynamo.translate.lower_data import stored
from fusewire.dynamo.translate.lowering import Lowering, lowers
from fusewire.errors import UnsupportedError


class Subscript(NamedTuple):
    """The index tensors of a subscript such as `[:, i, :, j]`, and the axes that they index."""

    dims: list[int]
    indices: list[Value]

    @property
    def shape(self) -> list[Size]:
        """That to which they broadcast."""
        rank = max(index.rank for index in self.indices)
        shapes = ((1,) * (rank - index.rank) + index.shape for index in self.indices)
        return [next((n for n in sizes if n != 1), 1) for sizes in zip(*shapes, strict=True)]

    @property
    def place(self) -> int:
        """Where that shape comes in PyTorch's result. The core puts it at the first of the axes."""
        return self.dims[0] if self.dims[-1] - self.dims[0] < len(self.dims) else 0


def subscript_of(at: Lowering, indices: list[Node | None]) -> Subscript:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(is_mask(example(index)) for index in given.values()):
        raise UnsupportedError("it must count what a mask selects")
    return Subscript([*given], [*map(at.value, given.values())])


def moved(at: Lowering, x: Value, source: int, destination: int, count: int) -> Value:
    """Moves a run of that many axes."""
    dims = [axis for axis in range(x.rank) if not source <= axis < source + count]
    dims[destination:destination] = range(source, source + count)
    return x if source == destination else at.b.op("permute", x, dims=dims)


def as_line(at: Lowering, index: Value) -> Value:
    return index if index.rank == 1 else at.b.reshape(index, [size_product(index.shape)])


@lowers(aten, "index_select")
def index_select(at: Lowering, x: Node, dim: int, index: Node) -> Value:
    return at.index("index_select", at.value(x), as_line(at, at.value(index)), dim=dim, wrap=False)


@lowers(aten, "index.Tensor _unsafe_index.Tensor")
def subscript(at: Lowering, x: Node, indices: list[Node | None]) -> Value:
    base, by = at.value(x), subscript_of(at, indices)
    rows = at.index("index_select", base, *by.indices, dims=by.dims)
    return moved(at, rows, by.dims[0], by.place, len(by.shape))


@lowers(aten, "take")
def take(at: Lowering, x: Node, index: Node) -> Value:
    return at.index("index_select", as_line(at, at.value(x)), at.value(index), dim=0)


@lowers(aten, "gather")
def gather(at: Lowering, x: Node, dim: int, index: Node, sparse_grad: bool = False) -> Value:
    return at.index("gather", at.value(x), at.value(index), dim=dim, wrap=False)


@lowers(aten, "embedding")
def embedding(at: Lowering, weight: Node, index: Node, *for_backward: Any, **options: Any) -> Value:
    return at.index("embedding", at.value(index), at.value(weight), wrap=False)


@lowers(aten, "scatter.src scatter.value")
def scatter(at: Lowering, x: Node, dim: int, index: Node, source: Any) -> Value:
    return at.index(
        "scatter", stored(at, x), at.value(index), stored(at, source), dim=dim, wrap=False
    )


@lowers(aten, "index_copy")
def index_copy(at: Lowering, x: Node, dim: int, index: Node, rows: Node) -> Value:
    line = as_line(at, at.value(index))
    return at.index("index_copy", stored(at, x), line, stored(at, rows), dim=dim, wrap=False)


@lowers(aten, "index_fill.int_Scalar index_fill.int_Tensor")
def index_fill(at: Lowering, x: Node, dim: int, index: Node, value: Any) -> Value:
    line = as_line(at, at.value(index))
    return at.index("index_copy", stored(at, x), line, stored(at, value), dim=dim)


@lowers(aten, "index_put _unsafe_index_put")
def index_put(
    at: Lowering, x: Node, indices: list[Node | None], values: Node, accumulate: bool = False
) -> Value:
    b, base, by, rows = at.b, stored(at, x), subscript_of(at, indices), stored(at, values)
    lines = [as_line(at, b.expand(index, by.shape)) for index in by.indices]
    others = [size for axis, size in enumerate(base.shape) if axis not in by.dims]
    before, after = others[: by.place], others[by.place :]
    shape = [*before, *by.shape, *after]
    rows = b.expand(b.reshape(rows, rows.shape[max(rows.rank - len(shape), 0) :]), shape)
    rows = moved(at, b.reshape(rows, [*before, *lines[0].shape, *after]), by.place, by.dims[0], 1)
    return at.index("index_add" if accumulate else "index_copy", base, *lines, rows, dims=by.dims)


@lowers(aten, "put")
def put(at: Lowering, x: Node, index: Node, source: Node, accumulate: bool = False) -> Value:
    base, line = stored(at, x), as_line(at, at.value(index))
    wide = base if base.rank else as_line(at, base)
    rows, dims = at.b.reshape(stored(at, source), line.shape), [*range(wide.rank)]
    op = "index_add" if accumulate else "index_copy"
    return at.b.reshape(at.index(op, wide, line, rows, dims=dims, flat=True), base.shape)
