"""Fusions from many fields, each as the PyTorch function that a user would write.

`MODELS` are from language and image models. `OTHERS` are from vision, audio, graphs, solvers and
quantisation. A row has a function, and a maker of its inputs on PyTorch's default device.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from workloads import F32, randn

R, H = 16384, 4096
Table = dict[str, tuple[Callable[..., Any], Callable[[], tuple[Tensor, ...]]]]


def f32(*shape: int) -> Tensor:
    return randn(*shape, dtype=F32)


def ids(top: int, *shape: int) -> Tensor:
    return torch.randint(top, shape)


def nhwc(*shape: int) -> Tensor:
    return randn(*shape).contiguous(memory_format=torch.channels_last)


# Models


def qk_norm_rope_in_place(q: Tensor, w: Tensor, cos: Tensor, sin: Tensor) -> None:
    wide = q.float()
    x = (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(q.dtype) * w
    low, high = x.chunk(2, -1)
    q.copy_(x * cos + torch.cat((-high, low), -1) * sin)


def interleaved_rope(q: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    even, odd = q[..., 0::2], q[..., 1::2]
    return torch.stack((even * cos - odd * sin, odd * cos + even * sin), -1).flatten(-2)


def loss_gradient_in_place(logits: Tensor, target: Tensor) -> Tensor:
    p = torch.log_softmax(logits.float(), -1)
    loss = -p.gather(1, target[:, None])
    logits.copy_(p.exp() - (torch.arange(p.shape[1], device=p.device) == target[:, None]).float())
    return loss


def quantize_fp8_blocks(x: Tensor) -> tuple[Tensor, Tensor]:
    blocks = x.float().unflatten(-1, (-1, 128))
    scale = blocks.abs().amax(-1, keepdim=True) / 448
    return (blocks / scale).to(torch.float8_e4m3fn), scale


def dequantize_int4(packed: Tensor, scale: Tensor) -> Tensor:
    nibbles = torch.stack((packed & 15, packed >> 4), -1).flatten(-2).to(scale.dtype) - 8
    return (nibbles.unflatten(-1, (-1, 128)) * scale).flatten(-2)


def moe_route(logits: Tensor) -> Tensor:
    weights, _ = torch.softmax(logits, -1).topk(8, -1)
    return weights / weights.sum(-1, keepdim=True)


def short_conv(x: Tensor, w: Tensor) -> Tensor:
    p = F.pad(x, (0, 0, 3, 0))
    return F.silu(sum(p[:, k : k + x.shape[1]] * w[k] for k in range(4)))


def adafactor_moments(g: Tensor, rows: Tensor, columns: Tensor) -> None:
    square = g * g
    rows.lerp_(square.mean(1), 0.1)
    columns.lerp_(square.mean(0), 0.1)


def paged_write(cache: Tensor, blocks: Tensor, slots: Tensor, k: Tensor) -> None:
    cache[blocks, slots] = k


def embedding_gradient(dy: Tensor, tokens: Tensor) -> Tensor:
    return torch.zeros(R * 2, H // 2, device=dy.device).index_add_(0, tokens, dy)


def jacobi(u: Tensor) -> None:
    u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def pairwise_nearest(a: Tensor, b: Tensor) -> Tensor:
    return (a[:, None] - b[None]).square().sum(-1).amin(1)


MODELS: Table = {
    "qk_norm_rope_in_place": (
        qk_norm_rope_in_place,
        lambda: (randn(R, 32, 128), randn(128), randn(R, 1, 128), randn(R, 1, 128)),
    ),
    "interleaved_rope": (
        interleaved_rope,
        lambda: (randn(R, 32, 128), randn(R, 1, 64), randn(R, 1, 64)),
    ),
    "loss_gradient_in_place": (
        loss_gradient_in_place,
        lambda: (randn(R // 8, 32000), ids(32000, R // 8)),
    ),
    "group_norm_silu_nhwc": (
        lambda x, w, b: F.silu(F.group_norm(x, 32, w, b)),
        lambda: (nhwc(32, 320, 64, 64), randn(320), randn(320)),
    ),
    "quantize_fp8_blocks": (quantize_fp8_blocks, lambda: (randn(R, H),)),
    "dequantize_int4": (
        dequantize_int4,
        lambda: (ids(256, R, H // 2).to(torch.uint8), randn(R, H // 128, 1)),
    ),
    "moe_route": (moe_route, lambda: (f32(R * 8, 128),)),
    "cumsum_rows": (lambda x: x.exp().cumsum(-1), lambda: (f32(R // 2, H),)),
    "short_conv": (short_conv, lambda: (randn(4, R // 4, H), randn(4, H))),
    "adafactor_moments": (adafactor_moments, lambda: (f32(R // 2, H * 2), f32(R // 2), f32(H * 2))),
    "upsample_add": (
        lambda x, y: F.interpolate(x, scale_factor=2) + y,
        lambda: (randn(64, 128, 40, 40), randn(64, 128, 80, 80)),
    ),
    "max_pool_relu": (
        lambda x: F.max_pool2d(F.relu(x), 3, 2, 1),
        lambda: (nhwc(128, 64, 112, 112),),
    ),
    "paged_write": (
        paged_write,
        lambda: (
            randn(R // 8, 16, 8, 128),
            torch.arange(R * 2) // 16,
            torch.arange(R * 2) % 16,
            randn(R * 2, 8, 128),
        ),
    ),
    "embedding_gradient": (embedding_gradient, lambda: (f32(R, H // 2), ids(R * 2, R))),
    "jacobi": (jacobi, lambda: (f32(R // 2, H * 2),)),
    "pairwise_nearest": (pairwise_nearest, lambda: (f32(R * 2, 3), f32(H * 2, 3))),
}

# Vision


def rgb_to_planes(image: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    return ((image.float() / 255 - mean) / std).permute(0, 3, 1, 2).contiguous().half()


def sobel(x: Tensor) -> Tensor:
    p = F.pad(x, (1, 1, 1, 1), mode="replicate")
    down, across = (
        p[..., :-2, :] + 2 * p[..., 1:-1, :] + p[..., 2:, :],
        p[..., 2:, :] - p[..., :-2, :],
    )
    gx = down[..., 2:] - down[..., :-2]
    gy = across[..., :-2] + 2 * across[..., 1:-1] + across[..., 2:]
    return (gx * gx + gy * gy).sqrt()


def best_overlap(a: Tensor, b: Tensor) -> Tensor:
    sides = torch.minimum(a[:, None, 2:], b[:, 2:]) - torch.maximum(a[:, None, :2], b[:, :2])
    shared = sides.clamp(min=0).prod(-1)
    own, other = ((x[:, 2:] - x[:, :2]).prod(-1) for x in (a, b))
    return (shared / (own[:, None] + other - shared)).amax(1)


def boxes(count: int) -> Tensor:
    corner = torch.rand(count, 2)
    return torch.cat((corner, corner + torch.rand(count, 2) + 0.1), 1)


def merge_patches(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    patches = torch.cat([x[:, i::2, j::2] for j in range(2) for i in range(2)], -1)
    return F.layer_norm(patches, w.shape, w, b)


# Audio


def log_power(spectrum: Tensor) -> Tensor:
    return (spectrum[..., 0].square() + spectrum[..., 1].square() + 1e-6).log()


def windowed_frames(wave: Tensor, window: Tensor) -> Tensor:
    emphasised = wave[:, 1:] - 0.97 * wave[:, :-1]
    return emphasised.unfold(1, 400, 160) * window


def oscillators(pitch: Tensor, level: Tensor) -> Tensor:
    return level * torch.sin((pitch * 1e-3).cumsum(1))


def normalise_features(x: Tensor) -> None:
    variance, mean = torch.var_mean(x, 1, keepdim=True)
    x.sub_(mean).div_((variance + 1e-5).sqrt())


# Graphs


def pass_messages(x: Tensor, source: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    return torch.zeros_like(x).index_add_(0, target, x[source] * weight[:, None])


def edge_lengths(places: Tensor, source: Tensor, target: Tensor) -> Tensor:
    return (places[source] - places[target]).square().sum(-1).sqrt()


def mean_of_neighbours(x: Tensor, neighbours: Tensor) -> Tensor:
    return x[neighbours].mean(1)


def assign_clusters(points: Tensor, centres: Tensor) -> Tensor:
    return (points[:, None] - centres).abs().sum(-1).argmin(1)


# Solvers


def heat_3d(u: Tensor) -> None:
    c = slice(1, -1)
    around = u[:-2, c, c] + u[2:, c, c] + u[c, :-2, c] + u[c, 2:, c] + u[c, c, :-2] + u[c, c, 2:]
    u[c, c, c] += 0.1 * (around - 6 * u[c, c, c])


def periodic_wave(u: Tensor, before: Tensor) -> Tensor:
    around = u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1)
    return 2 * u - before + 0.2 * (around - 4 * u)


def gravity(places: Tensor, masses: Tensor) -> Tensor:
    apart = places[None] - places[:, None]
    pull = masses * (apart.square().sum(-1) + 0.01).rsqrt() ** 3
    return (apart * pull[..., None]).sum(1)


def conjugate_step(x: Tensor, r: Tensor, p: Tensor, ap: Tensor, alpha: Tensor) -> Tensor:
    x += alpha * p
    r -= alpha * ap
    return (r * r).sum()


# Quantisation


def quantize_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = x.float().abs().amax(-1, keepdim=True) / 127
    return (x / scale).round().to(torch.int8), scale


def pack_int4(x: Tensor, scale: Tensor) -> Tensor:
    levels = ((x.float() * scale).round() + 8).clamp(0, 15).to(torch.uint8)
    return levels[:, 0::2] | (levels[:, 1::2] << 4)


def decode_codebook(codes: Tensor, book: Tensor, scale: Tensor) -> Tensor:
    return book[codes.long()] * scale


def observe_ranges(w: Tensor) -> tuple[Tensor, Tensor]:
    return w.abs().amax(0), w.abs().amax(1)


OTHERS: Table = {
    "rgb_to_planes": (
        rgb_to_planes,
        lambda: (ids(256, 256, 224, 224, 3).to(torch.uint8), f32(3), f32(3).abs() + 1),
    ),
    "sobel": (sobel, lambda: (f32(16, 1, 1080, 1920),)),
    "best_overlap": (best_overlap, lambda: (boxes(50_000), boxes(1000))),
    "merge_patches": (merge_patches, lambda: (randn(128, 56, 56, 96), randn(384), randn(384))),
    "log_power": (log_power, lambda: (f32(64, 1500, 257, 2),)),
    "windowed_frames": (windowed_frames, lambda: (f32(32, 480_000), f32(400))),
    "oscillators": (oscillators, lambda: (f32(32, 16_000, 64), f32(32, 16_000, 64))),
    "normalise_features": (normalise_features, lambda: (f32(128, 3000, 80),)),
    "pass_messages": (
        pass_messages,
        lambda: (f32(100_000, 64), ids(100_000, 1 << 20), ids(100_000, 1 << 20), f32(1 << 20)),
    ),
    "edge_lengths": (
        edge_lengths,
        lambda: (f32(200_000, 3), ids(200_000, 1 << 23), ids(200_000, 1 << 23)),
    ),
    "mean_of_neighbours": (
        mean_of_neighbours,
        lambda: (randn(500_000, 128), ids(500_000, 100_000, 10)),
    ),
    "assign_clusters": (assign_clusters, lambda: (f32(200_000, 8), f32(256, 8))),
    "heat_3d": (heat_3d, lambda: (f32(384, 384, 384),)),
    "periodic_wave": (periodic_wave, lambda: (f32(6000, 6000), f32(6000, 6000))),
    "gravity": (gravity, lambda: (f32(8192, 3), f32(8192).abs())),
    "conjugate_step": (conjugate_step, lambda: (*(f32(20_000_001) for _ in range(4)), f32())),
    "quantize_rows": (quantize_rows, lambda: (randn(R, 5120),)),
    "pack_int4": (pack_int4, lambda: (randn(R, H), f32(R, 1))),
    "decode_codebook": (
        decode_codebook,
        lambda: (ids(16, R * 64, 64).to(torch.uint8), randn(16), randn(R * 64, 1)),
    ),
    "observe_ranges": (observe_ranges, lambda: (randn(14_336, H),)),
}
