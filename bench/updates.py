"""Times the in-place updates in examples/ on a GPU, as `.fw` files, by the method of suite.py.

usage: python bench/updates.py, with the package installed or on PYTHONPATH
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from method import bandwidth, outcome, require_close, rotated, seconds_per_call
from torch import Tensor
from workloads import SIZES, suite

import fusewire

EXAMPLES = Path(__file__).parents[1] / "examples"
NAMES = ("rope", "symmetrize", "smooth", "reverse")
APPENDS = 64  # in a graph


def example(name: str) -> tuple[fusewire.Fusion, Callable[..., None]]:
    fusion = fusewire.parse((EXAMPLES / f"{name}.fw").read_text())

    def call(*inputs: Tensor) -> None:
        fusion.execute(inputs)

    return fusion, call


def time_repairs(rate: float) -> None:
    print("| Update | Sizes | Repair | Floor | Time | Ratio | Workspace |\n" + "|---" * 7 + "|")
    for sizes in ("published", "awkward"):
        for workload in (w for w in suite(**SIZES[sizes]) if w.name in NAMES):
            (fusion, call), copies = example(workload.name), rotated(workload.make_inputs)
            first = copies[0]
            require_close(workload.name, outcome(call, first), outcome(workload.function, first))
            report, floor = fusion.explain(first), workload.floor_bytes / rate
            seconds = seconds_per_call(call, copies)
            print(
                f"| {workload.name} | {sizes} | {report['updates'][0]['repair']} "
                f"| {1e6 * floor:.1f} | {1e6 * seconds:.1f} | {seconds / floor:.2f} "
                f"| {report['workspace_bytes'] / first[0].nbytes:.2%} |"
            )


def time_append() -> None:
    fusion, call = example("append")
    zeros = partial(torch.zeros, dtype=torch.bfloat16)
    cache, row, length = zeros(1 << 17, 4096), zeros(1, 4096) + 1, torch.tensor([0])
    seconds = seconds_per_call(call, [(cache, row, length)] * APPENDS)
    fusion.raise_faults()
    assert cache.count_nonzero() == length * 4096
    print(f"Appending a row to a cache of {cache.nbytes >> 20} MiB: {1e6 * seconds:.2f} us")


if __name__ == "__main__":
    torch.set_default_device("cuda")
    time_repairs(bandwidth(on_gpu=True))
    time_append()
