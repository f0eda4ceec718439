"""A batch is one fusion of many ops, with the values that each must give."""

import os
import subprocess
from dataclasses import dataclass

import ml_dtypes
import numpy as np

DTYPES = {
    "bool": np.bool_,
    "u8": np.uint8,
    "u16": np.uint16,
    "u32": np.uint32,
    "u64": np.uint64,
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
    "f8e4m3": ml_dtypes.float8_e4m3fn,
    "f8e5m2": ml_dtypes.float8_e5m2,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
}
ENVIRONMENT = dict(os.environ)  # pytest changes the real one while other threads start commands
NAMES = {np.dtype(kind): name for name, kind in DTYPES.items()}


def is_float(dtype):
    return NAMES[np.dtype(dtype)][0] == "f" or dtype == ml_dtypes.bfloat16


def widened(x):
    """In the type that ops on `x` compute in."""
    return x.astype(np.float32) if is_float(x.dtype) and x.itemsize <= 2 else x


def rounded(x, dtype):
    """Rounds once. NumPy and ml_dtypes reach a half through another float, and so round twice."""
    x = np.asarray(x)
    if not is_float(dtype) or np.dtype(dtype).itemsize > 2:
        return x.astype(dtype)
    x = as_stored(x).astype(np.longdouble)
    if dtype == ml_dtypes.float8_e4m3fn:  # which saturates
        x = np.clip(x, -448, 448)
    info = ml_dtypes.finfo(dtype)
    last_place = np.maximum(np.frexp(x)[1] - 1, info.minexp) - info.nmant
    return np.ldexp(np.rint(np.ldexp(x, -last_place)), last_place).astype(np.float32).astype(dtype)


def fusewire_run(device, *arguments, text):
    command = [ENVIRONMENT["FUSEWIRE_COMMAND"], "run", "-", "--device", device, *arguments]
    return subprocess.run(command, input=text, capture_output=True, text=True, env=ENVIRONMENT)


@dataclass
class Case:
    statement: str
    name: str
    expected: np.ndarray
    # Where these are set, any value between them is right too.
    low: np.ndarray | None = None
    high: np.ndarray | None = None

    def mistakes(self, actual):
        expected = widened(self.expected)
        if not is_float(expected.dtype):
            return actual != expected
        right = (actual == expected) & (np.signbit(actual) == np.signbit(expected))
        right |= np.isnan(actual) & np.isnan(expected)
        if self.low is not None:
            right |= (widened(self.low) <= actual) & (actual <= widened(self.high))
        return ~right


class Batch:
    def __init__(self, **inputs):
        """Each input is an array, or its extents as the fusion declares them and an array."""
        self.inputs = {
            name: given if isinstance(given, tuple) else (str(list(given.shape)), given)
            for name, given in inputs.items()
        }
        self.lines = []
        self.cases = []
        self.call = []  # the lines of the `call` block
        self.flags = []  # of the command

    def bind(self, call, count=1):
        names = [f"y{len(self.lines)}_{i}" for i in range(count)]
        self.lines.append(f"{', '.join(names)} = {call}")
        return names

    def exact(self, call, expected):
        (name,) = self.bind(call)
        self.cases.append(Case(call, name, np.asarray(expected)))

    def near(self, call, true, dtype, error):
        """`true` is more precise than `dtype`, and may be missed by `error` before rounding."""
        (name,) = self.bind(call)
        self.expect_near(call, name, true, dtype, error)

    def expect_near(self, call, name, true, dtype, error):
        true = np.asarray(true, np.longdouble)
        error = np.where(np.isfinite(true), error, 0)
        low, high = (rounded(np.where(error > 0, true + e, np.nan), dtype) for e in (-error, error))
        self.cases.append(Case(call, name, rounded(true, dtype), low, high))

    def text(self):
        inputs = (f"{name}: {NAMES[x.dtype]}{shape}" for name, (shape, x) in self.inputs.items())
        lines = [*self.lines, "return " + ", ".join(case.name for case in self.cases)]
        text = f"fusion batch({', '.join(inputs)}) {{\n  " + "\n  ".join(lines) + "\n}\n"
        return text + ("call {\n  " + "\n  ".join(self.call) + "\n}\n" if self.call else "")

    def failures(self, device, folder):
        """Runs the fusion, and describes each result that is wrong."""
        arguments = ["--out-dir", str(folder), *self.flags]
        for name, (_, x) in self.inputs.items():
            np.save(folder / f"{name}.npy", as_stored(x))
            arguments += ["--in", f"{name}={folder / name}.npy"]
        done = fusewire_run(device, *arguments, text=self.text())
        if done.returncode != 0:
            return [f"exit status {done.returncode}\n{done.stdout}{done.stderr}\n{self.text()}"]
        found = (self.failure(case, np.load(folder / f"{case.name}.npy")) for case in self.cases)
        return [failure for failure in found if failure]

    def failure(self, case, actual):
        expected = as_stored(case.expected)
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            return (
                f"{case.statement} is {actual.dtype}{actual.shape}, "
                f"not {expected.dtype}{expected.shape}"
            )
        wrong = np.argwhere(case.mistakes(widened(actual)))
        if len(wrong) == 0:
            return None
        text = f"{case.statement}: {len(wrong)} of {actual.size} elements are wrong"
        for index in map(tuple, wrong[:3].tolist()):
            beside = [(name, x) for name, (_, x) in self.inputs.items() if x.shape == actual.shape]
            operands = "".join(f", {name} = {x[index]}" for name, x in beside)
            text += f"\n  {list(index)} is {actual[index]}, not {expected[index]}{operands}"
        return text


def as_stored(x):
    """In a .npy file, the floats that NumPy lacks travel as f32."""
    return x.astype(np.float32) if x.dtype.isbuiltin == 2 else x
