"""Checks that attention errs from f64 by at most twice what PyTorch does, and repeats its bits.

usage: python bench/attention_accuracy.py, on a GPU, with the package installed or on PYTHONPATH
"""

import math
import multiprocessing
import sys
from itertools import product

import torch
from attention_problems import DTYPES, NINE, Problem
from method import bits, markdown
from torch import Tensor
from torch.nn.attention import SDPBackend

LENGTHS = 1, 16, 17, 63, 65, 127, 129, 1000, 2500
SPREADS = 1, 4  # of the scores; a wider one gives a few keys most of the weight
RUNS = 1000


def exact(p: Problem, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    k, v = (x.double().repeat_interleave(p.heads // p.key_heads, 1) for x in (k, v))
    scores = q.double() @ k.mT / math.sqrt(p.d)
    if p.causal != "none":
        shift = p.keys - p.queries if p.causal == "bottom_right" else 0
        hidden = torch.arange(p.keys) > torch.arange(p.queries)[:, None] + shift
        scores.masked_fill_(hidden, -math.inf)
    return scores.softmax(-1) @ v


def error_ratios(p: Problem, spread: int, arch: str | None) -> list[float]:
    """Of the root mean square error, and of the largest. PyTorch's kernel is FlashAttention."""
    q, k, v = p.inputs()
    q *= spread
    right = exact(p, q, k, v)
    ours = p.ours(arch)(q, k, v) - right
    theirs = p.pytorch(SDPBackend.FLASH_ATTENTION)(q, k, v) - right
    pairs = torch.stack([torch.stack([ours, theirs]).flatten(1).norm(n, 1) for n in (2, math.inf)])
    return [a / b if b > 0 and a >= 0 else 1 if a == b else math.inf for a, b in pairs.tolist()]


def worst_ratios(arch: str | None, dtype: str, d: int) -> tuple[int, float, float]:
    torch.set_default_device("cuda")
    torch.manual_seed(0)
    # FlashAttention has top_left for equal lengths only, and gives other rows with no key.
    problems = [
        Problem(4, 8, 2, queries, keys, d, causal, dtype)
        for queries, keys in product(LENGTHS, repeat=2)
        for causal in ("none", "top_left" if queries == keys else "bottom_right")
        if causal == "none" or queries <= keys
    ]
    ratios = [error_ratios(p, spread, arch) for p in problems for spread in SPREADS]
    return len(ratios), max(rms for rms, _ in ratios), max(largest for _, largest in ratios)


def like_runs(p: Problem) -> int:
    """Another stream keeps the GPU busy with products, copies and attention of varying sizes."""
    inputs, attend, other = p.inputs(), p.ours(), torch.cuda.Stream()
    noise = torch.randn(4096, 4096, dtype=torch.bfloat16)
    first, like = bits(attend(*inputs)), torch.ones((), dtype=torch.int64)
    torch.cuda.synchronize()
    for run in range(1, RUNS):
        with torch.cuda.stream(other):
            rows = noise[: 64 * (1 + run % 64)]
            (rows @ noise).clone()
            attend(*(x[:, : 1 + run % p.heads] for x in inputs))
        like += (bits(attend(*inputs)) == first).all()
    torch.cuda.synchronize()
    return int(like)


if __name__ == "__main__":
    torch.set_default_device("cuda")
    torch.manual_seed(0)
    plain_arch = "sm_{}{}".format(*torch.cuda.get_device_capability())
    kinds = list(product((None, plain_arch), DTYPES, (64, 128, 256)))
    with multiprocessing.get_context("spawn").Pool(len(kinds)) as pool:  # to compile side by side
        found = pool.starmap(worst_ratios, kinds)
    table = [
        (arch or "the GPU's own", dtype, d, *worst)
        for (arch, dtype, d), worst in zip(kinds, found, strict=True)
    ]
    heading = ["Architecture", "Dtype", "d", "Problems", "Worst RMS ratio", "Worst largest ratio"]
    print(markdown(heading, [(*row[:4], f"{row[4]:.2f}", f"{row[5]:.2f}") for row in table]))
    alike = like_runs(NINE[0])
    print(f"{alike} of {RUNS} runs of {NINE[0]} gave the first one's bits")
    sys.exit(alike < RUNS or any(max(row[4:]) > 2 for row in table))
