"""Measures a GPU's memory floor: the bandwidth of PyTorch's `a.add_(b)` on 1 GiB tensors.

usage: python bench/floor.py
"""

import statistics

import torch

ELEMENTS = 1 << 28
CALLS = 4
REPLAYS = 15


def replay_seconds(graph: torch.cuda.CUDAGraph) -> float:
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    graph.replay()
    stop.record()
    stop.synchronize()
    return float(start.elapsed_time(stop)) / 1e3


def main() -> None:
    a, b = (torch.randn(ELEMENTS, device="cuda") for _ in range(2))
    a.add_(b)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS):
            a.add_(b)
    replay_seconds(graph)
    seconds = statistics.median(replay_seconds(graph) for _ in range(REPLAYS)) / CALLS
    print(f"{torch.cuda.get_device_name()}: {3 * a.nbytes / seconds / 1e9:.0f} GB/s")


if __name__ == "__main__":
    main()
