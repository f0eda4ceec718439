"""Ops that are traced as simpler ones. Each gives only ops that the back end compiles."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch.fx.experimental.symbolic_shapes import guard_or_false
from torch.utils._pytree import tree_leaves

from fusewire.dynamo import checks
from fusewire.dynamo.decompositions import (
    accumulating,
    elementwise,
    losses,
    masks,
    pooling,
    sampling,
    scans,
    searching,
    shapes,
)
from fusewire.dynamo.nodes import aten, hint

PYTORCHS_OWN = """
    _batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional
    _fused_rms_norm _fused_rms_norm_backward _log_softmax_backward_data
    _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training _prelu_kernel _prelu_kernel_backward _safe_softmax
    _softmax_backward_data addr aminmax baddbmm batch_norm_backward
    binary_cross_entropy binary_cross_entropy_backward binary_cross_entropy_with_logits celu
    count_nonzero cudnn_batch_norm cudnn_batch_norm_backward deg2rad elu elu_backward eye
    gelu gelu_backward glu glu_backward hardshrink hardsigmoid hardsigmoid_backward
    hardswish hardswish_backward hardtanh hardtanh_backward heaviside huber_loss huber_loss_backward
    leaky_relu leaky_relu_backward linalg_vector_norm log_sigmoid_backward log_sigmoid_forward
    logaddexp logit logit_backward masked_fill mish mish_backward mse_loss
    mse_loss_backward nan_to_num nansum native_batch_norm native_batch_norm_backward
    native_dropout_backward native_group_norm native_group_norm_backward native_layer_norm
    native_layer_norm_backward nll_loss_forward pixel_shuffle pixel_unshuffle rad2deg
    select_backward sigmoid_backward silu_backward slice_backward smooth_l1_loss
    smooth_l1_loss_backward softplus softplus_backward softshrink stack tanh_backward threshold
    threshold_backward xlogy
    _unsafe_masked_index _unsafe_masked_index_put_accumulate
"""
PYTORCHS_OWN_IF_REAL = """
    _chunk_cat _euclidean_dist affine_grid_generator block_diag channel_shuffle diagonal_backward
    dist hann_window linalg_cross logaddexp2 multi_margin_loss multilabel_margin_loss_forward
    mvlgamma nll_loss2d_forward norm renorm rot90 rrelu_with_noise_backward sinc soft_margin_loss
    softshrink_backward special_entr special_xlog1py trace vdot
"""
FOREACH = """
    abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min copy cos cosh div erf erfc exp
    expm1 floor frac lerp lgamma log log10 log1p log2 maximum minimum mul neg pow reciprocal round
    rsqrt sigmoid sign sin sinh sqrt sub tan tanh trunc
"""


def pytorchs_own(names: str) -> dict[Any, Callable[..., Any]]:
    return dict(get_decompositions([getattr(aten, n) for n in names.split() if hasattr(aten, n)]))


def on_real_tensors(table: dict[Any, Callable[..., Any]]) -> dict[Any, Callable[..., Any]]:
    """PyTorch would run each part of an op on complex or sparse tensors, and is faster whole."""

    def guarded(decompose: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        tensors = (x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor))
        is_real = all(x.layout == torch.strided and not x.is_complex() for x in tensors)
        return decompose(*args, **kwargs) if is_real else NotImplemented

    return {op: partial(guarded, decompose) for op, decompose in table.items()}


def for_each(name: str, *arguments: Any, **options: Any) -> Any:
    count = next(len(argument) for argument in arguments if isinstance(argument, list | tuple))
    rows = [[a[i] if isinstance(a, list | tuple) else a for a in arguments] for i in range(count)]
    if name in ("addcmul", "addcdiv") and len(arguments) > 3:
        if isinstance(arguments[3], Tensor):
            return NotImplemented
        return [getattr(torch, name)(*row[:3], value=row[3]) for row in rows]
    if name == "copy":
        return [aten.copy(*row[:2]) for row in rows]
    op = getattr(torch, {"maximum": "clamp_min", "minimum": "clamp_max"}.get(name, name))
    return [op(*row, **options) for row in rows]


def norms(tensors: list[Tensor], ord: float = 2, dtype: torch.dtype | None = None) -> list[Tensor]:
    return [torch.linalg.vector_norm(tensor, ord, dtype=dtype) for tensor in tensors]


def split_with_sizes(x: Tensor, sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    starts = [sum(sizes[:i]) for i in range(len(sizes))]
    return [aten.slice(x, dim, at, at + size) for at, size in zip(starts, sizes, strict=True)]


def split(x: Tensor, size: int, dim: int = 0) -> list[Tensor]:
    count = max(int((x.shape[dim] + size - 1) // size), 1) if size != 0 else 1
    return [
        aten.slice(x, dim, i * size, (i + 1) * size if i < count - 1 else None)
        for i in range(count)
    ]


def unbind(x: Tensor, dim: int = 0) -> list[Tensor]:
    return [x.select(dim, i) for i in range(x.shape[dim])]


def var_mean(x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    return x.var(dim, correction=correction, keepdim=keepdim), x.mean(dim, keepdim=keepdim)


def std_mean(x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    return x.std(dim, correction=correction, keepdim=keepdim), x.mean(dim, keepdim=keepdim)


def dropout(x: Tensor, p: float, train: bool | None) -> Any:
    """A half has too few values to draw a small `p` with."""
    if train is False or p in (0, 1) or not x.is_floating_point():
        return pytorchs_own("native_dropout")[aten.native_dropout.default](x, p, train)
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    is_kept = torch.rand_like(wide) >= p
    return (wide * is_kept * (1 / (1 - p))).to(x.dtype), is_kept


def weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    wide = v.to(torch.promote_types(v.dtype, torch.float32))
    axes = [axis for axis in range(v.ndim) if axis != dim]
    norm = torch.linalg.vector_norm(wide, dim=axes, keepdim=True) if axes else wide.abs()
    return (wide * (g / norm)).to(v.dtype), norm


def padded(x: Tensor, dim: int, count: int) -> Tensor:
    """With that many more of -inf along the axis, so that an empty one has a maximum too."""
    return aten.constant_pad_nd(x, [0, 0] * (x.ndim - 1 - dim % x.ndim) + [0, count], -math.inf)


def softmax(op: Any, x: Tensor, dim: int, half_to_float: bool) -> Any:
    """PyTorch's own supposes that an axis is not empty, where its size depends on data."""
    decomposition = get_decompositions([op])[op]
    if x.ndim == 0 or hint(x.shape[dim]) is not None:
        return decomposition(x, dim, half_to_float)
    return padded(decomposition(padded(x, dim, 1), dim, half_to_float), dim, -1)


def logsumexp(x: Tensor, dim: list[int], keepdim: bool = False) -> Any:
    """Sums exp(x - max(x)) as softmax does, which takes one pass, and mends infinities after."""
    if not x.is_floating_point() or guard_or_false(x.numel() == 0):
        return pytorchs_own("logsumexp")[aten.logsumexp.default](x, dim, keepdim)
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    top = wide.amax(dim, keepdim=True)
    total = (wide - top).exp().sum(dim, keepdim)
    top = top.reshape(total.shape)
    return torch.where(top.isinf(), top, total.log() + top).to(x.dtype)


def extreme(name: str, x: Tensor, dim: int, keepdim: bool = False) -> Any:
    numbers = x.to(torch.uint8) if x.dtype == torch.bool else x
    return getattr(x, f"a{name}")(dim, keepdim), getattr(numbers, f"arg{name}")(dim, keepdim)


@cache
def decompositions(fallback_random: bool) -> dict[Any, Callable[..., Any]]:
    table = pytorchs_own(PYTORCHS_OWN)
    table |= {} if fallback_random else {aten.native_dropout.default: dropout}
    more = pytorchs_own(PYTORCHS_OWN_IF_REAL) | elementwise.TABLE | searching.TABLE | shapes.TABLE
    more |= accumulating.TABLE
    more |= {} if fallback_random else sampling.TABLE
    for name in FOREACH.split():
        packet = getattr(aten, f"_foreach_{name}")
        overloads = (getattr(packet, overload) for overload in packet.overloads())
        table |= {op: partial(for_each, name) for op in overloads if not op._schema.is_mutable}
    return (
        table
        | checks.decompositions()
        | losses.TABLE
        | masks.TABLE
        | pooling.TABLE
        | scans.TABLE
        | on_real_tensors(more)
        | {
            aten._foreach_norm.Scalar: norms,
            aten._log_softmax.default: partial(softmax, aten._log_softmax.default),
            aten._softmax.default: partial(softmax, aten._softmax.default),
            aten._weight_norm_interface.default: weight_norm,
            aten.logsumexp.default: logsumexp,
            aten.max.dim: partial(extreme, "max"),
            aten.min.dim: partial(extreme, "min"),
            aten.std_mean.correction: std_mean,
            aten.unsafe_split.Tensor: split,
            aten.split.Tensor: split,
            aten.split_with_sizes.default: split_with_sizes,
            aten.unbind.int: unbind,
            aten.var_mean.correction: var_mean,
        }
    )
