"""Times the workloads under eager, torch.compile and Fusewire, and writes a table and a chart.

usage: ./dev bench [--sizes published|awkward|tiny] [--only NAME...] [--out-dir DIR]
"""

import argparse
import math
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from workloads import Workload, suite

import fusewire.dynamo

SIZES: dict[str, dict[str, Any]] = {
    "published": {},
    "awkward": dict(
        n=61_000_003, rows=14_344, hidden=3584, side=7507, vocab=151_655, image=(80, 224, 49, 49)
    ),
    "tiny": dict(n=4099, rows=48, hidden=256, side=65, vocab=301, image=(4, 6, 5, 5)),
}
BACKENDS = {"eager": None, "torch.compile": "inductor", "Fusewire": "fusewire"}
ROTATED_BYTES = 400e6  # past L2
LEAST_CALLS, MOST_CALLS, REPLAYS = 2, 64, 15


class Row(NamedTuple):
    workload: Workload
    floor: float
    seconds: dict[str, float]
    fallbacks: str


def seconds_per_call(function: Callable[..., Any], copies: Sequence[Sequence[Tensor]]) -> float:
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

    replay()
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


def require_close(label: str, actual: list[Tensor], expected: list[Tensor]) -> None:
    """Eager rounds a half after each op, and a fused chain does not. A long sum may cancel."""
    terms = max(tensor.numel() for tensor in expected)
    for number, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        share = 3e-2 if theirs.element_size() == 2 else 1e-4
        slack = (
            share * float(theirs.float().abs().mean()) + 1e-5 * (terms / theirs.numel() - 1) ** 0.5
        )
        if ours.shape != theirs.shape or not torch.allclose(ours, theirs, share, slack):
            sys.exit(f"{label}: tensor {number} is\n{ours}\nand eager's is\n{theirs}")


def rotated_inputs(workload: Workload) -> list[Sequence[Tensor]]:
    first = workload.make_inputs()
    count = math.ceil(ROTATED_BYTES / sum(tensor.nbytes for tensor in first))
    rest = (workload.make_inputs() for _ in range(min(max(count, LEAST_CALLS), MOST_CALLS) - 1))
    return [first, *rest]


def measure(workload: Workload, contenders: list[str], rate: float) -> Row:
    copies, seconds = rotated_inputs(workload), {}
    fusewire.dynamo.reset_report()
    for name in contenders:
        torch.compiler.reset()
        function, backend = workload.function, BACKENDS[name]
        if backend:
            function = torch.compile(function, backend=backend, dynamic=False, fullgraph=True)
            inputs = workload.make_inputs()
            expected = outcome(workload.function, inputs)
            require_close(f"{workload.name} under {name}", outcome(function, inputs), expected)
            del inputs, expected
        seconds[name] = seconds_per_call(function, copies)
    left = ", ".join(op.split(".")[1] for op, _ in fusewire.dynamo.report().fallbacks)
    return Row(workload, workload.floor_bytes / rate, seconds, left)


def table(rows: list[Row], contenders: list[str]) -> str:
    lines = [["Workload", "In place", "Floor", *contenders, "Left to PyTorch"]]
    lines.append(["---"] * len(lines[0]))
    for workload, floor, seconds, left in rows:
        times = (f"{1e6 * taken:.0f}" for taken in (floor, *seconds.values()))
        lines.append([workload.name, "yes" * workload.in_place, *times, left])
    means = (statistics.geometric_mean(r.seconds[c] / r.floor for r in rows) for c in contenders)
    lines.append(
        ["**geometric mean over the floor**", "", "1.00", *map("{:.2f}".format, means), ""]
    )
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def draw(rows: list[Row], contenders: list[str], title: str, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.5 + 0.36 * len(rows)), layout="constrained")
    axes, height = figure.subplots(), 0.8 / len(contenders)
    for number, name in enumerate(contenders):
        places = [at - 0.4 + (number + 0.5) * height for at in range(len(rows))]
        axes.barh(places, [row.seconds[name] / row.floor for row in rows], height, label=name)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(rows)), [row.workload.name for row in rows])
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(title=title, xlabel="time over the memory floor", ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlim(left=min(0.5, axes.get_xlim()[0]))
    axes.legend()
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description="Times Fusewire beside eager and torch.compile.")
    parser.add_argument("--sizes", choices=SIZES, default="published")
    parser.add_argument("--only", nargs="+", choices=[w.name for w in suite()], metavar="NAME")
    parser.add_argument("--contenders", nargs="+", choices=BACKENDS, default=list(BACKENDS))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--out-dir", type=Path, default=Path("build/results"))
    options = parser.parse_args()
    on_gpu, contenders = options.device == "cuda", list(dict.fromkeys(options.contenders))
    if on_gpu and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; --device cpu times the CPU")
    options.out_dir.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(0)
    torch.set_default_device(options.device)
    rate, rows = bandwidth(on_gpu), []
    name = torch.cuda.get_device_name() if on_gpu else "CPU"
    title = f"{name}, PyTorch {torch.__version__}, {options.sizes} sizes, {rate / 1e9:.0f} GB/s"
    for workload in suite(**SIZES[options.sizes]):
        if not options.only or workload.name in options.only:
            print(workload.name, file=sys.stderr, flush=True)
            rows.append(measure(workload, contenders, rate))
    text = f"{title}. Times are in microseconds.\n\n{table(rows, contenders)}"
    print(text, end="")
    (options.out_dir / f"{options.sizes}.md").write_text(text)
    draw(rows, contenders, title, options.out_dir / f"{options.sizes}.svg")


if __name__ == "__main__":
    main()
