"""Casts with eager's bits. Their edge cases vary with the device and with the version of PyTorch,
so eager is asked.
"""

import ctypes
import math
from functools import cache

import torch
from torch.utils._python_dispatch import _disable_current_modes

from fusewire.builder import Builder, Value
from fusewire.dtypes import DTYPES, FLOATS, HALVES, widened

HOST = torch.device("cpu")
ABOVE_A_TIE = 1 + 2**-8 + 2**-40  # of bf16, by less than f32 can show


@cache
def in_eager(number: float, source: str, target: str, device: torch.device) -> int | float:
    given, wanted = (getattr(torch, DTYPES[name].common_name) for name in (source, target))
    with _disable_current_modes():
        result: int | float = torch.full((), number, dtype=given, device=device).to(wanted).item()
    return result


def rounds_twice(source: str, device: torch.device) -> bool:
    """Whether a cast from that dtype to a half goes by way of f32."""
    if source == "f64":
        return in_eager(ABOVE_A_TIE, "f64", "bf16", device) == 1
    return source in ("i32", "i64")


def to_integer(b: Builder, x: Value, dtype: str, device: torch.device) -> Value:
    """Eager converts to a wide integer, which then wraps. Fusewire's own casts saturate."""
    carrier = "i64" if dtype in ("u8", "i64") else "i32"
    x, limit = b.cast(x, widened(x.dtype)), 2 ** (8 * DTYPES[carrier].size - 1)
    result, modulus = b.cast(b.cast(x, carrier), dtype), 256 ** DTYPES[dtype].size
    for number, own, test, bound in (
        (math.nan, 0, "ne", x),
        (math.inf, limit - 1, "ge", float(limit)),
        (-math.inf, -limit, "lt", float(-limit)),
    ):
        wanted = in_eager(number, x.dtype, dtype, device)
        if (wanted - own) % modulus:
            other = bound if isinstance(bound, Value) else b.constant(bound, x.dtype)
            result = b.op("where", b.op(test, x, other), b.constant(wanted, dtype), result)
    return result


def cast(b: Builder, x: Value, dtype: str, device: torch.device) -> Value:
    if x.dtype in FLOATS and dtype not in (*FLOATS, "bool"):
        return to_integer(b, x, dtype, device)
    return b.cast(
        b.cast(x, "f32") if dtype in HALVES and rounds_twice(x.dtype, device) else x, dtype
    )


def constant(b: Builder, number: int | float, dtype: str) -> Value:
    if dtype in HALVES and rounds_twice("f64" if isinstance(number, float) else "i64", HOST):
        number = ctypes.c_float(number).value
    return b.constant(number, dtype)
