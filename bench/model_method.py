"""How one model is measured, in a process of its own that models.py starts.

The process sends pairs of a subject and some of its figures. A subject is a contender, or MODEL, or
REFERENCE. READY and DONE end the two halves of its work, and between them it waits for its turn.
"""

import contextlib
import faulthandler
import fcntl
import gc
import math
import os
import statistics
import time
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from method import bandwidth, seconds_per_call
from model_workloads import MODELS, Function, Model, Setup
from torch import Tensor

import fusewire.dynamo

Figures = dict[str, Any]

CONTENDERS: dict[str, dict[str, str] | None] = {  # the arguments of torch.compile
    "eager": None,
    "Inductor": {"backend": "inductor"},
    "reduce-overhead": {"backend": "inductor", "mode": "reduce-overhead"},
    "Fusewire": {"backend": "fusewire"},
}
MODEL, REFERENCE, READY, DONE = "model", "f32", "ready", "done"
CACHES = "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "FUSEWIRE_CACHE_DIR", "CUDA_CACHE_PATH"
WARM_STEPS, PROFILED_STEPS = 3, 2
BATCHES, BATCH_SECONDS = 5, 0.06


def in_f32(model: Model) -> list[Tensor]:
    """One step with the same weights, cache and inputs, which are then as they were."""

    def function(*inputs: Tensor) -> Tensor:
        with torch.autocast(inputs[0].device.type, enabled=False):
            return model.function(*inputs)

    saved = [tensor.data for tensor in model.state]
    try:
        for tensor in model.state:
            tensor.data = tensor.data.float()
        return model.step(function)
    finally:
        for tensor, data in zip(model.state, saved, strict=True):
            tensor.grad, tensor.data = None, data


def relative_error(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """In the L2 norm, over all the tensors as one."""
    if [tensor.shape for tensor in actual] != [tensor.shape for tensor in expected]:
        raise ValueError("the results do not have the reference's shapes")
    wrong = (float((a - e).norm()) for a, e in zip(actual, expected, strict=True))
    return math.hypot(*wrong) / math.hypot(*(float(tensor.norm()) for tensor in expected))


class Contender:
    """Each method but `step` and `seconds` gives some figures."""

    def __init__(self, name: str, model: Model, device: str) -> None:
        self.model, self.device, self.on_gpu = model, device, device == "cuda"
        options = CONTENDERS[name]
        self.has_own_graphs = "mode" in (options or ())
        self.function: Function = model.function
        if options:
            self.function = torch.compile(model.function, dynamic=False, **options)

    def step(self) -> list[Tensor]:
        """The next step may overwrite its results."""
        if self.has_own_graphs:
            torch.compiler.cudagraph_mark_step_begin()
        return self.model.step(self.function)

    def seconds(self, steps: int) -> float:
        synchronize = torch.get_device_module(self.device).synchronize
        synchronize()
        began = time.perf_counter()
        for _ in range(steps):
            self.step()
        synchronize()
        return (time.perf_counter() - began) / steps

    def warm_up(self, reference: Sequence[Tensor]) -> Figures:
        """Inductor records its graphs here. A replay would hide their memory."""
        if not self.on_gpu:
            return {}
        torch.cuda.reset_peak_memory_stats()
        self.seconds(WARM_STEPS)
        held = sum(tensor.nbytes for tensor in reference)
        return {"peak_bytes": torch.cuda.max_memory_allocated() - held}

    def wall_time(self) -> Figures:
        steps = math.ceil(BATCH_SECONDS / self.seconds(1))
        return {"wall_seconds": statistics.median(self.seconds(steps) for _ in range(BATCHES))}

    def graph_time(self) -> Figures:
        if not (self.on_gpu and self.model.capturable) or self.has_own_graphs:
            return {}
        return {"gpu_seconds": seconds_per_call(lambda _: self.step(), [self.model.state[:1]])}

    def profile(self) -> Figures:
        """Copies and fills count as kernels. On a CPU, PyTorch's ops stand in for kernels."""
        kind = self.device.upper()
        self.seconds(1)
        activities = [getattr(torch.profiler.ProfilerActivity, kind)]
        with torch.profiler.profile(activities=activities) as profile:
            self.seconds(PROFILED_STEPS)
        times: Counter[str] = Counter()
        counts: Counter[str] = Counter()
        for event in profile.events():
            if event.device_type.name == kind and not event.is_user_annotation:
                own = event.time_range.elapsed_us() if self.on_gpu else event.self_cpu_time_total
                times[event.name] += own / 1e6 / PROFILED_STEPS
                counts[event.name] += 1
        if not counts:
            raise RuntimeError("the profiler saw no kernel")
        kernels = [(name, counts[name] / PROFILED_STEPS, t) for name, t in times.most_common()]
        totals = {"kernels": counts.total() / PROFILED_STEPS, "kernel_seconds": times.total()}
        return {"profile": kernels} | (totals if self.on_gpu else {})


def left_to_pytorch() -> Figures:
    report = fusewire.dynamo.report()
    ops: Counter[str] = Counter()
    for (op, _), count in report.fallbacks.items():
        ops[op.removeprefix("aten.").removesuffix(".default")] += count
    ops["calls run eagerly"] = report.eager_calls.total()
    return {"left": dict((+ops).most_common()), "report": str(report)}


class Worker:
    def __init__(self, pipe: Connection, setup: Setup) -> None:
        self.pipe, self.setup = pipe, setup
        self.contenders: dict[str, Contender] = {}  # that have not failed
        self.reference: list[Tensor] = []

    @contextlib.contextmanager
    def measuring(self, subject: str) -> Iterator[Figures]:
        """Sends the block's figures, or its failure. One that spoils the GPU ends the process."""
        self.pipe.send((subject, {}))  # so that a crash is blamed on it
        figures: Figures = {}
        try:
            yield figures
            torch.get_device_module(self.setup.device).synchronize()
        except Exception:
            figures["failure"] = traceback.format_exc()
            self.contenders.pop(subject, None)
        self.pipe.send((subject, figures))
        if self.setup.device == "cuda" and "failure" in figures:
            torch.cuda.synchronize()
            if torch.cuda.current_stream() != torch.cuda.default_stream():
                raise SystemExit("a capture was left unfinished")

    def give_memory_back(self) -> None:
        for tensor in self.model.state:
            tensor.grad = None
        gc.collect()
        torch.cuda.empty_cache()

    def first_call(self, subject: str) -> None:
        with self.measuring(subject) as figures:
            self.contenders[subject] = Contender(subject, self.model, self.setup.device)
            figures["first_seconds"] = self.contenders[subject].seconds(1)
        self.give_memory_back()

    def prepare(self, name: str, contenders: list[str], lock: Path) -> None:
        """All that may share the machine with the other models."""
        with self.measuring(MODEL) as figures:
            torch.manual_seed(0)
            self.model = model = MODELS[name](self.setup)
            self.give_memory_back()
            gpu = self.setup.device == "cuda"
            figures["device"] = torch.cuda.get_device_name() if gpu else "CPU"
        if "failure" in figures:
            raise SystemExit(1)
        if "eager" in contenders:
            self.first_call("eager")
        with self.measuring(REFERENCE) as figures, lock.open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # since f32 takes much memory
            reference = in_f32(model)
            figures["eager_error"] = relative_error(model.step(model.function), reference)
            self.reference = reference
            self.give_memory_back()
        torch.compile(torch.neg, backend="aot_eager")(torch.ones(1))  # loads the tracers
        for subject in (subject for subject in contenders if subject != "eager"):
            self.first_call(subject)

    def time(self, profiles: bool) -> None:
        """The profiler comes last, since launches stay slower once it has run."""
        on_gpu = self.setup.device == "cuda"
        for subject, contender in list(self.contenders.items()):
            with self.measuring(subject) as figures:
                figures |= contender.warm_up(self.reference)
                figures |= contender.wall_time()
                if self.reference:
                    figures["error"] = relative_error(contender.step(), self.reference)
                figures |= left_to_pytorch() if subject == "Fusewire" else {}
        if self.model.floor_bytes:
            with self.measuring(MODEL) as figures, torch.device(self.setup.device):
                figures["floor_seconds"] = self.model.floor_bytes / bandwidth(on_gpu)
        for subject, contender in list(self.contenders.items()):
            with self.measuring(subject) as figures:
                figures |= contender.graph_time()
        for subject, contender in list(self.contenders.items()):
            with self.measuring(subject) as figures:
                figures |= contender.profile() if on_gpu or profiles else {}
                figures["is_complete"] = True


def measure(
    pipe: Connection, name: str, contenders: list[str], setup: Setup, profiles: bool, folder: Path
) -> None:
    faulthandler.enable()
    os.dup2(2, 1)  # the standard output is for the tables
    for cache in CACHES:
        os.environ[cache] = str(folder / name / cache)
    torch.backends.cudnn.allow_tf32 = False  # for the reference: the others convolve in bf16
    torch._dynamo.config.recompile_limit *= len(CONTENDERS)
    worker = Worker(pipe, setup)
    worker.prepare(name, contenders, folder / "lock")
    gc.freeze()  # what compiling left would make each collection slow
    pipe.send((READY, {}))
    pipe.recv()
    worker.time(profiles)
    pipe.send((DONE, {}))
