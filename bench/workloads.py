"""The benchmark's workloads, each as the PyTorch function that a user would write.

`floor_bytes` is the least traffic that any implementation needs: every input read once and
every result written once. Where a result depends on a reduction over more data than the chip
can hold, the second read counts too.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

F32, BF16 = torch.float32, torch.bfloat16

SIZES: dict[str, dict[str, Any]] = {  # the arguments of `suite`
    "published": {},
    "awkward": dict(
        n=61_000_003, rows=14_344, hidden=3584, side=7507, vocab=151_655, image=(80, 224, 49, 49)
    ),
    "narrow": dict(
        n=45_000_017, rows=50_021, hidden=1283, side=6007, vocab=32_003, image=(53, 96, 113, 113)
    ),
    "wide": dict(
        n=79_999_987, rows=6007, hidden=11_008, side=9001, vocab=200_019, image=(301, 1000, 14, 14)
    ),
    "cpu": dict(
        n=1 << 24, rows=4096, hidden=4096, side=4096, vocab=32_064, image=(20, 256, 56, 56)
    ),
    "tiny": dict(n=4099, rows=48, hidden=256, side=65, vocab=301, image=(4, 6, 5, 5)),
}
AWKWARD = ("awkward", "narrow", "wide")  # which Fusewire is given as named sizes


@dataclass(frozen=True)
class Workload:
    name: str
    in_place: bool
    function: Callable[..., Any]
    make_inputs: Callable[[], tuple[Tensor, ...]]
    floor_bytes: int


def randn(*shape: int, dtype: torch.dtype = BF16) -> Tensor:
    return torch.randn(shape, dtype=dtype)


def counter_axpy(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    c += 1
    return a + b * c


def adamw(p: Tensor, g: Tensor, m: Tensor, v: Tensor, step: Tensor) -> None:
    step += 1
    m.copy_(0.9 * m + 0.1 * g)
    v.copy_(0.999 * v + 0.001 * g * g)
    update = (m / (1 - 0.9**step)) / ((v / (1 - 0.999**step)).sqrt() + 1e-8)
    p.copy_(p * (1 - 1e-5) - 1e-3 * update)


def batch_norm(x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, var: Tensor) -> Tensor:
    return F.relu(F.batch_norm(x, mean, var, weight, bias, training=True))


def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor) -> None:
    s = x.float() + residual.float()
    residual.copy_(s)
    x.copy_(s * torch.rsqrt(s.square().mean(-1, keepdim=True) + 1e-6) * weight)


def rope(q: Tensor, cos: Tensor, sin: Tensor) -> None:
    low, high = q.float().chunk(2, -1)
    q.copy_(torch.cat((low * cos - high * sin, high * cos + low * sin), -1))


def symmetrize(a: Tensor) -> None:
    a.copy_((a + a.T) * 0.5)


def smooth(x: Tensor) -> None:
    x[1:-1] = (x[:-2] + x[1:-1] + x[2:]) * (1 / 3)


def reverse(x: Tensor) -> None:
    x.copy_(x.flip(0))


def clip_norm(g: Tensor) -> None:
    g *= torch.clamp(1.0 / (g.square().sum().sqrt() + 1e-6), max=1.0)


def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(x + bias, approximate="tanh")


def swiglu(x: Tensor) -> Tensor:
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


def transpose_add(a: Tensor, b: Tensor) -> Tensor:
    return a.T.contiguous() + b


def softmax(x: Tensor) -> Tensor:
    return torch.softmax(x, -1)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], weight, bias)


def layer_norm_backward(
    dy: Tensor, x: Tensor, weight: Tensor, mean: Tensor, rstd: Tensor
) -> tuple[Tensor, ...]:
    dy32, unit = dy.float(), (x.float() - mean) * rstd
    g = dy32 * weight
    dx = (g - g.mean(-1, keepdim=True) - unit * (g * unit).mean(-1, keepdim=True)) * rstd
    return dx.to(x.dtype), (dy32 * unit).sum(0), dy32.sum(0)


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(logits.float(), target, reduction="none")


def column_sum(x: Tensor) -> Tensor:
    return x.sum(0, dtype=F32)


def total_sum(x: Tensor) -> Tensor:
    return x.sum()


def add_row_max(s: Tensor) -> Tensor:
    return s + s.amax(1)


def batch_norm_inputs(shape: tuple[int, ...], layout: torch.memory_format) -> tuple[Tensor, ...]:
    stats = (randn(shape[1], dtype=F32).abs() for _ in range(4))
    return (randn(*shape).contiguous(memory_format=layout), *stats)


def suite(
    n: int = 1 << 26,
    rows: int = 16384,
    hidden: int = 4096,
    side: int = 8192,
    vocab: int = 128256,
    image: tuple[int, ...] = (64, 256, 56, 56),
) -> list[Workload]:
    """The workloads at the given sizes; the defaults are the published ones.

    Inputs are made on PyTorch's default device.
    """
    cells, square, pixels = rows * hidden, side * side, torch.Size(image).numel()
    nchw, nhwc = torch.contiguous_format, torch.channels_last

    def f32(*shape: int) -> Tensor:
        return randn(*shape, dtype=F32)

    table: list[tuple[Any, ...]] = [
        (
            "counter_axpy_small",
            True,
            counter_axpy,
            lambda: (f32(n // 16), f32(n // 16), f32()),
            12 * (n // 16),
        ),
        ("counter_axpy", True, counter_axpy, lambda: (f32(n), f32(n), f32()), 12 * n),
        ("adamw", True, adamw, lambda: (f32(n), f32(n), f32(n), f32(n).abs(), f32().abs()), 28 * n),
        ("batch_norm_nchw", True, batch_norm, lambda: batch_norm_inputs(image, nchw), 4 * pixels),
        ("batch_norm_nhwc", True, batch_norm, lambda: batch_norm_inputs(image, nhwc), 6 * pixels),
        (
            "add_rms_norm",
            True,
            add_rms_norm,
            lambda: (randn(rows, hidden), randn(rows, hidden), randn(hidden)),
            8 * cells,
        ),
        (
            "rope",
            True,
            rope,
            lambda: (
                randn(rows, hidden // 128, 128),
                f32(rows, 1, 64).cos(),
                f32(rows, 1, 64).sin(),
            ),
            512 * rows * (hidden // 128 + 1),
        ),
        ("symmetrize", True, symmetrize, lambda: (f32(side, side),), 8 * square),
        ("smooth", True, smooth, lambda: (f32(n),), 8 * n),
        ("reverse", True, reverse, lambda: (f32(n),), 8 * n),
        ("clip_norm", True, clip_norm, lambda: (f32(n),), 12 * n),
        (
            "bias_gelu",
            False,
            bias_gelu,
            lambda: (randn(rows, 2 * hidden), randn(2 * hidden)),
            8 * cells,
        ),
        ("swiglu", False, swiglu, lambda: (randn(rows, 4 * hidden),), 12 * cells),
        (
            "transpose_add",
            False,
            transpose_add,
            lambda: (randn(side, side), randn(side, side)),
            6 * square,
        ),
        (
            "softmax_short",
            False,
            softmax,
            lambda: (randn(rows * 32, hidden // 32),),
            128 * rows * (hidden // 32),
        ),
        ("softmax", False, softmax, lambda: (randn(rows, hidden),), 4 * cells),
        (
            "softmax_long",
            False,
            softmax,
            lambda: (randn(rows // 16, vocab),),
            4 * (rows // 16) * vocab,
        ),
        (
            "layer_norm",
            False,
            layer_norm,
            lambda: (randn(rows, hidden), randn(hidden), randn(hidden)),
            4 * cells,
        ),
        (
            "layer_norm_backward",
            False,
            layer_norm_backward,
            lambda: (
                randn(rows, hidden),
                randn(rows, hidden),
                randn(hidden),
                f32(rows, 1),
                f32(rows, 1),
            ),
            6 * cells,
        ),
        (
            "cross_entropy",
            False,
            cross_entropy,
            lambda: (randn(rows // 4, vocab), torch.randint(vocab, (rows // 4,))),
            2 * (rows // 4) * vocab,
        ),
        ("column_sum", False, column_sum, lambda: (randn(rows * 2, hidden),), 4 * cells),
        ("total_sum", False, total_sum, lambda: (f32(n),), 4 * n),
        ("add_row_max", False, add_row_max, lambda: (f32(side, side),), 12 * square),
    ]
    return [Workload(*row) for row in table]
