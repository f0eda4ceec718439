"""Writes each workload as the `.fw` file that the torch.compile back end makes of it.

usage: python bench/fusions.py DIR [--sizes SET...], which fills DIR/SET/. It needs no GPU.
"""

import argparse
import contextlib
import logging
import logging.handlers
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import torch
from workloads import AWKWARD, SIZES, Workload, suite

import fusewire.dynamo


class Compiled(Exception):
    """Ends a call before it runs anything."""


def compile_only(workload: Workload, backend: str, named: bool) -> None:
    """Nothing touches the inputs, so on a CPU they take no memory."""

    def stop(*inputs: Any) -> NoReturn:
        raise Compiled

    def compiler(*arguments: Any) -> Callable[..., Any]:
        torch._dynamo.lookup_backend(backend)(*arguments)
        return stop

    with torch.device("meta"):
        likes = workload.make_inputs()
    inputs = [torch.empty_strided(x.shape, x.stride(), dtype=x.dtype) for x in likes]
    torch.compiler.reset()
    with contextlib.suppress(Compiled):
        torch.compile(workload.function, backend=compiler, dynamic=named, fullgraph=True)(*inputs)


def text_of(workload: Workload, named: bool) -> str:
    """With a `call` block that has the workload's sizes and strides."""
    log, kept = logging.getLogger("fusewire"), logging.handlers.BufferingHandler(sys.maxsize)
    level = log.level
    log.setLevel(logging.DEBUG)
    log.addHandler(kept)
    fusewire.dynamo.reset_report()
    compile_only(workload, "fusewire", named)
    log.removeHandler(kept)
    log.setLevel(level)
    texts = [record.getMessage() for record in kept.buffer if record.levelno == logging.DEBUG]
    if len(texts) != 1 or fusewire.dynamo.report().fallbacks:
        sys.exit(f"{workload.name} is not one fusion: {fusewire.dynamo.report()}")
    return texts[0]


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes the workloads as .fw files.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=["published"])
    options = parser.parse_args()
    for sizes in options.sizes:
        (options.folder / sizes).mkdir(parents=True, exist_ok=True)
        for workload in suite(**SIZES[sizes]):
            text = text_of(workload, named=sizes in AWKWARD)
            (options.folder / sizes / f"{workload.name}.fw").write_text(text)


if __name__ == "__main__":
    main()
