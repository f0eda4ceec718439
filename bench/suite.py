"""Times the workloads under eager, torch.compile and Fusewire, and writes a table and a chart.

usage: ./dev bench [--sizes SET...] [--only NAME...] [--out-dir DIR]
"""

import argparse
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

import torch
from fusions import compile_only
from method import bandwidth, markdown, mismatch, outcome, rotated, seconds_per_call
from workloads import AWKWARD, SIZES, Workload, suite

import fusewire.dynamo

BACKENDS = {"eager": None, "torch.compile": "inductor", "Fusewire": "fusewire"}


class Row(NamedTuple):
    workload: Workload
    floor: float
    seconds: dict[str, float]
    fallbacks: str
    wrong: list[str]  # the contenders whose values are not eager's


def measure(workload: Workload, contenders: list[str], named: list[str], rate: float) -> Row:
    copies, seconds, wrong = rotated(workload.make_inputs), {}, []
    fusewire.dynamo.reset_report()
    for name in contenders:
        torch.compiler.reset()
        function, backend = workload.function, BACKENDS[name]
        if backend:
            function = torch.compile(
                function, backend=backend, dynamic=name in named, fullgraph=True
            )
            inputs = workload.make_inputs()
            if fault := mismatch(outcome(function, inputs), outcome(workload.function, inputs)):
                print(f"{workload.name} under {name}: {fault}", file=sys.stderr)
                wrong.append(name)
            del inputs
        seconds[name] = seconds_per_call(function, copies)
    left = ", ".join(op.removeprefix("aten.") for op, _ in fusewire.dynamo.report().fallbacks)
    return Row(workload, workload.floor_bytes / rate, seconds, left, wrong)


def cells(row: Row) -> list[str]:
    times = [f"{1e6 * t:.1f}{' WRONG' * (name in row.wrong)}" for name, t in row.seconds.items()]
    ours, peers = row.seconds.get("Fusewire"), row.seconds.keys() - {"Fusewire"}
    ratio = f"{ours / min(row.seconds[name] for name in peers):.2f}" if ours and peers else ""
    start = [row.workload.name, "yes" * row.workload.in_place, f"{1e6 * row.floor:.1f}"]
    return [*start, *times, ratio, row.fallbacks]


def table(rows: list[Row], contenders: list[str]) -> str:
    heading = [
        "Workload",
        "In place",
        "Floor",
        *contenders,
        "Over the best peer",
        "Left to PyTorch",
    ]
    means = (statistics.geometric_mean(r.seconds[c] / r.floor for r in rows) for c in contenders)
    last = ["**geometric mean over the floor**", "", "1.00", *map("{:.2f}".format, means), "", ""]
    return markdown(heading, [*map(cells, rows), last])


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


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Times Fusewire beside eager and torch.compile.")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=["published"])
    parser.add_argument("--only", nargs="+", choices=[w.name for w in suite()], metavar="NAME")
    parser.add_argument("--contenders", nargs="+", choices=BACKENDS, default=list(BACKENDS))
    parser.add_argument(
        "--named",
        nargs="*",
        choices=BACKENDS,
        help=f"who compiles with dynamic=True; by default Fusewire, for {', '.join(AWKWARD)}",
    )
    parser.add_argument(
        "--precompile",
        nargs=2,
        type=int,
        metavar=("K", "N"),
        help="only fill Inductor's cache, with share K of N, counted from 0; it runs no kernel",
    )
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--out-dir", type=Path, default=Path("build/results"))
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; --device cpu times the CPU")
    if options.precompile and not 0 <= options.precompile[0] < options.precompile[1]:
        parser.error("--precompile needs 0 <= K < N")
    return options


def chosen(sizes: str, options: argparse.Namespace) -> list[Workload]:
    return [w for w in suite(**SIZES[sizes]) if not options.only or w.name in options.only]


def time_set(sizes: str, options: argparse.Namespace, rate: float) -> list[Row]:
    contenders, rows = list(dict.fromkeys(options.contenders)), []
    named = ["Fusewire"] * (sizes in AWKWARD) if options.named is None else options.named
    for workload in chosen(sizes, options):
        rows.append(measure(workload, contenders, named, rate))
        print(*cells(rows[-1]), file=sys.stderr, flush=True)
    device = torch.cuda.get_device_name() if options.device == "cuda" else "CPU"
    title = f"{device}, PyTorch {torch.__version__}, {sizes} sizes, {rate / 1e9:.0f} GB/s"
    note = f" Sizes are named for {' and '.join(named)}." if named else ""
    text = f"{title}.{note} Times are in microseconds.\n\n{table(rows, contenders)}"
    print(text, flush=True)
    (options.out_dir / f"{sizes}.md").write_text(text)
    draw(rows, contenders, title, options.out_dir / f"{sizes}.svg")
    return rows


def main() -> None:
    options = read_options()
    torch.manual_seed(0)
    torch.set_default_device(options.device)
    if options.precompile:
        share, count = options.precompile
        for workload in [w for sizes in options.sizes for w in chosen(sizes, options)][
            share::count
        ]:
            compile_only(workload, "inductor", "torch.compile" in (options.named or ()))
        return
    options.out_dir.mkdir(parents=True, exist_ok=True)
    rate = bandwidth(options.device == "cuda")
    rows = [row for sizes in options.sizes for row in time_set(sizes, options, rate)]
    if wrong := [row.workload.name for row in rows if row.wrong]:
        sys.exit(f"wrong values in {', '.join(wrong)}")


if __name__ == "__main__":
    main()
