"""Ops that PyTorch would take apart before autograd sees them, into gathers or chains of copies.

Their gradients would then be scatters. While a graph is traced, these kernels replace PyTorch's.
"""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._prims_common import suggest_memory_format
from torch.fx.experimental.symbolic_shapes import guard_or_false

from fusewire.dynamo.nodes import aten

INTERPOLATIONS = {
    **{f"upsample_nearest{rank}d": "nearest" for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": "nearest-exact" for rank in (1, 2, 3)},
    **dict.fromkeys(("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"), "linear"),
    "upsample_bicubic2d": "cubic",
}
EARLY = DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd
LARGEST_DENOMINATOR = 2**10  # of a scale that multiplies any length exactly in f64


def scaled_length(length: Any, scale: float) -> Any:
    """In integers where that is exact, since a fusion's sizes have no floats."""
    numerator, denominator = float(scale).as_integer_ratio()
    if denominator > LARGEST_DENOMINATOR:
        return torch.sym_int(length * scale)
    count = length * numerator // denominator
    if denominator > 1:  # the rule for the op depends on these, and can add no guards
        guard_or_false(count == length)
        guard_or_false(count == 2 * length)
    return count


def interpolate(op: Any, x: Tensor, sizes: Any, *rest: Any) -> Any:
    """The overload that takes either the sizes or the scales, as the one that takes both."""
    *aligns_corners, scales = rest
    if sizes is None:
        sizes = [scaled_length(*pair) for pair in zip(x.shape[2:], scales, strict=True)]
    return op(x, sizes, *aligns_corners, *(scales or ()))


def blank(like: Tensor, shape: Any) -> Tensor:
    layout = suggest_memory_format(like)
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=layout)


def blank_result(rule: Any, x: Tensor, output_size: Any, *rest: Any, **options: Any) -> Any:
    """PyTorch's shape rule for `nearest` fails on a batch that may be empty."""
    if rule and guard_or_false(x.numel() != 0):
        return rule(x, output_size, *rest, **options)
    return blank(x, [*x.shape[:2], *output_size])


def blank_gradient(gradient: Tensor, output_size: Any, size: Any, *rest: Any, **_: Any) -> Tensor:
    """PyTorch's shape rules for most of these take only constant sizes."""
    return blank(gradient, size)


def pad_circular(x: Tensor, widths: list[Any]) -> Any:
    if any(width < 0 for width in widths):
        return aten._pad_circular.default._op_dk(EARLY[1], x, widths)
    for at in range(0, len(widths), 2):
        axis, before, after = -1 - at // 2, widths[at], widths[at + 1]
        wrapped = x.narrow(axis, x.shape[axis] - before, before), x, x.narrow(axis, 0, after)
        x = torch.cat(wrapped, axis)
    return x


def kernels() -> Iterator[tuple[Any, DispatchKey, Callable[..., Any] | None]]:
    """None leaves the op whole."""
    for name in INTERPOLATIONS:
        packet = getattr(aten, name)
        for key in EARLY:
            yield packet.vec, key, partial(interpolate, packet.default)
            yield packet.default, key, None
        rule = packet.default.py_kernels.get(DispatchKey.Meta)
        yield packet.default, DispatchKey.Meta, partial(blank_result, rule)
        yield getattr(aten, f"{name}_backward").default, DispatchKey.Meta, blank_gradient
    for key in EARLY:
        yield aten._pad_circular.default, key, pad_circular


def install(op: Any, key: DispatchKey, kernel: Callable[..., Any] | None) -> None:
    op.py_kernels.pop(key, None)
    op._dispatch_cache.clear()
    if kernel:
        op.py_impl(key)(kernel)


@contextlib.contextmanager
def own_composites() -> Iterator[None]:
    """Only tracing uses these kernels, and Dynamo lets one thread trace at a time."""
    with contextlib.ExitStack() as stack:
        for op, key, kernel in kernels():
            stack.callback(install, op, key, op.py_kernels.get(key))
            install(op, key, kernel)
        yield
