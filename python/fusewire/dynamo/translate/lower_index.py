"""Ops that take indices from a tensor."""

from typing import Any

import torch
from torch.fx import Node

from fusewire.builder import Value, size_product
from fusewire.dynamo.nodes import aten, example
from fusewire.dynamo.translate.lower_data import stored
from fusewire.dynamo.translate.lowering import Lowering, lowers
from fusewire.errors import UnsupportedError


def only_index(indices: list[Node | None]) -> tuple[int, Node]:
    """The axis and the tensor of a subscript such as `[:, i]`."""
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) != 1 or example(given[0][1]).dtype in (torch.bool, torch.uint8):
        raise UnsupportedError("it has several index tensors, or a mask")
    return given[0]


def as_line(at: Lowering, index: Value) -> Value:
    return index if index.rank == 1 else at.b.reshape(index, [size_product(index.shape)])


@lowers(aten, "index_select")
def index_select(at: Lowering, x: Node, dim: int, index: Node) -> Value:
    return at.index("index_select", at.value(x), as_line(at, at.value(index)), dim=dim, wrap=False)


@lowers(aten, "index.Tensor")
def subscript(at: Lowering, x: Node, indices: list[Node | None]) -> Value:
    dim, index = only_index(indices)
    return at.index("index_select", at.value(x), at.value(index), dim=dim)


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


@lowers(aten, "index_put")
def index_put(
    at: Lowering, x: Node, indices: list[Node | None], values: Node, accumulate: bool = False
) -> Value:
    if accumulate:
        raise UnsupportedError("it accumulates")
    dim, index = only_index(indices)
    base, line, rows = stored(at, x), as_line(at, at.value(index)), stored(at, values)
    before, after = base.shape[:dim], base.shape[dim + 1 :]
    shape = [*before, *at.value(index).shape, *after]
    rows = at.b.expand(at.b.reshape(rows, rows.shape[max(rows.rank - len(shape), 0) :]), shape)
    rows = at.b.reshape(rows, [*before, *line.shape, *after])
    return at.index("index_copy", base, line, rows, dim=dim)
