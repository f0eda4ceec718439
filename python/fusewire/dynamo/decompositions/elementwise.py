"""Pointwise functions and distances that PyTorch decomposes into ops that Fusewire lacks."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fusewire.dynamo.nodes import aten

MILLS_SERIES = 1, -1, 3, -15, 105, -945  # in powers of 1 / x^2, for the normal distribution's tail


def widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def log_ndtr(x: Tensor) -> Tensor:
    """Where `erfc` would underflow, the series has converged."""
    z, series = widened(x), 0.0
    for coefficient in reversed(MILLS_SERIES):
        series = series / (z * z) + coefficient
    far = -0.5 * z * z + torch.log(series / (-z * math.sqrt(2 * math.pi)))
    tail = 0.5 * torch.erfc(z.abs() * math.sqrt(0.5))
    near = torch.where(z < 0, tail.log(), torch.log1p(-tail))
    result = torch.where(z < (-35 if z.dtype == torch.float64 else -10), far, near)
    return result.to(x.dtype) if x.is_floating_point() else result


def round_decimals(x: Tensor, *, decimals: int) -> Any:
    if not x.is_floating_point():
        return NotImplemented
    wide = widened(x)
    power = torch.full((), 10.0 ** abs(decimals), dtype=wide.dtype, device=x.device)
    rounded = (wide / power).round() * power if decimals < 0 else (wide * power).round() / power
    return rounded.to(x.dtype)


def lcm(a: Tensor, b: Tensor) -> Tensor:
    common = torch.gcd(a, b)
    return (a.div(common.masked_fill(common == 0, 1), rounding_mode="trunc") * b).abs()


def swapped(op: Any, number: Any, x: Tensor) -> Any:
    return op(x, number)


def cdist(a: Tensor, b: Tensor, p: float, compute_mode: int | None) -> Any:
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, dim=-1)


TABLE: dict[Any, Callable[..., Any]] = {
    aten._cdist_forward.default: cdist,
    aten.bitwise_and.Scalar_Tensor: partial(swapped, aten.bitwise_and.Scalar),
    aten.bitwise_or.Scalar_Tensor: partial(swapped, aten.bitwise_or.Scalar),
    aten.bitwise_xor.Scalar_Tensor: partial(swapped, aten.bitwise_xor.Scalar),
    aten.lcm.default: lcm,
    aten.round.decimals: round_decimals,
    aten.special_log_ndtr.default: log_ndtr,
}
