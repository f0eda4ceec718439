"""How the benchmarks time a PyTorch function, and check its values."""

import math
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

ROTATED_BYTES = 400e6  # past L2
LEAST_CALLS, MOST_CALLS, REPLAYS = 2, 64, 15
WARM_SECONDS = 0.05  # a capture frees memory, and what runs just after that can be slow


def seconds_per_call(
    function: Callable[..., Any],
    copies: Sequence[Sequence[Tensor]],
    warm_seconds: float = WARM_SECONDS,
) -> float:
    """On a GPU the calls are captured in one graph. The median of the replays."""

    def calls() -> None:
        for inputs in copies:
            function(*inputs)

    calls()
    on_gpu = copies[0][0].is_cuda
    if on_gpu:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            calls()

    def replay() -> float:
        if not on_gpu:
            began = time.perf_counter()
            calls()
            return time.perf_counter() - began
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        return float(start.elapsed_time(stop)) / 1e3

    warmed = 0.0
    while warmed < warm_seconds:
        warmed += replay()
    return statistics.median(replay() for _ in range(REPLAYS)) / len(copies)


def bandwidth(on_gpu: bool) -> float:
    """Of `a.add_(b)`, in bytes a second: on a GPU, over tensors of 1 GiB."""
    a, b = (torch.ones(1 << (28 if on_gpu else 24)) for _ in range(2))
    return 3 * int(a.nbytes) / seconds_per_call(Tensor.add_, [(a, b)] * 4)


def outcome(function: Callable[..., Any], inputs: Sequence[Tensor]) -> list[Tensor]:
    copies = [tensor.clone() for tensor in inputs]
    results = function(*copies)
    return [
        *(results if isinstance(results, tuple) else [] if results is None else [results]),
        *copies,
    ]


def bits(tensor: Tensor) -> Tensor:
    return tensor.view({2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()])


def mismatch(actual: list[Tensor], expected: list[Tensor]) -> str | None:
    """Eager rounds a half after each op, and a fused chain does not. A long sum may cancel."""
    terms = max(tensor.numel() for tensor in expected)
    for number, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if theirs.is_floating_point() and theirs.element_size() == 1:
            ours, theirs = ours.float(), theirs.float()
        share = 3e-2 if theirs.element_size() == 2 else 1e-4
        slack = (
            share * float(theirs.float().abs().mean()) + 1e-5 * (terms / theirs.numel() - 1) ** 0.5
        )
        if ours.shape != theirs.shape or not torch.allclose(ours, theirs, share, slack):
            return f"tensor {number} is\n{ours}\nand eager's is\n{theirs}"
    return None


def require_close(label: str, actual: list[Tensor], expected: list[Tensor]) -> None:
    if wrong := mismatch(actual, expected):
        sys.exit(f"{label}: {wrong}")


def markdown(heading: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "".join(f"| {' | '.join(map(str, cells))} |\n" for cells in lines)


def rotated(make_inputs: Callable[[], Sequence[Tensor]]) -> list[Sequence[Tensor]]:
    first = make_inputs()
    count = math.ceil(ROTATED_BYTES / sum(tensor.nbytes for tensor in first))
    rest = (make_inputs() for _ in range(min(max(count, LEAST_CALLS), MOST_CALLS) - 1))
    return [first, *rest]
