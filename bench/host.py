"""Times what one small call of the counter fusion costs the host, from Python, on a GPU.

usage: python bench/host.py, with the package installed or on PYTHONPATH
"""

import statistics
import time
from collections.abc import Callable

import torch
from workloads import counter_axpy

from fusewire import FusionDefinition

CALLS, ROUNDS = 200, 51  # so few calls that the driver's queue never fills


def microseconds(call: Callable[[], object]) -> float:
    samples = []
    for _ in range(ROUNDS):
        torch.cuda.synchronize()
        began = time.perf_counter()
        for _ in range(CALLS):
            call()
        samples.append(time.perf_counter() - began)
    return 1e6 * statistics.median(samples) / CALLS


def main() -> None:
    inputs = [torch.randn(shape, device="cuda") for shape in ((4096,), (4096,), ())]
    with FusionDefinition() as fd:
        a, b, c = map(fd.from_pytorch, inputs)
        step = fd.ops.add(c, 1.0)
        fd.add_output(step, c)
        fd.add_output(fd.ops.add(a, fd.ops.mul(b, step)))
    inductor, ours = (torch.compile(counter_axpy, backend=b) for b in ("inductor", "fusewire"))
    contenders: dict[str, Callable[[], object]] = {
        "fd.execute": lambda: fd.execute(inputs),
        "eager": lambda: counter_axpy(*inputs),
        "torch.compile": lambda: inductor(*inputs),
        'torch.compile(backend="fusewire")': lambda: ours(*inputs),
    }
    for name, call in contenders.items():
        print(f"{name}: {microseconds(call):.2f} us")


if __name__ == "__main__":
    main()
