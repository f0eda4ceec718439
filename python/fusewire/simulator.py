"""Runs any PTX kernel in the simulator."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from fusewire import _native
from fusewire.errors import InvalidError
from fusewire.kinds import BY_TYPE

ORDERS = ("forward", "reverse", "shuffled")  # fw_sim_order


@dataclass(frozen=True)
class Site:
    """One thread at one instruction."""

    block: tuple[int, int, int]
    thread: tuple[int, int, int]
    action: str
    instruction: str
    file: str | None
    line: int
    ptx_line: int


@dataclass(frozen=True)
class Finding:
    """The fields of fw_sim_finding. An array is named by its position, like "arg0"."""

    kind: str
    space: str | None
    argument: str | None
    element: str | None
    offset: int
    text: str
    sites: tuple[Site, ...]

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Simulation:
    findings: list[Finding]
    steps: int
    completed: bool  # every thread ran to its end
    truncated: bool  # there were more than 256 findings


@dataclass(frozen=True)
class TensorMap:
    """An argument for a kernel that copies boxes of `array` by TMA.

    `box` has an extent for each axis of the array, in the array's order. The last axis must be
    contiguous, and is the map's axis 0.
    """

    array: Any
    box: Sequence[int]
    swizzle_bytes: int = 0


def in_range(name: str, value: int, least: int, bits: int) -> int:
    if not least <= operator.index(value) < 1 << bits:
        raise InvalidError(f"{name} must be from {least} to 2^{bits} - 1, and not {value}")
    return operator.index(value)


def three_extents(name: str, given: int | Sequence[int]) -> tuple[int, ...]:
    extents = tuple(given) if isinstance(given, Sequence) else (given,)
    if not 1 <= len(extents) <= 3:
        raise InvalidError(f"the {name} has from one to three extents")
    return tuple(in_range(f"the {name}", extent, 1, 32) for extent in (*extents, 1, 1)[:3])


def native_argument(given: Any) -> Any:
    if isinstance(given, TensorMap):
        if not 1 <= len(given.box) <= 5:
            raise InvalidError("a tensor map's box has from one to five extents")
        sides = [in_range("a box", side, 1, 32) for side in reversed(given.box)]
        swizzle = in_range("swizzle_bytes", given.swizzle_bytes, 0, 32)
        return given.array, swizzle, *sides
    return given.tobytes() if hasattr(given, "tobytes") and not BY_TYPE[type(given)] else given


def simulate(
    ptx: str | bytes,
    kernel: str,
    grid: int | Sequence[int],
    block: int | Sequence[int],
    args: Sequence[Any],
    shared_bytes: int = 0,
    *,
    source: str | None = None,
    cooperative: bool = False,
    order: Literal["forward", "reverse", "shuffled"] = "forward",
    seed: int = 0,
    step_limit: int = 0,
) -> Simulation:
    """Runs one launch over host arrays, which it may change, and reports races and faults.

    An array is passed as its address. A NumPy scalar or `bytes` is passed as it is, and a Python
    number as an integer or a float of the parameter's size. A `TensorMap` fills a parameter of
    128 bytes. `source` is the CUDA text, for findings to quote.
    """
    if order not in ORDERS:
        raise InvalidError(f"unknown order {order!r}; the orders are {', '.join(ORDERS)}")
    findings, steps, completed, truncated = _native.simulate(
        ptx,
        source,
        kernel,
        three_extents("grid", grid),
        three_extents("block", block),
        tuple(map(native_argument, args)),
        in_range("shared_bytes", shared_bytes, 0, 32),
        bool(cooperative),
        ORDERS.index(order),
        in_range("the seed", seed, 0, 64),
        in_range("step_limit", step_limit, 0, 64),
    )
    found = [
        Finding(kind, space, name, element, offset, text, tuple(Site(*s) for s in sites if s))
        for kind, space, name, element, offset, text, sites in findings
    ]
    return Simulation(found, steps, completed, truncated)
