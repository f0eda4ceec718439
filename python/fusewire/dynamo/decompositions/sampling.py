"""Distributions, as functions of uniform and normal numbers. They draw in f32 or wider."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from fusewire.dynamo.nodes import aten


def wide(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def uniform(like: Tensor) -> Tensor:
    """Never 0 or 1."""
    return torch.rand_like(like, dtype=wide(like)).clamp_min(torch.finfo(wide(like)).eps / 4)


def bernoulli(like: Tensor, p: Tensor | None = None) -> Any:
    p = like if p is None else p
    if p.device != like.device:
        return NotImplemented
    aten._assert_async.msg(((p >= 0) & (p <= 1)).all(), "a probability is not between 0 and 1")
    return (torch.rand_like(like, dtype=wide(p)) < p).to(like.dtype)


def exponential(like: Tensor, lambd: float = 1) -> Any:
    return (uniform(like).log() / -lambd).to(like.dtype) if lambd > 0 else NotImplemented


def cauchy(like: Tensor, median: float = 0, sigma: float = 1) -> Any:
    values = median + sigma * torch.tan(math.pi * (uniform(like) - 0.5))
    return values.to(like.dtype) if sigma > 0 else NotImplemented


def log_normal(like: Tensor, mean: float = 1, std: float = 2) -> Any:
    values = (torch.randn_like(like, dtype=wide(like)) * std + mean).exp()
    return values.to(like.dtype) if std > 0 else NotImplemented


def normal(mean: Any, std: Any) -> Any:
    tensors = [x for x in (mean, std) if isinstance(x, Tensor)]
    if isinstance(std, Tensor):
        aten._assert_async.msg((std >= 0).all(), "a standard deviation is negative")
    elif not std >= 0:
        return NotImplemented
    like = torch.broadcast_tensors(*tensors)[0]
    draws = torch.randn(like.shape, dtype=wide(like), device=like.device)
    return (draws * std + mean).to(like.dtype)


def randint(
    low: Any, high: Any, size: Any, *, dtype: Any = None, device: Any = None, **rest: Any
) -> Any:
    """An f64 draw favours no number of such a range by more than a part in 2^21."""
    is_small = guard_or_false(low < high) and guard_or_false(high - low <= 2**32)
    if rest.get("pin_memory") or dtype not in (None, torch.int64) or not is_small:
        return NotImplemented
    return (torch.rand(size, dtype=torch.float64, device=device) * (high - low)).long() + low


def randperm(
    count: Any, *, dtype: torch.dtype | None = None, device: Any = None, **rest: Any
) -> Any:
    """The order of random keys, which are long enough that ties are rare."""
    if rest.get("pin_memory"):
        return NotImplemented
    keys = torch.rand(count, dtype=torch.float64, device=device)
    return keys.argsort().to(dtype or torch.int64)


def by_default_generator(draw: Callable[..., Any], *args: Any, **options: Any) -> Any:
    return NotImplemented if options.pop("generator", None) else draw(*args, **options)


TABLE: dict[Any, Callable[..., Any]] = {
    op: partial(by_default_generator, draw)  # type: ignore[arg-type]
    for op, draw in {
        aten.bernoulli.default: bernoulli,
        aten.bernoulli.Tensor: bernoulli,
        aten.cauchy.default: cauchy,
        aten.exponential.default: exponential,
        aten.log_normal.default: log_normal,
        aten.normal.Tensor_Tensor: normal,
        aten.normal.Tensor_float: lambda mean, std=1.0: normal(mean, std),
        aten.normal.float_Tensor: normal,
        aten.randint.default: partial(randint, 0),
        aten.randint.low: randint,
        aten.randperm.default: randperm,
    }.items()
}
