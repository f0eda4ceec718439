"""Checks that each workload repeats its bits, and errs from f64 by at most twice what eager does.

usage: python bench/accuracy.py [--sizes SET], with the package installed or on PYTHONPATH
"""

import argparse
import math
import sys
from collections.abc import Callable
from typing import Any

import torch
from method import bits, markdown, outcome
from torch import Tensor
from torch.overrides import TorchFunctionMode
from workloads import AWKWARD, SIZES, Workload, suite

RUNS = 100
POOLED_ELEMENTS, MOST_DRAWS = 4096, 64  # the error of a few elements is mostly luck


class InDoubles(TorchFunctionMode):  # type: ignore[misc]
    """Gives f64 where a workload asks for f32."""

    def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if kwargs and kwargs.get("dtype") is torch.float32:
            kwargs = {**kwargs, "dtype": torch.float64}
        return (Tensor.double if op is Tensor.float else op)(*args, **kwargs or {})


def like_runs(workload: Workload, fused: Callable[..., Any]) -> int:
    inputs = workload.make_inputs()
    first = [*map(bits, outcome(fused, inputs))]
    later = (map(bits, outcome(fused, inputs)) for _ in range(RUNS - 1))
    return 1 + sum(all(map(torch.equal, first, run)) for run in later)


def squares(workload: Workload, fused: Callable[..., Any]) -> tuple[Tensor, int]:
    """For one draw, by tensor: of the reference, of eager's error and of Fusewire's.

    Also the fewest elements that a tensor has.
    """
    inputs = workload.make_inputs()
    with InDoubles():
        exact = outcome(
            workload.function, [x.double() if x.is_floating_point() else x for x in inputs]
        )
    sums = [
        [float(x.square().sum()) for x in (right.double(), theirs - right, ours - right)]
        for right, theirs, ours in zip(
            exact, outcome(workload.function, inputs), outcome(fused, inputs), strict=True
        )
    ]
    return torch.tensor(sums, dtype=torch.float64), min(x.numel() for x in exact)


def worst_errors(workload: Workload, fused: Callable[..., Any]) -> tuple[float, float, float]:
    """Their ratio, eager's and Fusewire's, for the tensor in which that ratio is worst."""
    total, fewest = squares(workload, fused)
    for _ in range(min(POOLED_ELEMENTS // fewest, MOST_DRAWS) - 1):
        total += squares(workload, fused)[0]
    errors = (total[:, 1:] / total[:, :1]).sqrt().tolist()
    return max(
        (ours / theirs if theirs > 0 and ours >= 0 else math.inf if ours else 0, theirs, ours)
        for theirs, ours in errors
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Checks the workloads' bits and errors.")
    parser.add_argument("--sizes", choices=SIZES, default="published")
    parser.add_argument("--only", nargs="+", choices=[w.name for w in suite()], metavar="NAME")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_default_device(options.device)
    rows, failed = [], []
    for workload in suite(**SIZES[options.sizes]):
        if options.only and workload.name not in options.only:
            continue
        torch.compiler.reset()
        fused = torch.compile(
            workload.function, backend="fusewire", dynamic=options.sizes in AWKWARD, fullgraph=True
        )
        alike, (ratio, theirs, ours) = like_runs(workload, fused), worst_errors(workload, fused)
        rows.append([workload.name, alike, f"{theirs:.2e}", f"{ours:.2e}", f"{ratio:.2f}"])
        print(*rows[-1], file=sys.stderr, flush=True)
        if alike < RUNS or ratio > 2:
            failed.append(workload.name)
    heading = ["Workload", f"Runs alike, of {RUNS}", "Eager's error", "Fusewire's", "Ratio"]
    print(markdown(heading, rows), end="")
    if failed:
        sys.exit(f"{', '.join(failed)} failed")


if __name__ == "__main__":
    main()
