"""Casts with eager's bits. Their edge cases vary with the device and with the version of PyTorch,
so eager is asked.
"""

import ctypes
import math
from functools import cache

import torch
from torch.utils._python_dispatch import _disable_current_modes

from fusewire.builder import Builder, Value
from fusewire.dtypes import DTYPES, FLOAT8S, FLOATS, NARROW_FLOATS, UNSIGNED, widened
from fusewire.errors import UnsupportedError

HOST = torch.device("cpu")
ABOVE_A_TIE = 1 + 2**-8 + 2**-40  # of bf16, by less than f32 can show
LARGEST = {"f8e4m3": 448, "f8e5m2": 57344}
LAST_TO_ROUND_DOWN = 464.0  # to the largest f8e4m3


@cache
def in_eager(number: float, source: str, target: str, device: torch.device) -> int | float:
    given, wanted = (getattr(torch, DTYPES[name].common_name) for name in (source, target))
    with _disable_current_modes():
        result: int | float = torch.full((), number, dtype=given, device=device).to(wanted).item()
    return result


def rounds_twice(source: str, device: torch.device) -> bool:
    """Whether a cast from that dtype to a narrow float goes by way of f32."""
    if source == "f64":
        return in_eager(ABOVE_A_TIE, "f64", "bf16", device) == 1
    return source in ("i32", "i64", "u32", "u64")


def carrier_of(source: str, dtype: str, device: torch.device) -> str:
    """The integer that eager converts a float to on the way to `dtype`."""
    if dtype in UNSIGNED[1:] and in_eager(-2.0, source, dtype, device) == 0:
        return "u32" if dtype == "u16" and in_eager(2.0**16, source, dtype, device) == 0 else dtype
    return "i32" if dtype in ("u16", "i8", "i16", "i32") else "i64"


def to_integer(b: Builder, x: Value, dtype: str, device: torch.device) -> Value:
    """Eager converts to a wide integer, which then wraps. Fusewire's own casts saturate."""
    x = b.cast(x, widened(x.dtype))
    carrier = carrier_of(x.dtype, dtype, device)
    span, modulus = 256 ** DTYPES[carrier].size, 256 ** DTYPES[dtype].size
    lowest, limit = (0, span) if carrier in UNSIGNED else (-span // 2, span // 2)
    result = b.cast(b.cast(x, carrier), dtype)
    if (carrier, dtype) == ("i64", "u64"):  # only what is negative goes by way of i64
        result, limit = b.op("where", b.op("lt", x, 0), result, b.cast(x, dtype)), span
    for number, own, test, bound in (
        (math.nan, 0, "ne", x),
        (math.inf, limit - 1, "ge", float(limit)),
        (-math.inf, lowest, "lt", float(lowest)),
    ):
        wanted = in_eager(number, x.dtype, dtype, device)
        if (wanted - own) % modulus:
            other = bound if isinstance(bound, Value) else b.constant(bound, x.dtype)
            result = b.op("where", b.op(test, x, other), b.constant(wanted, dtype), result)
    return result


def to_f8e4m3(b: Builder, x: Value, device: torch.device) -> Value:
    """Fusewire saturates. Older versions of PyTorch give a NaN, with the operand's sign."""
    if math.isnan(in_eager(math.inf, "f32", "f8e4m3", device)):
        x, bits, width = (x, "u64", 64) if x.dtype == "f64" else (b.cast(x, "f32"), "u32", 32)
        ones = b.op("bitwise_or", b.op("bitcast", x, dtype=bits), 2 ** (width - 1) - 1)
        overflows = b.op("gt", b.op("abs", x), repr(LAST_TO_ROUND_DOWN))
        x = b.op("where", overflows, b.op("bitcast", ones, dtype=x.dtype), x)
    return b.cast(x, "f8e4m3")


def cast(b: Builder, x: Value, dtype: str, device: torch.device) -> Value:
    if x.dtype in FLOATS and dtype not in (*FLOATS, "bool"):
        return to_integer(b, x, dtype, device)
    if dtype in NARROW_FLOATS and rounds_twice(x.dtype, device):
        x = b.cast(x, "f32")
    return to_f8e4m3(b, x, device) if dtype == "f8e4m3" != x.dtype else b.cast(x, dtype)


def constant(b: Builder, number: int | float, dtype: str) -> Value:
    if dtype in FLOAT8S and abs(number) > LARGEST[dtype]:
        raise UnsupportedError(f"a number does not fit in {dtype}")
    if dtype in NARROW_FLOATS and rounds_twice("f64" if isinstance(number, float) else "i64", HOST):
        number = ctypes.c_float(number).value
    return b.constant(number, dtype)
