"""Python that repeats a call."""

import math
import sys
from typing import Any

from fusewire import _native
from fusewire.dtypes import DTYPES, FLOATS, ML_DTYPES
from fusewire.kinds import BY_TYPE, HOST, Layout, Torch, layout_of


def number_text(number: Any) -> str:
    number = number.item() if hasattr(number, "item") else number
    is_special = isinstance(number, float) and not math.isfinite(number)
    return f'float("{number}")' if is_special else repr(number)


def reach(layout: Layout) -> tuple[int, int]:
    """The elements that a view spans, and where among them it starts."""
    if 0 in layout.shape:
        return 0, 0
    steps = [(size - 1) * stride for size, stride in zip(layout.shape, layout.strides, strict=True)]
    return 1 + sum(map(abs, steps)), -sum(step for step in steps if step < 0)


def torch_like(layout: Layout) -> str:
    device = "cpu" if layout.gpu == HOST else f"cuda:{layout.gpu}"
    options = f"dtype=torch.{DTYPES[layout.dtype].common_name}, device={device!r}"
    made = f"torch.testing.make_tensor(({reach(layout)[0]},), {options})"
    return f"{made}.as_strided({layout.shape}, {layout.strides})"


def numpy_like(layout: Layout) -> str:
    module = "numpy" if layout.gpu == HOST else "cupy"
    dtype = DTYPES[layout.dtype]
    count, start = reach(layout)
    top = 2 if layout.dtype == "bool" else 10
    draw = f"randn({count})" if layout.dtype in FLOATS else f"randint({top}, size={count})"
    name = (
        f"ml_dtypes.{dtype.common_name}" if layout.dtype in ML_DTYPES else repr(dtype.common_name)
    )
    strides = tuple(stride * dtype.size for stride in layout.strides)
    made = f"{module}.random.{draw}.astype({name})"
    if layout.gpu == HOST:
        return f"numpy.ndarray({layout.shape}, {name}, {made}, {start * dtype.size}, {strides})"
    return f"cupy.lib.stride_tricks.as_strided({made}[{start}:], {layout.shape}, {strides})"


def inputs_like(inputs: list[Any]) -> list[str]:
    """An expression for each: a number as it is, and a random array with the same strides."""
    kinds = [BY_TYPE[type(given)] for given in inputs]
    return [
        (torch_like if isinstance(kind, Torch) else numpy_like)(layout_of(given))
        if kind
        else number_text(given)
        for given, kind in zip(inputs, kinds, strict=True)
    ]


def script(definition: str, inputs: list[str] | None) -> str:
    """`definition` sets `fd`."""
    packages = [p for p in ("cupy", "ml_dtypes", "numpy", "torch") if f"{p}." in str(inputs)]
    lines = [f"# fusewire version: {_native.VERSION}"]
    lines += [f"# {p} version: {sys.modules[p].__version__}" for p in packages if p in sys.modules]
    lines += [*(f"import {package}" for package in packages), definition]
    if inputs is not None:
        lines += ["inputs = [", *(f"    {made}," for made in inputs), "]", "fd.execute(inputs)\n"]
    return "\n".join(lines)
