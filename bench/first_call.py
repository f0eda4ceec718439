"""Times each workload's first call through `fusewire.parse`: cold, and then from the disk cache.

usage: python bench/first_call.py, with the package installed or on PYTHONPATH

Each is timed in a process of its own, so that no cache in memory serves the second.
"""

import argparse
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import torch
from fusions import text_of
from method import bits, markdown
from torch import Tensor
from workloads import SIZES, suite

import fusewire

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "i64": torch.int64}
RESULT_BYTES = 1 << 30  # that PyTorch's allocator holds beforehand


def inputs_of(text: str) -> list[Tensor]:
    inputs = []
    for name, dtype, extents in re.findall(r"(\w+): (\w+)\[(.*?)\]", text):
        tensor = torch.empty([*map(int, re.findall(r"\d+", extents))], dtype=DTYPES[dtype])
        if strides := re.search(rf"view\({name}, strides=\[(.*?)\]", text):
            tensor = tensor.as_strided(tensor.shape, [*map(int, strides[1].split(","))])
        inputs.append(tensor.uniform_() if tensor.is_floating_point() else tensor.zero_())
    return inputs


def first_call(text: str, device: str) -> tuple[float, list[int]]:
    """Its seconds, until the results are there, and a checksum of each tensor."""
    synchronize = torch.get_device_module(device).synchronize
    inputs = inputs_of(text)
    torch.empty(RESULT_BYTES, dtype=torch.uint8)
    synchronize()
    began = time.perf_counter()
    results = fusewire.parse(text).execute(inputs)
    synchronize()
    seconds = time.perf_counter() - began
    return seconds, [int(bits(tensor).sum()) for tensor in (*results, *inputs)]


def first_calls(texts: list[str], device: str) -> list[tuple[float, list[int]]]:
    torch.manual_seed(0)
    torch.set_default_device(device)
    unseen = f"fusion load(x: f32[9]) {{\n  y = add(x, {os.getpid()}.0)\n  return y\n}}\n"
    first_call(unseen, device)  # loads the libraries
    return [first_call(text, device) for text in texts]


def main() -> None:
    parser = argparse.ArgumentParser(description="Times the workloads' first calls.")
    parser.add_argument("--sizes", choices=SIZES, default="published")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    options = parser.parse_args()
    torch.set_default_device(options.device)
    workloads, runs = suite(**SIZES[options.sizes]), []
    texts = [text_of(workload, named=False) for workload in workloads]
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(FUSEWIRE_CACHE_DIR=cache, CUDA_CACHE_DISABLE="1")  # NVRTC's own
        for _ in range(2):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                runs.append(process.submit(first_calls, texts, options.device).result())
    calls = {workload.name: pair for workload, *pair in zip(workloads, *runs, strict=True)}
    rows = [
        [name, *(f"{1e3 * seconds:.1f}" for seconds, _ in pair)] for name, pair in calls.items()
    ]
    medians = (statistics.median(1e3 * seconds for seconds, _ in run) for run in runs)
    rows.append(["**median**", *map("{:.1f}".format, medians)])
    print(markdown(["Workload", "Cold, in ms", "From the disk cache"], rows), end="")
    if wrong := [name for name, (cold, cached) in calls.items() if cold[1] != cached[1]]:
        sys.exit(f"the two calls differ for {', '.join(wrong)}")


if __name__ == "__main__":
    main()
