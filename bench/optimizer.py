"""Times one AdamW step over GPT-2's 148 parameter tensors, and counts its launches.

usage: python bench/optimizer.py, with the package installed or on PYTHONPATH
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial

import torch
from method import bandwidth, markdown, seconds_per_call
from torch import Tensor
from torch.profiler import DeviceType, ProfilerActivity, profile

import fusewire.dynamo

Step = Callable[[], object]
CHECKED_STEPS = 3


def gpt2_shapes(width: int, layers: int) -> list[tuple[int, ...]]:
    def linear(inputs: int, outputs: int) -> list[tuple[int, ...]]:
        return [(inputs * width, outputs * width), (outputs * width,)]

    norm = [(width,), (width,)]
    block = [*norm, *linear(1, 3), *linear(1, 1), *norm, *linear(1, 4), *linear(4, 1)]
    return [(50257, width), (1024, width), *block * layers, *norm]


def adamw(tensors: list[tuple[Tensor, ...]], step: Tensor) -> None:
    step += 1
    first, second = 1 - 0.9**step, 1 - 0.999**step
    for p, g, m, v in tensors:
        m.copy_(0.9 * m + 0.1 * g)
        v.copy_(0.999 * v + 0.001 * g * g)
        p.copy_(p * (1 - 1e-5) - 1e-3 * (m / first) / ((v / second).sqrt() + 1e-8))


def eager(parameters: list[Tensor]) -> Step:
    step: Step = torch.optim.AdamW(parameters, fused=True, capturable=parameters[0].is_cuda).step
    return step


def with_one_counter(parameters: list[Tensor]) -> Step:
    tensors = [(p, p.grad, torch.zeros_like(p), torch.zeros_like(p)) for p in parameters]
    fused = torch.compile(adamw, backend="fusewire", dynamic=False, fullgraph=True)
    return partial(fused, tensors, torch.zeros(()))


def with_own_counters(parameters: list[Tensor]) -> Step:
    optimizer = torch.optim.AdamW(parameters, capturable=True, foreach=True)
    step: Step = torch.compile(optimizer.step, backend="fusewire", dynamic=False)
    return step


CONTENDERS = {
    "eager `AdamW(fused=True)`": eager,
    "Fusewire, a function with one counter": with_one_counter,
    "Fusewire, `AdamW(capturable=True)`": with_own_counters,
}


def launches(step: Step) -> int:
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        step()
        torch.cuda.synchronize()
    return sum(
        e.device_type == DeviceType.CUDA and not e.is_user_annotation for e in trace.events()
    )


def fresh_parameters(shapes: list[tuple[int, ...]]) -> list[Tensor]:
    torch.manual_seed(0)
    parameters = [0.02 * torch.randn(shape) for shape in shapes]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    return parameters


def main() -> None:
    parser = argparse.ArgumentParser(description="Times an AdamW step over GPT-2's parameters.")
    parser.add_argument("--width", type=int, default=768)
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    options = parser.parse_args()
    on_gpu, shapes = options.device == "cuda", gpt2_shapes(options.width, options.layers)
    with torch.device(options.device):
        floor = 28 * sum(torch.Size(shape).numel() for shape in shapes) / bandwidth(on_gpu)
    expected: list[Tensor] = []
    rows, wrong = [], []
    for name, make_step in CONTENDERS.items():
        with torch.device(options.device):
            parameters = fresh_parameters(shapes)
            step = make_step(parameters)
        fusewire.dynamo.reset_report()
        began = time.perf_counter()
        for _ in range(CHECKED_STEPS):
            step()
        first = time.perf_counter() - began
        expected = expected or [parameter.clone() for parameter in parameters]
        if not all(map(partial(torch.allclose, rtol=1e-5, atol=1e-6), parameters, expected)):
            wrong.append(name)
        print(f"{name}: {fusewire.dynamo.report()}, in {first:.1f} s", file=sys.stderr)
        seconds = seconds_per_call(lambda _, step=step: step(), [parameters[:1]] * 2)
        rows.append([name, f"{1e6 * seconds:.1f}", f"{seconds / floor:.3f}"])
        print(*rows[-1], file=sys.stderr, flush=True)
        rows[-1].append(str(launches(step)) if on_gpu else "")
    print(f"{len(shapes)} tensors, with a floor of {1e6 * floor:.1f} us.\n")
    print(markdown(["Step", "Time, in us", "Over the floor", "Launches"], rows), end="")
    if wrong:
        sys.exit(f"wrong values from {' and '.join(wrong)}")


if __name__ == "__main__":
    main()
