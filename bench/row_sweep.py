"""Counts the kernels that one layer norm compiles as its rows go from 1 to 65,536.

usage: python bench/row_sweep.py, with the package installed or on PYTHONPATH
"""

import argparse

import torch
from fusions import text_of
from method import markdown, require_close
from workloads import suite

import fusewire


def main() -> None:
    parser = argparse.ArgumentParser(description="Counts the kernels in a sweep of rows.")
    parser.add_argument("--rows", type=int, default=65_536)
    parser.add_argument("--hidden", type=int, default=4096)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_default_device(options.device)
    workload = next(
        w for w in suite(rows=options.rows, hidden=options.hidden) if w.name == "layer_norm"
    )
    fusion = fusewire.parse(text_of(workload, named=True))
    x, *rest = workload.make_inputs()
    torch.empty_like(x)  # which the allocator keeps, and cuts every result from
    table, known = [], 0
    for rows in range(1, options.rows + 1):
        inputs = [x[:rows], *rest]
        results = fusion.execute(inputs)
        compiled = fusion.compiled_kernels()
        if compiled > known or rows.bit_count() == 1 or (rows + 1).bit_count() == 1:
            require_close(f"{rows} rows", results, [workload.function(*inputs)])
        if compiled > known:
            table.append([rows, compiled - known])
        known = compiled
    print(markdown(["At these rows", "Kernels compiled"], [*table, ["**in all**", known]]), end="")


if __name__ == "__main__":
    main()
