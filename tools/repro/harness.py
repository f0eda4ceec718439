"""A reproducer from Fusewire. It needs NumPy and libfusewire.so, and exits with 1 on a mismatch.

usage: python FILE [--device cpu|sim|cuda] [--library PATH]

The fusion and its arguments are at the end.
"""

import argparse
import ctypes
import sys
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

BACKENDS = {"cuda": 1, "cpu": 2, "reference": 3, "sim": 4}
EXIT_STATUSES = {1: 2, 2: 3, 3: 4, 4: 1, 5: 2, 6: 3, 7: 3, 8: 1, 9: 1}  # by fw_status
# NumPy's dtype and DLPack's code. A float that NumPy lacks is held as its bits.
DTYPES = {"bool": ("u1", 6), "bf16": ("u2", 4), "f8e4m3": ("u1", 10), "f8e5m2": ("u1", 12)}
DTYPES |= {f"u{8 * size}": (f"u{size}", 1) for size in (1, 2, 4, 8)}
DTYPES |= {f"i{8 * size}": (f"i{size}", 0) for size in (1, 2, 4, 8)}
DTYPES |= {f"f{8 * size}": (f"f{size}", 2) for size in (2, 4, 8)}


class Error(ctypes.Structure):
    _fields_ = (("status", c_int32), ("place", c_int32 * 2), ("message", ctypes.c_char * 4084))


class Options(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("on_hazard", c_int32),
        ("backend", c_int32),
        ("repair", c_char_p),
        ("arch", c_char_p),
        ("reduction", c_char_p),
        ("tmem", c_char_p),
    )


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class Call(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("inputs", POINTER(Tensor)),
        ("input_count", c_size_t),
        ("input_flags", c_void_p),
        ("outputs", POINTER(Tensor)),
        ("output_count", c_size_t),
        ("stream", c_void_p),
        ("allocator", c_void_p),
    )


@dataclass
class Storage:
    size: int
    pattern: str  # in hexadecimal; it repeats
    on_host: bool = False

    def fill(self) -> Array:
        padded = np.empty(self.size + 256, np.uint8)
        start = -padded.ctypes.data % 256
        data = padded[start : start + self.size]
        data[:] = np.resize(np.frombuffer(bytes.fromhex(self.pattern), np.uint8), self.size)
        return data


@dataclass
class View:
    name: str
    dtype: str
    shape: list[int]
    strides: list[int]  # in elements
    storage: int
    byte_offset: int
    tolerance: float = 0.0  # how far rounding may move an element

    def tensor(self, address: int, device: int) -> Tensor:
        dtype, code = DTYPES[self.dtype]
        rank, bits = len(self.shape), 8 * np.dtype(dtype).itemsize
        shape, strides = ((c_int64 * rank)(*values) for values in (self.shape, self.strides))
        return Tensor(address, (device, 0), rank, code, bits, 1, shape, strides, self.byte_offset)

    def values(self, storages: list[Array]) -> Array:
        dtype = np.dtype(DTYPES[self.dtype][0])
        if 0 in self.shape:
            return np.zeros(self.shape, dtype)
        strides = [stride * dtype.itemsize for stride in self.strides]
        data = storages[self.storage].data
        view: Array = np.ndarray(self.shape, dtype, data, self.byte_offset, strides)
        if self.dtype == "f8e5m2":
            return np.array(view.astype(np.uint16) << 8).view("f2")
        if self.dtype == "f8e4m3":
            bits = view.astype(np.uint16)
            scaled = np.array((bits & 128) << 8 | (bits & 127) << 7, np.uint16).view("f2")
            return np.where(bits & 127 == 127, np.nan, scaled * 256)
        return np.array(view.astype(np.uint32) << 16).view("f4") if self.dtype == "bf16" else view


class Gpu:
    """Copies of the storages on GPU 0."""

    def __init__(self) -> None:
        try:
            self.driver = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            give_up(f"no NVIDIA driver: {error}", 3)
        context = c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", byref(context), 0)
        self.call("cuCtxSetCurrent", context)

    def call(self, function: str, *arguments: object) -> None:
        if status := self.driver[function](*arguments):
            give_up(f"{function} failed with {status}", 3)

    def upload(self, data: Array) -> int:
        address = c_void_p()
        self.call("cuMemAlloc_v2", byref(address), c_size_t(data.size + 1))
        self.call("cuMemcpyHtoD_v2", address, c_void_p(data.ctypes.data), c_size_t(data.size))
        return address.value or 0

    def download(self, data: Array, address: int) -> None:
        size = c_size_t(data.size)
        self.call("cuMemcpyDtoH_v2", c_void_p(data.ctypes.data), c_void_p(address), size)


def give_up(message: str, status: int) -> None:
    print(message, file=sys.stderr)
    sys.exit(status)


@dataclass
class Reproducer:
    fusion: str
    device: str
    library: str
    reject: bool
    repair: bytes | None
    arch: bytes | None
    reduction: bytes | None
    tmem: bytes | None
    inputs: list[View]
    outputs: list[View]
    storages: list[Storage]

    def run(self, library: ctypes.CDLL, device: str) -> list[Array]:
        """Gives the storages as one call leaves them."""

        def call(function: str, *arguments: object) -> None:
            error = Error()
            if status := library[function](*arguments, byref(error)):
                give_up(error.message.decode(), EXIT_STATUSES.get(status, 4))

        gpu = Gpu() if device == "cuda" else None
        memory = [storage.fill() for storage in self.storages]
        places = [
            (gpu.upload(data), 2) if gpu and not storage.on_host else (data.ctypes.data, 1)
            for storage, data in zip(self.storages, memory, strict=True)
        ]
        inputs, outputs = (
            (Tensor * len(views))(*(view.tensor(*places[view.storage]) for view in views))
            for views in (self.inputs, self.outputs)
        )
        text, graph, program = self.fusion.encode(), c_void_p(), c_void_p()
        size = ctypes.sizeof(Options)
        backend = BACKENDS[device]
        options = Options(
            size, self.reject, backend, self.repair, self.arch, self.reduction, self.tmem
        )
        arguments = Call(ctypes.sizeof(Call), inputs, len(inputs), None, outputs, len(outputs))
        call("fw_graph_parse", text, c_size_t(len(text)), b"fusion", byref(graph))
        call("fw_compile", graph, byref(options), byref(program))
        call("fw_run", program, byref(arguments))
        for data, (address, place) in zip(memory, places, strict=True):
            if gpu and place == 2:
                gpu.download(data, address)
        return memory

    def main(self) -> None:
        parser = argparse.ArgumentParser(description="Compares a fusion with its reference.")
        parser.add_argument("--device", choices=BACKENDS, default=self.device)
        found = self.library if Path(self.library).exists() else "libfusewire.so.0"
        parser.add_argument("--library", default=found)
        chosen = parser.parse_args()
        try:
            library = ctypes.CDLL(chosen.library)
        except OSError as error:
            give_up(f"{error}; name the library with --library", 3)
        end, right = self.run(library, chosen.device), self.run(library, "reference")
        agree = [is_right(view, end, right) for view in self.outputs + self.inputs]
        print(f"{'matches' if all(agree) else 'differs from'} the reference on {chosen.device}")
        sys.exit(0 if all(agree) else 1)


def is_right(view: View, end: list[Array], right: list[Array]) -> bool:
    if view.tolerance == np.inf:
        return True
    actual, expected = view.values(end), view.values(right)
    same = (actual == expected) & (np.signbit(actual) == np.signbit(expected))
    same |= np.isnan(actual) & np.isnan(expected)
    if view.tolerance > 0:
        with np.errstate(invalid="ignore", over="ignore"):
            same |= np.abs(actual.astype(float) - expected.astype(float)) <= view.tolerance
    wrong = np.argwhere(~same)
    if len(wrong) > 0:
        at = tuple(wrong[0].tolist())
        print(f"{view.name}: {len(wrong)} of {actual.size} elements are wrong")
        print(f"  {list(at)} is {actual[at]}, not {expected[at]}")
    return len(wrong) == 0
