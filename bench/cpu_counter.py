"""Times the counter fusion on the CPU against NumPy, in one process.

usage: python bench/cpu_counter.py [--library build/libfusewire.so] [--size N] [--repeats K]

It calls the C API, since the package cannot write into a result that its caller supplies.
"""

import argparse
import ctypes
import statistics
import sys
import time
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import numpy.typing as npt

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "repro"))
from harness import Call, Error, Tensor  # noqa: E402

FW_DEVICE_CPU = 1
FW_TYPE_FLOAT = 2

Array = npt.NDArray[np.float32]


def as_tensor(array: Array) -> Tensor:
    shape = (c_int64 * array.ndim)(*array.shape)
    return Tensor(array.ctypes.data, (FW_DEVICE_CPU, 0), array.ndim, FW_TYPE_FLOAT, 32, 1, shape)


class Fusion:
    """examples/counter_axpy.fw, compiled and bound to its inputs."""

    def __init__(self, library: Path, a: Array, b: Array, c: Array) -> None:
        self.library = ctypes.CDLL(str(library.resolve()))
        self.inputs = (Tensor * 3)(as_tensor(a), as_tensor(b), as_tensor(c))
        self.program = c_void_p()
        text = (ROOT / "examples/counter_axpy.fw").read_bytes()
        graph = c_void_p()
        self.call("fw_graph_parse", c_char_p(text), c_size_t(len(text)), None, byref(graph))
        self.call("fw_compile", graph, None, byref(self.program))
        self.library.fw_graph_destroy(graph)

    def call(self, function: str, *arguments: object) -> None:
        error = Error()
        if self.library[function](*arguments, byref(error)) != 0:
            sys.exit(f"{function}: {error.message.decode()}")

    def run(self, output: Tensor) -> None:
        call = Call(ctypes.sizeof(Call), self.inputs, 3, None, ctypes.pointer(output), 1)
        self.call("fw_run", self.program, byref(call))

    def release(self, output: Tensor) -> None:
        self.library.fw_output_release(byref(output), None, None)


def median_milliseconds(contenders: list[Callable[[], object]], repeats: int) -> list[float]:
    """The contenders take turns, so that a busy spell slows them alike."""
    samples: list[list[float]] = [[] for _ in contenders]
    for _ in range(repeats):
        for contender, times in zip(contenders, samples, strict=True):
            began = time.perf_counter()
            contender()
            times.append(time.perf_counter() - began)
    return [1e3 * statistics.median(times) for times in samples]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description="Times the counter fusion against NumPy.")
    parser.add_argument("--library", type=Path, default=ROOT / "build/libfusewire.so")
    parser.add_argument("--size", type=positive, default=1 << 24)
    parser.add_argument("--repeats", type=positive, default=101)
    options = parser.parse_args()
    if not options.library.is_file():
        parser.error(f"{options.library} does not exist: run ./dev build")

    a, b = np.random.default_rng(0).standard_normal((2, options.size), dtype=np.float32)
    counter, numpy_counter = np.zeros((2, 1), dtype=np.float32)
    fusion = Fusion(options.library, a, b, counter.reshape(()))
    c = numpy_counter.reshape(())
    out, numpy_out = np.empty_like(a), np.empty_like(a)

    def numpy_allocating() -> npt.ArrayLike:
        np.add(c, 1, out=c)
        return np.asarray(a + b * c)

    def numpy_reusing() -> None:
        np.add(c, 1, out=c)
        np.multiply(b, c, out=numpy_out)
        np.add(a, numpy_out, out=numpy_out)

    def fusewire_allocating() -> None:
        output = Tensor()
        fusion.run(output)
        fusion.release(output)

    def fusewire_reusing() -> None:
        fusion.run(as_tensor(out))

    def compare(ours: Array, theirs: npt.ArrayLike) -> None:
        if not np.array_equal(ours, theirs) or counter != numpy_counter:
            sys.exit("Fusewire's results differ from NumPy's")

    fresh = Tensor()
    fusion.run(fresh)
    address = ctypes.cast(fresh.data, POINTER(ctypes.c_float))
    compare(np.ctypeslib.as_array(address, a.shape), numpy_allocating())
    fusion.release(fresh)
    fusewire_reusing()
    numpy_reusing()
    compare(out, numpy_out)

    print(f"{options.size} f32 elements, NumPy {np.__version__}, medians of {options.repeats}")
    print(f"{'result':<10} {'Fusewire ms':>12} {'NumPy ms':>9} {'ratio':>6}")
    rows: dict[str, list[Callable[[], object]]] = {
        "allocated": [fusewire_allocating, numpy_allocating],
        "reused": [fusewire_reusing, numpy_reusing],
    }
    for name, contenders in rows.items():
        ours, theirs = median_milliseconds(contenders, options.repeats)
        print(f"{name:<10} {ours:12.2f} {theirs:9.2f} {ours / theirs:6.2f}")
    compare(out, numpy_out)


if __name__ == "__main__":
    main()
