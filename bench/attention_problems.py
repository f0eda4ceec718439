"""Attention problems, with Fusewire and PyTorch's kernels as functions of q, k and v."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

import fusewire

Attention = Callable[[Tensor, Tensor, Tensor], Tensor]
DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16}


@cache
def fusion(dtype: str, causal: str, arch: str | None) -> fusewire.Fusion:
    """One program serves every size."""
    keys = f"{dtype}[B, G, K, D]"
    return fusewire.parse(
        f"fusion attend(q: {dtype}[B, H, Q, D], k: {keys}, v: {keys}) {{\n"
        f"  out = attention(q, k, v, causal={causal})\n  return out\n}}\n",
        arch=arch,
    )


class Problem(NamedTuple):
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    d: int
    causal: str = "none"
    dtype: str = "bf16"

    def inputs(self) -> list[Tensor]:
        shapes = (self.heads, self.queries), *[(self.key_heads, self.keys)] * 2
        return [torch.randn(self.batch, *s, self.d, dtype=DTYPES[self.dtype]) for s in shapes]

    def flops(self) -> float:
        full = 4.0 * self.batch * self.heads * self.queries * self.keys * self.d
        return full if self.causal == "none" else full / 2

    def ours(self, arch: str | None = None) -> Attention:
        program = fusion(self.dtype, self.causal, arch)
        return lambda q, k, v: program.execute([q, k, v])[0]

    def pytorch(self, *backends: SDPBackend) -> Attention:
        lower_right = self.causal == "bottom_right"
        bias = causal_lower_right(self.queries, self.keys) if lower_right else None

        def call(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            with sdpa_kernel(list(backends)):
                return scaled_dot_product_attention(
                    q,
                    k,
                    v,
                    bias,
                    is_causal=self.causal == "top_left",
                    enable_gqa=self.heads != self.key_heads,
                )

        return call


NINE = [
    Problem(1, 32, 32, 1024, 1024, 128, "top_left"),
    Problem(4, 16, 16, 4096, 4096, 128, "top_left"),
    Problem(4, 16, 16, 4096, 4096, 128),
    Problem(1, 16, 16, 16384, 16384, 128, "top_left"),
    Problem(1, 16, 16, 16384, 16384, 128),
    Problem(4, 32, 32, 4096, 4096, 64, "top_left"),
    Problem(4, 8, 8, 4096, 4096, 256),
    Problem(2, 32, 8, 8192, 8192, 128, "top_left"),
    Problem(16, 32, 8, 1, 8192, 128),
]
OTHERS = [
    Problem(3, 28, 4, 3001, 3001, 128, "top_left", "f16"),
    Problem(32, 16, 16, 512, 512, 128, "top_left"),
    Problem(64, 12, 12, 197, 197, 64),
    Problem(32, 12, 12, 1024, 1024, 64, "top_left", "f16"),
    Problem(2, 24, 24, 4429, 4429, 64),
    Problem(2, 8, 8, 4096, 77, 64),
    Problem(2, 16, 8, 5000, 5000, 256, "top_left"),
    Problem(1, 32, 8, 64, 32768, 128),
    Problem(1, 32, 8, 1, 32768, 128),
    Problem(1, 32, 8, 1, 2000, 128),
    Problem(64, 64, 8, 1, 1500, 128),
    Problem(8, 32, 8, 8, 8192, 128),
    Problem(8, 32, 1, 1, 8192, 64),
    Problem(8, 16, 8, 1, 8192, 256),
]
