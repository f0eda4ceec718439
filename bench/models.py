"""Times whole models under eager, Inductor in two modes, and Fusewire, and prints tables.

usage: python bench/models.py [--only NAME...], with the package installed or on PYTHONPATH

The models compile at once, one process each. Then they are timed in turns, while the rest wait.
Each model's figures go to the standard error as they come, and the tables to the standard output.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from multiprocessing.connection import wait
from pathlib import Path

import torch
from model_method import CONTENDERS, DONE, MODEL, READY, measure
from model_tables import Record, summary, tables, top_kernels
from model_workloads import MODELS, Setup

MOST_COMPILE_THREADS = 8
BEGAN = time.monotonic()


def note(text: str) -> None:
    print(f"[{time.monotonic() - BEGAN:4.0f} s] {text}", file=sys.stderr, flush=True)


class Run:
    """One model's process, whose figures go into `record`."""

    def __init__(
        self, name: str, contenders: list[str], record: Record, options: argparse.Namespace
    ) -> None:
        self.name, self.contenders, self.record = name, contenders, record
        self.subject, self.is_alive = MODEL, True
        self.pipe, theirs = multiprocessing.Pipe()
        setup = Setup(options.device, options.small, options.layers)
        arguments = theirs, name, contenders, setup, options.profile, options.cache
        self.process = multiprocessing.get_context("spawn").Process(target=measure, args=arguments)
        self.process.start()
        theirs.close()

    def fail(self, reason: str) -> None:
        figures = self.record.setdefault(self.subject, {})
        if "failure" not in figures:
            figures["failure"] = reason
            note(f"{self.name}, {self.subject} FAILED:\n{reason}")

    def stop(self, reason: str | None = None) -> None:
        self.process.kill()
        self.process.join()
        self.is_alive = False
        if reason:
            self.fail(reason)

    def receive(self) -> bool:
        """Takes one message, and says whether more will come unasked."""
        try:
            subject, figures = self.pipe.recv()
        except (EOFError, OSError):
            self.process.join(5)
            self.stop(f"its process ended with status {self.process.exitcode}")
            return False
        if subject in (READY, DONE):
            self.subject = MODEL
            return False
        self.subject = subject
        if failure := figures.pop("failure", None):
            self.fail(failure)
        if "first_seconds" in figures:
            note(f"{self.name}, {subject}: the first call took {figures['first_seconds']:.1f} s")
        self.record.setdefault(subject, {}).update(figures)
        return True

    def unfinished(self) -> list[str]:
        """The contenders that another's crash has cut short."""
        if self.subject not in self.contenders:
            return []
        ends = {"failure", "is_complete"}
        return [name for name in self.contenders if not ends & self.record.get(name, {}).keys()]


def listen(runs: Sequence[Run], seconds: float) -> None:
    """Until each has finished a half of its work, or has failed."""
    deadline, busy = time.monotonic() + seconds, list(runs)
    while busy and (ready := wait([run.pipe for run in busy], deadline - time.monotonic())):
        busy = [run for run in busy if run.pipe not in ready or run.receive()]
    for run in busy:
        run.stop(f"it was stopped after {seconds:g} seconds")


def publish(name: str, records: dict[str, Record], options: argparse.Namespace) -> None:
    note(f"{name}\n{summary(name, records[name], options.contenders)}")
    if options.profile:
        print(top_kernels(name, records[name]), flush=True)
    if options.json:
        options.json.write_text(json.dumps(records, indent=1))


def run_together(
    work: dict[str, list[str]], records: dict[str, Record], options: argparse.Namespace
) -> list[dict[str, list[str]]]:
    """`work` has the contenders of each model. Returns the work that must be tried again."""
    threads = 2 * len(os.sched_getaffinity(0)) // len(work)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(min(max(threads, 1), MOST_COMPILE_THREADS))
    runs: list[Run] = []
    try:
        runs += (Run(name, contenders, records[name], options) for name, contenders in work.items())
        listen(runs, options.timeout)
        for run in runs:
            if run.process.is_alive():
                run.pipe.send(None)
            if run.is_alive:
                listen([run], options.timeout)
                run.stop()
            publish(run.name, records, options)
    finally:
        for run in runs:
            run.stop()
    crowded = []
    for run in runs:
        if len(runs) > 1 and any(
            "out of memory" in f.get("failure", "") for f in run.record.values()
        ):
            run.record.clear()
            crowded.append({run.name: run.contenders})
    rest = {run.name: run.unfinished() for run in runs if run.record and run.unfinished()}
    return [rest, *crowded] if rest else crowded


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Times whole models beside eager and Inductor.")
    add = parser.add_argument
    add("--only", nargs="+", choices=MODELS, default=list(MODELS), metavar="NAME")
    add("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    add("--small", action="store_true", help="shrink the models, so that a CPU can run them")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--layers", type=positive, metavar="N", help="give each model only N layers")
    add("--profile", action="store_true", help="print each contender's slowest kernels")
    add("--json", type=Path, metavar="FILE", help="write every figure there, after each model")
    add("--cache", type=Path, metavar="DIR", help="keep compiled code there; by default, none")
    add("--timeout", type=positive, default=360, metavar="SECONDS", help="to compile, or to time")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; --device cpu --small runs on the CPU")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"there is no folder {options.json.parent}")
    options.contenders = [name for name in CONTENDERS if name in options.contenders]
    return options


def main() -> None:
    options = read_options()
    os.environ["TEARDOWN_CUPTI"] = "0"  # restarting the profiler beside CUDA graphs can crash
    records: dict[str, Record] = {name: {} for name in options.only}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        options.cache = (options.cache or Path(folder)).resolve()
        options.cache.mkdir(parents=True, exist_ok=True)
        queue = [dict.fromkeys(records, options.contenders)]
        while queue:
            queue += run_together(queue.pop(0), records, options)
    devices = {r[MODEL]["device"] for r in records.values() if "device" in r[MODEL]}
    changes = ", small" * options.small + f", {options.layers} layers" * bool(options.layers)
    print(", ".join([*devices, f"PyTorch {torch.__version__}{changes}.\n"]))
    print(tables(records, options.contenders), end="", flush=True)
    failed = [f"{name} ({s})" for name, r in records.items() for s in r if "failure" in r[s]]
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
