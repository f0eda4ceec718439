"""Times the fusions of field_workloads.py on a GPU, beside Inductor.

usage: python bench/fields.py [--only NAME...] [--contenders NAME...]
"""

import argparse
import multiprocessing
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch
from field_workloads import MODELS, OTHERS
from method import markdown
from suite import BACKENDS, Row, measure
from workloads import Workload

TABLES = {"models": MODELS, "other fields": OTHERS}


def workload(name: str, device: str = "cuda") -> Workload:
    function, maker = (MODELS | OTHERS)[name]

    def make_inputs() -> tuple[torch.Tensor, ...]:
        # Dynamo in PyTorch 2.11 cannot trace `unflatten` while a default device is set.
        with torch.device(device):
            return maker()

    return Workload(name, False, function, make_inputs, floor_bytes=0)


def fill_caches(name: str, contenders: list[str]) -> None:
    for backend in filter(None, map(BACKENDS.get, contenders)):
        compiled = torch.compile(workload(name).function, backend=backend, dynamic=False)
        compiled(*workload(name).make_inputs())


def table(rows: list[Row], contenders: list[str]) -> str:
    def ratio(row: Row) -> float:
        return row.seconds[contenders[-1]] / row.seconds[contenders[0]]

    def cells(row: Row) -> list[str]:
        times = (f"{1e6 * t:.1f}{' WRONG' * (c in row.wrong)}" for c, t in row.seconds.items())
        return [row.workload.name, *times, f"{ratio(row):.2f}", row.fallbacks]

    mean = f"{statistics.geometric_mean(map(ratio, rows)):.2f}"
    heading = ["Workload", *(f"{name}, µs" for name in contenders), "Ratio", "Left to PyTorch"]
    return markdown(heading, [*map(cells, rows), ["**mean**", *[""] * len(contenders), mean, ""]])


def main() -> None:
    parser = argparse.ArgumentParser(description="Times fusions from many fields.")
    parser.add_argument("--only", nargs="+", choices=MODELS | OTHERS, metavar="NAME")
    parser.add_argument(
        "--contenders", nargs="+", choices=BACKENDS, default=["torch.compile", "Fusewire"]
    )
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    names = options.only or [*MODELS, *OTHERS]
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        list(pool.map(partial(fill_caches, contenders=options.contenders), names))
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    wrong = []
    for title, own in TABLES.items():
        rows = [measure(workload(n), options.contenders, [], 1) for n in names if n in own]
        if rows:
            print(f"From {title}:\n\n{table(rows, options.contenders)}", flush=True)
        wrong += [row.workload.name for row in rows if "Fusewire" in row.wrong]
    if wrong:
        sys.exit(f"wrong values in {', '.join(wrong)}")


if __name__ == "__main__":
    main()
