"""Searches, and the ops that come down to one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from fusewire.dynamo.nodes import aten, hint

FEW = 32  # values, which are quicker to compare with than to sort


def rows_of(x: Tensor, places: Tensor) -> Any:
    """They are in range, so a CPU need not store them to check that."""
    return aten._unsafe_index(x, [places])


def with_bounded_length(place: int, *arguments: Any, **options: Any) -> Any:
    """Keeps the op. A sequence that would take more steps to bisect is traced again."""
    length = arguments[place].shape[-1]
    if hint(length) is not None:
        guard_or_false(length < 2 ** hint(length).bit_length())
    return NotImplemented


def isin(x: Any, members: Any, *, assume_unique: bool = False, invert: bool = False) -> Any:
    dtype = torch.result_type(x, members)
    if dtype == torch.bool:
        return NotImplemented
    if not isinstance(members, Tensor):
        is_found = x == members
    elif not isinstance(x, Tensor):
        is_found = (members == x).any()
    elif guard_or_false(members.numel() <= FEW):
        is_found = (x.to(dtype).unsqueeze(-1) == members.to(dtype).flatten()).any(-1)
    else:
        x, ordered = x.to(dtype), members.to(dtype).flatten().sort().values
        keys = ordered.where(ordered == ordered, torch.inf) if dtype.is_floating_point else ordered
        places = torch.searchsorted(keys, x).clamp_max(ordered.numel() - 1)
        is_found = rows_of(ordered, places) == x
    return ~is_found if invert else is_found


def repeat_interleave(counts: Tensor, *, output_size: Any = None) -> Any:
    if output_size is None:
        return NotImplemented
    is_valid = (counts >= 0).all() & (counts.sum() == output_size)
    aten._assert_async.msg(is_valid, "repeats are negative, or do not add up to output_size")
    places = torch.arange(output_size, device=counts.device)
    return torch.searchsorted(counts.cumsum(0), places, right=True).to(counts.dtype)


def pdist(x: Tensor, p: float = 2) -> Any:
    """The pairs are in the order of an upper triangle, whose rows' starts are searched."""
    count = x.shape[0]
    if guard_or_false(count < 2):
        return NotImplemented
    rows = torch.arange(count, device=x.device)
    starts = rows * (2 * count - 1 - rows) // 2
    pairs = torch.arange(count * (count - 1) // 2, device=x.device)
    first = torch.searchsorted(starts, pairs, right=True) - 1
    second = pairs - rows_of(starts, first) + first + 1
    return torch.linalg.vector_norm(rows_of(x, first) - rows_of(x, second), p, dim=1)


TABLE: dict[Any, Callable[..., Any]] = {
    aten._pdist_forward.default: pdist,
    aten.bucketize.Scalar: partial(with_bounded_length, 1),
    aten.bucketize.Tensor: partial(with_bounded_length, 1),
    aten.isin.Scalar_Tensor: isin,
    aten.isin.Tensor_Scalar: isin,
    aten.isin.Tensor_Tensor: isin,
    aten.repeat_interleave.Tensor: repeat_interleave,
    aten.searchsorted.Scalar: partial(with_bounded_length, 0),
    aten.searchsorted.Tensor: partial(with_bounded_length, 0),
}
