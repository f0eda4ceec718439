"""Pooling and padding are compiled whole. These spare their backward passes some saved tensors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.fx.experimental.symbolic_shapes import guard_or_false

from fusewire.dynamo.nodes import aten

LIBRARY = torch.library.Library("fusewire", "FRAGMENT")
SHAPE_ONLY = """
    _adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_max_pool2d adaptive_max_pool3d avg_pool2d
    avg_pool3d max_pool2d_with_indices max_pool3d_with_indices reflection_pad1d reflection_pad2d
    reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
"""  # whose backward ops take the input, and read none of it


def define(schema: str, ops: dict[int, Any]) -> Any:
    """An op that gives one result of these, by their number of axes: the indices, or if it
    is given those, the maxima. It does not read them, but the partitioner then leaves them in the
    forward pass."""

    def kernel(x: Tensor, indices: Tensor | None, sizes: list[int], *rest: Any) -> Any:
        return ops[len(sizes)](x, sizes, *rest)[indices is None]

    name = LIBRARY.define(schema)
    LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"fusewire::{name}", kernel, lib=LIBRARY)
    return getattr(torch.ops.fusewire, name).default


MAX_POOLS = {2: aten.max_pool2d_with_indices.default, 3: aten.max_pool3d_with_indices.default}
ADAPTIVE_POOLS = {2: aten.adaptive_max_pool2d.default, 3: aten.adaptive_max_pool3d.default}
MAX_POOL = define(
    "max_pool(Tensor x, Tensor? indices, int[] kernel, int[] stride, int[] padding, "
    "int[] dilation, bool ceil_mode) -> Tensor",
    MAX_POOLS,
)
ADAPTIVE_MAX_POOL = define(
    "adaptive_max_pool(Tensor x, Tensor? indices, int[] output_size) -> Tensor", ADAPTIVE_POOLS
)


def for_each_axis(rank: int, given: Any) -> list[Any]:
    """ATen lets one number stand for all."""
    numbers = list(given) if isinstance(given, list | tuple) else [given]
    return numbers * rank if len(numbers) == 1 else numbers


def max_pool(
    rank: int,
    x: Tensor,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> tuple[Tensor, Tensor]:
    """Indices go by way of 16-bit offsets from their windows, which the partitioner then saves."""
    window = [for_each_axis(rank, given) for given in (kernel, stride or kernel, padding, dilation)]
    indices = MAX_POOL(x, None, *window, ceil_mode)
    maxima = MAX_POOL(x, indices, *window, ceil_mode)
    corners, reach = 0, 0
    for axis, (size, step, before, spacing) in enumerate(zip(*window, strict=True), -rank):
        starts = torch.arange(indices.shape[axis], device=x.device) * step - before
        corners = corners * x.shape[axis] + starts.view(-1, *[1] * (-1 - axis))
        reach = reach * x.shape[axis] + (size - 1) * spacing
    if guard_or_false(reach < 2**15):
        indices = (indices - corners).short() + corners
    return maxima, indices


def adaptive_max_pool(rank: int, x: Tensor, output_size: Any) -> tuple[Tensor, ...]:
    sizes = for_each_axis(rank, output_size)
    indices = ADAPTIVE_MAX_POOL(x, None, sizes)
    return ADAPTIVE_MAX_POOL(x, indices, sizes), indices


def without_input(op: Any, gradient: Tensor, x: Tensor, *rest: Any) -> Any:
    """The same op on a blank tensor, so that the input is not saved."""
    if hasattr(x, "is_blank"):
        return NotImplemented
    layout = suggest_memory_format(x)
    blank = torch.empty(x.shape, dtype=x.dtype, device=x.device, memory_format=layout)
    blank.is_blank = True
    return op(gradient, blank, *rest)


TABLE: dict[Any, Callable[..., Any]] = {
    **{op: partial(max_pool, rank) for rank, op in MAX_POOLS.items()},
    **{op: partial(adaptive_max_pool, rank) for rank, op in ADAPTIVE_POOLS.items()},
    **{
        op: partial(without_input, op)
        for op in (getattr(aten, f"{name}_backward").default for name in SHAPE_ONLY.split())
    },
}
