"""Ops that add into places that a tensor names: embeddings' gradients, bags and histograms."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._meta_registrations import meta_embedding_bag
from torch.fx.experimental.symbolic_shapes import guard_or_false

from fusewire.dynamo.decompositions.elementwise import widened
from fusewire.dynamo.nodes import aten

SUM, MEAN, MAX = range(3)  # the modes of a bag
FEW_BINS = 32  # which are quicker to compare each element with than to scatter into
MOST_SORTED = 2**20  # elements. A scatter sorts them, which for more is far slower than atomics


def added(rows: Tensor, places: Tensor, count: Any) -> Tensor:
    return rows.new_zeros(count, *rows.shape[1:]).index_add(0, places, rows)


def embedding_backward(
    gradient: Tensor, indices: Tensor, count: Any, padding_idx: Any, scale_grad_by_freq: bool
) -> Tensor:
    places = indices.flatten()
    rows = gradient.reshape(places.shape[0], gradient.shape[-1])
    if scale_grad_by_freq:
        rows = widened(rows) / added(torch.ones_like(places), places, count)[places, None]
    if not guard_or_false(padding_idx < 0):
        rows = rows.masked_fill(places[:, None] == padding_idx, 0)
    return added(rows, places, count).to(gradient.dtype)


def bags_of(indices: Tensor, offsets: Tensor) -> Tensor:
    """The bag of each index."""
    places = torch.arange(indices.shape[0], dtype=offsets.dtype, device=indices.device)
    return torch.searchsorted(offsets, places, right=True) - 1


def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = SUM,
    sparse: bool = False,
    factors: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Any:
    """Also gives each index's bag and each bag's size, at the lengths that the device has them."""
    count, length = offsets.shape[0] - include_last_offset, indices.shape[0]
    if mode == MAX or guard_or_false(count == 0):
        return NotImplemented
    given = scale_grad_by_freq, mode, sparse, factors, include_last_offset, padding_idx
    _, *blanks = meta_embedding_bag(weight, indices, offsets, *given)
    ends = offsets[1:] if include_last_offset else aten.constant_pad_nd(offsets[1:], [0, 1], length)
    is_valid = (offsets[0] == 0) & (offsets[:count] <= ends).all() & (ends[-1] == length)
    aten._assert_async.msg(is_valid, "the offsets of the bags do not rise from 0 to the end")
    bags, sizes = bags_of(indices, offsets[:count]), ends - offsets[:count]
    rows = widened(aten.embedding(weight, indices))
    rows = rows if factors is None else rows * factors[:, None]
    if padding_idx >= 0:
        rows = rows.masked_fill(indices[:, None] == padding_idx, 0)
        sizes = added((indices != padding_idx).long(), bags, count)
    sums = added(rows, bags, count)
    result = sums / sizes.clamp_min(1)[:, None] if mode == MEAN else sums
    return result.to(weight.dtype), *(
        aten.constant_pad_nd(x.to(blank.dtype), [0, blank.shape[0] - x.shape[0]])
        for x, blank in zip((bags, sizes, sizes), blanks, strict=True)
    )


def embedding_bag_backward(
    gradient: Tensor,
    indices: Tensor,
    offsets: Tensor,
    bags: Tensor,
    sizes: Tensor,
    winners: Tensor,
    count: Any,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    factors: Tensor | None,
    padding_idx: int = -1,
) -> Any:
    if sparse or scale_grad_by_freq:  # with which PyTorch's CPU and GPU kernels disagree
        return NotImplemented
    if mode == MAX:
        is_won = (sizes[: gradient.shape[0], None] > 0) & (winners != padding_idx)
        rows, places = torch.where(is_won, gradient, 0), torch.where(is_won, winners.long(), 0)
        return gradient.new_zeros(count, gradient.shape[1]).scatter_add(0, places, rows)
    bags = bags_of(indices, offsets[: gradient.shape[0]])
    rows = widened(gradient[bags])
    rows = rows / sizes[bags, None].clamp_min(1) if mode == MEAN else rows
    rows = rows if factors is None else rows * factors[:, None]
    return embedding_backward(rows, indices, count, padding_idx, False).to(gradient.dtype)


def bag_factors_backward(
    gradient: Tensor,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    bags: Tensor,
    mode: int,
    padding_idx: int = -1,
) -> Tensor:
    rows = gradient[bags_of(indices, offsets[: gradient.shape[0]])]
    products = (widened(rows) * weight[indices]).sum(1)
    return products.masked_fill(indices == padding_idx, 0).to(gradient.dtype)


def histc(x: Tensor, bins: int = 100, min: Any = 0, max: Any = 0) -> Any:
    """Finds each bin in the input's dtype, as eager does."""
    is_integer = x.dtype in (torch.int32, torch.int64) and not x.is_cpu
    if not (is_integer or x.dtype in (torch.float32, torch.float64)):
        return NotImplemented
    if not -torch.inf < min <= max < torch.inf or guard_or_false(x.numel() == 0):
        return NotImplemented
    if bins > FEW_BINS and not guard_or_false(x.numel() <= MOST_SORTED):
        return NotImplemented
    values = x.flatten().long() if is_integer else x.flatten()
    if min == max:
        low, high = values.amin(), values.amax()
        aten._assert_async.msg(low.isfinite() & high.isfinite(), "the range is not finite")
    else:
        low, high = values.new_full((), min), values.new_full((), max)
    margin = (low == high).to(values.dtype)
    low, high = low - margin, high + margin
    is_counted = (values >= low) & (values <= high)
    places = torch.div((values - low) * bins, high - low, rounding_mode="trunc")
    places = torch.where(is_counted, places, 0).long().clamp(0, bins - 1)
    if bins > FEW_BINS:
        return added(is_counted.long(), places, bins).to(x.dtype)
    is_in_bin = places == torch.arange(bins, device=x.device)[:, None]
    return (is_in_bin & is_counted).sum(1).to(x.dtype)


def bincount(x: Tensor, weights: Tensor | None = None, minlength: Any = 0) -> Any:
    """The host reads the largest element, as in eager."""
    is_modest = guard_or_false(x.numel() > 0) and guard_or_false(x.numel() <= MOST_SORTED)
    if x.ndim != 1 or x.is_floating_point() or not is_modest:
        return NotImplemented
    places = x.long()
    count = (places.amax() + 1).clamp_min(minlength).item()
    torch._check(count >= 0)
    if weights is None:
        return added(torch.ones_like(places), places, count)
    return added(weights if weights.dtype == torch.float32 else weights.double(), places, count)


BAGS = "a bag's maximum would take a sort, or its gradient is sparse or scaled by frequency"
HISTOGRAMS = "PyTorch counts so many elements faster, or Fusewire lacks this dtype or range"
REASONS = {  # why the functions above may decline an op
    aten._embedding_bag.default: BAGS,
    aten._embedding_bag_backward.default: BAGS,
    aten._embedding_bag_forward_only.default: BAGS,
    aten.bincount.default: HISTOGRAMS,
    aten.histc.default: HISTOGRAMS,
}
TABLE: dict[Any, Callable[..., Any]] = {
    aten._embedding_bag.default: embedding_bag,
    aten._embedding_bag_backward.default: embedding_bag_backward,
    aten._embedding_bag_forward_only.default: embedding_bag,
    aten._embedding_bag_per_sample_weights_backward.default: bag_factors_backward,
    aten.bincount.default: bincount,
    aten.embedding_dense_backward.default: embedding_backward,
    aten.histc.default: histc,
}
