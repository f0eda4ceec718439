"""Writes through a mask, traced as ops whose sizes do not depend on it.

Eager counts a mask on the host. Here the other operands say what the count must be, and an
assertion holds the mask to that.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from fusewire.dynamo.checks import with_checks
from fusewire.dynamo.nodes import aten, is_mask

Indices = Sequence[Tensor | None]
MISMATCH = "the number of elements that a mask selects does not fit the other operands"


def ranks(mask: Tensor) -> Tensor:
    """For each element that a flat mask selects, how many it selects before that."""
    return mask.cumsum(0) - 1


def spread(values: Tensor, dim: int, mask: Tensor) -> Tensor:
    """Deals the values along `dim` to the elements that a flat mask selects. The others get 0."""
    count = values.shape[dim]
    padded = aten.constant_pad_nd(values, [0, 0] * (values.ndim - 1 - dim) + [0, 1])
    places = torch.where(mask, ranks(mask).clamp(max=count - 1), count)
    return aten._unsafe_index(padded, [None] * dim + [places])


def selected(values: Tensor, mask: Tensor, count: int) -> Tensor:
    """The first `count` of `values[mask]`, for vectors, and then zeros if there are fewer."""
    # Each of the others has a place of its own, past the end, so that no two contend for one.
    others = torch.arange(mask.numel(), device=mask.device) + count
    places = torch.where(mask, ranks(mask), others)
    room = values.new_zeros(count + mask.numel())
    return aten._unsafe_index_put(room, [places], values).narrow(0, 0, count)


def coordinates(positions: Tensor, shape: Sequence[int]) -> list[Tensor]:
    inner = []
    for extent in (torch.sym_max(size, 1) for size in reversed(shape[1:])):
        inner.append(positions % extent)
        positions = positions // extent
    return [positions, *reversed(inner)]


def require(condition: Tensor) -> None:
    aten._assert_async.msg(condition, MISMATCH)


def as_indices(index: Tensor | None, count: int) -> Indices:
    """Those that a mask stands for, beside others of that length. One broadcasts to them all."""
    if index is None or not is_mask(index):
        return [index]
    mask = index.bool().flatten()
    own = mask.sum()
    require((own == count) | (own == 1))
    positions = selected(torch.arange(mask.numel(), device=mask.device), mask, count)
    first = torch.where(mask, torch.arange(mask.numel(), device=mask.device), 0).sum()
    return coordinates(torch.where(own == 1, first, positions), index.shape)


def axes_after_count(x: Tensor, indices: Indices) -> int:
    """How many axes of `x[indices]` follow the one that runs over a mask's elements."""
    given = [at for at, index in enumerate(indices) if index is not None]
    used = sum(i.ndim if is_mask(i) else 1 for i in indices if i is not None)
    are_adjacent = given[-1] - given[0] + 1 == len(given)
    return int(x.ndim - used - (given[0] if are_adjacent else 0))


def put_by_one_mask(x: Tensor, indices: Indices, values: Tensor, accumulate: bool) -> Tensor:
    """Writes all the elements that the mask covers. Those that it leaves out keep their values."""
    at, mask = next((at, i) for at, i in enumerate(indices) if i is not None and is_mask(i))
    flat, after = mask.bool().flatten(), axes_after_count(x, indices)
    if values.ndim > after and not guard_or_false(values.shape[-1 - after] == 1):
        count = values.shape[-1 - after]
        require((flat.sum() == count) | (torch.full_like(flat.sum(), count) == 1))
        values = spread(values, values.ndim - 1 - after, flat)
    is_alone = sum(index is not None for index in indices) == 1
    if is_alone:
        old = x.flatten(at, at + mask.ndim - 1)
    else:
        every = coordinates(torch.arange(flat.numel(), device=x.device), mask.shape)
        indices = [*indices[:at], *every, *indices[at + 1 :]]
        old = aten.index(x, indices)
    values = values.reshape(values.shape[max(values.ndim - old.ndim, 0) :])
    chosen = flat.reshape(flat.numel(), *[1] * after)
    if is_alone:
        new = torch.where(chosen, old + values if accumulate else values, old)
        return aten.copy(x, new.reshape(x.shape))
    new = torch.where(chosen, values, -torch.zeros_like(old) if accumulate else old)
    return aten.index_put(x, indices, new, accumulate)


def index_put(
    op: Any, x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False
) -> Any:
    given = [index for index in indices if index is not None]
    masks = [*filter(is_mask, given)]
    if masks and all(mask.ndim and mask.device == x.device for mask in masks):
        lengths = [i.shape[-1] for i in given if i.ndim and not is_mask(i)]
        for count in (length for length in lengths if not guard_or_false(length == 1)):
            plain = [each for index in indices for each in as_indices(index, count)]
            return aten.index_put(x, plain, values, accumulate)
        if len(masks) == 1:
            return put_by_one_mask(x, indices, values, accumulate)
    return with_checks(op, x, indices, values, accumulate)


def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    require(mask.sum() <= source.numel())
    values = spread(source.flatten(), 0, mask.flatten()).reshape(x.shape)
    return torch.where(mask, values, x).contiguous()


def masked_scatter_backward(gradient: Tensor, mask: Tensor, sizes: list[int]) -> Tensor:
    gradient, mask = torch.broadcast_tensors(gradient, mask)
    return selected(gradient.flatten(), mask.flatten(), math.prod(sizes)).reshape(sizes)


TABLE: dict[Any, Callable[..., Any]] = {
    **{
        op: partial(index_put, op)
        for op in (aten.index_put.default, aten._unsafe_index_put.default)
    },
    aten.masked_scatter.default: masked_scatter,
    aten.masked_scatter_backward.default: masked_scatter_backward,
}
