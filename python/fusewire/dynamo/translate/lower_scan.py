"""Scans."""

from functools import partial
from typing import Any

import torch
from torch.fx import Node

from fusewire.builder import Value
from fusewire.dtypes import FLOATS
from fusewire.dynamo.decompositions import scans  # noqa: F401 (defines running_extreme)
from fusewire.dynamo.nodes import aten
from fusewire.dynamo.translate.lowering import Lowering, lowers
from fusewire.errors import UnsupportedError


def scan(op: str, at: Lowering, x: Node, dim: int, **options: Any) -> Value:
    if at.dtype not in FLOATS and (op == "logcumsumexp" or at.dtype == "bool"):
        raise UnsupportedError(f"PyTorch has no {op} of {at.dtype}")
    value = at.promoted(x)
    return at.b.op(op, value, dim=dim) if value.rank else value


for name in "cumsum", "cumprod", "logcumsumexp":
    lowers(aten, name)(partial(scan, name))


@lowers(torch.ops.fusewire, "running_extreme")
def extreme_so_far(at: Lowering, x: Node, dim: int, largest: bool) -> Value:
    return at.b.op("cummax" if largest else "cummin", at.value(x), dim=dim)
